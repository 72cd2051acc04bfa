//! Finding the staged rows that a table would refuse.
//!
//! DuckDB ends a transaction at its first error, so arrays can't be tried and halved. But it has no triggers, so each
//! thing that can refuse a row is in the catalog, and is asked about here in turn.

use duckdb::Connection;

use super::catalog::{self, ColumnDefinition, Index};
use super::digests;
use super::staging::Staging;
use super::types;
use crate::contract::{LoadSpec, Method};
use crate::db::refusals;
use crate::model::{Column, Error, ErrorKind, Reject, Result, TargetName, quote_ident};

/// Whether publishing failed on some row's values.
pub fn is_about_data(error: &Error) -> bool {
    error.kind() == ErrorKind::Value || error.to_string().to_lowercase().contains("constraint")
}

/// A copy of the staged rows, from which the bad ones are removed. It lasts as long as its connection.
pub fn screened_name(staging: &Staging) -> String {
    format!("temp.main.decant_screened_{}", crate::model::short_digest(&staging.sql))
}

pub struct Screen<'a> {
    pub connection: &'a Connection,
    pub spec: &'a LoadSpec,
    pub staging: &'a Staging<'a>,
    /// The table's columns, if it stays.
    pub columns: Option<Vec<&'a ColumnDefinition>>,
    pub rejects: Vec<Reject>,
}

impl Screen<'_> {
    /// Fails if the table refuses more rows than the spec allows. The rows that are to be removed must be gone.
    pub fn run(mut self, unique: &[Index]) -> Result<Vec<Reject>> {
        let (spec, screened) = (self.spec, screened_name(self.staging));
        // Numbered in the key's order, so that which of two rows is refused never depends on arrival.
        let order = quoted(&spec.identifying_columns(), "").join(", ");
        let numbered =
            format!("SELECT row_number() OVER (ORDER BY {order}) AS _decant_row, * FROM {}", self.staging.sql);
        self.connection.execute_batch(&format!("CREATE TEMPORARY TABLE {screened} AS {numbered}"))?;
        for (column, theirs) in spec.columns.iter().zip(self.columns.clone().unwrap_or_default()) {
            let (name, ours) = (quote_ident(&column.name), types::name(&column.ty));
            if theirs.data_type != ours && theirs.data_type != "VARCHAR" {
                let rows = format!("{screened} WHERE {}", types::changes_in(&name, &ours, &theirs.data_type));
                self.reject(&rows, &digests::shown(&name), |value| {
                    refusals::does_not_fit(&column.name, value, &theirs.data_type)
                })?;
            }
        }
        let constraints =
            if self.columns.is_some() { catalog::constraints(self.connection, &spec.target)? } else { Vec::new() };
        let is_staged = |name: &String| spec.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        let mut keys: Vec<_> = unique
            .iter()
            .map(|index| (format!("unique index {}", quote_ident(&index.name)), index.columns(spec)))
            .collect();
        for constraint in constraints.into_iter().filter(|constraint| constraint.columns.iter().all(is_staged)) {
            let (names, own) = (quoted(&constraint.columns, "").join(", "), quoted(&constraint.columns, "s."));
            let condition = match (&*constraint.kind, &constraint.expression, &constraint.refers_to) {
                ("NOT NULL", ..) => format!("{names} IS NULL"),
                ("CHECK", Some(expression), _) => format!("NOT ({expression})"),
                // DuckDB itself decides whether a row may refer to another of the same load.
                ("FOREIGN KEY", _, Some((table, _))) if table.eq_ignore_ascii_case(&spec.target.name) => continue,
                ("FOREIGN KEY", _, Some((table, columns))) => {
                    let table = self
                        .staging
                        .target
                        .database
                        .table_sql(&TargetName { name: table.clone(), ..spec.target.clone() });
                    format!(
                        "{} AND NOT EXISTS (FROM {table} AS t WHERE {})",
                        none_null(&own),
                        equal(&own, &quoted(columns, "t."))
                    )
                }
                _ => {
                    keys.push((constraint.text, constraint.columns));
                    continue;
                }
            };
            self.reject_where(&condition, &format!("column {names} violates {}", constraint.text))?;
        }
        keys.retain(|(_, columns)| !columns.is_empty());
        // A rejected update leaves the old row, whose values another staged row may have meant to take.
        while keys.iter().map(|(what, columns)| self.reject_repeats(what, columns)).sum::<Result<usize>>()? > 0 {}
        Ok(self.rejects)
    }

    fn reject_repeats(&mut self, what: &str, columns: &[String]) -> Result<usize> {
        let (spec, own, names) = (self.spec, quoted(columns, "s."), quoted(columns, "").join(", "));
        let mut repeats = format!(
            "_decant_row > (SELECT min(_decant_row) FROM {} AS t WHERE {})",
            self.typed(),
            equal(&own, &quoted(columns, "t."))
        );
        if self.columns.is_some() && spec.method != Method::InsertUnseen {
            let is_replaced = match spec.method {
                Method::Upsert { .. } => format!(
                    "EXISTS (FROM {} AS u WHERE {})",
                    self.typed(),
                    equal(&quoted(&spec.key, "u."), &quoted(&spec.key, "t."))
                ),
                _ => "false".to_owned(),
            };
            let table = self.staging.target.database.table_sql(&spec.target);
            repeats += &format!(
                " OR EXISTS (FROM {table} AS t WHERE {} AND NOT {is_replaced})",
                equal(&own, &quoted(columns, "t."))
            );
        }
        self.reject_where(&repeats, &format!("column {names} repeats a value, which violates {what}"))
    }

    /// The rows that are left, in the table's types.
    fn typed(&self) -> String {
        let types = self
            .columns
            .iter()
            .flatten()
            .map(|theirs| format!("::{}", theirs.data_type))
            .chain(std::iter::repeat(String::new()));
        let each = |(column, ty): (&Column, String)| format!(", {0}{ty} AS {0}", quote_ident(&column.name));
        format!(
            "(SELECT _decant_row{} FROM {})",
            self.spec.columns.iter().zip(types).map(each).collect::<String>(),
            screened_name(self.staging)
        )
    }

    fn reject_where(&mut self, condition: &str, reason: &str) -> Result<usize> {
        let (spec, table) = (self.spec, self.staging.target.database.table_sql(&self.spec.target));
        let is_written = match spec.method {
            Method::InsertMissing => format!(
                "NOT EXISTS (FROM {table} AS t WHERE {})",
                equal(&quoted(&spec.key, "s."), &quoted(&spec.key, "t."))
            ),
            _ => "true".to_owned(),
        };
        let bad = format!("SELECT _decant_row FROM {} AS s WHERE ({condition}) AND {is_written}", self.typed());
        let rows = format!("{} WHERE _decant_row IN ({bad})", screened_name(self.staging));
        self.reject(&rows, "''", |_| Error::new(ErrorKind::Value, reason))
    }

    /// Sets `rows` aside, each for the cause that follows from its `value`. Returns how many they are.
    fn reject(&mut self, rows: &str, value: &str, cause: impl Fn(&str) -> Error) -> Result<usize> {
        let (spec, key) = (self.spec, self.spec.identifying_columns());
        let in_key = key.iter().filter_map(|name| spec.columns.iter().find(|column| column.name == *name));
        let id = digests::digest(in_key.map(|column| digests::canonical(&quote_ident(&column.name), &column.ty)));
        let shown = quoted(&key, "").into_iter().map(|name| digests::shown(&name));
        let values = spec.columns.iter().map(|column| format!("{}::VARCHAR", quote_ident(&column.name)));
        let list: Vec<_> = [id, value.to_owned()].into_iter().chain(shown).chain(values).collect();
        let sql = format!("SELECT {} FROM {rows} ORDER BY _decant_row LIMIT {}", list.join(", "), spec.max_rejects + 1);
        let mut statement = self.connection.prepare(&sql)?;
        for texts in statement.query_map([], |row| {
            (0..list.len()).map(|index| row.get(index)).collect::<Result<Vec<Option<String>>, _>>()
        })? {
            let mut texts = texts?;
            let row = spec.columns.iter().map(|column| column.name.clone()).zip(texts.split_off(2 + key.len()));
            let texts: Vec<_> = texts.into_iter().map(Option::unwrap_or_default).collect();
            self.rejects.push(Reject::new(texts[0].clone().try_into()?, &key, &texts[2..], row, &cause(&texts[1])));
        }
        Reject::check_limit(&self.rejects, spec.max_rejects)?;
        Ok(self.connection.execute(&format!("DELETE FROM {rows}"), [])?)
    }
}

fn quoted(names: &[String], prefix: &str) -> Vec<String> {
    names.iter().map(|name| format!("{prefix}{}", quote_ident(name))).collect()
}

fn equal(left: &[String], right: &[String]) -> String {
    left.iter().zip(right).map(|(left, right)| format!("{left} = {right}")).collect::<Vec<_>>().join(" AND ")
}

fn none_null(values: &[String]) -> String {
    values.iter().map(|value| format!("{value} IS NOT NULL")).collect::<Vec<_>>().join(" AND ")
}
