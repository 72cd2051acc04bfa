//! One loader for each table, by advisory locks that end with the process.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::session::Session;
use super::sessions::Sessions;
use crate::model::{Cancel, Error, ErrorKind, Result, TableName, short_digest};

/// The server takes a moment to notice that a killed loader has gone.
const WAIT: Duration = Duration::from_secs(2);

/// One connection holds every lock. It stays in a transaction, so that a pooler keeps it on one server connection.
#[derive(Default)]
pub struct Claims(Mutex<Holder>);

#[derive(Default)]
struct Holder {
    session: Option<Session>,
    /// How many connections were lost, each with its locks.
    losses: u64,
}

pub struct Claim<'a> {
    claims: &'a Claims,
    key: String,
    losses: u64,
}

/// The key of the advisory lock for `what`.
pub fn lock_key(what: &str) -> String {
    format!("x'{}'::bigint", &short_digest(&format!("decant {what}"))[..16])
}

impl Holder {
    fn holds(&mut self, condition: &str) -> Result<bool> {
        let lost = || Error::new(ErrorKind::Passing, "the connection that held the target's table was lost");
        let result = self.session.as_mut().ok_or_else(lost)?.write(&format!("SELECT WHERE {condition}"));
        result.map(|rows| rows == 1).inspect_err(|_| (self.session, self.losses) = (None, self.losses + 1))
    }
}

impl Claims {
    pub fn try_claim(&self, sessions: &Sessions, table: &str) -> Result<Option<Claim<'_>>> {
        let (mut holder, key) = (self.0.lock(), lock_key(table));
        if holder.session.is_none() {
            holder.session = Some(sessions.begin()?);
        }
        let is_ours = holder.holds(&format!("pg_try_advisory_lock({key})"))?;
        Ok(is_ours.then(|| Claim { claims: self, key, losses: holder.losses }))
    }

    /// Hands the connection back, once every claim is dropped.
    pub fn close(&self, sessions: &Sessions) {
        if let Some(mut session) = self.0.lock().session.take()
            && session.end("ROLLBACK").is_ok()
        {
            sessions.give_back(session);
        }
    }

    pub fn claim(&self, sessions: &Sessions, table: &TableName) -> Result<Claim<'_>> {
        let started = Instant::now();
        while started.elapsed() < WAIT {
            match self.try_claim(sessions, &table.sql())? {
                Some(claim) => return Ok(claim),
                None => sessions.cancel.sleep(Cancel::POLL)?,
            }
        }
        Err(crate::db::refusals::another_loader(table))
    }
}

impl Claim<'_> {
    /// Fails if the lock was lost, as it is when the server restarts and empties unlogged staging.
    pub fn check(&self) -> Result<()> {
        let mut holder = self.claims.0.lock();
        match holder.holds("true")? && holder.losses == self.losses {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Passing, "the lock on the target's table was lost")),
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut holder = self.claims.0.lock();
        if holder.losses == self.losses {
            // If this fails the connection is closed, which releases the lock too.
            let _ = holder.holds(&format!("pg_advisory_unlock({})", self.key));
        }
    }
}
