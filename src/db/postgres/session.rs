//! One connection, with blocking calls that notice a cancellation or a stall.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;
use futures_util::future::try_join_all;
use tokio::runtime::Runtime;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, SimpleQueryMessage};

use super::bulk::{Format, Inbox};
use super::connect::{Link, Server};
use crate::model::{Cancel, Error, ErrorKind, Result};

const OLDEST_VERSION: u32 = 14;
/// How long a courtesy to the server may take: cancelling a query, or ending a transaction.
const COURTESY: Duration = Duration::from_millis(500);

pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub struct Session {
    link: Link,
    inbox: Inbox,
    /// Each session has a runtime of its own, so that its socket is read on the thread that decodes from it.
    runtime: Option<Runtime>,
    /// The backend's process id, once a transaction has tied one to this connection.
    backend: Option<i32>,
    stall_timeout: Duration,
    cancel: Cancel,
    /// The last call was abandoned, and the server may still be working on it.
    abandoned: bool,
    /// Its transaction was ended by [`end`](Self::end).
    has_ended: bool,
    quickest_call: Duration,
}

impl Session {
    pub fn connect(server: &Server, stall_timeout: Duration, cancel: &Cancel) -> Result<Session> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::database(format!("can't start a connection: {error}")))?;
        let link = runtime.block_on(until_cancelled(server.connect(), cancel));
        let link = match link {
            Ok(link) => link,
            Err(error) => {
                // A name lookup can't be cancelled, and must not be waited for.
                runtime.shutdown_background();
                return Err(error);
            }
        };
        if link.major_version < OLDEST_VERSION {
            let found = link.major_version;
            return Err(Error::refused(format!(
                "the server is PostgreSQL {found}, and decant needs {OLDEST_VERSION} or later"
            )));
        }
        Ok(Session {
            link,
            inbox: Inbox::default(),
            runtime: Some(runtime),
            backend: None,
            stall_timeout,
            cancel: cancel.clone(),
            abandoned: false,
            has_ended: false,
            quickest_call: Duration::MAX,
        })
    }

    /// Another connection to the same server.
    pub fn sibling(&self) -> impl Fn() -> Result<Session> + Send + Sync + use<> {
        let (server, stall_timeout, cancel) = (self.link.server.clone(), self.stall_timeout, self.cancel.clone());
        move || Session::connect(&server, stall_timeout, &cancel)
    }

    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    /// For a connection that passes from one piece of work to another.
    pub fn reassign(&mut self, stall_timeout: Duration, cancel: &Cancel) {
        (self.stall_timeout, self.cancel) = (stall_timeout, cancel.clone());
    }

    pub fn major_version(&self) -> u32 {
        self.link.major_version
    }

    /// The statements that open a transaction which no timeout of the role's cuts short.
    ///
    /// Every setting is local, so nothing leaks to the next client of a pooler.
    fn opening(&mut self, mode: &str, then: &str) -> String {
        self.has_ended = false;
        let timeouts = ["statement", "lock", "idle_in_transaction_session", "transaction"];
        let known = if self.major_version() >= 17 { &timeouts[..] } else { &timeouts[..3] };
        let timeouts: String = known.iter().map(|name| format!("SET LOCAL {name}_timeout = 0;")).collect();
        let local = self.link.server.local_settings();
        format!(
            "BEGIN ISOLATION LEVEL {mode}; {timeouts} {local} SET LOCAL DateStyle = ISO; \
             SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL jit = off; \
             SET LOCAL standard_conforming_strings = on; {then}"
        )
    }

    /// Begins a read-only transaction, still without its snapshot, and runs `then` in it.
    pub fn begin(&mut self, then: &str) -> Result<()> {
        let sql = self.opening("REPEATABLE READ READ ONLY", then);
        self.execute(&sql)
    }

    /// Begins a transaction that may write, and runs `then` in it.
    pub fn begin_writing(&mut self, then: &str) -> Result<()> {
        self.begin_identified("READ COMMITTED", then)
    }

    /// Like [`begin`](Self::begin), where `then` gives it its snapshot.
    pub fn begin_reading(&mut self, then: &str) -> Result<()> {
        self.begin_identified("REPEATABLE READ READ ONLY", then)
    }

    fn begin_identified(&mut self, mode: &str, then: &str) -> Result<()> {
        let sql = self.opening(mode, &format!("{then}; SELECT pg_backend_pid()"));
        let messages = self.messages(&sql)?;
        self.backend = messages.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
            _ => None,
        });
        Ok(())
    }

    /// Ends the transaction with `COMMIT` or `ROLLBACK`.
    pub fn end(&mut self, how: &str) -> Result<()> {
        self.execute(how).inspect(|()| self.has_ended = true)
    }

    /// The backend's process id tells a slow query from a stalled connection.
    pub fn set_backend(&mut self, id: i32) {
        self.backend = Some(id);
    }

    pub fn quickest_call(&self) -> Duration {
        self.quickest_call
    }

    /// Runs `work` with a search path under which the server writes every name with its schema.
    pub fn with_qualified_names<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.with_setting("search_path", "pg_catalog, pg_temp", work)
    }

    /// Runs a query that groups by an expression. The planner can't count its values, and would sort every row.
    pub fn query_groups(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.with_setting("enable_sort", "off", |session| session.query(sql, &[]))
    }

    fn with_setting<T>(&mut self, name: &str, value: &str, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.execute(&format!("SET LOCAL {name} = {value}"))?;
        let result = work(self)?;
        self.execute(&format!("SET LOCAL {name} = DEFAULT")).map(|()| result)
    }

    pub fn messages(&mut self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        self.run(None, async |link| Ok(link.client.simple_query(sql).await?))
    }

    /// Like [`execute`](Self::execute), and returns the rows that the last statement wrote.
    pub fn write(&mut self, sql: &str) -> Result<u64> {
        Ok(match self.messages(sql)?.last() {
            Some(&SimpleQueryMessage::CommandComplete(rows)) => rows,
            _ => 0,
        })
    }

    /// The one number that a query gives.
    pub fn count(&mut self, sql: &str) -> Result<u64> {
        Ok(self.query_one(sql, &[])?.get::<_, i64>(0) as u64)
    }

    /// Runs a binary `COPY FROM STDIN` of the rows that `next` gives, and returns how many the server took.
    pub fn copy_in(&mut self, sql: &str, next: impl FnMut() -> Result<Option<Buffer>>) -> Result<u64> {
        let mut inbox = std::mem::take(&mut self.inbox);
        let result = self.run(None, async |link| inbox.copy_in(link, sql, next).await);
        self.inbox = inbox;
        result
    }

    /// Runs statements that decant wrote. A user's SQL goes through the other calls, which take only one statement.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.run(None, async |link| Ok(link.client.batch_execute(sql).await?))
    }

    pub fn query(&mut self, sql: &str, parameters: Parameters) -> Result<Vec<Row>> {
        self.run(None, async |link| Ok(link.client.query_typed(sql, parameters).await?))
    }

    /// Sends all before it waits for any.
    pub fn query_each<const N: usize>(&mut self, queries: [&str; N], parameters: Parameters) -> Result<[Vec<Row>; N]> {
        let all =
            async |link: &Link| Ok(try_join_all(queries.map(|sql| link.client.query_typed(sql, parameters))).await?);
        Ok(self.run(None, all)?.try_into().expect("an answer for each"))
    }

    pub fn query_one(&mut self, sql: &str, parameters: Parameters) -> Result<Row> {
        self.run(None, async |link| Ok(link.client.query_typed_one(sql, parameters).await?))
    }

    /// The types of a query's columns, without running it.
    pub fn describe(&mut self, sql: &str) -> Result<Vec<u32>> {
        self.run(None, async |link| {
            let types = link.client.prepare(sql).await?.columns().iter().map(|column| column.type_().oid()).collect();
            // Closing the statement must not be left open, in case a bulk read comes next.
            link.client.check_connection().await?;
            Ok(types)
        })
    }

    /// Runs a query of one `bytea` column, and hands over each value as it comes.
    pub fn stream_values(
        &mut self,
        sql: &str,
        cancel: &Cancel,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.stream_rows((sql, &[Format::Binary]), cancel, |row| match row {
            [0, 1, _, _, _, _, value @ ..] => take(value),
            _ => Err(Error::database("the server sent rows of several columns, where one was asked for")),
        })
    }

    /// Runs a query with a format for each column, and hands over each row as it comes.
    pub fn stream_rows(
        &mut self,
        query: (&str, &[Format]),
        cancel: &Cancel,
        take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut inbox = std::mem::take(&mut self.inbox);
        let result = self.run(Some(cancel), async |link| inbox.read(&mut link.wire.lend(), query, take).await);
        self.inbox = inbox;
        result
    }

    /// Makes the connection usable again after a call failed or was abandoned.
    pub fn settle(&mut self) -> Result<()> {
        self.stop_abandoned_query();
        let mut inbox = std::mem::take(&mut self.inbox);
        let result = self.run(None, async |link| inbox.drain(&mut link.wire.lend()).await);
        self.inbox = inbox;
        result
    }

    /// Stops whatever the server is still doing for a call that was abandoned.
    fn stop_abandoned_query(&mut self) {
        if self.abandoned && !self.link.client.is_closed() {
            self.briefly(self.link.server.cancel_query(self.link.client.cancel_token()));
        }
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it is taken only on drop")
    }

    fn briefly(&self, work: impl Future) {
        self.runtime().block_on(async { drop(tokio::time::timeout(COURTESY, work).await) });
    }

    fn run<T>(&mut self, cancel: Option<&Cancel>, work: impl AsyncFnOnce(&Link) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let result = self.runtime().block_on(async {
            let watched = async {
                tokio::select! { biased; result = work(&self.link) => result, error = self.stall() => Err(error) }
            };
            until_cancelled(watched, cancel.unwrap_or(&self.cancel)).await
        });
        self.quickest_call = self.quickest_call.min(started.elapsed());
        self.abandoned = result.as_ref().is_err_and(|error| error.sqlstate().is_none());
        result
    }

    /// Ends once nothing has come for too long, unless the server says that it is still working.
    async fn stall(&self) -> Error {
        // Silence is counted in ticks, which don't pass while this thread is blocked on a full channel.
        let ticks = 5;
        let (mut heard, mut silent_ticks) = (0, 0);
        loop {
            tokio::time::sleep(self.stall_timeout / ticks).await;
            let now = self.link.bytes_heard.load(Ordering::Relaxed);
            silent_ticks = if std::mem::replace(&mut heard, now) == now { silent_ticks + 1 } else { 0 };
            if silent_ticks == ticks {
                silent_ticks = 0;
                if !self.server_is_working().await && self.link.bytes_heard.load(Ordering::Relaxed) == heard {
                    let message = format!("the connection stalled: nothing came for {:?}", self.stall_timeout);
                    return Error::new(ErrorKind::Passing, message);
                }
            }
        }
    }

    async fn server_is_working(&self) -> bool {
        let ask = async {
            let link = self.link.server.connect().await?;
            let sql = include_str!("sql/is_working.sql");
            Ok::<_, Error>(link.client.query_typed_one(sql, &[(&self.backend, Type::INT4)]).await?.get(0))
        };
        match tokio::time::timeout(self.stall_timeout, ask).await {
            Ok(Ok(working)) => working,
            // A server that answers with a refusal, such as for one connection too many, is alive.
            Ok(Err(error)) => error.sqlstate().is_some(),
            Err(_) => false,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.abandoned {
            self.stop_abandoned_query();
        } else if self.inbox.is_idle() && !self.has_ended {
            // A pooler throws a server connection away if its client leaves in mid-transaction.
            self.briefly(self.link.client.batch_execute("ROLLBACK"));
        }
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn until_cancelled<T>(work: impl Future<Output = Result<T>>, cancel: &Cancel) -> Result<T> {
    let mut work = pin!(work);
    loop {
        cancel.check()?;
        if let Ok(result) = tokio::time::timeout(Cancel::POLL, &mut work).await {
            return result;
        }
    }
}
