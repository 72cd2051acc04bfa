//! A task that runs a program.

use super::journal::log_name;
use super::running::Running;
use crate::config::Scope;
use crate::model::Result;
use crate::program::Program;

impl Running<'_> {
    pub fn run_program(&self, written: &[String], scope: &Scope, instance: u32) -> Result<()> {
        let (execution, words) =
            (self.execution, written.iter().map(|word| scope.text(word)).collect::<Result<Vec<_>>>()?);
        let Some((log, path)) = execution.journal.open_log(&log_name(&[&self.task.name, "output"]))? else {
            execution.journal.jot(self.index, |report| report.sql.push(format!("-- program: {words:?}")));
            return Ok(());
        };
        let lock = execution.databases.project.records()?.lock_program(&self.task.name, instance)?;
        let variables = &[("DECANT_PROCESS_ID", scope.text("@DAC_CURRENT_PROCESS_ID")?)];
        let program =
            Program { words: &words, folder: &execution.config.folder, lock: &lock, log: (&log.0, &path), variables };
        let outcome = program.run(&execution.databases.cancel);
        // What it left running on purpose is no obstacle to the next run.
        let _ = lock.unlock();
        outcome
    }
}
