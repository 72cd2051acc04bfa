//! The SQL port: the store's published tables, over PostgreSQL's protocol.

mod dialect;
mod lexer;
mod login;
mod parameters;
mod print;
mod query;
mod rows;
mod session;
mod settings;
mod types;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use pgwire::api::auth::StartupHandler;
use pgwire::api::cancel::{CancelHandler, DefaultCancelHandler};
use pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use pgwire::api::{ConnectionManager, PgWireServerHandlers};
use pgwire::error::{ErrorInfo, PgWireError};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use self::login::{Account, Login};
use self::session::Session;
use super::listen;
use super::runner::Runner;
use super::storage::ServedStore;
use crate::app::Reader;
use crate::model::{Error, Result};

/// PostgreSQL's code for each kind of DuckDB's errors.
const CODES: [(&str, &str); 7] = [
    ("Parser", "42601"),
    ("Catalog", "42704"),
    ("Binder", "42000"),
    ("Conversion", "22P02"),
    ("Out of Range", "22003"),
    ("Invalid Input", "22023"),
    ("Out of Memory", "53200"),
];

/// What all of its clients share.
pub struct Port {
    runner: Arc<Runner>,
    reader: Reader,
    account: Arc<Account>,
    needs_tls: bool,
    timeout: Duration,
    places: Arc<Semaphore>,
    cancels: Arc<ConnectionManager>,
}

impl Port {
    pub fn new(runner: Arc<Runner>, password: &str, needs_tls: bool) -> Result<Port> {
        let (project, store) = (runner.project(), runner.store.as_ref().expect("only a DuckDB store has a port"));
        Ok(Port {
            reader: Reader::new(store.database.clone(), dialect::catalog())?,
            account: Arc::new(Account::new(password)?),
            needs_tls,
            timeout: project.config().query_timeout()?,
            places: Arc::new(Semaphore::new(project.config().server.max_connections.unwrap_or(100))),
            cancels: Arc::default(),
            runner,
        })
    }

    fn store(&self) -> &ServedStore {
        self.runner.store.as_ref().expect("only a DuckDB store has a port")
    }

    pub async fn serve(self, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let port = Arc::new(self);
        listen::accept(listener, |socket| {
            let session = Session { port: port.clone(), time_zone: Arc::default() };
            let served = pgwire::tokio::process_socket(socket, tls.clone(), session);
            // A client that breaks off is its own concern.
            async { drop(served.await) }
        })
        .await
    }
}

impl PgWireServerHandlers for Session {
    fn simple_query_handler(&self) -> Arc<impl SimpleQueryHandler> {
        Arc::new(self.clone())
    }

    fn extended_query_handler(&self) -> Arc<impl ExtendedQueryHandler> {
        Arc::new(self.clone())
    }

    fn startup_handler(&self) -> Arc<impl StartupHandler> {
        Arc::new(Login::new(self.clone()))
    }

    fn cancel_handler(&self) -> Arc<impl CancelHandler> {
        Arc::new(DefaultCancelHandler::new(self.port.cancels.clone()))
    }
}

fn error_info(error: Error) -> ErrorInfo {
    let text = error.to_string();
    let (message, is_own) = text.strip_prefix("DuckDB: ").map_or((&*text, true), |message| (message, false));
    let code = CODES.iter().find(|(kind, _)| message.starts_with(kind)).map_or("XX000", |(_, code)| code);
    let mut info = ErrorInfo::new("ERROR".to_owned(), error.sqlstate().unwrap_or(code).to_owned(), message.to_owned());
    // The hints on DuckDB's errors are about loads.
    info.hint = error.hint().filter(|_| is_own).map(str::to_owned);
    info
}

fn wire_error(error: Error) -> PgWireError {
    PgWireError::UserError(Box::new(error_info(error)))
}
