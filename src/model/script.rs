//! An action's SQL, and the steps of a load that actions can stand in for.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Error, ErrorKind, Mode, Result};

#[derive(Debug, Clone)]
pub struct Statement {
    pub sql: String,
    pub retries: u32,
    pub continue_on_fail: bool,
}

/// Some statements, and how they have fared. Clones share that.
#[derive(Debug, Clone)]
pub struct Script {
    pub name: String,
    pub statements: Vec<Statement>,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Debug, Default)]
struct Progress {
    /// The position of each statement that failed, once for each failure.
    failures: Vec<usize>,
    notes: Vec<String>,
    must_start_over: bool,
}

/// What a failed statement does to those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    TheyStand,
    /// It ends their transaction, so the caller must begin again if [`Script::must_start_over`] says so.
    TheyAreUndone,
}

impl Script {
    pub fn new(name: String, statements: Vec<Statement>) -> Script {
        Script { name, statements, progress: Arc::default() }
    }

    pub fn run(&self, on_failure: OnFailure, mut execute: impl FnMut(&str) -> Result<()>) -> Result<()> {
        for (place, Statement { sql, retries, continue_on_fail }) in self.statements.iter().enumerate() {
            let tries_left = |progress: &Progress| {
                progress.failures.iter().filter(|failed| **failed == place).count() <= *retries as usize
            };
            while tries_left(&self.progress.lock()) || !continue_on_fail {
                let Err(error) = execute(sql) else { break };
                let (error, mut progress) =
                    (error.context(format!("action {}, block {}", self.name, place + 1)), self.progress.lock());
                progress.failures.push(place);
                let next = match tries_left(&progress) {
                    _ if error.kind() == ErrorKind::Interrupted => return Err(error),
                    true => "trying again",
                    false if *continue_on_fail => "going on without it",
                    // Without its code, it isn't taken for the fault of a row.
                    false => return Err(Error::database(error.to_string())),
                };
                progress.notes.push(format!("{error}; {next}"));
                if on_failure == OnFailure::TheyAreUndone {
                    progress.must_start_over = true;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    pub fn must_start_over(&self) -> bool {
        std::mem::take(&mut self.progress.lock().must_start_over)
    }

    /// The failures that it got past.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.progress.lock().notes)
    }
}

/// The scripts that run in place of decant's own statements, in one type of load.
#[derive(Debug, Clone, Default)]
pub struct Replacements {
    pub truncate: Option<Script>,
    pub analyze: Option<Script>,
    /// Each with its index's name.
    pub drop_index: Vec<(String, Script)>,
    pub create_index: Vec<(String, Script)>,
}

impl Replacements {
    pub fn scripts(&self) -> impl Iterator<Item = &Script> {
        let of_indexes = self.drop_index.iter().chain(&self.create_index).map(|(_, script)| script);
        self.truncate.iter().chain(of_indexes).chain(&self.analyze)
    }
}

#[derive(Debug, Clone, Default)]
pub struct ReplacementsByLoad {
    pub full: Replacements,
    pub incremental: Replacements,
}

impl ReplacementsByLoad {
    pub fn of(&self, mode: Mode) -> &Replacements {
        if mode == Mode::Full { &self.full } else { &self.incremental }
    }
}
