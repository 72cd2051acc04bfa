//! Arrow batches as blocks of ClickHouse's Native format, whose columns are laid out much like Arrow's. No I/O.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use arrow_buffer::{ArrowNativeType, ToByteSlice};

use super::types::{Abilities, inside};
use crate::db::{refusals, text};
use crate::model::{Column, Error, ErrorKind, LogicalType, MICROSECONDS_IN_A_DAY, Result, quote_ident};

/// The most digits of a decimal that ClickHouse keeps in 32 bits.
const SHORT_DECIMAL_DIGITS: u8 = 9;
/// In a Variant, what stands for NULL where the number of a value's type would.
const NO_VARIANT: u8 = 255;

enum Fault {
    Null,
    Year,
}

pub struct Encoder {
    /// Each with the type that it travels in.
    pub columns: Vec<(Column, String)>,
    pub abilities: Abilities,
}

impl Encoder {
    pub fn put_block(&self, out: &mut Vec<u8>, batch: &RecordBatch) -> Result<()> {
        put_length(out, self.columns.len());
        put_length(out, batch.num_rows());
        for ((column, carrier), array) in self.columns.iter().zip(batch.columns()) {
            put_string(out, column.name.as_bytes());
            put_string(out, carrier.as_bytes());
            self.put_column(out, array, &column.ty, carrier).map_err(|fault| self.explain(fault, column))?;
        }
        Ok(())
    }

    fn put_column(&self, out: &mut Vec<u8>, array: &dyn Array, ty: &LogicalType, carrier: &str) -> Result<(), Fault> {
        let put_flags = |out: &mut Vec<u8>, null: u8| match array.nulls() {
            Some(nulls) => out.extend(nulls.iter().map(|is_valid| if is_valid { 0 } else { null })),
            None => out.resize(out.len() + array.len(), 0),
        };
        if let Some(plain) = inside(carrier, "Nullable") {
            put_flags(out, 1);
            self.put_values(out, array, ty, plain)
        } else if let Some(plain) = inside(carrier, "Variant") {
            // The mode in which each row has a byte of its own.
            out.extend(0u64.to_le_bytes());
            put_flags(out, NO_VARIANT);
            self.put_values(out, array, ty, plain)
        } else if array.null_count() == 0 {
            self.put_values(out, array, ty, carrier)
        } else {
            Err(Fault::Null)
        }
    }

    fn put_values(&self, out: &mut Vec<u8>, array: &dyn Array, ty: &LogicalType, carrier: &str) -> Result<(), Fault> {
        use LogicalType::*;
        let (days, _) = self.abilities.days();
        let require = |holds: bool| if holds { Ok(()) } else { Err(Fault::Year) };
        match ty {
            Boolean => out.extend(array.as_boolean().values().iter().map(u8::from)),
            Text | Json | TimeTz => {
                let strings = array.as_string::<i32>();
                put_strings(out, strings.value_offsets(), strings.value_data());
            }
            Bytes => {
                let strings = array.as_binary::<i32>();
                put_strings(out, strings.value_offsets(), strings.value_data());
            }
            Time if carrier == "String" => {
                let times = array.as_primitive::<Time64MicrosecondType>().values();
                times.iter().for_each(|time| put_string(out, text::time(*time).as_bytes()));
            }
            Interval => {
                let intervals = array.as_primitive::<IntervalMonthDayNanoType>().values();
                intervals.iter().for_each(|interval| put_string(out, text::interval(*interval).as_bytes()));
            }
            Uuid => {
                let (halves, _) = array.as_fixed_size_binary().value_data().as_chunks();
                out.extend(halves.iter().flat_map(|half| u64::from_be_bytes(*half).to_le_bytes()));
            }
            Date => {
                let dates = array.as_primitive::<Date32Type>().values();
                require(dates.iter().fold(true, |all, date| all & days.contains(date)))?;
                out.extend(dates.to_byte_slice());
            }
            Timestamp | TimestampTz => {
                let stamps = array.as_primitive::<TimestampMicrosecondType>().values();
                let [first, end] = [*days.start(), days.end() + 1].map(|day| i64::from(day) * MICROSECONDS_IN_A_DAY);
                require(stamps.iter().fold(true, |all, stamp| all & (first..end).contains(stamp)))?;
                out.extend(stamps.to_byte_slice());
            }
            Decimal { precision, .. } if *precision <= SHORT_DECIMAL_DIGITS => {
                let data = array.to_data();
                out.extend(data.buffer::<i64>(0)[..array.len()].iter().flat_map(|wide| (*wide as i32).to_le_bytes()));
            }
            List(inner) => {
                let lists = array.as_list::<i32>();
                let ends = lists.value_offsets()[1..].iter().enumerate().filter(|(row, _)| lists.is_valid(*row));
                out.extend(ends.flat_map(|(_, end)| (*end as u64).to_le_bytes()));
                self.put_column(out, lists.values(), inner, inside(carrier, "Array").expect("a list's carrier"))?;
            }
            Int16 | Int32 | Int64 | Float32 | Float64 | Decimal { .. } | Time => {
                let (data, width) = (array.to_data(), array.data_type().primitive_width().expect("a primitive"));
                out.extend(&data.buffers()[0][data.offset() * width..][..array.len() * width]);
            }
        }
        Ok(())
    }

    fn explain(&self, fault: Fault, column: &Column) -> Error {
        match fault {
            Fault::Year => {
                let value = format!("an infinity or a year outside {}", self.abilities.days().1);
                refusals::cannot_store(&column.name, &value, "this ClickHouse server")
            }
            Fault::Null => {
                let message = format!("column {} holds NULL, which the target's can't", quote_ident(&column.name));
                let kind = if column.measured && column.not_null { ErrorKind::Outgrown } else { ErrorKind::Value };
                Error::new(kind, message).with_hint("make it Nullable, or drop the table for decant to create it")
            }
        }
    }
}

fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline(always)]
fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_length(out, bytes.len());
    out.extend_from_slice(bytes);
}

fn put_strings(out: &mut Vec<u8>, offsets: &[i32], data: &[u8]) {
    for ends in offsets.windows(2) {
        let (from, length) = (&data[ends[0].as_usize()..], (ends[1] - ends[0]).as_usize());
        // Copying a fixed number of bytes and cutting back needs no call.
        match from.first_chunk::<32>().filter(|short| length <= short.len()) {
            Some(short) => {
                out.push(length as u8);
                out.extend_from_slice(short);
                out.truncate(out.len() - short.len() + length);
            }
            None => put_string(out, &from[..length]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Date32Array};

    use super::*;

    #[test]
    fn an_older_server_gets_only_the_years_that_it_holds() {
        let encoder = Encoder {
            columns: vec![(Column::new("day", LogicalType::Date), "Date32".to_owned())],
            abilities: Abilities { has_time: false, has_all_years: false },
        };
        let put = |day| {
            let batch = RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(vec![day])) as ArrayRef)]);
            encoder.put_block(&mut Vec::new(), &batch.unwrap())
        };
        assert!(put(-25_567).is_ok() && put(120_529).is_ok());
        for day in [-25_568, 120_530] {
            assert!(put(day).unwrap_err().to_string().contains("outside 1900 to 2299"));
        }
    }
}
