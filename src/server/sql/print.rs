//! The commonest values, as PostgreSQL prints them.

use std::fmt::{Display, LowerExp};
use std::io::Write;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use crate::model::MICROSECONDS_IN_A_DAY;

/// After this, the calendar repeats itself.
const DAYS_IN_400_YEARS: i64 = 146_097;

pub fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// With zeros before it, up to `width`.
fn padded(out: &mut Vec<u8>, value: impl itoa::Integer, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    (digits.len()..width).for_each(|_| out.push(b'0'));
    out.extend_from_slice(digits.as_bytes());
}

pub fn decimal(out: &mut Vec<u8>, value: i128, scale: usize) {
    out.extend((value < 0).then_some(b'-'));
    match u64::try_from(value.unsigned_abs()) {
        Ok(narrow) => padded(out, narrow, scale + 1),
        Err(_) => padded(out, value.unsigned_abs(), scale + 1),
    }
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// Outside the range `plain`, it has an exponent.
pub fn float<F: Copy + Display + LowerExp + Into<f64>>(out: &mut Vec<u8>, value: F, plain: Range<F>) {
    let wide: f64 = value.into();
    let written = match wide.abs() {
        size if size.is_infinite() => write!(out, "{}Infinity", if wide < 0.0 { "-" } else { "" }),
        size if size == 0.0 || size.is_nan() || (plain.start.into()..plain.end.into()).contains(&size) => {
            write!(out, "{value}")
        }
        _ => {
            let text = format!("{value:e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            write!(out, "{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
        }
    };
    written.expect("a vector takes all");
}

pub fn date(out: &mut Vec<u8>, days: i32) {
    match days.unsigned_abs() >= i32::MAX as u32 {
        true => infinity(out, days < 0),
        false => day(out, days.into(), |_| ()),
    }
}

pub fn timestamp(out: &mut Vec<u8>, microseconds: i64, zone: Option<&TimeZone>) {
    if microseconds.unsigned_abs() >= i64::MAX as u64 {
        return infinity(out, microseconds < 0);
    }
    let nearest = |second: i64| second.clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    let instant = Timestamp::from_second(nearest(microseconds.div_euclid(1_000_000))).expect("within its range");
    let offset = zone.map(|zone| zone.to_offset(instant).seconds());
    let microseconds = microseconds.saturating_add(1_000_000 * i64::from(offset.unwrap_or(0)));
    let time = microseconds.rem_euclid(MICROSECONDS_IN_A_DAY) as u64;
    day(out, microseconds.div_euclid(MICROSECONDS_IN_A_DAY), |out| {
        let (seconds, fraction) = (time / 1_000_000, time % 1_000_000);
        for (before, part) in [(b' ', seconds / 3600), (b':', seconds / 60 % 60), (b':', seconds % 60)] {
            two_digits(out, before, part as u8);
        }
        if fraction > 0 {
            out.push(b'.');
            padded(out, fraction, 6);
            while out.pop_if(|digit| *digit == b'0').is_some() {}
        }
        if let Some((sign, size)) = offset.map(|offset| (if offset < 0 { b'-' } else { b'+' }, offset.unsigned_abs())) {
            let parts = [(sign, size / 3600), (b':', size / 60 % 60), (b':', size % 60)];
            let count = 1 + usize::from(size % 3600 > 0) + usize::from(size % 60 > 0);
            parts[..count].iter().for_each(|&(before, part)| two_digits(out, before, part as u8));
        }
    })
}

fn infinity(out: &mut Vec<u8>, is_negative: bool) {
    out.extend_from_slice(if is_negative { b"-infinity" } else { b"infinity" });
}

fn two_digits(out: &mut Vec<u8>, before: u8, value: u8) {
    out.extend_from_slice(&[before, b'0' + value / 10, b'0' + value % 10]);
}

/// `time` stands between the day and its era.
fn day(out: &mut Vec<u8>, days: i64, time: impl FnOnce(&mut Vec<u8>)) {
    let alike = Timestamp::from_second(days.rem_euclid(DAYS_IN_400_YEARS) * 86_400).expect("within 400 years");
    let alike = Offset::UTC.to_datetime(alike);
    let year = i64::from(alike.year()) + 400 * days.div_euclid(DAYS_IN_400_YEARS);
    padded(out, if year > 0 { year } else { 1 - year }, 4);
    two_digits(out, b'-', alike.month() as u8);
    two_digits(out, b'-', alike.day() as u8);
    time(out);
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}
