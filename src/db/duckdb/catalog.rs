//! What DuckDB's catalog says of a table.

use duckdb::{Connection, OptionalExt, Row};
use serde::{Deserialize, Serialize};

use super::database::schema_of;
use crate::model::{Error, Result, TargetName, short_digest};

/// Names match as DuckDB matches them: `lower` would fold more than ASCII.
const IS_TABLE: &str = "database_name = current_database() \
    AND translate(schema_name, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz') = $1 \
    AND translate(table_name, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz') = $2";

#[derive(Debug, Clone)]
pub struct TableDefinition {
    pub comment: Option<String>,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<Index>,
    /// Whether it has a key, a unique constraint, a check or a collation.
    has_constraints: bool,
}

/// The target stores these as JSON while they are dropped.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub unique: bool,
    /// In parentheses.
    pub expressions: String,
}

#[derive(Debug, Clone, Default)]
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
        let key = key_of(table);
        let sql = format!(
            "SELECT comment, index_count, check_constraint_count + contains(sql, ' COLLATE ')::INTEGER \
             FROM duckdb_tables() WHERE {IS_TABLE}"
        );
        let found = connection.query_row(&sql, key.each_ref(), |row| row.try_into()).optional()?;
        let Some((comment, index_count, check_count)): Option<(Option<String>, usize, usize)> = found else {
            let views =
                format!("SELECT 1 FROM (SELECT *, view_name AS table_name FROM duckdb_views()) WHERE {IS_TABLE}");
            return match list(connection, &views, &key, |_| Ok(()))?.is_empty() {
                true => Ok(None),
                false => Err(Error::refused(format!("{table} in the target is a view"))
                    .with_hint("copy to another name with FROM=TO")),
            };
        };
        let sql = format!(
            "SELECT column_name, data_type, is_nullable, column_default, is_generated, comment \
             FROM duckdb_columns() WHERE {IS_TABLE} ORDER BY column_index"
        );
        let columns = list(connection, &sql, &key, |row| {
            let (name, data_type, nullable, default, generated, comment) = row.try_into()?;
            Ok(ColumnDefinition { name, data_type, nullable, default, generated, comment })
        })?;
        let sql = format!("SELECT index_name, is_unique, sql FROM duckdb_indexes() WHERE {IS_TABLE}");
        let read_index = |row: &Row| {
            let (name, unique, sql): (_, _, String) = row.try_into()?;
            Ok(Index { name, unique, expressions: from_first_parenthesis(&sql).trim_end_matches(';').to_owned() })
        };
        let indexes = if index_count == 0 { Vec::new() } else { list(connection, &sql, &key, read_index)? };
        Ok(Some(TableDefinition {
            comment,
            columns,
            has_constraints: check_count > 0 || index_count > indexes.len(),
            indexes,
        }))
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
    let sql = format!(
        "SELECT constraint_type, constraint_text, array_to_string(constraint_column_names, chr(0)), expression, referenced_table, \
         array_to_string(referenced_column_names, chr(0)) FROM duckdb_constraints() WHERE {IS_TABLE} ORDER BY constraint_index"
    );
    let names =
        |joined: Option<String>| joined.iter().flat_map(|joined| joined.split('\0')).map(str::to_owned).collect();
    list(connection, &sql, &key_of(table), |row| {
        let (kind, text, columns, expression, other, other_columns): (_, _, _, _, Option<String>, _) =
            row.try_into()?;
        Ok(Constraint {
            kind,
            text,
            columns: names(columns),
            expression,
            refers_to: other.map(|other| (other, names(other_columns))),
        })
    })
}

/// Whether a schema has an index of this name.
pub fn has_index(connection: &Connection, index: &TargetName) -> Result<bool> {
    let sql =
        format!("SELECT 1 FROM (SELECT * REPLACE (index_name AS table_name) FROM duckdb_indexes()) WHERE {IS_TABLE}");
    Ok(!list(connection, &sql, &key_of(index), |_| Ok(()))?.is_empty())
}

fn key_of(table: &TargetName) -> [String; 2] {
    [schema_of(table).to_ascii_lowercase(), table.name.to_ascii_lowercase()]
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

fn list<T>(
    connection: &Connection,
    sql: &str,
    key: &[String; 2],
    read: impl FnMut(&Row) -> duckdb::Result<T>,
) -> Result<Vec<T>> {
    Ok(connection.prepare(sql)?.query_map(key.each_ref(), read)?.collect::<Result<_, _>>()?)
}
