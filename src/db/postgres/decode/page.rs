//! Heap pages, as `_decant.read_pages` returns them: a block number, then the page less its free gap.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::batch::BatchBuilder;
use super::cells::{Cell, Grid, Stored};
use super::jsonb::MOST_TEXT_BYTES;
use super::malformed;
use super::unpack::{Packing, decompress};
use crate::model::{Error, Result};

const PAGE_BYTES: usize = 8192;
const PAGE_HEADER_BYTES: usize = 24;
/// The page size, plus the layout's version.
const SIZE_AND_VERSION: u16 = 0x2004;
const ALL_VISIBLE: u16 = 0x0004;
/// A line pointer's state when it leads to a tuple.
const NORMAL: u32 = 1;
const TUPLE_HEADER_BYTES: usize = 23;
const MAX_TUPLES: usize = 291;
const ATTRIBUTE_COUNT: u16 = 0x07ff;
const HAS_NULLS: u16 = 0x0001;
/// The first byte of a value that is stored in a TOAST table. Its third byte on is the pointer.
const EXTERNAL: u32 = 0x01;
const EXTERNAL_BYTES: u32 = 18;

/// How one attribute is stored.
#[derive(Debug, Clone)]
pub struct StoredColumn {
    /// `None` where it varies.
    pub length: Option<u32>,
    pub alignment: u32,
    /// Its place in the batch, if it is wanted.
    pub output: Option<usize>,
    /// What tuples from before it was added hold, in the form that COPY sends. `None` is NULL.
    pub missing: Option<Vec<u8>>,
    pub packing: Option<Packing>,
}

/// A relation's attributes, up to the last that is wanted.
#[derive(Debug, Clone)]
pub struct Layout {
    columns: Vec<StoredColumn>,
    /// By place in the batch.
    missing: Vec<Option<Vec<u8>>>,
}

impl Layout {
    pub fn new(mut columns: Vec<StoredColumn>) -> Layout {
        columns.truncate(columns.iter().rposition(|column| column.output.is_some()).map_or(0, |last| last + 1));
        let mut missing = vec![None; columns.iter().filter(|column| column.output.is_some()).count()];
        for column in &columns {
            if let Some(output) = column.output {
                missing[output] = column.missing.clone();
            }
        }
        Layout { columns, missing }
    }
}

/// Where the walk through one tuple stands. Offsets count from the start of the page's tuples.
#[derive(Clone, Copy)]
struct Tuple {
    cursor: u32,
    /// One bit for each of the 32 attributes in hand, set where a value is stored.
    present: u32,
    start: u16,
    end: u16,
    attributes: u16,
    has_nulls: bool,
}

/// Takes the pages of a range of blocks in order, and notes those that it doesn't get or can't decode.
pub struct PageDecoder<'b, 'a> {
    builder: &'b mut BatchBuilder<'a>,
    layout: &'b Layout,
    /// The blocks after the last page that was decoded.
    ahead: Range<u64>,
    left_for_copy: Vec<Range<u64>>,
    tuples: Vec<Tuple>,
    /// It has a spare column, for attributes that are only stepped over.
    grid: Grid,
    /// The wanted values that are compressed, as their attribute and their tuple, in order.
    compressed: Vec<(usize, usize)>,
    /// The page's tuples, and after them the values that had to be unpacked.
    unpacked: Vec<u8>,
}

impl<'b, 'a> PageDecoder<'b, 'a> {
    pub fn new(builder: &'b mut BatchBuilder<'a>, layout: &'b Layout, blocks: Range<u64>) -> Self {
        let grid = Grid::new(builder.width() + 1, MAX_TUPLES);
        PageDecoder {
            builder,
            layout,
            ahead: blocks,
            left_for_copy: Vec::new(),
            tuples: Vec::new(),
            grid,
            compressed: Vec::new(),
            unpacked: Vec::new(),
        }
    }

    pub fn feed(&mut self, record: &[u8]) -> Result<()> {
        let (block, page) = record.split_first_chunk().ok_or_else(|| malformed("page"))?;
        let block = u64::from_be_bytes(*block);
        let broken = || -> Error { malformed(&format!("page, block {block}")) };
        if !self.ahead.contains(&block) {
            return Err(broken());
        }
        // A page that was never used comes empty.
        if !page.is_empty() {
            let data = self.find_tuples(page).ok_or_else(broken)?;
            if !self.locate_values(data).ok_or_else(broken)? {
                return Ok(());
            }
            let is_packed =
                !self.compressed.is_empty() || self.layout.columns.iter().any(|column| column.packing.is_some());
            if is_packed && self.unpack(data).is_none() {
                return Ok(());
            }
            let data = if is_packed { &self.unpacked } else { data };
            self.builder.append::<Stored>(data, &self.grid, self.tuples.len(), &self.layout.missing)?;
        }
        if block > self.ahead.start {
            self.left_for_copy.push(self.ahead.start..block);
        }
        self.ahead.start = block + 1;
        Ok(())
    }

    /// The blocks whose rows were not decoded, with neighbours merged.
    pub fn finish(mut self) -> Vec<Range<u64>> {
        self.left_for_copy.extend(Some(self.ahead).filter(|blocks| !blocks.is_empty()));
        self.left_for_copy
    }

    /// Lists the page's tuples, and returns the bytes that they lie in. On an all-visible page, every one counts.
    fn find_tuples<'p>(&mut self, page: &'p [u8]) -> Option<&'p [u8]> {
        let word = |bytes: &[u8], at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let header = page.get(..PAGE_HEADER_BYTES)?;
        let (lower, upper) = (usize::from(word(header, 12)), usize::from(word(header, 14)));
        let (pointers, data) = (page.get(PAGE_HEADER_BYTES..lower)?, page.get(lower..)?);
        let sound = word(header, 10) & ALL_VISIBLE != 0 && word(header, 18) == SIZE_AND_VERSION;
        if !sound || upper + data.len() != PAGE_BYTES || !upper.is_multiple_of(8) {
            return None;
        }
        self.tuples.clear();
        for pointer in pointers.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)) {
            if pointer >> 15 & 3 != NORMAL {
                continue;
            }
            let start = ((pointer & 0x7fff) as usize).checked_sub(upper)?;
            let tuple = data.get(start..start + (pointer >> 17) as usize)?;
            let header = tuple.first_chunk::<TUPLE_HEADER_BYTES>()?;
            let (attributes, has_nulls) = (word(header, 18) & ATTRIBUTE_COUNT, word(header, 20) & HAS_NULLS != 0);
            let values = usize::from(header[22]);
            let bitmap = if has_nulls { usize::from(attributes).div_ceil(8) } else { 0 };
            if values < TUPLE_HEADER_BYTES + bitmap || values > tuple.len() || !(start | values).is_multiple_of(8) {
                return None;
            }
            let (cursor, end) = ((start + values) as u32, (start + tuple.len()) as u16);
            self.tuples.push(Tuple { cursor, present: 0, start: start as u16, end, attributes, has_nulls });
        }
        (self.tuples.len() <= MAX_TUPLES).then_some(data)
    }

    /// Fills the grid, an attribute at a time across all tuples. `false` if a wanted value is external.
    fn locate_values(&mut self, data: &[u8]) -> Option<bool> {
        let spare = self.builder.width();
        self.compressed.clear();
        for (index, column) in self.layout.columns.iter().enumerate() {
            if index % 32 == 0 {
                self.tuples.iter_mut().for_each(|tuple| tuple.present = presence(tuple, data, index));
            }
            let (bit, slack) = (1 << (index % 32), column.alignment - 1);
            let cells = self.grid.column_mut(column.output.unwrap_or(spare));
            let mut has_external = false;
            let note = |tuple, form| match form {
                _ if column.output.is_none() => {}
                Form::Compressed => self.compressed.push((index, tuple)),
                Form::External => has_external = true,
                Form::Plain => {}
            };
            match column.length {
                Some(length) => step_fixed(&mut self.tuples, cells, bit, slack, length),
                None => step_varying(&mut self.tuples, cells, bit, slack, data, note)?,
            }
            if has_external {
                return Some(false);
            }
            if column.missing.is_some() {
                let older = self.tuples.iter().zip(cells).filter(|(tuple, _)| usize::from(tuple.attributes) <= index);
                older.for_each(|(_, cell)| *cell = Cell::MISSING);
            }
        }
        // Cursors only advance, so this puts every cell within its tuple.
        self.tuples.iter().all(|tuple| tuple.cursor <= tuple.end.into()).then_some(true)
    }

    /// Points the cells of packed and compressed values to their plain forms. `None` leaves the page to the server.
    fn unpack(&mut self, data: &[u8]) -> Option<()> {
        let (out, mut compressed, mut raw) = (&mut self.unpacked, self.compressed.iter().peekable(), Vec::new());
        data.clone_into(out);
        for (index, StoredColumn { output, packing, .. }) in self.layout.columns.iter().enumerate() {
            let is_due = packing.is_some() || compressed.peek().is_some_and(|(own, _)| *own == index);
            let Some(output) = output.filter(|_| is_due) else { continue };
            for (tuple, cell) in self.grid.column_mut(output)[..self.tuples.len()].iter_mut().enumerate() {
                let is_compressed = compressed.next_if_eq(&&(index, tuple)).is_some();
                let (stored, start) = (cell.bytes(data), out.len());
                let stored = if is_compressed { decompress(stored, &mut raw).map(|()| &raw)? } else { stored };
                match packing {
                    Some(packing) if !cell.is_null() => packing.unpack(stored, out)?,
                    None if is_compressed => out.extend_from_slice(stored),
                    _ => continue,
                }
                *cell = (out.len() <= MOST_TEXT_BYTES)
                    .then(|| Cell { start: start as u32, length: (out.len() - start) as u32 })?;
            }
        }
        Some(())
    }
}

/// Which of the 32 attributes from `first` on have a value in this tuple.
#[inline(always)]
fn presence(tuple: &Tuple, data: &[u8], first: usize) -> u32 {
    let stored = usize::from(tuple.attributes).saturating_sub(first).min(32);
    let bitmap = data.get(usize::from(tuple.start) + TUPLE_HEADER_BYTES + first / 8..).unwrap_or_default();
    let bitmap = match bitmap.first_chunk() {
        Some(bytes) => u32::from_le_bytes(*bytes),
        None => bitmap.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte)),
    };
    select_unpredictable(tuple.has_nulls, bitmap, u32::MAX) & ((1u64 << stored) - 1) as u32
}

fn step_fixed(tuples: &mut [Tuple], cells: &mut [Cell], bit: u32, slack: u32, length: u32) {
    for (tuple, cell) in tuples.iter_mut().zip(cells) {
        step(tuple, cell, bit, Cell { start: (tuple.cursor + slack) & !slack, length });
    }
}

#[derive(Clone, Copy)]
enum Form {
    Plain,
    Compressed,
    External,
}

/// Tells `note` the form of each long value. `None` if a header is impossible.
fn step_varying(
    tuples: &mut [Tuple],
    cells: &mut [Cell],
    bit: u32,
    slack: u32,
    data: &[u8],
    mut note: impl FnMut(usize, Form),
) -> Option<()> {
    for (place, (tuple, cell)) in tuples.iter_mut().zip(cells).enumerate() {
        let first = data.get(tuple.cursor as usize).map_or(0, |&byte| u32::from(byte));
        let mut value = Cell { start: tuple.cursor + 1, length: (first >> 1).wrapping_sub(1) };
        // An odd first byte is a short header, which is never padded. Anything else is rare.
        if (tuple.present & bit != 0) & ((first & 1 == 0) | (first == EXTERNAL)) {
            let form;
            (value, form) = long_value(data, tuple.cursor, first, slack)?;
            note(place, form);
        }
        step(tuple, cell, bit, value);
    }
    Some(())
}

/// A value with a four-byte header or a TOAST pointer.
#[inline(always)]
fn long_value(data: &[u8], cursor: u32, first: u32, slack: u32) -> Option<(Cell, Form)> {
    if first == EXTERNAL {
        return Some((Cell { start: cursor, length: EXTERNAL_BYTES }, Form::External));
    }
    let start = (cursor + slack) & !slack;
    let header = u32::from_le_bytes(*data.get(start as usize..)?.first_chunk()?);
    let length = (header >> 2).checked_sub(4).filter(|length| *length < PAGE_BYTES as u32)?;
    Some((Cell { start: start + 4, length }, if header & 3 == 0 { Form::Plain } else { Form::Compressed }))
}

#[inline(always)]
fn step(tuple: &mut Tuple, cell: &mut Cell, bit: u32, value: Cell) {
    let present = tuple.present & bit != 0;
    *cell = Cell {
        start: select_unpredictable(present, value.start, 0),
        length: select_unpredictable(present, value.length, u32::MAX),
    };
    tuple.cursor = select_unpredictable(present, value.start.wrapping_add(value.length), tuple.cursor);
}
