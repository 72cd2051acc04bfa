//! Rows that a target refused.

use serde::Serialize;

use super::{Error, ErrorKind, KeyId, Result};

/// One line of a reject file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Reject {
    #[serde(skip)]
    pub id: KeyId,
    /// As in `id=7`. For a table with no key, the start of each value.
    pub key: String,
    pub reason: String,
    /// Each column's value as text.
    pub row: serde_json::Map<String, serde_json::Value>,
    /// The way out, besides setting the row aside.
    #[serde(skip)]
    pub hint: Option<String>,
}

impl Reject {
    /// `key` and `shown` are the names and the start of the values that tell the row apart.
    pub fn new(
        id: KeyId,
        key: &[String],
        shown: &[String],
        row: impl Iterator<Item = (String, Option<String>)>,
        cause: &Error,
    ) -> Reject {
        let row = row.map(|(name, value)| (name, value.into())).collect();
        Reject {
            id,
            key: Reject::key_text(key, shown),
            reason: cause.to_string(),
            row,
            hint: cause.hint().map(str::to_owned),
        }
    }

    /// `names=values`, as a message shows a key.
    pub fn key_text(names: &[String], values: &[String]) -> String {
        let pairs: Vec<_> = names.iter().zip(values).map(|(name, value)| format!("{name}={value}")).collect();
        pairs.join(", ")
    }

    /// Fails, naming the first row, if there are more than `limit`.
    pub fn check_limit(rejects: &[Reject], limit: u64) -> Result<()> {
        let Some(Reject { key, reason, hint, .. }) = rejects.first().filter(|_| rejects.len() as u64 > limit) else {
            return Ok(());
        };
        let (problem, set_aside) = match limit {
            0 => ("the target refused the row".to_owned(), "load the other rows with --max-rejects N"),
            _ => (format!("the target refused more than {limit} row(s), among them"), "raise --max-rejects"),
        };
        let hint = format!("{}, or {set_aside}", hint.as_deref().unwrap_or("mend the row"));
        // A value may hold a terminal's control characters.
        let message = format!("{problem} {key}: {reason}").replace(char::is_control, " ");
        Err(Error::new(ErrorKind::Value, message).with_hint(hint))
    }
}
