//! A client's parameters, as text that DuckDB binds and casts.

use bytes::Buf;
use fallible_iterator::FallibleIterator;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use pgwire::api::Type;

use super::types::{Kind, Packing, Shape};

/// The text to bind, and the expression that gives it its type, in which `#` is the parameter. `None` if it is malformed.
pub fn bind(shape: Option<Shape>, value: Option<&[u8]>, is_binary: bool) -> Option<(Option<String>, String)> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    let Some(Shape { kind, is_array }) = shape else {
        return Some((value.map_or(Some(None), |value| text(value).map(Some))?, "#".to_owned()));
    };
    let one = |bytes: &[u8]| if is_binary { unpack(kind, bytes) } else { from_text(kind, text(bytes)?) };
    let elements: Vec<Option<String>> = match value {
        None => Vec::new(),
        Some(value) if !is_array => vec![Some(one(value)?)],
        Some(value) if is_binary => {
            let array = postgres_protocol::types::array_from_sql(value).ok();
            let array = array.filter(|array| array.dimensions().count().is_ok_and(|count| count <= 1))?;
            let elements = array.values().collect::<Vec<_>>().ok()?.into_iter();
            elements.map(|element| element.map_or(Some(None), |bytes| one(bytes).map(Some))).collect::<Option<_>>()?
        }
        Some(value) => {
            let elements = split_array(&text(value)?)?.into_iter();
            elements
                .map(|element| element.map_or(Some(None), |text| one(text.as_bytes()).map(Some)))
                .collect::<Option<_>>()?
        }
    };
    let cast = match kind.ty {
        Type::BYTEA => "unhex(substr(#::VARCHAR, 3))".to_owned(),
        Type::NUMERIC => format!("CAST(# AS {})", exact_type(&elements)),
        _ => format!("CAST(# AS {})", kind.stored[0]),
    };
    Some(match is_array {
        false => (elements.into_iter().next().flatten(), cast),
        true => (
            value.map(|_| serde_json::to_string(&elements).expect("plain data")),
            format!("list_transform(from_json(#::VARCHAR, '[\"VARCHAR\"]'), lambda e: {})", cast.replace('#', "e")),
        ),
    })
}

/// The type that holds these numbers without rounding, if there is one.
fn exact_type(numbers: &[Option<String>]) -> String {
    let (mut whole, mut scale) = (1, 0);
    for number in numbers.iter().flatten().map(|number| number.trim().trim_start_matches(['-', '+'])) {
        let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (before, after) = digits.split_once('.').unwrap_or((digits, ""));
        let is_finite = digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let exponent = exponent.parse::<i16>().ok().filter(|_| is_finite).map_or(99, i64::from);
        (whole, scale) = (whole.max(before.len() as i64 + exponent), scale.max(after.len() as i64 - exponent));
    }
    if whole + scale <= 38 { format!("DECIMAL({}, {scale})", whole + scale) } else { "DOUBLE".to_owned() }
}

fn as_bytea(bytes: &[u8]) -> String {
    bytes.iter().fold(r"\x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

/// `None` for text that DuckDB would make another value of than PostgreSQL does.
fn from_text(kind: &Kind, mut text: String) -> Option<String> {
    match kind.ty {
        Type::INT2 | Type::INT4 | Type::INT8 => return text.trim().parse::<i64>().is_ok().then_some(text),
        Type::BYTEA if !text.starts_with(r"\x") => return (!text.contains('\\')).then(|| as_bytea(text.as_bytes())),
        // PostgreSQL ignores an offset on a value that has no time zone, and JDBC always sends one.
        Type::DATE | Type::TIME | Type::TIMESTAMP if !text.ends_with("BC") => {
            let start = if kind.ty == Type::TIME { 1 } else { "2000-01-01".len() };
            text.truncate(text.rfind(['+', '-']).filter(|at| *at >= start).unwrap_or(text.len()));
        }
        _ => {}
    }
    Some(text)
}

/// The elements of `{a,"b c",NULL}`.
fn split_array(text: &str) -> Option<Vec<Option<String>>> {
    let mut chars = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim().chars().peekable();
    let mut elements = Vec::new();
    while chars.peek().is_some() {
        let (mut element, mut is_inside, mut was_quoted) = (String::new(), false, false);
        while let Some(c) = chars.next() {
            match c {
                '\\' => element.push(chars.next()?),
                '"' => (is_inside, was_quoted) = (!is_inside, true),
                ',' if !is_inside => break,
                '{' if !is_inside => return None,
                _ if !is_inside && c.is_whitespace() && (was_quoted || element.is_empty()) => {}
                _ => element.push(c),
            }
        }
        let plain = Some(element.trim_end().to_owned()).filter(|element| !element.eq_ignore_ascii_case("null"));
        elements.push(if was_quoted { Some(element) } else { plain });
    }
    Some(elements)
}

fn unpack(kind: &Kind, mut bytes: &[u8]) -> Option<String> {
    let widths = match kind.packing {
        Packing::Numbers(widths) => widths,
        Packing::Float4 => return Some(f32::from_be_bytes(bytes.try_into().ok()?).to_string()),
        Packing::Float8 => return Some(f64::from_be_bytes(bytes.try_into().ok()?).to_string()),
        Packing::Decimal => return unpack_decimal(bytes),
        // That of jsonb begins with its version.
        Packing::Text if kind.ty == Type::JSON && bytes.first() == Some(&1) => return unpack(kind, &bytes[1..]),
        Packing::Text => return String::from_utf8(bytes.to_vec()).ok(),
        Packing::Hex => return Some(as_bytea(bytes).split_off(if kind.ty == Type::BYTEA { 0 } else { 2 })),
    };
    let numbers: Vec<_> = widths.iter().map(|width| bytes.try_get_int(*width).ok()).collect::<Option<_>>()?;
    let instant = |microseconds: i64, format: &str| {
        let since = SignedDuration::from_micros(microseconds);
        let instant = DateTime::new(2000, 1, 1, 0, 0, 0, 0).ok()?.checked_add(since).ok()?;
        Some(instant.strftime(format).to_string())
    };
    match (&kind.ty, &numbers[..]) {
        _ if !bytes.is_empty() => None,
        (&Type::DATE, &[0x7fff_ffff]) | (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, &[i64::MAX]) => Some("infinity".into()),
        (&Type::DATE, &[-0x8000_0000]) | (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, &[i64::MIN]) => {
            Some("-infinity".into())
        }
        (&Type::DATE, &[days]) => instant(days.checked_mul(86_400_000_000)?, "%F"),
        (&Type::TIME, &[time]) => instant(time, "%T%.6f"),
        (&Type::TIMETZ, &[time, west]) => {
            let (sign, minutes) = (if west > 0 { '-' } else { '+' }, west.abs() / 60);
            Some(format!("{}{sign}{:02}:{:02}", instant(time, "%T%.6f")?, minutes / 60, minutes % 60))
        }
        (&Type::TIMESTAMP, &[time]) => instant(time, "%F %T%.6f"),
        (&Type::TIMESTAMPTZ, &[time]) => instant(time, "%F %T%.6f+00"),
        (_, &[time, days, months]) => Some(format!("{months} months {days} days {time} microseconds")),
        (_, numbers) => numbers.first().map(i64::to_string),
    }
}

fn unpack_decimal(bytes: &[u8]) -> Option<String> {
    let numbers: Vec<_> = bytes.chunks_exact(2).map(|pair| i16::from_be_bytes([pair[0], pair[1]])).collect();
    let [_, weight, sign @ (0 | 0x4000), scale @ 0..=1000, groups @ ..] = &numbers[..] else { return None };
    let (weight, scale) = (i32::from(*weight), *scale as usize);
    let group = |power: i32| {
        let group = usize::try_from(weight - power).ok().and_then(|place| groups.get(place));
        format!("{:04}", group.map_or(0, |group| group.unsigned_abs()))
    };
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|place| group(-place)).collect();
    let (sign, whole) = (if *sign == 0 { "" } else { "-" }, whole.trim_start_matches('0'));
    Some(format!("{sign}{whole:0>1}{}{}", if scale == 0 { "" } else { "." }, &fraction[..scale]))
}
