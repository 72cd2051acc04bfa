//! DuckDB's types as PostgreSQL's. The commonest are written from their Arrow arrays. DuckDB turns any other into
//! text, which is sent as it is or packed.

use pgwire::api::Type;

/// PostgreSQL's binary form, and the text that it goes to or from DuckDB as.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Packing {
    /// Whole numbers of these widths in bytes, with spaces between.
    Numbers(&'static [usize]),
    Float4,
    Float8,
    Decimal,
    Hex,
    Text,
}

/// In its expressions, `#` is the value.
#[derive(Debug, PartialEq)]
pub struct Kind {
    /// DuckDB's names, less their parentheses. Parameters are cast to the first.
    pub stored: &'static [&'static str],
    pub name: &'static str,
    pub ty: Type,
    pub array: Type,
    text: &'static str,
    to_pack: &'static str,
    pub packing: Packing,
}

const PLAIN: &str = "#::VARCHAR";
const INTERVAL: &str = "(hour(#) * 3600000000 + minute(#) * 60000000 + microsecond(#)) \
                        || ' ' || day(#) || ' ' || (year(#) * 12 + month(#))";
const ZONED_TIME: &str = "epoch_us(#::TIME) || ' ' || (-date_part('timezone', #))";

macro_rules! kinds {
    ($($stored:expr, $name:expr, $ty:ident, $array:ident, $text:expr, $to_pack:expr, $packing:expr;)*) => {
        [$(Kind {
            stored: &$stored,
            name: $name,
            ty: Type::$ty,
            array: Type::$array,
            text: $text,
            to_pack: $to_pack,
            packing: { use Packing::*; $packing },
        }),*]
    };
}

/// The first two stand in for all others: text for a plain value, and JSON for a nested one.
pub static KINDS: [Kind; 17] = kinds! {
    ["VARCHAR", "ENUM"], "text", TEXT, TEXT_ARRAY, PLAIN, PLAIN, Text;
    ["JSON"], "json", JSON, JSON_ARRAY, "#::JSON::VARCHAR", "#::JSON::VARCHAR", Text;
    ["BOOLEAN"], "boolean", BOOL, BOOL_ARRAY, "#", "#", Numbers(&[1]);
    ["SMALLINT", "TINYINT", "UTINYINT"], "smallint", INT2, INT2_ARRAY, "#::SMALLINT", "#::SMALLINT", Numbers(&[2]);
    ["INTEGER", "USMALLINT"], "integer", INT4, INT4_ARRAY, "#::INTEGER", "#::INTEGER", Numbers(&[4]);
    ["BIGINT", "UINTEGER"], "bigint", INT8, INT8_ARRAY, "#::BIGINT", "#::BIGINT", Numbers(&[8]);
    ["DECIMAL", "HUGEINT", "UHUGEINT", "UBIGINT"], "numeric", NUMERIC, NUMERIC_ARRAY, "#", "#", Decimal;
    ["FLOAT"], "real", FLOAT4, FLOAT4_ARRAY, "#", "#", Float4;
    ["DOUBLE"], "double precision", FLOAT8, FLOAT8_ARRAY, "#", "#", Float8;
    ["BLOB"], "bytea", BYTEA, BYTEA_ARRAY, r"'\x' || lower(hex(#))", "hex(#)", Hex;
    ["UUID"], "uuid", UUID, UUID_ARRAY, PLAIN, "replace(#::VARCHAR, '-', '')", Hex;
    ["DATE"], "date", DATE, DATE_ARRAY, "#", "#", Numbers(&[4]);
    ["TIME"], "time without time zone", TIME, TIME_ARRAY, PLAIN, "epoch_us(#)::VARCHAR", Numbers(&[8]);
    ["TIME WITH TIME ZONE"], "time with time zone", TIMETZ, TIMETZ_ARRAY, PLAIN, ZONED_TIME, Numbers(&[8, 4]);
    ["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], "timestamp without time zone",
        TIMESTAMP, TIMESTAMP_ARRAY, "#::TIMESTAMP", "#::TIMESTAMP", Numbers(&[8]);
    ["TIMESTAMP WITH TIME ZONE"], "timestamp with time zone",
        TIMESTAMPTZ, TIMESTAMPTZ_ARRAY, "#", "#", Numbers(&[8]);
    ["INTERVAL"], "interval", INTERVAL, INTERVAL_ARRAY, "replace(#::VARCHAR, 'month', 'mon')", INTERVAL, Numbers(&[8, 4, 4]);
};

/// The type of a column or a parameter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shape {
    pub kind: &'static Kind,
    pub is_array: bool,
}

impl Shape {
    /// `None` for a type that only text or JSON can stand in for.
    pub fn exactly(stored: &str) -> Option<Shape> {
        let element = stored.strip_suffix("[]").unwrap_or(stored);
        let name = element.split('(').next().filter(|_| !element.ends_with(']'))?;
        let kind = KINDS.iter().find(|kind| kind.stored.contains(&name))?;
        Some(Shape { kind, is_array: element != stored })
    }

    pub fn of(stored: &str) -> Shape {
        let is_nested = stored.ends_with(']') || ["STRUCT", "MAP", "UNION"].iter().any(|name| stored.starts_with(name));
        Shape::exactly(stored).unwrap_or(Shape { kind: &KINDS[usize::from(is_nested)], is_array: false })
    }

    /// For the type that a client declares.
    pub fn declared(ty: &Type) -> Option<Shape> {
        let ty = match *ty {
            Type::VARCHAR | Type::BPCHAR | Type::NAME => &Type::TEXT,
            Type::VARCHAR_ARRAY => &Type::TEXT_ARRAY,
            Type::JSONB => &Type::JSON,
            _ => ty,
        };
        let kind = KINDS.iter().find(|kind| kind.ty == *ty || kind.array == *ty)?;
        Some(Shape { kind, is_array: kind.array == *ty })
    }

    pub fn ty(self) -> Type {
        if self.is_array { &self.kind.array } else { &self.kind.ty }.clone()
    }

    /// Whether it is most likely sent with no converting by DuckDB.
    pub fn is_plain(self) -> bool {
        !self.is_array
            && (!self.kind.text.contains("VARCHAR") && self.kind.ty != Type::BYTEA || self.kind.ty == Type::TEXT)
    }
}

/// Gives a column in a form that can be written, or for an array a list of such.
pub fn expression(stored: &str, column: &str, is_binary: bool) -> String {
    let Shape { kind, is_array } = Shape::of(stored);
    let expression = match () {
        // Arrow's decimals have a sign.
        () if kind.packing == Packing::Decimal && stored.starts_with('U') => PLAIN,
        () if is_binary => kind.to_pack,
        () => kind.text,
    };
    match is_array {
        true => format!("list_transform({column}, lambda element: {})", expression.replace('#', "element")),
        false => expression.replace('#', column),
    }
}

/// PostgreSQL's modifier for a decimal's precision and scale, or -1.
pub fn modifier(stored: &str) -> i32 {
    let parse = || {
        let (precision, scale) = stored.strip_prefix("DECIMAL(")?.strip_suffix(')')?.split_once(',')?;
        Some((precision.parse::<i32>().ok()? << 16 | scale.parse::<i32>().ok()?) + 4)
    };
    parse().unwrap_or(-1)
}
