use std::fmt;

use serde::{Deserialize, Serialize};

/// A result whose error is decant's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as it decides what happens next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Wrong options or configuration. Nothing was written.
    Usage,
    /// Going on would lose or mix up data.
    Refused,
    /// Other work is in the way, and this can be done once that has ended.
    Busy,
    /// A value can't arrive unchanged.
    Value,
    /// A value needs a wider type than the one that was measured for its column.
    Outgrown,
    /// A fault that may pass, such as a lost connection. It is retried.
    Passing,
    /// The source's snapshot ended early. The copy is retried under a new one.
    SnapshotLost,
    /// A database reported an error that a retry won't mend.
    Database,
    /// The copy was cancelled.
    Interrupted,
}

/// What failed and why, with the way out where one is known. It never holds a password.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sqlstate: Option<String>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into(), hint: None, sqlstate: None }
    }

    /// A mistake in how something was asked for.
    pub fn usage(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Usage, message)
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Refused, message)
    }

    pub(crate) fn busy(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Busy, message)
    }

    pub(crate) fn database(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Database, message)
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        self.with_optional_hint(Some(hint.into()))
    }

    pub(crate) fn with_optional_hint(self, hint: Option<String>) -> Self {
        Error { hint: hint.or(self.hint), ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Error { kind, ..self }
    }

    pub(crate) fn with_sqlstate(self, sqlstate: &str) -> Self {
        Error { sqlstate: Some(sqlstate.to_owned()), ..self }
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(self, doing: impl fmt::Display) -> Self {
        Error { message: format!("{doing}: {}", self.message), ..self }
    }

    /// The kind of fault.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What to do about it.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// The server's five-character error code, where a server raised the error.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }
}

/// The alternate form, `{:#}`, adds a line with the hint.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.hint {
            Some(hint) if f.alternate() => write!(f, "\n  hint: {hint}"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Whether `text` looks like a connection string with a password, and so must not be repeated in a message.
pub fn may_hold_password(text: &str) -> bool {
    let compact = text.to_lowercase().replace(' ', "");
    compact.contains("password=")
        || compact.contains("pwd=")
        || compact.split_once(':').is_some_and(|(_, rest)| rest.contains('@'))
}
