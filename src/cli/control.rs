//! A project, reached through its server where one is running.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use decant::server::{Client, Launch, Operation};
use decant::{PlanJob, Project, Result, RunEvent, RunReport, RunStatus, TaskStatus};
use serde::de::DeserializeOwned;

use super::progress::Console;
use super::{cancel_on_signal, run_text};

const POLL: Duration = Duration::from_millis(50);

pub enum Control {
    Here(Box<Project>),
    Served(Client),
}

impl Control {
    pub fn open(file: &Path, server: Option<&str>) -> Result<Control> {
        match server.map_or_else(|| Client::of_project(file), |url| Client::at(url).map(Some))? {
            Some(client) => Ok(Control::Served(client)),
            None => Project::open(file).map(|project| Control::Here(Box::new(project))),
        }
    }

    /// `T` is the type of the operation's result.
    pub fn ask<T: DeserializeOwned>(&self, operation: Operation) -> Result<T> {
        let answer = match self {
            Control::Here(project) => operation.perform(project),
            Control::Served(client) => client.perform(&operation),
        };
        serde_json::from_value(answer?).map_err(|_| decant::Error::usage("the server is another release of decant"))
    }

    /// Runs a plan to its end, and shows its tasks as they go.
    pub fn run(&self, plan: Option<&str>, launch: Launch) -> Result<RunReport> {
        let (console, cancel) = (Console::new(String::new()), cancel_on_signal());
        let client = match self {
            Control::Served(client) => client,
            Control::Here(project) => {
                let job = plan.map_or_else(PlanJob::default, PlanJob::new).cancelled_by(cancel);
                return launch.apply(&job.on_event(move |event| show(&console, event)), project);
            }
        };
        let mut run = client.start(plan, launch)?;
        show(&console, RunEvent::Started(&run));
        let mut shown: HashMap<_, _> = run.tasks.iter().map(|task| (task.name.clone(), task.status)).collect();
        while run.status == RunStatus::Running {
            std::thread::sleep(POLL);
            if cancel.is_cancelled() {
                client.perform(&Operation::Stop { plan: Some(run.plan.clone()) })?;
            }
            run = client.run(run.process_id)?;
            for task in run.tasks.iter().filter(|task| task.status != TaskStatus::Runnable) {
                if shown.insert(task.name.clone(), task.status) != Some(task.status) {
                    show(&console, RunEvent::Task(task));
                }
            }
        }
        Ok(run)
    }
}

fn show(console: &Console, event: RunEvent) {
    match event {
        RunEvent::Started(run) => console.line(&run_text::start(run)),
        RunEvent::Task(task) => console.line(&run_text::task(task)),
        RunEvent::InTask { task, event } => console.show_in_task(task, event),
        _ => {}
    }
}
