//! The text of values that some targets have no type for.

use arrow_buffer::IntervalMonthDayNano;

/// Hours, minutes, seconds and microseconds.
fn clock(microseconds: u64) -> [u64; 4] {
    let seconds = microseconds / 1_000_000;
    [seconds / 3600, seconds / 60 % 60, seconds % 60, microseconds % 1_000_000]
}

pub fn time(microseconds: i64) -> String {
    let [hours, minutes, seconds, fraction] = clock(microseconds.unsigned_abs());
    format!("{hours:02}:{minutes:02}:{seconds:02}.{fraction:06}")
}

/// In ISO 8601, with every field and a sign on each.
pub fn interval(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> String {
    let [hours, minutes, seconds, fraction] = clock(nanoseconds.unsigned_abs() / 1000);
    let sign = if nanoseconds < 0 { "-" } else { "" };
    format!("P{months}M{days}DT{sign}{hours}H{sign}{minutes}M{sign}{seconds}.{fraction:06}S")
}
