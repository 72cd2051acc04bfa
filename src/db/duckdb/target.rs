//! The `Target` contract for DuckDB.

use std::collections::HashMap;
use std::sync::Arc;

use duckdb::Connection;
use parking_lot::Mutex;

use super::catalog::TableDefinition;
use super::database::{Database, identity, schema_of};
use super::digests::TableDigests;
use super::held::{self, Held};
use super::load::DuckLoad;
use super::publish::Publication;
use super::settings::{self, Share};
use super::staging::{CHUNK_COLUMN, CREATE_SCHEMA, CREATE_TABLE, Staging, kept_name};
use super::state::{Published, State};
use super::{console, screen, types};
use crate::config::Templates;
use crate::contract::{
    Applied, Commit, Comparison, Digests, Existing, Inspection, LoadPlan, LoadSpec, Target, TargetProfile,
};
use crate::db::foreseen::Foreseen;
use crate::db::records;
use crate::model::{Cancel, ColumnName, Error, Result, TargetName, quote_ident};
use crate::policy::TargetMemory;

pub(super) const ROW_GROUP: u64 = 122_880;

/// A database, set up for loading.
pub struct DuckTarget<'a> {
    pub(super) database: &'a Database,
    pub(super) templates: Arc<Templates>,
    memory: Mutex<TargetMemory>,
    foreseen: Foreseen<Result<Found>>,
    /// What `inspect` found, for `plan` and `open`.
    inspected: Mutex<HashMap<TargetName, Found>>,
    share: Share<'a>,
    cancel: Cancel,
    _settings: settings::Held<'a>,
}

#[derive(Clone, Default)]
struct Found {
    standing: Option<Standing>,
    /// An earlier load left staging or saved indexes, or kept its staging on request.
    is_unfinished: bool,
}

/// A table that stands in the target.
#[derive(Clone)]
pub(super) struct Standing {
    pub definition: TableDefinition,
    /// `None` if decant didn't load it.
    pub published: Option<Published>,
}

impl Standing {
    /// Whether it is just as decant created it.
    pub fn is_plain(&self) -> bool {
        self.definition
            .is_as_created(self.published.as_ref().and_then(|published| published.record.definition.as_deref()))
    }
}

impl<'a> DuckTarget<'a> {
    pub fn new(
        database: &'a Database,
        templates: Arc<Templates>,
        memory: TargetMemory,
        cancel: &Cancel,
    ) -> Result<Self> {
        let settings = match database.durable {
            true => vec![
                // Compressing each row group as soon as it is full keeps memory flat, and the data in cache.
                ("write_buffer_row_group_count", "1".to_owned()),
            ],
            // A checkpoint would stop to compress the tables. Those need as much memory as they need.
            false => vec![("checkpoint_threshold", "1000TB".to_owned())],
        };
        let _settings = database.load_settings.hold(database, &settings)?;
        Ok(DuckTarget {
            database,
            templates,
            memory: Mutex::new(memory),
            foreseen: Foreseen::new(),
            inspected: Mutex::default(),
            share: Share::take(database, Some(memory.bytes))?,
            cancel: cancel.clone(),
            _settings,
        })
    }

    /// Raises an automatic memory limit, if `grow` says so.
    pub(super) fn make_room(&self, grow: impl FnOnce(&mut TargetMemory) -> bool) -> Result<()> {
        let mut memory = self.memory.lock();
        if grow(&mut memory) { self.share.resize(Some(memory.bytes)) } else { Ok(()) }
    }

    /// How many bytes of heavy rows a writer may commit at once, if there is a limit.
    pub(super) fn part_bytes(&self) -> Option<usize> {
        self.database.durable.then(|| self.memory.lock().heavy_part_bytes())
    }

    pub(super) fn standing(&self, connection: &Connection, table: &TargetName) -> Result<Option<Standing>> {
        let Some(definition) = TableDefinition::find(connection, table)? else { return Ok(None) };
        let published =
            State::existing(self.database, connection)?.map(|state| state.published(table)).transpose()?.flatten();
        self.recognise(connection, table, definition, published).map(Some)
    }

    fn find_each(&self, connection: &Connection, tables: &[&TargetName]) -> Result<Vec<Result<Found>>> {
        let (mut published, unfinished) = match State::existing(self.database, connection)? {
            Some(state) => (state.each_published(tables)?, state.unfinished()?),
            None => Default::default(),
        };
        let kept: Vec<_> = tables.iter().filter(|_| !published.is_empty()).map(|table| kept_name(table)).collect();
        let mut definitions = TableDefinition::find_each(connection, &[tables, &Vec::from_iter(&kept)].concat())?;
        let mut kept = definitions.split_off(tables.len()).into_iter();
        let found = |(table, definition): (&&TargetName, Result<Option<_>>)| {
            let (published, is_kept) = (published.remove(&identity(table)), matches!(kept.next(), Some(Ok(Some(_)))));
            let standing = definition?.map(|definition| self.recognise(connection, table, definition, published));
            Ok(Found {
                standing: standing.transpose()?,
                is_unfinished: is_kept || unfinished.contains(&identity(table)),
            })
        };
        Ok(tables.iter().zip(definitions).map(found).collect())
    }

    fn held(&self, spec: &LoadSpec) -> Option<Held> {
        let inspected = self.inspected.lock();
        Held::for_load(self, spec, inspected.get(&spec.target).filter(|found| !found.is_unfinished)?.standing.as_ref())
    }

    fn recognise(
        &self,
        connection: &Connection,
        table: &TargetName,
        definition: TableDefinition,
        published: Option<Published>,
    ) -> Result<Standing> {
        // decant leaves a comment on each table. One with none was dropped and made again by someone else, and so
        // was one with another comment, unless all else is as recorded.
        let is_same_table = match (&published, &definition.comment) {
            (Some(Published { record, .. }), Some(comment)) if *comment == record.comment => true,
            (Some(Published { record, loaded }), Some(_)) => {
                record.definition.as_ref().is_none_or(|signature| *signature == definition.signature())
                    && self.count_rows(connection, &self.database.table_sql(table))? == loaded.rows
            }
            _ => false,
        };
        Ok(Standing { definition, published: published.filter(|_| is_same_table) })
    }

    pub(super) fn count_rows(&self, connection: &Connection, table: &str) -> Result<u64> {
        Ok(connection.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))?)
    }
}

impl Target for DuckTarget<'_> {
    type Load<'l>
        = DuckLoad<'l>
    where
        Self: 'l;

    fn profile(&self) -> TargetProfile {
        TargetProfile { row_group: ROW_GROUP, durable: self.database.durable, merges: true, publishes_in_turn: true }
    }

    fn identity(&self, table: &TargetName) -> String {
        identity(table)
    }

    fn index_names(&self, table: &TargetName) -> Result<Vec<String>> {
        let connection = self.database.connect()?;
        let standing = TableDefinition::find(&connection, table)?.map_or(Vec::new(), |table| table.indexes);
        let saved = self.saved_indexes(&connection, table)?;
        Ok(standing.into_iter().chain(saved).map(|index| index.name).collect())
    }

    fn foresee(&self, tables: &[&TargetName]) -> Result<()> {
        self.foreseen.keep(tables, self.database.transaction(|connection| self.find_each(connection, tables))?);
        Ok(())
    }

    fn inspect(&self, table: &TargetName) -> Result<Inspection> {
        let found = self.foreseen.take(table).unwrap_or_else(|| {
            self.database.transaction(|connection| self.find_each(connection, &[table])?.remove(0))
        })?;
        let existing = found.standing.as_ref().map(|standing| {
            let rows = self.count_rows(&self.database.connect()?, &self.database.table_sql(table))?;
            Ok::<_, Error>(Existing {
                rows,
                loaded: standing.published.as_ref().map(|published| published.loaded.clone()),
            })
        });
        let staged = found.is_unfinished.then(|| State::new(self.database, &self.database.connect()?).staged(table));
        let (existing, staged) = (existing.transpose()?, staged.transpose()?.flatten());
        self.inspected.lock().insert(table.clone(), found);
        Ok(Inspection { existing, staged_columns: staged.map(|staged| staged.columns), locations: Vec::new() })
    }

    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan> {
        check_names(spec)?;
        let name = self.database.table_sql(&spec.target);
        let is_ambiguous = schema_of(&spec.target).eq_ignore_ascii_case(&self.database.catalog);
        let warning =
            is_ambiguous.then(|| format!("the file has its schema's name, so queries must write {name} in full"));
        let reasons = |reason: String| [reason].into_iter().chain(warning).collect();
        if let Some(held) = self.held(spec) {
            let reasons = reasons("publish: in one statement, as the table is small".to_owned());
            return Ok(LoadPlan {
                reasons,
                sql: vec![held.statement(&name, "decant_chunk(0)")],
                needs_only_rows: false,
            });
        }
        let staging = Staging::for_rows(self, spec);
        let (found, connection) = (self.inspected.lock().get(&spec.target).cloned(), self.database.connect()?);
        let Found { standing, is_unfinished, .. } = found.unwrap_or_default();
        let saved = if is_unfinished { self.saved_indexes(&connection, &spec.target)? } else { Vec::new() };
        let publication = Publication::for_table(&connection, spec, &staging, standing, &saved, false)?;
        let reasons = reasons(publication.reason.clone());
        let sql = staging.create_statements().into_iter().chain([staging.insert_statement("decant_chunk(0)", 0)]);
        let sql = sql.chain(publication.statements()).collect();
        Ok(LoadPlan { reasons, sql, needs_only_rows: publication.needs_only_rows })
    }

    fn definition(&self, spec: &LoadSpec) -> Result<Vec<String>> {
        let columns: Vec<_> = spec
            .columns
            .iter()
            .map(|column| format!("{} {}", quote_ident(&column.name), types::name(&column.ty)))
            .collect();
        // The file's name is left out, so that they run in any.
        let schema = quote_ident(schema_of(&spec.target));
        let table = format!("{schema}.{}", quote_ident(&spec.target.name));
        let create =
            self.templates.render(CREATE_TABLE, &[("TABLE", &table), ("COLUMN_DEFINITIONS", &columns.join(", "))]);
        let indexes = self.missing_indexes(&self.database.connect()?, spec, &[], &[])?;
        let indexes = indexes.iter().map(|index| self.create_index_statement(&table, index));
        Ok([self.templates.render(CREATE_SCHEMA, &[("SCHEMA", &schema)]), create].into_iter().chain(indexes).collect())
    }

    fn execute(&self, sql: &str) -> Result<()> {
        console::execute(self.database, sql, None, &self.cancel)
    }

    fn open(&self, spec: &LoadSpec) -> Result<DuckLoad<'_>> {
        DuckLoad::open(self, spec, self.held(spec))
    }

    fn publish(&self, loads: &[(&DuckLoad<'_>, &Commit)]) -> Result<Vec<Applied>> {
        let held: Vec<_> =
            loads.iter().filter_map(|(load, commit)| Some((load.held.as_ref()?, &load.spec, *commit))).collect();
        // Handing so little to DuckDB's pool takes longer than doing it.
        let _own_thread = (held.len() == loads.len()).then(|| self.database.without_thread_pool()).transpose()?;
        let publish = |screens| loop {
            let each = |connection: &Connection| {
                let mut stored = held::publish(self, connection, &held)?.into_iter();
                let publish = |&(load, commit): &(&DuckLoad, &Commit)| match load.held.is_some() {
                    true => Ok(stored.next().unwrap_or_default()),
                    false => load.publish(connection, commit, screens),
                };
                loads.iter().map(publish).collect()
            };
            let published = self.database.change_catalog(each);
            if !loads.iter().any(|(load, _)| load.must_start_over()) {
                return published;
            }
        };
        let must_screen = loads.iter().try_fold(false, |any, (load, _)| Ok(load.before_publishing()? || any));
        let published = must_screen.and_then(|screens| match publish(screens) {
            Err(error) if !screens && screen::is_about_data(&error) => publish(true),
            published => published,
        });
        // If that fails too, the definitions stay saved for the next load.
        published.inspect_err(|_| loads.iter().for_each(|(load, _)| drop(load.put_back())))
    }

    fn tidy(&self) -> Result<()> {
        self.database.clear_away(&self.templates)
    }

    fn digests(&self, table: &TargetName, comparison: &Comparison) -> Result<Result<impl Digests, String>> {
        let definition =
            TableDefinition::find(&self.database.connect()?, table)?.ok_or("the target has no such table".to_owned());
        Ok(definition.and_then(|definition| {
            TableDigests::new(self.database, self.database.table_sql(table), &definition, comparison)
        }))
    }
}

fn check_names(spec: &LoadSpec) -> Result<()> {
    records::check_schema(&schema_of(&spec.target).to_ascii_lowercase())?;
    let mut seen = HashMap::from([(CHUNK_COLUMN.to_owned(), CHUNK_COLUMN)]);
    for column in &spec.columns {
        if let Some(other) = seen.insert(column.name.to_ascii_lowercase(), &column.name) {
            let (first, second) = (quote_ident(other), quote_ident(&column.name));
            return Err(Error::refused(format!(
                "DuckDB can't tell the columns {first} and {second} apart, as it ignores case"
            ))
            .with_hint(format!(
                "leave one out with --exclude {}, or copy a view that renames it",
                ColumnName::as_argument(&column.name)
            )));
        }
    }
    Ok(())
}
