//! The memory of a database that is being served.

use std::path::Path;

use super::database::Database;
use crate::model::{Error, Result, quote_literal};

impl Database {
    /// DuckDB's own default, which is 80% of what the machine or its control group has.
    pub fn default_memory_limit(&self) -> Result<u64> {
        let limit: String =
            self.connect()?.query_row("SELECT current_setting('memory_limit')", [], |row| row.get(0))?;
        limit.parse().map(|limit: bytesize::ByteSize| limit.as_u64()).map_err(Error::database)
    }

    /// Holds its tables, loads and queries to `bytes` together. What is beyond that goes to files in `folder`.
    pub fn limit_memory(&self, bytes: u64, folder: &Path) -> Result<()> {
        self.memory_limit.fix();
        let folder = quote_literal(&folder.to_string_lossy());
        let sql = format!("SET GLOBAL temp_directory = {folder}; SET GLOBAL memory_limit = '{bytes}B'");
        Ok(self.connect()?.execute_batch(&sql)?)
    }

    /// Without it, what doesn't fit the limit fails. It can't be turned off while anything is spilled.
    pub fn allow_spilling(&self, is_allowed: bool) -> Result<()> {
        let size = if is_allowed { "1000TB" } else { "0B" };
        Ok(self.connect()?.execute_batch(&format!("SET GLOBAL max_temp_directory_size = '{size}'"))?)
    }

    /// The room that its tables and indexes take, in memory or spilled.
    pub fn stored_bytes(&self) -> Result<u64> {
        let sql = "SELECT coalesce(sum(memory_usage_bytes + temporary_storage_bytes), 0)::UBIGINT \
                   FROM duckdb_memory() \
                   WHERE tag IN ('BASE_TABLE', 'IN_MEMORY_TABLE', 'OVERFLOW_STRINGS', 'ART_INDEX')";
        Ok(self.connect()?.query_row(sql, [], |row| row.get(0))?)
    }
}
