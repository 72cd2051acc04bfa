//! `numeric`, which is base-10000 digits with a weight, to a scaled integer.

use super::cells::{Cell, Format};
use super::column::Fault;

const POWERS_OF_10000: [u64; 5] = [1, 10_000, 100_000_000, 1_000_000_000_000, 10_000_000_000_000_000];

struct Parts<'a> {
    negative: bool,
    /// The power of 10000 of the first digit.
    weight: i32,
    /// Two bytes each.
    digits: &'a [u8],
}

/// Reads one column's values at its precision and scale.
#[derive(Debug, Clone, Copy)]
pub struct Scaler {
    scale: i32,
    limit: u128,
}

impl Scaler {
    pub fn new(precision: u8, scale: u8) -> Scaler {
        Scaler { scale: scale.into(), limit: 10u128.pow(precision.into()) }
    }

    #[inline(always)]
    pub fn read<F: Format>(&self, data: &[u8], cell: Cell) -> Result<i128, Fault> {
        let parts = if F::STORED { stored_parts(cell.bytes(data))? } else { sent_parts(cell.bytes(data))? };
        let through_last_digit = &data[..(cell.start + cell.length) as usize];
        let magnitude = match self.short::<F>(&parts, through_last_digit) {
            Some(magnitude) => magnitude.into(),
            None => self.long::<F>(&parts).ok_or(Fault::TooManyDigits)?,
        };
        if magnitude >= self.limit {
            return Err(Fault::TooManyDigits);
        }
        Ok(if parts.negative { -(magnitude as i128) } else { magnitude as i128 })
    }

    /// Up to four digits, with no branch on how many there are, since that is what differs from row to row.
    #[inline(always)]
    fn short<F: Format>(&self, parts: &Parts, through_last_digit: &[u8]) -> Option<u64> {
        let count = parts.digits.len() / 2;
        let scale_groups = (self.scale + 3) / 4;
        let shift = parts.weight + 1 - count as i32 + scale_groups;
        let (power, last_eight) = (*POWERS_OF_10000.get(shift as usize)?, *through_last_digit.last_chunk::<8>()?);
        if count > 4 {
            return None;
        }
        // Put the last digit in the lowest 16 bits, and clear what precedes the first.
        let word = match F::STORED {
            true => {
                let halves = u64::from_le_bytes(last_eight).rotate_left(32);
                (halves & 0x0000_ffff_0000_ffff) << 16 | (halves >> 16) & 0x0000_ffff_0000_ffff
            }
            false => u64::from_be_bytes(last_eight),
        };
        let word = word & [0, 0xffff, 0xffff_ffff, 0xffff_ffff_ffff, u64::MAX][count];
        let pairs = (word >> 16 & 0x0000_ffff_0000_ffff) * 10_000 + (word & 0x0000_ffff_0000_ffff);
        let padded = ((pairs >> 32) * 100_000_000 + (pairs & 0xffff_ffff)).checked_mul(power)?;
        let exactly = |divisor: u64| padded.is_multiple_of(divisor).then_some(padded / divisor);
        match scale_groups * 4 - self.scale {
            0 => Some(padded),
            1 => exactly(10),
            2 => exactly(100),
            _ => exactly(1000),
        }
    }

    #[inline(never)]
    fn long<F: Format>(&self, parts: &Parts) -> Option<u128> {
        let mut total = 0u128;
        for (index, &digit) in parts.digits.as_chunks::<2>().0.iter().enumerate() {
            let digit = u128::from(u16::from_le_bytes(F::little_endian(digit)));
            let place = 4 * (parts.weight - index as i32) + self.scale;
            let power = || 10u128.checked_pow(place.unsigned_abs());
            total = total.checked_add(match digit {
                0 => 0,
                _ if place >= 0 => digit.checked_mul(power()?)?,
                _ => power().filter(|power| digit.is_multiple_of(*power)).map(|power| digit / power)?,
            })?;
        }
        Some(total)
    }
}

/// Four big-endian words (digit count, weight, sign, display scale), then the digits.
#[inline(always)]
fn sent_parts(bytes: &[u8]) -> Result<Parts<'_>, Fault> {
    let (header, digits) = bytes.split_first_chunk::<8>().ok_or(Fault::Malformed)?;
    let word = |index: usize| u16::from_be_bytes([header[2 * index], header[2 * index + 1]]);
    if word(2) & 0x8000 != 0 {
        return Err(special(word(2)));
    }
    if digits.len() != 2 * usize::from(word(0)) {
        return Err(Fault::Malformed);
    }
    Ok(Parts { negative: word(2) != 0, weight: (word(1) as i16).into(), digits })
}

/// A header word whose top bits choose between a short form, a long form with a weight word, and a special value.
#[inline(always)]
fn stored_parts(bytes: &[u8]) -> Result<Parts<'_>, Fault> {
    let (header, rest) =
        bytes.split_first_chunk::<2>().filter(|_| bytes.len().is_multiple_of(2)).ok_or(Fault::Malformed)?;
    let header = u16::from_le_bytes(*header);
    match header >> 14 {
        // The weight is the low 7 bits, signed.
        0b10 => Ok(Parts { negative: header & 0x2000 != 0, weight: ((header << 9) as i16 >> 9).into(), digits: rest }),
        0b11 => Err(special(header)),
        sign => {
            let (weight, digits) = rest.split_first_chunk::<2>().ok_or(Fault::Malformed)?;
            Ok(Parts { negative: sign == 1, weight: i16::from_le_bytes(*weight).into(), digits })
        }
    }
}

/// Appends a stored value in the form that COPY sends, with its length first.
#[inline(always)]
pub fn send_stored(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let header = u16::from_le_bytes(*bytes.first_chunk().ok_or(Fault::Malformed)?);
    let (sign, weight, scale, digits) = match header >> 14 {
        0b11 => (header, 0, 0, &[][..]),
        _ => {
            let Parts { negative, weight, digits } = stored_parts(bytes)?;
            (u16::from(negative) << 14, weight as u16, display_scale(header), digits)
        }
    };
    let words = [0, 0, (digits.len() / 2) as u16, weight, sign, scale].map(u16::to_be_bytes);
    let mut head: [u8; 12] = words.as_flattened().try_into().expect("six words");
    head[..4].copy_from_slice(&(8 + digits.len() as u32).to_be_bytes());
    out.extend_from_slice(&head);
    digits.as_chunks().0.iter().for_each(|&[low, high]| out.extend_from_slice(&[high, low]));
    Ok(())
}

#[inline(always)]
fn display_scale(header: u16) -> u16 {
    if header >> 14 == 0b10 { header >> 7 & 0x3f } else { header & 0x3fff }
}

/// Appends a stored value's text, unless it is special.
pub fn print_stored(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let Parts { negative, weight, digits } = stored_parts(bytes).ok()?;
    let scale = usize::from(display_scale(u16::from_le_bytes(*bytes.first_chunk()?)));
    let group = |place: i32| {
        let digit = digits.as_chunks().0.get(place as usize).map_or(0, |digit| u16::from_le_bytes(*digit));
        [1000, 100, 10, 1].map(|power| b'0' + (digit / power % 10) as u8)
    };
    out.extend(negative.then_some(b'-'));
    let first = if weight < 0 { *b"0000" } else { group(0) };
    out.extend_from_slice(&first[first[..3].iter().take_while(|digit| **digit == b'0').count()..]);
    out.extend((1..=weight).flat_map(group));
    out.extend((scale > 0).then_some(b'.'));
    out.extend((weight + 1..).flat_map(group).take(scale));
    Some(())
}

fn special(sign: u16) -> Fault {
    if sign & 0xf000 == 0xc000 { Fault::NotANumber } else { Fault::InfiniteNumber }
}
