//! Digests of rows, computed by DuckDB.

use std::collections::HashMap;

use arrow_array::cast::AsArray;

use super::catalog::TableDefinition;
use super::database::Database;
use super::{mapping, types};
use crate::contract::{BUCKET_SUM_MODULUS, Bucket, Comparison, Digests, RowDetail, RowDigest};
use crate::db::refusals;
use crate::model::{Column, Error, KeyId, LogicalType, Result, quote_ident};

/// The canonical text of `value`, as `docs/verify.md` defines it, or NULL.
pub fn canonical(value: &str, ty: &LogicalType) -> String {
    use LogicalType::*;
    let unless_infinite =
        |number: String| format!("CASE WHEN isfinite({value}) THEN ({number})::VARCHAR ELSE {value}::VARCHAR END");
    match ty {
        Boolean | Int16 | Int32 | Int64 | Uuid | TimeTz | Decimal { scale: 0, .. } => format!("{value}::VARCHAR"),
        // With no whole digits, DuckDB prints no zero before the point.
        Decimal { precision, scale } if precision == scale => {
            format!(r"rtrim(rtrim(replace({value}::VARCHAR, '.', '0.'), '0'), '.')")
        }
        Decimal { .. } => format!("rtrim(rtrim({value}::VARCHAR, '0'), '.')"),
        Float32 | Float64 => format!(
            "CASE WHEN isnan({value}) THEN 'NaN' WHEN {value} = 0 THEN '0' ELSE lower(hex({value}::BIT::BLOB)) END"
        ),
        Text | Json => format!(r#"'"' || replace({value}::VARCHAR, '"', '""') || '"'"#),
        Bytes => format!("'x' || lower(hex({value}))"),
        Date => unless_infinite(format!("{value} - DATE '1970-01-01'")),
        Time => format!("epoch_us({value})::VARCHAR"),
        Timestamp | TimestampTz => unless_infinite(format!("epoch_us({value})")),
        Interval => format!(
            "(year({value}) * 12 + month({value})) || ' ' || day({value}) || ' ' || ((hour({value}) * 60 + \
             minute({value})) * 60000000 + microsecond({value}))"
        ),
        List(_) => {
            let (element, depth) = ty.innermost();
            let lengths: String = (0..depth)
                .map(|level| format!("coalesce(len({value}{}), 0) || ':' || ", "[1]".repeat(level)))
                .collect();
            let items = (1..depth).fold(value.to_owned(), |lists, _| format!("flatten({lists})"));
            let texts = format!(
                "list_transform({items}, lambda _decant_item: coalesce({}, ''))",
                canonical("_decant_item", element)
            );
            format!("CASE WHEN {value} IS NOT NULL THEN {lengths}'[' || array_to_string({texts}, ',') || ']' END")
        }
    }
}

/// The canonical text of each of the named columns, in a table that may hold them in other types.
pub fn texts(table: &TableDefinition, columns: &[Column], names: &[String]) -> Vec<String> {
    let text = |column: &Column| {
        let (name, ours) = (quote_ident(&column.name), types::name(&column.ty));
        match table.column(&column.name).map(|theirs| &theirs.data_type).filter(|theirs| **theirs != ours) {
            None => canonical(&name, &column.ty),
            // A value that the source's type can't hold matches nothing.
            Some(theirs) => {
                let converted = canonical(&format!("TRY_CAST({name} AS {ours})"), &column.ty);
                format!(
                    "CASE WHEN {} THEN '?' || {name}::VARCHAR ELSE {converted} END",
                    types::changes_in(&name, theirs, &ours)
                )
            }
        }
    };
    names.iter().filter_map(|name| columns.iter().find(|column| column.name == *name)).map(text).collect()
}

/// The MD5 of some canonical texts, in hex.
pub fn digest(texts: impl IntoIterator<Item = String>) -> String {
    format!("md5(concat({}))", texts.into_iter().collect::<Vec<_>>().join(", ',', "))
}

pub fn is_among(id: &str, ids: &[KeyId]) -> String {
    format!("{id} IN (SELECT unnest(string_split('{}', ',')))", KeyId::list(ids))
}

/// The start of a value, for a message.
pub fn shown(value: &str) -> String {
    format!("coalesce(left({value}::VARCHAR, 40), 'NULL')")
}

pub struct TableDigests<'a> {
    database: &'a Database,
    table: String,
    key: Vec<String>,
    texts: Vec<String>,
    id: String,
    bucket: String,
}

impl<'a> TableDigests<'a> {
    /// `Err` names a column that can't be compared.
    pub fn new(
        database: &'a Database,
        table: String,
        definition: &TableDefinition,
        comparison: &Comparison,
    ) -> Result<Self, String> {
        for column in &comparison.columns {
            let theirs = definition.column(&column.name).map(|theirs| &*theirs.data_type);
            if !theirs.is_some_and(|theirs| mapping::converts(&column.ty, theirs)) {
                return Err(refusals::incomparable(column, theirs));
            }
        }
        let names: Vec<_> = comparison.columns.iter().map(|column| column.name.clone()).collect();
        let id = digest(texts(definition, &comparison.columns, &comparison.key));
        Ok(TableDigests {
            database,
            table,
            key: comparison.key.iter().map(|name| shown(&quote_ident(name))).collect(),
            texts: texts(definition, &comparison.columns, &names),
            bucket: format!("left({id}, {})", comparison.bucket_digits),
            id,
        })
    }
}

impl Digests for TableDigests<'_> {
    fn buckets(&self) -> Result<HashMap<String, Bucket>> {
        let (TableDigests { table, bucket, .. }, row) = (self, digest(self.texts.clone()));
        let sql = format!(
            "SELECT {bucket}, count(*), (sum(('0x' || left({row}, 15))::BIGINT) % {BUCKET_SUM_MODULUS})::BIGINT \
             FROM {table} GROUP BY 1"
        );
        let connection = self.database.connect()?;
        let mut statement = connection.prepare(&sql)?;
        let buckets =
            statement.query_map([], |row| row.try_into().map(|(name, rows, sum)| (name, Bucket { rows, sum })))?;
        Ok(buckets.collect::<Result<_, _>>()?)
    }

    fn rows(&self, buckets: &[String], sink: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        let (TableDigests { table, bucket, id, .. }, row) = (self, digest(self.texts.clone()));
        let sql = format!(
            "SELECT unhex({id} || {row}) FROM {table} WHERE {bucket} IN (SELECT unnest(string_split('{}', ','))) \
             ORDER BY 1",
            buckets.join(",")
        );
        let connection = self.database.connect()?;
        let mut statement = connection.prepare(&sql)?;
        // The stream's own iterator panics on an error, where stepping returns it.
        drop(statement.stream_arrow([])?);
        while let Some(batch) = statement.step()? {
            for bytes in batch.column(0).as_binary::<i32>() {
                sink(
                    bytes
                        .and_then(RowDigest::from_bytes)
                        .ok_or_else(|| Error::database("DuckDB gave a malformed digest"))?,
                )?;
            }
        }
        Ok(())
    }

    fn details(&self, ids: &[KeyId]) -> Result<HashMap<String, RowDetail>> {
        let values: Vec<_> = self.texts.iter().map(|text| digest([text.clone()])).collect();
        let (id, columns) = (&self.id, [&self.key[..], &values].concat().join(", "));
        let connection = self.database.connect()?;
        let mut statement = connection.prepare(&format!(
            "SELECT DISTINCT ON (1) {id}, {columns} FROM {} WHERE {}",
            self.table,
            is_among(id, ids)
        ))?;
        let details = statement.query_map([], |row| {
            let mut key =
                (1..=self.key.len() + values.len()).map(|index| row.get(index)).collect::<Result<Vec<String>, _>>()?;
            let values = key.split_off(self.key.len());
            Ok((row.get(0)?, RowDetail { key, values }))
        })?;
        Ok(details.collect::<Result<_, _>>()?)
    }
}
