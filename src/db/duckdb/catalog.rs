//! What DuckDB's catalog says of a table.

use std::collections::{HashMap, HashSet};

use duckdb::{Connection, Row};
use serde::{Deserialize, Serialize};

use super::database::identity;
use crate::model::{Error, Result, TargetName, short_digest};

#[derive(Debug, Clone, PartialEq)]
pub struct TableDefinition {
    pub comment: Option<String>,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<Index>,
    /// Whether it has a key, a unique constraint, a check or a collation.
    has_constraints: bool,
}

/// The target stores these as JSON while they are dropped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub unique: bool,
    /// In parentheses.
    pub expressions: String,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: String,
    pub nullable: bool,
    pub default: Option<String>,
    pub generated: bool,
    pub comment: Option<String>,
}

impl TableDefinition {
    /// Refuses a name that a view has.
    pub fn find(connection: &Connection, table: &TargetName) -> Result<Option<TableDefinition>> {
        TableDefinition::find_each(connection, &[table])?.remove(0)
    }

    /// Each look at DuckDB's catalog goes through all of its tables, however few are wanted.
    pub fn find_each(connection: &Connection, tables: &[&TargetName]) -> Result<Vec<Result<Option<TableDefinition>>>> {
        let mut found: HashMap<_, Result<_>> = HashMap::new();
        let sql =
            "comment, index_count, check_constraint_count + contains(sql, ' COLLATE ')::INTEGER FROM duckdb_tables()";
        let mut index_counts = HashMap::new();
        for (table, row) in list_of(connection, tables, sql, "", |row| Ok((row.get(2)?, row.get(3)?, row.get(4)?)))? {
            let (comment, index_count, check_count): (_, usize, usize) = row;
            index_counts.insert(table.clone(), index_count);
            let has_constraints = check_count > 0;
            found.insert(
                table,
                Ok(TableDefinition { comment, columns: Vec::new(), indexes: Vec::new(), has_constraints }),
            );
        }
        let (present, absent): (Vec<_>, Vec<_>) = tables.iter().partition(|table| found.contains_key(&identity(table)));
        let sql = "1 FROM (SELECT *, view_name AS table_name FROM duckdb_views())";
        for (view, ()) in list_of(connection, &absent, sql, "", |_| Ok(()))? {
            let name = tables.iter().find(|table| identity(table) == view).expect("only those asked for are listed");
            let refusal = Error::refused(format!("{name} in the target is a view"));
            found.insert(view, Err(refusal.with_hint("copy to another name with FROM=TO")));
        }
        let sql = "column_name, data_type, is_nullable, column_default, is_generated, comment FROM duckdb_columns()";
        let read_column = |row: &Row| {
            let (_, _, name, data_type, nullable, default, generated, comment): (String, String, _, _, _, _, _, _) =
                row.try_into()?;
            Ok(ColumnDefinition { name, data_type, nullable, default, generated, comment })
        };
        for (table, column) in list_of(connection, &present, sql, "ORDER BY column_index", read_column)? {
            found.get_mut(&table).into_iter().flatten().for_each(|table| table.columns.push(column.clone()));
        }
        let indexed: Vec<_> = present.into_iter().filter(|table| index_counts[&identity(table)] > 0).collect();
        let read_index = |row: &Row| {
            let expressions = from_first_parenthesis(&row.get::<_, String>(4)?).trim_end_matches(';').to_owned();
            Ok(Index { name: row.get(2)?, unique: row.get(3)?, expressions })
        };
        for (table, index) in
            list_of(connection, &indexed, "index_name, is_unique, sql FROM duckdb_indexes()", "", read_index)?
        {
            found.get_mut(&table).into_iter().flatten().for_each(|table| table.indexes.push(index.clone()));
        }
        let finish = |table: &&TargetName| {
            let mut definition = found.get(&identity(table)).cloned().transpose()?;
            definition
                .iter_mut()
                .for_each(|own| own.has_constraints |= index_counts[&identity(table)] > own.indexes.len());
            Ok(definition)
        };
        Ok(tables.iter().map(finish).collect())
    }

    /// Whether this is just what decant created with that `signature`, apart from indexes and comments.
    pub fn is_as_created(&self, created: Option<&str>) -> bool {
        let plain =
            !self.has_constraints && self.columns.iter().all(|column| column.nullable && column.default.is_none());
        plain && created == Some(&self.signature())
    }

    pub fn signature(&self) -> String {
        signature(self.columns.iter().map(|column| (&column.name, column.data_type.clone())))
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }
}

/// A NOT NULL, check, key or foreign key.
pub struct Constraint {
    /// As `duckdb_constraints()` has it.
    pub kind: String,
    pub text: String,
    pub columns: Vec<String>,
    /// A check's.
    pub expression: Option<String>,
    /// A foreign key's other table, in the same schema, and its columns.
    pub refers_to: Option<(String, Vec<String>)>,
}

pub fn constraints(connection: &Connection, table: &TargetName) -> Result<Vec<Constraint>> {
    let sql = "constraint_type, constraint_text, array_to_string(constraint_column_names, chr(0)), expression, \
               referenced_table, array_to_string(referenced_column_names, chr(0)) FROM duckdb_constraints()";
    let names =
        |joined: Option<String>| joined.iter().flat_map(|joined| joined.split('\0')).map(str::to_owned).collect();
    let found = list_of(connection, &[table], sql, "ORDER BY constraint_index", |row| {
        let (_, _, kind, text, columns, expression, other, other_columns): (
            String,
            String,
            _,
            _,
            _,
            _,
            Option<String>,
            _,
        ) = row.try_into()?;
        Ok(Constraint {
            kind,
            text,
            columns: names(columns),
            expression,
            refers_to: other.map(|other| (other, names(other_columns))),
        })
    })?;
    Ok(found.into_iter().map(|(_, constraint)| constraint).collect())
}

/// Whether a schema has an index of this name.
pub fn has_index(connection: &Connection, index: &TargetName) -> Result<bool> {
    let sql = "1 FROM (SELECT * REPLACE (index_name AS table_name) FROM duckdb_indexes())";
    Ok(!list_of(connection, &[index], sql, "", |_| Ok(()))?.is_empty())
}

/// The first that is not inside a quoted name.
fn from_first_parenthesis(sql: &str) -> &str {
    let mut quoted = false;
    sql.trim_start_matches(|c| {
        quoted ^= c == '"';
        quoted || c != '('
    })
}

/// A digest of column names and types.
pub fn signature<'a>(columns: impl Iterator<Item = (&'a String, String)>) -> String {
    short_digest(&serde_json::to_string(&columns.collect::<Vec<_>>()).expect("plain data"))
}

/// The rows of a catalog function that are about these tables, each with its table's identity. `sql` is what follows
/// the schema's and the table's name in the select list.
fn list_of<T>(
    connection: &Connection,
    tables: &[&TargetName],
    sql: &str,
    order: &str,
    read: impl Fn(&Row) -> duckdb::Result<T>,
) -> Result<Vec<(String, T)>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let mut statement = connection.prepare(&format!(
        "SELECT schema_name, table_name, {sql} WHERE database_name = current_database() \
         AND list_contains(string_split(lower(?), chr(0)), lower(table_name)) {order}"
    ))?;
    let names: Vec<_> = tables.iter().map(|table| &*table.name).collect();
    let rows = statement.query_map([names.join("\0")], |row| {
        Ok((identity(&TargetName { schema: row.get(0)?, name: row.get(1)? }), read(row)?))
    })?;
    // `lower` folds more than DuckDB does in names.
    let (mut rows, wanted) =
        (rows.collect::<Result<Vec<_>, _>>()?, HashSet::<_>::from_iter(tables.iter().map(|table| identity(table))));
    rows.retain(|(table, _)| wanted.contains(table));
    Ok(rows)
}
