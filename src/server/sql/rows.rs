//! DuckDB's batches as rows for the wire.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrowPrimitiveType, StructArray};
use arrow_schema::{DataType, TimeUnit};
use bytes::{BufMut, BytesMut};
use jiff::tz::TimeZone;
use pgwire::messages::data::DataRow;

use super::print;
use super::types::{Kind, Packing, Shape};
use crate::model::{Error, MICROSECONDS_IN_A_DAY, Result};

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
const EPOCH_DAYS: i32 = 10_957;

/// Appends the value in one row, which is not NULL. `None` if it has no form.
type Writer<'a> = Box<dyn Fn(&mut Vec<u8>, usize) -> Option<()> + 'a>;

/// `columns` has each one's type, and whether it is sent in binary.
pub fn encode(batch: &StructArray, columns: &[(Shape, bool)]) -> Result<Vec<DataRow>> {
    let rows = || {
        let writers =
            batch.columns().iter().zip(columns).map(|(array, &(shape, is_binary))| {
                Some((array.logical_nulls(), writer(array, shape.kind, is_binary)?))
            });
        let writers = writers.collect::<Option<Vec<_>>>()?;
        let (mut buffer, mut ends) = (Vec::with_capacity(2 * batch.get_buffer_memory_size()), vec![0]);
        for row in 0..batch.len() {
            for (nulls, write) in &writers {
                put_value(&mut buffer, nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)), write, row)?;
            }
            ends.push(buffer.len());
        }
        let mut all = BytesMut::from(bytes::Bytes::from(buffer));
        Some(ends.windows(2).map(|ends| DataRow::new(all.split_to(ends[1] - ends[0]), columns.len() as i16)).collect())
    };
    rows().ok_or_else(|| Error::database("a value has no form in PostgreSQL's protocol"))
}

fn each<'a, T: ArrowPrimitiveType>(array: &'a dyn Array, write: impl Fn(&mut Vec<u8>, T::Native) + 'a) -> Writer<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |out, row| {
        write(out, values[row]);
        Some(())
    })
}

fn writer<'a>(array: &'a dyn Array, kind: &'static Kind, is_binary: bool) -> Option<Writer<'a>> {
    use DataType::*;
    Some(match (array.data_type(), is_binary) {
        (Null, _) => Box::new(|_, _| None),
        (Boolean, _) => {
            let (flags, forms) = (array.as_boolean(), if is_binary { [0, 1] } else { *b"ft" });
            Box::new(move |out, row| {
                out.push(forms[usize::from(flags.value(row))]);
                Some(())
            })
        }
        (Int16, true) => each::<Int16Type>(array, Vec::put_i16),
        (Int32, true) => each::<Int32Type>(array, Vec::put_i32),
        (Int64, true) => each::<Int64Type>(array, Vec::put_i64),
        (Float32, true) => each::<Float32Type>(array, Vec::put_f32),
        (Float64, true) => each::<Float64Type>(array, Vec::put_f64),
        (Int16, false) => each::<Int16Type>(array, print::integer),
        (Int32, false) => each::<Int32Type>(array, print::integer),
        (Int64, false) => each::<Int64Type>(array, print::integer),
        (Float32, false) => each::<Float32Type>(array, |out, value| print::float(out, value, 1e-4..1e6)),
        (Float64, false) => each::<Float64Type>(array, |out, value| print::float(out, value, 1e-4..1e15)),
        (&Decimal128(_, scale), _) => each::<Decimal128Type>(array, move |out, value| {
            let start = out.len();
            print::decimal(out, value, scale as usize);
            if is_binary {
                let text = out.split_off(start);
                pack_decimal(out, &String::from_utf8_lossy(&text));
            }
        }),
        // DuckDB's infinities are the largest value and its negative.
        (Date32, true) => each::<Date32Type>(array, |out, days| {
            out.put_i32(if days == i32::MAX { days } else { days.saturating_sub(EPOCH_DAYS) })
        }),
        (Timestamp(TimeUnit::Microsecond, _), true) => each::<TimestampMicrosecondType>(array, |out, stamp| {
            let epoch = i64::from(EPOCH_DAYS) * MICROSECONDS_IN_A_DAY;
            out.put_i64(if stamp == i64::MAX { stamp } else { stamp.saturating_sub(epoch) })
        }),
        (Date32, false) => each::<Date32Type>(array, print::date),
        (Timestamp(TimeUnit::Microsecond, zone), false) => {
            // DuckDB names the session's zone here.
            let zone = zone.as_ref().map(|name| TimeZone::get(name).unwrap_or(TimeZone::UTC));
            each::<TimestampMicrosecondType>(array, move |out, stamp| print::timestamp(out, stamp, zone.as_ref()))
        }
        (Utf8, _) => {
            let texts = array.as_string::<i32>();
            // A client would take a NUL for the end of the text.
            let packing = Some(if is_binary { kind.packing } else { Packing::Text })
                .filter(|_| !texts.value_data().contains(&0))?;
            Box::new(move |out, row| pack(out, texts.value(row), packing))
        }
        (List(_), _) => {
            let lists = array.as_list::<i32>();
            Box::new(move |out, row| put_array(out, &lists.value(row), kind, is_binary))
        }
        _ => return None,
    })
}

#[inline]
fn put_value(buffer: &mut Vec<u8>, is_null: bool, write: &Writer, row: usize) -> Option<()> {
    buffer.extend_from_slice(&(-1i32).to_be_bytes());
    if !is_null {
        let start = buffer.len();
        write(buffer, row)?;
        let length = i32::try_from(buffer.len() - start).ok()?;
        buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Some(())
}

fn pack(buffer: &mut Vec<u8>, text: &str, packing: Packing) -> Option<()> {
    match packing {
        Packing::Numbers(widths) => {
            for (number, width) in text.split(' ').zip(widths) {
                buffer.put_int(number.parse().ok()?, *width);
            }
        }
        Packing::Float4 | Packing::Float8 => return None,
        Packing::Decimal => pack_decimal(buffer, text),
        Packing::Hex => {
            for at in (0..text.len()).step_by(2) {
                buffer.put_u8(u8::from_str_radix(text.get(at..at + 2)?, 16).ok()?);
            }
        }
        Packing::Text => buffer.extend_from_slice(text.as_bytes()),
    }
    Some(())
}

/// As digits of base 10,000, after their count, the first one's weight, the sign and the scale.
fn pack_decimal(buffer: &mut Vec<u8>, text: &str) {
    let digits = text.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let group = |digits: &[u8]| digits.iter().fold(0, |sum, digit| 10 * sum + i16::from(digit - b'0'));
    let groups: Vec<_> = padded.as_bytes().chunks(4).map(group).collect();
    let first = groups.iter().position(|group| *group != 0).unwrap_or(groups.len());
    let groups = &groups[first..groups.iter().rposition(|group| *group != 0).map_or(first, |last| last + 1)];
    let weight = if groups.is_empty() { 0 } else { (before / 4) as i16 - 1 - first as i16 };
    let heading = [groups.len() as i16, weight, if digits == text { 0 } else { 0x4000 }, fraction.len() as i16];
    heading.iter().chain(groups).for_each(|number| buffer.put_i16(*number));
}

fn put_array(buffer: &mut Vec<u8>, elements: &dyn Array, kind: &'static Kind, is_binary: bool) -> Option<()> {
    let (write, nulls) = (writer(elements, kind, is_binary)?, elements.logical_nulls());
    let is_null = |place| nulls.as_ref().is_some_and(|nulls| nulls.is_null(place));
    if is_binary {
        let has_nulls = elements.logical_null_count() > 0;
        let heading = [i32::from(!elements.is_empty()), i32::from(has_nulls), kind.ty.oid() as i32];
        let bounds = [elements.len() as i32, 1].into_iter().filter(|_| !elements.is_empty());
        heading.into_iter().chain(bounds).for_each(|number| buffer.put_i32(number));
        return (0..elements.len()).try_for_each(|place| put_value(buffer, is_null(place), &write, place));
    }
    let element = |place| {
        let mut text = Vec::new();
        if is_null(place) {
            return Some("NULL".to_owned());
        }
        write(&mut text, place)?;
        let text = String::from_utf8(text).ok()?;
        Some(if needs_quotes(&text) { format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")) } else { text })
    };
    let written = (0..elements.len()).map(element).collect::<Option<Vec<_>>>()?;
    buffer.extend_from_slice(format!("{{{}}}", written.join(",")).as_bytes());
    Some(())
}

fn needs_quotes(element: &str) -> bool {
    element.is_empty()
        || element.eq_ignore_ascii_case("null")
        || element.contains(|c: char| "{},\"\\ \t\n\r\x0b\x0c".contains(c))
}
