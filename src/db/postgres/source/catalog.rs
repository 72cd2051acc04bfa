//! A table's columns and storage, as the catalog describes them under the snapshot.

use std::collections::HashMap;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::keys::Index;
use super::session::Session;
use crate::model::{Result, Segment, TableName};

/// A tuple's header and line pointer.
const ROW_OVERHEAD_BYTES: f64 = 28.0;
/// The width to assume for a value of varying length, in a table that was never analyzed.
const GUESSED_VALUE_BYTES: f64 = 16.0;

#[derive(Debug, Clone)]
pub struct Attribute {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub modifier: i32,
    /// As declared. PostgreSQL doesn't hold values to it.
    pub dimensions: i32,
    pub not_null: bool,
    pub collation: u32,
    /// Negative where it varies.
    pub length: i16,
    /// `pg_attribute.attalign`.
    pub alignment: u8,
    pub is_virtual: bool,
    /// What computes a virtual column.
    pub expression: Option<String>,
}

/// What the catalog has on one relation.
#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub attributes: Vec<Attribute>,
    pub leaves: Vec<Leaf>,
    pub indexes: Vec<Index>,
    pub has_row_security: bool,
}

const ATTRIBUTES: &str = include_str!("sql/attributes.sql");

/// In one round trip, however many there are.
pub fn entries(session: &mut Session, relations: &[u32]) -> Result<HashMap<u32, Entry>> {
    let queries = [ATTRIBUTES, include_str!("sql/leaves.sql"), include_str!("sql/indexes.sql")];
    let [attributes, leaves, indexes] = session.query_each(queries, &[(&relations, Type::OID_ARRAY)])?;
    let mut entries: HashMap<_, _> = relations.iter().map(|oid| (*oid, Entry::default())).collect();
    let mut add = |rows: Vec<Row>, add: fn(&mut Entry, &Row)| {
        rows.iter().for_each(|row| add(entries.entry(row.get("relation")).or_default(), row))
    };
    add(attributes, |entry, row| entry.attributes.push(attribute(row)));
    add(leaves, |entry, row| {
        entry.has_row_security = row.get("has_row_security");
        entry.leaves.push(leaf(row, &entry.attributes));
    });
    add(indexes, |entry, row| entry.indexes.push(Index::of(row)));
    Ok(entries)
}

pub fn attributes(session: &mut Session, relation: u32) -> Result<Vec<Attribute>> {
    Ok(session.query(ATTRIBUTES, &[(&&[relation][..], Type::OID_ARRAY)])?.iter().map(attribute).collect())
}

fn attribute(row: &Row) -> Attribute {
    Attribute {
        name: row.get("name"),
        number: row.get("number"),
        type_oid: row.get("type"),
        modifier: row.get("modifier"),
        dimensions: row.get("dimensions"),
        not_null: row.get("not_null"),
        collation: row.get("collation"),
        length: row.get("length"),
        alignment: row.get::<_, i8>("alignment") as u8,
        is_virtual: row.get("virtual"),
        expression: row.get("expression"),
    }
}

/// A relation that stores rows: a table itself, or one of its partitions or children.
#[derive(Debug, Clone)]
pub struct Leaf {
    pub name: TableName,
    /// `pg_class.relfilenode`, which changes when the table is truncated or rewritten.
    pub file: u32,
    /// Whether reading it by its own name is allowed, and gives what its parent shows of it.
    pub direct: bool,
    /// Whether its rows per block come from the planner's statistics, and not from a guess.
    pub analyzed: bool,
    /// The server's running count, as a hint.
    pub deletes: i64,
    /// Its id is the relation's oid.
    pub segment: Segment,
}

fn leaf(row: &Row, attributes: &[Attribute]) -> Leaf {
    let width =
        |attribute: &Attribute| if attribute.length > 0 { attribute.length.into() } else { GUESSED_VALUE_BYTES };
    let guessed_row_bytes = ROW_OVERHEAD_BYTES + attributes.iter().map(width).sum::<f64>();
    let block_bytes = row.get::<_, i64>("block_bytes") as u64;
    let blocks = row.get::<_, Option<i64>>("heap_bytes").map(|bytes| bytes as u64 / block_bytes);
    let toast_per_block = row.get::<_, i64>("toast_bytes") as f64 / blocks.unwrap_or(1).max(1) as f64;
    let density: Option<f64> = row.get("rows_per_block");
    Leaf {
        name: TableName { schema: row.get("schema"), name: row.get("name") },
        file: row.get("file"),
        direct: row.get("direct"),
        analyzed: density.is_some(),
        deletes: row.get("deletes"),
        segment: Segment {
            id: row.get("oid"),
            blocks,
            block_bytes,
            rows_per_block: density.unwrap_or(block_bytes as f64 / guessed_row_bytes),
            data_per_block: block_bytes as f64 + toast_per_block,
        },
    }
}
