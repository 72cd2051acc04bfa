//! ClickHouse as a target, on real servers.

mod cluster;
mod faults;
mod merges;
mod tables;
mod values;

use crate::support::{ChDatabase, ClickHouse, Decant, Outcome, Scene, assert_same_rows};

pub struct Both<'a> {
    pub source: Scene<'static>,
    pub store: ChDatabase<'a>,
}

impl<'a> Both<'a> {
    pub fn new(setup: &str) -> Both<'static> {
        Both::on(ClickHouse::shared(), Scene::new(setup), false)
    }

    /// On one server and then on the cluster, with a source in which only its own writes look like changes.
    pub fn each_way(setup: &str, test: impl Fn(&Both)) {
        for is_cluster in [false, true] {
            test(&Both::on(ClickHouse::shared(), Scene::alone(setup), is_cluster));
        }
    }

    pub fn on(servers: &'a ClickHouse, source: Scene<'static>, is_cluster: bool) -> Both<'a> {
        Both { store: ChDatabase::new(servers, &source.name, is_cluster), source }
    }

    pub fn copy_to(&self, target: &str, arguments: &[&str]) -> Decant {
        self.source.decant(&["copy", &self.source.url(), target, "--json"]).args(arguments)
    }

    pub fn copy(&self, arguments: &[&str]) -> Outcome {
        self.copy_to(&self.store.url(), arguments).run()
    }

    pub fn verify(&self, arguments: &[&str]) -> Outcome {
        self.source.decant(&["verify", &self.source.url(), &self.store.url(), "--json"]).args(arguments).run()
    }

    #[track_caller]
    pub fn assert_same(&self, sql: &str) {
        assert_same_rows(self.source.rows(sql), self.store.rows(sql));
    }

    pub fn types(&self, table: &str) -> Vec<String> {
        self.store
            .rows(&format!("SELECT type FROM system.columns WHERE database = currentDatabase() AND table = '{table}'"))
    }
}

pub fn numbers(rows: u32) -> String {
    format!(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, n % 7 FROM generate_series(1, {rows}) n;"
    )
}
