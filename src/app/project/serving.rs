//! What a server needs of a project, beyond running it.

use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::assemble::{Assembly, Plan};
use super::{Project, records_folder};
use crate::app::store::Kind;
use crate::config::Config;
use crate::db::duckdb::Database;
use crate::model::{Cancel, Error, ErrorKind, Result, quote_literal};

const LOG_TAIL_BYTES: u64 = 256 << 10;
/// A guess at a value's size, with DuckDB's overhead, for a source that has no size of its own.
const BYTES_PER_VALUE: f64 = 20.0 * 1.3;

impl Project {
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Where its server keeps its address, its secrets and what spills.
    pub(crate) fn server_folder(&self) -> PathBuf {
        records_folder(&self.config.path).join("server")
    }

    /// The file as it is now, with the DuckDB stores that are open.
    pub(crate) fn reopen(&self) -> Result<Project> {
        let config = Config::load(&self.config.path)?;
        let target = |config: &Config| config.connections.get("target").map(|target| target.url.clone());
        if config.server != self.config.server || target(&config) != target(&self.config) {
            return Err(Error::usage("a change to [server] or to the target takes a restart of the server"));
        }
        let project =
            Project { config, stores: self.stores.embedded(), history: OnceLock::new(), opened_at: self.opened_at };
        project.check_plans().map(|()| project)
    }

    /// Refuses mistakes that show only when the plans are put together. A database that is down is none.
    pub(crate) fn check_plans(&self) -> Result<()> {
        self.with_databases(true, |databases| {
            let mut errors = self.config.plans.keys().filter_map(|name| Plan::assemble(databases, name).err());
            errors.find(|error| error.kind() == ErrorKind::Usage).map_or(Ok(()), Err)
        })
    }

    /// The target, if it is DuckDB, and whether it is in memory.
    pub(crate) fn served_database(&self) -> Result<Option<(Arc<Database>, bool)>> {
        let store = self.config.connections.contains_key("target").then(|| self.store("target")).transpose()?;
        match store.as_deref().map(|store| (&store.kind, store.is_in_memory())) {
            Some((Kind::DuckDb(embedded), is_in_memory)) => {
                Ok(Some((embedded.database(false, &Cancel::default())?, is_in_memory)))
            }
            _ => Ok(None),
        }
    }

    /// The size of the tables that are copied to the target, as their sources' catalogs have it.
    pub(crate) fn estimate_size(&self) -> Result<u64> {
        self.with_databases(true, |databases| {
            let (assembly, mut bytes) = (Assembly::new(databases, self.config.plan("default")?)?, 0.0);
            for task in assembly.tasks.iter().filter(|task| task.written.target() == "target") {
                let Some((table, _)) = &task.table else { continue };
                // The functions for sizes and partitions would wait for a table's lock.
                let sql = format!(
                    "WITH RECURSIVE tree(id) AS (SELECT to_regclass({})::oid \
                       UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id) \
                     SELECT sum(CASE WHEN relpages > 0 THEN relpages * 8192.0 \
                       ELSE greatest(reltuples, 0) * relnatts * {BYTES_PER_VALUE} END) \
                     FROM pg_class WHERE relkind <> 'p' AND oid IN \
                       (SELECT unnest(ARRAY[oid, reltoastrelid]) FROM pg_class JOIN tree ON oid = id)",
                    quote_literal(&table.sql())
                );
                let size = databases.on(task.written.source(), |console| console.value(&sql))?;
                bytes += size.text().parse().unwrap_or(0.0);
            }
            Ok(bytes as u64)
        })
    }

    /// The names of a run's logs.
    pub(crate) fn logs(&self, process_id: u64) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.records()?.log_folder(process_id)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    /// The end of one of those [`logs`](Self::logs).
    pub(crate) fn log(&self, process_id: u64, name: &str) -> Result<Option<String>> {
        let folder = self.records()?.log_folder(process_id);
        let read = |name: String| {
            let (mut file, mut tail) = (fs::File::open(folder.join(name))?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
            file.take(LOG_TAIL_BYTES).read_to_end(&mut tail).map(|_| String::from_utf8_lossy(&tail).into_owned())
        };
        let found = self.logs(process_id)?.into_iter().find(|log| log == name);
        found.map(read).transpose().map_err(|error| Error::database(format!("can't read {name}: {error}")))
    }
}
