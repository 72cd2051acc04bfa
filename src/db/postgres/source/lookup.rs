//! Questions about the source's catalog that need no snapshot.

use super::connect::Server;
use super::session::Session;
use super::tables;
use crate::model::{Cancel, CopyOptions, Result, TableName, TargetName};

pub struct Catalog(Session);

#[derive(Debug, Clone)]
pub struct ForeignKey {
    pub table: TableName,
    pub columns: Vec<String>,
    pub references: TableName,
}

impl Catalog {
    pub fn connect(server: &Server, cancel: &Cancel) -> Result<Catalog> {
        Session::connect(server, CopyOptions::default().stall_timeout, cancel).map(Catalog)
    }

    fn read<T>(&mut self, ask: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.0.begin("")?;
        let answer = ask(&mut self.0);
        self.0.end("ROLLBACK").and(answer)
    }

    /// The tables that these names and globs mean, each with its name in a target. None means every table.
    pub fn tables(&mut self, typed: &[String]) -> Result<Vec<(TableName, TargetName)>> {
        let options = CopyOptions { tables: typed.to_vec(), ..CopyOptions::default() };
        let resolved = self.read(|session| tables::resolve_each(session, &[&options]))?;
        Ok(resolved.into_iter().flatten().map(|(relation, target)| (relation.name, target)).collect())
    }

    pub fn foreign_keys(&mut self) -> Result<Vec<ForeignKey>> {
        let rows = self.read(|session| session.query(include_str!("sql/foreign_keys.sql"), &[]))?;
        let keys = rows.iter().map(|row| ForeignKey {
            table: TableName { schema: row.get(0), name: row.get(1) },
            references: TableName { schema: row.get(2), name: row.get(3) },
            columns: row.get(4),
        });
        Ok(keys.collect())
    }

    /// The tables that have a primary key.
    pub fn keyed_tables(&mut self) -> Result<Vec<TableName>> {
        let sql = "SELECT nspname::text, relname::text FROM pg_index JOIN pg_class c ON c.oid = indrelid \
                   JOIN pg_namespace n ON n.oid = relnamespace WHERE indisprimary";
        let rows = self.read(|session| session.query(sql, &[]))?;
        Ok(rows.iter().map(|row| TableName { schema: row.get(0), name: row.get(1) }).collect())
    }
}
