//! `decant serve`.

mod api;
mod clients;
mod schedules;
mod store;

use std::fs;

use postgres::{Client, NoTls, SimpleQueryMessage};
use serde_json::Value;

use crate::plans::Plans;
use crate::support::{Outcome, Running, wait_until};

const IN_MEMORY: &str = "[connections]\nsource = '$source'\ntarget = 'duckdb::memory:'\n";
const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT n, 0 FROM generate_series(1, 1000) n";
const COPY: &str = "[tasks.t]\ncopy = 't'\n";
const SERVE: [&str; 5] = ["serve", "--http", "127.0.0.1:0", "--sql", "127.0.0.1:0"];

/// A server on free ports, which is killed when this is dropped.
struct Served {
    process: Option<Running>,
    url: String,
    port: u16,
    token: String,
    password: String,
}

impl Served {
    fn start(plans: &Plans) -> Served {
        let mut process = plans.command(&SERVE).spawn();
        process.wait_for_message("The console and the API are at");
        let read =
            |name: &str| fs::read_to_string(plans.source().path(".decant/server").join(name)).unwrap_or_default();
        let addresses: Value = serde_json::from_str(&read("addresses.json")).unwrap();
        Served {
            process: Some(process),
            url: addresses["local"].as_str().unwrap().to_owned(),
            port: addresses["sql"].as_str().map_or(0, |address| address.rsplit(':').next().unwrap().parse().unwrap()),
            token: read("token").trim().to_owned(),
            password: read("sql-password").trim().to_owned(),
        }
    }

    fn loaded(plans: &Plans) -> Served {
        let served = Served::start(plans);
        wait_until("it has loaded", || served.request("/health", "", None).0 == 200);
        served
    }

    #[track_caller]
    fn wait_for(&mut self, message: &str) {
        self.process.as_mut().unwrap().wait_for_message(message);
    }

    fn end(mut self, signal: &str) -> Outcome {
        let process = self.process.take().unwrap();
        process.signal(signal);
        process.finish()
    }

    fn request(&self, path: &str, token: &str, body: Option<&str>) -> (u16, String) {
        let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let (url, bearer) = (format!("{}{path}", self.url), format!("Bearer {token}"));
        let response = match body {
            Some(body) => agent.post(url).header("Authorization", bearer).send(body),
            None => agent.get(url).header("Authorization", bearer).call(),
        };
        let mut response = response.unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.request(path, &self.token, None).1).unwrap()
    }

    fn sql_url(&self) -> String {
        format!("postgres://decant:{}@127.0.0.1:{}/decant", self.password, self.port)
    }

    fn connect(&self) -> Client {
        Client::connect(&self.sql_url(), NoTls).unwrap()
    }

    /// The rows, or the error as one.
    fn rows(&self, sql: &str) -> Vec<String> {
        rows(&mut self.connect(), sql)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            process.signal("KILL");
            process.finish();
        }
    }
}

fn describe(error: &postgres::Error) -> String {
    error.as_db_error().map_or(error.to_string(), |error| format!("{}: {}", error.code().code(), error.message()))
}

fn rows(client: &mut Client, sql: &str) -> Vec<String> {
    let row = |message: SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    };
    client
        .simple_query(sql)
        .map_or_else(|error| vec![describe(&error)], |all| all.into_iter().filter_map(row).collect())
}
