//! What was found of many tables at once, just before their loads ask for it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::TargetName;

/// An unchanged table is judged by this alone, so it must be about as fresh as a look of its own.
const FRESH: Duration = Duration::from_secs(1);

pub struct Foreseen<T>(Mutex<HashMap<TargetName, (Instant, T)>>);

impl<T> Foreseen<T> {
    pub fn new() -> Self {
        Foreseen(Mutex::default())
    }

    pub fn keep(&self, tables: &[&TargetName], found: Vec<T>) {
        let stamped = found.into_iter().map(|found| (Instant::now(), found));
        self.0.lock().extend(tables.iter().map(|table| (*table).clone()).zip(stamped));
    }

    /// Only once, since a second attempt must look again.
    pub fn take(&self, table: &TargetName) -> Option<T> {
        self.0.lock().remove(table).filter(|(at, _)| at.elapsed() < FRESH).map(|(_, found)| found)
    }
}
