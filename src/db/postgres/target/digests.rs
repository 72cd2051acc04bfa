//! The target's side of a comparison.

use super::mapping::{Mapping, text_settings};
use super::session::Session;
use super::sessions::Sessions;
use crate::contract::Comparison;
use crate::db::postgres::digests::{Rows, SqlDigests};
use crate::model::{Result, TableName, quote_ident};

pub struct TableRows<'a> {
    sessions: &'a Sessions,
    table: String,
    settings: String,
}

pub fn of_table<'a>(
    sessions: &'a Sessions,
    table: &TableName,
    mapping: &Mapping,
    comparison: &Comparison,
) -> SqlDigests<TableRows<'a>> {
    let rows = TableRows { sessions, table: table.sql(), settings: text_settings(&comparison.columns) };
    SqlDigests::new(rows, comparison, |names| mapping.digest(names), |name| quote_ident(name))
}

impl Rows for TableRows<'_> {
    fn parts(&self, columns: &str) -> (Vec<String>, usize) {
        (vec![self.select(columns, "true".to_owned())], 1)
    }

    fn select(&self, columns: &str, condition: String) -> String {
        format!("SELECT {columns} FROM {} WHERE {condition}", self.table)
    }

    fn with_session<T>(&self, mut work: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        self.sessions.transaction(|session| session.execute(&self.settings).and_then(|()| work(session)))
    }
}
