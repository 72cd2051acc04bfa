//! DuckDB's batches of text as rows for the wire.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray, StructArray};
use bytes::{BufMut, BytesMut};
use pgwire::messages::data::DataRow;

use super::types::{Kind, Packing, Shape};
use crate::model::{Error, Result};

/// `columns` has each one's type, and whether it is sent in binary.
pub fn encode(batch: &StructArray, columns: &[(Shape, bool)]) -> Result<Vec<DataRow>> {
    let mut buffer = BytesMut::with_capacity(batch.get_buffer_memory_size());
    let arrays: Vec<_> = batch.columns().iter().map(|array| (array, array.as_string_opt::<i32>())).collect();
    let row = |row| {
        for (&(array, texts), &(shape, is_binary)) in arrays.iter().zip(columns) {
            match texts {
                Some(texts) => put_value(&mut buffer, text_at(texts, row), shape.kind, is_binary)?,
                None if array.data_type().is_null() || array.is_null(row) => buffer.put_i32(-1),
                None => with_length(&mut buffer, |buffer| {
                    put_array(buffer, &array.as_list_opt::<i32>()?.value(row), shape.kind, is_binary)
                })?,
            }
        }
        Some(DataRow::new(buffer.split(), columns.len() as i16))
    };
    let rows: Option<_> = (0..batch.len()).map(row).collect();
    rows.ok_or_else(|| Error::database("a value has no form in PostgreSQL's protocol"))
}

fn text_at(texts: &StringArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

fn with_length(buffer: &mut BytesMut, put: impl FnOnce(&mut BytesMut) -> Option<()>) -> Option<()> {
    buffer.put_i32(0);
    let start = buffer.len();
    put(buffer)?;
    let length = i32::try_from(buffer.len() - start).ok()?;
    buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Some(())
}

fn put_value(buffer: &mut BytesMut, text: Option<&str>, kind: &Kind, is_binary: bool) -> Option<()> {
    match text {
        None => buffer.put_i32(-1),
        Some(text) if is_binary => with_length(buffer, |buffer| pack(buffer, text, kind.packing))?,
        Some(text) => {
            let text = kind.respell(text);
            buffer.put_i32(text.len() as i32);
            buffer.extend_from_slice(text.as_bytes());
        }
    }
    Some(())
}

fn pack(buffer: &mut BytesMut, text: &str, packing: Packing) -> Option<()> {
    match packing {
        Packing::Numbers(widths) => {
            for (number, width) in text.split(' ').zip(widths) {
                buffer.put_int(number.parse().ok()?, *width);
            }
        }
        Packing::Float4 => buffer.put_f32(text.parse().ok()?),
        Packing::Float8 => buffer.put_f64(text.parse().ok()?),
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
fn pack_decimal(buffer: &mut BytesMut, text: &str) {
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

fn put_array(buffer: &mut BytesMut, elements: &ArrayRef, kind: &Kind, is_binary: bool) -> Option<()> {
    let elements = elements.as_string_opt::<i32>()?;
    if is_binary {
        let heading = [i32::from(!elements.is_empty()), i32::from(elements.null_count() > 0), kind.ty.oid() as i32];
        let bounds = [elements.len() as i32, 1].into_iter().filter(|_| !elements.is_empty());
        heading.into_iter().chain(bounds).for_each(|number| buffer.put_i32(number));
        return elements.iter().try_for_each(|element| put_value(buffer, element, kind, true));
    }
    let written = elements.iter().map(|element| match element.map(|text| kind.respell(text)).as_deref() {
        None => "NULL".to_owned(),
        Some(text) if needs_quotes(text) => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
        Some(text) => text.to_owned(),
    });
    buffer.extend_from_slice(format!("{{{}}}", written.collect::<Vec<_>>().join(",")).as_bytes());
    Some(())
}

fn needs_quotes(element: &str) -> bool {
    element.is_empty()
        || element.eq_ignore_ascii_case("null")
        || element.contains(|c: char| "{},\"\\ \t\n\r\x0b\x0c".contains(c))
}
