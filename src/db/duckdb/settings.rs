//! Database-wide settings that hold only while a load needs them.

use duckdb::Connection;
use parking_lot::Mutex;

use super::database::Database;
use crate::model::{Result, quote_literal};

/// Set by its first holder, and put back as it was by its last.
#[derive(Default)]
pub struct Override(Mutex<Holders>);

#[derive(Default)]
struct Holders {
    count: usize,
    /// The connection that set it, and the statements that put it back.
    restore: Option<(Connection, String)>,
}

pub struct Held<'a>(&'a Override);

impl Override {
    pub fn hold(&self, database: &Database, settings: &[(&str, String)]) -> Result<Held<'_>> {
        let mut holders = self.0.lock();
        if holders.count == 0 {
            let connection = database.connect()?;
            let set = |name: &str, value: &str| format!("SET GLOBAL {name} = {};", quote_literal(value));
            let mut restore = String::new();
            for (name, value) in settings {
                let sql = format!("SELECT current_setting('{name}')::VARCHAR");
                restore += &set(name, &connection.query_row(&sql, [], |row| row.get::<_, String>(0))?);
                connection.execute_batch(&set(name, value))?;
            }
            holders.restore = Some((connection, restore));
        }
        holders.count += 1;
        Ok(Held(self))
    }
}

impl Database {
    pub(super) fn without_thread_pool(&self) -> Result<Held<'_>> {
        self.no_thread_pool.hold(self, &[("threads", "1".to_owned())])
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut holders = self.0.0.lock();
        holders.count -= 1;
        if holders.count == 0
            && let Some((connection, restore)) = holders.restore.take()
        {
            // This fails only in a database that is already out of order.
            let _ = connection.execute_batch(&restore);
        }
    }
}

/// A file's memory limit, which is the sum of what the loads under way may use. A user's SQL lifts it.
#[derive(Default)]
pub struct MemoryLimit(Mutex<Shares>);

#[derive(Default)]
struct Shares {
    bytes: u64,
    unlimited: usize,
    /// The limit in force, unless it is the one that the database had before.
    applied: Option<u64>,
    before: Option<String>,
    is_fixed: bool,
}

impl MemoryLimit {
    /// From now on, loads leave the limit alone.
    pub fn fix(&self) {
        self.0.lock().is_fixed = true;
    }
}

/// One holder's part of the limit. `None` asks for no limit.
pub struct Share<'a> {
    database: &'a Database,
    bytes: Mutex<Option<u64>>,
}

impl<'a> Share<'a> {
    pub fn take(database: &'a Database, bytes: Option<u64>) -> Result<Share<'a>> {
        let share = Share { database, bytes: Mutex::new(Some(0)) };
        share.resize(bytes).map(|()| share)
    }

    pub fn resize(&self, bytes: Option<u64>) -> Result<()> {
        let (mut shares, old) =
            (self.database.memory_limit.0.lock(), std::mem::replace(&mut *self.bytes.lock(), bytes));
        shares.bytes = shares.bytes + bytes.unwrap_or(0) - old.unwrap_or(0);
        shares.unlimited = shares.unlimited + usize::from(bytes.is_none()) - usize::from(old.is_none());
        let wanted = Some(shares.bytes).filter(|bytes| *bytes > 0 && shares.unlimited == 0 && self.database.durable);
        if wanted != shares.applied && !shares.is_fixed {
            let connection = self.database.connect()?;
            if shares.applied.is_none() {
                shares.before = connection.query_row("SELECT current_setting('memory_limit')", [], |row| row.get(0))?;
            }
            let limit = wanted.map(|bytes| format!("{bytes}B")).or(shares.before.clone()).unwrap_or_default();
            connection.execute_batch(&format!("SET GLOBAL memory_limit = {}", quote_literal(&limit)))?;
            shares.applied = wanted;
        }
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        // A limit that can't be lowered yet stays as it is.
        let _ = self.resize(Some(0));
    }
}
