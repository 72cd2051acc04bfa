//! Stored values that are not laid out as they are sent: compressed ones, arrays, enums and `jsonb`.
//!
//! Each function gives `None` for a value that it can't make out, whose page is then left to the server.

use std::collections::HashMap;
use std::sync::Arc;

use super::cells::{Cell, Stored};
use super::rows::{self, Shape};
use super::{TextForm, jsonb};
use crate::model::LogicalType;

/// A larger value is left to the server. pglz can't fit one in a page.
const MOST_RAW_BYTES: usize = 1 << 20;
/// Offsets within an array count from its length word, which is not among its bytes here.
const LENGTH_WORD: usize = 4;
const MAX_DIMENSIONS: usize = 6;

#[derive(Debug, Clone)]
pub enum Packing {
    Jsonb,
    /// The labels, by oid.
    Enum(Arc<HashMap<u32, String>>),
    /// Of a plain type with this oid.
    Array(u32, LogicalType),
}

impl Packing {
    /// Appends the value as COPY sends it.
    pub(super) fn unpack(&self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Packing::Jsonb => jsonb::unpack(stored, out),
            Packing::Enum(labels) => labels.get(&word(stored, 0)?).map(|label| out.extend_from_slice(label.as_bytes())),
            Packing::Array(oid, item) => array(stored, *oid, item, out),
        }
    }
}

pub(super) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// Three words (dimensions, where the items begin if there is a bitmap, their type), the lengths, the lower bounds,
/// a bitmap of the items that are not NULL, and those items.
fn array(stored: &[u8], oid: u32, item: &LogicalType, out: &mut Vec<u8>) -> Option<()> {
    use LogicalType::*;
    let (dimensions, items_at) = (word(stored, 0)? as usize, word(stored, 4)? as usize);
    let bitmap_at = 12 + 8 * Some(dimensions).filter(|dimensions| *dimensions <= MAX_DIMENSIONS)?;
    out.extend([dimensions as u32, (items_at > 0).into(), oid].map(u32::to_be_bytes).as_flattened());
    let mut count = usize::from(dimensions > 0);
    for place in 0..dimensions {
        let (length, lower_bound) = (word(stored, 12 + 4 * place)?, word(stored, 12 + 4 * (dimensions + place))?);
        out.extend([length, lower_bound].map(u32::to_be_bytes).as_flattened());
        count = count.checked_mul(length as usize)?;
    }
    let aligned = |at: usize, alignment: usize| (at + LENGTH_WORD).next_multiple_of(alignment) - LENGTH_WORD;
    let (bitmap, mut at) = match items_at {
        0 => (None, aligned(bitmap_at, 8)),
        _ => (Some(stored.get(bitmap_at..)?.get(..count.div_ceil(8))?), items_at.checked_sub(LENGTH_WORD)?),
    };
    let (length, alignment) = match item {
        Boolean => (Some(1), 1),
        Int16 => (Some(2), 2),
        Int32 | Float32 | Date => (Some(4), 4),
        Int64 | Float64 | Time | Timestamp | TimestampTz => (Some(8), 8),
        Uuid => (Some(16), 1),
        Interval => (Some(16), 8),
        _ => (None, 4),
    };
    let shape = Shape::of(item, TextForm::Plain);
    for place in 0..count {
        if bitmap.is_some_and(|bitmap| bitmap[place / 8] >> (place % 8) & 1 == 0) {
            out.extend_from_slice(&[0xff; 4]);
            continue;
        }
        let item = length.map_or_else(|| varying(stored, at), |length| Some(at..at + length))?;
        let cell = Cell { start: item.start as u32, length: stored.get(item.clone())?.len() as u32 };
        rows::send::<Stored>(out, shape, stored, cell).ok()?;
        at = aligned(item.end, alignment);
    }
    Some(())
}

/// Where the bytes lie of a value that begins with its length, and is neither compressed nor external.
pub(super) fn varying(bytes: &[u8], at: usize) -> Option<std::ops::Range<usize>> {
    let (header, length) = match usize::from(*bytes.get(at)?) {
        first if first & 1 == 1 => (1, first >> 1),
        first if first & 3 == 0 => (4, word(bytes, at)? as usize >> 2),
        _ => return None,
    };
    (length >= header).then_some(at + header..at + length)
}

/// Into `out`. The value begins with its raw size, whose top two bits name the method.
pub(super) fn decompress(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let header = word(stored, 0)? as usize;
    let size = Some(header & !(3 << 30)).filter(|size| *size <= MOST_RAW_BYTES)?;
    match header >> 30 {
        0 => pglz(&stored[4..], size, out),
        1 => {
            out.resize(size, 0);
            (lz4_flex::block::decompress_into(&stored[4..], out).ok()? == size).then_some(())
        }
        _ => None,
    }
}

/// Each flag byte says which of the next eight items are back-references.
fn pglz(stored: &[u8], size: usize, out: &mut Vec<u8>) -> Option<()> {
    let (mut input, mut flags) = (stored.iter().map(|byte| usize::from(*byte)), 1);
    out.clear();
    while out.len() < size {
        if flags == 1 {
            flags = input.next()? | 0x100;
        }
        let first = input.next()?;
        if flags & 1 == 0 {
            out.push(first as u8);
        } else {
            let back = (first & 0xf0) << 4 | input.next()?;
            let length = 3 + (first & 0x0f) + if first & 0x0f == 0x0f { input.next()? } else { 0 };
            let (from, end) = (out.len().checked_sub(back).filter(|_| back > 0)?, size.min(out.len() + length));
            while out.len() < end {
                out.extend_from_within(from..out.len().min(from + end - out.len()));
            }
        }
        flags >>= 1;
    }
    input.next().is_none().then_some(())
}
