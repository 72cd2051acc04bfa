//! Putting staged rows in a table that stays: its columns are matched by name, and no value may change on the way in.

use duckdb::{Connection, OptionalExt};

use super::catalog::{ColumnDefinition, TableDefinition};
use super::{digests, types};
use crate::contract::LoadSpec;
use crate::db::refusals;
use crate::model::{Column, LogicalType, Result, quote_ident};

pub struct Mapping {
    staging: String,
    /// Each staged column, with the table's.
    pairs: Vec<(Column, ColumnDefinition)>,
    /// The table's columns that the source has no value for, and that aren't computed.
    pub others: Vec<ColumnDefinition>,
}

impl Mapping {
    /// Refuses a table that lacks a column, needs one that the source lacks, or would change what a value means.
    pub fn new(spec: &LoadSpec, table: &TableDefinition, staging: &str) -> Result<Mapping> {
        let mut pairs = Vec::new();
        for column in &spec.columns {
            match table.column(&column.name) {
                None => return Err(refusals::no_such_column(&spec.target, &column.name)),
                Some(theirs) if converts(&column.ty, &theirs.data_type) => pairs.push((column.clone(), theirs.clone())),
                Some(theirs) => {
                    return Err(refusals::other_meaning(
                        &spec.target,
                        &column.name,
                        &theirs.data_type,
                        &column.ty.to_string(),
                    ));
                }
            }
        }
        let is_other = |theirs: &&ColumnDefinition| {
            !theirs.generated && !pairs.iter().any(|(_, paired)| paired.name == theirs.name)
        };
        let others: Vec<_> = table.columns.iter().filter(is_other).cloned().collect();
        if let Some(unfilled) = others.iter().find(|theirs| !theirs.nullable && theirs.default.is_none()) {
            return Err(refusals::unfilled(&spec.target, &unfilled.name));
        }
        Ok(Mapping { staging: staging.to_owned(), pairs, others })
    }

    /// The table's column for each staged one.
    pub fn theirs(&self) -> Vec<&ColumnDefinition> {
        self.pairs.iter().map(|(_, theirs)| theirs).collect()
    }

    /// The staged columns that the table stores.
    pub fn stored(&self) -> impl Iterator<Item = &Column> {
        self.pairs.iter().filter(|(_, theirs)| !theirs.generated).map(|(column, _)| column)
    }

    pub fn column_list(&self) -> String {
        self.stored().map(|column| quote_ident(&column.name)).collect::<Vec<_>>().join(", ")
    }

    pub fn has_own_type(&self, column: &Column) -> bool {
        self.in_their_type(&column.name, String::new()).is_empty()
    }

    /// `value`, which belongs to the staged column `name`, in the type that the table has for it.
    pub fn in_their_type(&self, name: &str, value: String) -> String {
        match self
            .pairs
            .iter()
            .find(|(column, theirs)| column.name == name && theirs.data_type != types::name(&column.ty))
        {
            Some((_, theirs)) => format!("CAST({value} AS {})", theirs.data_type),
            None => value,
        }
    }

    /// The staged rows in the table's types, to stand after FROM.
    pub fn staged_rows(&self) -> String {
        let names = self.pairs.iter().map(|(column, _)| (&column.name, quote_ident(&column.name)));
        let (plain, converted): (Vec<_>, Vec<_>) =
            names.map(|(name, quoted)| (quoted.clone(), self.in_their_type(name, quoted))).unzip();
        if plain == converted {
            return self.staging.clone();
        }
        let columns: Vec<_> = converted.iter().zip(plain).map(|(value, name)| format!("{value} AS {name}")).collect();
        format!("(SELECT {} FROM {})", columns.join(", "), self.staging)
    }

    /// Fails if some staged value would not come back the same from the table's type.
    pub fn check_values(&self, connection: &Connection) -> Result<()> {
        let mut pairs = self.pairs.iter();
        pairs.try_for_each(|(column, theirs)| {
            check_fit(connection, &self.staging, &column.name, &types::name(&column.ty), &theirs.data_type)
        })
    }

    /// Fails if `table`, with the staged rows in it, computes another value than the source has.
    pub fn check_generated(&self, connection: &Connection, table: &str) -> Result<()> {
        for (column, _) in self.pairs.iter().filter(|(_, theirs)| theirs.generated) {
            let name = quote_ident(&column.name);
            let columns = format!("{name}, {}", self.column_list());
            let unmatched =
                format!("SELECT {columns} FROM {} EXCEPT SELECT {columns} FROM {table}", self.staged_rows());
            if let Some(value) = first_value(connection, &name, &format!("({unmatched})"))? {
                return Err(refusals::computed_otherwise(&column.name, &value));
            }
        }
        Ok(())
    }
}

/// Fails if a value of `column`, whose type is `from`, would not come back the same from the type `to`.
pub fn check_fit(connection: &Connection, table: &str, column: &str, from: &str, to: &str) -> Result<()> {
    if from == to || to == "VARCHAR" {
        return Ok(());
    }
    let name = quote_ident(column);
    match first_value(connection, &name, &format!("{table} WHERE {}", types::changes_in(&name, from, to)))? {
        Some(value) => Err(refusals::does_not_fit(column, &value, to)),
        None => Ok(()),
    }
}

pub fn first_value(connection: &Connection, name: &str, rows: &str) -> Result<Option<String>> {
    Ok(connection
        .query_row(&format!("SELECT {} FROM {rows} LIMIT 1", digests::shown(name)), [], |row| row.get(0))
        .optional()?)
}

/// Whether a value of type `ours` means the same in a column of type `theirs`, provided that it fits.
pub fn converts(ours: &LogicalType, theirs: &str) -> bool {
    use LogicalType::*;
    let word = theirs.split('(').next().unwrap_or(theirs);
    match (ours, theirs.strip_suffix(']').and_then(|rest| rest.rsplit_once('['))) {
        (List(inner), Some((theirs, _))) => converts(inner, theirs),
        (List(_), None) | (_, Some(_)) => false,
        _ if theirs == types::name(ours) => true,
        // A timestamp's text depends on the session's zone, and a blob's is escaped.
        (TimestampTz | Bytes, _) => false,
        _ if theirs == "VARCHAR" => true,
        (Int16 | Int32 | Int64 | Float32 | Float64 | Decimal { .. }, _) => {
            word.ends_with("INT") || ["INTEGER", "UINTEGER", "DECIMAL", "FLOAT", "DOUBLE"].contains(&word)
        }
        (Date | Timestamp, _) => ["DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"].contains(&word),
        (Text, _) => ["ENUM", "JSON", "UUID"].contains(&word),
        _ => false,
    }
}
