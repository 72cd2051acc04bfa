//! Checkpoints, and clearing away what loads leave behind.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use duckdb::Connection;

use super::database::{Database, identity};
use super::staging::{DROP_TABLE, durable_name};
use super::state::State;
use super::target::DuckTarget;
use crate::config::Templates;
use crate::contract::ABANDONED_DAYS;
use crate::model::{Result, TargetName};

/// How long to wait for another checkpoint, or for a transaction that keeps ours from starting.
const CHECKPOINT_WAIT: Duration = Duration::from_secs(30);

impl DuckTarget<'_> {
    /// Stores the heavy rows so far in a row group of their own.
    pub(super) fn close_heavy_part(&self) -> Result<()> {
        self.database.change_catalog(|connection| State::new(self.database, connection).note_heavy_rows())?;
        checkpoint(&self.database.connect()?)
    }
}

pub(super) fn drop_statement(templates: &Templates, table: &str) -> String {
    templates.render_default(DROP_TABLE, &[("TABLE", table)])
}

impl Database {
    /// Drops a table's durable staging, if it has any, with its receipts.
    pub(super) fn drop_staging(
        &self,
        connection: &Connection,
        templates: &Templates,
        table: &TargetName,
    ) -> Result<()> {
        let state = State::new(self, connection);
        if state.staged(table)?.is_some() {
            connection.execute_batch(&drop_statement(templates, &self.table_sql(&durable_name(table))))?;
            state.forget_load(table)?;
        }
        Ok(())
    }

    /// Drops abandoned staging, compresses what is only in the write-ahead log, and frees the space of replaced rows.
    pub(super) fn clear_away(&self, templates: &Templates) -> Result<()> {
        let may_vacuum = self.change_catalog(|connection| {
            let Some(state) = State::existing(self, connection)? else { return Ok(false) };
            for table in state.loads_older_than(ABANDONED_DAYS)? {
                if let Some(_not_being_loaded) = self.loading.claim(identity(&table)) {
                    self.drop_staging(connection, templates, &table)?;
                }
            }
            // Joining row groups of heavy rows would need them all in memory. And in an in-memory database, a
            // checkpoint stops to compress every table.
            let is_due = self.has_merged.swap(false, Ordering::Relaxed) && (self.durable || state.is_bloated()?);
            Ok(is_due && !state.has_heavy_rows()?)
        })?;
        let connection = self.connect()?;

        let vacuum = [("max_vacuum_tasks", "100".to_owned())];
        let _vacuuming = may_vacuum.then(|| self.vacuum.hold(self, &vacuum)).transpose()?;
        let has_log = connection.query_row(
            "SELECT wal_size <> '0 bytes' FROM pragma_database_size() WHERE database_name = current_database()",
            [],
            |row| row.get(0),
        )?;
        if has_log || !self.durable && may_vacuum { checkpoint(&connection) } else { Ok(()) }
    }
}

fn checkpoint(connection: &Connection) -> Result<()> {
    let deadline = Instant::now() + CHECKPOINT_WAIT;
    loop {
        match connection.execute_batch("CHECKPOINT") {
            Err(busy) if busy.to_string().contains("other write transactions") && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return Ok(result?),
        }
    }
}
