//! `decant.toml` and the commands that work on it.

mod actions;
mod file;
mod heuristics;
mod operations;
mod order;
mod parameters;
mod restart;
mod unfinished;

use std::fs;

use serde_json::Value;

use crate::support::{Decant, Outcome, Pair, Scene};

/// A project whose `target` is a DuckDB file, and whose `store` is a PostgreSQL database. Or the other way round.
pub struct Plans {
    pub pair: Pair<'static>,
    pub is_postgres: bool,
}

impl Plans {
    pub fn new(source: &str, toml: &str) -> Plans {
        Plans::of(Scene::new(source), false, toml)
    }

    /// On each kind of target in turn, with a server to itself so that only its own writes look like changes.
    pub fn on_both(source: &str, toml: &str, test: impl Fn(&Plans)) {
        [false, true].into_iter().for_each(|is_postgres| test(&Plans::of(Scene::alone(source), is_postgres, toml)));
    }

    pub fn of(source: Scene<'static>, is_postgres: bool, toml: &str) -> Plans {
        let plans = Plans { pair: Pair::of(source, ""), is_postgres };
        plans.write(toml);
        plans
    }

    pub fn source(&self) -> &Scene<'static> {
        &self.pair.source
    }

    /// The connections come last, so that lines count from the start of `toml`.
    pub fn write(&self, toml: &str) {
        let (source, store) = (self.source().url(), self.pair.store.url());
        let target = if self.is_postgres { &store } else { "out.duckdb" };
        let connections = format!("\n[connections]\nsource = '{source}'\ntarget = '{target}'\nstore = '{store}'\n");
        let text = if toml.contains("[connections]") {
            toml.replace("$source", &source).replace("$store", &store)
        } else {
            toml.to_owned() + &connections
        };
        fs::write(self.source().path("decant.toml"), text).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Decant {
        self.source().decant(arguments)
    }

    pub fn decant(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).run()
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.decant(&["run", "--json"]).succeeds()
    }

    pub fn rows(&self, sql: &str) -> Vec<String> {
        if self.is_postgres { self.pair.store.rows(sql) } else { self.source().target_rows(sql) }
    }

    pub fn target_sql(&self, sql: &str) {
        if self.is_postgres { self.pair.store.sql(sql) } else { self.source().target_sql(sql) }
    }

    #[track_caller]
    pub fn assert_same(&self, sql: &str) {
        crate::support::assert_same_rows(self.source().rows(sql), self.rows(sql));
    }

    pub fn touch(&self, file: &str) {
        fs::write(self.source().path(file), "").unwrap();
    }

    /// The lines of a file that programs append to.
    pub fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.source().path(file)).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

impl Outcome {
    /// Each task as `name=status`, with `skipped` for one that a heuristic kept from running.
    pub fn statuses(&self) -> String {
        let status = |task: &Value| {
            if task["skipped"] == true { "skipped".to_owned() } else { task["status"].as_str().unwrap().to_owned() }
        };
        let tasks = self.json()["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| format!("{}={}", task["name"].as_str().unwrap(), status(task)))
            .collect::<Vec<_>>();
        tasks.join(" ")
    }

    #[track_caller]
    pub fn task(&self, name: &str) -> Value {
        self.json()["tasks"].as_array().unwrap().iter().find(|task| task["name"] == name).unwrap().clone()
    }

    pub fn process_id(&self) -> u64 {
        self.json()["process_id"].as_u64().unwrap()
    }
}

/// A task that runs a shell script.
pub fn shell(name: &str, script: &str, more: &str) -> String {
    format!("[tasks.{name}]\nprogram = ['sh', '-c', '''{script}''']\n{more}\n")
}

/// A task that notes its name in the file `ran`.
pub fn noting(name: &str, more: &str) -> String {
    shell(name, &format!("echo {name} >> ran"), more)
}
