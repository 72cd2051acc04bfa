//! What a plan's run did. These serialise to the document that `--json` prints, and the history stores them.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Event;

/// Where a task stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    /// It waits for other tasks.
    #[default]
    Queued,
    /// It waits for a job, workers or connections.
    Runnable,
    /// It has started.
    Running,
    /// It ran, a heuristic skipped it, or it was marked so.
    Completed,
    /// See the reason.
    Failed,
    /// The run was stopped while it ran.
    Stopped,
    /// A task that it depends on failed, or the run ended first.
    NotExecuted,
}

impl TaskStatus {
    const ALL: [TaskStatus; 7] = {
        use TaskStatus::*;
        [Queued, Runnable, Running, Completed, Failed, Stopped, NotExecuted]
    };
}

/// Where a run stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// A dry run found nothing in its way.
    #[default]
    Planned,
    /// It is under way.
    Running,
    /// Every task completed.
    Completed,
    /// A task failed, or the process was killed.
    Failed,
    /// It was stopped.
    Stopped,
}

/// A status as it is serialised, with spaces between its words.
fn write_words(status: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(
        &serde_json::to_value(status).ok().and_then(|name| Some(name.as_str()?.replace('_', " "))).unwrap_or_default(),
    )
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_words(self, f)
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_words(self, f)
    }
}

/// One task in one run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TaskReport {
    /// Its name in `decant.toml`. A glob's tasks add a dot and the table's name.
    pub name: String,
    /// Where it stands.
    pub status: TaskStatus,
    /// Why.
    pub reason: String,
    /// Whether a heuristic kept it from running.
    pub skipped: bool,
    /// The tasks that it waits for.
    pub after: Vec<String>,
    /// When its last attempt began.
    pub started_at: Option<Timestamp>,
    /// The time that attempt took.
    pub seconds: f64,
    /// The steps that it has finished.
    pub steps: Vec<String>,
    /// Its decisions, with their numbers.
    pub reasons: Vec<String>,
    /// The instances of its loop that are done, counted from 1.
    pub instances_done: Vec<u32>,
    /// Whether its SQL or program is done, so that a restart does only the steps after it.
    pub command_done: bool,
    /// The tables in which it may write the run's process id.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stamps: Vec<String>,
    /// The tables that it filters by `@DAC_LAST_PROCESS_ID`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub follows: Vec<String>,
    /// In a dry run, what a real one would send or start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sql: Vec<String>,
    /// Each table that it copied, as `decant copy --json` reports it.
    pub tables: Vec<serde_json::Value>,
}

/// One run of a plan, with all its attempts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RunReport {
    /// Where it stands.
    pub status: RunStatus,
    /// The plan's name.
    pub plan: String,
    /// It stays the same through restarts, and is larger for each new run.
    pub process_id: u64,
    /// 1, and one more for each restart.
    pub attempts: u32,
    /// When the first attempt began.
    pub first_started_at: Timestamp,
    /// When this attempt began.
    pub started_at: Timestamp,
    /// The time that this attempt took, once it has ended.
    pub seconds: f64,
    /// In the order that they may start.
    pub tasks: Vec<TaskReport>,
}

/// How many tasks have each status, leaving out those that none has.
pub type TaskCounts = Vec<(TaskStatus, usize)>;

impl RunReport {
    /// Counts the tasks by status.
    pub fn counts(&self) -> TaskCounts {
        let count = |status| (status, self.tasks.iter().filter(|task| task.status == status).count());
        TaskStatus::ALL.into_iter().map(count).filter(|(_, count)| *count > 0).collect()
    }

    /// Every table that a task copied.
    pub fn tables(&self) -> impl Iterator<Item = &serde_json::Value> {
        self.tasks.iter().flat_map(|task| &task.tables)
    }
}

/// Something that happened during a run.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum RunEvent<'a> {
    /// The run has its process id, and its tasks are about to start.
    Started(&'a RunReport),
    /// A task started or ended.
    Task(&'a TaskReport),
    /// Something happened in a task's copy, or there is a notice from any task.
    InTask {
        /// The task's name.
        task: &'a str,
        /// What happened.
        event: Event<'a>,
    },
}

/// Hears every event, on the thread where it happens.
pub type RunObserver = std::sync::Arc<dyn Fn(RunEvent<'_>) + Send + Sync>;
