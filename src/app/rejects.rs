//! Reject files: one for each table, with a line of JSON for each row that its last load set aside.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Store;
use crate::model::{CopyOptions, Error, Reject, Result, Step, TableReport, short_digest};

pub struct RejectFiles {
    folder: PathBuf,
    store: String,
}

impl RejectFiles {
    /// Makes the folder now if it may be needed, so that a wrong one fails before any write.
    pub fn new(options: &CopyOptions, store: &Store) -> Result<RejectFiles> {
        let folder = options.reject_dir.clone();
        if options.max_rejects > 0 && !options.dry_run {
            fs::create_dir_all(&folder).map_err(|error| {
                Error::usage(format!("can't make the folder {} for rejects: {error}", folder.display()))
            })?;
        }
        Ok(RejectFiles { folder, store: store.to_string() })
    }

    /// Once a table is published, replaces its file, or removes it if no row was rejected.
    pub fn write(&self, table: &mut TableReport) -> Result<()> {
        let plain: String =
            table.target.replace(|c: char| !c.is_alphanumeric() && c != '.', "_").chars().take(50).collect();
        let digest = short_digest(&format!("{} {}", self.store, table.target));
        let path = self.folder.join(format!("{plain}.{}.jsonl", &digest[..8]));
        let rejects = std::mem::take(&mut table.rejects);
        if rejects.is_empty() {
            // Mostly there is none to remove.
            let _ = table.has_done(Step::Publish).then(|| fs::remove_file(path));
            return Ok(());
        }
        write_lines(&path, &rejects).map_err(|error| {
            Error::database(format!("can't write {}: {error}", path.display()))
                .with_hint("the next run tries those rows again")
        })?;
        table.reject_file = Some(path);
        Ok(())
    }
}

fn write_lines(path: &Path, rejects: &[Reject]) -> io::Result<()> {
    let mut file = BufWriter::new(File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?);
    for reject in rejects {
        serde_json::to_writer(&mut file, reject)?;
        writeln!(file)?;
    }
    file.flush()
}
