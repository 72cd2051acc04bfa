//! A task that runs SQL or a program.

use super::execution::Running;
use super::heuristics::Verdicts;
use super::notes::key_of;
use crate::config::{LoadType, Scope, When};
use crate::model::{Analyze, Result};

impl Running<'_> {
    /// Returns a word on what it did.
    pub fn run_command(&self, verdicts: &Verdicts) -> Result<String> {
        let (task, execution, scope) = (self.task, self.execution, self.scope());
        let (is_full, (count, instances)) = (self.load == LoadType::Full, self.instances()?);
        let rebuilds = is_full || verdicts.rebuild_indexes != Some(false);
        let has_action = |when| task.written.actions.iter().any(|used| used.when == when);
        let wish = if task.options.analyze == Analyze::Auto && !has_action(When::Analyze) && verdicts.analyze.is_none()
        {
            Analyze::Never
        } else {
            task.options.analyze
        };
        let analyzes = verdicts.analyze.unwrap_or(wish.is_due(is_full, u64::MAX, 0));

        // A loop that resumes has done this already.
        if instances.len() == count as usize {
            if rebuilds {
                self.run_actions_in(When::DropIndex, &scope)?;
            }
            // Rows that an incremental command adds to must stay, unless an action says otherwise for just such a load.
            let refills = is_full || !task.is_incremental_by_design;
            let is_named =
                task.written.actions.iter().any(|used| used.when == When::Truncate && used.load == Some(self.load));
            if (refills || is_named) && !self.run_actions_in(When::Truncate, &scope)? && task.options.truncate {
                self.on_each_table(When::Truncate, count, "truncate")?;
            }
        }
        let (command, note, key) = (task.written.command(self.load), self.next_note(verdicts, analyzes), key_of(task));
        let sql = execution.config.sql_of(command);
        // In one transaction with the rows, the note can't be lost, so an incremental command never runs twice.
        let is_atomic = sql.is_some()
            && task.written.repeat.is_none()
            && note.is_some()
            && execution.notebook.store_of(task)?.is_some();
        self.repeat(&instances, true, |instance| {
            let scope = self.scope_of(self.load, (instance, count));
            match &sql {
                Some(sql) => self.execute(
                    task.written.target(),
                    &scope.sql(sql)?,
                    note.as_deref().filter(|_| is_atomic).map(|note| (&*key, note)),
                ),
                None => self.run_program(&command.program, &scope),
            }
        })?;
        if note.is_some() && !is_atomic {
            execution.notebook.set(task, note.as_deref())?;
        }
        execution
            .journal
            .jot(self.index, |report| report.steps.push(if sql.is_some() { "sql" } else { "program" }.to_owned()));
        if rebuilds {
            self.run_actions_in(When::CreateIndex, &scope)?;
        }
        if analyzes && !self.run_actions_in(When::Analyze, &scope)? {
            self.on_each_table(When::Analyze, count, "analyze")?;
        }
        let which = if !task.is_incremental_by_design {
            ""
        } else if is_full {
            "full "
        } else {
            "incremental "
        };
        let times =
            task.written.repeat.as_ref().map_or(String::new(), |_| format!(" {} time(s), of {count}", instances.len()));
        Ok(format!(
            "its {which}{} {}{times}",
            if sql.is_some() { "SQL" } else { "program" },
            if execution.is_dry() { "would run" } else { "ran" }
        ))
    }

    /// Runs decant's own statement, once on each table that any instance writes.
    fn on_each_table(&self, when: When, instances: u32, step: &str) -> Result<()> {
        let scopes = (1..=instances.max(1)).map(|instance| self.scope_of(self.load, (instance, instances.max(1))));
        let mut done = std::collections::HashSet::new();
        for (connection, table) in
            scopes.map(|scope: Scope| self.written_tables(&scope)).collect::<Result<Vec<_>>>()?.concat()
        {
            if done.insert((connection, table.clone())) {
                self.execute(connection, &self.statement_for(when, connection, &table)?, None)?;
            }
        }
        self.step(step);
        Ok(())
    }
}
