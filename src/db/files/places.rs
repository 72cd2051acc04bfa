//! Where a table's files are, and writing them so that they survive a crash.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::records::{SCHEMA, to_json};
use crate::model::{Error, Result, TargetName, short_digest};

/// So that a name can neither leave the folder nor need quotes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const MAX_NAME_BYTES: usize = 200;

#[derive(Debug, Clone)]
pub struct Places {
    /// The folder of the published files.
    pub table: PathBuf,
    /// The folder of decant's own things for the table.
    pub own: PathBuf,
}

impl Places {
    pub fn of(root: &Path, table: &TargetName) -> Places {
        let parts = table.schema.iter().chain([&table.name]).map(|part| utf8_percent_encode(part, ESCAPED).to_string());
        let mut name = parts.collect::<Vec<_>>().join(".");
        if name.len() > MAX_NAME_BYTES {
            name = name[..MAX_NAME_BYTES].to_owned() + &short_digest(&name);
        }
        Places { table: root.join(&name), own: root.join(SCHEMA).join(name) }
    }

    pub fn staging(&self) -> PathBuf {
        self.own.join("staging")
    }

    /// The folder that is put together and then exchanged with the table's.
    pub fn next(&self) -> PathBuf {
        self.own.join("next")
    }

    /// Makes a folder that is open to just those that the table's is.
    pub fn create_like_table(&self, folder: &Path) -> Result<()> {
        fs::create_dir(folder).map_err(at(folder))?;
        let Some(table) = if_present(self.table.metadata(), &self.table)? else { return Ok(()) };
        chown(folder, None, Some(table.gid()))
            .and_then(|()| fs::set_permissions(folder, table.permissions()))
            .map_err(at(folder))
    }
}

/// For `map_err`.
pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::database(format!("{}: {error}", path.display()))
}

/// `None` if it is not there.
pub fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(at(path)),
    }
}

pub fn remove_folder(path: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(path), path).map(drop)
}

pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = if_present(fs::read_dir(folder), folder)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.map_err(at(folder))?.file_name().to_string_lossy().into_owned())).collect()
}

pub fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(at(path))
}

/// A file to lock, in a folder that is made if need be.
pub fn lock_file(folder: &Path) -> Result<File> {
    let open = || File::options().read(true).append(true).create(true).open(folder.join("lock"));
    fs::create_dir_all(folder).and_then(|()| open()).map_err(at(folder))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = if_present(fs::read(path), path)?;
    bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(|error| at(path)(error.into()))).transpose()
}

/// For a file that a crash may spoil, since it only saves work.
pub fn jot_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::write(path, to_json(value)).map_err(at(path))
}

/// The file appears whole or not at all.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let (draft, text) = (path.with_extension("draft"), serde_json::to_string_pretty(value).expect("plain data") + "\n");
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().map_err(at(path))
}
