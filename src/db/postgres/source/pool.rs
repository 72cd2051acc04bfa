//! The connections that share one snapshot.
//!
//! The leader took the locks and exported the snapshot, and must outlive all reading. Workers import it. The leader
//! reads too where a worker can't: behind queued DDL, at the server's connection limit, or on a busy standby.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_postgres::error::SqlState;

use super::error::has_state;
use super::session::Session;
use crate::model::{Error, ErrorKind, Result};

pub struct Pool {
    leader: Mutex<Option<Session>>,
    idle_workers: Mutex<Vec<Session>>,
    connect: Box<dyn Fn() -> Result<Session> + Send + Sync>,
    /// Run by each new worker, inside its transaction.
    worker_setup: String,
    may_add_workers: AtomicBool,
}

impl Pool {
    /// `worker_setup` is `None` where the snapshot can't be shared.
    pub fn new(mut leader: Session, leader_setup: &str, worker_setup: Option<String>) -> Result<Pool> {
        leader.execute(&format!("{leader_setup} SAVEPOINT ready"))?;
        Ok(Pool {
            connect: Box::new(leader.sibling()),
            leader: Mutex::new(Some(leader)),
            idle_workers: Mutex::default(),
            may_add_workers: AtomicBool::new(worker_setup.is_some()),
            worker_setup: worker_setup.unwrap_or_default(),
        })
    }

    /// A connection outside the snapshot. It takes the place of an idle one, to keep within what a plan reserved.
    pub fn connect(&self) -> Result<Session> {
        drop(self.idle_workers.lock().pop());
        (self.connect)()
    }

    pub fn has_lost_leader(&self) -> bool {
        self.leader.try_lock().is_some_and(|leader| leader.is_none())
    }

    pub fn close_idle(&self) {
        self.idle_workers.lock().clear();
    }

    /// Runs `work` on the leader. The snapshot and its locks survive an error, unless the connection doesn't.
    pub fn on_leader<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let mut leader = self.leader.lock();
        let session =
            leader.as_mut().ok_or_else(|| Error::new(ErrorKind::SnapshotLost, "the source's snapshot was lost"))?;
        let error = match work(session) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if recover(session) {
            return Err(error);
        }
        *leader = None;
        Err(if error.kind() == ErrorKind::Passing { error.with_kind(ErrorKind::SnapshotLost) } else { error })
    }

    /// Runs `work` on a worker, or on the leader once `blocked` is set.
    ///
    /// A worker that waited for a lock would wait behind DDL that itself waits for the leader. So it gives up at
    /// once, `blocked` is set, and `work` runs again on the leader. `work` must fail if it can't start again.
    pub fn on_any<T>(&self, blocked: &AtomicBool, mut work: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        if !blocked.load(Ordering::Relaxed)
            && let Some(mut worker) = self.take_worker()?
        {
            let result = work(&mut worker);
            match &result {
                Ok(_) => self.idle_workers.lock().push(worker),
                Err(error) if has_state(error, &SqlState::LOCK_NOT_AVAILABLE) => blocked.store(true, Ordering::Relaxed),
                // What ended this connection has likely ended the idle ones too.
                Err(error) if error.kind() == ErrorKind::Passing => self.idle_workers.lock().clear(),
                Err(_) => {}
            }
            if !result.as_ref().is_err_and(|error| has_state(error, &SqlState::LOCK_NOT_AVAILABLE)) {
                return result;
            }
        }
        self.on_leader(work)
    }

    /// Runs `work`, which must touch no table, on whichever connection is free.
    pub fn on_spare<T>(&self, work: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        self.on_any(&AtomicBool::new(!self.leader.is_locked()), work)
    }

    fn take_worker(&self) -> Result<Option<Session>> {
        let idle = self.idle_workers.lock().pop();
        if idle.is_some() || !self.may_add_workers.load(Ordering::Relaxed) {
            return Ok(idle);
        }
        let mut worker = match self.connect() {
            Err(error) if has_state(&error, &SqlState::TOO_MANY_CONNECTIONS) => return Ok(self.stop_adding_workers()),
            connected => connected?,
        };
        match worker.begin_reading(&self.worker_setup) {
            Ok(()) => Ok(Some(worker)),
            // A pooler has no server connection to spare or chose another server, or the leader is gone and will
            // say so.
            Err(error) if error.kind() != ErrorKind::Interrupted => Ok(self.stop_adding_workers()),
            Err(error) => Err(error),
        }
    }

    fn stop_adding_workers(&self) -> Option<Session> {
        self.may_add_workers.store(false, Ordering::Relaxed);
        None
    }
}

impl Drop for Pool {
    /// Each connection takes a round trip to close.
    fn drop(&mut self) {
        let sessions = self.idle_workers.get_mut().drain(..).chain(self.leader.get_mut().take());
        std::thread::scope(|scope| sessions.for_each(|session| drop(scope.spawn(|| drop(session)))));
    }
}

fn recover(session: &mut Session) -> bool {
    if session.settle().is_err() {
        return false;
    }
    // The cancellation may arrive late and hit the rollback.
    match session.execute("ROLLBACK TO SAVEPOINT ready") {
        Err(error) if has_state(&error, &SqlState::QUERY_CANCELED) => {
            session.execute("ROLLBACK TO SAVEPOINT ready").is_ok()
        }
        result => result.is_ok(),
    }
}
