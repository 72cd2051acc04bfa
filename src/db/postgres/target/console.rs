//! The `Console` contract for PostgreSQL.

use std::sync::OnceLock;
use std::time::Duration;

use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::claims::Claims;
use super::error::has_state;
use super::quote_literal;
use super::session::Session;
use super::sessions::Sessions;
use super::state::{self, State};
use super::store::{DEFAULT_SCHEMA, PgStore, drop_abandoned, joined};
use crate::contract::{Console, Loaded, Notes};
use crate::db::refusals;
use crate::model::{Cancel, CopyOptions, Result, TableName, TargetName, Value};

/// A user's statement may be silent for any time, and outside a transaction a pooler hides which backend has it.
/// Keepalives still notice a server that has gone.
const NO_STALL: Duration = Duration::from_secs(365 * 86_400);
const NUMERIC: [Type; 6] = [Type::INT2, Type::INT4, Type::INT8, Type::NUMERIC, Type::FLOAT4, Type::FLOAT8];

pub struct PgConsole {
    sessions: Sessions,
    default_schema: OnceLock<String>,
    /// Set once the `_decant` schema is known to exist.
    has_state: OnceLock<()>,
}

/// Runs a user's SQL with the role's own settings, and leaves nothing of it on the connection.
fn as_user<T>(sessions: &Sessions, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    // Under another name than decant's, a swap waits for its snapshot.
    let mut session = sessions.take(|session| {
        session.execute("SET application_name = 'decant task'; SET standard_conforming_strings = on; SET client_min_messages = error")
    })?;
    session.reassign(NO_STALL, &sessions.cancel);
    let value = work(&mut session)?;
    // A script that begins a transaction and doesn't end it still means to keep its work.
    session.end("BEGIN; COMMIT")?;
    if session.execute("DISCARD ALL").is_ok() {
        sessions.give_back(session);
    }
    Ok(value)
}

pub fn execute(sessions: &Sessions, sql: &str) -> Result<()> {
    as_user(sessions, |session| session.execute(sql))
}

fn note_statement(key: &str, value: Option<&str>) -> String {
    match (quote_literal(key), value.map(quote_literal)) {
        (key, Some(value)) => format!(
            "INSERT INTO _decant.notes VALUES ({key}, {value}) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        ),
        (key, None) => format!("DELETE FROM _decant.notes WHERE key = {key}"),
    }
}

impl PgConsole {
    pub fn new(store: &PgStore, cancel: &Cancel) -> PgConsole {
        let sessions = store.sessions(CopyOptions::default().stall_timeout, cancel);
        PgConsole { sessions, default_schema: OnceLock::new(), has_state: OnceLock::new() }
    }

    fn create_state(&self) -> Result<()> {
        if self.has_state.get().is_none() {
            self.sessions
                .transaction(|session| if state::exists(session)? { Ok(()) } else { state::create(session) })?;
            self.has_state.get_or_init(|| ());
        }
        Ok(())
    }

    /// Runs `work` if the records exist.
    fn with_state<T: Default>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.sessions.transaction(|session| if state::exists(session)? { work(session) } else { Ok(T::default()) })
    }
}

impl Console for PgConsole {
    fn execute(&self, sql: &str, note: Option<(&str, &str)>) -> Result<()> {
        let Some((key, value)) = note else { return execute(&self.sessions, sql) };
        self.create_state()?;
        match execute(&self.sessions, &format!("{sql}\n;{}", note_statement(key, Some(value)))) {
            // VACUUM, or a procedure that commits, must stand alone. It has done nothing yet.
            Err(error)
                if [SqlState::ACTIVE_SQL_TRANSACTION, SqlState::INVALID_TRANSACTION_TERMINATION]
                    .iter()
                    .any(|state| has_state(&error, state))
                    && !sql.trim_end().trim_end_matches(';').contains(';') =>
            {
                execute(&self.sessions, sql).and_then(|()| self.set_note(key, Some(value)))
            }
            result => result,
        }
    }

    fn value(&self, sql: &str) -> Result<Value> {
        as_user(&self.sessions, |session| {
            session.execute("BEGIN READ ONLY")?;
            let types = session.describe(sql)?;
            let messages = session
                .messages(&format!("SELECT * FROM ({}\n) AS value LIMIT 2", sql.trim_end().trim_end_matches(';')))?;
            let rows: Vec<_> = messages
                .iter()
                .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None })
                .collect();
            if types.len() != 1 || rows.len() > 1 {
                return Err(refusals::not_one_value());
            }
            Ok(Value::printed(
                rows.first().and_then(|row| row.get(0)).map(str::to_owned),
                NUMERIC.iter().any(|ty| ty.oid() == types[0]),
            ))
        })
    }

    fn notes(&self) -> Result<Notes> {
        self.with_state(|session| {
            Ok(session.query("TABLE _decant.notes", &[])?.iter().map(|row| (row.get(0), row.get(1))).collect())
        })
    }

    fn set_note(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.create_state()?;
        self.sessions.transaction(|session| session.execute(&note_statement(key, value)))
    }

    fn record(&self, table: &TargetName) -> Result<Option<Loaded>> {
        let target = self.table_sql(table)?;
        self.with_state(|session| {
            let oid: Option<u32> = session.query_one("SELECT to_regclass($1)::oid", &[(&target, Type::TEXT)])?.get(0);
            Ok(State { session, target }
                .records()?
                .published
                .filter(|published| Some(published.relation) == oid)
                .map(|published| published.loaded))
        })
    }

    fn forget_mark(&self, table: &TargetName) -> Result<()> {
        let target = self.table_sql(table)?;
        self.with_state(|session| {
            session
                .query("UPDATE _decant.tables SET fingerprint = '' WHERE target = $1", &[(&target, Type::TEXT)])
                .map(drop)
        })
    }

    fn default_schema(&self) -> Result<String> {
        if self.default_schema.get().is_none() {
            let row =
                self.sessions.transaction(|session| session.query_one(&format!("SELECT {DEFAULT_SCHEMA}"), &[]))?;
            self.default_schema.get_or_init(|| row.get(0));
        }
        Ok(self.default_schema.wait().clone())
    }

    fn table_sql(&self, table: &TargetName) -> Result<String> {
        Ok(TableName {
            schema: table.schema.clone().map_or_else(|| self.default_schema(), Ok)?,
            name: table.name.clone(),
        }
        .sql())
    }

    fn joined(&self, tables: &[&TargetName]) -> Result<Vec<(usize, usize)>> {
        joined(&self.sessions, &tables.iter().map(|table| self.table_sql(table)).collect::<Result<Vec<_>>>()?)
    }

    fn drop_tables(&self, tables: &[TargetName]) -> Result<()> {
        let names = tables.iter().map(|table| self.table_sql(table)).collect::<Result<Vec<_>>>()?;
        self.sessions.transaction(|session| session.execute(&format!("DROP TABLE IF EXISTS {}", names.join(", "))))
    }

    fn tidy(&self) -> Result<()> {
        if self.sessions.transaction(state::exists)? {
            drop_abandoned(&self.sessions, &Claims::default())
        } else {
            Ok(())
        }
    }
}
