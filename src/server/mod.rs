//! `decant serve`: runs a project's plans on their schedules, and answers queries on its store meanwhile.

mod access;
mod alerts;
mod api;
mod client;
mod figures;
mod listen;
mod operation;
mod runner;
mod sql;
mod storage;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use access::Addresses;
pub use client::Client;
pub use operation::{Launch, Operation};

use self::access::{SQL_PASSWORD, Seat, TOKEN};
use self::runner::Runner;
use self::storage::ServedStore;
use crate::app::Project;
use crate::model::{Cancel, Error, Result};

/// How often the file is looked at. It is read once it has stayed the same for that long.
const RELOAD_POLL: Duration = Duration::from_millis(300);

type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// Where a server is to listen.
#[derive(Debug, Clone)]
pub struct ServeOptions {
    /// For the API and the console, as `HOST:PORT`. Port 0 takes any free one.
    pub http: String,
    /// For SQL clients.
    pub sql: String,
    /// Allows an address beyond loopback without TLS.
    pub allow_plaintext: bool,
}

impl Default for ServeOptions {
    fn default() -> ServeOptions {
        ServeOptions { http: "127.0.0.1:3141".to_owned(), sql: "127.0.0.1:3142".to_owned(), allow_plaintext: false }
    }
}

/// A project's server. It listens from its start, and runs plans while [`run`](Self::run) lasts.
pub struct Server {
    runtime: tokio::runtime::Runtime,
    runner: Arc<Runner>,
    addresses: Addresses,
    shutdown: Cancel,
    /// When its file had last changed, as it started.
    changed_at: Option<SystemTime>,
    _seat: Seat,
}

impl Server {
    /// Opens the store and the ports. `log` gets each line of the server's log, and `shutdown` ends it.
    pub fn start(
        project: Project,
        options: &ServeOptions,
        shutdown: Cancel,
        log: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Server> {
        let (config, log): (_, Log) = (project.config(), Arc::new(log));
        let changed_at = changed_at(&config.path);
        let (http_tls, sql_tls) = (listen::tls(config, b"http/1.1")?, listen::tls(config, b"postgresql")?);
        let (seat, may_be_public) =
            (Seat::take(project.server_folder())?, options.allow_plaintext || http_tls.is_some());
        let (http, http_address) = listen::bind(&options.http, "--http", may_be_public)?;
        let store = ServedStore::open(&project, &seat.folder, &log)?;
        let sql = store.as_ref().map(|_| listen::bind(&options.sql, "--sql", may_be_public)).transpose()?;
        project.check_plans()?;
        let needs_local = http_tls.is_some() || !http_address.ip().is_loopback();
        let local = needs_local.then(|| listen::bind("127.0.0.1:0", "--http", false)).transpose()?;
        let addresses = Addresses {
            http: format!("{}://{http_address}", if http_tls.is_some() { "https" } else { "http" }),
            local: format!("http://{}", local.as_ref().map_or(http_address, |(_, address)| *address)),
            sql: sql.as_ref().map(|(_, address)| *address),
        };

        let runner = Arc::new(Runner::new(project, store, log.clone(), shutdown.clone())?);
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::database(format!("can't start the server's threads: {error}")))?;
        if let Some((listener, address)) = sql {
            let (password, origin) = seat.secret(&SQL_PASSWORD)?;
            let needs_tls = sql_tls.is_some() && !options.allow_plaintext;
            runtime.spawn(sql::Port::new(runner.clone(), &password, needs_tls)?.serve(listener, sql_tls));
            log(&format!("SQL is at postgres://decant@{address}/decant, with the password in {origin}."));
        }
        let (token, origin) = seat.secret(&TOKEN)?;
        let router = api::router(runner.clone(), token);
        local.map(|(listener, _)| runtime.spawn(api::serve(listener, None, router.clone())));
        runtime.spawn(api::serve(http, http_tls, router));
        seat.announce(&addresses)?;
        log(&format!("The console and the API are at {}, with the token in {origin}.", addresses.http));
        Ok(Server { runtime, runner, addresses, shutdown, changed_at, _seat: seat })
    }

    /// Where it listens.
    pub fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// Blocks until the shutdown, and then until the runs under way have stopped. The next start resumes those.
    pub fn run(self) {
        let (runner, shutdown) = (self.runner.clone(), self.shutdown.clone());
        std::thread::spawn(move || reload_on_change(&runner, self.changed_at, &shutdown));
        while !self.shutdown.is_cancelled() {
            self.runner.tick();
            std::thread::sleep(Cancel::POLL);
        }
        while !self.runner.is_idle() {
            std::thread::sleep(Cancel::POLL);
        }
        self.runtime.shutdown_timeout(Duration::from_secs(1));
        (self.runner.log)("The server has stopped.");
    }
}

fn changed_at(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

fn reload_on_change(runner: &Runner, mut read: Option<SystemTime>, shutdown: &Cancel) {
    let path = runner.project().config().path.clone();
    let mut seen = read;
    while shutdown.sleep(RELOAD_POLL).is_ok() {
        if std::mem::replace(&mut seen, changed_at(&path)) != seen || seen == read {
            continue;
        }
        read = seen;
        let error = runner.project().reopen().and_then(|project| runner.adopt(Arc::new(project))).err();
        *runner.file_error.lock() = error.as_ref().map(|error| format!("{error:#}"));
        (runner.log)(&match error {
            None => format!("{} is reloaded.", path.display()),
            Some(error) => format!("{} is refused, and the old one stays in use: {error:#}", path.display()),
        });
    }
}
