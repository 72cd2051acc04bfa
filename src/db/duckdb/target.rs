//! The `Target` contract for DuckDB.

use std::collections::HashMap;
use std::sync::Arc;

use duckdb::Connection;
use parking_lot::Mutex;

use super::catalog::TableDefinition;
use super::database::{Database, identity, schema_of};
use super::digests::TableDigests;
use super::load::DuckLoad;
use super::publish::Publication;
use super::settings::{Held, Share};
use super::staging::{CHUNK_COLUMN, CREATE_SCHEMA, CREATE_TABLE, Staging};
use super::state::{Published, State};
use super::{console, screen, types};
use crate::config::Templates;
use crate::contract::{
    Applied, Commit, Comparison, Digests, Existing, Inspection, LoadPlan, LoadSpec, Target, TargetProfile,
};
use crate::db::records;
use crate::model::{Cancel, ColumnName, Error, Result, TargetName, quote_ident};
use crate::policy::TargetMemory;

pub(super) const ROW_GROUP: u64 = 122_880;

/// A database, set up for loading.
pub struct DuckTarget<'a> {
    pub(super) database: &'a Database,
    pub(super) templates: Arc<Templates>,
    memory: Mutex<TargetMemory>,
    /// What `inspect` found, for `plan`. Each look at DuckDB's catalog goes through all of its tables.
    inspected: Mutex<HashMap<TargetName, Standing>>,
    share: Share<'a>,
    cancel: Cancel,
    _settings: Held<'a>,
}

/// A table that stands in the target.
pub(super) struct Standing {
    pub definition: TableDefinition,
    /// `None` if decant didn't load it.
    pub published: Option<Published>,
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
        Ok(Some(Standing { definition, published: published.filter(|_| is_same_table) }))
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
        TargetProfile { row_group: ROW_GROUP, durable: self.database.durable, merges: true }
    }

    fn identity(&self, table: &TargetName) -> String {
        identity(table)
    }

    fn index_names(&self, table: &TargetName) -> Result<Vec<String>> {
        let connection = self.database.connect()?;
        let standing = TableDefinition::find(&connection, table)?.map_or(Vec::new(), |table| table.indexes);
        let saved = State::existing(self.database, &connection)?.map_or(Ok(Vec::new()), |state| state.saved(table))?;
        Ok(standing.into_iter().chain(saved).map(|index| index.name).collect())
    }

    fn inspect(&self, table: &TargetName) -> Result<Inspection> {
        self.database.transaction(|connection| {
            let staged =
                State::existing(self.database, connection)?.map(|state| state.staged(table)).transpose()?.flatten();
            self.inspected.lock().remove(table);
            let existing = self.standing(connection, table)?.map(|standing| {
                let rows = self.count_rows(connection, &self.database.table_sql(table))?;
                let loaded = standing.published.as_ref().map(|published| published.loaded.clone());
                self.inspected.lock().insert(table.clone(), standing);
                Ok::<_, Error>(Existing { rows, loaded })
            });
            Ok(Inspection {
                existing: existing.transpose()?,
                staged_columns: staged.map(|staged| staged.columns),
                locations: Vec::new(),
            })
        })
    }

    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan> {
        check_names(spec)?;
        let staging = Staging::for_rows(self, spec);
        let standing = self.inspected.lock().remove(&spec.target);
        let publication = Publication::for_table(&self.database.connect()?, spec, &staging, standing, false)?;
        let mut reasons = vec![publication.reason.clone()];
        if schema_of(&spec.target).eq_ignore_ascii_case(&self.database.catalog) {
            let name = self.database.table_sql(&spec.target);
            reasons.push(format!("the file has its schema's name, so queries must write {name} in full"));
        }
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
        let indexes = self.missing_indexes(&self.database.connect()?, spec, &[])?;
        let indexes = indexes.iter().map(|index| self.create_index_statement(&table, index));
        Ok([self.templates.render(CREATE_SCHEMA, &[("SCHEMA", &schema)]), create].into_iter().chain(indexes).collect())
    }

    fn execute(&self, sql: &str) -> Result<()> {
        console::execute(self.database, sql, None, &self.cancel)
    }

    fn open(&self, spec: &LoadSpec) -> Result<DuckLoad<'_>> {
        DuckLoad::open(self, spec)
    }

    fn publish(&self, loads: &[(&DuckLoad<'_>, &Commit)]) -> Result<Vec<Applied>> {
        let publish = |screens| loop {
            let each = |connection: &Connection| {
                loads.iter().map(|(load, commit)| load.publish(connection, commit, screens)).collect()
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
