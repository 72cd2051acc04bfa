//! Running a user's program.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::model::{Cancel, Error, Result};

/// How long a stopped program gets between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

/// A name with a slash is a path from `folder`. Any other is looked for on `PATH`.
pub fn find(program: &str, folder: &Path) -> Result<PathBuf> {
    let places: Vec<_> = match program.contains('/') {
        true => vec![folder.to_owned()],
        false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())).collect(),
    };
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let found = places.iter().filter_map(|place| std::path::absolute(place.join(program)).ok()).find(is_program);
    // A whole command in one string, or a variable's value, may hold a password.
    let shown = program.find([' ', '=', ':']).map_or(program.to_owned(), |end| format!("{}...", &program[..=end]));
    found.ok_or_else(|| {
        Error::usage(format!("can't find the program {shown}")).with_hint(
            "it must be executable. Write a list, as in [\"sh\", \"load.sh\"], and ./ before a file of the project",
        )
    })
}

pub struct Program<'a> {
    /// Only the first is ever shown, since the others may hold a password.
    pub words: &'a [String],
    pub folder: &'a Path,
    /// A locked file, as its input. If decant is killed, the lock lasts as long as the program does.
    pub lock: &'a File,
    /// Takes its output.
    pub log: (&'a File, &'a Path),
    pub variables: &'a [(&'a str, String)],
}

impl Program<'_> {
    /// Fails unless it exits with 0.
    pub fn run(&self, cancel: &Cancel) -> Result<()> {
        let (name, folder, (log, log_path)) = (&self.words[0], Path::new(".").join(self.folder), self.log);
        let mut command = Command::new(find(name, &folder)?);
        // Its own group, so that a stop reaches whatever it has started.
        command.args(&self.words[1..]).current_dir(folder).envs(self.variables.iter().cloned()).process_group(0);
        let mut wait = || {
            let mut child =
                command.stdin(self.lock.try_clone()?).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?;
            let group = Pid::from_child(&child);
            let signal = |stopped_for| if stopped_for < GRACE { Signal::TERM } else { Signal::KILL };
            cancel.while_watching(|since| kill_process_group(group, signal(since)).unwrap_or(()), || child.wait())
        };
        match wait().map_err(|error| Error::database(format!("can't run {name}: {error}")))? {
            status if status.success() => Ok(()),
            status => cancel.check().and(Err(Error::database(format!(
                "{name} ended with {status}; its output is in {}",
                log_path.display()
            )))),
        }
    }
}
