//! Column types. Each database maps to and from these, so that there is no mapping for a pair of databases.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// The most digits of a decimal.
pub const MAX_DECIMAL_DIGITS: u8 = 38;
/// The most digits of a decimal that fits 64 bits, which is faster to load and to sum.
pub const NARROW_DECIMAL_DIGITS: u8 = 18;
/// The days since 1970 of the years 1 to 9999.
pub const DAYS_OF_COMMON_YEARS: std::ops::RangeInclusive<i32> = -719_162..=2_932_896;
pub const MICROSECONDS_IN_A_DAY: i64 = 86_400_000_000;
/// PostgreSQL's limit on an array's dimensions.
const MAX_LIST_DEPTH: usize = 6;

/// What a column holds. In dates and timestamps, the largest value and its negative stand for the infinities.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum LogicalType {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Text,
    Json,
    Bytes,
    Uuid,
    Date,
    Time,
    /// Carried as ISO text, since Arrow has no such type.
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    List(Box<LogicalType>),
}

/// Each plain type's name, then the other spellings that `--cast` takes.
const NAMES: [(LogicalType, &[&str]); 16] = [
    (LogicalType::Boolean, &["boolean", "bool"]),
    (LogicalType::Int16, &["smallint", "int2"]),
    (LogicalType::Int32, &["integer", "int", "int4"]),
    (LogicalType::Int64, &["bigint", "int8"]),
    (LogicalType::Float32, &["real", "float4"]),
    (LogicalType::Float64, &["double", "double precision", "float8", "float"]),
    (LogicalType::Text, &["text", "varchar", "string"]),
    (LogicalType::Json, &["json", "jsonb"]),
    (LogicalType::Bytes, &["blob", "bytea"]),
    (LogicalType::Uuid, &["uuid"]),
    (LogicalType::Date, &["date"]),
    (LogicalType::Time, &["time"]),
    (LogicalType::TimeTz, &["timetz", "time with time zone"]),
    (LogicalType::Timestamp, &["timestamp"]),
    (LogicalType::TimestampTz, &["timestamptz", "timestamp with time zone"]),
    (LogicalType::Interval, &["interval"]),
];

impl LogicalType {
    /// This type inside `depth` lists.
    pub fn nested(self, depth: usize) -> LogicalType {
        (0..depth).fold(self, |inner, _| LogicalType::List(Box::new(inner)))
    }

    /// The type inside all lists, and how many lists there are.
    pub fn innermost(&self) -> (&LogicalType, usize) {
        match self {
            LogicalType::List(inner) => {
                let (element, depth) = inner.innermost();
                (element, depth + 1)
            }
            plain => (plain, 0),
        }
    }

    pub fn arrow(&self) -> DataType {
        match *self {
            LogicalType::Boolean => DataType::Boolean,
            LogicalType::Int16 => DataType::Int16,
            LogicalType::Int32 => DataType::Int32,
            LogicalType::Int64 => DataType::Int64,
            LogicalType::Float32 => DataType::Float32,
            LogicalType::Float64 => DataType::Float64,
            LogicalType::Decimal { precision, scale } if precision <= NARROW_DECIMAL_DIGITS => {
                DataType::Decimal64(precision, scale as i8)
            }
            LogicalType::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            LogicalType::Text | LogicalType::Json | LogicalType::TimeTz => DataType::Utf8,
            LogicalType::Bytes => DataType::Binary,
            LogicalType::Uuid => DataType::FixedSizeBinary(16),
            LogicalType::Date => DataType::Date32,
            LogicalType::Time => DataType::Time64(TimeUnit::Microsecond),
            LogicalType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            LogicalType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            LogicalType::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            LogicalType::List(ref inner) => DataType::new_list(inner.arrow(), true),
        }
    }

    fn parse_decimal(text: &str) -> Option<LogicalType> {
        let arguments = text.strip_prefix("decimal").or_else(|| text.strip_prefix("numeric"))?;
        let arguments = arguments.trim().strip_prefix('(')?.strip_suffix(')')?;
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=MAX_DECIMAL_DIGITS).contains(&precision) && scale <= precision)
            .then_some(LogicalType::Decimal { precision, scale })
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LogicalType::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            LogicalType::List(inner) => write!(f, "{inner}[]"),
            plain => f.write_str(NAMES.iter().find(|(ty, _)| ty == plain).ok_or(fmt::Error)?.1[0]),
        }
    }
}

impl FromStr for LogicalType {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let text = typed.trim().to_lowercase();
        let element = text.trim_end_matches("[]");
        let depth = (text.len() - element.len()) / 2;
        let plain = NAMES.iter().find(|(_, names)| names.contains(&element)).map(|(ty, _)| ty.clone());
        match plain.or_else(|| LogicalType::parse_decimal(element)) {
            Some(ty) if depth <= MAX_LIST_DEPTH => Ok(ty.nested(depth)),
            _ => Err(Error::usage(format!("unknown type {typed}")).with_hint(format!(
                "the types are {}, decimal(P,S) with up to {MAX_DECIMAL_DIGITS} digits, and lists such as text[]",
                NAMES.map(|(_, names)| names[0]).join(", ")
            ))),
        }
    }
}

impl From<LogicalType> for String {
    fn from(ty: LogicalType) -> String {
        ty.to_string()
    }
}

impl TryFrom<String> for LogicalType {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// A column on its way from source to target. Targets store it as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: LogicalType,
    /// The catalog left the type open, and the values settled it.
    pub measured: bool,
    /// As the catalog says. Of a measured list, as far as was seen.
    pub not_null: bool,
    #[serde(skip)]
    pub distribution: Option<Distribution>,
    /// Set where the target is the source's own kind of database.
    #[serde(skip)]
    pub native: Option<Native>,
}

/// A column whose values stay in the database's own binary form, which holds all that its types can.
///
/// A batch of such columns has one binary array, of whole rows as the database's bulk loader takes them. Of their
/// logical types, only the whole numbers mean anything. Type names are the database's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Native {
    /// The column's type in the source, which the target may lack.
    pub declared: String,
    /// The built-in type that its values travel as.
    pub sent_as: String,
    /// That type, less any length or precision.
    pub base: String,
    pub not_null: bool,
    pub collation: Option<String>,
    /// The session's settings that a value's text was written under, if it travels as text.
    pub text_settings: Vec<(String, String)>,
}

/// The source's estimate of how a column's values are spread, from which a target may choose how to store them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Distribution {
    pub distinct_values: u64,
    /// Whether neighbouring rows may often be equal.
    pub may_have_runs: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: LogicalType) -> Column {
        Column { name: name.into(), ty, measured: false, not_null: false, distribution: None, native: None }
    }

    pub fn may_be_null(&self) -> bool {
        !self.not_null || self.measured && self.ty.innermost().1 > 0
    }
}

pub fn arrow_schema<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let fields: Vec<_> = columns.into_iter().map(|column| Field::new(&column.name, column.ty.arrow(), true)).collect();
    Arc::new(Schema::new(fields))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_read_back_from_their_names() {
        let decimal = LogicalType::Decimal { precision: 20, scale: 6 };
        for ty in NAMES.map(|(ty, _)| ty).into_iter().chain([decimal.clone(), decimal.clone().nested(2)]) {
            assert_eq!(ty.to_string().parse::<LogicalType>().unwrap(), ty);
        }
        assert_eq!(" NUMERIC (20, 6)".parse::<LogicalType>().unwrap(), decimal);
        for wrong in ["decimal", "decimal(39,0)", "decimal(3,4)", "text; drop", "int[][][][][][][]"] {
            assert!(wrong.parse::<LogicalType>().is_err(), "{wrong}");
        }
    }
}
