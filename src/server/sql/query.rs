//! One query of a client: describing it, and streaming its rows from a thread of its own.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use pgwire::api::Type;
use pgwire::api::portal::Format;
use pgwire::api::results::{FieldFormat, FieldInfo, QueryResponse};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinHandle};

use super::lexer::Token;
use super::types::{self, Shape};
use super::{Port, parameters, rows, wire_error};
use crate::app::{AdmittedQuery, ReaderRequest, is_out_of_memory};
use crate::model::{Cancel, Error, ErrorKind, Result};

/// Batches that wait for a slow client. DuckDB makes no more until it takes one.
const BATCHES_AHEAD: usize = 2;

type Columns = Vec<(String, String)>;

pub struct Query {
    tokens: Vec<Token>,
    /// `None` for one whose type neither the client nor its place tells.
    parameters: Vec<Option<Shape>>,
    /// The columns as the client last heard of them. It would misread any others.
    described: Mutex<Option<Vec<(String, Shape)>>>,
}

/// A query's text with its parameters' casts, and their values.
#[derive(Clone)]
pub struct Bound {
    sql: String,
    values: Vec<Option<String>>,
}

/// Work on a query, which is cancelled when this is dropped or its time is up.
struct Work<T> {
    thread: JoinHandle<Result<T>>,
    cancel: Cancel,
    timer: AbortHandle,
}

impl<T> Drop for Work<T> {
    fn drop(&mut self) {
        self.cancel.cancel();
        self.timer.abort();
    }
}

impl<T: Send + 'static> Work<T> {
    fn start(
        port: &Arc<Port>,
        zone: String,
        sql: String,
        work: impl FnOnce(&AdmittedQuery, &Cancel) -> Result<T> + Send + 'static,
    ) -> Work<T> {
        let (port, cancel, timeout) = (port.clone(), Cancel::default(), port.timeout);
        let (on_time, in_thread) = (cancel.clone(), cancel.clone());
        let timer = tokio::spawn(async move {
            tokio::time::sleep(timeout).await;
            on_time.cancel();
        });
        let thread = tokio::task::spawn_blocking(move || {
            let request =
                ReaderRequest { sql: &sql, time_zone: &zone, cancel: &in_thread, obstacle: port.runner.obstacle() };
            // Nobody hears of an interruption that has any other cause.
            port.reader.with_query(request, |query| work(query, &in_thread)).map_err(|error| match error.kind() {
                ErrorKind::Interrupted => Error::refused(format!("the query took over {} s", timeout.as_secs()))
                    .with_hint("the limit is query_timeout under [server]")
                    .with_sqlstate("57014"),
                _ if error.sqlstate() == Some("42P01") => port.runner.explain_missing(error),
                _ => error,
            })
        });
        Work { thread, cancel, timer: timer.abort_handle() }
    }

    async fn finish(mut self) -> Result<T> {
        (&mut self.thread).await.unwrap_or_else(|_| Err(Error::database("decant has a fault, which its log shows")))
    }
}

fn is_binary(format: &Format, place: usize) -> bool {
    match format {
        Format::Individual(codes) => codes.get(place) == Some(&1),
        unified => unified.is_binary(place),
    }
}

fn fields(columns: &Columns, format: &Format) -> Vec<FieldInfo> {
    let field = |(place, (name, stored)): (usize, &(String, String))| {
        let format = if is_binary(format, place) { FieldFormat::Binary } else { FieldFormat::Text };
        FieldInfo::new(name.clone(), None, None, Shape::of(stored).ty(), format)
            .with_type_modifier(types::modifier(stored))
    };
    columns.iter().enumerate().map(field).collect()
}

fn shapes(columns: &Columns) -> Vec<(String, Shape)> {
    columns.iter().map(|(name, stored)| (name.clone(), Shape::of(stored))).collect()
}

impl Query {
    pub async fn new(port: &Arc<Port>, tokens: Vec<Token>, declared: &[Option<Type>]) -> Result<Query> {
        let count = tokens.iter().filter_map(Token::parameter).max().unwrap_or(0);
        let parameters = (0..count).map(|place| Shape::declared(declared.get(place)?.as_ref()?)).collect();
        let mut query = Query { tokens, parameters, described: Mutex::default() };
        if query.parameters.contains(&None) {
            // DuckDB can't tell the type of the array in `= ANY($1)`, but can tell that of its element in `= ($1)`.
            let (mut probe, mut arrays) = (query.tokens.clone(), Vec::new());
            for (place, four) in query.tokens.windows(4).enumerate() {
                let is_array = (four[0].is("any") || four[0].is("all")) && four[1].is("(") && four[3].is(")");
                if let Some(number) =
                    four[2].parameter().filter(|number| is_array && query.parameters[number - 1].is_none())
                {
                    probe[place].text.clear();
                    arrays.push(number);
                }
            }
            let sql = Query { tokens: probe, parameters: query.parameters.clone(), described: Mutex::default() }
                .unbound()
                .sql;

            let found = Work::start(port, "UTC".to_owned(), sql, |query, _| query.parameter_types()).finish().await?;
            for (parameter, number) in query.parameters.iter_mut().zip(1..) {
                let shape = found.get(&number).and_then(|stored| Shape::exactly(stored));
                let array =
                    arrays.contains(&number).then(|| Shape { is_array: true, ..shape.unwrap_or(Shape::of("VARCHAR")) });
                *parameter = parameter.or(array).or(shape);
            }
        }
        Ok(query)
    }

    pub fn parameter_types(&self) -> impl Iterator<Item = Type> {
        self.parameters.iter().map(|shape| shape.map_or(Type::TEXT, Shape::ty))
    }

    /// With a stand-in for each value.
    pub fn unbound(&self) -> Bound {
        let empty = |shape: &Option<Shape>| shape.is_none().then(bytes::Bytes::new);
        let mut bound = self.bind(&self.parameters.iter().map(empty).collect::<Vec<_>>(), &Format::UnifiedText);
        bound.iter_mut().flat_map(|bound| bound.values.iter_mut().flatten()).for_each(|text| text.push('0'));
        bound.expect("stand-ins are well-formed")
    }

    pub fn bind(&self, values: &[Option<bytes::Bytes>], format: &Format) -> Result<Bound> {
        let bind = |(place, shape): (usize, &Option<Shape>)| {
            let bound = values
                .get(place)
                .and_then(|value| parameters::bind(*shape, value.as_deref(), is_binary(format, place)));
            let malformed = || Error::usage(format!("the parameter ${} is missing or malformed", place + 1));
            bound.ok_or_else(|| malformed().with_sqlstate("22P03"))
        };
        let (values, casts): (_, Vec<_>) = self.parameters.iter().enumerate().map(bind).collect::<Result<_>>()?;
        let written = self.tokens.iter().map(|token| match token.parameter() {
            Some(number) => token.gap.clone() + &casts[number - 1].replace('#', &token.text),
            None => token.gap.clone() + &token.text,
        });
        Ok(Bound { sql: written.collect(), values })
    }

    pub async fn describe(
        &self,
        port: &Arc<Port>,
        zone: String,
        bound: Bound,
        format: &Format,
    ) -> Result<Vec<FieldInfo>> {
        let columns = Work::start(port, zone, bound.sql, move |query, _| query.columns(&bound.values)).finish().await?;
        *self.described.lock() = Some(shapes(&columns));
        Ok(fields(&columns, format))
    }

    pub async fn run(&self, port: &Arc<Port>, zone: String, bound: Bound, format: &Format) -> Result<QueryResponse> {
        let could_spill = port.store().may_spill();
        match self.attempt(port, zone.clone(), bound.clone(), format).await {
            Err(error) if !could_spill && is_out_of_memory(&format!("{error:#}")) => {
                let own = port.clone();
                let make_room = move || own.store().overflow(&own.runner.project(), "a query", &own.runner.log);
                match tokio::task::spawn_blocking(make_room).await {
                    Ok(Ok(true)) => self.attempt(port, zone, bound, format).await,
                    _ => Err(error),
                }
            }
            outcome => outcome,
        }
    }

    /// Returns once the first rows are there.
    async fn attempt(&self, port: &Arc<Port>, zone: String, bound: Bound, format: &Format) -> Result<QueryResponse> {
        let ((heading, heard), (sender, mut batches)) = (oneshot::channel(), mpsc::channel(BATCHES_AHEAD));
        let (described, format) = (self.described.lock().clone(), format.clone());
        let runtime = tokio::runtime::Handle::current();
        let work = Work::start(port, zone, bound.sql, move |query, cancel| {
            let is_plain = |described: &Vec<(String, Shape)>| described.iter().all(|(_, shape)| shape.is_plain());
            let may_be_plain = described.as_ref().map_or(bound.values.is_empty(), is_plain);
            let (columns, answer) = match may_be_plain.then(|| query.run_plain(&bound.values)).transpose()?.flatten() {
                Some(running) => running,
                None => {
                    let columns = query.columns(&bound.values)?;
                    let expression = |(place, (_, stored)): (usize, &(String, String))| {
                        types::expression(stored, &format!("c{place}"), is_binary(&format, place))
                    };
                    let answer =
                        query.run(&columns.iter().enumerate().map(expression).collect::<Vec<_>>(), &bound.values)?;
                    (columns, answer)
                }
            };
            if described.is_some_and(|described| described != shapes(&columns)) {
                return Err(Error::refused("cached plan must not change result type").with_sqlstate("0A000"));
            }
            let forms: Vec<_> =
                columns.iter().enumerate().map(|(place, (_, ty))| (Shape::of(ty), is_binary(&format, place))).collect();
            let _ = heading.send(fields(&columns, &format));
            while let Some(batch) = answer.next_batch()? {
                let rows = rows::encode(&batch, &forms)?;
                loop {
                    cancel.check()?;
                    let room = runtime.block_on(async { tokio::time::timeout(Cancel::POLL, sender.reserve()).await });
                    if let Ok(room) = room {
                        break room.map_err(|_| Error::database("the client has left"))?.send(rows);
                    }
                }
            }
            Ok(())
        });
        let (fields, first) = (Arc::new(heard.await.unwrap_or_default()), batches.recv().await);
        if first.is_none() {
            return work.finish().await.map(|()| QueryResponse::new(fields, stream::empty()));
        }
        let rest = stream::poll_fn(move |context| batches.poll_recv(context));
        let rows = stream::iter(first).chain(rest).flat_map(stream::iter).map(Ok);
        // Only the thread's own result tells a whole answer from one that was cut short.
        let end = stream::once(work.finish()).try_filter_map(|()| std::future::ready(Ok(None))).map_err(wire_error);
        Ok(QueryResponse::new(fields, rows.chain(end)))
    }
}
