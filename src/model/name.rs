//! Names, as users type them and as SQL needs them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Error, Result, may_hold_password};

pub fn quote_ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A standard SQL string, in which a backslash means nothing special.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A digest that stays the same from release to release, so that it can be stored.
pub fn short_digest(text: &str) -> String {
    Sha256::digest(text)[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A hint that names the candidate closest to a mistyped word.
pub fn did_you_mean<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    let plain = |text: &str| text.to_lowercase().replace('"', "");
    let typed = plain(typed);
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&typed, &plain(candidate.as_ref())), candidate))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| format!("did you mean {}?", candidate.as_ref()))
}

/// A name as a user would type it: quoted only where it has to be.
fn typed_form(name: &str) -> String {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    if plain { name.to_owned() } else { quote_ident(name) }
}

/// Splits at each `separator` that stands outside double quotes.
pub(super) fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut quoted = false;
    text.split(|c| {
        quoted ^= c == '"';
        c == separator && !quoted
    })
    .collect()
}

/// The characters of a typed name, each with whether it stood inside double quotes.
pub(super) fn unquote(typed: &str) -> Result<Vec<(char, bool)>> {
    let mut characters = Vec::new();
    let mut quoted = false;
    let mut rest = typed.trim().chars().peekable();
    while let Some(c) = rest.next() {
        if c == '"' && !(quoted && rest.next_if_eq(&'"').is_some()) {
            quoted = !quoted;
        } else {
            characters.push((c, quoted));
        }
    }
    match (quoted, characters.is_empty()) {
        (true, _) => Err(Error::usage("a double quote is not closed")),
        (_, true) => Err(Error::usage("a name is empty")),
        _ => Ok(characters),
    }
}

/// A typed name as PostgreSQL reads it: in lower case, except inside double quotes.
pub(super) fn fold(typed: &str) -> Result<String> {
    Ok(unquote(typed)?.into_iter().map(|(c, quoted)| if quoted { c } else { c.to_ascii_lowercase() }).collect())
}

/// Guards messages that repeat a typed name against a connection string in the wrong place.
pub(super) fn refuse_connection_string(typed: &str) -> Result<()> {
    if may_hold_password(typed) && !typed.contains('"') {
        return Err(Error::usage("a connection string stands where a name belongs")
            .with_hint("the order is SOURCE TARGET TABLE..., with a key-value source in one pair of quotes"));
    }
    Ok(())
}

/// A table in the source.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn sql(&self) -> String {
        format!("{}.{}", quote_ident(&self.schema), quote_ident(&self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", typed_form(&self.schema), typed_form(&self.name))
    }
}

/// A table in the target. With no schema, it lives in the target's default one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TargetName {
    pub schema: Option<String>,
    pub name: String,
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{}.", typed_form(schema))?;
        }
        f.write_str(&typed_form(&self.name))
    }
}

/// A column as the user typed it. Letter case matters only inside double quotes, or between columns that differ in
/// nothing else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnName {
    folded: String,
    quoted: bool,
}

impl ColumnName {
    /// Reads names that are separated by commas, as in `id, "Order Date"`.
    pub fn parse_list(text: &str) -> Result<Vec<ColumnName>> {
        split_unquoted(text, ',').into_iter().map(str::parse).collect()
    }

    /// The position of the column that this name means.
    pub(crate) fn find<S: AsRef<str>>(&self, names: &[S]) -> Option<usize> {
        names.iter().position(|name| name.as_ref() == self.folded).or_else(|| {
            let mut alike = (0..names.len()).filter(|&i| names[i].as_ref().eq_ignore_ascii_case(&self.folded));
            alike.next().filter(|_| !self.quoted && alike.next().is_none())
        })
    }

    /// Whether it is `name`, in a database that ignores case.
    pub(crate) fn is_like(&self, name: &str) -> bool {
        self.folded.eq_ignore_ascii_case(name)
    }

    /// Like [`find`](Self::find), where the column must exist. `option` is where the user named it.
    pub(crate) fn require<S: AsRef<str>>(&self, names: &[S], option: &str) -> Result<usize> {
        self.find(names).ok_or_else(|| {
            Error::usage(format!("{option} names the column {self}, which is not there"))
                .with_optional_hint(did_you_mean(&self.folded, names.iter().map(|name| typed_form(name.as_ref()))))
        })
    }

    /// How to name the column `name` in an option, quoted for a shell where it has to be.
    pub(crate) fn as_argument(name: &str) -> String {
        match typed_form(name) {
            plain if plain == name => plain,
            quoted => format!("'{}'", quoted.replace('\'', r"'\''")),
        }
    }
}

impl FromStr for ColumnName {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        refuse_connection_string(typed)?;
        Ok(ColumnName { folded: fold(typed)?, quoted: typed.contains('"') })
    }
}

impl fmt::Display for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote_ident(&self.folded))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_case_commas_and_quotes() {
        let list = ColumnName::parse_list(r#"Id, "a,b" ,"x""Y""#).unwrap();
        let names = ["id", "a,b", "x\"Y"];
        assert_eq!(list.iter().map(|name| name.find(&names)).collect::<Vec<_>>(), [Some(0), Some(1), Some(2)]);
        assert!(ColumnName::parse_list("a,,b").is_err());
        assert!(ColumnName::parse_list("\"a").is_err());
    }

    #[test]
    fn a_column_is_found_in_any_case_unless_that_is_ambiguous() {
        let typed: ColumnName = "orderid".parse().unwrap();
        assert_eq!(typed.find(&["x", "OrderId"]), Some(1));
        assert_eq!(typed.find(&["OrderId", "orderid"]), Some(1));
        assert_eq!(typed.find(&["OrderId", "ORDERID"]), None);
        assert_eq!("\"orderid\"".parse::<ColumnName>().unwrap().find(&["OrderId"]), None);
    }
}
