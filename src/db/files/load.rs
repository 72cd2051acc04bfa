//! The `Load` contract for files. Each chunk is a file, and its receipt another that is written after it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use super::loader::Delivery;
use super::manifest::{self, DataFile, Field, Manifest};
use super::places::{self, Places, at, jot_json, read_json};
use super::target::FilesTarget;
use super::{delimited, parquet};
use crate::contract::{Applied, ChunkSink, ChunkStream, Commit, Load, LoadSpec, Loaded, Mark};
use crate::db::refusals;
use crate::model::{Column, CopyOptions, FileForm, FileFormat, Receipt, Result, Step};

/// What a staging folder holds.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Begun {
    resume_as: Option<String>,
    form: FileForm,
    pub columns: Vec<Column>,
}

impl Begun {
    /// One that can't be read is as good as none.
    pub fn of(places: &Places) -> Option<Begun> {
        read_json(&places.staging().join("load.json")).ok()?
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Staged {
    receipt: Receipt,
    bytes: u64,
}

pub struct FilesLoad<'a> {
    target: &'a FilesTarget<'a>,
    spec: LoadSpec,
    places: Places,
    chunks: Mutex<BTreeMap<u32, Staged>>,
    is_resumed: bool,
    /// A small table has no staging: its files are written where they are published from.
    is_direct: bool,
    lock: File,
}

impl<'a> FilesLoad<'a> {
    pub(super) fn open(target: &'a FilesTarget<'a>, spec: &LoadSpec) -> Result<FilesLoad<'a>> {
        let places = Places::of(target.root, &spec.target);
        let (lock, staging) = (places::lock_file(&places.own)?, places.staging());
        lock.try_lock().map_err(|_| refusals::another_loader(&spec.target))?;
        let begun =
            Begun { resume_as: spec.resume_as.clone(), form: spec.files.clone(), columns: spec.columns.clone() };
        let last = Begun::of(&places);
        let is_direct = spec.is_small && last.is_none() && !spec.keep_staging && !spec.loader.runs_a_program();
        let is_resumed = last.is_some_and(|last| (&last.resume_as, &last.form) == (&begun.resume_as, &begun.form));
        let (spec, chunks) = (spec.clone(), Mutex::default());
        let load = FilesLoad { target, spec, places, chunks, is_resumed, is_direct, lock };
        if !is_resumed {
            load.clear()?;
            load.places.create_like_table(&load.folder())?;
        }
        if is_direct {
            return Ok(load);
        } else if !is_resumed {
            jot_json(&staging.join("load.json"), &begun)?;
        }
        for name in places::names_in(&staging)?.iter().filter(|name| name.ends_with(".receipt")) {
            let is_whole = |staged: &Staged| {
                fs::metadata(load.chunk(staged.receipt.chunk.id)).is_ok_and(|file| file.len() == staged.bytes)
            };
            let staged = read_json(&staging.join(name)).ok().flatten().filter(is_whole);
            load.chunks.lock().extend(staged.map(|staged| (staged.receipt.chunk.id, staged)));
        }
        Ok(load)
    }

    /// Where its chunks are.
    fn folder(&self) -> PathBuf {
        if self.is_direct { self.places.next() } else { self.places.staging() }
    }

    /// It has no extension, so that a search for the table's files doesn't find it.
    fn chunk(&self, id: u32) -> PathBuf {
        self.folder().join(id.to_string())
    }

    fn clear(&self) -> Result<()> {
        let begun = self.places.staging().join("load.json");
        places::if_present(fs::remove_file(&begun), &begun)?;
        places::remove_folder(&self.places.next()).and(places::remove_folder(&self.places.staging()))
    }

    /// Returns its size.
    fn write(&self, path: &Path, mut batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<u64> {
        let LoadSpec { columns, files: form, .. } = &self.spec;
        let (mut file, mut text) = (File::create_new(path).map_err(at(path))?, String::new());
        match form.format {
            FileFormat::Parquet => {
                parquet::write(&mut file, columns, (form.compression, self.target.buffer_bytes), batches)?
            }
            FileFormat::Csv => batches.try_for_each(|batch| {
                text.clear();
                delimited::encode(&mut text, &batch?, columns, form)?;
                file.write_all(text.as_bytes()).map_err(at(path))
            })?,
        }
        file.sync_all().and_then(|()| file.metadata()).map(|file| file.len()).map_err(at(path))
    }

    /// Staging keeps its own links to the files, for a loader that fails.
    pub(super) fn publish(&self, commit: &Commit) -> Result<Applied> {
        let (spec, next, table) = (&self.spec, self.places.next(), &self.places.table);
        if !self.is_direct {
            places::remove_folder(&next)?;
            self.places.create_like_table(&next)?;
        }
        let name = |number: usize| format!("part-{number:05}.{:?}", spec.files.format).to_lowercase();
        let mut files = Vec::new();
        for (id, Staged { receipt, bytes }) in self.chunks.lock().iter() {
            if receipt.rows > 0 {
                fs::hard_link(self.chunk(*id), next.join(name(files.len()))).map_err(at(&next))?;
                files.push(DataFile { name: name(files.len()), rows: receipt.rows, bytes: *bytes });
            }
            if self.is_direct {
                fs::remove_file(self.chunk(*id)).map_err(at(&next))?;
            }
        }
        if files.is_empty() {
            // Readers still need the schema, and a loader something to load.
            files.push(DataFile {
                name: name(0),
                rows: 0,
                bytes: self.write(&next.join(name(0)), std::iter::empty())?,
            });
        }
        let applied = Applied { inserted: files.iter().map(|file| file.rows).sum(), ..Applied::default() };
        commit.check_rows(applied.inserted, &applied)?;
        let field = |column: &Column| Field {
            name: column.name.clone(),
            ty: column.ty.to_string(),
            nullable: column.may_be_null(),
        };
        // Whoever gets the files gets the manifest, and the filter is none of their business.
        let loaded = Loaded::after(spec, commit, &applied, applied.inserted);
        let mark = Mark { selection: CopyOptions::default().selection(), ..loaded.mark };
        let manifest = Manifest {
            manifest_version: manifest::VERSION,
            table: spec.target.to_string(),
            rows: applied.inserted,
            form: spec.files.clone(),
            columns: spec.columns.iter().map(field).collect(),
            files,
            decant: Loaded { mark, ..loaded },
        };
        manifest.write(&next)?;
        places::sync_folder(&next)?;
        // The old folder is about to be deleted, so look again at what it holds.
        self.target.published(&spec.target)?;
        let flags = if table.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, &next, CWD, table, flags).map_err(|error| {
            at(table)(error.into()).with_hint("the folder must be on a file system that can exchange two folders")
        })?;
        places::sync_folder(self.target.root)?;
        Ok(applied)
    }
}

impl ChunkSink for FilesLoad<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        let (id, mut rows) = (stream.chunk().id, 0);
        // A file of this name may be published, by another link.
        self.drop_chunks(&[id])?;
        let batches = std::iter::from_fn(|| stream.next_batch().transpose());
        let batches = batches.inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows) as u64);
        let bytes = self.write(&self.chunk(id), batches)?;
        let staged = Staged { receipt: stream.receipt(rows)?, bytes };
        if !self.is_direct {
            jot_json(&self.chunk(id).with_extension("receipt"), &staged)?;
        }
        self.chunks.lock().insert(id, staged);
        Ok(())
    }
}

impl Load for FilesLoad<'_> {
    fn receipts(&self) -> Result<Vec<Receipt>> {
        Ok(self.chunks.lock().values().map(|staged| staged.receipt.clone()).collect())
    }

    fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    fn drop_chunks(&self, ids: &[u32]) -> Result<()> {
        self.chunks.lock().retain(|id, _| !ids.contains(id));
        let mut paths = ids.iter().flat_map(|id| [self.chunk(*id).with_extension("receipt"), self.chunk(*id)]);
        paths.try_for_each(|path| places::if_present(fs::remove_file(&path), &path).map(drop))
    }

    fn discard(self) -> Result<()> {
        if self.places.table.exists() { self.clear() } else { places::remove_folder(&self.places.own) }
    }

    fn complete(&self, step: Step) -> Result<bool> {
        let FilesLoad { spec, places, lock, .. } = self;
        let Some(manifest) = (step == Step::Loader).then(|| Manifest::read(&places.table)).transpose()?.flatten()
        else {
            return Ok(false);
        };
        places::remove_folder(&places.next())?;
        let has_run = Delivery { loader: &spec.loader, table: &spec.target, places, manifest: &manifest, lock }
            .run(&self.target.cancel)?;
        if spec.keep_staging { Ok(has_run) } else { self.clear().map(|()| has_run) }
    }
}

impl Drop for FilesLoad<'_> {
    fn drop(&mut self) {
        // What a loader left running on purpose is no obstacle to the next load.
        let _ = self.lock.unlock();
    }
}
