//! Filling a table that the user defined: its columns are matched by name, and no value may change on the way in.

use duckdb::{Connection, OptionalExt};

use super::catalog::{ColumnDefinition, TableDefinition};
use super::types;
use crate::config::{Block, Templates};
use crate::contract::LoadSpec;
use crate::model::{Column, ColumnName, Error, ErrorKind, LogicalType, Result, quote_ident};

pub const TRUNCATE_TABLE: Block = Block("DUCKDB_TRUNCATE_TABLE");
const INSERT_STAGED: Block = Block("DUCKDB_INSERT_STAGED");

pub struct Refill {
    staging: String,
    /// Each staged column that the table stores, with the type that it has there.
    columns: Vec<(Column, String)>,
}

impl Refill {
    /// A block that only a refill runs, if one is edited.
    pub fn edited_block(templates: &Templates) -> Option<Block> {
        [TRUNCATE_TABLE, INSERT_STAGED].into_iter().find(|block| templates.is_edited(*block))
    }

    /// Refuses a table that lacks a column, needs one that the source lacks, or would change what a value means.
    pub fn match_columns(spec: &LoadSpec, table: &TableDefinition, staging: &str) -> Result<Refill> {
        let same = |column: &Column, theirs: &ColumnDefinition| theirs.name.eq_ignore_ascii_case(&column.name);
        let refuse = |problem: String, hint: String| {
            Err(Error::refused(format!("{} in the target {problem}", spec.target))
                .with_hint(format!("{hint}, or drop the table for decant to create it")))
        };
        let mut columns = Vec::new();
        for column in &spec.columns {
            let (name, argument) = (quote_ident(&column.name), ColumnName::as_argument(&column.name));
            match table.columns.iter().find(|theirs| same(column, theirs)) {
                None => return refuse(format!("has no column {name}"), format!("add it, use --exclude {argument}")),
                Some(theirs) if theirs.generated => {}
                Some(theirs) if converts(&column.ty, &theirs.data_type) => {
                    columns.push((column.clone(), theirs.data_type.clone()))
                }
                Some(theirs) => {
                    let problem = format!("has column {name} as {}, which can't take {}", theirs.data_type, column.ty);
                    return refuse(problem, format!("convert it with --cast {argument}=TYPE"));
                }
            }
        }
        let needs_a_value = |theirs: &&ColumnDefinition| !theirs.nullable && theirs.default.is_none();
        if let Some(unfilled) =
            table.columns.iter().filter(needs_a_value).find(|theirs| !spec.columns.iter().any(|c| same(c, theirs)))
        {
            let problem = format!("needs column {}, which the source lacks", quote_ident(&unfilled.name));
            return refuse(problem, "give it a default".to_owned());
        }
        Ok(Refill { staging: staging.to_owned(), columns })
    }

    pub fn insert_statement(&self, templates: &Templates, table: &str) -> String {
        let columns: Vec<_> = self.columns.iter().map(|(column, _)| quote_ident(&column.name)).collect();
        templates
            .render(INSERT_STAGED, &[("TABLE", table), ("COLUMNS", &columns.join(", ")), ("STAGING", &self.staging)])
    }

    /// Fails if some staged value would not come back the same from the table's type.
    pub fn check_values(&self, connection: &Connection) -> Result<()> {
        for (column, theirs) in &self.columns {
            let (name, ours) = (quote_ident(&column.name), types::name(&column.ty));
            if *theirs == ours || theirs == "VARCHAR" {
                continue;
            }
            let sql = format!(
                "SELECT left({name}::VARCHAR, 100) FROM {} WHERE TRY_CAST(TRY_CAST({name} AS {theirs}) AS {ours}) IS DISTINCT FROM {name} LIMIT 1",
                self.staging
            );
            if let Some(value) = connection.query_row(&sql, [], |row| row.get::<_, String>(0)).optional()? {
                let hint = format!(
                    "widen the column, or convert it with --cast {}=TYPE",
                    ColumnName::as_argument(&column.name)
                );
                return Err(Error::new(
                    ErrorKind::Value,
                    format!("column {name} holds {value}, which the target's {theirs} can't store"),
                )
                .with_hint(hint));
            }
        }
        Ok(())
    }
}

/// Whether a value of type `ours` means the same in a column of type `theirs`, provided that it fits.
fn converts(ours: &LogicalType, theirs: &str) -> bool {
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
