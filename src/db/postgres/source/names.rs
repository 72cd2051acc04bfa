//! Checking on the leader that tables still have their names. Those that ask at once share a round trip.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio_postgres::types::Type;

use super::pool::Pool;
use crate::model::Result;

#[derive(Default)]
pub struct Names(Mutex<Checks>);

#[derive(Default)]
struct Checks {
    /// Each with its oid. They stay until a check that began after they came has succeeded.
    waiting: Vec<(String, u32)>,
    /// How many have had such a check.
    checked: usize,
    moved: HashSet<u32>,
}

impl Names {
    pub fn stand(&self, pool: &Pool, tables: impl Iterator<Item = (String, u32)>) -> Result<bool> {
        let tables: Vec<_> = tables.collect();
        let turn = {
            let mut checks = self.0.lock();
            checks.waiting.extend_from_slice(&tables);
            checks.checked + checks.waiting.len()
        };
        pool.on_leader(|session| {
            let checks = self.0.lock();
            if checks.checked < turn {
                let (names, oids): (Vec<_>, Vec<_>) = checks.waiting.iter().cloned().unzip();
                drop(checks);
                let moved = session.query(
                    include_str!("sql/names_stand.sql"),
                    &[(&names, Type::TEXT_ARRAY), (&oids, Type::OID_ARRAY)],
                )?;
                let mut checks = self.0.lock();
                checks.moved.extend(moved.iter().map(|row| row.get::<_, u32>(0)));
                checks.waiting.drain(..oids.len());
                checks.checked += oids.len();
            }
            Ok(())
        })?;
        let checks = self.0.lock();
        Ok(tables.iter().all(|(_, oid)| !checks.moved.contains(oid)))
    }
}
