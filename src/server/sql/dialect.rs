//! PostgreSQL's names in a query, and enough of its catalog for clients to list tables and columns.

use super::lexer::Token;
use super::types::KINDS;
use crate::app::ReaderExtras;

pub const VERSION: &str = "16.0";
const CATALOG: &str = include_str!("catalog.sql");
/// The catalogs of what a store doesn't have. psql asks them about every table.
const EMPTY_CATALOGS: [&str; 4] = ["pg_policy", "pg_statistic_ext", "pg_publication", "pg_inherits"];
const NAME_TYPES: [&str; 6] = ["regclass", "regtype", "regproc", "regnamespace", "regrole", "name"];

pub fn catalog() -> ReaderExtras {
    let types = KINDS.iter().flat_map(|kind| {
        let (one, many, name) = (&kind.ty, &kind.array, kind.name);
        kind.stored.iter().flat_map(move |stored| {
            [
                format!("('{stored}', {}, '{}', '{name}', 0, {})", one.oid(), one.name(), many.oid()),
                format!("('{stored}[]', {}, '{}', '{name}[]', {}, 0)", many.oid(), many.name(), one.oid()),
            ]
        })
    });
    let names = CATALOG.lines().filter_map(|line| line.strip_prefix("CREATE TEMP ")?.split([' ', '(']).nth(1));
    ReaderExtras {
        names: names.map(str::to_owned).collect(),
        sql: CATALOG.replace("%TYPES%", &types.collect::<Vec<_>>().join(", ")),
    }
}

/// The query as DuckDB is to see it.
pub fn translate(tokens: &[Token]) -> Vec<Token> {
    let asks_for_nothing =
        |three: &[Token]| three[0].is("pg_catalog") && EMPTY_CATALOGS.iter().any(|name| three[2].is(name));
    if tokens.windows(3).any(asks_for_nothing) && !tokens.iter().any(|token| token.is("count")) {
        return vec![Token { gap: String::new(), text: "SELECT 1 WHERE false".to_owned() }];
    }
    rewrite(&rewrite(&rewrite(tokens, drop_database), unqualify), replace)
}

/// From the token before and the tokens to come: how many of those it takes, and what it puts for them.
type Rule = fn(Option<&Token>, &[Token]) -> Option<(usize, String)>;

fn rewrite(tokens: &[Token], rule: Rule) -> Vec<Token> {
    let (mut rewritten, mut rest) = (Vec::new(), tokens);
    while let Some(first) = rest.first() {
        let (taken, text) = rule(rewritten.last(), rest).unwrap_or_else(|| (1, first.text.clone()));
        rewritten.push(Token { gap: first.gap.clone(), text });
        rest = &rest[taken..];
    }
    rewritten
}

fn drop_database(_: Option<&Token>, tokens: &[Token]) -> Option<(usize, String)> {
    let [database, dot, schema, next, ..] = tokens else { return None };
    (database.is("decant") && dot.is(".") && next.is(".")).then(|| (3, schema.text.clone()))
}

fn unqualify(before: Option<&Token>, tokens: &[Token]) -> Option<(usize, String)> {
    let [schema, dot, name, ..] = tokens else { return None };
    match () {
        () if !dot.is(".") || before.is_some_and(|before| before.is(".")) => None,
        () if schema.is("pg_catalog") => Some((3, name.text.clone())),
        () if schema.is("information_schema") && name.plain().chars().all(|c| c.is_ascii_lowercase() || c == '_') => {
            Some((3, format!("pg_information_{}", name.plain())))
        }
        () if schema.is("public") => Some((1, "main".to_owned())),
        () => None,
    }
}

fn replace(before: Option<&Token>, tokens: &[Token]) -> Option<(usize, String)> {
    let starts =
        |words: &[&str]| tokens.len() >= words.len() && words.iter().zip(tokens).all(|(word, token)| token.is(word));
    let called = |name: &str, value: &str| starts(&[name, "(", ")"]).then(|| (3, format!("'{value}'")));
    match () {
        () if before.is_some_and(|before| before.is(".")) => None,
        () if starts(&["operator", "("]) => {
            let end = tokens.iter().take(6).position(|token| token.is(")"))?;
            Some((end + 1, tokens[2..end].iter().map(|token| &*token.text).collect()))
        }
        () if starts(&["collate", "default"]) => Some((2, String::new())),
        () if NAME_TYPES.iter().any(|name| starts(&[":", ":", name])) => Some((3, "::VARCHAR".to_owned())),
        () if ["format_type", "pg_get_expr", "pg_table_is_visible"].iter().any(|name| starts(&[name, "("])) => {
            Some((1, format!("pg_served_{}", tokens[0].plain().trim_start_matches("pg_"))))
        }
        () => called("version", &format!("PostgreSQL {VERSION} (decant {})", env!("CARGO_PKG_VERSION")))
            .or_else(|| called("current_database", "decant"))
            .or_else(|| called("current_schema", "public"))
            .or_else(|| starts(&["current_schema"]).then(|| (1, "'public'".to_owned()))),
    }
}
