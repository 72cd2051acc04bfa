//! The statements that clients send about their session: transactions, SET and SHOW.

use std::collections::HashMap;

use super::dialect::VERSION;
use super::lexer::Token;
use crate::model::{Error, Result};

const LOCAL_ONLY: [&str; 5] =
    ["application_name", "extra_float_digits", "client_min_messages", "statement_timeout", "lock_timeout"];
/// Each with its one value, in the spellings that a client may set it to.
const FIXED: [(&str, &[&str]); 12] = [
    ("server_version", &[VERSION]),
    ("server_encoding", &["UTF8"]),
    ("client_encoding", &["UTF8", "utf-8", "unicode"]),
    ("DateStyle", &["ISO, MDY", "iso"]),
    ("IntervalStyle", &["postgres"]),
    ("integer_datetimes", &["on"]),
    ("standard_conforming_strings", &["on"]),
    ("default_transaction_read_only", &["on"]),
    ("transaction_read_only", &["on"]),
    ("transaction_isolation", &["read committed"]),
    ("search_path", &["public"]),
    ("bytea_output", &["hex"]),
];

#[derive(Debug, Clone)]
pub enum Command {
    Begin,
    End(&'static str),
    TimeZone(String),
    Show(String),
    /// It has nothing to do here, and is answered with this tag.
    Accept(String),
}

pub fn known_zone(name: &str) -> Option<String> {
    jiff::tz::TimeZone::get(name).ok().map(|zone| zone.iana_name().unwrap_or("UTC").to_owned())
}

/// What the server reports at login.
pub fn all(time_zone: &str) -> HashMap<String, String> {
    let fixed = FIXED.iter().map(|(name, values)| (*name, values[0]));
    fixed.chain([("TimeZone", time_zone)]).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn closed(name: &str) -> Error {
    Error::refused(format!("the setting {name} is not open to clients")).with_sqlstate("42501")
}

pub fn show(name: &str, time_zone: &str) -> Result<String> {
    let found = all(time_zone).into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value).ok_or_else(|| closed(name))
}

/// `None` for anything that is for DuckDB to parse.
pub fn command(tokens: &[Token]) -> Result<Option<Command>> {
    let words: Vec<_> = tokens.iter().take(20).map(Token::plain).collect();
    let mut words: Vec<_> = words.iter().map(String::as_str).filter(|word| *word != "=").collect();
    if let ["set", "session" | "local", ..] = words[..] {
        words.remove(1);
    }
    let wants_one_snapshot = words.contains(&"repeatable") || words.contains(&"serializable");
    Ok(Some(match words[..] {
        ["begin" | "start" | "set", ..] if wants_one_snapshot => {
            let problem = "each statement sees the latest rows, so the only isolation level is read committed";
            return Err(Error::refused(problem).with_sqlstate("0A000"));
        }
        ["begin" | "start", ..] | ["rollback", "to", ..] => Command::Begin,
        ["commit" | "end", ..] => Command::End("COMMIT"),
        ["rollback" | "abort", ..] => Command::End("ROLLBACK"),
        ["set", "time", "zone", zone] | ["set", "timezone", zone] | ["set", "timezone", "to", zone] => {
            let unknown = || Error::usage(format!("there is no time zone {zone}")).with_sqlstate("22023");
            Command::TimeZone(known_zone(if zone == "default" { "UTC" } else { zone }).ok_or_else(unknown)?)
        }
        ["reset", "timezone" | "all"] | ["discard", "all"] => Command::TimeZone("UTC".to_owned()),
        ["set", "transaction" | "characteristics", ..] => Command::Accept("SET".to_owned()),
        ["set", name, .., value] => {
            let is_as_it_is = |(known, values): &(&str, &[&str])| {
                known.eq_ignore_ascii_case(name) && values.iter().any(|known| known.eq_ignore_ascii_case(value))
            };
            let is_harmless = LOCAL_ONLY.contains(&name) || FIXED.iter().any(is_as_it_is);
            is_harmless.then(|| Command::Accept("SET".to_owned())).ok_or_else(|| closed(name))?
        }
        [verb @ ("savepoint" | "release" | "deallocate"), ..] => Command::Accept(verb.to_uppercase()),
        ["show", "transaction", "isolation", "level"] => Command::Show("transaction_isolation".to_owned()),
        ["show", "time", "zone"] => Command::Show("timezone".to_owned()),
        ["show", name] => Command::Show(name.to_owned()),
        _ => return Ok(None),
    }))
}
