//! The target's connections. All work is done in transactions, which is what a pooler needs.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_postgres::error::SqlState;

use super::error::has_state;
use super::session::Session;
use crate::db::postgres::Server;
use crate::model::{Cancel, Error, ErrorKind, Result};

/// The longest wait for a lock that no reader queues behind.
const LOCK_WAIT: &str = "SET LOCAL lock_timeout = '60s'";
/// The longest that a reader queues behind a request of ours.
pub const BRIEF_LOCK_WAIT: &str = "SET LOCAL lock_timeout = '100ms'";
/// How long to keep asking for an exclusive lock, where there is no other way.
pub const LONG_PATIENCE: Duration = Duration::from_secs(60);
/// So that the server stops a long statement of a killed run. Not every platform has it.
const WATCH_CLIENT: &str = "SET LOCAL client_connection_check_interval = '500ms'";

/// The connections to one database that nothing is using.
#[derive(Default)]
pub struct Idle {
    sessions: Mutex<Vec<Session>>,
    /// What each transaction starts with, once the server has been asked what it knows.
    setup: OnceLock<String>,
}

impl Idle {
    pub fn close(&self) {
        self.sessions.lock().clear();
    }
}

#[derive(Clone)]
pub struct Sessions {
    pub server: Server,
    pub stall_timeout: Duration,
    pub cancel: Cancel,
    pub idle: Arc<Idle>,
}

impl Sessions {
    /// Connections that a cancellation doesn't stop, for putting things back.
    pub fn despite_cancel(&self) -> Sessions {
        Sessions { cancel: Cancel::default(), ..self.clone() }
    }

    /// A connection on which `first` has run. The server may have closed an idle one.
    pub fn take(&self, first: impl Fn(&mut Session) -> Result<()>) -> Result<Session> {
        let idle = self.idle.sessions.lock().pop();
        if let Some(mut session) = idle {
            session.reassign(self.stall_timeout, &self.cancel);
            if first(&mut session).is_ok() {
                return Ok(session);
            }
        }
        let mut session = Session::connect(&self.server, self.stall_timeout, &self.cancel)?;
        first(&mut session).map(|()| session)
    }

    /// `session` must be outside a transaction.
    pub fn give_back(&self, session: Session) {
        self.idle.sessions.lock().push(session);
    }

    /// A connection in a new transaction.
    pub fn begin(&self) -> Result<Session> {
        self.take(|session| {
            if self.idle.setup.get().is_none() {
                let watch = if session.begin_writing(WATCH_CLIENT).is_ok() { WATCH_CLIENT } else { "" };
                session.end("ROLLBACK")?;
                self.idle.setup.get_or_init(|| {
                    format!("{LOCK_WAIT}; SET LOCAL row_security = off; SET LOCAL client_min_messages = error; {watch}")
                });
            }
            session.begin_writing(self.idle.setup.wait())
        })
    }

    /// Runs `work` and commits. An error rolls it back.
    pub fn transaction<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut session = self.begin()?;
        let result = work(&mut session).and_then(|value| session.end("COMMIT").map(|()| value));
        if result.as_ref().err().is_none_or(|error| error.sqlstate().is_some() && session.end("ROLLBACK").is_ok()) {
            self.give_back(session);
        }
        result
    }

    /// A transaction whose loss in a crash of the server costs only its repetition, and so needn't wait for the disk.
    pub fn staging_transaction<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.transaction(|session| session.execute("SET LOCAL synchronous_commit = off").and_then(|()| work(session)))
    }
}

/// Runs `work` within the transaction. If the server refuses it, only that is undone, and the error is the inner one.
pub fn attempt<T>(session: &mut Session, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<Result<T>> {
    session.execute("SAVEPOINT attempt")?;
    match work(session) {
        Ok(value) => session.execute("RELEASE attempt").map(|()| Ok(value)),
        Err(error) if error.sqlstate().is_some() && session.execute("ROLLBACK TO attempt; RELEASE attempt").is_ok() => {
            Ok(Err(error))
        }
        Err(error) => Err(error),
    }
}

/// Runs `work`, which takes locks that block readers.
///
/// Readers queue behind a request that waits. So each try waits only a moment, and tries go on for `patience`.
pub fn exclusively<T>(
    session: &mut Session,
    patience: Duration,
    mut work: impl FnMut(&mut Session) -> Result<T>,
) -> Result<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(50));
    loop {
        match attempt(session, |session| session.execute(BRIEF_LOCK_WAIT).and_then(|()| work(session)))? {
            Ok(value) => return session.execute(LOCK_WAIT).map(|()| value),
            Err(error) if is_busy(&error) && started.elapsed() < patience => session.cancel().sleep(pause)?,
            Err(error) if is_busy(&error) => {
                let message =
                    format!("other transactions in the target held the table for {:.1} s", patience.as_secs_f64());
                return Err(Error::new(ErrorKind::Passing, message).with_sqlstate(SqlState::LOCK_NOT_AVAILABLE.code()));
            }
            Err(error) => return Err(error),
        }
        pause = (2 * pause).min(Duration::from_secs(1));
    }
}

pub fn is_busy(error: &Error) -> bool {
    has_state(error, &SqlState::LOCK_NOT_AVAILABLE) || has_state(error, &SqlState::T_R_DEADLOCK_DETECTED)
}
