//! What each job reserves before it starts: a job's place, workers, and connections to each database that has a limit.

use super::assemble::Plan;
use super::databases::{Databases, canonical};
use super::task::Task;
use crate::config::DatabaseKind;
use crate::model::{CopyOptions, Error, Result};
use crate::policy::{self, Budget, Tuning};
use crate::scheduler::board::Needs;

pub struct Reservations {
    /// Jobs, workers, and then each limited connection.
    pub limits: Vec<usize>,
    /// For each job.
    pub needs: Vec<Needs>,
    /// For each job, how many instances of its loop run at once.
    pub widths: Vec<usize>,
}

struct Limits<'p> {
    databases: &'p Databases<'p>,
    connections: Vec<&'p str>,
    amounts: Vec<usize>,
}

/// Lowers the automatic numbers of threads until each job fits. Refuses a job that never could.
pub fn reserve(databases: &Databases, plan: &mut Plan) -> Result<Reservations> {
    let config = &databases.project.config;
    let limited = config
        .connections
        .keys()
        .filter(|name| canonical(config, name) == *name)
        .filter_map(|name| Some((&name[..], databases.limit(name)?)));
    let (connections, of_connections): (Vec<_>, Vec<_>) = limited.unzip();
    let jobs = Budget::new(
        &CopyOptions { jobs: config.executor.copy.table.jobs, ..CopyOptions::default() },
        policy::cores(),
        usize::MAX,
    )
    .jobs;
    let limits = Limits {
        databases,
        connections,
        amounts: [vec![jobs, config.executor.workers.unwrap_or(usize::MAX)], of_connections].concat(),
    };
    let is_limited = limits.amounts[1..].iter().any(|amount| *amount < usize::MAX);

    let mut of_tasks = Vec::new();
    for task in &mut plan.tasks {
        // Otherwise tables that go together are loaded side by side.
        task.options.jobs = if is_limited { Some(1) } else { task.options.jobs };
        of_tasks.push(limits.fit(task).map_err(config.at(&["tasks", task.entry]))?);
    }
    let (mut needs, mut widths) = (Vec::new(), Vec::new());
    for job in &plan.jobs {
        let drivers = plan
            .gates
            .iter()
            .filter(|gate| job.iter().any(|task| gate.members.contains(task)))
            .flat_map(|gate| &gate.drivers);
        let most =
            |thing: usize| job.iter().chain(drivers.clone()).map(|&task| of_tasks[task][thing]).max().unwrap_or(0);
        let one: Needs = (0..limits.amounts.len()).map(most).collect();
        let fitting =
            one.iter().zip(&limits.amounts).filter_map(|(need, amount)| amount.checked_div(*need)).min().unwrap_or(1);
        let width =
            if plan.tasks[job[0]].written.repeat.as_ref().is_some_and(|repeat| repeat.parallel) { fitting } else { 1 };
        needs.push(one.iter().map(|need| need * width).collect());
        widths.push(width);
    }
    Ok(Reservations { limits: limits.amounts, needs, widths })
}

impl Limits<'_> {
    fn needs(&self, task: &Task, readers: usize, writers: usize) -> Needs {
        let (config, written) = (&self.databases.project.config, task.written);
        let of_connection = |&connection: &&str| {
            let is = |name: &str| canonical(config, name) == connection;
            // One holds the snapshot, and one the target's locks.
            let reading = if written.is_copy() && is(written.source()) { readers + 1 } else { 0 };
            let writing =
                if written.is_copy() && is(written.target()) { writers.max(task.options.index_jobs) + 1 } else { 0 };
            let is_embedded = matches!(self.databases.kind(connection), Ok(DatabaseKind::Duckdb | DatabaseKind::Files));
            // A copy's other statements run beside the snapshot's connection, but not beside its readers.
            if is_embedded { usize::from(writing > 0) } else { reading + writing }
                .max(task.connections.iter().any(|name| is(name)).into())
        };
        [1, if written.is_copy() { readers + writers } else { 1 }]
            .into_iter()
            .chain(self.connections.iter().map(of_connection))
            .collect()
    }

    fn fit(&self, task: &mut Task) -> Result<Needs> {
        let usual = Tuning::new(&task.options, &Budget::for_server(&task.options, policy::cores(), 1));
        let (mut readers, mut writers) = (usual.readers, usual.writers);
        loop {
            let needs = self.needs(task, readers, writers);
            let Some(short) = needs.iter().zip(&self.amounts).position(|(need, amount)| need > amount) else {
                task.options.readers = task.options.readers.or(Some(readers).filter(|_| readers < usual.readers));
                task.options.writers = task.options.writers.or(Some(writers).filter(|_| writers < usual.writers));
                return Ok(needs);
            };
            let helps = |readers, writers| self.needs(task, readers, writers)[short] < needs[short];
            let fewer_readers = task.options.readers.is_none() && readers > 1 && helps(readers - 1, writers);
            let fewer_writers = task.options.writers.is_none() && writers > 1;
            match () {
                () if fewer_readers && (readers >= writers || !fewer_writers || !helps(readers, writers - 1)) => {
                    readers -= 1
                }
                () if task.options.index_jobs >= writers.max(2) && short > 1 => task.options.index_jobs -= 1,
                () if fewer_writers => writers -= 1,
                () => {
                    let (what, key) = match short {
                        1 => ("workers".to_owned(), "workers"),
                        _ => (format!("connections to {}", self.connections[short - 2]), "max_connections"),
                    };
                    return Err(Error::usage(format!(
                        "the task {} needs {} {what}, and could never start under the limit of {}",
                        task.name, needs[short], self.amounts[short]
                    ))
                    .with_hint(format!("raise {key}, or lower the task's readers or writers")));
                }
            }
        }
    }
}
