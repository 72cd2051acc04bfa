//! Starting plans when they are due or asked for, and keeping track of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use super::alerts::Alerts;
use super::figures::Figures;
use super::storage::ServedStore;
use super::{Launch, Log};
use crate::app::{PlanJob, Project, is_out_of_memory};
use crate::config::Schedule;
use crate::model::{Cancel, Error, ErrorKind, Event, Result, RunEvent, RunReport, RunStatus, TaskStatus};

/// The runs that give the tables' ages at start-up.
const RUNS_TO_RECALL: usize = 50;
const BUSY_WAIT: Duration = Duration::from_secs(1);
const FIRST_LOAD_WAITS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(3600));

pub struct Runner {
    project: RwLock<Arc<Project>>,
    pub plans: Mutex<BTreeMap<String, PlanState>>,
    pub figures: Mutex<Figures>,
    pub store: Option<ServedStore>,
    /// Why the file as it is now was refused, if it was.
    pub file_error: Mutex<Option<String>>,
    pub log: Log,
    alerts: Alerts,
    shutdown: Cancel,
}

/// `GET /api/status` shows the fields that aren't skipped.
#[derive(Default, Serialize)]
pub struct PlanState {
    pub is_running: bool,
    /// Of the run under way.
    pub process_id: Option<u64>,
    /// Ticks that come while it runs become this one start.
    pub queued: Option<Launch>,
    next_run_at: Option<Timestamp>,
    /// Why its last run failed, or could not start.
    pub failure: Option<String>,
    pub is_stale: bool,
    /// For each running copy task.
    progress: BTreeMap<String, Progress>,
    #[serde(skip)]
    schedule: Option<Schedule>,
    #[serde(skip)]
    stale_after: Option<Duration>,
    #[serde(skip)]
    fresh_at: Timestamp,
    #[serde(skip)]
    not_before: Timestamp,
    /// For a store in memory that it has yet to fill: the wait before the next attempt, if this one fails.
    #[serde(skip)]
    first_load: Option<Duration>,
    /// No task of it has run since the store in memory was opened.
    #[serde(skip)]
    is_unloaded: bool,
}

#[derive(Default, Serialize)]
struct Progress {
    rows: u64,
    estimated_rows: Option<u64>,
}

impl Runner {
    pub fn new(project: Project, store: Option<ServedStore>, log: Log, shutdown: Cancel) -> Result<Runner> {
        let (alerts, project) = (Alerts::new(project.config().webhook()?, log.clone()), Arc::new(project));
        let (plans, figures, file_error) = Default::default();
        let runner =
            Runner { project: project.clone().into(), plans, figures, store, file_error, log, alerts, shutdown };
        runner.adopt(project.clone())?;
        let mut plans = runner.plans.lock();
        if runner.is_in_memory() {
            let has_schedule = plans.values().any(|plan| plan.schedule.is_some());
            for (name, plan) in plans.iter_mut() {
                if plan.schedule.is_some() || !has_schedule && name == "default" {
                    (plan.queued, plan.first_load) = (Some(Launch::Run), Some(FIRST_LOAD_WAITS.0));
                    plan.is_unloaded = true;
                }
            }
        } else {
            for (name, plan) in plans.iter_mut() {
                plan.queued = project.records()?.was_cut_off(name)?.then_some(Launch::Resume);
            }
            project.history(None, RUNS_TO_RECALL)?.iter().rev().for_each(|run| runner.figures.lock().add(run, false));
        }
        drop(plans);
        Ok(runner)
    }

    fn is_in_memory(&self) -> bool {
        self.store.as_ref().is_some_and(|store| store.is_in_memory)
    }

    pub fn project(&self) -> Arc<Project> {
        self.project.read().clone()
    }

    /// Later runs use `project`. Those under way keep the one that they began with.
    pub fn adopt(&self, project: Arc<Project>) -> Result<()> {
        let (config, now, mut plans) = (project.config(), Timestamp::now(), self.plans.lock());
        for name in config.plans.keys() {
            let last = project.history(Some(name), 1)?.pop().filter(|_| !self.is_in_memory());
            let plan = plans.entry(name.clone()).or_insert_with(|| PlanState {
                fresh_at: last
                    .as_ref()
                    .filter(|run| run.status == RunStatus::Completed)
                    .map_or(now, |run| run.started_at),
                failure: last.as_ref().filter(|run| run.status == RunStatus::Failed).map(why_failed),
                ..PlanState::default()
            });
            let schedule = config.schedule(name)?;
            if plan.schedule != schedule {
                plan.next_run_at = schedule.as_ref().and_then(|schedule| match (schedule, &last) {
                    (_, Some(last)) => schedule.after(last.started_at),
                    (Schedule::Every(_), None) => Some(now),
                    (Schedule::Cron(..), None) => schedule.after(now),
                });
            }
            (plan.schedule, plan.stale_after) = (schedule, config.stale_after(name)?);
        }
        plans.retain(|name, plan| plan.is_running || config.plans.contains_key(name));
        *self.project.write() = project;
        Ok(())
    }

    /// Why the store's tables can't be read yet, if they can't.
    pub fn obstacle(&self) -> Option<Error> {
        let plans = self.plans.lock();
        let (name, plan) = plans.iter().find(|(_, plan)| plan.is_unloaded)?;
        let state = match plan.failure {
            Some(_) => "failed, and is tried again",
            None if plan.is_running || plan.queued.is_some() => "is under way",
            None => "was stopped; decant start continues it",
        };
        let text = format!("the store is in memory and is still loading: the first run of the plan {name} {state}");
        Some(Error::busy(text).with_sqlstate("57P03"))
    }

    /// A table may be missing only because its first load has failed so far.
    pub fn explain_missing(&self, error: Error) -> Error {
        match self.plans.lock().iter().find(|(_, plan)| plan.first_load.is_some()) {
            Some((name, _)) => error
                .context(format!("the store is still loading, as the plan {name} has yet to complete"))
                .with_sqlstate("57P03"),
            None => error,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.plans.lock().values().all(|plan| !plan.is_running)
    }

    /// Starts what is due, and reports what has gone stale.
    pub fn tick(self: &Arc<Self>) {
        let now = Timestamp::now();
        for (name, plan) in self.plans.lock().iter_mut() {
            if plan.next_run_at.is_some_and(|next| next <= now) {
                plan.queued.get_or_insert(Launch::Run);
                plan.next_run_at = plan.schedule.as_ref().and_then(|schedule| schedule.after(now));
            }
            if let Some(launch) = plan.queued.filter(|_| !plan.is_running && plan.not_before <= now) {
                self.spawn(name, plan, launch, None);
            }
            let is_stale = plan.stale_after.is_some_and(|limit| plan.fresh_at + limit < now);
            if is_stale && !plan.is_stale {
                let text = format!("The plan {name} is stale: no run has completed since {:.0}.", plan.fresh_at);
                self.alerts.raise("stale", name, None, &text);
            }
            plan.is_stale = is_stale;
        }
    }

    /// Starts a plan now, and returns its run as it has begun. No name means `default`, or to restart, the last plan.
    pub fn start(self: &Arc<Self>, name: Option<String>, launch: Launch) -> Result<RunReport> {
        let (project, (reply, answer)) = (self.project(), crossbeam_channel::bounded(1));
        let last = project.history(None, 1)?.pop().filter(|_| launch == Launch::Restart);
        let name = name.or(last.map(|run| run.plan)).unwrap_or("default".to_owned());
        project.config().plan(&name)?;
        self.shutdown.check()?;
        match self.plans.lock().get_mut(&name).filter(|plan| !plan.is_running) {
            Some(plan) => self.spawn(&name, plan, launch, Some(reply)),
            None => return Err(crate::scheduler::is_running(&name)),
        }
        answer.recv().unwrap_or_else(|_| Err(Error::database("the run ended before it began")))
    }

    fn spawn(self: &Arc<Self>, name: &str, plan: &mut PlanState, launch: Launch, reply: Option<Reply>) {
        (plan.is_running, plan.queued) = (true, plan.queued.filter(|_| reply.is_some()));
        let (runner, name) = (self.clone(), name.to_owned());
        std::thread::spawn(move || {
            let (project, run) = (runner.project(), || runner.run(&name, launch, reply.clone()));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
            let outcome = outcome.unwrap_or_else(|_| Err(Error::database("decant has a fault, which its log shows")));
            runner.conclude(&project, &name, &outcome, reply.is_none().then_some(launch));
            reply.zip(outcome.err()).map(|(reply, error)| reply.try_send(Err(error)));
        });
    }

    fn run(self: &Arc<Self>, name: &str, launch: Launch, reply: Option<Reply>) -> Result<RunReport> {
        let (project, runner, own_name) = (self.project(), self.clone(), name.to_owned());
        let job = PlanJob::new(name).cancelled_by(self.shutdown.clone()).on_event(move |event| {
            runner.plans.lock().get_mut(&own_name).into_iter().for_each(|plan| plan.hear(event));
            if let (RunEvent::Started(run), Some(reply)) = (event, &reply) {
                let _ = reply.try_send(Ok(run.clone()));
            }
        });
        launch.apply(&job, &project)
    }

    /// `scheduled` is how the server itself started it, unless a caller did.
    fn conclude(&self, project: &Project, name: &str, outcome: &Result<RunReport>, scheduled: Option<Launch>) {
        let (now, mut has_room) = (Timestamp::now(), false);
        if let Ok(run) = outcome {
            self.figures.lock().add(run, true);
            let overflowed = run.tasks.iter().any(|task| is_out_of_memory(&task.reason));
            let sized = self.store.as_ref().map(|store| match run.status {
                RunStatus::Completed => store.record(project, &self.log).map(|()| false),
                _ if overflowed && !store.may_spill() => store.overflow(project, "a load", &self.log),
                _ => Ok(false),
            });
            has_room = sized.is_some_and(|sized| {
                sized.inspect_err(|error| (self.log)(&format!("The store stays as it is: {error}"))).unwrap_or(false)
            });
        }
        let mut plans = self.plans.lock();
        let Some(plan) = plans.get_mut(name) else { return };
        (plan.is_running, plan.process_id, plan.progress) = (false, None, BTreeMap::new());
        let failure = match (outcome, scheduled) {
            (Err(error), Some(launch)) if error.kind() == ErrorKind::Busy => {
                (plan.queued, plan.not_before) = (Some(launch), now + BUSY_WAIT);
                None
            }
            (Err(error), Some(_)) if error.kind() != ErrorKind::Interrupted => Some((None, error.to_string())),
            (Err(_), _) => None,
            (Ok(run), _) if run.status == RunStatus::Failed => {
                plan.is_unloaded &= has_room || !run.tasks.iter().any(|task| task.status == TaskStatus::Completed);
                Some((Some(run.process_id), why_failed(run)))
            }
            (Ok(run), _) => {
                let RunReport { process_id, status, seconds, .. } = run;
                (self.log)(&format!("Run {process_id} of plan {name} {status} after {seconds:.2} s."));
                if *status == RunStatus::Completed {
                    (plan.failure, plan.fresh_at) = (None, run.started_at);
                    (plan.first_load, plan.is_unloaded) = (None, false);
                }
                None
            }
        };
        if let Some((process_id, why)) = failure {
            self.alerts.raise("failed", name, process_id, &format!("The plan {name} failed: {why}"));
            plan.failure = Some(why);
            if has_room {
                plan.queued.get_or_insert(Launch::Run);
            } else if let Some(wait) = plan.first_load {
                plan.next_run_at = Some(plan.next_run_at.unwrap_or(Timestamp::MAX).min(now + wait));
                plan.first_load = Some((2 * wait).min(FIRST_LOAD_WAITS.1));
            }
        }
        plans.retain(|name, plan| plan.is_running || self.project().config().plans.contains_key(name));
    }
}

type Reply = Sender<Result<RunReport>>;

impl PlanState {
    fn hear(&mut self, event: RunEvent) {
        match event {
            RunEvent::Started(run) => self.process_id = Some(run.process_id),
            RunEvent::Task(task) => drop(self.progress.remove(&task.name)),
            RunEvent::InTask { task, event: Event::Started { estimated_rows, .. } } => {
                self.progress.insert(task.to_owned(), Progress { rows: 0, estimated_rows });
            }
            RunEvent::InTask { task, event: Event::Progress { rows, .. } } => {
                self.progress.get_mut(task).into_iter().for_each(|progress| progress.rows = rows)
            }
            RunEvent::InTask { .. } => {}
        }
    }
}

fn why_failed(run: &RunReport) -> String {
    let failed: Vec<_> = run.tasks.iter().filter(|task| task.status == TaskStatus::Failed).collect();
    match &failed[..] {
        [] => "its process ended".to_owned(),
        [only] => format!("{}: {}", only.name, only.reason),
        [first, rest @ ..] => format!("{} and {} more task(s): {}", first.name, rest.len(), first.reason),
    }
}
