//! Reading some rows and columns of a table, by page read or COPY.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use tokio_postgres::error::SqlState;

use super::decode::{BatchBuilder, CopyDecoder, Decoding, Layout, PageDecoder, TextForm};
use super::error::has_state;
use super::fields::{Field, select_list};
use super::proof::ROW_ADDRESS;
use super::queries::Queries;
use super::session::Session;
use super::snapshot::Snapshot;
use super::table::Table;
use crate::contract::{BatchLimits, BatchSink, ReadSummary, Scan, ScanPlan};
use crate::db::postgres::bulk::Format;
use crate::model::{
    Cancel, Chunk, Column, Error, ErrorKind, Extent, LogicalType, PageCounts, ReadPath, Receipt, Result,
};

/// After a read whose pages nearly all went to COPY, this many reads go straight there.
const READS_TO_SKIP: u32 = 7;
/// With more rows than this in one read, scanning its blocks is as quick as going to each row.
const MOST_ADDRESSES_IN_A_READ: usize = 10_000;

const MANY_COLUMNS: usize = 100;

/// For each segment, the sorted addresses of some rows: a block number, then 16 bits of offset.
pub type Addresses = HashMap<u32, Vec<u64>>;

pub struct TableScan<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) queries: Queries<'a>,
    pub(super) plan: ScanPlan,
    select_list: String,
    decodings: Vec<Decoding>,
    /// Where the rows are, if that is known.
    pub(super) addresses: Option<Addresses>,
    /// Of the segments that are read by page.
    pub(super) layouts: HashMap<u32, Layout>,
    pub(super) pages_required: bool,
    reads_to_skip: AtomicU32,
    /// Whether a condition chooses the rows, so that reads must note which they got. It then selects one more column.
    pub(super) tracks_addresses: bool,
    /// Whether a value can change only by a write to its row.
    pub(super) values_follow_rows: bool,
    /// Whether its chunks may be resumed at all.
    pub(super) resumable: bool,
    pub(super) blocked: Arc<AtomicBool>,
}

impl<'a> TableScan<'a> {
    /// A scan by COPY. Only one of all the table's columns can be resumed.
    pub(super) fn new(table: &Table<'a>, queries: Queries<'a>, fields: &[Field], resumable: bool) -> TableScan<'a> {
        let segments = queries.segments();
        let is_chosen = queries.filter.is_some() || table.options.allow_row_security;
        let tracks_addresses = resumable && is_chosen && segments.iter().all(|segment| segment.blocks.is_some());
        let mut select_list = select_list(fields);
        let mut decodings: Vec<_> = fields.iter().map(|field| field.decoding.clone()).collect();
        if tracks_addresses {
            select_list += &format!(", {ROW_ADDRESS}");
            decodings.push(Decoding { column: Column::new("address", LogicalType::Int64), text: TextForm::Plain });
        }
        let shares_snapshot = table.snapshot.facts.can_share_snapshot();
        let plan = ScanPlan {
            selection: queries.filter.clone().unwrap_or_default(),
            segments,
            read_path: ReadPath::Copy,
            reader_limit: (!shares_snapshot)
                .then(|| (1, "a standby can't share a snapshot while transactions are open".to_owned())),
            reason: "copy, not page read: only the server can pick the rows".to_owned(),
        };
        TableScan {
            snapshot: table.snapshot,
            queries,
            plan,
            select_list,
            decodings,
            addresses: None,
            layouts: HashMap::new(),
            pages_required: false,
            reads_to_skip: AtomicU32::new(0),
            tracks_addresses,
            values_follow_rows: !table.types.print_names(),
            resumable,
            blocked: table.blocked.clone(),
        }
    }

    /// The query for an extent's rows, unless it is known to have none.
    fn select(&self, extent: &Extent) -> Option<String> {
        let known = self.addresses.as_ref().zip(extent.blocks.as_ref()).map(|(addresses, blocks)| {
            let addresses = addresses.get(&extent.segment).map_or(&[][..], Vec::as_slice);
            let place = |block: u64| addresses.partition_point(|address| address >> 16 < block);
            &addresses[place(blocks.start)..place(blocks.end)]
        });
        match known {
            Some([]) => None,
            Some(addresses) if addresses.len() <= MOST_ADDRESSES_IN_A_READ => {
                Some(self.queries.rows_at(&self.select_list, extent.segment, addresses))
            }
            _ => Some(self.queries.rows(&self.select_list, extent)),
        }
    }

    /// Runs a read on any connection. It may start again on the leader only if it had got no rows.
    fn stream(
        &self,
        builder: &mut BatchBuilder,
        mut read: impl FnMut(&mut Session, &mut BatchBuilder) -> Result<()>,
    ) -> Result<()> {
        let rows_before = builder.rows_seen();
        self.snapshot.pool.on_any(&self.blocked, |session| match builder.rows_seen() == rows_before {
            true => read(session, builder),
            false => Err(Error::new(ErrorKind::Passing, "a lock was not available in the middle of a read")),
        })
    }

    /// A plain query gives the same rows as a binary COPY of it, for a tenth less of the server's time.
    fn copy(&self, select: &str, builder: &mut BatchBuilder, cancel: &Cancel) -> Result<()> {
        let formats: Vec<_> = self.decodings.iter().map(|decoding| format_of(&decoding.column)).collect();
        self.stream(builder, |session, builder| {
            if self.decodings.len() > MANY_COLUMNS {
                // The server takes 1 kB for each value that it sends, and glibc would give that back to the system after every
                // row. It stops once it has seen a larger block freed, which makes such a table three times as fast.
                session
                    .execute(&format!("SELECT octet_length(repeat(repeat(' ', 4096), {}))", self.decodings.len()))?;
            }
            let mut decoder = CopyDecoder::new(builder);
            session.stream_rows((select, &formats), cancel, |row| decoder.feed(row))?;
            decoder.finish()
        })
    }

    /// Decodes the pages that it can, and returns the blocks that are left for COPY.
    fn read_pages(
        &self,
        extent: &Extent,
        blocks: &Range<u64>,
        builder: &mut BatchBuilder,
        cancel: &Cancel,
    ) -> Result<Vec<Range<u64>>> {
        let leaf = self.queries.leaf(extent.segment).expect("page read is by leaf");
        let (sql, layout) = (self.queries.pages(leaf, blocks), &self.layouts[&extent.segment]);
        let (mut left, rows_before) = (vec![blocks.clone()], builder.rows_seen());
        let result = self.stream(builder, |session, builder| {
            let mut decoder = PageDecoder::new(builder, layout, blocks.clone());
            session.stream_values(&sql, cancel, |page| decoder.feed(page))?;
            left = decoder.finish();
            Ok(())
        });
        // The guards run before the first page. They may begin to refuse at any time, as after a GRANT.
        let refused =
            |error: &Error| has_state(error, &SqlState::INSUFFICIENT_PRIVILEGE) && builder.rows_seen() == rows_before;
        match result {
            Err(error) if self.pages_required || !refused(&error) => Err(error),
            _ => Ok(left),
        }
    }
}

impl Scan for TableScan<'_> {
    fn plan(&self) -> &ScanPlan {
        &self.plan
    }

    fn statement(&self, extent: &Extent) -> String {
        match (self.queries.leaf(extent.segment), &extent.blocks) {
            (Some(leaf), Some(blocks)) if self.layouts.contains_key(&extent.segment) => {
                self.queries.pages(leaf, blocks)
            }
            _ => self.queries.rows(&self.select_list, extent),
        }
    }

    fn read(&self, extent: &Extent, limits: BatchLimits, cancel: &Cancel, sink: BatchSink<'_>) -> Result<ReadSummary> {
        let mut checksum = 0;
        let mut sink = |mut batch: RecordBatch| {
            if self.tracks_addresses {
                let addresses = batch.remove_column(batch.num_columns() - 1);
                checksum ^=
                    addresses.as_primitive::<Int64Type>().values().iter().fold(0, |all, hash| all ^ hash) as u64;
            }
            sink(batch)
        };
        let mut builder = BatchBuilder::new(&self.decodings, limits, &mut sink);
        let mut pages = PageCounts::default();
        match &extent.blocks {
            Some(blocks) if self.layouts.contains_key(&extent.segment) => {
                let skip =
                    self.reads_to_skip.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1)).is_ok();
                let left =
                    if skip { vec![blocks.clone()] } else { self.read_pages(extent, blocks, &mut builder, cancel)? };
                pages.by_copy = left.iter().map(|range| range.end - range.start).sum();
                pages.decoded = blocks.end - blocks.start - pages.by_copy;
                if !skip && !self.pages_required && pages.by_copy > 10 * pages.decoded + 100 {
                    self.reads_to_skip.store(READS_TO_SKIP, Ordering::Relaxed);
                }
                if !left.is_empty() {
                    self.copy(
                        &self.queries.rows_in_ranges(&self.select_list, extent.segment, &left),
                        &mut builder,
                        cancel,
                    )?;
                }
            }
            _ => self.select(extent).map_or(Ok(()), |select| self.copy(&select, &mut builder, cancel))?,
        }
        builder.flush()?;
        Ok(ReadSummary { pages, checksum })
    }

    fn prove(&self, chunk: &Chunk, read: &ReadSummary) -> Result<Option<String>> {
        self.write_proof(chunk, read.checksum)
    }

    fn is_unchanged(&self, receipt: &Receipt) -> Result<bool> {
        self.check_proof(receipt)
    }
}

/// Text has the same bytes in both formats, and the server needs less memory to send it as text.
fn format_of(column: &Column) -> Format {
    let is_text = match &column.native {
        Some(native) => ["text", "character varying", "bpchar"].contains(&&*native.base),
        None => column.ty == LogicalType::Text,
    };
    if is_text { Format::Text } else { Format::Binary }
}
