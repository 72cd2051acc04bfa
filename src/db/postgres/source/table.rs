//! One table under the snapshot: its description, and the scans that can be made of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::catalog::{self, Attribute};
use super::fields::{self, Field};
use super::native::{self, Form};
use super::queries::{Queries, parenthesized};
use super::scan::TableScan;
use super::session::Session;
use super::snapshot::Snapshot;
use super::tables::Relation;
use super::types::Types;
use super::{checks, estimate, keys, measure, page_read, watermark};
use crate::contract::{Changes, Comparison, Description, Digests, Measure, RangeCounts, Source, SourceTable, Subset};
use crate::model::{
    Amount, Column, CopyOptions, Error, ErrorKind, Extent, KeyId, ReadMode, ReadPath, Result, short_digest,
};
use crate::policy;

/// The size of each read in a pass that returns only totals.
const TOTALS_FETCH: Amount = Amount::Bytes(32 << 20);

pub struct Table<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) options: CopyOptions,
    pub(super) queries: Queries<'a>,
    pub(super) description: Description,
    pub(super) fields: Vec<Field>,
    pub(super) types: Types,
    pub(super) watermark: Option<Watermark>,
    pub(super) readers: usize,
    /// Set once DDL has queued behind the leader's lock.
    pub(super) blocked: Arc<AtomicBool>,
}

pub struct Watermark {
    pub attribute: Attribute,
    pub indexed: bool,
}

impl<'a> Table<'a> {
    pub(super) fn open(
        snapshot: &'a Snapshot,
        relation: &'a Relation,
        options: &CopyOptions,
        previous: &[Column],
        measure: Measure,
        readers: usize,
    ) -> Result<Table<'a>> {
        let (mut table, inputs) =
            snapshot.pool.on_leader(|session| Table::describe(session, snapshot, relation, options, readers))?;
        let Table { queries, fields, blocked, .. } = &mut table;
        if measure::needs_values(fields, previous, measure) {
            let rows = |columns: &str| queries.all_rows_unedited(columns);
            snapshot.pool.on_any(blocked, |session| measure::settle(session, fields, rows, previous, measure))?;
        }

        let Table { queries, fields, types, description, .. } = &mut table;
        let shape: Vec<_> = (fields.iter().map(|f| (&f.attribute, f)))
            .map(|(a, f)| {
                (
                    a.number,
                    a.type_oid,
                    a.modifier,
                    &a.expression,
                    &f.expression,
                    f.column().ty.to_string(),
                    &f.column().native,
                )
            })
            .collect();
        let identity = (
            snapshot.origin(&relation.name),
            relation.oid,
            inputs,
            shape,
            types.definitions(),
            &snapshot.facts.settings,
        );
        let reading = (&options.filter, options.allow_row_security, snapshot.templates.edits());
        description.fingerprint = short_digest(&serde_json::to_string(&(identity, reading)).expect("plain data"));
        description.columns = fields.iter().map(|field| field.column().clone()).collect();
        description.rows = policy::estimated_rows(&queries.segments());
        description.reasons = fields
            .iter()
            .filter_map(|field| Some(format!("column {} {}", field.quoted(), field.note.as_ref()?)))
            .collect();
        Ok(table)
    }

    /// All that the catalog says, and the text of what else decides its rows: a view's definition, a filter's columns.
    fn describe(
        session: &mut Session,
        snapshot: &'a Snapshot,
        relation: &'a Relation,
        options: &CopyOptions,
        readers: usize,
    ) -> Result<(Table<'a>, String)> {
        let catalog::Entry { attributes, leaves, indexes, has_row_security } = &snapshot.entries[&relation.oid];
        let chosen = fields::choose(attributes, options)?;
        let types = Types::of(session, chosen.iter().copied())?;
        let mut fields = fields::fields(&chosen, &types, options, snapshot.facts.money_scale);
        if snapshot.form == Form::Native {
            native::keep_native(session, &mut fields, &types, snapshot)?;
        }
        let has_children = leaves.iter().any(|leaf| leaf.segment.id != relation.oid);
        let mut queries = Queries::new(&snapshot.templates, relation, leaves.clone(), options.filter.as_deref());
        // The lock has shown that this role may select from it.
        let is_plain = relation.lockable && relation.kind == b'r' && !has_children && !has_row_security;
        if !is_plain || options.filter.is_some() || !options.casts.is_empty() || queries.is_edited() {
            checks::check_readable(session, &queries, &fields, options)?;
        }
        estimate::correct_density(session, &mut queries)?;
        if snapshot.form == Form::Logical {
            estimate::add_statistics(session, &queries, &mut fields)?;
        }

        let watermark =
            options.watermark.as_ref().map(|column| watermark::find(session, attributes, column)).transpose()?;
        let watermark = watermark.map(|(attribute, _)| Watermark {
            attribute: attribute.clone(),
            indexed: indexes.iter().any(|index| index.starts_with(&attribute.name)),
        });
        let names: Vec<_> = attributes.iter().map(|attribute| &*attribute.name).collect();
        let steady_filter = !options.allow_row_security
            && options.filter.as_ref().is_none_or(|filter| policy::is_steady(filter, &names));
        let primary_key = keys::choose(relation, indexes, &fields, &[], has_children)?.filter(|key| key.enforced);
        let description = Description {
            key: keys::choose(relation, indexes, &fields, &options.key, has_children)?,
            indexes: match options.copy_indexes {
                true => keys::to_copy(session, relation, &fields, has_children, primary_key.is_some())?,
                false => Vec::new(),
            },
            primary_key: primary_key.map_or(Vec::new(), |key| key.columns),
            watermark: watermark.as_ref().map(|watermark| watermark.attribute.name.clone()),
            steady: relation.stores_rows() && !queries.is_edited() && steady_filter,
            steady_filter,
            ..Description::default()
        };
        // A filter can depend on columns that aren't copied.
        let filter = options.filter.as_deref().unwrap_or_default().to_lowercase().replace("\"\"", "\"");
        let filtered: Vec<_> =
            attributes.iter().filter(|attribute| filter.contains(&attribute.name.to_lowercase())).collect();
        let filtered_types = Types::of(session, filtered.iter().copied())?;
        let filtered: Vec<_> = filtered.iter().map(|a| (&a.name, a.number, a.type_oid, &a.expression)).collect();
        let view: Option<String> = match relation.kind {
            b'v' => session.query_one(include_str!("sql/view_definitions.sql"), &[(&relation.oid, Type::OID)])?.get(0),
            _ => None,
        };
        let inputs = serde_json::to_string(&(view, filtered, filtered_types.definitions())).expect("plain data");
        let readers = if snapshot.facts.can_share_snapshot() { readers } else { 1 };
        Ok((
            Table {
                snapshot,
                options: options.clone(),
                queries,
                description,
                fields,
                types,
                watermark,
                readers,
                blocked: Arc::default(),
            },
            inputs,
        ))
    }

    pub(super) fn on_any<T>(&self, work: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        self.snapshot.pool.on_any(&self.blocked, work)
    }

    pub(super) fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.on_any(|session| session.query(sql, &[]))
    }

    /// Reads that cover the table, for a pass that returns only totals.
    pub(super) fn whole_table_reads(&self) -> Vec<Extent> {
        let reads = self.queries.segments().into_iter().flat_map(|segment| match segment.blocks {
            Some(blocks) => policy::cut(&segment, &(0..blocks), TOTALS_FETCH).collect(),
            None => vec![Extent { segment: segment.id, blocks: None }],
        });
        reads.collect()
    }

    pub(super) fn fields_named(&self, names: &[String]) -> Vec<Field> {
        names
            .iter()
            .filter_map(|name| self.fields.iter().find(|field| field.attribute.name == *name))
            .cloned()
            .collect()
    }

    /// With no key, the whole row.
    pub(super) fn key_fields(&self) -> Vec<Field> {
        self.description.key.as_ref().map_or_else(|| self.fields.clone(), |key| self.fields_named(&key.columns))
    }

    pub(super) fn scan_where(&self, condition: Option<String>) -> TableScan<'a> {
        let queries = condition.map_or_else(|| self.queries.clone(), |condition| self.queries.narrowed(condition));
        TableScan::new(self, queries, &self.fields, true)
    }

    fn scan_all(&self) -> Result<TableScan<'a>> {
        let layouts = match self.options.read {
            ReadMode::Copy => Err("--read copy was given".to_owned()),
            _ => page_read::layouts(self.snapshot, &self.queries, &self.fields, &self.options)?,
        };
        // Page read refuses a table with row security, so no condition chooses its rows.
        let mut scan = TableScan::new(self, self.queries.clone(), &self.fields, layouts.is_err());
        (scan.resumable, scan.pages_required) = (true, self.options.read == ReadMode::Pages);
        match layouts {
            Ok(layouts) => {
                (scan.layouts, scan.plan.read_path, scan.plan.reason) =
                    (layouts, ReadPath::Pages, "pages: page read is set up and applies".to_owned())
            }
            Err(why) if scan.pages_required => {
                return Err(Error::refused(format!("page read is not available: {why}"))
                    .with_hint("leave out --read pages to use COPY"));
            }
            Err(why) => scan.plan.reason = format!("copy, not page read: {why}"),
        }
        if !self.options.dry_run && scan.plan.segments.iter().any(|segment| segment.blocks.is_some()) {
            self.snapshot.durability.hasten(&self.snapshot.pool)?;
        }
        Ok(scan)
    }
}

impl<'a> SourceTable for Table<'a> {
    type Scan = TableScan<'a>;

    fn description(&self) -> &Description {
        &self.description
    }

    fn scan(&self, subset: Subset) -> Result<TableScan<'a>> {
        let key = self.key_fields();
        Ok(match subset {
            Subset::All => return self.scan_all(),
            Subset::Keys(None) => TableScan::new(self, self.queries.clone(), &key, false),
            Subset::Keys(Some(ranges)) => TableScan::new(self, self.queries.in_key_ranges(ranges), &key, false),
            Subset::Where(condition, ids) => {
                self.snapshot.pool.on_leader(|session| {
                    checks::check_condition(session, &self.queries, condition, "--incremental-filter")
                })?;
                let queries = self.queries.narrowed(self.or_among(parenthesized(condition), ids));
                TableScan::new(self, queries.in_one_read(), &self.fields, false)
            }
            Subset::WithIds(ids) => TableScan::new(self, self.queries.narrowed(self.has_id(ids)), &self.fields, false),
        })
    }

    fn mark(&self) -> Result<Option<String>> {
        self.fresh_mark()
    }

    fn changes(
        &self,
        mark: &str,
        also: &[KeyId],
        worthwhile_share: Option<f64>,
    ) -> Result<Result<Changes<TableScan<'a>>, String>> {
        self.find_changes(mark, also, worthwhile_share)
    }

    fn count_ranges(&self, column: &str) -> Result<RangeCounts> {
        let found = self.survey("false", Some(column), u64::MAX)?;
        Ok(found.and_then(|found| found.ranges).expect("it counts ranges, and has no reason to give up"))
    }

    fn digests(&self, comparison: &Comparison) -> impl Digests {
        self.sql_digests(comparison)
    }

    fn confirm(&self) -> Result<()> {
        let changed = |what: &str| Err(Error::new(ErrorKind::SnapshotLost, format!("{what} during the read")));
        if !self.types.definitions().is_empty() {
            let session = self
                .snapshot
                .pool
                .connect()
                .map_err(|error| error.context("can't check that enum labels stayed the same"));
            if !self.types.still_stand(&mut session?)? {
                return changed("an enum or composite type changed");
            }
        }
        // This must be the leader. Had it gone, its locks would have too, and a TRUNCATE could have emptied the table.
        let leaves = self
            .queries
            .leaves
            .iter()
            .filter(|_| self.queries.by_leaf())
            .map(|leaf| (leaf.name.sql(), leaf.segment.id));
        let relation = self.queries.relation;
        match self.snapshot.names.stand(&self.snapshot.pool, leaves.chain([(relation.name.sql(), relation.oid)]))? {
            true => Ok(()),
            false => changed("the table's schema was renamed"),
        }
    }
}
