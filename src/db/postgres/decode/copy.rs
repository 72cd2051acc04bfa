//! Rows as binary COPY and binary query results have them: the number of values, then each with its length.

use super::batch::BatchBuilder;
use super::cells::{Cell, Grid, Sent};
use super::malformed;
use crate::model::Result;

/// Rows are converted in groups that fit the processor's fastest cache.
const GROUP_BYTES: usize = 16 << 10;
/// But each column has a cost of its own for each group.
const GROUP_BYTES_PER_COLUMN: usize = 512;
const GROUP_ROWS: usize = 128;
/// A row is at most 1 GB in PostgreSQL. This keeps offsets within 32 bits whatever is sent.
const MAX_PENDING_BYTES: usize = 3 << 29;

/// Takes rows in slices of any size.
pub struct CopyDecoder<'b, 'a> {
    builder: &'b mut BatchBuilder<'a>,
    pending: Vec<u8>,
    grid: Grid,
    group_bytes: usize,
}

impl<'b, 'a> CopyDecoder<'b, 'a> {
    pub fn new(builder: &'b mut BatchBuilder<'a>) -> Self {
        let grid = Grid::new(builder.width(), GROUP_ROWS);
        let group_bytes = GROUP_BYTES.max(builder.width() * GROUP_BYTES_PER_COLUMN);
        CopyDecoder { builder, group_bytes, pending: Vec::new(), grid }
    }

    #[inline]
    pub fn feed(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= self.group_bytes { self.convert_whole_rows() } else { Ok(()) }
    }

    /// Fails if the last row is not whole.
    pub fn finish(mut self) -> Result<()> {
        self.convert_whole_rows()?;
        if self.pending.is_empty() { Ok(()) } else { Err(malformed("last row")) }
    }

    fn convert_whole_rows(&mut self) -> Result<()> {
        if self.pending.len() > MAX_PENDING_BYTES {
            return Err(malformed("row, or one above 1.5 GiB"));
        }
        let mut position = 0;
        loop {
            let mut rows = 0;
            while rows < GROUP_ROWS
                && let Some(end) = self.locate_row(position, rows)?
            {
                (position, rows) = (end, rows + 1);
            }
            self.builder.append::<Sent>(&self.pending, &self.grid, rows, &[])?;
            if rows < GROUP_ROWS {
                self.pending.drain(..position);
                return Ok(());
            }
        }
    }

    /// Notes the cells of the row at `position`, and returns its end. `None` if it isn't all there.
    #[inline(always)]
    fn locate_row(&mut self, mut position: usize, row: usize) -> Result<Option<usize>> {
        let data = &self.pending[..];
        match data[position..].first_chunk() {
            None => return Ok(None),
            Some(&count) if usize::from(u16::from_be_bytes(count)) == self.builder.width() => position += 2,
            Some(_) => return Err(malformed("row")),
        }
        for cell in self.grid.row_mut(row) {
            let Some(length) = data.get(position..position + 4) else { return Ok(None) };
            let length = u32::from_be_bytes(length.try_into().expect("four bytes"));
            let is_null = length == u32::MAX;
            position += 4;
            *cell = Cell { start: std::hint::select_unpredictable(is_null, 0, position as u32), length };
            position += std::hint::select_unpredictable(is_null, 0, length as usize);
        }
        Ok((position <= data.len()).then_some(position))
    }
}
