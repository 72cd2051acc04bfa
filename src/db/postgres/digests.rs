//! Digests of rows, computed by the server, on either side of a comparison. None of decant's decoders takes part.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::session::Session;
use crate::contract::{BUCKET_SUM_MODULUS, Bucket, Comparison, Digests, RowDetail, RowDigest};
use crate::model::{Error, KeyId, Native, Result, parallel_map};

/// The MD5, in hex, of some values' binary form. Each is first given the widest type of its kind.
pub fn of_native<'a>(values: impl IntoIterator<Item = (String, &'a Native)>) -> String {
    let widened = values.into_iter().map(|(value, native)| match &*native.base {
        "smallint" | "integer" => format!("{value}::bigint"),
        "numeric" => format!("trim_scale({value}::numeric)"),
        "bpchar" | "character varying" | "name" => format!("{value}::text"),
        base => format!("{value}::{base}"),
    });
    format!("md5(record_send(ROW({})))", widened.collect::<Vec<_>>().join(", "))
}

pub fn is_among(id: &str, ids: &[KeyId]) -> String {
    format!("{id} = ANY ('{{{}}}')", KeyId::list(ids))
}

/// An array of the start of each value, for a message.
pub fn shown(values: impl IntoIterator<Item = String>) -> String {
    let each = values.into_iter().map(|value| format!("coalesce(left(({value})::text, 40), 'NULL')"));
    format!("ARRAY[{}]", each.collect::<Vec<_>>().join(", "))
}

/// A table whose rows can be digested.
pub trait Rows: Sync {
    /// Queries that together select `columns` from every row, and how many may run at once.
    fn parts(&self, columns: &str) -> (Vec<String>, usize);

    fn select(&self, columns: &str, condition: String) -> String;

    fn with_session<T>(&self, work: impl FnMut(&mut Session) -> Result<T>) -> Result<T>;
}

pub struct SqlDigests<R> {
    rows: R,
    id: String,
    row: String,
    bucket: String,
    /// Arrays of the key's values, and of each column's digest.
    details: String,
}

impl<R: Rows> SqlDigests<R> {
    /// `digest` gives the expression for the MD5 of the named columns, and `value` that for one column.
    pub fn new(
        rows: R,
        comparison: &Comparison,
        digest: impl Fn(&[String]) -> String,
        value: impl Fn(&String) -> String,
    ) -> Self {
        let (id, names): (_, Vec<_>) =
            (digest(&comparison.key), comparison.columns.iter().map(|column| column.name.clone()).collect());
        let each: Vec<_> = names.chunks(1).map(&digest).collect();
        SqlDigests {
            rows,
            row: digest(&names),
            bucket: format!("left({id}, {})", comparison.bucket_digits),
            details: format!("{}, ARRAY[{}]", shown(comparison.key.iter().map(value)), each.join(", ")),
            id,
        }
    }
}

impl<R: Rows> Digests for SqlDigests<R> {
    fn buckets(&self) -> Result<HashMap<String, Bucket>> {
        let buckets = Mutex::new(HashMap::<String, Bucket>::new());
        let columns = format!("{} AS bucket, ('x' || left({}, 15))::bit(60)::bigint AS digest", self.bucket, self.row);
        let (parts, threads) = self.rows.parts(&columns);
        parallel_map(&parts, threads, |rows| {
            let totals = format!("bucket, count(*), (sum(digest) % {BUCKET_SUM_MODULUS})::bigint");
            let sql = format!("SELECT {totals} FROM ({rows}\n) AS digests GROUP BY 1");
            let (found, mut buckets) = (self.rows.with_session(|session| session.query_groups(&sql))?, buckets.lock());
            for row in found {
                let bucket = buckets.entry(row.get(0)).or_default();
                bucket.rows += row.get::<_, i64>(1) as u64;
                bucket.sum = (bucket.sum + row.get::<_, i64>(2) as u64) % BUCKET_SUM_MODULUS;
            }
            Ok(())
        })?;
        Ok(buckets.into_inner())
    }

    fn rows(&self, buckets: &[String], sink: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        let in_buckets = format!("{} = ANY ('{{{}}}')", self.bucket, buckets.join(","));
        let rows = self.rows.select(&format!("decode({} || {}, 'hex')", self.id, self.row), in_buckets);
        let sql = format!("SELECT * FROM ({rows}\n) AS digests ORDER BY 1");
        let mut take = |bytes: &[u8]| {
            sink(RowDigest::from_bytes(bytes).ok_or_else(|| Error::database("the server sent a malformed digest"))?)
        };
        // The rows are sorted first, so a lock that can't be had stops this before any is handed over.
        self.rows.with_session(|session| session.stream_values(&sql, &session.cancel().clone(), &mut take))
    }

    fn details(&self, ids: &[KeyId]) -> Result<HashMap<String, RowDetail>> {
        let rows = self.rows.select(&format!("{} AS id, {}", self.id, self.details), is_among(&self.id, ids));
        let sql = format!("SELECT DISTINCT ON (id) * FROM ({rows}\n) AS details");
        let found = self.rows.with_session(|session| session.query(&sql, &[]))?;
        Ok(found.iter().map(|row| (row.get(0), RowDetail { key: row.get(1), values: row.get(2) })).collect())
    }
}
