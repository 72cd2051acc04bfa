//! Statements on one server, over HTTP.

use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use serde::de::DeserializeOwned;
use ureq::{Agent, Body};

use super::address::Address;
use super::sql;
use crate::model::{Cancel, Error, ErrorKind, Result};

const ALREADY_RUNNING: &str = "216";
/// The codes of faults in the network, and of a server that is overloaded.
const PASSING: [&str; 9] = ["3", "32", "202", "209", "210", ALREADY_RUNNING, "252", "279", "519"];
/// How long a lock can outlast its holder.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const KILL_WAIT: Duration = Duration::from_secs(1);

type Parameters = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Node {
    /// As `host:port`.
    pub label: String,
    url: String,
    authorization: Arc<str>,
    agent: Agent,
    /// Sent with every statement.
    pub settings: Parameters,
    pub cancel: Cancel,
    stall_timeout: Duration,
}

/// A query that runs until this is dropped or the process ends. The server allows one query for each id.
pub struct Lock {
    _unread: Body,
}

/// A name that no other statement or table has had.
pub fn nonce() -> String {
    let mut bytes = [0; 8];
    openssl::rand::rand_bytes(&mut bytes).expect("the system has randomness");
    format!("{:016x}", u64::from_ne_bytes(bytes))
}

fn is_running(probe: &Result<Body>) -> bool {
    probe.as_ref().is_err_and(|error| error.sqlstate() == Some(ALREADY_RUNNING))
}

impl Node {
    pub fn new(address: &Address, stall_timeout: Duration, cancel: &Cancel) -> Node {
        let node = Node {
            label: String::new(),
            url: if address.is_secure { "https" } else { "http" }.to_owned(),
            authorization: address.authorization().into(),
            agent: crate::http::agent(None, false),
            settings: Vec::new(),
            cancel: cancel.clone(),
            stall_timeout,
        };
        node.at(format!("{}:{}", address.host, address.port))
    }

    /// Another server, with the same login.
    pub fn at(&self, label: String) -> Node {
        let scheme = self.url.split(':').next().unwrap_or_default();
        Node { url: format!("{scheme}://{label}/"), label, ..self.clone() }
    }

    /// For a step that must not be left with its outcome unknown.
    pub fn uninterrupted(&self) -> Node {
        Node { cancel: Cancel::default(), ..self.clone() }
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.text(sql).map(drop)
    }

    pub fn text(&self, sql: &str) -> Result<String> {
        self.call(Vec::new(), sql.into(), |mut body| body.with_config().lossy_utf8(true).read_to_string())
            .map(|(text, _)| text)
    }

    /// Each row as a tuple or a struct of its columns.
    pub fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        let text = self.text(&format!("{sql} FORMAT JSONCompactEachRow"))?;
        text.lines().map(|line| serde_json::from_str(line).map_err(|_| self.foreign())).collect()
    }

    pub fn one<T: DeserializeOwned>(&self, sql: &str) -> Result<Option<T>> {
        Ok(self.rows::<(T,)>(sql)?.pop().map(|(value,)| value))
    }

    pub fn count(&self, rows: impl std::fmt::Display) -> Result<u64> {
        self.one(&format!("SELECT count() FROM {rows}"))?.ok_or_else(|| self.foreign())
    }

    /// Hands over a long answer a line at a time.
    pub fn each_line(&self, sql: &str, mut each: impl FnMut(String) -> Result<()>) -> Result<()> {
        let (body, _) = self.call(Vec::new(), format!("{sql} FORMAT TSV").into(), Ok)?;
        BufReader::new(body.into_reader()).lines().try_for_each(|line| {
            self.cancel.check()?;
            each(line.map_err(|error| self.unreachable(error.into()))?)
        })
    }

    /// Leaves `data` empty, with its room.
    pub fn insert(&self, sql: &str, data: &mut Vec<u8>) -> Result<()> {
        (_, *data) = self.call(vec![("query", sql.to_owned())], std::mem::take(data), |mut body| body.read_to_vec())?;
        data.clear();
        Ok(())
    }

    /// `None` if someone else has it.
    pub fn lock(&self, name: &str) -> Result<Option<Lock>> {
        // The first row brings the answer's heading, and no other ever comes.
        let sql = "SELECT 1 UNION ALL SELECT 1 FROM numbers() WHERE sleep(0.05) = number + 1 \
                   SETTINGS max_block_size = 1 FORMAT TSV";
        let until_closed = [("cancel_http_readonly_queries_on_client_close", "1"), ("readonly", "2")];
        let mut parameters = until_closed.map(|(name, value)| (name, value.to_owned())).to_vec();
        parameters.push(("query_id", name.to_owned()));
        let started = Instant::now();
        loop {
            match self.post(&parameters, sql.as_bytes(), self.stall_timeout.into()) {
                held if !is_running(&held) => return held.map(|_unread| Some(Lock { _unread })),
                _ if started.elapsed() > LOCK_WAIT => return Ok(None),
                _ => self.cancel.sleep(Duration::from_millis(20))?,
            }
        }
    }

    /// Makes the request on a thread of its own, so that a stop or a stall needn't wait for it. Gives `data` back.
    fn call<T: Send + 'static>(
        &self,
        mut parameters: Parameters,
        data: Vec<u8>,
        read: impl FnOnce(Body) -> Result<T, ureq::Error> + Send + 'static,
    ) -> Result<(T, Vec<u8>)> {
        self.cancel.check()?;
        let (id, (sender, answer), node) = (format!("decant-{}", nonce()), crossbeam_channel::bounded(1), self.clone());
        // Otherwise a failure could come after the status 200.
        parameters.extend([("wait_end_of_query", "1".to_owned()), ("query_id", id.clone())]);
        std::thread::spawn(move || {
            let body = node.post(&parameters, &data, None);
            let answer = body.and_then(|body| read(body).map_err(|error| node.unreachable(error)));
            sender.send(answer.map(|answer| (answer, data))).ok()
        });
        let (mut heard_of, mut is_suspect) = (Instant::now(), false);
        loop {
            match answer.recv_timeout(Cancel::POLL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Disconnected) => return Err(self.foreign()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if self.cancel.is_cancelled() {
                let kill = format!("KILL QUERY WHERE query_id = {} ASYNC", sql::string(&id));
                drop(self.post(&[], kill.as_bytes(), KILL_WAIT.into()));
                self.cancel.check()?;
            }
            // It is asked twice, since a statement may end just as it is asked about.
            if heard_of.elapsed() > self.stall_timeout / 2 {
                let probe = self.post(&[("query_id", id.clone())], b"SELECT 1", (self.stall_timeout / 2).into());
                if std::mem::replace(&mut is_suspect, !is_running(&probe)) && is_suspect {
                    let message = format!("the connection to ClickHouse at {} stalled", self.label);
                    return Err(Error::new(ErrorKind::Passing, message));
                }
                heard_of = Instant::now();
            }
        }
    }

    /// `timeout` is for the answer to begin.
    fn post(&self, parameters: &[(&str, String)], data: &[u8], timeout: Option<Duration>) -> Result<Body> {
        let pairs = self.settings.iter().chain(parameters).map(|(name, value)| (name, value));
        let request = self.agent.post(&self.url).query_pairs(pairs).header("Authorization", &*self.authorization);
        let request = request.config().timeout_recv_response(timeout).build();
        let (heading, mut body) = request.send(data).map_err(|error| self.unreachable(error))?.into_parts();
        let code = heading.headers.get("X-ClickHouse-Exception-Code").and_then(|code| code.to_str().ok());
        let Some(code) = code else {
            let kind = if heading.status.is_server_error() { ErrorKind::Passing } else { ErrorKind::Database };
            let is_fine = heading.status.is_success();
            return if is_fine { Ok(body) } else { Err(self.foreign().context(heading.status).with_kind(kind)) };
        };
        let text = body.with_config().lossy_utf8(true).read_to_string().unwrap_or_default();
        // Where the answer had begun in JSON, so does the error.
        let text = serde_json::from_str(text.trim()).map_or(text, |(text,): (String,)| text);
        let message = text.split_once("Exception: ").map_or(&*text, |(_, message)| message);
        let message = message.rsplit_once(" (version ").map_or(message, |(message, _)| message).trim();
        let kind = if PASSING.contains(&code) { ErrorKind::Passing } else { ErrorKind::Database };
        Err(Error::new(kind, format!("ClickHouse at {}: {message}", self.label)).with_sqlstate(code))
    }

    fn unreachable(&self, error: ureq::Error) -> Error {
        match error {
            ureq::Error::Protocol(_) => self.foreign().with_kind(ErrorKind::Passing),
            error => Error::new(ErrorKind::Passing, format!("can't reach ClickHouse at {}: {error}", self.label)),
        }
    }

    fn foreign(&self) -> Error {
        Error::database(format!("the answer from {} is not ClickHouse's", self.label))
            .with_hint("name its HTTP port, such as 8123, or with clickhouses:// its HTTPS port, such as 8443")
    }
}
