//! Where values lie in a buffer, and how their bytes are ordered.

/// One value's place in a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cell {
    pub start: u32,
    pub length: u32,
}

impl Cell {
    /// It starts at 0, so that a fixed-width value can be read and then discarded with no branch.
    pub const NULL: Cell = Cell { start: 0, length: u32::MAX };
    /// The row was stored before its column was added.
    pub const MISSING: Cell = Cell { start: 1, length: u32::MAX };

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.length == u32::MAX
    }

    /// The value's bytes. NULL has none.
    #[inline(always)]
    pub fn bytes(self, data: &[u8]) -> &[u8] {
        let length = std::hint::select_unpredictable(self.is_null(), 0, self.length);
        &data[self.start as usize..][..length as usize]
    }
}

/// The cells of some rows, column by column.
pub struct Grid {
    cells: Vec<Cell>,
    stride: usize,
}

impl Grid {
    pub fn new(columns: usize, rows: usize) -> Grid {
        // An odd stride keeps the columns from competing for the same cache sets.
        let stride = rows | 1;
        Grid { cells: vec![Cell::NULL; columns * stride], stride }
    }

    pub fn column(&self, column: usize) -> &[Cell] {
        &self.cells[column * self.stride..][..self.stride]
    }

    pub fn column_mut(&mut self, column: usize) -> &mut [Cell] {
        &mut self.cells[column * self.stride..][..self.stride]
    }

    /// One row's cell in each column.
    pub fn row(&self, row: usize) -> impl Iterator<Item = &Cell> {
        self.cells[row..].iter().step_by(self.stride)
    }

    pub fn row_mut(&mut self, row: usize) -> impl Iterator<Item = &mut Cell> {
        self.cells.chunks_exact_mut(self.stride).map(move |column| &mut column[row])
    }
}

/// Whether values are as COPY sends them or as a heap page stores them.
pub trait Format {
    const STORED: bool;

    /// Puts a number's bytes in little-endian order.
    #[inline(always)]
    fn little_endian<const N: usize>(mut bytes: [u8; N]) -> [u8; N] {
        if !Self::STORED {
            bytes.reverse();
        }
        bytes
    }
}

pub struct Sent;
pub struct Stored;

impl Format for Sent {
    const STORED: bool = false;
}

impl Format for Stored {
    const STORED: bool = true;
}
