//! Names and strings in ClickHouse's SQL, where a backslash escapes.

use std::fmt::{self, Display};

use crate::model::{quote_ident, quote_literal};

pub fn name(name: &str) -> String {
    quote_ident(&name.replace('\\', r"\\"))
}

pub fn string(text: &str) -> String {
    quote_literal(&text.replace('\\', r"\\"))
}

pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    list(names.into_iter().map(|each| name(each.as_ref())))
}

/// It prints as SQL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub database: String,
    pub name: String,
}

impl Table {
    /// Another table in the same database.
    pub fn beside(&self, name: impl Into<String>) -> Table {
        Table { database: self.database.clone(), name: name.into() }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", name(&self.database), name(&self.name))
    }
}
