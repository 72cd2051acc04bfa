//! One table under the snapshot: describing it and reading it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use tokio_postgres::error::SqlState;

use super::decode::{BatchBuilder, CopyDecoder, Decoding, Layout, PageDecoder, TextForm};
use super::error::has_state;
use super::fields::{self, Field};
use super::proof::ROW_ADDRESS;
use super::queries::{Queries, READ_ROWS, parenthesized};
use super::session::Session;
use super::snapshot::Snapshot;
use super::tables::Relation;
use super::types::Types;
use super::{catalog, estimate, measure, page_read};
use crate::contract::{BatchLimits, BatchSink, Description, Measure, ReadSummary, Source, SourceTable};
use crate::model::{
    Cancel, Chunk, Column, CopyOptions, Error, ErrorKind, Extent, LogicalType, PageCounts, ReadMode, ReadPath, Receipt,
    Result, short_digest,
};

/// After a read whose pages nearly all went to COPY, this many reads go straight there.
const READS_TO_SKIP: u32 = 7;

pub struct Table<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) queries: Queries<'a>,
    description: Description,
    types: Types,
    select_list: String,
    decodings: Vec<Decoding>,
    /// Empty where page read doesn't apply.
    layouts: HashMap<u32, Layout>,
    pages_required: bool,
    /// Whether a condition chooses the rows, so that reads must note which they got. It then selects one more column.
    pub(super) tracks_addresses: bool,
    /// Whether a value can change only by a write to its row.
    pub(super) values_follow_rows: bool,
    reads_to_skip: AtomicU32,
    /// Set once DDL has queued behind the leader's lock.
    pub(super) blocked: AtomicBool,
}

impl<'a> Table<'a> {
    pub(super) fn open(
        snapshot: &'a Snapshot,
        relation: &'a Relation,
        options: &CopyOptions,
        previous: &[Column],
        measure: Measure,
    ) -> Result<Table<'a>> {
        let (facts, blocked) = (&snapshot.facts, AtomicBool::new(false));
        let (types, mut fields, queries) = snapshot.pool.on_leader(|session| {
            let attributes = catalog::attributes(session, relation.oid)?;
            let chosen = fields::choose(&attributes, options)?;
            let types = Types::of(session, chosen.iter().copied())?;
            let mut fields = fields::fields(&chosen, &types, options, facts.money_scale);
            let leaves = catalog::leaves(session, relation.oid, &attributes)?;
            let mut queries = Queries::new(&snapshot.templates, relation, leaves, options.filter.as_deref());
            check_readable(session, snapshot, relation, &queries, &fields, options)?;
            estimate::correct_density(session, &mut queries)?;
            estimate::add_statistics(session, &queries, &mut fields)?;
            Ok((types, fields, queries))
        })?;
        if fields.iter().any(measure::is_open) {
            let rows = |columns: &str| queries.all_rows_unedited(columns);
            snapshot.pool.on_any(&blocked, |session| measure::settle(session, &mut fields, rows, previous, measure))?;
        }

        let layouts = match options.read {
            ReadMode::Copy => Err("--read copy was given".to_owned()),
            _ => page_read::layouts(snapshot, &queries, &fields, options)?,
        };
        let (read_path, why) = match &layouts {
            Ok(_) => (ReadPath::Pages, "pages: page read is set up and applies".to_owned()),
            Err(why) if options.read == ReadMode::Pages => {
                return Err(Error::refused(format!("page read is not available: {why}"))
                    .with_hint("leave out --read pages to use COPY"));
            }
            Err(why) => (ReadPath::Copy, format!("copy, not page read: {why}")),
        };
        let notes =
            fields.iter().filter_map(|field| Some(format!("column {} {}", field.quoted(), field.note.as_ref()?)));

        let origin = format!("{} in database {} of cluster {}", relation.name, facts.database, facts.cluster);
        let shape: Vec<_> = (fields.iter().map(|f| (&f.attribute, f)))
            .map(|(a, f)| (a.number, a.type_oid, a.modifier, &a.expression, &f.expression, f.column().ty.to_string()))
            .collect();
        let identity = (&origin, relation.oid, shape, types.definitions(), &facts.settings);
        let reading = (&options.filter, options.allow_row_security, snapshot.templates.edits(), queries.by_leaf());
        let description = Description {
            fingerprint: short_digest(&serde_json::to_string(&(identity, reading)).expect("plain data")),
            origin,
            columns: fields.iter().map(|field| field.column().clone()).collect(),
            segments: queries.segments(),
            read_path,
            reader_limit: (!facts.can_share_snapshot())
                .then(|| (1, "a standby can't share a snapshot while transactions are open".to_owned())),
            reasons: [why].into_iter().chain(notes).collect(),
        };
        let has_blocks = description.segments.iter().all(|segment| segment.blocks.is_some());
        let tracks_addresses =
            has_blocks && (options.filter.is_some() || options.allow_row_security) && read_path == ReadPath::Copy;
        let mut select_list = select_list(&fields);
        let mut decodings: Vec<_> = fields.into_iter().map(|field| field.decoding).collect();
        if tracks_addresses {
            select_list += &format!(", {ROW_ADDRESS}");
            decodings.push(Decoding { column: Column::new("address", LogicalType::Int64), text: TextForm::Plain });
        }
        if has_blocks && !options.dry_run {
            snapshot.durability.hasten(&snapshot.pool)?;
        }
        Ok(Table {
            snapshot,
            queries,
            description,
            values_follow_rows: !types.print_names(),
            types,
            select_list,
            decodings,
            tracks_addresses,
            layouts: layouts.unwrap_or_default(),
            pages_required: options.read == ReadMode::Pages,
            reads_to_skip: AtomicU32::new(0),
            blocked,
        })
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

    fn copy(&self, select: &str, builder: &mut BatchBuilder, cancel: &Cancel) -> Result<()> {
        self.stream(builder, |session, builder| {
            let mut decoder = CopyDecoder::new(builder);
            session.stream(&as_copy(select), cancel, |bytes| decoder.feed(bytes))?;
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
            session.stream(&sql, cancel, |page| decoder.feed(page))?;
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

impl SourceTable for Table<'_> {
    fn description(&self) -> &Description {
        &self.description
    }

    fn statement(&self, extent: &Extent) -> String {
        match (self.queries.leaf(extent.segment), &extent.blocks) {
            (Some(leaf), Some(blocks)) if !self.layouts.is_empty() => self.queries.pages(leaf, blocks),
            _ => as_copy(&self.queries.rows(&self.select_list, extent)),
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
            Some(blocks) if !self.layouts.is_empty() => {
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
            _ => self.copy(&self.queries.rows(&self.select_list, extent), &mut builder, cancel)?,
        }
        builder.flush()?;
        Ok(ReadSummary { pages, checksum })
    }

    fn prove(&self, chunk: &Chunk, read: &ReadSummary, cancel: &Cancel) -> Result<Option<String>> {
        self.write_proof(chunk, read.checksum, cancel)
    }

    fn is_unchanged(&self, receipt: &Receipt) -> Result<bool> {
        self.check_proof(receipt)
    }

    fn confirm(&self) -> Result<()> {
        if !self.types.definitions().is_empty() {
            let stand = match self.snapshot.pool.connect() {
                Ok(mut session) => self.types.still_stand(&mut session)?,
                Err(error) => return Err(error.context("can't check that enum labels stayed the same")),
            };
            if !stand {
                return Err(Error::new(ErrorKind::SnapshotLost, "an enum or composite type changed during the read"));
            }
        }
        // Had the leader gone, its locks would have too, and a TRUNCATE could have emptied the table under the readers.
        self.snapshot.check_snapshot()
    }
}

fn as_copy(select: &str) -> String {
    format!("COPY {} TO STDOUT (FORMAT binary)", parenthesized(select))
}

fn select_list(fields: &[Field]) -> String {
    fields.iter().map(|field| field.expression.as_str()).collect::<Vec<_>>().join(", ")
}

/// Has the server check privileges, row security, the filter and the casts, before anything is written.
fn check_readable(
    session: &mut Session,
    snapshot: &Snapshot,
    relation: &Relation,
    queries: &Queries,
    fields: &[Field],
    options: &CopyOptions,
) -> Result<()> {
    let (columns, table) = (select_list(fields), relation.name.sql());
    let mistake = |option: &'static str| {
        move |error: Error| {
            if error.kind() == ErrorKind::Database { error.context(option).with_kind(ErrorKind::Usage) } else { error }
        }
    };
    session.query(&format!("SELECT {columns} FROM {table} LIMIT 0"), &[]).map_err(|error| match error {
        _ if has_state(&error, &SqlState::CANNOT_COERCE) => mistake("--cast")(error),
        _ if has_state(&error, &SqlState::INSUFFICIENT_PRIVILEGE)
            && error.to_string().contains("row-level security") =>
        {
            error.with_hint("use a role with BYPASSRLS, or copy only the visible rows with --allow-row-security")
        }
        _ => error,
    })?;
    if let Some(filter) = &options.filter {
        // With parentheses and without, so that "a) OR (b" can't escape the block range.
        for condition in [parenthesized(filter), filter.clone()] {
            session
                .query(&format!("SELECT FROM {table} WHERE {condition}\nLIMIT 0"), &[])
                .map_err(mistake("--where"))?;
        }
    }
    if snapshot.templates.is_edited(READ_ROWS) {
        let mut types = |select: String| session.describe(&select);
        if types(queries.all_rows(&columns)).map_err(mistake(READ_ROWS.0))?
            != types(queries.all_rows_unedited(&columns))?
        {
            return Err(Error::usage(format!("{} must select exactly %COLUMNS%", READ_ROWS.0)));
        }
    }
    Ok(())
}
