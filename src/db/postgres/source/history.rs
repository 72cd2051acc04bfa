//! A snapshot's place in its cluster's history, from which a later one can tell which rows were written since.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::pool::Pool;
use crate::model::{Cancel, ErrorKind, Result};

/// Rows carry 32-bit transaction ids, which compare rightly across half their range. The rest is a margin for
/// the transactions that run while we do.
const COMPARABLE_TRANSACTIONS: i64 = 1 << 30;
/// The WAL writer runs every 200 ms by default.
const FLUSH_WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub timeline: i64,
    /// Every transaction before this one had ended.
    pub xmin: i64,
    /// None from this one on had.
    pub xmax: i64,
}

impl Position {
    /// A condition that holds for every row written since `earlier`, and for few others. `Err` says why there is none.
    pub fn written_since(&self, earlier: &Position) -> Result<String, &'static str> {
        if self.timeline != earlier.timeline || self.xmax < earlier.xmax {
            return Err("the source was restored or failed over");
        }
        if self.xmax - earlier.xmin >= COMPARABLE_TRANSACTIONS {
            return Err("too many transactions have passed to compare their ids");
        }
        // A frozen row keeps its id, which can be so old that its age is negative.
        Ok(format!("(age(xmin) <= (SELECT age('{}'::xid)) AND age(xmin) > 0)", earlier.xmin as u32))
    }
}

/// Whether all that the snapshot saw is on the source's disk.
///
/// Until it is, a crash could make the source use the same transaction ids again, so no position may be stored.
pub struct Durability(Mutex<Flush>);

enum Flush {
    Behind { position: String, nudged: bool },
    Reached,
    GaveUp,
}

impl Durability {
    /// `unflushed` is the WAL position after the snapshot, if the flush had not reached it.
    pub fn new(unflushed: Option<String>) -> Durability {
        Durability(Mutex::new(unflushed.map_or(Flush::Reached, |position| Flush::Behind { position, nudged: false })))
    }

    /// Gets the flush going, so that a later [`wait`](Self::wait) is short.
    pub fn hasten(&self, pool: &Pool) -> Result<()> {
        self.0.lock().advance(pool)
    }

    pub fn wait(&self, pool: &Pool, cancel: &Cancel) -> Result<bool> {
        let (mut flush, started) = (self.0.lock(), Instant::now());
        loop {
            flush.advance(pool)?;
            match *flush {
                Flush::Behind { .. } if started.elapsed() > FLUSH_WAIT => *flush = Flush::GaveUp,
                Flush::Behind { .. } => cancel.sleep(Duration::from_millis(5))?,
                Flush::Reached => return Ok(true),
                Flush::GaveUp => return Ok(false),
            }
        }
    }
}

impl Flush {
    fn advance(&mut self, pool: &Pool) -> Result<()> {
        let Flush::Behind { position, nudged } = self else { return Ok(()) };
        let sql = "SELECT pg_current_wal_flush_lsn() >= $1::pg_lsn";
        if pool.on_spare(|session| session.query_one(sql, &[(position, Type::TEXT)]))?.get(0) {
            *self = Flush::Reached;
        } else if !std::mem::replace(nudged, true) {
            // A quiet server leaves the end of its WAL unflushed until something commits. This commits nothing.
            match pool.connect().and_then(|mut session| session.execute("SELECT pg_current_xact_id()")) {
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
