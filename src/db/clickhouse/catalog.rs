//! What the servers have under a table's name, and of decant's own beside it.

use serde::Deserialize;

use super::node::{Node, nonce};
use super::records::{self, Record};
use super::sql::{self, Table};
use super::store::ChStore;
use crate::model::{Error, Result, short_digest};

/// A row of `system.tables`.
#[derive(Debug, Clone, Deserialize)]
pub struct Entry {
    pub name: String,
    pub uuid: String,
    pub engine: String,
    engine_full: String,
    pub comment: String,
    /// With those that a merge has deleted.
    pub total_rows: Option<u64>,
    pub sorting_key: String,
    statement: String,
}

impl Entry {
    /// Its CREATE statement from the columns on.
    fn definition(&self) -> &str {
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let after_name = self.statement.split_once(&self.name).filter(|_| is_plain(&self.name));
        let rest = after_name.map_or(&*self.statement, |(_, rest)| rest);
        rest.find(" (`").map_or(rest, |start| &rest[start..])
    }

    pub fn signature(&self) -> String {
        short_digest(self.definition())
    }

    /// Whether a TTL removes rows or blanks values, and doesn't only move them.
    pub fn has_expiry(&self) -> bool {
        let moves = |rule: &str| [" TO DISK ", " TO VOLUME ", " RECOMPRESS "].iter().any(|words| rule.contains(words));
        self.definition().split(" TTL ").skip(1).any(|rule| !moves(rule))
    }

    /// Whether another table can take its parts by hard links, and delete from them by a mask.
    pub fn has_linkable_parts(&self) -> bool {
        self.engine.ends_with("MergeTree") && !self.definition().contains(" PROJECTION ")
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct ColumnEntry {
    pub name: String,
    pub ty: String,
    default_kind: String,
    pub default: String,
}

impl ColumnEntry {
    pub fn is_computed(&self) -> bool {
        !["", "DEFAULT"].contains(&&*self.default_kind)
    }
}

/// The names of the tables that decant keeps for one table.
#[derive(Debug, Clone)]
pub struct Names {
    pub table: Table,
    pub prefix: String,
    is_cluster: bool,
}

impl Names {
    pub fn of(store: &ChStore, table: Table) -> Names {
        Names {
            prefix: format!("_decant_{}_", short_digest(&table.name)),
            table,
            is_cluster: store.cluster().is_some(),
        }
    }

    /// An empty table that is the pattern for a load's chunks. It is the first to be made and the last to go.
    pub fn load(&self) -> Table {
        self.table.beside(format!("{}load", self.prefix))
    }

    /// A name that is never used again, so that a statement that a killed run left on its way can do no harm.
    pub fn fresh(&self, kind: &str) -> Table {
        self.table.beside(format!("{}{kind}_{}", self.prefix, nonce()))
    }
}

/// One node's share of a table's tables.
#[derive(Debug, Clone)]
pub struct Listing(pub Vec<Entry>);

impl Listing {
    pub fn read(node: &Node, &Names { ref table, ref prefix, is_cluster }: &Names) -> Result<Listing> {
        let [database, name, prefix, records] = [&table.database, &table.name, prefix, records::TABLE].map(sql::string);
        // With any condition but on its name, the server writes out every table's definition.
        let or_shows = if is_cluster { format!(" OR position(engine_full, {prefix})") } else { String::new() };
        node.rows(&format!(
            "SELECT name, uuid, engine, engine_full, comment, total_rows, sorting_key, create_table_query \
             FROM system.tables WHERE database = {database} \
             AND (name IN ({name}, {records}) OR startsWith(name, {prefix}){or_shows})"
        ))
        .map(Listing)
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.name == name)
    }

    /// The table that holds the published rows: on a cluster, the one behind the Distributed table.
    pub fn rows_of(&self, names: &Names) -> Option<&Entry> {
        self.behind(self.get(&names.table.name)?, names)
    }

    /// The tables of rows that some table shows, also one that the user has renamed.
    pub fn shown(&self, names: &Names) -> impl Iterator<Item = &Entry> {
        self.0
            .iter()
            .filter(|entry| !entry.name.starts_with(&names.prefix))
            .filter_map(|front| self.behind(front, names))
    }

    fn behind<'a>(&'a self, front: &'a Entry, names: &Names) -> Option<&'a Entry> {
        let is_behind = |entry: &&Entry| front.engine_full.contains(&sql::string(&entry.name));
        match &*front.engine {
            "Distributed" => self.0.iter().filter(|entry| entry.name.starts_with(&names.prefix)).find(is_behind),
            _ => Some(front),
        }
    }
}

/// A table that stands in the target.
#[derive(Debug, Clone)]
pub struct Standing {
    /// The table that readers name, on the first node. Each load changes its UUID.
    pub front: Entry,
    /// The table that holds the rows.
    pub entry: Entry,
    pub columns: Vec<ColumnEntry>,
    pub rows: u64,
    /// `None` if decant didn't load it.
    pub record: Option<Record>,
    /// Whether all nodes have their share of the rows.
    pub is_whole: bool,
    /// Whether all nodes show the same load.
    pub is_level: bool,
}

#[derive(Clone)]
pub struct Survey {
    /// One for each node.
    pub listings: Vec<Listing>,
    pub standing: Option<Standing>,
}

impl Survey {
    /// Whether an earlier load has left anything.
    pub fn has_leftovers(&self, names: &Names) -> bool {
        self.listings.iter().any(|listing| {
            listing.0.iter().filter(|entry| entry.name.starts_with(&names.prefix)).count()
                > listing.shown(names).filter(|_| names.is_cluster).count()
        })
    }

    pub fn take(store: &ChStore, names: &Names) -> Result<Survey> {
        let (table, listings) = (&names.table, store.on_each(|node| Listing::read(node, names))?);
        for (node, listing) in store.nodes.iter().zip(&listings) {
            let Some(front) = listing.get(&table.name) else { continue };
            let (problem, hint) = match (&*front.engine, store.cluster()) {
                ("Distributed", Some(_)) if listing.rows_of(names).is_some() => continue,
                (_, Some(_)) => ("is not one that decant made for the cluster", "drop it, or copy to another name"),
                ("Distributed", None) => ("is a Distributed table", "end the target with ?cluster=NAME"),
                _ => continue,
            };
            return Err(Error::refused(format!("{table} at {} {problem}", node.label)).with_hint(hint));
        }
        let (Some(front), Some(entry)) = (listings[0].get(&table.name), listings[0].rows_of(names)) else {
            return Ok(Survey { listings, standing: None });
        };
        let local = table.beside(&entry.name);
        let holders = store.nodes.iter().zip(&listings).filter(|(_, listing)| listing.get(&local.name).is_some());
        let standing = Standing {
            front: front.clone(),
            is_whole: holders.clone().count() == store.nodes.len(),
            columns: columns(store.first(), &local)?,
            rows: holders.map(|(node, _)| node.count(&local)).sum::<Result<_>>()?,
            record: records::published(store.first(), &listings[0], table, &front.uuid)?,
            is_level: listings.iter().all(|other| other.rows_of(names).is_some_and(|rows| rows.name == entry.name)),
            entry: entry.clone(),
        };
        Ok(Survey { listings, standing: Some(standing) })
    }
}

pub fn columns(node: &Node, table: &Table) -> Result<Vec<ColumnEntry>> {
    node.rows(&format!(
        "SELECT name, type, default_kind, default_expression FROM system.columns \
         WHERE database = {} AND table = {} ORDER BY position",
        sql::string(&table.database),
        sql::string(&table.name)
    ))
}
