//! How a project's server is found, and the secrets that let a client in. Only their owner can read these files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{Error, Result};

const ADDRESSES: &str = "addresses.json";

/// The name of a secret's variable, and of the file that holds it where the variable isn't set.
pub struct Secret(pub &'static str, pub &'static str);

pub const TOKEN: Secret = Secret("DECANT_TOKEN", "token");
pub const SQL_PASSWORD: Secret = Secret("DECANT_SQL_PASSWORD", "sql-password");

/// Where a server listens.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Addresses {
    /// The URL of the API and the console.
    pub http: String,
    /// The one that commands on this machine use. With TLS, it is a second port, on loopback and without.
    pub local: String,
    /// The SQL port, if the target is DuckDB.
    pub sql: Option<std::net::SocketAddr>,
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::usage(format!("{}: {error}", path.display()))
}

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    openssl::rand::rand_bytes(&mut bytes).expect("the system has random numbers");
    bytes
}

/// In a time that says nothing of where they differ.
pub fn is_same_secret(given: &str, right: &str) -> bool {
    openssl::memcmp::eq(&Sha256::digest(given), &Sha256::digest(right))
}

impl Secret {
    pub fn variable(&self) -> Option<String> {
        std::env::var(self.0).ok().filter(|value| !value.is_empty())
    }

    pub fn stored(&self, folder: &Path) -> Option<String> {
        let text = fs::read_to_string(folder.join(self.1)).ok()?;
        Some(text.trim().to_owned()).filter(|secret| !secret.is_empty())
    }
}

/// The right to be a project's one server. The system ends it if the process dies.
pub struct Seat {
    pub folder: PathBuf,
    _lock: File,
}

impl Seat {
    pub fn take(folder: PathBuf) -> Result<Seat> {
        folder.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed(&folder))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(failed(&folder))?;
        let lock = File::create(folder.join("lock")).map_err(failed(&folder))?;
        // A command that looks for a server holds the lock for a moment.
        let is_free = |_| lock.try_lock().inspect_err(|_| std::thread::sleep(crate::Cancel::POLL)).is_ok();
        if !(0..5).any(is_free) {
            return Err(Error::refused("this project's server is running already"));
        }
        let _ = fs::remove_file(folder.join(ADDRESSES));
        Ok(Seat { folder, _lock: lock })
    }

    /// In one step, so that nobody reads half of it.
    fn write(&self, name: &str, text: &str) -> Result<()> {
        let (draft, path) = (self.folder.join("draft"), self.folder.join(name));
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        file.and_then(|mut file| writeln!(file, "{text}"))
            .and_then(|()| fs::rename(draft, &path))
            .map_err(failed(&path))
    }

    /// Its value, and where that comes from.
    pub fn secret(&self, secret: &Secret) -> Result<(String, String)> {
        let path = self.folder.join(secret.1);
        if let Some(value) = secret.variable() {
            // One from an earlier start would mislead.
            let _ = fs::remove_file(path);
            return Ok((value, secret.0.to_owned()));
        }
        let made = || random::<24>().iter().map(|byte| format!("{byte:02x}")).collect();
        let value = secret.stored(&self.folder).unwrap_or_else(made);
        self.write(secret.1, &value).map(|()| (value, path.display().to_string()))
    }

    pub fn announce(&self, addresses: &Addresses) -> Result<()> {
        self.write(ADDRESSES, &serde_json::to_string(addresses).expect("plain data"))
    }
}

/// Those of the server that has the seat in `folder`, if one has.
pub fn find(folder: &Path) -> Result<Option<Addresses>> {
    match File::open(folder.join("lock")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed(folder)(error)),
        Ok(lock) if lock.try_lock_shared().is_ok() => Ok(None),
        Ok(_) => {
            let addresses = fs::read(folder.join(ADDRESSES)).ok().and_then(|text| serde_json::from_slice(&text).ok());
            addresses.map(Some).ok_or_else(|| Error::busy("the project's server is starting"))
        }
    }
}
