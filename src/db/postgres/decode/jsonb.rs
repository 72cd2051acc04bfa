//! A stored `jsonb` as the text that the server prints.

use super::numeric;
use super::unpack::{varying, word};

/// The low bits of a container's header are its count, and those of an entry its length or its end.
const NUMBER: u32 = 0x0fff_ffff;
const IS_SCALAR: u32 = 0x1000_0000;
const IS_OBJECT: u32 = 0x2000_0000;
const IS_END: u32 = 0x8000_0000;
const MAX_DEPTH: u32 = 100;
/// Of all that one page unpacks to. Two bytes can stand for a number of 131,072 digits.
pub const MOST_TEXT_BYTES: usize = 16 << 20;
const SENT_VERSION: u8 = 1;

pub fn unpack(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.push(SENT_VERSION);
    container(stored, MAX_DEPTH, out)
}

/// A walk through a container's entries.
#[derive(Clone, Copy)]
struct Entries<'a> {
    left: &'a [[u8; 4]],
    data: &'a [u8],
    offset: usize,
}

impl Entries<'_> {
    /// The next one's type, and where its bytes lie.
    fn advance(&mut self) -> Option<(u32, std::ops::Range<usize>)> {
        let entry = u32::from_le_bytes(*self.left.split_off_first()?);
        let start = self.offset;
        self.offset = (entry & NUMBER) as usize + if entry & IS_END == 0 { start } else { 0 };
        (start <= self.offset).then_some((entry >> 28 & 7, start..self.offset))
    }

    fn print_next(&mut self, depth: u32, out: &mut Vec<u8>) -> Option<()> {
        let (kind, place) = self.advance().filter(|_| out.len() <= MOST_TEXT_BYTES)?;
        let aligned = || self.data.get(place.start.next_multiple_of(4)..place.end);
        match kind {
            0 => string(self.data.get(place)?, out),
            1 => numeric::print_stored(aligned()?.get(varying(aligned()?, 0)?)?, out)?,
            2 => out.extend_from_slice(b"false"),
            3 => out.extend_from_slice(b"true"),
            4 => out.extend_from_slice(b"null"),
            5 => container(aligned()?, depth.checked_sub(1)?, out)?,
            _ => return None,
        }
        Some(())
    }
}

/// A header, then an entry for each item, then their bytes. An object has all its keys first.
fn container(bytes: &[u8], depth: u32, out: &mut Vec<u8>) -> Option<()> {
    let header = word(bytes, 0)?;
    let (count, is_object) = ((header & NUMBER) as usize, header & IS_OBJECT != 0);
    let (entries, data) = bytes[4..].split_at_checked(4 * count * (1 + usize::from(is_object)))?;
    let mut values = Entries { left: entries.as_chunks().0, data, offset: 0 };
    if header & IS_SCALAR != 0 {
        return values.print_next(depth, out);
    }
    let mut keys = is_object.then_some(values);
    keys.iter().flat_map(|_| 0..count).try_for_each(|_| values.advance().map(drop))?;
    out.push(if is_object { b'{' } else { b'[' });
    for place in 0..count {
        if place > 0 {
            out.extend_from_slice(b", ");
        }
        if let Some(keys) = &mut keys {
            keys.print_next(depth, out)?;
            out.extend_from_slice(b": ");
        }
        values.print_next(depth, out)?;
    }
    out.push(if is_object { b'}' } else { b']' });
    Some(())
}

fn string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = text.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.extend_from_slice(&text[..at]);
        match b"\"\\\x08\x0c\n\r\t".iter().position(|special| *special == text[at]) {
            Some(place) => out.extend_from_slice(&[b'\\', b"\"\\bfnrt"[place]]),
            None => out.extend_from_slice(format!("\\u{:04x}", text[at]).as_bytes()),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}
