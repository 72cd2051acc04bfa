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
    End {
        commits: bool,
    },
    /// An empty `zone` means that of the login.
    TimeZone {
        zone: String,
        is_local: bool,
    },
    Show(String),
    /// It has nothing to do here, and is answered with this tag.
    Accept(String),
}

/// A session's time zone, which follows its transactions.
#[derive(Default)]
pub struct Zone {
    /// `None` is UTC.
    at_login: Option<String>,
    set: Option<String>,
    local: Option<String>,
    /// `set` as it was when the transaction began, if one is open.
    before: Option<Option<String>>,
}

impl Zone {
    /// From the client's start-up parameters, directly or in `options`.
    pub fn log_in(&mut self, parameters: &HashMap<String, String>) {
        let options = parameters.get("options").into_iter().flat_map(|options| options.split_whitespace());
        let options =
            options.filter_map(|option| option.trim_start_matches("-c").trim_start_matches("--").split_once('='));
        let mut all = parameters.iter().map(|(name, value)| (&name[..], &value[..])).chain(options);
        self.at_login =
            all.find(|(name, _)| name.eq_ignore_ascii_case("timezone")).and_then(|(_, zone)| known_zone(zone));
    }

    pub fn name(&self) -> String {
        let chosen = self.local.as_ref().or(self.set.as_ref()).filter(|zone| !zone.is_empty());
        chosen.or(self.at_login.as_ref()).map_or("UTC", |zone| zone).to_owned()
    }

    pub fn obey(&mut self, command: &Command) {
        match command {
            Command::Begin => drop(self.before.get_or_insert_with(|| self.set.clone())),
            Command::End { commits } => {
                self.local = None;
                if let Some(before) = self.before.take().filter(|_| !commits) {
                    self.set = before;
                }
            }
            Command::TimeZone { zone, is_local: true } => self.local = self.before.as_ref().map(|_| zone.clone()),
            Command::TimeZone { zone, .. } => (self.set, self.local) = (Some(zone.clone()), None),
            Command::Show(_) | Command::Accept(_) => {}
        }
    }
}

fn known_zone(name: &str) -> Option<String> {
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
    let is_local = words.get(1) == Some(&"local");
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
        ["commit" | "end", ..] => Command::End { commits: true },
        ["rollback" | "abort", ..] => Command::End { commits: false },
        ["set", "time", "zone", zone] | ["set", "timezone", zone] | ["set", "timezone", "to", zone] => {
            let unknown = || Error::usage(format!("there is no time zone {zone}")).with_sqlstate("22023");
            let zone = if ["default", "local"].contains(&zone) { Some(String::new()) } else { known_zone(zone) };
            Command::TimeZone { zone: zone.ok_or_else(unknown)?, is_local }
        }
        ["reset", "timezone" | "all"] | ["discard", "all"] => Command::TimeZone { zone: String::new(), is_local },
        ["set", "transaction" | "characteristics", ..] => Command::Accept("SET".to_owned()),
        ["set", name, ref value @ ..] => {
            let value = &value.strip_prefix(&["to"]).unwrap_or(value).join(" ").replace(" ,", ",");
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
