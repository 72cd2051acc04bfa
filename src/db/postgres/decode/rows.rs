//! Building whole rows as `COPY FROM` takes them, for a target that is PostgreSQL too.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray};
use arrow_buffer::{Buffer, OffsetBuffer};

use super::cells::{Cell, Format, Grid};
use super::column::{Fault, SHORT_TEXT, unpadded_length};
use super::{Decoding, TextForm, numeric};
use crate::model::LogicalType;

/// How a value that a page stores differs from the one that is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Same,
    Padded,
    Bits16,
    Bits32,
    Bits64,
    Numeric,
    Interval,
}

pub struct RowBuilder {
    shapes: Vec<Shape>,
    ends: Vec<i32>,
    bytes: Vec<u8>,
}

impl Shape {
    pub fn of(ty: &LogicalType, text: TextForm) -> Shape {
        use LogicalType::*;
        match ty {
            _ if text == TextForm::Padded => Shape::Padded,
            Int16 => Shape::Bits16,
            Int32 | Float32 | Date => Shape::Bits32,
            Int64 | Float64 | Time | Timestamp | TimestampTz => Shape::Bits64,
            Decimal { .. } => Shape::Numeric,
            Interval => Shape::Interval,
            _ => Shape::Same,
        }
    }
}

impl RowBuilder {
    pub fn new(decodings: &[Decoding]) -> RowBuilder {
        let shape = |decoding: &Decoding| Shape::of(&decoding.column.ty, decoding.text);
        RowBuilder { shapes: decodings.iter().map(shape).collect(), ends: vec![0], bytes: Vec::new() }
    }

    /// How many of the grid's columns make up a row.
    pub fn width(&self) -> usize {
        self.shapes.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// `missing` gives, by column, the sent form of a missing value.
    pub fn append<F: Format>(
        &mut self,
        data: &[u8],
        grid: &Grid,
        rows: Range<usize>,
        missing: &[Option<Vec<u8>>],
    ) -> Result<(), Fault> {
        // A local vector's length can stay in a register.
        let mut out = std::mem::take(&mut self.bytes);
        for row in rows {
            out.extend_from_slice(&(self.shapes.len() as u16).to_be_bytes());
            for (column, (&shape, &cell)) in self.shapes.iter().zip(grid.row(row)).enumerate() {
                if !cell.is_null() {
                    send::<F>(&mut out, shape, data, cell)?;
                } else if cell == Cell::MISSING
                    && let Some(Some(value)) = missing.get(column)
                {
                    as_it_is(&mut out, value, value.len());
                } else {
                    out.extend_from_slice(&[0xff; 4]);
                }
            }
            self.ends.push(out.len().try_into().map_err(|_| Fault::Malformed)?);
        }
        self.bytes = out;
        Ok(())
    }

    /// Hands over the rows so far, and starts again with room for as many.
    pub fn finish(&mut self) -> ArrayRef {
        let room = Vec::with_capacity(self.bytes.len() + self.bytes.len() / 16 + SHORT_TEXT);
        let (ends, bytes) = (std::mem::replace(&mut self.ends, vec![0]), std::mem::replace(&mut self.bytes, room));
        Arc::new(BinaryArray::new(OffsetBuffer::new(ends.into()), Buffer::from_vec(bytes), None))
    }
}

#[inline(always)]
pub(super) fn send<F: Format>(out: &mut Vec<u8>, shape: Shape, data: &[u8], cell: Cell) -> Result<(), Fault> {
    let (from, value) = (&data[cell.start as usize..], cell.bytes(data));
    match shape {
        Shape::Padded => as_it_is(out, from, unpadded_length(value)),
        _ if !F::STORED => as_it_is(out, from, value.len()),
        Shape::Same => as_it_is(out, from, value.len()),
        Shape::Bits16 => reversed::<2, 6>(out, value)?,
        Shape::Bits32 => reversed::<4, 8>(out, value)?,
        Shape::Bits64 => reversed::<8, 12>(out, value)?,
        Shape::Numeric => numeric::send_stored(value, out)?,
        Shape::Interval => {
            let mut sent: [u8; 16] = value.try_into().map_err(|_| Fault::Malformed)?;
            [0..8, 8..12, 12..16].into_iter().for_each(|field| sent[field].reverse());
            as_it_is(out, &sent, sent.len());
        }
    }
    Ok(())
}

/// Appends the first `length` bytes of `from`, after their length.
#[inline(always)]
fn as_it_is(out: &mut Vec<u8>, from: &[u8], length: usize) {
    out.extend_from_slice(&(length as u32).to_be_bytes());
    let end = out.len() + length;
    match from.first_chunk::<SHORT_TEXT>() {
        Some(short) if length <= SHORT_TEXT => out.extend_from_slice(short),
        _ => out.extend_from_slice(&from[..length]),
    }
    out.truncate(end);
}

/// Appends a little-endian number of `N` bytes, which with its length takes `SENT`.
#[inline(always)]
fn reversed<const N: usize, const SENT: usize>(out: &mut Vec<u8>, value: &[u8]) -> Result<(), Fault> {
    let mut number: [u8; N] = value.try_into().map_err(|_| Fault::Malformed)?;
    number.reverse();
    let mut sent = [0; SENT];
    sent[3] = N as u8;
    sent[4..].copy_from_slice(&number);
    out.extend_from_slice(&sent);
    Ok(())
}
