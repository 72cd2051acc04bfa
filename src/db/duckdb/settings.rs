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
