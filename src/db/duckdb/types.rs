//! Logical types in DuckDB.

use duckdb::core::{LogicalTypeHandle, LogicalTypeId};

use crate::model::{Column, Distribution, LogicalType};

/// A row group has 122,880 rows. With fewer values than this, a dictionary is the smallest way to store them.
const DICTIONARY_VALUES: u64 = 2000;
/// With more than this, most values in a row group differ, and FSST is.
const FSST_VALUES: u64 = 100_000;

/// The type's name, as DuckDB's catalog spells it.
pub fn name(ty: &LogicalType) -> String {
    match ty {
        LogicalType::Float32 => "FLOAT".to_owned(),
        LogicalType::Text => "VARCHAR".to_owned(),
        LogicalType::TimeTz => "TIME WITH TIME ZONE".to_owned(),
        LogicalType::TimestampTz => "TIMESTAMP WITH TIME ZONE".to_owned(),
        LogicalType::List(inner) => format!("{}[]", name(inner)),
        same_word => same_word.to_string().to_uppercase(),
    }
}

/// The type that the bridge hands values over in.
pub fn handle(ty: &LogicalType) -> LogicalTypeHandle {
    let id = match ty {
        LogicalType::Decimal { precision, scale } => return LogicalTypeHandle::decimal(*precision, *scale),
        LogicalType::List(inner) => return LogicalTypeHandle::list(&handle(inner)),
        LogicalType::Json => {
            // PostgreSQL has parsed it already. A cast from VARCHAR would parse it again.
            let mut json = LogicalTypeHandle::from(LogicalTypeId::Varchar);
            json.set_alias("JSON");
            return json;
        }
        LogicalType::Boolean => LogicalTypeId::Boolean,
        LogicalType::Int16 => LogicalTypeId::Smallint,
        LogicalType::Int32 => LogicalTypeId::Integer,
        LogicalType::Int64 => LogicalTypeId::Bigint,
        LogicalType::Float32 => LogicalTypeId::Float,
        LogicalType::Float64 => LogicalTypeId::Double,
        LogicalType::Text | LogicalType::TimeTz => LogicalTypeId::Varchar,
        LogicalType::Bytes => LogicalTypeId::Blob,
        LogicalType::Uuid => LogicalTypeId::Uuid,
        LogicalType::Date => LogicalTypeId::Date,
        LogicalType::Time => LogicalTypeId::Time,
        LogicalType::Timestamp => LogicalTypeId::Timestamp,
        LogicalType::TimestampTz => LogicalTypeId::TimestampTZ,
        LogicalType::Interval => LogicalTypeId::Interval,
    };
    id.into()
}

pub fn is_handed_over_as_stored(ty: &LogicalType) -> bool {
    *ty.innermost().0 != LogicalType::TimeTz
}

/// The condition that `value`, of type `from`, would not come back the same from the type `to`.
pub fn changes_in(value: &str, from: &str, to: &str) -> String {
    format!("TRY_CAST(TRY_CAST({value} AS {to}) AS {from}) IS DISTINCT FROM {value}")
}

/// The codec that DuckDB would pick for a column, where that is plain from the source's statistics.
///
/// Left to choose, DuckDB tries every codec on every row group, which costs about as much as compressing.
pub fn codec(column: &Column, has_plain_text_codecs: bool) -> Option<&'static str> {
    use LogicalType::*;
    let Distribution { distinct_values, may_have_runs } = column.distribution?;
    match column.ty {
        Text if has_plain_text_codecs && distinct_values <= DICTIONARY_VALUES => Some("dictionary"),
        Text if has_plain_text_codecs && distinct_values >= FSST_VALUES => Some("fsst"),
        Int16 | Int32 | Int64 | Decimal { .. } | Date | Time | Timestamp | TimestampTz if !may_have_runs => {
            Some("bitpacking")
        }
        _ => None,
    }
}
