//! A table's key, and whether the source enforces it.

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::fields::Field;
use super::session::Session;
use super::tables::Relation;
use crate::model::{self, ColumnName, Error, Key, LogicalType, Result, quote_ident};

#[derive(Debug, Clone)]
pub struct Index {
    is_primary: bool,
    is_unique: bool,
    columns: Vec<Option<String>>,
}

impl Index {
    pub fn of(row: &Row) -> Index {
        Index { is_primary: row.get("is_primary"), is_unique: row.get("is_unique"), columns: row.get("columns") }
    }

    pub fn starts_with(&self, column: &str) -> bool {
        self.columns[0].as_deref() == Some(column)
    }
}

/// The indexes whose columns are all copied as they are.
pub fn to_copy(
    session: &mut Session,
    relation: &Relation,
    fields: &[Field],
    has_children: bool,
    has_primary_key: bool,
) -> Result<Vec<model::Index>> {
    let copied: Vec<_> = fields.iter().filter(|field| !field.is_cast).map(|field| field.attribute.number).collect();
    let indexes = include_str!("../sql/index_definitions.sql");
    let sql = format!(
        "SELECT * FROM ({indexes}) AS i WHERE is_valid AND array_remove(uses, 0::smallint) <@ $2 ORDER BY name"
    );
    let rows = session.with_qualified_names(|session| {
        session.query(&sql, &[(&relation.oid, Type::OID), (&copied, Type::INT2_ARRAY)])
    })?;
    let indexes = rows.iter().filter(|row| !(has_primary_key && row.get("is_primary"))).map(|row| model::Index {
        name: row.get("name"),
        unique: row.get("is_unique") && (relation.kind == b'p' || !has_children),
        columns: row.get("columns"),
        native: Some(row.get("body")),
    });
    Ok(indexes.collect())
}

/// The key that `--key` names, or else the primary key if all its columns are copied.
pub fn choose(
    relation: &Relation,
    indexes: &[Index],
    fields: &[Field],
    named: &[ColumnName],
    has_children: bool,
) -> Result<Option<Key>> {
    let names: Vec<_> = fields.iter().map(|field| &field.attribute.name).collect();
    let field = |column: &Option<String>| fields.iter().find(|field| Some(&field.attribute.name) == column.as_ref());
    let chosen: Option<Vec<&Field>> = match named {
        [] => indexes.iter().find(|index| index.is_primary).and_then(|index| index.columns.iter().map(field).collect()),
        columns => {
            Some(columns.iter().map(|column| Ok(&fields[column.require(&names, "--key")?])).collect::<Result<_>>()?)
        }
    };
    let Some(chosen) = chosen else { return Ok(None) };
    let columns: Vec<_> = chosen.iter().map(|field| field.attribute.name.clone()).collect();
    if let Some((_, repeated)) = columns.iter().enumerate().find(|(place, column)| columns[..*place].contains(column)) {
        return Err(Error::usage(format!("--key names {} twice", quote_ident(repeated))));
    }

    // A cast can make two keys one, and a parent's index doesn't cover the rows of its children, unlike its partitions.
    let holds = chosen.iter().all(|field| field.attribute.not_null && !field.is_cast)
        && (relation.kind == b'p' || !has_children);
    let within_key =
        |index: &&Index| index.columns.iter().all(|column| column.as_ref().is_some_and(|name| columns.contains(name)));
    let enforcing = indexes.iter().filter(|index| holds && index.is_unique).find(within_key);
    let is_integer = |field: &&Field| {
        field.on_pages && matches!(field.column().ty, LogicalType::Int16 | LogicalType::Int32 | LogicalType::Int64)
    };
    let ranged_by = enforcing
        .and_then(|index| field(&index.columns[0]))
        .filter(is_integer)
        .map(|field| field.attribute.name.clone());
    Ok(Some(Key { columns, enforced: enforcing.is_some(), ranged_by }))
}
