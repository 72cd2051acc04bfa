//! `manifest.json`, which stands beside a table's files.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::places::{read_json, write_json};
use crate::contract::Loaded;
use crate::db::records::check_format;
use crate::model::{FileForm, Result};

pub const NAME: &str = "manifest.json";
pub const VERSION: i32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub manifest_version: i32,
    pub table: String,
    pub rows: u64,
    #[serde(flatten)]
    pub form: FileForm,
    pub columns: Vec<Field>,
    pub files: Vec<DataFile>,
    /// decant's own record.
    pub decant: Loaded,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub nullable: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DataFile {
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
}

impl Manifest {
    /// `None` also for another program's file of that name.
    pub fn read(folder: &Path) -> Result<Option<Manifest>> {
        #[derive(Deserialize)]
        struct Version {
            manifest_version: Option<i32>,
            decant: Option<serde::de::IgnoredAny>,
        }
        match read_json(&folder.join(NAME))? {
            Some(Version { manifest_version, decant: Some(_) }) => {
                check_format(manifest_version, VERSION).and_then(|()| read_json(&folder.join(NAME)))
            }
            _ => Ok(None),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        write_json(&folder.join(NAME), self)
    }
}
