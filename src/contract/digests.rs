//! Digests that each database computes of its own rows, from the canonical text that `docs/verify.md` defines.

use std::collections::HashMap;

use crate::model::{Column, KeyId, Result};

/// Sums are taken modulo this, so that parts can be added in any order.
pub const BUCKET_SUM_MODULUS: u64 = 1 << 62;

/// What to digest.
#[derive(Debug, Clone)]
pub struct Comparison {
    pub columns: Vec<Column>,
    /// All the columns, for a table with no key.
    pub key: Vec<String>,
    /// A row's bucket is this many of the first hex digits of its key's id.
    pub bucket_digits: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bucket {
    pub rows: u64,
    /// Of the first 15 hex digits of each row's MD5.
    pub sum: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowDigest {
    pub id: KeyId,
    pub row: [u8; 16],
}

impl RowDigest {
    /// From the key's MD5 followed by the row's.
    pub fn from_bytes(bytes: &[u8]) -> Option<RowDigest> {
        match bytes.as_chunks() {
            (&[id, row], []) => Some(RowDigest { id: KeyId(id), row }),
            _ => None,
        }
    }
}

/// Enough of a row to say how it differs.
#[derive(Debug, Clone)]
pub struct RowDetail {
    /// The start of each key column's value, as its database prints it.
    pub key: Vec<String>,
    /// The MD5 of each column's canonical text.
    pub values: Vec<String>,
}

/// One side of a comparison.
pub trait Digests: Sync {
    /// Every bucket that has rows, by its hex digits.
    fn buckets(&self) -> Result<HashMap<String, Bucket>>;

    /// Hands over the digest of every row in these buckets, in order.
    fn rows(&self, buckets: &[String], sink: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()>;

    /// One row for each of these keys that has any, by the key's id in hex.
    fn details(&self, ids: &[KeyId]) -> Result<HashMap<String, RowDetail>>;
}

/// For a target that has none.
impl Digests for std::convert::Infallible {
    fn buckets(&self) -> Result<HashMap<String, Bucket>> {
        match *self {}
    }

    fn rows(&self, _: &[String], _: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        match *self {}
    }

    fn details(&self, _: &[KeyId]) -> Result<HashMap<String, RowDetail>> {
        match *self {}
    }
}
