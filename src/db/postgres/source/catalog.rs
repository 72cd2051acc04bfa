//! A table's columns and storage, as the catalog describes them under the snapshot.

use tokio_postgres::types::Type;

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

pub fn attributes(session: &mut Session, relation: u32) -> Result<Vec<Attribute>> {
    let rows = session.query(include_str!("sql/attributes.sql"), &[(&relation, Type::OID)])?;
    let attributes = rows.iter().map(|row| Attribute {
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
    });
    Ok(attributes.collect())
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
    /// Its id is the relation's oid.
    pub segment: Segment,
}

pub fn leaves(session: &mut Session, relation: u32, attributes: &[Attribute]) -> Result<Vec<Leaf>> {
    let width =
        |attribute: &Attribute| if attribute.length > 0 { attribute.length.into() } else { GUESSED_VALUE_BYTES };
    let guessed_row_bytes = ROW_OVERHEAD_BYTES + attributes.iter().map(width).sum::<f64>();
    let rows = session.query(include_str!("sql/leaves.sql"), &[(&relation, Type::OID)])?;
    let leaves = rows.iter().map(|row| {
        let block_bytes = row.get::<_, i64>("block_bytes") as u64;
        let blocks = row.get::<_, Option<i64>>("heap_bytes").map(|bytes| bytes as u64 / block_bytes);
        let toast_per_block = row.get::<_, i64>("toast_bytes") as f64 / blocks.unwrap_or(1).max(1) as f64;
        let density: Option<f64> = row.get("rows_per_block");
        Leaf {
            name: TableName { schema: row.get("schema"), name: row.get("name") },
            file: row.get("file"),
            direct: row.get("direct"),
            analyzed: density.is_some(),
            segment: Segment {
                id: row.get("oid"),
                blocks,
                block_bytes,
                rows_per_block: density.unwrap_or(block_bytes as f64 / guessed_row_bytes),
                data_per_block: block_bytes as f64 + toast_per_block,
            },
        }
    });
    Ok(leaves.collect())
}
