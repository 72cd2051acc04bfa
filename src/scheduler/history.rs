//! The project's runs, in SQLite under `.decant/`. It is safe to delete.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::contract::Notes;
use crate::model::{Error, Result, RunReport, RunStatus, TaskReport, TaskStatus, short_digest};

use crate::policy::order::any_meet;

const FORMAT: i32 = 1;
/// `status` holds a plan's lock for a moment, to see whether it is free.
const LOCK_TRIES: u32 = 20;

pub struct History {
    folder: PathBuf,
    connection: Mutex<Connection>,
}

/// Held for as long as a plan runs. The system releases it if the process dies.
pub struct RunLock(#[allow(dead_code, reason = "closing it releases the lock")] File);

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        Error::database(format!("the run history: {error}")).with_hint("the folder .decant is safe to delete")
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

fn from_json<T: DeserializeOwned>(text: String) -> Result<T> {
    serde_json::from_str(&text).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()).into())
}

/// The refusal to start a plan a second time.
pub fn is_running(plan: &str) -> Error {
    Error::busy(format!("the plan {plan} is running")).with_hint("wait for it, or end it with decant stop")
}

impl History {
    pub fn open(folder: &Path) -> Result<History> {
        fs::create_dir_all(folder.join("locks"))
            .map_err(|error| Error::usage(format!("can't make {}: {error}", folder.display())))?;
        let mut connection = Connection::open(folder.join("history.sqlite"))?;
        connection.busy_timeout(Duration::from_secs(30))?;
        // A power cut may lose the last statuses, and a restart then repeats those tasks.
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        match transaction.query_row("PRAGMA user_version", [], |row| row.get(0))? {
            0 => transaction.execute_batch(include_str!("history.sql"))?,
            FORMAT => {}
            later => {
                return Err(Error::refused(format!(
                    "the run history has format {later}, and this release reads {FORMAT}"
                ))
                .with_hint("upgrade decant"));
            }
        }
        transaction.commit()?;
        Ok(History { folder: folder.to_owned(), connection: Mutex::new(connection) })
    }

    pub fn log_folder(&self, process_id: u64) -> PathBuf {
        self.folder.join("logs").join(process_id.to_string())
    }

    fn lock_file(&self, plan: &str) -> Result<File> {
        let path = self.folder.join("locks").join(short_digest(plan));
        let file = File::options().read(true).append(true).create(true).open(&path);
        file.map_err(|error| Error::usage(format!("can't open {}: {error}", path.display())))
    }

    /// An empty, locked file. As a program's input, it stays locked while the program outlives a killed decant.
    pub fn lock_program(&self, task: &str, instance: u32) -> Result<File> {
        let file = self.lock_file(&format!("program\0{task}\0{instance}"))?;
        let refusal = |_| {
            Error::refused("its program is still running, from a run that was killed")
                .with_hint("wait for it, or end it")
        };
        file.try_lock().map_err(refusal).map(|()| file)
    }

    /// Refuses a plan that is running.
    pub fn lock(&self, plan: &str) -> Result<RunLock> {
        let file = self.lock_file(plan)?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(RunLock(file)),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        Err(is_running(plan))
    }

    pub fn is_running(&self, plan: &str) -> Result<bool> {
        Ok(self.lock_file(plan)?.try_lock_shared().is_err())
    }

    pub fn last_process_id(&self) -> Result<Option<u64>> {
        let id: Option<i64> =
            self.connection.lock().query_row("SELECT max(process_id) FROM runs", [], |row| row.get(0))?;
        Ok(id.map(|id| id as u64))
    }

    /// Records the start of an attempt, with all its tasks. A first one takes the next free process id, from its own on.
    ///
    /// Refuses it if another plan is running one of those tasks.
    pub fn begin(&self, run: &mut RunReport) -> Result<()> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if run.attempts == 1 {
            let next: i64 =
                transaction.query_row("SELECT coalesce(max(process_id), 0) + 1 FROM runs", [], |row| row.get(0))?;
            run.process_id = run.process_id.max(next as u64);
        }
        let id = run.process_id as i64;
        transaction.execute("DELETE FROM runs WHERE process_id = ?", [id])?;
        let sql = "INSERT INTO runs (process_id, plan, status, started_at, report) VALUES (?, ?, 'running', ?, ?)";
        transaction.execute(sql, params![id, run.plan, run.started_at.as_second(), heading(run)])?;
        run.tasks
            .iter()
            .enumerate()
            .try_for_each(|(position, task)| put_task(&transaction, run.process_id, position, task))?;
        let sql = "SELECT plan, min(name) FROM runs JOIN tasks USING (process_id) WHERE runs.status = 'running' AND plan <> ?1 \
                   AND process_id = (SELECT max(process_id) FROM runs AS later WHERE later.plan = runs.plan) \
                   AND name IN (SELECT name FROM tasks WHERE process_id = ?2) GROUP BY plan";
        for other in transaction.prepare(sql)?.query_map(params![run.plan, id], |row| row.try_into())? {
            let (plan, task): (String, String) = other?;
            if self.is_running(&plan)? {
                return Err(Error::busy(format!("the plan {plan} is running, and has the task {task} too"))
                    .with_hint("wait for it to end"));
            }
        }
        self.check_stamps(&transaction, run)?;
        Ok(transaction.commit()?)
    }

    /// Rows that are stamped after a later run has looked for them would look old to it for good.
    fn check_stamps(&self, connection: &Connection, run: &RunReport) -> Result<()> {
        let is_left = |task: &&TaskReport| task.status != TaskStatus::Completed;
        let sql = "SELECT plan, process_id, runs.status = 'running' AND process_id = \
                   (SELECT max(process_id) FROM runs AS later WHERE later.plan = runs.plan), tasks.report \
                   FROM runs JOIN tasks USING (process_id) \
                   WHERE plan <> ? AND (process_id > ? OR runs.status = 'running')";
        let mut statement = connection.prepare(sql)?;
        for row in statement.query_map(params![run.plan, run.process_id as i64], |row| row.try_into())? {
            let (plan, id, may_be_running, report): (String, i64, bool, String) = row?;
            let (other, is_later): (TaskReport, _) = (from_json(report)?, id as u64 > run.process_id);
            let is_running = || Ok::<_, Error>(may_be_running && self.is_running(&plan)?);
            for own in run.tasks.iter().filter(is_left) {
                if is_later && any_meet(&own.stamps, &other.follows) && (other.started_at.is_some() || is_running()?) {
                    let problem = format!(
                        "the later run {id} has the task {}, which would miss the rows that {} stamps",
                        other.name, own.name
                    );
                    return Err(Error::refused(problem).with_hint("start a new run with decant run"));
                } else if !is_later && is_left(&&other) && any_meet(&other.stamps, &own.follows) && is_running()? {
                    let problem = format!(
                        "the plan {plan} is running, and {} would miss the rows that its task {} stamps",
                        own.name, other.name
                    );
                    return Err(Error::busy(problem).with_hint("wait for it to end"));
                }
            }
        }
        Ok(())
    }

    pub fn record_task(&self, process_id: u64, position: usize, task: &TaskReport) -> Result<()> {
        put_task(&self.connection.lock(), process_id, position, task)
    }

    pub fn end(&self, run: &RunReport) -> Result<()> {
        let sql = "UPDATE runs SET status = ?, report = ? WHERE process_id = ?";
        self.connection.lock().execute(sql, params![run.status.to_string(), heading(run), run.process_id as i64])?;
        Ok(())
    }

    /// The latest runs of one plan or of all, newest first.
    pub fn runs(&self, plan: Option<&str>, most: usize) -> Result<Vec<RunReport>> {
        let sql = "SELECT process_id FROM runs WHERE plan = coalesce(?, plan) ORDER BY 1 DESC LIMIT ?";
        let ids: Vec<i64> = self
            .connection
            .lock()
            .prepare(sql)?
            .query_map(params![plan, most as i64], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        ids.into_iter().filter_map(|id| self.run(id as u64).transpose()).collect()
    }

    /// A run whose process was killed shows as failed.
    pub fn run(&self, process_id: u64) -> Result<Option<RunReport>> {
        let Some(run) = self.as_recorded(process_id)? else { return Ok(None) };
        let sql = "SELECT max(process_id) FROM runs WHERE plan = ?";
        let latest: i64 = self.connection.lock().query_row(sql, [&run.plan], |row| row.get(0))?;
        if run.status != RunStatus::Running || latest as u64 == process_id && self.is_running(&run.plan)? {
            return Ok(Some(run));
        }
        // It may have ended just now.
        Ok(self.as_recorded(process_id)?.map(after_a_kill))
    }

    fn as_recorded(&self, process_id: u64) -> Result<Option<RunReport>> {
        let (connection, id) = (self.connection.lock(), process_id as i64);
        let heading =
            connection.query_row("SELECT report FROM runs WHERE process_id = ?", [id], |row| row.get(0)).optional()?;
        let Some(heading) = heading else { return Ok(None) };
        let mut statement =
            connection.prepare_cached("SELECT report FROM tasks WHERE process_id = ? ORDER BY position")?;
        let tasks = statement.query_map([id], |row| row.get(0))?.map(|text| from_json(text?)).collect::<Result<_>>()?;
        Ok(Some(RunReport { tasks, ..from_json(heading)? }))
    }

    /// The plan's last run, for a caller that holds its lock.
    pub fn last_run(&self, plan: &str, _lock: &RunLock) -> Result<Option<RunReport>> {
        Ok(self.runs(Some(plan), 1)?.pop().map(after_a_kill))
    }

    /// Whether the plan's last run ended with its process, and not by failing, completing or being asked to stop.
    pub fn was_cut_off(&self, plan: &str) -> Result<bool> {
        let sql = "SELECT status IN ('running', 'stopped') AND NOT stop_asked FROM runs WHERE plan = ? \
                   ORDER BY process_id DESC LIMIT 1";
        let is_unfinished = self.connection.lock().query_row(sql, [plan], |row| row.get(0)).optional()?;
        Ok(is_unfinished == Some(true) && !self.is_running(plan)?)
    }

    /// A later run, and a task of this run's that it completed.
    pub fn overtaken_by(&self, process_id: u64) -> Result<Option<(i64, String)>> {
        let sql = "SELECT process_id, name FROM tasks WHERE process_id > ?1 AND status = 'completed' \
                   AND name IN (SELECT name FROM tasks WHERE process_id = ?1) LIMIT 1";
        Ok(self.connection.lock().query_row(sql, [process_id as i64], |row| row.try_into()).optional()?)
    }

    pub fn ask_to_stop(&self, process_id: u64) -> Result<()> {
        self.connection.lock().execute("UPDATE runs SET stop_asked = 1 WHERE process_id = ?", [process_id as i64])?;
        Ok(())
    }

    pub fn is_asked_to_stop(&self, process_id: u64) -> Result<bool> {
        Ok(self.connection.lock().query_row(
            "SELECT stop_asked FROM runs WHERE process_id = ?",
            [process_id as i64],
            |row| row.get(0),
        )?)
    }

    /// Removes a plan's runs that are too old or too many, with their logs. The last always stays.
    pub fn prune(&self, plan: &str, days: u32, most: u32) -> Result<()> {
        let sql = "DELETE FROM runs WHERE process_id IN (SELECT process_id FROM (SELECT process_id, started_at, \
                   row_number() OVER (ORDER BY process_id DESC) AS place FROM runs WHERE plan = ?) \
                   WHERE place > 1 AND (place > ? OR started_at <= unixepoch() - 86400 * ?)) RETURNING process_id";
        for id in
            self.connection.lock().prepare(sql)?.query_map(params![plan, most, days], |row| row.get::<_, i64>(0))?
        {
            // The user may have removed them already.
            let _ = fs::remove_dir_all(self.log_folder(id? as u64));
        }
        Ok(())
    }

    /// Those of the tasks whose database has no `_decant` schema.
    pub fn notes(&self) -> Result<Notes> {
        Ok(self
            .connection
            .lock()
            .prepare("SELECT key, value FROM notes")?
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    pub fn set_note(&self, key: &str, value: Option<&str>) -> Result<()> {
        match value {
            Some(value) => self.connection.lock().execute("REPLACE INTO notes VALUES (?, ?)", [key, value]),
            None => self.connection.lock().execute("DELETE FROM notes WHERE key = ?", [key]),
        }?;
        Ok(())
    }
}

/// The run, less its tasks.
fn heading(run: &RunReport) -> String {
    to_json(&RunReport { tasks: Vec::new(), plan: run.plan.clone(), ..*run })
}

fn put_task(connection: &Connection, process_id: u64, position: usize, task: &TaskReport) -> Result<()> {
    let values = params![process_id as i64, position as i64, task.name, task.status.to_string(), to_json(task)];
    connection.prepare_cached("REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)")?.execute(values)?;
    Ok(())
}

/// For a run that no process has: if it never recorded its end, it was killed.
fn after_a_kill(mut run: RunReport) -> RunReport {
    if run.status == RunStatus::Running {
        run.status = RunStatus::Failed;
        for task in &mut run.tasks {
            (task.status, task.reason) = match task.status {
                TaskStatus::Running => (TaskStatus::Failed, "the process ended while it ran".to_owned()),
                TaskStatus::Queued | TaskStatus::Runnable => {
                    (TaskStatus::NotExecuted, "the process ended first".to_owned())
                }
                _ => continue,
            };
        }
    }
    run
}
