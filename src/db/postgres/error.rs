//! Driver errors, sorted by whether a retry can help.

use std::error::Error as _;

use tokio_postgres::error::SqlState;

use crate::model::{Error, ErrorKind};

/// Lost connections, deadlocks, a standby's conflicts, cancelled queries, shutdowns, full pools and busy locks.
const PASSING_STATES: [&str; 7] = ["08", "40", "57014", "57P0", "53300", "55P03", "25P03"];

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Error {
        let Some(reported) = error.as_db_error() else {
            let cause = error.source();
            let lost = error.is_closed() || cause.is_some_and(|cause| cause.is::<std::io::Error>());
            let kind = if lost { ErrorKind::Passing } else { ErrorKind::Database };
            return Error::new(kind, cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")));
        };
        server_error(reported.code().code(), reported.message(), reported.detail(), reported.hint())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::new(ErrorKind::Passing, error.to_string())
    }
}

pub fn server_error(state: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Error {
    let passing = PASSING_STATES.iter().any(|prefix| state.starts_with(prefix));
    let detail = detail.map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
    Error::new(if passing { ErrorKind::Passing } else { ErrorKind::Database }, format!("{message}{detail}"))
        .with_sqlstate(state)
        .with_optional_hint(hint.map(str::to_owned))
}

pub fn has_state(error: &Error, state: &SqlState) -> bool {
    error.sqlstate() == Some(state.code())
}
