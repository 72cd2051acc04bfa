//! What the source digests of each value.

use super::fields::Field;
use super::session::Session;
use super::table::Table;
use crate::contract::Comparison;
use crate::db::postgres::digests::{self, Rows, SqlDigests};
use crate::model::{KeyId, LogicalType, Result};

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

impl<'a> Table<'a> {
    /// The MD5 of these columns, in hex.
    fn digest(&self, fields: &[Field]) -> String {
        let values = fields.iter().map(|field| (format!("({})", field.expression), field.column()));
        if let Some(native) =
            values.clone().map(|(value, column)| Some((value, column.native.as_ref()?))).collect::<Option<Vec<_>>>()
        {
            return digests::of_native(native);
        }
        let texts: Vec<_> = values.map(|(value, column)| canonical(&value, &column.ty)).collect();
        let text = format!("array_to_string(ARRAY[{}], ',', '')", texts.join(", "));
        match &*self.snapshot.facts.encoding {
            "UTF8" | "SQL_ASCII" => format!("md5({text})"),
            _ => format!("md5(convert_to({text}, 'UTF8'))"),
        }
    }

    /// The condition for rows whose key has one of these ids.
    pub(super) fn has_id(&self, ids: &[KeyId]) -> String {
        digests::is_among(&self.digest(&self.key_fields()), ids)
    }

    pub(super) fn sql_digests(&self, comparison: &Comparison) -> SqlDigests<&Table<'a>> {
        let value = |name: &String| self.fields_named(std::slice::from_ref(name)).remove(0).expression;
        SqlDigests::new(self, comparison, |names| self.digest(&self.fields_named(names)), value)
    }
}

impl Rows for &Table<'_> {
    fn parts(&self, columns: &str) -> (Vec<String>, usize) {
        (self.whole_table_reads().iter().map(|read| self.queries.rows(columns, read)).collect(), self.readers)
    }

    fn select(&self, columns: &str, condition: String) -> String {
        self.queries.narrowed(condition).all_rows(columns)
    }

    fn with_session<T>(&self, work: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        self.on_any(work)
    }
}
