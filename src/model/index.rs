//! Indexes that the user declares or marks, and what follows from them for one table.

use std::str::FromStr;

use super::name::{fold, refuse_connection_string, split_unquoted};
use super::{ColumnName, Error, Result, short_digest};

/// PostgreSQL's limit, which suits every target.
pub const MAX_NAME_BYTES: usize = 63;

/// Who needs an index, and so when it is built.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexKind {
    /// Later tasks do.
    Etl,
    /// Only reports do.
    Query,
}

/// An index, written `[unique] [etl|query] [rebuild] [NAME] [(COLUMNS)]`.
///
/// With columns, it declares an index on each table that has them. With only a name, it marks one that exists.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IndexSpec {
    pub(crate) name: Option<String>,
    pub(crate) columns: Vec<ColumnName>,
    pub(crate) unique: bool,
    pub(crate) kind: Option<IndexKind>,
    pub(crate) rebuild: bool,
}

impl FromStr for IndexSpec {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        refuse_connection_string(typed)?;
        let wrong = || {
            Error::usage(format!("can't read the index {typed}"))
                .with_hint("write [unique] [etl|query] [rebuild] [NAME] [(COLUMNS)], as in 'etl (day, store_id)'")
        };
        let mut spec = IndexSpec::default();
        let words = match split_unquoted(typed.trim(), '(')[..] {
            [words] => words,
            [words, columns] => {
                spec.columns = ColumnName::parse_list(columns.strip_suffix(')').ok_or_else(wrong)?)?;
                words
            }
            _ => return Err(wrong()),
        };
        for word in split_unquoted(words, ' ').into_iter().filter(|word| !word.is_empty()) {
            match &*word.to_lowercase() {
                "unique" => spec.unique = true,
                "rebuild" => spec.rebuild = true,
                "etl" if spec.kind.is_none() => spec.kind = Some(IndexKind::Etl),
                "query" if spec.kind.is_none() => spec.kind = Some(IndexKind::Query),
                "etl" | "query" => return Err(wrong()),
                _ if spec.name.is_none() => spec.name = Some(fold(word)?),
                _ => return Err(wrong()),
            }
        }
        let marks = spec.name.is_some() && !spec.unique && (spec.rebuild || spec.kind.is_some());
        let fits = spec.name.as_ref().is_none_or(|name| name.len() <= MAX_NAME_BYTES);
        if fits && (marks || !spec.columns.is_empty()) { Ok(spec) } else { Err(wrong()) }
    }
}

/// Where indexes are stored, written `NAME`, or `TYPE=NAME` for the tables of one type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tablespace {
    pub(crate) table_type: Option<String>,
    pub(crate) name: String,
}

impl FromStr for Tablespace {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        refuse_connection_string(typed)?;
        match split_unquoted(typed, '=')[..] {
            [name] => Ok(Tablespace { table_type: None, name: fold(name)? }),
            [table_type, name] => Ok(Tablespace { table_type: Some(fold(table_type)?), name: fold(name)? }),
            _ => Err(Error::usage("expected a tablespace as NAME or TYPE=NAME")),
        }
    }
}

/// An index that a table is to have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Index {
    pub name: String,
    pub unique: bool,
    /// Empty unless it is a plain index on whole columns.
    pub columns: Vec<String>,
    /// How the source defines it, from the access method on.
    pub native: Option<String>,
}

impl Index {
    /// `name`, or another for an index of `table` where that is too long or something else has taken it.
    pub fn free_name(name: &str, table: &str, is_taken: bool) -> String {
        if !is_taken && name.len() <= MAX_NAME_BYTES {
            return name.to_owned();
        }
        let tag = &short_digest(&format!("{table} {name}"))[..8];
        format!("{}_{tag}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - tag.len() - 1)])
    }
}

/// What the options ask of one table's indexes.
#[derive(Debug, Clone, Default)]
pub struct IndexPlan {
    pub declared: Vec<Index>,
    pub marks: Vec<IndexMark>,
    /// The tablespace of the table's type, which an index moves to when it is next built.
    pub tablespace: Option<String>,
    /// For an index that has none of its own.
    pub default_tablespace: Option<String>,
    /// Whether a merge rebuilds every index, marked or not.
    pub rebuilds_all: bool,
    /// The names of those that an action drops or creates on the published table.
    pub by_action: Vec<String>,
    /// Of those, the ones that an action drops.
    pub dropped_by_action: Vec<String>,
    /// Builds at once.
    pub jobs: usize,
}

/// It applies to the index with this name, or on just these columns.
#[derive(Debug, Clone)]
pub struct IndexMark {
    pub name: String,
    pub columns: Vec<String>,
    pub kind: Option<IndexKind>,
    pub rebuild: bool,
}

impl IndexPlan {
    fn mark(&self, name: &str, columns: &[String]) -> Option<&IndexMark> {
        self.marks.iter().rfind(|mark| mark.name == name || !columns.is_empty() && mark.columns == columns)
    }

    /// A unique index is always of the first kind, since it can refuse rows.
    pub fn kind_of(&self, name: &str, columns: &[String], unique: bool) -> IndexKind {
        let marked = self.mark(name, columns).and_then(|mark| mark.kind);
        if unique { IndexKind::Etl } else { marked.unwrap_or(IndexKind::Query) }
    }

    /// Whether a load may drop any index at all.
    pub fn drops_any(&self) -> bool {
        self.rebuilds_all || !self.by_action.is_empty() || self.marks.iter().any(|mark| mark.rebuild)
    }

    /// Whether the index is dropped for a merge by `key`, and built again after it.
    pub fn is_rebuilt(&self, name: &str, columns: &[String], key: &[String]) -> bool {
        let is_among = |names: &[String]| names.iter().any(|other| other == name);
        let is_marked =
            self.rebuilds_all || is_among(&self.by_action) || self.mark(name, columns).is_some_and(|mark| mark.rebuild);
        is_marked && !is_among(&self.dropped_by_action) && !serves_key(columns, key)
    }
}

/// Whether an index on `columns` begins with those of `key`, in any order.
pub fn serves_key(columns: &[String], key: &[String]) -> bool {
    !key.is_empty() && columns.get(..key.len()).is_some_and(|first| first.iter().all(|name| key.contains(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_words_and_then_columns() {
        let spec: IndexSpec = r#"UNIQUE rebuild "By (Day"(day, "a b")"#.parse().unwrap();
        assert_eq!(
            (spec.name.as_deref(), spec.columns.len(), spec.unique, spec.rebuild),
            (Some("By (Day"), 2, true, true)
        );
        assert_eq!("etl by_day".parse::<IndexSpec>().unwrap().kind, Some(IndexKind::Etl));
        for wrong in ["", "day", "unique x", "a b (c)", "(a", "(lower(a))", "etl query (a)", "()"] {
            assert!(wrong.parse::<IndexSpec>().is_err(), "{wrong}");
        }
    }
}
