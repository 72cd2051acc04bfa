//! Keys, and ways to point at rows by them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The columns that tell a table's rows apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    pub columns: Vec<String>,
    /// Whether the source guarantees that it is unique and never NULL.
    pub enforced: bool,
    /// An integer column of it by which the source can find a range of keys quickly.
    pub ranged_by: Option<String>,
}

/// The MD5 of a key's canonical text, which every database can compute alike. See `docs/verify.md`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct KeyId(pub [u8; 16]);

impl KeyId {
    /// The most that are put in one statement. With more, it is quicker to read every row.
    pub const MOST: usize = 100_000;

    /// The ids in hex, with commas between them.
    pub fn list(ids: &[KeyId]) -> String {
        ids.iter().map(KeyId::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl From<KeyId> for String {
    fn from(id: KeyId) -> String {
        id.to_string()
    }
}

impl TryFrom<String> for KeyId {
    type Error = super::Error;

    fn try_from(hex: String) -> super::Result<Self> {
        let number = u128::from_str_radix(&hex, 16).map_err(|_| super::Error::database("a key's id is malformed"))?;
        Ok(KeyId(number.to_be_bytes()))
    }
}

/// The keys for which `column >> shift` is one of `ranges`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyRanges {
    pub column: String,
    pub shift: u32,
    pub ranges: Vec<i64>,
}
