//! Connecting as psql does.

mod conninfo;
mod pgpass;
mod socket;
mod tls;
mod wire;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use socket2::TcpKeepalive;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::{CancelToken, Client, Config};

pub use self::conninfo::without_password;
use self::conninfo::{ConnInfo, variable};
use self::socket::{Address, Socket};
use self::tls::Tls;
pub use self::wire::{Lent, Wire};
use super::error::has_state;
use super::quote_literal;
use crate::model::{Error, ErrorKind, Result};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Where builds of PostgreSQL keep their socket.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// `target_session_attrs`, as the condition that a server must meet.
const SESSION_ATTRIBUTES: [(&str, &str); 6] = [
    ("any", ""),
    ("read-write", "current_setting('transaction_read_only') = 'off'"),
    ("read-only", "current_setting('transaction_read_only') = 'on'"),
    ("primary", "NOT pg_is_in_recovery()"),
    ("standby", "pg_is_in_recovery()"),
    ("prefer-standby", "pg_is_in_recovery()"),
];

/// Where and how to connect.
#[derive(Clone)]
pub struct Server {
    info: ConnInfo,
    hosts: Vec<Host>,
    config: Config,
    tls: Arc<Tls>,
    keepalive: Option<TcpKeepalive>,
    connect_timeout: Duration,
    required: &'static str,
}

#[derive(Clone)]
struct Host {
    /// A host name, or a socket's folder.
    name: String,
    /// What to look up in place of the name.
    address: Option<String>,
    port: u16,
}

/// An open connection, driven by a task on the current runtime.
pub struct Link {
    pub client: Client,
    pub wire: Wire,
    pub bytes_heard: Arc<AtomicU64>,
    pub major_version: u32,
    /// The one server that answered. Connections that share a snapshot must all go there.
    pub server: Server,
}

impl Server {
    pub fn parse(text: &str) -> Result<Server> {
        let info = ConnInfo::resolve(text)?;
        let unsupported = |key: &str| Error::usage(format!("the connection setting {key} is not supported"));
        if let Some(key) = ["require_auth", "requirepeer"].into_iter().find(|key| info.get(key).is_some()) {
            return Err(unsupported(key));
        }
        if info.get("gssencmode") == Some("require") {
            return Err(unsupported("gssencmode=require"));
        }

        let mut config = Config::new();
        let user = info.get("user").map(str::to_owned).or_else(|| whoami::username().ok());
        let user = user.ok_or_else(|| Error::usage("the connection string names no user"))?;
        config.dbname(info.get("dbname").unwrap_or(&user)).user(user);
        config.application_name(
            info.get("application_name").or(info.get("fallback_application_name")).unwrap_or("decant"),
        );
        info.get("options").map(|options| config.options(options));
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        info.choice("channel_binding", &bindings)?.map(|binding| config.channel_binding(binding));
        let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        info.choice("sslnegotiation", &negotiations)?.map(|negotiation| config.ssl_negotiation(negotiation));

        let seconds = |key| Ok::<_, Error>(info.number(key)?.filter(|&n| n > 0).map(|n| Duration::from_secs(n.into())));
        let keepalive = TcpKeepalive::new()
            .with_time(seconds("keepalives_idle")?.unwrap_or(Duration::from_secs(30)))
            .with_interval(seconds("keepalives_interval")?.unwrap_or(Duration::from_secs(10)))
            .with_retries(info.number("keepalives_count")?.filter(|&n| n > 0).unwrap_or(3));
        Ok(Server {
            hosts: hosts(&info)?,
            config,
            tls: Tls::new(&info)?,
            keepalive: (info.number("keepalives")? != Some(0)).then_some(keepalive),
            connect_timeout: seconds("connect_timeout")?.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            required: info.choice("target_session_attrs", &SESSION_ATTRIBUTES)?.unwrap_or_default(),
            info,
        })
    }

    /// The statements that apply `PGTZ` and `PGDATESTYLE` to a transaction.
    pub fn local_settings(&self) -> String {
        let settings = [("TimeZone", "PGTZ"), ("DateStyle", "PGDATESTYLE")].into_iter();
        settings
            .filter_map(|(name, key)| Some(format!("SET LOCAL {name} = {};", quote_literal(&variable(key)?))))
            .collect()
    }

    /// Tries each host in turn.
    pub async fn connect(&self) -> Result<Link> {
        let mut last_error = Error::usage("the connection string names no host");
        let settles_for_any = self.info.get("target_session_attrs") == Some("prefer-standby");
        for required in [self.required].into_iter().chain(settles_for_any.then_some("")) {
            for host in &self.hosts {
                let timed_out = || Err(Error::new(ErrorKind::Passing, "timed out"));
                match tokio::time::timeout(self.connect_timeout, self.connect_to(host, required))
                    .await
                    .unwrap_or_else(|_| timed_out())
                {
                    Ok(link) => return Ok(link),
                    Err(error) => last_error = error.context(format!("can't connect to {host}")),
                }
            }
        }
        Err(last_error)
    }

    /// Asks the server to stop a connection's query. Nothing says whether it did.
    pub async fn cancel_query(&self, token: CancelToken) {
        if let Ok((_, socket)) = self.dial(&self.hosts[0]).await {
            let _ = token.cancel_query_raw(Wire::new(socket), self.tls.for_host(&self.hosts[0].name)).await;
        }
    }

    async fn connect_to(&self, host: &Host, required: &str) -> Result<Link> {
        let mut config = self.config.clone();
        let password = self.password(host);
        if let Ok(Some(password)) = &password {
            config.password(password);
        }
        let mut first_error = None;
        for &mode in if host.is_socket() { &[SslMode::Disable] } else { self.tls.attempts() } {
            let (reached, socket) = self.dial(host).await?;
            let (bytes_heard, handshake) = (socket.bytes_heard(), self.tls.for_host(&host.name));
            let plain = Wire::new(socket);
            match config.ssl_mode(mode).connect_raw(plain.clone(), handshake.clone()).await {
                Ok((client, connection)) => {
                    let version = connection.parameter("server_version").unwrap_or_default();
                    let major =
                        version.split(|c: char| !c.is_ascii_digit()).next().and_then(|major| major.parse().ok());
                    // If it fails, every call on the client does.
                    tokio::spawn(connection);
                    if !required.is_empty()
                        && !client.query_typed_one(&format!("SELECT {required}"), &[]).await?.get::<_, bool>(0)
                    {
                        return Err(Error::new(ErrorKind::Passing, "it does not meet target_session_attrs"));
                    }
                    let server = Server { hosts: vec![reached], required: "", ..self.clone() };
                    return Ok(Link {
                        client,
                        wire: handshake.secured().unwrap_or(plain),
                        bytes_heard,
                        major_version: major.unwrap_or(0),
                        server,
                    });
                }
                Err(error) => {
                    let error = explain_login(error.into(), &password);
                    // Switching TLS on or off can only help with a failed handshake or a pg_hba.conf rule.
                    let may_help = (handshake.began() || mode == SslMode::Disable)
                        && (error.sqlstate().is_none()
                            || has_state(&error, &SqlState::INVALID_AUTHORIZATION_SPECIFICATION));
                    if has_state(&error, &SqlState::INVALID_PASSWORD) {
                        return Err(error);
                    }
                    first_error.get_or_insert(error);
                    if !may_help {
                        break;
                    }
                }
            }
        }
        Err(first_error.expect("there is at least one attempt"))
    }

    /// Opens a socket, and returns it with the host pinned to the address that answered.
    async fn dial(&self, host: &Host) -> Result<(Host, Socket)> {
        if host.is_socket() {
            let socket = Socket::connect(&Address::Unix(socket_path(&host.name, host.port)), None).await;
            return Ok((host.clone(), socket?));
        }
        let mut last_error = std::io::Error::other("the name has no address");
        let name = host.address.as_deref().unwrap_or(&host.name);
        for address in tokio::net::lookup_host((name, host.port)).await? {
            match Socket::connect(&Address::Tcp(address), self.keepalive.as_ref()).await {
                Ok(socket) => return Ok((Host { address: Some(address.ip().to_string()), ..host.clone() }, socket)),
                Err(error) => last_error = error,
            }
        }
        Err(last_error.into())
    }

    fn password(&self, host: &Host) -> Result<Option<String>, String> {
        if let Some(password) = self.info.get("password") {
            return Ok(Some(password.to_owned()));
        }
        let Some(file) = self.info.file("passfile", ".pgpass") else { return Ok(None) };
        let name = if SOCKET_FOLDERS.contains(&&*host.name) { "localhost" } else { &host.name };
        let (dbname, user) = (self.config.get_dbname().unwrap_or_default(), self.config.get_user().unwrap_or_default());
        pgpass::look_up(&file, [name, &host.port.to_string(), dbname, user])
    }
}

fn explain_login(error: Error, password: &Result<Option<String>, String>) -> Error {
    if !error.to_string().contains("password missing") {
        return error;
    }
    let hint = password.clone().err().unwrap_or("give one in the URL, in PGPASSWORD or in ~/.pgpass".to_owned());
    Error::database("the server asks for a password, and none was supplied")
        .with_hint(hint)
        .with_sqlstate(SqlState::INVALID_PASSWORD.code())
}

fn socket_path(folder: &str, port: u16) -> std::path::PathBuf {
    Path::new(folder).join(format!(".s.PGSQL.{port}"))
}

fn hosts(info: &ConnInfo) -> Result<Vec<Host>> {
    let list = |key| info.get(key).map_or(Vec::new(), |list| list.split(',').map(str::trim).collect());
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Error::usage("the connection string's hosts, addresses and ports differ in number"));
    }
    let entry =
        |list: &[&str], index: usize| list.get(index).or(list.first()).filter(|e| !e.is_empty()).map(|e| e.to_string());
    (0..count)
        .map(|index| {
            let port = entry(&ports, index).map_or(Ok(DEFAULT_PORT), |port| port.parse());
            let port = port.map_err(|_| Error::usage("the connection string's port is not a number up to 65535"))?;
            let address = entry(&addresses, index);
            let name = entry(&names, index).or(address.clone()).unwrap_or_else(|| {
                let in_use = SOCKET_FOLDERS.into_iter().find(|folder| socket_path(folder, port).exists());
                in_use.unwrap_or(SOCKET_FOLDERS[0]).to_owned()
            });
            Ok(Host { name, address, port })
        })
        .collect()
}

impl Host {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "database {} on {}", self.config.get_dbname().unwrap_or_default(), self.hosts[0])
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}
