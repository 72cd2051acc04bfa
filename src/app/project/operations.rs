//! What an operator does between runs.

use std::collections::BTreeSet;
use std::time::Duration;

use super::assemble::{Assembly, Plan};
use super::databases::Databases;
use super::notes::Notebook;
use super::task::fixed_scope;
use super::{Project, needs};
use crate::app::on_own_thread;
use crate::config::{LoadType, Usage};
use crate::db::files::check_loader;
use crate::model::{Cancel, Error, Result, RunReport, RunStatus, TaskStatus, did_you_mean};
use crate::program;

impl Project {
    pub(super) fn with_databases<T: Send>(
        &self,
        read_only: bool,
        work: impl FnOnce(&Databases) -> Result<T> + Send,
    ) -> Result<T> {
        on_own_thread(|| work(&Databases::new(self, read_only, &Cancel::default())))
    }

    /// The latest runs of one plan or of all, newest first.
    pub fn history(&self, plan: Option<&str>, most: usize) -> Result<Vec<RunReport>> {
        plan.map(|plan| self.config.plan(plan)).transpose()?;
        self.records()?.runs(plan, most)
    }

    /// Stops one plan or all, in whichever process they run, and returns their runs once they have ended.
    pub fn stop(&self, plan: Option<&str>) -> Result<Vec<RunReport>> {
        let (history, mut stopped) = (self.records()?, Vec::new());
        plan.map(|plan| self.config.plan(plan)).transpose()?;
        for name in self.config.plans.keys().filter(|name| plan.is_none_or(|plan| plan == *name)) {
            let mut asked = None;
            while history.is_running(name)? {
                // A run holds its lock before it has its record.
                match history.runs(Some(name), 1)?.pop().filter(|run| run.status == RunStatus::Running) {
                    Some(run) if asked.is_none_or(|asked| asked == run.process_id) => {
                        history.ask_to_stop(*asked.insert(run.process_id))?
                    }
                    _ if asked.is_some() => break,
                    _ => {}
                }
                std::thread::sleep(Duration::from_millis(50));
            }
            stopped.extend(asked.map(|id| history.run(id)).transpose()?.flatten());
        }
        Ok(stopped)
    }

    /// Counts tasks of the last run as completed, so that a restart goes on without them. No mark moves, so their next
    /// load has all that this one missed. Returns their names.
    pub fn mark_completed(&self, plan: Option<&str>, names: &[String]) -> Result<Vec<String>> {
        let (history, none) = (self.records()?, || Error::usage("there is no failed or stopped run to mark a task in"));
        let plan = self.history(plan, 1)?.pop().ok_or_else(none)?.plan;
        let lock = history.lock(&plan)?;
        let mut run =
            history.last_run(&plan, &lock)?.filter(|run| run.status != RunStatus::Completed).ok_or_else(none)?;
        let mut marked = Vec::new();
        for name in names
            .iter()
            .flat_map(|name| self.config.groups.get(name).map_or(std::slice::from_ref(name), |group| &group.tasks))
        {
            let is_of_entry = |task: &str| {
                self.config.tasks.contains_key(name)
                    && !self.config.tasks.contains_key(task)
                    && task.starts_with(&format!("{name}."))
            };
            let found: Vec<_> = (0..run.tasks.len())
                .filter(|&index| run.tasks[index].name == *name || is_of_entry(&run.tasks[index].name))
                .collect();
            if found.is_empty() {
                let hint = did_you_mean(name, run.tasks.iter().map(|task| &task.name));
                return Err(Error::usage(format!("the run {} has no task named {name}", run.process_id))
                    .with_optional_hint(hint));
            }
            marked.extend(found);
        }
        for &index in &marked {
            let task = &mut run.tasks[index];
            if task.status != TaskStatus::Completed {
                (task.status, task.reason) =
                    (TaskStatus::Completed, format!("it was marked as completed, from {}", task.status));
                history.record_task(run.process_id, index, task)?;
            }
        }
        Ok(marked.into_iter().map(|index| run.tasks[index].name.clone()).collect())
    }

    /// Runs `work` on the tasks that these names of tasks, groups or plans mean. None means every task.
    fn with_tasks<T: Send>(
        &self,
        names: &[String],
        read_only: bool,
        work: impl FnOnce(&Databases, Vec<&super::task::Task>) -> Result<T> + Send,
    ) -> Result<T> {
        self.with_databases(read_only, |databases| {
            let is_plan =
                |name: &&String| self.config.plans.contains_key(*name) && !self.config.tasks.contains_key(*name);
            let mut assembly =
                Assembly::new(databases, self.config.plan(names.iter().find(is_plan).map_or("default", |name| name))?)?;
            let mut chosen: BTreeSet<_> = (0..assembly.tasks.len()).filter(|_| names.is_empty()).collect();
            for name in names {
                chosen.extend(if is_plan(&name) {
                    assembly.choose(name)?.into_iter().collect()
                } else {
                    assembly.find(std::slice::from_ref(name))?
                });
            }
            work(databases, chosen.into_iter().map(|index| &assembly.tasks[index]).collect())
        })
    }

    /// The tasks that these names of tasks, groups or plans mean. None means every task.
    pub fn tasks(&self, names: &[String]) -> Result<Vec<String>> {
        self.with_tasks(names, true, |_, tasks| Ok(tasks.iter().map(|task| task.name.clone()).collect()))
    }

    /// Forgets the marks of those [`tasks`](Self::tasks), so that their next load is full. No row is removed.
    pub fn reset(&self, names: &[String]) -> Result<()> {
        let _locks = self.config.plans.keys().map(|plan| self.records()?.lock(plan)).collect::<Result<Vec<_>>>()?;
        self.with_tasks(names, false, |databases, tasks| {
            let notebook = Notebook::new(databases);
            for task in tasks {
                task.table.iter().try_for_each(|(_, table)| {
                    databases.on(task.written.target(), |console| console.forget_mark(table))
                })?;
                notebook.get(task)?.map_or(Ok(()), |_| notebook.set(task, None))?;
            }
            Ok(())
        })
    }

    /// Tries every connection, assembles every plan, and looks for their tables and programs. Returns what it found.
    pub fn check(&self) -> Result<Vec<Result<String>>> {
        self.with_databases(true, |databases| {
            let connect = |name: &String| {
                let version = databases
                    .on(name, |console| console.version())
                    .map_err(|error| error.context(format!("connection {name}")))?;
                Ok(format!("connection {name}: {}, {version}", databases.store(name)?))
            };
            let mut findings: Vec<_> = self.config.connections.keys().map(connect).collect();
            if findings.iter().all(Result::is_ok) {
                findings.extend(self.config.plans.keys().map(|name| self.check_plan(databases, name)));
            }
            Ok(findings)
        })
    }

    fn check_plan(&self, databases: &Databases, name: &str) -> Result<String> {
        let (config, mut plan) = (&self.config, Plan::assemble(databases, name)?);
        needs::reserve(databases, &mut plan)?;
        let mut catalogs = std::collections::HashMap::new();
        for (job, node) in plan.jobs.iter().zip(&plan.nodes) {
            for task in job.iter().map(|&task| &plan.tasks[task]) {
                let (scope, path) = (fixed_scope(config, task.plan, task.written), ["tasks", task.entry]);
                for program in [LoadType::Full, LoadType::Incremental]
                    .iter()
                    .filter_map(|load| task.written.command(*load).program.first())
                {
                    let mut usage = Usage::default();
                    if scope.survey(program, &mut usage).is_ok() && usage.is_fixed() {
                        program::find(&scope.text(program)?, &config.folder).map_err(config.at(&path))?;
                    }
                }
                check_loader(&task.options.loader).map_err(config.at(&path))?;
                // A task that comes first may be what creates the table.
                if task.table.is_some() && node.after.is_empty() {
                    let catalog = match catalogs.entry(task.written.source()) {
                        std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                        std::collections::hash_map::Entry::Vacant(place) => {
                            place.insert(databases.catalog(task.written.source())?)
                        }
                    };
                    catalog.tables(&task.options.tables).map_err(config.at(&path))?;
                }
            }
        }
        Ok(format!("plan {name}: {} task(s)", plan.tasks.len()))
    }
}
