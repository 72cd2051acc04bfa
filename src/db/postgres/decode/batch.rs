//! Gathering rows into batches of a limited size.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::cells::{Cell, Format, Grid, Sent};
use super::column::{ColumnBuilder, Fault};
use super::rows::RowBuilder;
use super::{Decoding, cast_hint, malformed};
use crate::contract::{BatchLimits, BatchSink};
use crate::model::{Column, Error, ErrorKind, LogicalType, Result, arrow_schema, quote_ident};

pub struct BatchBuilder<'a> {
    /// Takes the native columns, which come first.
    whole_rows: Option<RowBuilder>,
    /// The other columns.
    decodings: &'a [Decoding],
    schema: SchemaRef,
    columns: Vec<ColumnBuilder>,
    limits: BatchLimits,
    sink: BatchSink<'a>,
    rows: usize,
    rows_seen: u64,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(decodings: &'a [Decoding], limits: BatchLimits, sink: BatchSink<'a>) -> Self {
        let (native, decodings) =
            decodings.split_at(decodings.partition_point(|decoding| decoding.column.native.is_some()));
        let whole_rows = (!native.is_empty()).then(|| RowBuilder::new(native));
        let row = whole_rows.as_ref().map(|_| Column::new("row", LogicalType::Bytes));
        BatchBuilder {
            whole_rows,
            decodings,
            schema: arrow_schema(row.iter().chain(decodings.iter().map(|decoding| &decoding.column))),
            columns: decodings.iter().map(|decoding| ColumnBuilder::new(&decoding.column.ty, decoding.text)).collect(),
            limits,
            sink,
            rows: 0,
            rows_seen: 0,
        }
    }

    pub fn rows_seen(&self) -> u64 {
        self.rows_seen
    }

    pub(super) fn width(&self) -> usize {
        self.whole_rows.as_ref().map_or(0, RowBuilder::width) + self.columns.len()
    }

    /// Appends the first `rows` rows of `grid`. `missing` gives, by column, the sent form of a missing value.
    pub(super) fn append<F: Format>(
        &mut self,
        data: &[u8],
        grid: &Grid,
        rows: usize,
        missing: &[Option<Vec<u8>>],
    ) -> Result<()> {
        let (mut done, first) = (0, self.width() - self.columns.len());
        while done < rows {
            let count = (rows - done).min(self.limits.rows - self.rows);
            if let Some(whole_rows) = &mut self.whole_rows {
                whole_rows.append::<F>(data, grid, done..done + count, missing).map_err(|_| malformed("value"))?;
            }
            for (index, column) in self.columns.iter_mut().enumerate() {
                let cells = &grid.column(first + index)[done..done + count];
                match missing.get(first + index) {
                    Some(Some(value)) => append_with_missing::<F>(column, data, cells, value),
                    _ => column.append::<F>(data, cells),
                }
                .map_err(|fault| explain(fault, &self.decodings[index].column))?;
            }
            done += count;
            self.rows += count;
            self.rows_seen += count as u64;
            let sizes =
                self.columns.iter().map(ColumnBuilder::size).chain(self.whole_rows.as_ref().map(RowBuilder::size));
            if self.rows == self.limits.rows || sizes.sum::<usize>() >= self.limits.bytes {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Hands the rows so far to the sink.
    pub fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let arrays = (self.columns.iter_mut().zip(self.decodings))
            .map(|(builder, decoding)| builder.finish().map_err(|fault| explain(fault, &decoding.column)));
        let arrays = self.whole_rows.as_mut().map(|rows| Ok(rows.finish())).into_iter().chain(arrays);
        (self.sink)(
            RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_>>()?)
                .map_err(|_| malformed("batch"))?,
        )
    }
}

fn append_with_missing<F: Format>(
    column: &mut ColumnBuilder,
    data: &[u8],
    cells: &[Cell],
    value: &[u8],
) -> Result<(), Fault> {
    for run in cells.chunk_by(|a, b| (*a == Cell::MISSING) == (*b == Cell::MISSING)) {
        match run[0] {
            Cell::MISSING => {
                column.append::<Sent>(value, &vec![Cell { start: 0, length: value.len() as u32 }; run.len()])?
            }
            _ => column.append::<F>(data, run)?,
        }
    }
    Ok(())
}

fn explain(fault: Fault, column: &Column) -> Error {
    let (name, (element, depth)) = (quote_ident(&column.name), column.ty.innermost());
    let holds = match fault {
        Fault::Malformed => return malformed(&format!("value in column {name}")),
        Fault::NotANumber => format!("NaN, which {element} can't store"),
        Fault::InfiniteNumber => format!("an infinity, which {element} can't store"),
        Fault::TooManyDigits => format!("a number with more digits than {element} can store"),
        Fault::LateTimestamp => "a timestamp after the year 294246, the last that can be stored".to_owned(),
        Fault::LongInterval => "an interval that is infinite, or whose hours exceed 292 years".to_owned(),
        Fault::NotUtf8 => "bytes that are not valid UTF-8".to_owned(),
        Fault::Dimensions(found) => {
            format!("arrays of both {found} and {depth} dimension(s), which one list type can't store")
        }
        Fault::LowerBound(bound) => format!("an array that starts at index {bound}, which a list can't store"),
    };
    let a_wider_type_may_do =
        matches!(fault, Fault::NotANumber | Fault::InfiniteNumber | Fault::TooManyDigits | Fault::Dimensions(_));
    let kind = if column.measured && a_wider_type_may_do { ErrorKind::Outgrown } else { ErrorKind::Value };
    Error::new(kind, format!("column {name} holds {holds}")).with_hint(cast_hint(column))
}
