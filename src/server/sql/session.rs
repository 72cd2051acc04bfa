//! One client's statements, in the simple protocol and in the extended one.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{Sink, SinkExt};
use parking_lot::Mutex;
use pgwire::api::portal::{Format, Portal, PortalExecutionState};
use pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler, send_query_response};
use pgwire::api::results::{DescribePortalResponse, DescribeStatementResponse, FieldInfo, Response, Tag};
use pgwire::api::stmt::{QueryParser, StoredStatement};
use pgwire::api::store::{Entry, PortalStore};
use pgwire::api::{ClientInfo, ClientPortalStore, ConnectionHandle, DEFAULT_NAME, Type};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::PgWireBackendMessage;
use pgwire::messages::extendedquery::Execute;
use pgwire::messages::startup::ParameterStatus;

use super::lexer::{self, Token};
use super::query::Query;
use super::settings::{self, Command, Zone};
use super::{Port, dialect, error_info, wire_error};
use crate::model::{Error, Result, quote_ident, quote_literal};

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_STATEMENTS: usize = 32;
/// pgwire makes room for all the rows of a fetch at once. A larger one gets every row.
const MAX_FETCH_ROWS: i32 = 1 << 20;

#[derive(Clone)]
pub struct Session {
    pub port: Arc<Port>,
    pub time_zone: Arc<Mutex<Zone>>,
}

#[derive(Clone)]
pub enum Statement {
    Command(Command),
    Query(Arc<Query>),
}

fn split(sql: &str) -> Result<Vec<Vec<Token>>> {
    let statements = (sql.len() <= MAX_TEXT_BYTES).then(|| lexer::statements(sql));
    statements.filter(|statements| statements.len() <= MAX_STATEMENTS).ok_or_else(|| {
        Error::refused(format!("a request may have up to 4 MiB and {MAX_STATEMENTS} statements")).with_sqlstate("54000")
    })
}

impl Session {
    fn zone(&self) -> String {
        self.time_zone.lock().name()
    }

    async fn parse(&self, tokens: &[Token], declared: &[Option<Type>]) -> Result<Statement> {
        let tokens = match settings::command(tokens)? {
            Some(Command::Show(name)) => {
                let value = quote_literal(&settings::show(&name, &self.zone())?);
                vec![Token { gap: String::new(), text: format!("SELECT {value} AS {}", quote_ident(&name)) }]
            }
            Some(command) => return Ok(Statement::Command(command)),
            None => dialect::translate(tokens),
        };
        Ok(Statement::Query(Arc::new(Query::new(&self.port, tokens, declared).await?)))
    }

    fn obey(&self, command: &Command) -> Response {
        self.time_zone.lock().obey(command);
        match command {
            Command::Begin => Response::TransactionStart(Tag::new("BEGIN")),
            Command::End { commits } => {
                Response::TransactionEnd(Tag::new(if *commits { "COMMIT" } else { "ROLLBACK" }))
            }
            Command::TimeZone { .. } => Response::Execution(Tag::new("SET")),
            Command::Show(tag) | Command::Accept(tag) => Response::Execution(Tag::new(tag)),
        }
    }

    /// Tells the client of its time zone, if that is no longer `before`.
    async fn report_zone<C>(&self, client: &mut C, before: &str) -> PgWireResult<()>
    where
        C: Sink<PgWireBackendMessage> + Unpin,
        PgWireError: From<C::Error>,
    {
        if self.zone() != before {
            let status = ParameterStatus::new("TimeZone".to_owned(), self.zone());
            client.feed(PgWireBackendMessage::ParameterStatus(status)).await?;
        }
        Ok(())
    }

    async fn answer(&self, statement: &Statement, portal: Option<&Portal<Statement>>) -> Result<Response> {
        let query = match statement {
            Statement::Command(command) => return Ok(self.obey(command)),
            Statement::Query(query) => query,
        };
        let (values, given, wanted) = portal.map_or((&[][..], &Format::UnifiedText, &Format::UnifiedText), |portal| {
            (&portal.parameters, &portal.parameter_format, &portal.result_column_format)
        });
        query.run(&self.port, self.zone(), query.bind(values, given)?, wanted).await.map(Response::Query)
    }
}

#[async_trait]
impl SimpleQueryHandler for Session {
    async fn do_query<C>(&self, client: &mut C, sql: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        PgWireError: From<C::Error>,
    {
        client.set_cancel_on_disconnect(true);
        let (mut responses, zone) = (Vec::new(), self.zone());
        for tokens in split(sql).map_err(wire_error)? {
            match async { self.answer(&self.parse(&tokens, &[]).await?, None).await }.await {
                Ok(response) => responses.push(response),
                Err(error) => {
                    responses.push(Response::Error(Box::new(error_info(error))));
                    break;
                }
            }
        }
        self.report_zone(client, &zone).await?;
        Ok(if responses.is_empty() { vec![Response::EmptyQuery] } else { responses })
    }
}

#[async_trait]
impl QueryParser for Session {
    type Statement = Statement;

    async fn parse_sql<C>(&self, _: &C, sql: &str, declared: &[Option<Type>]) -> PgWireResult<Option<Statement>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        match &split(sql).map_err(wire_error)?[..] {
            [] => Ok(None),
            [tokens] => self.parse(tokens, declared).await.map(Some).map_err(wire_error),
            _ => Err(wire_error(Error::usage("a prepared statement is one statement").with_sqlstate("42601"))),
        }
    }

    fn get_parameter_types(&self, statement: &Statement) -> PgWireResult<Vec<Type>> {
        Ok(if let Statement::Query(query) = statement { query.parameter_types().collect() } else { Vec::new() })
    }

    /// Only the describing methods below can wait for DuckDB.
    fn get_result_schema(&self, _: &Statement, _: Option<&Format>) -> PgWireResult<Vec<FieldInfo>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl ExtendedQueryHandler for Session {
    type Statement = Statement;
    type QueryParser = Session;

    fn query_parser(&self) -> Arc<Session> {
        Arc::new(self.clone())
    }

    async fn do_describe_statement<C>(
        &self,
        _: &mut C,
        stored: &StoredStatement<Statement>,
    ) -> PgWireResult<DescribeStatementResponse>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let mut types = self.get_parameter_types(&stored.statement)?;
        for (ty, declared) in types.iter_mut().zip(&stored.parameter_types) {
            *ty = declared.clone().filter(|declared| *declared != Type::UNKNOWN).unwrap_or(ty.clone());
        }
        let Statement::Query(query) = &stored.statement else {
            return Ok(DescribeStatementResponse::new(types, Vec::new()));
        };
        let fields = query.describe(&self.port, self.zone(), query.unbound(), &Format::UnifiedText).await;
        Ok(DescribeStatementResponse::new(types, fields.map_err(wire_error)?))
    }

    async fn do_describe_portal<C>(&self, _: &mut C, portal: &Portal<Statement>) -> PgWireResult<DescribePortalResponse>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let Statement::Query(query) = &portal.statement.statement else {
            return Ok(DescribePortalResponse::new(Vec::new()));
        };
        let bound = query.bind(&portal.parameters, &portal.parameter_format).map_err(wire_error)?;
        let fields = query.describe(&self.port, self.zone(), bound, &portal.result_column_format).await;
        fields.map(DescribePortalResponse::new).map_err(wire_error)
    }

    async fn do_query<C>(&self, client: &mut C, portal: &Portal<Statement>, _: usize) -> PgWireResult<Response>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        PgWireError: From<C::Error>,
    {
        let zone = self.zone();
        let response = self.answer(&portal.statement.statement, Some(portal)).await.map_err(wire_error)?;
        self.report_zone(client, &zone).await.map(|()| response)
    }

    /// Streams a whole result, where pgwire would gather it first.
    async fn on_execute<C>(&self, client: &mut C, mut message: Execute) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Statement>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        client.set_cancel_on_disconnect(true);
        message.max_rows = Some(message.max_rows).filter(|rows| (1..=MAX_FETCH_ROWS).contains(rows)).unwrap_or(0);
        let portal = client.portal_store().get_portal(message.name.as_deref().unwrap_or(DEFAULT_NAME));
        let handle = client.session_extensions().get::<Arc<ConnectionHandle>>();
        let (Some(Entry::Value(portal)), Some(handle), 0) = (portal, handle, message.max_rows) else {
            return self._on_execute(client, message).await;
        };
        let mut state = portal.state.lock().await;
        if !matches!((&*state, &portal.statement.statement), (PortalExecutionState::Initial, Statement::Query(_))) {
            drop(state);
            return self._on_execute(client, message).await;
        }
        *state = PortalExecutionState::Finished;
        let cancelled = handle.start_query().await;
        let send = async {
            if let Response::Query(rows) =
                self.answer(&portal.statement.statement, Some(&portal)).await.map_err(wire_error)?
            {
                send_query_response(client, rows, false).await?;
            }
            Ok(client.flush().await?)
        };
        tokio::select! {
            Ok(()) = cancelled => Err(PgWireError::QueryCanceled),
            sent = send => sent,
        }
    }
}
