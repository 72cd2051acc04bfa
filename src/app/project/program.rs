//! A task that runs a program.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::journal::log_name;
use super::running::Running;
use crate::config::Scope;
use crate::model::{Cancel, Error, Result};

/// How long a stopped program gets between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// A name with a slash is a path from `folder`. Any other is looked for on `PATH`.
pub fn find(program: &str, folder: &Path) -> Result<PathBuf> {
    let places: Vec<_> = match program.contains('/') {
        true => vec![folder.to_owned()],
        false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())).collect(),
    };
    let found =
        places.iter().filter_map(|place| std::path::absolute(place.join(program)).ok()).find(|path| path.is_file());
    found.ok_or_else(|| {
        Error::usage(format!("can't find the program {program}"))
            .with_hint("write a list, as in [\"sh\", \"load.sh\"], and ./ before a file of the project")
    })
}

impl Running<'_> {
    pub fn run_program(&self, written: &[String], scope: &Scope, instance: u32) -> Result<()> {
        let (execution, words) =
            (self.execution, written.iter().map(|word| scope.text(word)).collect::<Result<Vec<_>>>()?);
        let Some((log, path)) = execution.journal.open_log(&log_name(&[&self.task.name, "output"]))? else {
            execution.journal.jot(self.index, |report| report.sql.push(format!("-- program: {words:?}")));
            return Ok(());
        };
        let (folder, failed) = (Path::new(".").join(&execution.config.folder), |error| {
            Error::database(format!("can't run {}: {error}", words[0]))
        });
        let lock = execution.databases.project.records()?.lock_program(&self.task.name, instance)?;
        let mut command = Command::new(find(&words[0], &folder)?);
        command
            .args(&words[1..])
            .current_dir(folder)
            .stdin(lock.try_clone().map_err(failed)?)
            .stdout(log.0.try_clone().map_err(failed)?)
            .stderr(log.0);
        // Its own group, so that a stop reaches whatever it has started.
        command.process_group(0).env("DECANT_PROCESS_ID", scope.text("@DAC_CURRENT_PROCESS_ID")?);
        let status = wait(command.spawn().map_err(failed)?, &execution.databases.cancel).map_err(failed)?;
        // What it left running on purpose is no obstacle to the next run.
        lock.unlock().map_err(failed)?;
        match status.success() {
            true => Ok(()),
            false => execution.databases.cancel.check().and(Err(Error::database(format!(
                "{} ended with {status}; its output is in {}",
                words[0],
                path.display()
            )))),
        }
    }
}

fn wait(mut child: Child, cancel: &Cancel) -> std::io::Result<ExitStatus> {
    let group = Pid::from_child(&child);
    cancel.while_watching(
        |stopped_for| {
            kill_process_group(group, if stopped_for < GRACE { Signal::TERM } else { Signal::KILL }).unwrap_or(())
        },
        || child.wait(),
    )
}
