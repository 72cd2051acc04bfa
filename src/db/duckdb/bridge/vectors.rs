//! Writing Arrow arrays into DuckDB's vectors.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, Decimal64Type, IntervalMonthDayNanoType};
use arrow_array::{Array, GenericByteArray, RecordBatch};
use arrow_schema::DataType;
use duckdb::core::DataChunkHandle;
use duckdb::ffi;

/// DuckDB's strings are 16 bytes: a length, then either up to 12 bytes or a 4-byte prefix and a pointer.
const INLINE_BYTES: usize = 12;
const _: () = assert!(cfg!(all(target_endian = "little", target_pointer_width = "64")), "the layouts here assume both");

/// Fills `output` with as many of the batch's rows, from `first` on, as fit. Returns how many.
///
/// # Safety
/// `output` must be a fresh chunk whose columns have the DuckDB types of the batch's columns, and the batch must
/// outlive every use of the strings in it.
pub unsafe fn fill_chunk(
    output: &mut DataChunkHandle,
    batch: &RecordBatch,
    first: usize,
) -> Result<usize, &'static str> {
    // SAFETY: this only reads a constant.
    let count = (batch.num_rows() - first).min(unsafe { ffi::duckdb_vector_size() } as usize);
    for (index, array) in batch.columns().iter().enumerate() {
        // SAFETY: the caller vouches for the column and its type, and a chunk's vectors have room for `count` values.
        let raw = unsafe { ffi::duckdb_data_chunk_get_vector(output.get_ptr(), index as u64) };
        Vector { raw, room: count }.fill(array, first..first + count)?;
    }
    output.set_len(count);
    Ok(count)
}

/// A flat vector with room for `room` values, of the type that goes with the array that fills it.
struct Vector {
    raw: ffi::duckdb_vector,
    room: usize,
}

impl Vector {
    fn fill(&self, array: &dyn Array, rows: Range<usize>) -> Result<(), &'static str> {
        assert_eq!(rows.len(), self.room);
        if let Some(nulls) = array.nulls() {
            let words = nulls.inner().slice(rows.start, rows.len());
            // SAFETY: once it is writable, the mask has a bit for each value that there is room for.
            let mask = unsafe {
                ffi::duckdb_vector_ensure_validity_writable(self.raw);
                std::slice::from_raw_parts_mut(ffi::duckdb_vector_get_validity(self.raw), self.room.div_ceil(64))
            };
            mask.iter_mut().zip(words.bit_chunks().iter_padded()).for_each(|(slot, word)| *slot = word);
        }
        let decimals = || array.as_primitive::<Decimal64Type>().values()[rows.clone()].iter();
        match array.data_type() {
            DataType::Boolean => self.write(array.as_boolean().values().slice(rows.start, rows.len()).iter()),
            // DuckDB keeps a decimal in the narrowest integer that its precision allows.
            DataType::Decimal64(..=4, _) => self.write(decimals().map(|&value| value as i16)),
            DataType::Decimal64(..=9, _) => self.write(decimals().map(|&value| value as i32)),
            // A UUID is a 128-bit integer, with its top bit flipped so that it sorts as its text does.
            DataType::FixedSizeBinary(16) => self.write(rows.map(|row| {
                let bytes = array.as_fixed_size_binary().value(row).try_into().expect("16 bytes");
                (u128::from_be_bytes(bytes) ^ 1 << 127).to_le_bytes()
            })),
            DataType::Interval(_) => {
                self.write(array.as_primitive::<IntervalMonthDayNanoType>().values()[rows].iter().map(|value| {
                    ffi::duckdb_interval { months: value.months, days: value.days, micros: value.nanoseconds / 1000 }
                }))
            }
            DataType::Utf8 => self.lend_strings(array.as_string::<i32>(), rows),
            DataType::Binary => self.lend_strings(array.as_binary::<i32>(), rows),
            DataType::List(_) => self.fill_list(array, rows)?,
            same_layout => {
                let width = same_layout.primitive_width().ok_or("a column's type has no DuckDB vector")?;
                let data = array.to_data();
                let bytes = &data.buffers()[0][(data.offset() + rows.start) * width..][..self.room * width];
                // SAFETY: the vector has room for that many values of this width, and is not Arrow's memory.
                unsafe {
                    bytes.as_ptr().copy_to_nonoverlapping(ffi::duckdb_vector_get_data(self.raw).cast(), bytes.len())
                }
            }
        }
        Ok(())
    }

    /// `T` must have the layout of the vector's values.
    #[inline(always)]
    fn write<T>(&self, values: impl Iterator<Item = T>) {
        // SAFETY: the vector is valid.
        let slots = unsafe { ffi::duckdb_vector_get_data(self.raw) }.cast::<T>();
        for (index, value) in values.take(self.room).enumerate() {
            // SAFETY: the index is below `room`, and every caller picks `T` by the array's type.
            unsafe { slots.add(index).write_unaligned(value) }
        }
    }

    fn lend_strings<T: ByteArrayType<Offset = i32>>(&self, array: &GenericByteArray<T>, rows: Range<usize>) {
        let bytes = array.value_data();
        self.write(array.value_offsets()[rows.start..=rows.end].windows(2).map(|ends| {
            let (from, length) = (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
            let head = from.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [0; INLINE_BYTES];
                padded[..from.len()].copy_from_slice(from);
                padded
            });
            // Unused bytes must be zero, since DuckDB compares short strings as integers.
            let (front, back) =
                (u32::from_le_bytes(head.as_chunks().0[0]), u64::from_le_bytes(head[4..].try_into().expect("8 bytes")));
            let kept = (1u128 << (8 * length.min(INLINE_BYTES))) - 1;
            let second_half = select_unpredictable(
                length > INLINE_BYTES,
                from.as_ptr().expose_provenance() as u64,
                back & (kept >> 32) as u64,
            );
            [length as u64 | u64::from(front & kept as u32) << 32, second_half]
        }));
    }

    fn fill_list(&self, array: &dyn Array, rows: Range<usize>) -> Result<(), &'static str> {
        let list = array.as_list::<i32>();
        let ends = &list.value_offsets()[rows.start..=rows.end];
        let items = ends[0] as usize..ends[rows.len()] as usize;
        self.write(ends.windows(2).map(|pair| ffi::duckdb_list_entry {
            offset: (pair[0] - ends[0]) as u64,
            length: (pair[1] - pair[0]) as u64,
        }));
        // SAFETY: the vector is a list. Its child is fetched after it has grown to hold the items.
        let child = unsafe {
            if ffi::duckdb_list_vector_reserve(self.raw, items.len() as u64) != ffi::DuckDBSuccess {
                return Err("no memory for a list");
            }
            ffi::duckdb_list_vector_set_size(self.raw, items.len() as u64);
            Vector { raw: ffi::duckdb_list_vector_get_child(self.raw), room: items.len() }
        };
        if items.is_empty() { Ok(()) } else { child.fill(list.values(), items) }
    }
}
