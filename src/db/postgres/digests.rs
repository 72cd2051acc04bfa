//! Digests of rows, computed by the server. None of decant's decoders takes part.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::fields::Field;
use super::table::Table;
use crate::contract::{BUCKET_SUM_MODULUS, Bucket, Comparison, Digests, RowDetail, RowDigest};
use crate::model::{Error, KeyId, LogicalType, Result, parallel_map};

/// The canonical text of `value`, as `docs/verify.md` defines it, or NULL.
fn canonical(value: &str, ty: &LogicalType) -> String {
    use LogicalType::*;
    let unless_infinite =
        |number: String| format!("CASE WHEN isfinite({value}) THEN ({number})::text ELSE {value}::text END");
    let microseconds = format!("trunc(extract(epoch FROM {value}) * 1000000)");
    let part = |field: &str| format!("extract({field} FROM {value})::bigint");
    match ty {
        Boolean | Int16 | Int32 | Int64 | Uuid | TimeTz => format!("{value}::text"),
        Decimal { .. } => format!("trim_scale({value})::text"),
        Float32 | Float64 => {
            let send = if *ty == Float32 { "float4send" } else { "float8send" };
            format!("CASE {value} WHEN 'NaN' THEN 'NaN' WHEN 0 THEN '0' ELSE encode({send}({value}), 'hex') END")
        }
        Text | Json => format!(r#"'"' || replace({value}::text COLLATE "C", '"', '""') || '"'"#),
        Bytes => format!("'x' || encode({value}, 'hex')"),
        Date => unless_infinite(format!("{value} - date '1970-01-01'")),
        Time => format!("{microseconds}::text"),
        Timestamp | TimestampTz => unless_infinite(microseconds),
        Interval => format!(
            "{} * 12 + {} || ' ' || {} || ' ' || ({} * 60 + {}) * 60000000 + {}",
            part("year"),
            part("month"),
            part("day"),
            part("hour"),
            part("minute"),
            part("microseconds")
        ),
        List(_) => {
            let (element, depth) = ty.innermost();
            let lengths: String = (1..=depth)
                .map(|dimension| format!("coalesce(array_length({value}, {dimension}), 0) || ':' || "))
                .collect();
            let items = format!(
                "SELECT coalesce({}, '') FROM unnest({value}) AS _decant (_decant_item)",
                canonical("_decant_item", element)
            );
            format!(
                "CASE WHEN {value} IS NOT NULL THEN {lengths}'[' || array_to_string(ARRAY({items}), ',') || ']' END"
            )
        }
    }
}

impl Table<'_> {
    /// The MD5 of these columns' canonical text, in hex.
    pub(super) fn digest<'f>(&self, fields: impl IntoIterator<Item = &'f Field>) -> String {
        let texts: Vec<_> =
            fields.into_iter().map(|field| canonical(&format!("({})", field.expression), &field.column().ty)).collect();
        let text = format!("array_to_string(ARRAY[{}], ',', '')", texts.join(", "));
        match &*self.snapshot.facts.encoding {
            "UTF8" | "SQL_ASCII" => format!("md5({text})"),
            _ => format!("md5(convert_to({text}, 'UTF8'))"),
        }
    }

    /// The condition for rows whose key has one of these ids.
    pub(super) fn has_id(&self, key: &[Field], ids: &[KeyId]) -> String {
        format!("{} = ANY ('{{{}}}')", self.digest(key), KeyId::list(ids))
    }
}

pub struct TableDigests<'t, 'a> {
    table: &'t Table<'a>,
    key: Vec<Field>,
    id: String,
    row: String,
    bucket: String,
}

impl<'t, 'a> TableDigests<'t, 'a> {
    pub fn new(table: &'t Table<'a>, comparison: &Comparison) -> Self {
        let key = table.fields_named(&comparison.key);
        let id = table.digest(&key);
        TableDigests {
            table,
            bucket: format!("left({id}, {})", comparison.bucket_digits),
            row: table.digest(&table.fields),
            id,
            key,
        }
    }
}

impl Digests for TableDigests<'_, '_> {
    fn buckets(&self) -> Result<HashMap<String, Bucket>> {
        let (table, buckets) = (self.table, Mutex::new(HashMap::<String, Bucket>::new()));
        let columns = format!("{} AS bucket, ('x' || left({}, 15))::bit(60)::bigint AS digest", self.bucket, self.row);
        parallel_map(&table.whole_table_reads(), table.readers, |read| {
            let rows = table.queries.rows(&columns, read);
            let sql = format!(
                "SELECT bucket, count(*), (sum(digest) % {BUCKET_SUM_MODULUS})::bigint FROM ({rows}\n) AS digests \
                 GROUP BY 1"
            );
            let (found, mut buckets) = (table.query_groups(&sql)?, buckets.lock());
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
        let queries = self.table.queries.narrowed(format!("{} = ANY ('{{{}}}')", self.bucket, buckets.join(",")));
        let sql = format!(
            "SELECT * FROM ({}\n) AS digests ORDER BY 1",
            queries.all_rows(&format!("decode({} || {}, 'hex')", self.id, self.row))
        );
        let mut take = |bytes: &[u8]| {
            sink(RowDigest::from_bytes(bytes).ok_or_else(|| Error::database("the source sent a malformed digest"))?)
        };
        // The rows are sorted first, so a lock that can't be had stops this before any is handed over.
        self.table.on_any(|session| session.stream(&sql, &self.table.snapshot.cancel, &mut take))
    }

    fn details(&self, ids: &[KeyId]) -> Result<HashMap<String, RowDetail>> {
        let table = self.table;
        let key: Vec<_> =
            self.key.iter().map(|field| format!("coalesce(left(({})::text, 40), 'NULL')", field.expression)).collect();
        let values: Vec<_> = table.fields.iter().map(|field| table.digest([field])).collect();
        let rows = table.queries.narrowed(table.has_id(&self.key, ids)).all_rows(&format!(
            "{} AS id, ARRAY[{}], ARRAY[{}]",
            self.id,
            key.join(", "),
            values.join(", ")
        ));
        let found = table.query(&format!("SELECT DISTINCT ON (id) * FROM ({rows}\n) AS details"))?;
        Ok(found.iter().map(|row| (row.get(0), RowDetail { key: row.get(1), values: row.get(2) })).collect())
    }
}
