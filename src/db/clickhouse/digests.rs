//! Digests of rows, computed by ClickHouse.

use std::collections::HashMap;

use super::catalog::ColumnEntry;
use super::design::Pair;
use super::node::Node;
use super::sql::{self, Table};
use super::store::ChStore;
use super::types;
use crate::contract::{BUCKET_SUM_MODULUS, Bucket, Comparison, Digests, RowDetail, RowDigest};
use crate::db::refusals;
use crate::model::{Column, Error, KeyId, LogicalType, Result};

/// The canonical text of `value`, as `docs/verify.md` defines it, with nothing for a NULL.
fn canonical(value: &str, ty: &LogicalType, stored: &str) -> String {
    use LogicalType::*;
    let known = match ty {
        List(_) => format!("CAST({value}, {})", sql::string(types::base(stored))),
        _ => format!("assumeNotNull({value})"),
    };
    // Each number in a time or an interval, the seconds as microseconds.
    let number = |place| format!("toInt64OrZero(extractAll(replace(toString({known}), '.', ''), '-?[0-9]+')[{place}])");
    let clock = |first| format!("({} * 60 + {}) * 60000000 + {}", number(first), number(first + 1), number(first + 2));
    let text = match ty {
        Boolean | Int16 | Int32 | Int64 | Uuid | TimeTz | Decimal { .. } => format!("toString({known})"),
        Float32 | Float64 => format!(
            "multiIf(isNaN({known}), 'NaN', {known} = 0, '0', lower(hex(reverse(reinterpretAsFixedString({known})))))"
        ),
        Text | Json => format!(r#"concat('"', replaceAll({known}, '"', '""'), '"')"#),
        Bytes => format!("concat('x', lower(hex({known})))"),
        Date => format!("toString(toInt32({known}))"),
        Time => format!("toString({})", clock(1)),
        Timestamp | TimestampTz => format!("toString(toUnixTimestamp64Micro({known}))"),
        Interval => format!("concat({}, ' ', {}, ' ', {})", number(1), number(2), clock(3)),
        List(_) => {
            let (element, depth) = ty.innermost();
            let lengths = (0..depth).map(|level| format!("length({known}{}), ':'", "[1]".repeat(level)));
            let item = canonical("_decant_item", element, "");
            let items = format!("arrayMap(_decant_item -> {item}, arrayFlatten({known}))");
            format!("concat({}, '[', arrayStringConcat({items}, ','), ']')", sql::list(lengths))
        }
    };
    format!("if(isNull({value}), '', {text})")
}

/// The canonical text of a column, in a table that may hold it in another type.
pub fn text(Pair { column, carrier, theirs }: &Pair) -> String {
    let name = sql::name(&column.name);
    let text = canonical(&types::convert(&name, &column.ty, theirs, carrier), &column.ty, carrier);
    match types::is_same(carrier, theirs) {
        true => text,
        // A value that the source's type can't hold matches nothing.
        false => format!("if({}, '?', {text})", types::changes_in(&name, &column.ty, theirs, carrier)),
    }
}

/// The MD5 of some canonical texts, in hex.
pub fn digest(texts: impl IntoIterator<Item = String>) -> String {
    format!("lower(hex(MD5(concat_ws(',', {}))))", sql::list(texts))
}

fn is_one_of(value: &str, list: &str) -> String {
    format!("{value} IN (SELECT arrayJoin(splitByChar(',', '{list}')))")
}

pub fn is_among(id: &str, ids: &[KeyId]) -> String {
    is_one_of(id, &KeyId::list(ids))
}

/// The start of a value, for a message.
pub fn shown(value: &str) -> String {
    format!("toValidUTF8(ifNull(leftUTF8(toString({value}), 40), 'NULL'))")
}

pub struct TableDigests<'a> {
    node: &'a Node,
    table: Table,
    key: Vec<String>,
    texts: Vec<String>,
    id: String,
    bucket: String,
}

impl<'a> TableDigests<'a> {
    /// `Err` names a column that can't be compared.
    pub fn new(
        store: &'a ChStore,
        table: Table,
        columns: &[ColumnEntry],
        comparison: &Comparison,
    ) -> Result<Self, String> {
        let pair = |column: &Column| {
            let theirs = columns.iter().find(|theirs| theirs.name == column.name).map(|theirs| &theirs.ty);
            let carrier = theirs.and_then(|theirs| store.abilities.carrier(&column.ty, theirs));
            let (carrier, theirs) =
                carrier.zip(theirs.cloned()).ok_or_else(|| refusals::incomparable(column, theirs.map(|ty| &**ty)))?;
            Ok(Pair { column: column.clone(), carrier, theirs })
        };
        let pairs = comparison.columns.iter().map(pair).collect::<Result<Vec<_>, String>>()?;
        let of_key = comparison.key.iter().filter_map(|name| pairs.iter().find(|pair| pair.column.name == *name));
        let id = digest(of_key.map(text));
        Ok(TableDigests {
            node: store.first(),
            table,
            key: comparison.key.iter().map(|name| shown(&sql::name(name))).collect(),
            texts: pairs.iter().map(text).collect(),
            bucket: format!("left({id}, {})", comparison.bucket_digits),
            id,
        })
    }
}

impl Digests for TableDigests<'_> {
    fn buckets(&self) -> Result<HashMap<String, Bucket>> {
        let (TableDigests { table, bucket, .. }, row) = (self, digest(self.texts.clone()));
        // The sum wraps at 2^64, which the modulus divides.
        let buckets = self.node.rows(&format!(
            "SELECT {bucket}, count(), sum(reinterpretAsUInt64(reverse(unhex(left({row}, 15))))) \
             % {BUCKET_SUM_MODULUS} FROM {table} GROUP BY 1"
        ))?;
        Ok(buckets.into_iter().map(|(name, rows, sum)| (name, Bucket { rows, sum })).collect())
    }

    fn rows(&self, buckets: &[String], sink: &mut dyn FnMut(RowDigest) -> Result<()>) -> Result<()> {
        let (TableDigests { table, bucket, id, .. }, row) = (self, digest(self.texts.clone()));
        let sql =
            format!("SELECT {id}, {row} FROM {table} WHERE {} ORDER BY 1, 2", is_one_of(bucket, &buckets.join(",")));
        self.node.each_line(&sql, |line| {
            let (id, row) =
                line.split_once('\t').ok_or_else(|| Error::database("ClickHouse gave a malformed digest"))?;
            sink(RowDigest { id: id.to_owned().try_into()?, row: KeyId::try_from(row.to_owned())?.0 })
        })
    }

    fn details(&self, ids: &[KeyId]) -> Result<HashMap<String, RowDetail>> {
        let (id, values) = (&self.id, sql::list(self.texts.iter().map(|text| digest([text.clone()]))));
        let rows = self.node.rows(&format!(
            "SELECT {id}, [{}], [{values}] FROM {} WHERE {} LIMIT 1 BY 1",
            sql::list(&self.key),
            self.table,
            is_among(id, ids)
        ))?;
        Ok(rows.into_iter().map(|(id, key, values)| (id, RowDetail { key, values })).collect())
    }
}
