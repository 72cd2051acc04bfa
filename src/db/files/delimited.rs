//! Batches as delimited text.
//!
//! Arrow's formatters print the values. Its CSV writer can't set the fields, as it quotes a NULL like an empty string.

use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};

use crate::db::{refusals, text};
use crate::model::{Column, DAYS_OF_COMMON_YEARS, FileForm, LogicalType, MICROSECONDS_IN_A_DAY, Result};

const FORMATS: FormatOptions =
    FormatOptions::new().with_timestamp_format(Some("%F %T%.6f")).with_timestamp_tz_format(Some("%F %T%.6f+00"));

/// Appends the text of a row's value. `None` if it has none.
type Printer<'a> = Box<dyn Fn(&mut String, usize) -> Option<()> + 'a>;

fn push(out: &mut String, text: &str) -> Option<()> {
    out.write_str(text).ok()
}

fn printer<'a>(array: &'a dyn Array, ty: &'a LogicalType) -> Printer<'a> {
    let formatter = ArrayFormatter::try_new(array, &FORMATS).expect("Arrow prints every type");
    let by_arrow = move |out: &mut String, row| formatter.value(row).write(out).ok();
    let of_day = |by_arrow: Printer<'a>, infinity: i64, per_day: i64, value: Box<dyn Fn(usize) -> i64 + 'a>| {
        Box::new(move |out: &mut String, row| match value(row) {
            value if value.abs() == infinity => push(out, if value < 0 { "-infinity" } else { "infinity" }),
            value if DAYS_OF_COMMON_YEARS.contains(&(value.div_euclid(per_day) as i32)) => by_arrow(out, row),
            _ => None,
        })
    };
    match ty {
        LogicalType::Bytes => Box::new(move |out, row| push(out, r"\x").and(by_arrow(out, row))),
        LogicalType::Uuid => Box::new(move |out, row| {
            let start = out.len();
            by_arrow(out, row).map(|()| [20, 16, 12, 8].into_iter().for_each(|place| out.insert(start + place, '-')))
        }),
        LogicalType::Date => {
            let days = array.as_primitive::<Date32Type>();
            of_day(Box::new(by_arrow), i32::MAX.into(), 1, Box::new(|row| days.value(row).into()))
        }
        LogicalType::Timestamp | LogicalType::TimestampTz => {
            let stamps = array.as_primitive::<TimestampMicrosecondType>();
            of_day(Box::new(by_arrow), i64::MAX, MICROSECONDS_IN_A_DAY, Box::new(|row| stamps.value(row)))
        }
        LogicalType::Time => {
            let times = array.as_primitive::<Time64MicrosecondType>();
            Box::new(|out, row| push(out, &text::time(times.value(row))))
        }
        LogicalType::Interval => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Box::new(|out, row| push(out, &text::interval(intervals.value(row))))
        }
        LogicalType::List(inner) => list_printer(array, inner),
        _ => Box::new(by_arrow),
    }
}

/// As PostgreSQL writes an array.
fn list_printer<'a>(array: &'a dyn Array, inner: &'a LogicalType) -> Printer<'a> {
    let lists = array.as_list::<i32>();
    let (print, ends) = (printer(lists.values(), inner), lists.value_offsets());
    Box::new(move |out, row| {
        let item = |place: i32| {
            let (place, mut text) = (place as usize, String::new());
            if lists.values().is_null(place) {
                return Some("NULL".to_owned());
            }
            print(&mut text, place)?;
            let is_list = matches!(inner, LogicalType::List(_));
            Some(if is_list { text } else { format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")) })
        };
        write!(out, "{{{}}}", (ends[row]..ends[row + 1]).map(item).collect::<Option<Vec<_>>>()?.join(",")).ok()
    })
}

pub fn encode(out: &mut String, batch: &RecordBatch, columns: &[Column], form: &FileForm) -> Result<()> {
    let fields: Vec<_> = batch
        .columns()
        .iter()
        .zip(columns)
        .map(|(array, column)| (array.nulls(), printer(array, &column.ty), column))
        .collect();
    for row in 0..batch.num_rows() {
        for (nulls, print, column) in &fields {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                out.push_str(&form.null_text);
            } else {
                out.push('"');
                let start = out.len();
                print(out, row).ok_or_else(|| {
                    refusals::cannot_store(&column.name, "a year outside 1 to 9999", "delimited text")
                })?;
                if out[start..].contains('"') {
                    let value = out.split_off(start);
                    out.push_str(&value.replace('"', "\"\""));
                }
                out.push('"');
            }
            out.push(form.delimiter);
        }
        out.pop();
        out.push('\n');
    }
    Ok(())
}
