//! What the server is asked to check before anything is written.

use tokio_postgres::error::SqlState;

use super::error::has_state;
use super::fields::{Field, select_list};
use super::queries::{Queries, READ_ROWS, parenthesized};
use super::session::Session;
use crate::model::{CopyOptions, Error, ErrorKind, Result};

/// Has the server check privileges, row security, the filter and the casts.
pub fn check_readable(session: &mut Session, queries: &Queries, fields: &[Field], options: &CopyOptions) -> Result<()> {
    let (columns, table) = (select_list(fields), queries.relation.name.sql());
    session.query(&format!("SELECT {columns} FROM {table} LIMIT 0"), &[]).map_err(|error| match error {
        _ if has_state(&error, &SqlState::CANNOT_COERCE) => mistake("--cast")(error),
        _ if has_state(&error, &SqlState::INSUFFICIENT_PRIVILEGE)
            && error.to_string().contains("row-level security") =>
        {
            error.with_hint("use a role with BYPASSRLS, or copy only the visible rows with --allow-row-security")
        }
        _ => error,
    })?;
    options.filter.iter().try_for_each(|filter| check_condition(session, queries, filter, "--where"))?;
    if queries.is_edited() {
        let mut types = |select: String| session.describe(&select);
        if types(queries.all_rows(&columns)).map_err(mistake(READ_ROWS.0))?
            != types(queries.all_rows_unedited(&columns))?
        {
            return Err(Error::usage(format!("{} must select exactly %COLUMNS%", READ_ROWS.0)));
        }
    }
    Ok(())
}

/// With parentheses and without, so that "a) OR (b" can't escape the conditions beside it.
pub fn check_condition(session: &mut Session, queries: &Queries, condition: &str, option: &'static str) -> Result<()> {
    for condition in [parenthesized(condition), condition.to_owned()] {
        session
            .query(&format!("SELECT FROM {} WHERE {condition}\nLIMIT 0", queries.relation.name.sql()), &[])
            .map_err(mistake(option))?;
    }
    Ok(())
}

fn mistake(option: &'static str) -> impl Fn(Error) -> Error {
    move |error| {
        if error.kind() == ErrorKind::Database { error.context(option).with_kind(ErrorKind::Usage) } else { error }
    }
}
