//! The `Target` contract for files.

use std::path::Path;
use std::time::Duration;

use super::load::{Begun, FilesLoad};
use super::loader;
use super::manifest::{self, Manifest};
use super::places::{self, Places};
use crate::contract::{
    ABANDONED_DAYS, Applied, Commit, Existing, Inspection, LoadPlan, LoadSpec, Target, TargetProfile,
};
use crate::db::records::{self, SCHEMA};
use crate::db::refusals;
use crate::model::{Cancel, Error, FileFormat, Result, TargetName};

const ROW_GROUP: u64 = 122_880;

pub struct FilesTarget<'a> {
    /// An absolute path.
    pub root: &'a Path,
    /// What each writer may hold of its file.
    pub buffer_bytes: usize,
    pub cancel: Cancel,
}

impl FilesTarget<'_> {
    /// Refuses a folder that holds anything else, since a load replaces the whole folder.
    pub(super) fn published(&self, table: &TargetName) -> Result<Option<Manifest>> {
        let folder = Places::of(self.root, table).table;
        records::check_schema(&folder.file_name().unwrap_or_default().to_string_lossy())?;
        if folder.is_symlink() {
            return Err(Error::refused(format!("{} is a link, which a load would replace", folder.display()))
                .with_hint("name the folder that holds the real one"));
        }
        let manifest = Manifest::read(&folder)?;
        let is_named = |name: &String| {
            manifest.iter().any(|known| name == manifest::NAME || known.files.iter().any(|file| file.name == *name))
        };
        match places::names_in(&folder)?.into_iter().find(|name| !is_named(name)) {
            Some(name) => Err(Error::refused(format!("{} holds {name}, which decant did not write", folder.display()))
                .with_hint("move that away, or copy to another name with FROM=TO")),
            None => Ok(manifest),
        }
    }

    pub(super) fn no_sql() -> Error {
        Error::usage("a files: target runs no SQL").with_hint("name a database's connection with on")
    }
}

impl Target for FilesTarget<'_> {
    type Load<'l>
        = FilesLoad<'l>
    where
        Self: 'l;

    fn profile(&self) -> TargetProfile {
        TargetProfile { row_group: ROW_GROUP, durable: true, merges: false, publishes_in_turn: false }
    }

    fn identity(&self, table: &TargetName) -> String {
        Places::of(self.root, table).table.display().to_string()
    }

    fn inspect(&self, table: &TargetName) -> Result<Inspection> {
        Ok(Inspection {
            existing: self.published(table)?.map(|found| Existing { rows: found.rows, loaded: Some(found.decant) }),
            staged_columns: Begun::of(&Places::of(self.root, table)).map(|begun| begun.columns),
            locations: Vec::new(),
        })
    }

    fn plan(&self, spec: &LoadSpec) -> Result<LoadPlan> {
        refusals::check_no_actions(spec)?;
        loader::check_loader(&spec.loader)?;
        let LoadSpec { target, columns, files, loader, .. } = spec;
        if loader.runs_a_program() || loader.control_template.is_some() {
            let names = target.schema.iter().chain([&target.name]).chain(columns.iter().map(|column| &column.name));
            loader::check_names(self.root, names)?;
        }
        let form = match files.format {
            FileFormat::Parquet => {
                format!("Parquet, with compression {}", format!("{:?}", files.compression).to_lowercase())
            }
            FileFormat::Csv => format!("text, delimited by {:?}", files.delimiter),
        };
        let programs = loader.commands().map(|words| format!("-- program: {}", words[0])).collect();
        Ok(LoadPlan {
            reasons: vec![format!("files: {form}, in {}", self.identity(target))],
            sql: programs,
            needs_only_rows: false,
        })
    }

    fn definition(&self, _: &LoadSpec) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn execute(&self, _: &str) -> Result<()> {
        Err(FilesTarget::no_sql())
    }

    fn open(&self, spec: &LoadSpec) -> Result<FilesLoad<'_>> {
        FilesLoad::open(self, spec)
    }

    fn publish(&self, loads: &[(&FilesLoad<'_>, &Commit)]) -> Result<Vec<Applied>> {
        loads.iter().map(|(load, commit)| load.publish(commit)).collect()
    }

    fn tidy(&self) -> Result<()> {
        let (folder, limit) = (self.root.join(SCHEMA), Duration::from_hours(24 * u64::from(ABANDONED_DAYS)));
        for name in places::names_in(&folder)? {
            let places = Places { table: self.root.join(&name), own: folder.join(name) };
            for left in [places.staging(), places.next()] {
                let age = left.metadata().and_then(|left| left.modified()).map(|at| at.elapsed());
                if matches!(age, Ok(Ok(age)) if age > limit)
                    && let lock = places::lock_file(&places.own)?
                    && lock.try_lock().is_ok()
                {
                    places::remove_folder(&left)?;
                }
            }
        }
        Ok(())
    }
}
