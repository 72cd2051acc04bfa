//! Letting a client in: TLS, its password by SCRAM, and a place among the connections.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::Sink;
use pgwire::api::ClientInfo;
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password, ServerParameterProvider, StartupHandler};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use tokio::sync::OwnedSemaphorePermit;

use super::session::Session;
use super::settings;
use crate::model::{Error, Result};
use crate::server::access::random;

const NAME: &str = "decant";
const ITERATIONS: usize = 4096;

pub struct Account(Password);

impl Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Account").finish_non_exhaustive()
    }
}

impl Account {
    pub fn new(password: &str) -> Result<Account> {
        let (salt, unusable) = (random::<16>(), |_| Error::usage("the SQL password can't be used with SCRAM"));
        let salted = gen_salted_password(password, &salt, ITERATIONS).map_err(unusable)?;
        Ok(Account(Password::new(Some(salt.to_vec()), salted)))
    }
}

#[async_trait]
impl AuthSource for Account {
    async fn get_password(&self, _: &LoginInfo) -> PgWireResult<Password> {
        Ok(self.0.clone())
    }
}

impl ServerParameterProvider for Session {
    fn server_parameters<C: ClientInfo>(&self, client: &C) -> Option<HashMap<String, String>> {
        let mut zone = self.time_zone.lock();
        zone.log_in(client.metadata());
        Some(settings::all(&zone.name()))
    }
}

pub struct Login {
    session: Session,
    scram: SASLAuthStartupHandler<Session>,
    place: OnceLock<OwnedSemaphorePermit>,
}

fn fatal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("FATAL".to_owned(), code.to_owned(), message.into())))
}

impl Login {
    pub fn new(session: Session) -> Login {
        let mut scram = ScramAuth::new(session.port.account.clone());
        scram.set_iterations(ITERATIONS);
        let handler = SASLAuthStartupHandler::new(Arc::new(session.clone())).with_scram(scram);
        Login { scram: handler.with_connection_manager(session.port.cancels.clone()), session, place: OnceLock::new() }
    }
}

#[async_trait]
impl StartupHandler for Login {
    async fn on_startup<C>(&self, client: &mut C, message: PgWireFrontendMessage) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let port = &self.session.port;
        if let PgWireFrontendMessage::Startup(startup) = &message {
            let named = |key: &str| startup.parameters.get(key).map(String::as_str);
            if port.needs_tls && !client.is_secure() {
                return Err(fatal("28000", "this server takes only connections with TLS"));
            } else if named("user") != Some(NAME) || named("database").is_some_and(|name| name != NAME) {
                return Err(fatal("28000", "connect as the user decant, to the database decant"));
            }
            let full = |_| fatal("53300", "too many connections; the limit is max_connections under [server]");
            let _ = self.place.set(port.places.clone().try_acquire_owned().map_err(full)?);
        }
        // After an error that isn't fatal, pgwire would go on to take queries.
        self.scram.on_startup(client, message).await.map_err(|error| {
            let ErrorInfo { code, message, .. } = error.into();
            fatal(&code, message)
        })
    }
}
