//! ClickHouse's types, and converting between them with no value changed.

use std::ops::RangeInclusive;

use super::sql;
use crate::model::DAYS_OF_COMMON_YEARS;
use crate::model::LogicalType::{self, *};

const TIME: &str = "Time64(6)";

/// What depends on the server's version.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    pub has_time: bool,
    pub has_all_years: bool,
}

impl Abilities {
    /// The days since 1970 that it can store, and those years in words.
    pub fn days(self) -> (RangeInclusive<i32>, &'static str) {
        if self.has_all_years { (DAYS_OF_COMMON_YEARS, "1 to 9999") } else { (-25_567..=120_529, "1900 to 2299") }
    }

    pub fn name(self, ty: &LogicalType, nullable: bool) -> String {
        let plain = match ty {
            // An array can't be Nullable.
            List(inner) if nullable => return format!("Variant({})", self.name(&List(inner.clone()), false)),
            List(inner) => return format!("Array({})", self.name(inner, !matches!(**inner, List(_)))),
            Boolean => "Bool",
            Int16 => "Int16",
            Int32 => "Int32",
            Int64 => "Int64",
            Float32 => "Float32",
            Float64 => "Float64",
            Decimal { precision, scale } => &format!("Decimal({precision}, {scale})"),
            Time if self.has_time => TIME,
            // Its JSON type would change numbers, nulls and the order of keys.
            Text | Json | Bytes | Time | TimeTz | Interval => "String",
            Uuid => "UUID",
            Date => "Date32",
            Timestamp | TimestampTz => "DateTime64(6, 'UTC')",
        };
        if nullable { format!("Nullable({plain})") } else { plain.to_owned() }
    }

    /// The type that values travel in, to a column of type `theirs`. `None` if they would mean something else there.
    pub fn carrier(self, ty: &LogicalType, theirs: &str) -> Option<String> {
        let (plain, ours) = (base(theirs), self.name(ty, false));
        let family = plain.split('(').next().unwrap_or(plain).trim_end_matches(|c: char| c.is_ascii_digit());
        let carrier = match ty {
            List(inner) => {
                let items = inside(plain, "Array")?;
                let ours = self.carrier(inner, items).filter(|ours| is_same(ours, items))?;
                format!("Array({ours})")
            }
            Time if plain == "String" => plain.to_owned(),
            _ if plain == ours => ours,
            Int16 | Int32 | Int64 | Float32 | Float64 | Decimal { .. } | Boolean => {
                ["Int", "UInt", "Float", "Decimal"].contains(&family).then_some(ours)?
            }
            Date | Timestamp => ["Date", "DateTime"].contains(&family).then_some(ours)?,
            TimestampTz => (family == "DateTime").then_some(ours)?,
            Text => ["Enum", "UUID"].contains(&family).then_some(ours)?,
            _ => return None,
        };
        Some(if is_nullable(theirs) { nullable(&carrier) } else { carrier })
    }
}

/// The `T` of `wrapper(T)`.
pub fn inside<'t>(ty: &'t str, wrapper: &str) -> Option<&'t str> {
    ty.strip_prefix(wrapper)?.strip_prefix('(')?.strip_suffix(')')
}

fn unencoded(ty: &str) -> &str {
    inside(ty, "LowCardinality").unwrap_or(ty)
}

/// Without what makes it nullable.
pub fn base(ty: &str) -> &str {
    let ty = unencoded(ty);
    inside(ty, "Nullable").or(inside(ty, "Variant")).unwrap_or(ty)
}

pub fn is_nullable(ty: &str) -> bool {
    base(ty) != unencoded(ty)
}

pub fn nullable(ty: &str) -> String {
    let ty = base(ty);
    format!("{}({ty})", if inside(ty, "Array").is_some() { "Variant" } else { "Nullable" })
}

/// Whether the server takes `ours` as `theirs` by itself.
pub fn is_same(ours: &str, theirs: &str) -> bool {
    match (inside(base(ours), "Array"), inside(base(theirs), "Array")) {
        (Some(ours), Some(theirs)) => is_same(ours, theirs),
        _ => base(ours) == base(theirs),
    }
}

/// `value`, which holds a `ty` as the type `from`, in the type `to`. NULL if it is out of range there.
pub fn convert(value: &str, ty: &LogicalType, from: &str, to: &str) -> String {
    match ty {
        _ if is_same(from, to) => value.to_owned(),
        List(_) => format!("CAST({value}, {})", sql::string(to)),
        // These have no zone, so it is their text that must stay.
        Date | Timestamp => format!("accurateCastOrNull(toString({value}), {})", sql::string(base(to))),
        _ => format!("accurateCastOrNull({value}, {})", sql::string(base(to))),
    }
}

/// The condition that `value` would not come back the same from the type `to`.
pub fn changes_in(value: &str, ty: &LogicalType, from: &str, to: &str) -> String {
    let back = convert(&convert(value, ty, from, to), ty, to, from);
    format!("(isNotNull({value}) AND ifNull(toString({back}) != toString({value}), 1))")
}
