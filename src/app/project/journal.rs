//! The record of a run as it goes: its report, its history, its logs and its events.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::model::{Cancel, Error, Result, RunEvent, RunObserver, RunReport, TaskReport, TaskStatus, short_digest};
use crate::scheduler::History;

/// File systems take 255 bytes.
const MAX_LOG_NAME_BYTES: usize = 200;

pub struct Journal<'a> {
    pub run: Mutex<RunReport>,
    pub observer: &'a RunObserver,
    /// `None` in a dry run, which records nothing.
    records: Option<(&'a History, Log)>,
    cancel: &'a Cancel,
    /// A run that can't be recorded is stopped, since a restart would repeat what it did.
    failure: Mutex<Option<Error>>,
}

pub struct Log(pub File);

impl Log {
    /// A full disk shows in the history's errors, which stop the run.
    pub fn line(&self, text: &str) {
        let _ = (&self.0).write_all(format!("{} {text}\n", Timestamp::now().strftime("%F %T%.3f")).as_bytes());
    }
}

/// A log's file name, from the names of its task and connections.
pub fn log_name(parts: &[&str]) -> String {
    let whole = parts.join("_");
    let plain = whole.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
    match plain.len() > MAX_LOG_NAME_BYTES {
        true => format!("{}_{}.log", &plain[..plain.floor_char_boundary(MAX_LOG_NAME_BYTES)], short_digest(&whole)),
        false => format!("{plain}.log"),
    }
}

fn open_log(path: PathBuf) -> Result<Log> {
    let file = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| File::options().append(true).create(true).open(&path));
    file.map(Log).map_err(|error| Error::database(format!("can't write {}: {error}", path.display())))
}

impl<'a> Journal<'a> {
    pub fn new(
        run: RunReport,
        history: Option<&'a History>,
        observer: &'a RunObserver,
        cancel: &'a Cancel,
    ) -> Result<Journal<'a>> {
        let records = history
            .map(|history| open_log(history.log_folder(run.process_id).join("run.log")).map(|log| (history, log)))
            .transpose()?;
        if let Some((_, log)) = &records {
            log.line(&format!("run {} of plan {}, attempt {}: started", run.process_id, run.plan, run.attempts));
        }
        observer(RunEvent::Started(&run));
        Ok(Journal { run: Mutex::new(run), observer, records, cancel, failure: Mutex::default() })
    }

    /// Another log of this run, and where it is. `None` in a dry run.
    pub fn open_log(&self, name: &str) -> Result<Option<(Log, PathBuf)>> {
        let path = self.records.as_ref().map(|(history, _)| history.log_folder(self.run.lock().process_id).join(name));
        path.map(|path| Ok((open_log(path.clone())?, path))).transpose()
    }

    pub fn log(&self, text: &str) {
        self.records.iter().for_each(|(_, log)| log.line(text));
    }

    pub fn read<T>(&self, task: usize, look: impl FnOnce(&TaskReport) -> T) -> T {
        look(&self.run.lock().tasks[task])
    }

    /// Changes a task's report, and stores it only with its next update.
    pub fn jot(&self, task: usize, change: impl FnOnce(&mut TaskReport)) {
        change(&mut self.run.lock().tasks[task]);
    }

    pub fn update(&self, task: usize, change: impl FnOnce(&mut TaskReport)) {
        let mut run = self.run.lock();
        let (process_id, report) = (run.process_id, &mut run.tasks[task]);
        let before = report.status;
        change(report);
        if let Some(Err(error)) =
            self.records.as_ref().map(|(history, _)| history.record_task(process_id, task, report))
        {
            self.failure.lock().get_or_insert(error);
            self.cancel.cancel();
        }
        if report.status != before && report.status != TaskStatus::Runnable {
            let report = report.clone();
            drop(run);
            let reasons = report
                .reasons
                .iter()
                .filter(|_| report.status != TaskStatus::Running)
                .map(|reason| format!("\n  - {reason}"));
            self.log(&format!("{}: {}: {}{}", report.name, report.status, report.reason, reasons.collect::<String>()));
            (self.observer)(RunEvent::Task(&report));
        }
    }

    pub fn close(self) -> Result<RunReport> {
        let run = self.run.into_inner();
        if let Some((history, log)) = &self.records {
            log.line(&format!(
                "run {} of plan {}: {} after {:.2} s",
                run.process_id, run.plan, run.status, run.seconds
            ));
            history.end(&run)?;
        }
        self.failure.into_inner().map_or(Ok(run), Err)
    }
}
