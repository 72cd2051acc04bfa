//! Building one Arrow column from PostgreSQL's values.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BooleanArray, ListArray, StringArray, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, IntervalMonthDayNano, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};

use super::TextForm;
use super::cells::{Cell, Format, Sent};
use super::numeric::Scaler;
use crate::model::LogicalType;

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
/// Short values are copied this many bytes at a time and then cut back, which needs no call and no branch.
pub const SHORT_TEXT: usize = 32;

/// Why a value can't be converted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Malformed,
    NotANumber,
    InfiniteNumber,
    TooManyDigits,
    LateTimestamp,
    LongInterval,
    NotUtf8,
    Dimensions(usize),
    LowerBound(i32),
}

pub struct ColumnBuilder {
    data_type: DataType,
    values: Values,
    valid: Vec<bool>,
}

enum Values {
    Boolean(Vec<bool>),
    Bits16(Vec<i16>),
    Bits32(Vec<i32>),
    Bits64(Vec<i64>),
    Date(Vec<i32>),
    Timestamp(Vec<i64>),
    Decimal64(Vec<i64>, Scaler),
    Decimal128(Vec<i128>, Scaler),
    Uuid(Vec<u128>),
    Interval(Vec<IntervalMonthDayNano>),
    Bytes { ends: Vec<i32>, bytes: Vec<u8>, form: TextForm },
    List { ends: Vec<i32>, items: Box<ColumnBuilder> },
}

impl ColumnBuilder {
    pub fn new(ty: &LogicalType, form: TextForm) -> ColumnBuilder {
        let data_type = ty.arrow();
        let values = match *ty {
            LogicalType::Boolean => Values::Boolean(Vec::new()),
            LogicalType::Int16 => Values::Bits16(Vec::new()),
            LogicalType::Int32 | LogicalType::Float32 => Values::Bits32(Vec::new()),
            LogicalType::Int64 | LogicalType::Float64 | LogicalType::Time => Values::Bits64(Vec::new()),
            LogicalType::Date => Values::Date(Vec::new()),
            LogicalType::Timestamp | LogicalType::TimestampTz => Values::Timestamp(Vec::new()),
            LogicalType::Decimal { precision, scale } => match data_type {
                DataType::Decimal64(..) => Values::Decimal64(Vec::new(), Scaler::new(precision, scale)),
                _ => Values::Decimal128(Vec::new(), Scaler::new(precision, scale)),
            },
            LogicalType::Uuid => Values::Uuid(Vec::new()),
            LogicalType::Interval => Values::Interval(Vec::new()),
            LogicalType::Text | LogicalType::Json | LogicalType::TimeTz | LogicalType::Bytes => {
                Values::Bytes { ends: vec![0], bytes: Vec::new(), form }
            }
            LogicalType::List(ref inner) => {
                Values::List { ends: vec![0], items: Box::new(ColumnBuilder::new(inner, form)) }
            }
        };
        ColumnBuilder { data_type, values, valid: Vec::new() }
    }

    /// The bytes that the values so far take.
    pub fn size(&self) -> usize {
        match &self.values {
            Values::Bytes { ends, bytes, .. } => 4 * ends.len() + bytes.len(),
            Values::List { ends, items } => 4 * ends.len() + items.size(),
            Values::Uuid(values) => 16 * values.len(),
            _ => self.valid.len() * self.data_type.primitive_width().unwrap_or(1),
        }
    }

    /// Appends the values at `cells`, each of which must lie within `data`.
    pub fn append<F: Format>(&mut self, data: &[u8], cells: &[Cell]) -> Result<(), Fault> {
        self.valid.extend(cells.iter().map(|cell| !cell.is_null()));
        let int32 = |bytes| i32::from_le_bytes(F::little_endian(bytes));
        let int64 = |bytes| i64::from_le_bytes(F::little_endian(bytes));
        match &mut self.values {
            Values::Boolean(out) => fixed(out, data, cells, |[byte]| Ok(byte != 0)),
            Values::Bits16(out) => fixed(out, data, cells, |bytes| Ok(i16::from_le_bytes(F::little_endian(bytes)))),
            Values::Bits32(out) => fixed(out, data, cells, |bytes| Ok(int32(bytes))),
            Values::Bits64(out) => fixed(out, data, cells, |bytes| Ok(int64(bytes))),
            Values::Date(out) => fixed(out, data, cells, |bytes| Ok(date(int32(bytes)))),
            Values::Timestamp(out) => fixed(out, data, cells, |bytes| timestamp(int64(bytes))),
            Values::Uuid(out) => fixed(out, data, cells, |bytes| Ok(u128::from_ne_bytes(bytes))),
            Values::Interval(out) => fixed(out, data, cells, |bytes: [u8; 16]| {
                let (words, _) = bytes.as_chunks::<4>();
                let nanoseconds = int64(bytes.as_chunks().0[0]).checked_mul(1000).ok_or(Fault::LongInterval)?;
                Ok(IntervalMonthDayNano::new(int32(words[3]), int32(words[2]), nanoseconds))
            }),
            Values::Decimal64(out, scaler) => each(out, cells, |cell| Ok(scaler.read::<F>(data, cell)? as i64)),
            Values::Decimal128(out, scaler) => each(out, cells, |cell| scaler.read::<F>(data, cell)),
            Values::Bytes { ends, bytes, form } => {
                match form {
                    TextForm::Plain => varying(ends, bytes, data, cells, |value| (0, value.len())),
                    TextForm::Padded => varying(ends, bytes, data, cells, |value| (0, unpadded_length(value))),
                    TextForm::Versioned => {
                        varying(ends, bytes, data, cells, |value| (value.len().min(1), value.len().saturating_sub(1)))
                    }
                }
                Ok(())
            }
            Values::List { ends, items } => cells.iter().try_for_each(|&cell| {
                if !cell.is_null() {
                    items.append_array(data, cell)?;
                }
                ends.push(items.valid.len() as i32);
                Ok(())
            }),
        }
    }

    /// Appends the contents of one array, in the form that COPY sends, to the builder of its outermost list's items.
    fn append_array(&mut self, data: &[u8], array: Cell) -> Result<(), Fault> {
        let end = (array.start + array.length) as usize;
        let mut position = array.start as usize;
        let word = |position: &mut usize| {
            let bytes = data[..end].get(*position..).and_then(<[u8]>::first_chunk).ok_or(Fault::Malformed)?;
            *position += 4;
            Ok(i32::from_be_bytes(*bytes))
        };
        let dimensions = usize::try_from(word(&mut position)?).map_err(|_| Fault::Malformed)?;
        // Skip the flags and the element type.
        position += 8;
        if dimensions == 0 {
            return Ok(());
        }
        let (mut level, mut count) = (self, 1usize);
        for dimension in 0..dimensions {
            let (length, lower_bound) = (word(&mut position)? as usize, word(&mut position)?);
            if lower_bound != 1 {
                return Err(Fault::LowerBound(lower_bound));
            }
            let lists = count;
            count = count
                .checked_mul(length)
                .filter(|count| (1..=array.length as usize / 4).contains(count))
                .ok_or(Fault::Malformed)?;
            if dimension > 0 {
                let Values::List { ends, items } = &mut level.values else { return Err(Fault::Dimensions(dimensions)) };
                level.valid.extend(std::iter::repeat_n(true, lists));
                ends.extend((1..=lists).map(|list| (items.valid.len() + list * length) as i32));
                level = items;
            }
        }
        if matches!(level.values, Values::List { .. }) {
            return Err(Fault::Dimensions(dimensions));
        }
        let mut cells = [Cell::NULL; 32];
        while count > 0 {
            let cells = &mut cells[..count.min(32)];
            for cell in &mut *cells {
                let length = word(&mut position)? as u32;
                *cell = if length == u32::MAX { Cell::NULL } else { Cell { start: position as u32, length } };
                position += if cell.is_null() { 0 } else { length as usize };
            }
            if position > end {
                return Err(Fault::Malformed);
            }
            level.append::<Sent>(data, cells)?;
            count -= cells.len();
        }
        Ok(())
    }

    /// Hands over the values so far, and starts again with room for as many.
    pub fn finish(&mut self) -> Result<ArrayRef, Fault> {
        let rows = self.valid.len();
        let nulls = Some(NullBuffer::new(pack(&self.valid))).filter(|nulls| nulls.null_count() > 0);
        self.valid.clear();
        let offsets = |ends: &mut Vec<i32>| {
            let offsets = OffsetBuffer::new(take(ends).into());
            ends.push(0);
            offsets
        };
        let buffer = match &mut self.values {
            Values::Boolean(values) => return Ok(Arc::new(BooleanArray::new(pack(&take(values)), nulls))),
            Values::Bytes { ends, bytes, .. } if self.data_type == DataType::Binary => {
                return Ok(Arc::new(BinaryArray::new(offsets(ends), into_buffer(bytes), nulls)));
            }
            Values::Bytes { ends, bytes, .. } => {
                return Ok(Arc::new(
                    StringArray::try_new(offsets(ends), into_buffer(bytes), nulls).map_err(|_| Fault::NotUtf8)?,
                ));
            }
            Values::List { ends, items } => {
                let field = Arc::new(Field::new_list_field(items.data_type.clone(), true));
                return Ok(Arc::new(ListArray::new(field, offsets(ends), items.finish()?, nulls)));
            }
            Values::Bits16(values) => into_buffer(values),
            Values::Bits32(values) | Values::Date(values) => into_buffer(values),
            Values::Bits64(values) | Values::Timestamp(values) | Values::Decimal64(values, _) => into_buffer(values),
            Values::Decimal128(values, _) => into_buffer(values),
            Values::Uuid(values) => into_buffer(values),
            Values::Interval(values) => into_buffer(values),
        };
        let data = ArrayData::builder(self.data_type.clone()).len(rows).add_buffer(buffer).nulls(nulls).build();
        Ok(make_array(data.map_err(|_| Fault::Malformed)?))
    }
}

fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    let room = values.len() + values.len() / 16 + SHORT_TEXT;
    std::mem::replace(values, Vec::with_capacity(room))
}

fn into_buffer<T: ArrowNativeType>(values: &mut Vec<T>) -> Buffer {
    Buffer::from_vec(take(values))
}

fn pack(flags: &[bool]) -> BooleanBuffer {
    // The product gathers the low bit of each of eight bytes in its top byte.
    let byte =
        |eight: [bool; 8]| (u64::from_le_bytes(eight.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let (whole, rest) = flags.as_chunks();
    let last = byte(std::array::from_fn(|index| rest.get(index) == Some(&true)));
    let bytes: Vec<_> = whole.iter().copied().map(byte).chain([last]).collect();
    BooleanBuffer::new(bytes.into(), 0, flags.len())
}

/// Appends values of `N` bytes, with no branch on NULL.
#[inline(always)]
fn fixed<const N: usize, T: Default>(
    out: &mut Vec<T>,
    data: &[u8],
    cells: &[Cell],
    convert: impl Fn([u8; N]) -> Result<T, Fault>,
) -> Result<(), Fault> {
    let mut fault = cells
        .iter()
        .fold(false, |wrong, cell| wrong | (cell.length != N as u32) & !cell.is_null())
        .then_some(Fault::Malformed);
    out.extend(cells.iter().map(|cell| {
        let bytes = data.get(cell.start as usize..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N]);
        convert(select_unpredictable(cell.is_null(), [0; N], bytes)).unwrap_or_else(|found| {
            fault = Some(found);
            T::default()
        })
    }));
    fault.map_or(Ok(()), Err)
}

#[inline(always)]
fn each<T: Default + Clone>(
    out: &mut Vec<T>,
    cells: &[Cell],
    convert: impl Fn(Cell) -> Result<T, Fault>,
) -> Result<(), Fault> {
    let start = out.len();
    out.resize(start + cells.len(), T::default());
    for (slot, &cell) in out[start..].iter_mut().zip(cells) {
        if !cell.is_null() {
            *slot = convert(cell)?;
        }
    }
    Ok(())
}

/// Appends values of varying length. `keep` gives the offset and length of the part of a value that counts.
#[inline(always)]
fn varying(
    ends: &mut Vec<i32>,
    bytes: &mut Vec<u8>,
    data: &[u8],
    cells: &[Cell],
    keep: impl Fn(&[u8]) -> (usize, usize),
) {
    // A local vector's length can stay in a register.
    let mut out = std::mem::take(bytes);
    ends.extend(cells.iter().map(|cell| {
        let (skip, length) = keep(cell.bytes(data));
        let (from, end) = (&data[cell.start as usize + skip..], out.len() + length);
        match from.first_chunk::<SHORT_TEXT>() {
            Some(short) if length <= SHORT_TEXT => out.extend_from_slice(short),
            _ => out.extend_from_slice(&from[..length]),
        }
        out.truncate(end);
        end as i32
    }));
    *bytes = out;
}

#[inline(always)]
pub fn unpadded_length(mut value: &[u8]) -> usize {
    while let Some((rest, last)) = value.split_last_chunk::<8>() {
        match u64::from_le_bytes(*last) ^ u64::from_le_bytes([b' '; 8]) {
            0 => value = rest,
            differing => return value.len() - differing.leading_zeros() as usize / 8,
        }
    }
    value.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)
}

#[inline(always)]
fn date(days: i32) -> i32 {
    if days == i32::MIN { -i32::MAX } else { days.saturating_add(EPOCH_DAYS) }
}

#[inline(always)]
fn timestamp(microseconds: i64) -> Result<i64, Fault> {
    match microseconds {
        i64::MIN => Ok(-i64::MAX),
        i64::MAX => Ok(i64::MAX),
        _ => microseconds.checked_add(EPOCH_MICROSECONDS).filter(|sum| *sum < i64::MAX).ok_or(Fault::LateTimestamp),
    }
}
