//! What the next version of a table looks like, and how staged columns get into it. No I/O.

use super::catalog::{ColumnEntry, Standing};
use super::sql::{self, Table};
use super::store::ChStore;
use super::types;
use crate::config::{Block, Templates};
use crate::contract::{LoadSpec, Method};
use crate::db::refusals;
use crate::model::{Column, Error, Layout, Result, quote_ident, short_digest};

const CREATE_TABLE: Block = Block("CLICKHOUSE_CREATE_TABLE");
/// The engines that keep each row as it is, and whose tables can be exchanged.
const ENGINES: [&str; 3] = ["MergeTree", "ReplacingMergeTree", "Memory"];

#[derive(Debug, Clone)]
pub struct Pair {
    pub column: Column,
    /// The type that it is staged in.
    pub carrier: String,
    /// Its type in the table.
    pub theirs: String,
}

enum Definition {
    /// decant's own columns and engine clause.
    Own(String, String),
    /// The user defined or altered this table, so each version is made like it.
    Like(Table),
}

pub struct Design {
    definition: Definition,
    pub pairs: Vec<Pair>,
    /// The stored columns that the source has no value for.
    pub others: Vec<ColumnEntry>,
    pub layout: Layout,
    /// The expression that picks a row's shard, and with it all else that does.
    pub shard_key: String,
    pub sharding: String,
    /// Whether the standing table's definition stays.
    pub keeps_definition: bool,
    /// Whether chunks are staged as the table stores them, so that publishing only links their parts.
    pub is_direct: bool,
    pub reasons: Vec<String>,
}

impl Design {
    pub fn new(store: &ChStore, templates: &Templates, spec: &LoadSpec, standing: Option<&Standing>) -> Result<Design> {
        let record = standing.and_then(|standing| standing.record.as_ref());
        let stored = record.map_or(Layout::default(), |record| record.layout.clone());
        let (layout, replaces) = (spec.layout.or(&stored), spec.method == Method::Replace);
        let written = record.zip(standing).and_then(|(record, standing)| {
            record.definition.as_ref().filter(|(_, shown)| *shown == standing.entry.signature())
        });
        standing.map_or(Ok(()), |standing| check_alterations(spec, standing))?;
        let (definition, pairs, others, engine) = match standing.filter(|_| written.is_none()) {
            Some(_) if layout != stored => {
                return Err(Error::refused(format!("{} in the target has a definition of its own", spec.target))
                    .with_hint("leave out --engine, --order-by, --partition-by and --table-settings, or drop it"));
            }
            Some(Standing { entry, columns, .. }) => {
                let (pairs, others) = match_columns(store, spec, columns)?;
                let engine = check_engine(&entry.engine, &entry.sorting_key, spec)?;
                (Definition::Like(store.table(&spec.target).beside(&entry.name)), pairs, others, engine)
            }
            None => {
                let kept = standing.filter(|_| !replaces).map(|standing| &standing.columns[..]);
                let (pairs, others) = own_columns(store, spec, kept);
                let others_defined = others.iter().map(|other| (&other.name, &other.ty));
                let columns = pairs.iter().map(|pair| (&pair.column.name, &pair.theirs)).chain(others_defined);
                let (engine, clause) = engine_clause(&layout, spec)?;
                (Definition::Own(column_definitions(columns), clause), pairs, others, engine)
            }
        };

        // Equal rows of a table with no key must meet on one shard if they are to be appended once.
        let by = if spec.key.is_empty() { spec.watermark.as_slice() } else { &spec.key };
        let shard_key = match by {
            [] => "rand()".to_owned(),
            _ => format!("ifNull(cityHash64({}), 0)", sql::names(by)),
        };
        let types = pairs.iter().filter(|pair| by.contains(&pair.column.name)).map(|pair| types::base(&pair.carrier));
        let sharding = store.cluster().map_or(String::new(), |_| format!("{shard_key} {}", sql::list(types)));
        if !replaces && record.is_some_and(|record| (&record.sharding, &record.weights) != (&sharding, &store.weights))
        {
            return Err(Error::refused("the shards or the key have changed, so the rows that are kept can't be found")
                .with_hint("copy to another name, or reload with --mode full --deletes mirror --truncate"));
        }

        let is_direct = replaces && engine != "Memory" && pairs.iter().all(|p| types::is_same(&p.carrier, &p.theirs));
        let mut design = Design {
            reasons: notes(&definition, &pairs),
            definition,
            pairs,
            others,
            layout,
            shard_key,
            sharding,
            keeps_definition: standing.is_some(),
            is_direct,
        };
        design.keeps_definition &= design.written(templates).as_ref() == written.map(|(written, _)| written);
        Ok(design)
    }

    /// A digest of the definition, if it is decant's own.
    pub fn written(&self, templates: &Templates) -> Option<String> {
        let unnamed = Table { database: String::new(), name: String::new() };
        matches!(self.definition, Definition::Own(..)).then(|| short_digest(&self.create(templates, &unnamed)))
    }

    pub fn create(&self, templates: &Templates, table: &Table) -> String {
        match &self.definition {
            Definition::Own(columns, engine) => templates.render(
                CREATE_TABLE,
                &[("TABLE", &table.to_string()), ("COLUMN_DEFINITIONS", columns), ("ENGINE", engine)],
            ),
            Definition::Like(standing) => format!("CREATE TABLE {table} AS {standing}"),
        }
    }

    /// Creates the pattern for the chunks.
    pub fn create_staging(&self, templates: &Templates, table: &Table) -> String {
        if self.is_direct { self.create(templates, table) } else { create_plain(table, &self.pairs) }
    }

    pub fn named(&self, names: &[String]) -> Vec<Pair> {
        names.iter().filter_map(|name| self.pairs.iter().find(|pair| pair.column.name == *name)).cloned().collect()
    }

    pub fn column_list(&self) -> String {
        sql::names(self.pairs.iter().map(|pair| &pair.column.name))
    }
}

fn check_alterations(spec: &LoadSpec, Standing { front, entry, record, .. }: &Standing) -> Result<()> {
    let (problem, hint) = match record.as_ref().and_then(|record| record.front.as_ref()) {
        _ if entry.has_expiry() => {
            ("has a TTL that would drop rows or values", "remove it, and limit the rows with --where")
        }
        Some(made) if *made != front.signature() => {
            ("is a Distributed table that was altered, and each load makes it anew", "undo that, or drop the table")
        }
        _ => return Ok(()),
    };
    Err(Error::refused(format!("{} in the target {problem}", spec.target)).with_hint(hint))
}

/// A table that takes any value of these columns.
pub fn create_plain(table: &Table, pairs: &[Pair]) -> String {
    let columns = column_definitions(pairs.iter().map(|pair| (&pair.column.name, &pair.carrier)));
    format!("CREATE TABLE {table} ({columns}) ENGINE = MergeTree ORDER BY tuple()")
}

fn column_definitions<'a>(columns: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    sql::list(columns.map(|(name, ty)| format!("{} {ty}", sql::name(name))))
}

/// `kept` are the columns of a table whose rows stay.
fn own_columns(store: &ChStore, spec: &LoadSpec, kept: Option<&[ColumnEntry]>) -> (Vec<Pair>, Vec<ColumnEntry>) {
    let pair = |column: &Column| {
        let had_no_nulls = |old: &ColumnEntry| old.name == column.name && !types::is_nullable(&old.ty);
        let not_null = column.not_null && kept.is_none_or(|kept| kept.iter().any(had_no_nulls));
        let ty = store.abilities.name(&column.ty, !not_null);
        Pair { column: column.clone(), carrier: ty.clone(), theirs: ty }
    };
    let mut dropped = kept.unwrap_or_default().to_vec();
    dropped.retain(|old| spec.columns.iter().all(|column| column.name != old.name));
    dropped.iter_mut().for_each(|old| old.ty = types::nullable(&old.ty));
    (spec.columns.iter().map(pair).collect(), dropped)
}

fn match_columns(store: &ChStore, spec: &LoadSpec, theirs: &[ColumnEntry]) -> Result<(Vec<Pair>, Vec<ColumnEntry>)> {
    let pair = |column: &Column| {
        let (name, table) = (&column.name, &spec.target);
        let found = theirs.iter().find(|theirs| theirs.name == *name);
        let found = found.ok_or_else(|| refusals::no_such_column(table, name))?;
        if found.is_computed() {
            return Err(refusals::computed_otherwise(name, "values"));
        }
        let carrier = store.abilities.carrier(&column.ty, &found.ty);
        let carrier = carrier.ok_or_else(|| refusals::other_meaning(table, name, &found.ty, &column.ty.to_string()))?;
        Ok(Pair { column: column.clone(), carrier, theirs: found.ty.clone() })
    };
    let is_other = |theirs: &&ColumnEntry| spec.columns.iter().all(|column| column.name != theirs.name);
    let others = theirs.iter().filter(is_other).filter(|theirs| !theirs.is_computed()).cloned().collect();
    Ok((spec.columns.iter().map(pair).collect::<Result<_>>()?, others))
}

/// The engine's name, and all that follows `ENGINE =`.
fn engine_clause(layout: &Layout, spec: &LoadSpec) -> Result<(&'static str, String)> {
    let Layout { engine, order_by, partition_by, settings } = layout;
    let order = order_by.clone().unwrap_or_else(|| sql::names(&spec.key));
    let engine = check_engine(engine.as_deref().unwrap_or(ENGINES[0]), &order, spec)?;
    let settings = |more: &[&str]| match &*sql::list(settings.as_deref().iter().chain(more)) {
        "" => String::new(),
        all => format!(" SETTINGS {all}"),
    };
    if engine == "Memory" && (order_by.is_some() || partition_by.is_some()) {
        return Err(Error::usage("a Memory table has no order and no partitions")
            .with_hint("give empty ones, as in --order-by ''"));
    } else if engine == "Memory" {
        return Ok((engine, engine.to_owned() + &settings(&[])));
    }
    let partitioning = partition_by.as_ref().map_or(String::new(), |by| format!(" PARTITION BY ({by})"));
    let order = if order.is_empty() { "tuple()".to_owned() } else { format!("({order})") };
    Ok((engine, format!("{engine}{partitioning} ORDER BY {order}{}", settings(&["allow_nullable_key = 1"]))))
}

fn check_engine(engine: &str, order: &str, spec: &LoadSpec) -> Result<&'static str> {
    let (order, mut depth) = (types::inside(order.trim(), "").unwrap_or(order), 0);
    let is_between_parts = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    let parts: Vec<_> = order.split(is_between_parts).map(|part| part.trim_matches([' ', '"', '`'])).collect();
    let is_ordered_by = |column: &String| parts.contains(&column.as_str());
    match ENGINES.into_iter().find(|known| known.eq_ignore_ascii_case(engine.trim().trim_end_matches("()"))) {
        Some("ReplacingMergeTree") if spec.key.is_empty() || !spec.key.iter().all(is_ordered_by) => {
            Err(Error::refused("a ReplacingMergeTree would drop rows, unless it is ordered by the whole key")
                .with_hint("use MergeTree, or put the key in its ORDER BY"))
        }
        Some(engine) => Ok(engine),
        None => Err(Error::refused(format!("decant can't keep {} exact in the engine {engine}", spec.target))
            .with_hint(format!("the engines are {}", ENGINES.join(", ")))),
    }
}

fn notes(definition: &Definition, pairs: &[Pair]) -> Vec<String> {
    let is_own = matches!(definition, Definition::Own(..));
    let variants = pairs.iter().filter(|pair| is_own && pair.theirs.starts_with("Variant")).map(|pair| {
        format!("column {} is a {}, as it may hold a NULL array", quote_ident(&pair.column.name), pair.theirs)
    });
    let table = match definition {
        Definition::Own(_, engine) => format!("table: {engine}"),
        Definition::Like(_) => "table: its own definition is kept".to_owned(),
    };
    [table].into_iter().chain(variants).collect()
}
