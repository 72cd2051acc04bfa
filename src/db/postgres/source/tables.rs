//! Turning names and globs into tables.

use std::collections::{HashMap, HashSet};

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::session::Session;
use crate::model::{CopyOptions, Error, Result, Selector, TableName, TablePattern, TargetName, did_you_mean};

const RELATIONS: &str = include_str!("sql/relations.sql");

#[derive(Debug, Clone)]
pub struct Relation {
    pub oid: u32,
    pub name: TableName,
    /// `pg_class.relkind`.
    pub kind: u8,
    pub has_children: bool,
    /// Whether LOCK TABLE accepts it from this role.
    pub lockable: bool,
    on_search_path: bool,
    matches_globs: bool,
    parents: Vec<u32>,
}

impl Relation {
    /// Whether it is a table or a materialized view, as opposed to a view or a foreign table.
    pub fn stores_rows(&self) -> bool {
        matches!(self.kind, b'r' | b'p' | b'm')
    }
}

/// The tables that each request means, each with its name in the target.
pub fn resolve_each(session: &mut Session, requests: &[&CopyOptions]) -> Result<Vec<Vec<(Relation, TargetName)>>> {
    let selectors = requests.iter().map(|options| options.selectors()).collect::<Result<Vec<_>>>()?;
    let names: Vec<&str> = (selectors.iter().flatten())
        .map(|selector| if let TablePattern::Exact(name) = &selector.pattern { name.as_str() } else { "pg_class" })
        .collect();
    let has_globs = selectors.iter().flatten().any(|selector| matches!(selector.pattern, TablePattern::Glob { .. }));
    let sql = "SELECT to_regclass(name)::oid FROM unnest($1) WITH ORDINALITY AS given (name, place) ORDER BY place";
    let [relations, named] =
        session.query_each([RELATIONS, sql], &[(&names, Type::TEXT_ARRAY), (&has_globs, Type::BOOL)])?;
    let (relations, mut named) = (relations_of(&relations), named.into_iter().map(|row| row.get(0)));
    let by_oid: HashMap<_, _> = relations.iter().map(|relation| (relation.oid, relation)).collect();
    selectors.iter().map(|selectors| resolve(session, selectors, &mut named, &relations, &by_oid)).collect()
}

/// `named` gives, for each selector in turn, the table that its exact name means.
fn resolve(
    session: &mut Session,
    selectors: &[Selector],
    named: &mut impl Iterator<Item = Option<u32>>,
    relations: &[Relation],
    by_oid: &HashMap<u32, &Relation>,
) -> Result<Vec<(Relation, TargetName)>> {
    let mut matches = Vec::new();
    for (selector, named) in selectors.iter().zip(named) {
        let found: Vec<_> = match selector.pattern {
            TablePattern::Exact(_) => named.and_then(|oid| by_oid.get(&oid).copied()).into_iter().collect(),
            TablePattern::Glob { .. } => {
                relations.iter().filter(|r| r.matches_globs && selector.matches(&r.name, r.on_search_path)).collect()
            }
        };
        if found.is_empty() {
            return Err(not_found(session, selector)?);
        }
        matches.extend(found.into_iter().map(|relation| (selector, relation)));
    }

    let selected: HashSet<_> = matches.iter().map(|(_, relation)| relation.oid).collect();
    let is_exact = |selector: &Selector| matches!(selector.pattern, TablePattern::Exact(_));
    let renamed: HashSet<_> = matches.iter().filter(|(s, _)| is_exact(s) && s.renames()).map(|(_, r)| r.oid).collect();
    let mut seen = HashSet::new();
    Ok((matches.into_iter())
        .filter(|(selector, r)| is_exact(selector) || !(renamed.contains(&r.oid) || is_covered(r, by_oid, &selected)))
        .map(|(selector, relation)| (relation.clone(), selector.target_of(&relation.name)))
        .filter(|(relation, target)| seen.insert((relation.oid, target.clone())))
        .collect())
}

/// Whether a selected ancestor's copy already holds all of `relation`.
fn is_covered(relation: &Relation, by_oid: &HashMap<u32, &Relation>, selected: &HashSet<u32>) -> bool {
    let covers =
        |oid| selected.contains(oid) || by_oid.get(oid).is_some_and(|parent| is_covered(parent, by_oid, selected));
    relation.parents.iter().any(covers)
}

fn relations_of(rows: &[Row]) -> Vec<Relation> {
    let relations = rows.iter().map(|row| Relation {
        oid: row.get("oid"),
        name: TableName { schema: row.get("schema"), name: row.get("name") },
        kind: row.get::<_, i8>("relkind") as u8,
        has_children: row.get("has_children"),
        lockable: row.get("lockable"),
        on_search_path: row.get("on_search_path"),
        matches_globs: row.get("matches_globs"),
        parents: row.get("parents"),
    });
    relations.collect()
}

fn not_found(session: &mut Session, selector: &Selector) -> Result<Error> {
    let typed = &selector.typed;
    if matches!(selector.pattern, TablePattern::Glob { .. }) {
        let hint = "a glob with no schema looks only at the search path; *.NAME looks everywhere";
        return Ok(Error::usage(format!("no table in the source matches {typed}"))
            .with_optional_hint((!typed.contains('.')).then(|| hint.to_owned())));
    }
    let known =
        relations_of(&session.query(RELATIONS, &[(&Vec::<&str>::new(), Type::TEXT_ARRAY), (&true, Type::BOOL)])?);
    let same_name = known.iter().find(|relation| relation.name.name.eq_ignore_ascii_case(typed.trim_matches('"')));
    let hint = same_name.map(|relation| format!("did you mean {}?", relation.name));
    let schema = if typed.contains('.') { "" } else { "public." };
    let hint = hint.or_else(|| did_you_mean(&format!("{schema}{typed}"), known.iter().map(|r| r.name.to_string())));
    Ok(Error::usage(format!("the source has no table {typed}")).with_optional_hint(hint))
}
