//! The `Console` contract for files, which keeps notes and runs no SQL.

use std::path::PathBuf;

use super::manifest::Manifest;
use super::places::{self, Places, at};
use super::target::FilesTarget;
use crate::contract::{Console, Loaded, Notes, Target};
use crate::db::records::SCHEMA;
use crate::model::{Cancel, Result, TargetName, Value};

pub struct FilesConsole(pub PathBuf);

impl FilesConsole {
    fn target(&self) -> FilesTarget<'_> {
        FilesTarget { root: &self.0, buffer_bytes: 0, cancel: Cancel::default() }
    }

    /// No table's folder has a name with a space.
    fn folder(&self) -> PathBuf {
        self.0.join(SCHEMA).join("task notes")
    }
}

impl Console for FilesConsole {
    fn execute(&self, _: &str, _: Option<(&str, &str)>) -> Result<()> {
        Err(FilesTarget::no_sql())
    }

    fn value(&self, _: &str) -> Result<Value> {
        Err(FilesTarget::no_sql())
    }

    fn version(&self) -> Result<String> {
        places::names_in(&self.0).map(|_| "a folder".to_owned())
    }

    fn notes(&self) -> Result<Notes> {
        Ok(places::read_json(&self.folder().join("1.json"))?.unwrap_or_default())
    }

    fn set_note(&self, key: &str, value: Option<&str>) -> Result<()> {
        let lock = places::lock_file(&self.folder())?;
        lock.lock().map_err(at(&self.folder()))?;
        let mut notes = self.notes()?;
        notes.remove(key);
        notes.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        places::write_json(&self.folder().join("1.json"), &notes)
    }

    fn record(&self, table: &TargetName) -> Result<Option<Loaded>> {
        Ok(Manifest::read(&Places::of(&self.0, table).table)?.map(|manifest| manifest.decant))
    }

    /// Every load of files reads every row.
    fn forget_mark(&self, _: &TargetName) -> Result<()> {
        Ok(())
    }

    fn default_schema(&self) -> Result<String> {
        Ok(String::new())
    }

    fn table_sql(&self, _: &TargetName) -> Result<String> {
        Err(FilesTarget::no_sql())
    }

    fn drop_tables(&self, tables: &[TargetName]) -> Result<()> {
        tables.iter().try_for_each(|table| {
            self.target().published(table)?;
            places::remove_folder(&Places::of(&self.0, table).table)
        })
    }

    fn tidy(&self) -> Result<()> {
        self.target().tidy()
    }
}
