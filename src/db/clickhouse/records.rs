//! `_decant_records`, in each database that is loaded: values by key, of which the latest counts.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::catalog::Listing;
use super::node::Node;
use super::sql::{Table, string};
use crate::contract::{Loaded, Notes};
use crate::db::records::{check_format, from_json, to_json};
use crate::model::{Layout, Result};

pub const TABLE: &str = "_decant_records";
/// It stands in the table's comment.
const FORMAT: i32 = 1;

/// What decant knows of one version of a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub loaded: Loaded,
    /// Digests of the definition as decant wrote it and as the server shows it, if decant chose it.
    pub definition: Option<(String, String)>,
    /// That of the Distributed table, as the server shows it.
    pub front: Option<String>,
    pub layout: Layout,
    /// All that decides which shard holds a row.
    pub sharding: String,
    /// The cluster's weights that are part of that.
    pub weights: Vec<u32>,
}

/// By the UUID of the table. A record is written before its table is put in place, so the two change in one step.
pub type Versions = HashMap<String, Record>;

fn key_of(table: &Table) -> String {
    format!("table {}", table.name)
}

pub fn create(node: &Node, beside: &Table) -> Result<()> {
    node.execute(&format!(
        "CREATE TABLE IF NOT EXISTS {} (key String, value String, version UInt64) \
         ENGINE = ReplacingMergeTree(version) ORDER BY key SETTINGS fsync_after_insert = 1 COMMENT '{FORMAT}'",
        beside.beside(TABLE)
    ))
}

/// The values whose keys meet `condition`.
fn read(node: &Node, listing: &Listing, beside: &Table, condition: &str) -> Result<Vec<(String, String)>> {
    let Some(entry) = listing.get(TABLE) else { return Ok(Vec::new()) };
    check_format(entry.comment.parse().ok(), FORMAT)?;
    node.rows(&format!(
        "SELECT key, argMax(value, version) AS latest FROM {} WHERE {condition} GROUP BY key HAVING latest != ''",
        beside.beside(TABLE)
    ))
}

fn write(node: &Node, beside: &Table, key: &str, value: &str) -> Result<()> {
    let (table, key, value) = (beside.beside(TABLE), string(key), string(value));
    node.execute(&format!("INSERT INTO {table} SELECT {key}, {value}, max(version) + 1 FROM {table} WHERE key = {key}"))
}

pub fn published(node: &Node, listing: &Listing, table: &Table, uuid: &str) -> Result<Option<Record>> {
    let found = read(node, listing, table, &format!("key = {}", string(&key_of(table))))?.pop();
    Ok(found.map(|(_, text)| from_json::<Versions>(&text)).transpose()?.and_then(|mut versions| versions.remove(uuid)))
}

pub fn publish(node: &Node, table: &Table, versions: &Versions) -> Result<()> {
    write(node, table, &key_of(table), &to_json(versions))
}

pub fn notes(node: &Node, listing: &Listing, beside: &Table) -> Result<Notes> {
    let notes = read(node, listing, beside, "startsWith(key, 'note ')")?.into_iter();
    Ok(notes.map(|(key, value)| (key["note ".len()..].to_owned(), value)).collect())
}

pub fn set_note(node: &Node, beside: &Table, key: &str, value: Option<&str>) -> Result<()> {
    write(node, beside, &format!("note {key}"), value.unwrap_or_default())
}
