//! Running a plan, for the first time or again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::assemble::Plan;
use super::databases::Databases;
use super::execution::Execution;
use super::journal::Journal;
use super::notes::Notebook;
use super::{Project, needs};
use crate::app::on_own_thread;
use crate::model::{Cancel, Error, Result, RunEvent, RunObserver, RunReport, RunStatus, TaskReport, TaskStatus, every};
use crate::scheduler::{History, board};

/// How often a run looks whether `decant stop` was given.
const STOP_POLL: Duration = Duration::from_millis(100);

/// One of a project's plans, to run. Each call blocks until the run ends.
///
/// An `Err` means that the run could not start. A task that fails is in the report.
#[derive(Clone)]
pub struct PlanJob {
    plan: Option<String>,
    observer: RunObserver,
    cancel: Cancel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Start {
    Dry,
    Fresh,
    Again,
}

/// The plan named `default`, or for a restart, whichever plan ran last.
impl Default for PlanJob {
    fn default() -> PlanJob {
        PlanJob { plan: None, observer: Arc::new(|_| ()), cancel: Cancel::default() }
    }
}

impl PlanJob {
    /// The plan of this name.
    pub fn new(plan: &str) -> PlanJob {
        PlanJob { plan: Some(plan.to_owned()), ..PlanJob::default() }
    }

    /// Calls `observer` with each event. It runs on the tasks' own threads, so it should be quick.
    pub fn on_event(self, observer: impl Fn(RunEvent<'_>) + Send + Sync + 'static) -> PlanJob {
        PlanJob { observer: Arc::new(observer), ..self }
    }

    /// Lets `cancel` stop the run.
    pub fn cancelled_by(self, cancel: Cancel) -> PlanJob {
        PlanJob { cancel, ..self }
    }

    /// A new run, with a new process id.
    pub fn run(&self, project: &Project) -> Result<RunReport> {
        on_own_thread(|| self.start(project, Start::Fresh))
    }

    /// Continues the last run, which must have failed or been stopped, with the tasks that it didn't complete.
    pub fn restart(&self, project: &Project) -> Result<RunReport> {
        on_own_thread(|| self.start(project, Start::Again))
    }

    /// Reports the order, the decisions and the SQL, and writes nothing.
    pub fn dry_run(&self, project: &Project) -> Result<RunReport> {
        on_own_thread(|| self.start(project, Start::Dry))
    }

    fn start(&self, project: &Project, start: Start) -> Result<RunReport> {
        let (started, started_at, cancel) = (Instant::now(), Timestamp::now(), self.cancel.child());
        let history = (start != Start::Dry).then(|| project.records()).transpose()?;
        let last_plan = history
            .filter(|_| start == Start::Again && self.plan.is_none())
            .map(|history| history.runs(None, 1))
            .transpose()?;
        let name = self
            .plan
            .clone()
            .or(last_plan.and_then(|mut runs| runs.pop()).map(|run| run.plan))
            .unwrap_or("default".to_owned());
        project.config.plan(&name)?;
        let lock = history.map(|history| history.lock(&name)).transpose()?;
        let earlier = history
            .zip(lock.as_ref())
            .filter(|_| start == Start::Again)
            .map(|(history, lock)| to_continue(history, history.last_run(&name, lock)?, &name))
            .transpose()?;

        let databases = Databases::new(project, start == Start::Dry, &cancel);
        let (mut plan, notebook) = (Plan::assemble(&databases, &name)?, Notebook::new(&databases));
        let reserved = needs::reserve(&databases, &mut plan)?;
        let stores = stores_of(&plan, &notebook)?;
        let mut durable = None;
        let mut is_empty = false;
        for &store in &stores {
            match databases.store(store)?.is_in_memory() {
                true => is_empty |= earlier.as_ref().is_some_and(|earlier| earlier.started_at < project.opened_at),
                false => durable = durable.or(Some(store)),
            }
        }

        let status = if start == Start::Dry { RunStatus::Planned } else { RunStatus::Running };
        let mut run = match &earlier {
            Some(earlier) => {
                RunReport { status, attempts: earlier.attempts + 1, started_at, seconds: 0.0, ..earlier.clone() }
            }
            None => RunReport {
                status,
                plan: name.clone(),
                attempts: 1,
                first_started_at: started_at,
                started_at,
                ..RunReport::default()
            },
        };
        // A store in memory has lost what the earlier attempt put in it.
        run.tasks = initial_reports(&plan, earlier.as_ref().filter(|_| !is_empty));
        if let Some(history) = history {
            if earlier.is_none() {
                run.process_id = notebook.least_process_id(durable)?;
            }
            history.begin(&mut run)?;
            notebook.keep_process_id(durable, run.process_id)?;
        }
        let done: Vec<_> = plan
            .jobs
            .iter()
            .map(|job| job.iter().all(|&task| run.tasks[task].status == TaskStatus::Completed))
            .collect();
        let process_id = run.process_id;

        let journal = Journal::new(run, history, &self.observer, &cancel)?;
        let execution = Execution::new(&databases, &plan, &journal, &notebook, &reserved.widths)?;
        let is_asked_to_stop = || history.is_some_and(|history| history.is_asked_to_stop(process_id).unwrap_or(false));
        let run_jobs = || board::run(&plan.nodes, &reserved.needs, &reserved.limits, &done, &cancel, &execution);
        every(
            STOP_POLL,
            || {
                if is_asked_to_stop() {
                    cancel.cancel()
                }
            },
            run_jobs,
        );
        drop(execution);

        for store in stores.into_iter().filter(|_| history.is_some() && !cancel.is_cancelled()) {
            if let Err(error) = databases.on(store, |console| console.tidy()) {
                journal.log(&format!("tidying {store} failed, which loses no rows: {error}"));
            }
        }
        conclude(&mut journal.run.lock(), started);
        let run = journal.close()?;
        let executor = &project.config.executor;
        history
            .map_or(Ok(()), |history| {
                history.prune(&name, executor.history_days.unwrap_or(90), executor.history_runs.unwrap_or(1000))
            })
            .map(|()| run)
    }
}

/// The stores that the plan's tasks write to, with `target` first.
fn stores_of<'t>(plan: &'t Plan, notebook: &Notebook) -> Result<Vec<&'t str>> {
    let mut asked = std::collections::HashSet::new();
    let tasks = plan.tasks.iter().filter(|task| !task.runs_a_program() && asked.insert(task.written.target()));
    let mut stores: Vec<_> = tasks.filter_map(|task| notebook.store_of(task).transpose()).collect::<Result<_>>()?;
    stores.sort_by_key(|store| *store != "target");
    Ok(stores)
}

fn to_continue(history: &History, last: Option<RunReport>, plan: &str) -> Result<RunReport> {
    let refuse = |problem: String| Err(Error::usage(problem).with_hint("start a new run with decant run"));
    match last {
        None => refuse(format!("the plan {plan} has no run to continue")),
        Some(run) if run.status == RunStatus::Completed => {
            refuse(format!("the last run of {plan} completed, so there is nothing to continue"))
        }
        // Rows that it stamped with its lower process id would look old to that task.
        Some(run) => match history.overtaken_by(run.process_id)? {
            Some((later, task)) => {
                refuse(format!("the run {later} has completed the task {task} since the run {} ended", run.process_id))
            }
            None => Ok(run),
        },
    }
}

fn initial_reports(plan: &Plan, earlier: Option<&RunReport>) -> Vec<TaskReport> {
    let before: std::collections::HashMap<_, _> =
        earlier.iter().flat_map(|run| &run.tasks).map(|task| (&task.name, task)).collect();
    let of_job = |(job, node): (&Vec<usize>, &crate::policy::order::Node)| {
        let after: Vec<_> =
            node.after.keys().flat_map(|&job| &plan.jobs[job]).map(|&task| plan.tasks[task].name.clone()).collect();
        let reason = match &after[..] {
            [] => "it is about to be considered".to_owned(),
            [only] => format!("it waits for {only}"),
            [first, rest @ ..] => format!("it waits for {first} and {} more", rest.len()),
        };
        let report = |&task: &usize| {
            let task = &plan.tasks[task];
            let fresh = TaskReport {
                name: task.name.clone(),
                after: after.clone(),
                reason: reason.clone(),
                stamps: task.stamps.clone(),
                follows: task.follows.clone(),
                ..TaskReport::default()
            };
            match before.get(&task.name) {
                Some(&done) if done.status == TaskStatus::Completed => {
                    TaskReport { after: fresh.after, ..done.clone() }
                }
                Some(begun) => TaskReport {
                    started_at: begun.started_at,
                    instances_done: begun.instances_done.clone(),
                    command_done: begun.command_done,
                    ..fresh
                },
                None => fresh,
            }
        };
        job.iter().map(report).collect::<Vec<_>>()
    };
    plan.jobs.iter().zip(&plan.nodes).flat_map(of_job).collect()
}

fn conclude(run: &mut RunReport, started: Instant) {
    let any = |status| run.tasks.iter().any(|task| task.status == status);
    run.status = match run.status {
        _ if any(TaskStatus::Stopped) => RunStatus::Stopped,
        _ if any(TaskStatus::Failed) => RunStatus::Failed,
        _ if any(TaskStatus::NotExecuted) => RunStatus::Stopped,
        RunStatus::Planned => RunStatus::Planned,
        _ => RunStatus::Completed,
    };
    run.seconds = started.elapsed().as_secs_f64();
}
