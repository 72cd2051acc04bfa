//! The `Target` contract for ClickHouse.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::catalog::{self, Listing, Names, Standing, Survey};
use super::design::Design;
use super::digests::TableDigests;
use super::load::{Begun, ChLoad};
use super::node::Node;
use super::publish::EXCHANGE_TABLES;
use super::records;
use super::sql::{self, Table};
use super::staging::Staging;
use super::store::ChStore;
use crate::config::{Block, Templates};
use crate::contract::{
    ABANDONED_DAYS, Applied, Commit, Comparison, Digests, Existing, Inspection, LoadPlan, LoadSpec, Method, Target,
    TargetProfile,
};
use crate::db::refusals;
use crate::model::{Error, Result, TargetName};

const CREATE_DATABASE: Block = Block("CLICKHOUSE_CREATE_DATABASE");
const DROP_TABLE: Block = Block("CLICKHOUSE_DROP_TABLE");
/// Each insert makes a part, and the server merges small ones again and again.
const ROW_GROUP: u64 = 65_536;

pub struct ChTarget<'a> {
    pub(super) store: &'a ChStore,
    pub(super) templates: Arc<Templates>,
    /// How much a writer gathers for one insert.
    pub(super) insert_bytes: usize,
    /// What `inspect` found, which the engine's decisions rest on.
    inspected: Mutex<HashMap<TargetName, Survey>>,
    /// The databases that are known to be ready for loads.
    databases: Mutex<HashSet<String>>,
}

impl<'a> ChTarget<'a> {
    pub fn new(store: &'a ChStore, templates: Arc<Templates>, insert_bytes: usize) -> Self {
        ChTarget { store, templates, insert_bytes, inspected: Mutex::default(), databases: Mutex::default() }
    }

    /// As `inspect` found it, if that has run.
    pub(super) fn survey(&self, table: &TargetName) -> Result<Survey> {
        let inspected = self.inspected.lock().get(table).cloned();
        inspected.map_or_else(|| Survey::take(self.store, &Names::of(self.store, self.store.table(table))), Ok)
    }

    fn create_database_statement(&self, table: &Table) -> String {
        self.templates.render(CREATE_DATABASE, &[("DATABASE", &sql::name(&table.database))])
    }

    /// Only where it is missing, so that a login needs no right to create one that is there.
    pub(super) fn create_database(&self, table: &Table) -> Result<()> {
        let sql = format!("SELECT engine FROM system.databases WHERE name = {}", sql::string(&table.database));
        let create = |node: &Node| match node.one::<String>(&sql)?.as_deref() {
            None => node.execute(&self.create_database_statement(table)),
            Some("Atomic") => Ok(()),
            Some(engine) => Err(Error::refused(format!(
                "the database {} at {} has the engine {engine}, and exchanging tables needs Atomic",
                table.database, node.label
            ))
            .with_hint("name another database in the target, which decant creates")),
        };
        self.store.on_each(create).map(drop)
    }

    /// Makes sure of the database and its records.
    pub(super) fn prepare(&self, table: &Table, listing: &Listing) -> Result<()> {
        let mut databases = self.databases.lock();
        if !databases.contains(&table.database) {
            self.create_database(table)?;
            listing.get(records::TABLE).map_or_else(|| records::create(self.store.first(), table), |_| Ok(()))?;
            databases.insert(table.database.clone());
        }
        Ok(())
    }

    pub(super) fn drop_tables(&self, node: &Node, tables: &[Table]) -> Result<()> {
        let drop = |some| node.execute(&self.templates.render(DROP_TABLE, &[("TABLES", &sql::list(some))]));
        tables.chunks(100).try_for_each(drop)
    }

    /// Drops all that loads have left of a table, but for `kept` and the rows that any node shows.
    pub(super) fn clear_away(&self, names: &Names, listings: &[Listing], kept: &[Table]) -> Result<()> {
        let shown: Vec<_> = listings.iter().flat_map(|listing| listing.shown(names)).map(|entry| &entry.name).collect();
        // The first node's pattern tells the next run that there is something to clear away.
        for (node, Listing(entries)) in self.store.nodes.iter().zip(listings).rev() {
            let left =
                entries.iter().filter(|entry| entry.name.starts_with(&names.prefix) && !shown.contains(&&entry.name));
            let mut left: Vec<_> = left.map(|entry| names.table.beside(&entry.name)).collect();
            left.retain(|table| !kept.contains(table));
            left.sort_by_key(|table| *table == names.load());
            self.drop_tables(node, &left)?;
        }
        Ok(())
    }
}

impl Target for ChTarget<'_> {
    type Load<'l>
        = ChLoad<'l>
    where
        Self: 'l;

    fn profile(&self) -> TargetProfile {
        TargetProfile { row_group: ROW_GROUP, durable: true, merges: true, publishes_in_turn: false }
    }

    fn identity(&self, table: &TargetName) -> String {
        self.store.table(table).to_string()
    }

    fn inspect(&self, table: &TargetName) -> Result<Inspection> {
        let names = Names::of(self.store, self.store.table(table));
        let survey = Survey::take(self.store, &names)?;
        let existing = survey.standing.as_ref().map(|Standing { rows, record, is_whole, .. }| {
            let loaded = record.as_ref().map(|record| match *is_whole && record.weights == self.store.weights {
                true => record.loaded.clone(),
                false => record.loaded.clone().reset(),
            });
            Existing { rows: *rows, loaded }
        });
        let staged_columns = Begun::of(&survey.listings[0], &names).map(|begun| begun.columns);
        self.inspected.lock().insert(table.clone(), survey);
        Ok(Inspection { existing, staged_columns, locations: Vec::new() })
    }

    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan> {
        let names = Names::of(self.store, self.store.table(&spec.target));
        refusals::check_no_actions(spec)?;
        if ["system", "information_schema"].contains(&&*names.table.database.to_lowercase())
            || names.table.name.starts_with("_decant_")
        {
            return Err(Error::refused(format!("the name {} is reserved in the target", spec.target))
                .with_hint("copy to another name with FROM=TO"));
        } else if spec.method == Method::InsertUnseen && spec.watermark.is_none() {
            return Err(refusals::no_watermark());
        }
        let (survey, pattern) = (self.survey(&spec.target)?, names.load());
        let design = Design::new(self.store, &self.templates, spec, survey.standing.as_ref())?;
        let staging = Staging::new(self, &names, ("chunk", pattern.clone()), &design.pairs, &design.shard_key);
        let next = names.fresh("rows");
        let sql = vec![
            design.create_staging(&self.templates, &pattern),
            staging.insert_statement(&names.fresh("chunk")),
            design.create(&self.templates, &next),
            self.templates.render(EXCHANGE_TABLES, &[("TABLE", &names.table.to_string()), ("NEXT", &next.to_string())]),
        ];
        let needs_only_rows = design.keeps_definition
            && !survey.has_leftovers(&names)
            && survey.standing.is_some_and(|standing| standing.is_level);
        let shards =
            self.store.cluster().map(|_| format!("shards: {}, by {}", self.store.nodes.len(), design.shard_key));
        Ok(LoadPlan { reasons: design.reasons.into_iter().chain(shards).collect(), sql, needs_only_rows })
    }

    fn definition(&self, spec: &LoadSpec) -> Result<Vec<String>> {
        let (table, design) = (self.store.table(&spec.target), Design::new(self.store, &self.templates, spec, None)?);
        if self.store.cluster().is_some() {
            return Ok(vec![format!("-- {table}: on a cluster, only decant can create it")]);
        }
        Ok(vec![self.create_database_statement(&table), design.create(&self.templates, &table)])
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.store.run_script(sql)
    }

    fn open(&self, spec: &LoadSpec) -> Result<ChLoad<'_>> {
        ChLoad::open(self, spec)
    }

    fn publish(&self, loads: &[(&ChLoad<'_>, &Commit)]) -> Result<Vec<Applied>> {
        loads.iter().map(|(load, commit)| load.publish(commit)).collect()
    }

    fn digests(&self, table: &TargetName, comparison: &Comparison) -> Result<Result<impl Digests, String>> {
        let table = self.store.table(table);
        Ok(match &catalog::columns(self.store.first(), &table)?[..] {
            [] => Err("the target has no such table".to_owned()),
            columns => TableDigests::new(self.store, table, columns, comparison),
        })
    }

    fn tidy(&self) -> Result<()> {
        let databases: Vec<_> = self.inspected.lock().keys().map(|table| self.store.table(table).database).collect();
        let databases = sql::list(databases.iter().chain([&self.store.address.database]).map(|name| sql::string(name)));
        // On a cluster, a table of rows may be one that is shown.
        let sql = format!(
            "SELECT database, groupArray(name) FROM system.tables WHERE database IN ({databases}) \
             AND match(name, '^_decant_[0-9a-f]+_(load|chunk_|keys_)') GROUP BY database, splitByChar('_', name)[3] \
             HAVING max(metadata_modification_time) < now() - INTERVAL {ABANDONED_DAYS} DAY"
        );
        let tidy = |node: &Node| {
            node.rows::<(String, Vec<String>)>(&sql)?.into_iter().try_for_each(|(database, names)| {
                let tables = names.into_iter().map(|name| Table { database: database.clone(), name });
                self.drop_tables(node, &tables.collect::<Vec<_>>())
            })
        };
        self.store.on_each(tidy).map(drop)
    }
}
