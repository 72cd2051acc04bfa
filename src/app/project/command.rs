//! A task that runs SQL or a program.

use std::collections::HashSet;

use super::heuristics::Verdicts;
use super::notes::{Note, key_of};
use super::running::{Done, Running};
use crate::config::{LoadType, When};
use crate::model::{Analyze, Result};

impl<'a> Running<'a> {
    pub fn run_command(&self, verdicts: &Verdicts) -> Result<Done> {
        let (task, scope, is_full) = (self.task, self.scope(), self.load == LoadType::Full);
        let rebuilds = is_full || verdicts.rebuild_indexes != Some(false) || self.is_command_done();
        let is_unasked = task.options.analyze == Analyze::Auto && !self.has_action(When::Analyze);
        let analyzes = verdicts.analyze.unwrap_or(!is_unasked && task.options.analyze.is_due(is_full, u64::MAX, 0));
        let has_steps_left = analyzes || self.has_action(When::CreateIndex) || self.is_command_done();
        let note = self.next_note(verdicts, analyzes, has_steps_left);

        // Rows that an incremental command adds to must stay, unless an action says otherwise for just such a load.
        let is_named =
            task.written.actions.iter().any(|used| used.when == When::Truncate && used.load == Some(self.load));
        let truncates = is_full || !task.is_incremental_by_design || is_named;
        // A loop that counts on being truncated would double its rows if it started over without.
        let (count, instances) =
            self.instances(truncates || !task.options.truncate && !self.has_action(When::Truncate))?;
        let word = if self.is_command_done() {
            "the steps that were left ran".to_owned()
        } else {
            let mut first = Vec::new();
            // A loop that resumes has done this already.
            if instances.len() == count as usize {
                if rebuilds {
                    self.run_actions_in(When::DropIndex, &scope)?;
                }
                if truncates && !self.run_actions_in(When::Truncate, &scope)? && task.options.truncate {
                    first = self.for_each_table(When::Truncate, count)?;
                }
            }
            self.run_instances(&first, (count, &instances), note.as_ref())?
        };
        if rebuilds {
            self.run_actions_in(When::CreateIndex, &scope)?;
        }
        if analyzes && !self.run_actions_in(When::Analyze, &scope)? {
            self.execute_each(&self.for_each_table(When::Analyze, count)?)?;
            self.step("analyze");
        }
        Ok(Done { word, note })
    }

    /// Runs the `truncation` and then the command itself, stores the note, and returns a word on it.
    fn run_instances(
        &self,
        truncation: &[(&str, String)],
        (count, instances): (u32, &[u32]),
        note: Option<&Note>,
    ) -> Result<String> {
        let (task, execution, target) = (self.task, self.execution, self.task.written.target());
        let command = task.written.command(self.load);
        let sql = execution.config.sql_of(command);
        let only_sql = sql.as_deref().filter(|_| task.written.repeat.is_none());
        // In one transaction with the rows, the note can't be lost, so an incremental command never runs twice.
        let with_rows = only_sql.is_some() && note.is_some() && execution.notebook.store_of(task)?.is_some();
        let (key, text) = (key_of(task), note.filter(|_| with_rows).map(Note::text));
        // Nor can a failure leave a table empty. But a procedure may commit, which it can do only on its own.
        let is_joined = only_sql.is_some_and(|sql| !sql.trim_start().to_ascii_lowercase().starts_with("call "));
        let (joined, apart): (Vec<_>, Vec<_>) =
            truncation.iter().cloned().partition(|(connection, _)| is_joined && *connection == target);
        let first: String = joined.iter().map(|(_, statement)| format!("{statement};\n")).collect();

        self.execute_each(&apart)?;
        self.repeat(instances, true, |instance| {
            let scope = self.scope_of(self.load, (instance, count));
            match &sql {
                Some(sql) => self.execute(
                    target,
                    &(first.clone() + &scope.sql_on(target, sql)?),
                    text.as_deref().map(|text| (&*key, text)),
                ),
                None => self.run_program(&command.program, &scope, instance),
            }
        })?;
        self.keep_note(note.filter(|_| !with_rows))?;
        let (step, noun) = if sql.is_some() { ("sql", "SQL") } else { ("program", "program") };
        execution.journal.update(self.index, |report| {
            report
                .steps
                .extend((!truncation.is_empty()).then_some("truncate").into_iter().chain([step]).map(str::to_owned));
            report.command_done = !execution.is_dry();
        });
        let which = match self.load {
            _ if !task.is_incremental_by_design => "",
            LoadType::Full => "full ",
            LoadType::Incremental => "incremental ",
        };
        let times =
            task.written.repeat.as_ref().map_or(String::new(), |_| format!(" {} time(s), of {count}", instances.len()));
        Ok(format!("its {which}{noun} {}{times}", if execution.is_dry() { "would run" } else { "ran" }))
    }

    /// decant's own statement with its connection, once for each table that any instance writes.
    fn for_each_table(&self, when: When, instances: u32) -> Result<Vec<(&'a str, String)>> {
        let (instances, mut seen) = (instances.max(1), HashSet::new());
        let each =
            (1..=instances).map(|instance| self.written_tables(&self.scope_of(self.load, (instance, instances))));
        let tables = each.collect::<Result<Vec<_>>>()?.concat().into_iter().filter(|table| seen.insert(table.clone()));
        tables.map(|(connection, table)| Ok((connection, self.statement_for(when, connection, &table)?))).collect()
    }

    fn execute_each(&self, statements: &[(&str, String)]) -> Result<()> {
        statements.iter().try_for_each(|(connection, sql)| self.execute(connection, sql, None))
    }
}
