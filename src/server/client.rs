//! Calling a server's API.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::Agent;

use super::access::{self, TOKEN};
use super::{Launch, Operation};
use crate::app::records_folder;
use crate::http::agent;
use crate::model::{Error, Result, RunReport};

/// A running server.
pub struct Client {
    url: String,
    token: String,
    agent: Agent,
}

impl Client {
    /// The server at `url`, with the token in `DECANT_TOKEN`.
    pub fn at(url: &str) -> Result<Client> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        Client::new(url.trim_end_matches('/').to_owned(), TOKEN.variable())
    }

    /// The server of the project in this `decant.toml`, if it is running.
    pub fn of_project(path: &std::path::Path) -> Result<Option<Client>> {
        let folder = records_folder(path).join("server");
        let client = |found: access::Addresses| Client::new(found.local, TOKEN.stored(&folder).or(TOKEN.variable()));
        access::find(&folder)?.map(client).transpose()
    }

    fn new(url: String, token: Option<String>) -> Result<Client> {
        let token = token.ok_or_else(|| Error::usage("the server needs its token").with_hint("set DECANT_TOKEN"))?;
        Ok(Client { url, token, agent: agent(None, false) })
    }

    fn call<T: DeserializeOwned>(&self, path: &str, body: Option<&impl Serialize>) -> Result<T> {
        let (url, bearer) = (format!("{}/api/{path}", self.url), format!("Bearer {}", self.token));
        let failed = |error: ureq::Error| Error::database(format!("can't reach the server: {error}"));
        let mut response = match body {
            Some(body) => self.agent.post(url).header("Authorization", bearer).send_json(body),
            None => self.agent.get(url).header("Authorization", bearer).call(),
        }
        .map_err(failed)?;
        let (status, answer) = (response.status(), response.body_mut().with_config().read_json::<Value>());
        let foreign = || Error::database(format!("the server's answer is not decant's ({status})"));
        match (status.is_success(), answer.map_err(|_| foreign())?) {
            (true, answer) => serde_json::from_value(answer).map_err(|_| foreign()),
            (false, answer) => Err(serde_json::from_value(answer["error"].clone()).unwrap_or_else(|_| foreign())),
        }
    }

    /// Has the server do it.
    pub fn perform(&self, operation: &Operation) -> Result<Value> {
        self.call("operations", Some(operation))
    }

    /// Starts a plan, and returns its run as it has begun.
    pub fn start(&self, plan: Option<&str>, launch: Launch) -> Result<RunReport> {
        self.call("runs", Some(&json!({ "plan": plan, "launch": launch })))
    }

    /// A run as it stands.
    pub fn run(&self, process_id: u64) -> Result<RunReport> {
        self.call(&format!("runs/{process_id}"), None::<&()>)
    }
}
