//! The tables that a user asks for: `name`, `schema.name`, a glob, or `from=to`.

use std::str::FromStr;

use wildmatch::WildMatch;

use super::name::{fold, refuse_connection_string, split_unquoted, unquote};
use super::{Error, Result, TableName, TargetName, quote_ident};

#[derive(Debug, Clone)]
pub struct Selector {
    /// The source side as it was typed, for messages.
    pub typed: String,
    pub pattern: TablePattern,
    rename: Option<Rename>,
}

#[derive(Debug, Clone)]
pub enum TablePattern {
    /// One table's quoted name, for the source to resolve.
    Exact(String),
    /// Lower-case globs. With no schema, only tables on the search path match.
    Glob { schema: Option<WildMatch>, name: WildMatch },
}

#[derive(Debug, Clone)]
struct Rename {
    schema: Option<String>,
    /// `None` keeps each table's own name.
    name: Option<String>,
}

impl Selector {
    pub fn everything() -> Selector {
        "*.*".parse().expect("a valid glob")
    }

    /// Whether a glob covers `table`. An exact name is left to the source.
    pub fn matches(&self, table: &TableName, on_search_path: bool) -> bool {
        let TablePattern::Glob { schema, name } = &self.pattern else { return false };
        name.matches(&table.name.to_lowercase())
            && schema.as_ref().map_or(on_search_path, |schema| schema.matches(&table.schema.to_lowercase()))
    }

    /// The names that an exact selector is likely to mean, without asking the source. `None` for a glob.
    pub fn guess(&self) -> Option<(TableName, TargetName)> {
        let TablePattern::Exact(sql) = &self.pattern else { return None };
        let (schema, name) = qualified(sql).ok()?;
        let table = TableName { schema: fold(schema.unwrap_or("public")).ok()?, name: fold(name).ok()? };
        Some((table.clone(), self.target_of(&table)))
    }

    pub fn renames(&self) -> bool {
        self.rename.is_some()
    }

    pub fn target_of(&self, table: &TableName) -> TargetName {
        let (schema, name) = match &self.rename {
            Some(rename) => (rename.schema.as_ref(), rename.name.as_ref().unwrap_or(&table.name)),
            None => (Some(&table.schema), &table.name),
        };
        TargetName { schema: schema.filter(|schema| *schema != "public").cloned(), name: name.clone() }
    }

    fn parse(typed: &str) -> Result<Selector> {
        let (from, to) = match split_unquoted(typed, '=')[..] {
            [from] => (from, None),
            [from, to] => (from, Some(to)),
            _ => return Err(Error::usage("it has more than one =")),
        };
        let (schema, name) = qualified(from)?;
        let pattern = if is_glob(name)? || schema.map_or(Ok(false), is_glob)? {
            let glob = |part| fold(part).map(|text| WildMatch::new(&text.to_lowercase()));
            TablePattern::Glob { schema: schema.map(glob).transpose()?, name: glob(name)? }
        } else {
            let parts = schema.into_iter().chain([name]).map(|part| Ok(quote_ident(&fold(part)?)));
            TablePattern::Exact(parts.collect::<Result<Vec<_>>>()?.join("."))
        };
        Ok(Selector { typed: from.trim().to_owned(), pattern, rename: to.map(Rename::parse).transpose()? })
    }
}

impl Rename {
    fn parse(typed: &str) -> Result<Rename> {
        let (schema, name) = qualified(typed)?;
        let name = Some(name).filter(|name| name.trim() != "*");
        for part in schema.iter().chain(&name) {
            if is_glob(part)? {
                return Err(Error::usage("a new name can't be a glob")
                    .with_hint("to move tables to another schema, write dw.*=mart.*"));
            }
        }
        Ok(Rename { schema: schema.map(fold).transpose()?, name: name.map(fold).transpose()? })
    }
}

fn qualified(typed: &str) -> Result<(Option<&str>, &str)> {
    match split_unquoted(typed, '.')[..] {
        [name] => Ok((None, name)),
        [schema, name] => Ok((Some(schema), name)),
        _ => Err(Error::usage("it has too many dots").with_hint("put a name that holds a dot in double quotes")),
    }
}

fn is_glob(part: &str) -> Result<bool> {
    Ok(unquote(part)?.iter().any(|&(c, quoted)| !quoted && matches!(c, '*' | '?')))
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        refuse_connection_string(typed)?;
        Selector::parse(typed).map_err(|error| error.context(format!("can't read the table name {typed}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(schema: &str, name: &str) -> TableName {
        TableName { schema: schema.into(), name: name.into() }
    }

    #[test]
    fn names_fold_as_in_psql() {
        let selector: Selector = r#"DW."a.b=*""c""#.parse().unwrap();
        assert!(matches!(selector.pattern, TablePattern::Exact(sql) if sql == r#""dw"."a.b=*""c""#));
    }

    #[test]
    fn globs_ignore_case_and_follow_the_search_path() {
        let qualified: Selector = "dw.DIM_*".parse().unwrap();
        assert!(qualified.matches(&table("DW", "Dim_Date"), false));
        assert!(!qualified.matches(&table("dw", "dimple"), true));
        let bare: Selector = "dim_?".parse().unwrap();
        assert!(bare.matches(&table("dw", "dim_a"), true));
        assert!(!bare.matches(&table("dw", "dim_a"), false));
    }

    #[test]
    fn schemas_carry_over_unless_renamed() {
        let target =
            |typed: &str, schema| typed.parse::<Selector>().unwrap().target_of(&table(schema, "t")).to_string();
        assert_eq!(target("t", "dw"), "dw.t");
        assert_eq!(target("t", "public"), "t");
        assert_eq!(target("t=u", "dw"), "u");
        assert_eq!(target("dw.*=Mart.*", "dw"), "mart.t");
        assert!("a=b*".parse::<Selector>().is_err());
    }
}
