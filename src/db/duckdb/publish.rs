//! How staged rows become the table: by swap where decant owns its definition, and otherwise by refill.

use duckdb::Connection;

use super::catalog::{TableDefinition, signature};
use super::load::{CHUNK_COLUMN, DROP_TABLE, Staging};
use super::refill::{Refill, TRUNCATE_TABLE};
use super::target::{DuckTarget, Standing};
use super::types;
use crate::config::Block;
use crate::contract::LoadSpec;
use crate::model::{Result, quote_ident, quote_literal};

const RENAME_TABLE: Block = Block("DUCKDB_RENAME_TABLE");

pub struct Publication {
    pub reason: String,
    pub statements: Vec<String>,
    /// The signature of the table's columns, if decant defines them.
    pub definition: Option<String>,
    refill: Option<Refill>,
}

impl Publication {
    pub fn decide(
        target: &DuckTarget,
        connection: &Connection,
        spec: &LoadSpec,
        staging: &Staging,
    ) -> Result<Publication> {
        let (table, templates) = (target.database.table_sql(&spec.target), &target.templates);
        let created = signature(spec.columns.iter().map(|column| (&column.name, types::name(&column.ty))));
        let standing = target.standing(connection, &spec.target)?;
        let was_created = standing.as_ref().and_then(|standing| standing.published.as_ref()?.definition.as_deref());
        let old = standing.as_ref().map(|Standing { definition, .. }| definition);
        let refill_reason = match old {
            Some(old) if !old.is_as_created(was_created) => Some("its definition is not decant's".to_owned()),
            Some(_) if was_created == Some(&created) => {
                Refill::edited_block(templates).map(|Block(name)| format!("{name} is edited"))
            }
            _ => None,
        };
        // The comment also marks the table as one that decant loaded.
        let comment = old.and_then(|old| old.comment.clone()).unwrap_or("Loaded by decant".to_owned());
        let comment = format!("COMMENT ON TABLE {table} IS {}", quote_literal(&comment));

        if let (Some(old), Some(why)) = (old, refill_reason) {
            let refill = Refill::match_columns(spec, old, &staging.sql)?;
            let mut statements = vec![
                templates.render(TRUNCATE_TABLE, &[("TABLE", &table)]),
                refill.insert_statement(templates, &table),
            ];
            statements.extend(old.comment.is_none().then_some(comment));
            statements.push(staging.drop_statement());
            let definition = old.is_as_created(was_created).then_some(created);
            return Ok(Publication {
                reason: format!("publish: by refilling the table, as {why}"),
                statements,
                definition,
                refill: Some(refill),
            });
        }
        let mut statements = vec![
            templates.render(DROP_TABLE, &[("TABLE", &table)]),
            format!("ALTER TABLE {} DROP COLUMN {CHUNK_COLUMN}", staging.sql),
            templates.render(RENAME_TABLE, &[("TABLE", &staging.sql), ("NEW_NAME", &quote_ident(&spec.target.name))]),
            comment,
        ];
        statements.extend(old.into_iter().flat_map(|old| carry_over(old, spec, &table)));
        Ok(Publication {
            reason: "publish: by swapping the staged table in".to_owned(),
            statements,
            definition: Some(created),
            refill: None,
        })
    }

    pub fn run(&self, connection: &Connection) -> Result<()> {
        self.refill.iter().try_for_each(|refill| refill.check_values(connection))?;
        self.statements.iter().try_for_each(|statement| Ok(connection.execute_batch(statement)?))
    }
}

/// The statements that give a swapped-in table the old one's column comments and indexes.
fn carry_over(old: &TableDefinition, spec: &LoadSpec, table: &str) -> Vec<String> {
    let kept = old.columns.iter().filter(|old| spec.columns.iter().any(|column| column.name == old.name));
    let comments = kept.filter_map(|column| {
        Some(format!(
            "COMMENT ON COLUMN {table}.{} IS {}",
            quote_ident(&column.name),
            quote_literal(column.comment.as_ref()?)
        ))
    });
    // DuckDB's own statement names the table without its database, which can be ambiguous.
    let indexes = old.indexes.iter().map(|sql| {
        let mut quoted = false;
        let outside_quotes = sql.char_indices().filter(|&(_, c)| {
            quoted ^= c == '"';
            !quoted
        });
        let mut places = outside_quotes.map(|(place, _)| place);
        let on = places.find(|&place| sql[place..].starts_with(" ON "));
        match on.zip(places.find(|&place| sql[place..].starts_with('(') || sql[place..].starts_with(" USING "))) {
            Some((on, rest)) => format!("{} ON {table}{}", &sql[..on], &sql[rest..]),
            None => sql.clone(),
        }
    });
    comments.chain(indexes).collect()
}
