//! How staged rows reach the table: by swap where decant owns its definition, by refill where it doesn't, or by merge.

use duckdb::Connection;

use super::catalog::{ColumnDefinition, Index, TableDefinition, signature};
use super::mapping::{Mapping, check_fit, first_value};
use super::merge::{INSERT_STAGED, Merge};
use super::screen::{self, Screen};
use super::staging::{CHUNK_COLUMN, DROP_TABLE, Staging};
use super::state::Record;
use super::target::Standing;
use super::{digests, types};
use crate::config::Block;
use crate::contract::{Applied, LoadSpec, Method, Removal};
use crate::db::refusals;
use crate::model::{Error, LogicalType, OnFailure, Result, quote_ident, quote_literal};

const RENAME_TABLE: Block = Block("DUCKDB_RENAME_TABLE");
const TRUNCATE_TABLE: Block = Block("DUCKDB_TRUNCATE_TABLE");
/// The comment also marks a table as one that decant loaded.
pub const COMMENT: &str = "Loaded by decant";

pub struct Publication<'a> {
    pub reason: String,
    pub record: Record,
    table: String,
    /// The statements that come first. For a swap, they are all.
    preparation: Vec<String>,
    /// Columns that are given a new type, with the old and the new.
    retyped: Vec<(String, String, String)>,
    /// What puts the rows in, for a refill or a merge.
    fill: Option<Merge<'a>>,
    /// The unique indexes that the rows must suit.
    unique: Vec<Index>,
    /// Whether one of those is built only after the rows are published, and so can't refuse any.
    pub lacks_unique: bool,
    /// Whether the table has the right columns and every index already.
    pub needs_only_rows: bool,
}

impl<'a> Publication<'a> {
    /// With `screens`, the rows that the table would refuse are found first, and left out.
    pub fn decide(
        connection: &Connection,
        spec: &'a LoadSpec,
        staging: &'a Staging,
        screens: bool,
    ) -> Result<Publication<'a>> {
        let (target, table) = (staging.target, &spec.target);
        let (standing, saved) = (target.standing(connection, table)?, target.saved_indexes(connection, table)?);
        Publication::for_table(connection, spec, staging, standing, &saved, screens)
    }

    pub fn for_table(
        connection: &Connection,
        spec: &'a LoadSpec,
        staging: &'a Staging,
        standing: Option<Standing>,
        saved: &[Index],
        screens: bool,
    ) -> Result<Publication<'a>> {
        let (target, templates) = (staging.target, &*staging.target.templates);
        let table = target.database.table_sql(&spec.target);
        let wanted = signature(spec.columns.iter().map(|column| (&column.name, types::name(&column.ty))));
        let Some(standing) = standing else {
            return Publication::swap(connection, spec, staging, None, saved, wanted);
        };
        let is_plain = standing.is_plain();
        let mut definition = standing.definition.clone();
        let (mut preparation, mut retyped) = (Vec::new(), Vec::new());

        let refill = match &spec.method {
            Method::Replace if spec.has_actions() => Some("an action works on it".to_owned()),
            Method::Replace if !is_plain => Some("its definition is not decant's".to_owned()),
            Method::Replace => {
                match [TRUNCATE_TABLE, INSERT_STAGED].into_iter().find(|block| templates.is_edited(*block)) {
                    Some(Block(name)) if definition.signature() == wanted => Some(format!("{name} is edited")),
                    _ => return Publication::swap(connection, spec, staging, Some(&definition), saved, wanted),
                }
            }
            _ => None,
        };
        if is_plain {
            (preparation, retyped) = follow_columns(&mut definition, spec, &table);
        }
        if refill.is_some() && spec.truncation.is_none() {
            preparation.push(templates.render(TRUNCATE_TABLE, &[("TABLE", &table)]));
        }
        preparation.extend(definition.comment.is_none().then(|| comment_statement(&table, COMMENT)));

        let mapping = Mapping::new(
            spec,
            &definition,
            &if screens { screen::screened_name(staging) } else { staging.sql.clone() },
        )?;
        if refill.is_some() && !spec.may_discard {
            check_nothing_typed_in(connection, &mapping, &standing, &table)?;
        }
        let key_id = digests::digest(digests::texts(&definition, &spec.columns, &spec.identifying_columns()));
        let fill = Merge::new(templates, spec, table.clone(), mapping, is_plain, key_id)?;
        let reason = match (refill, &spec.method) {
            (Some(why), _) => format!("publish: by refilling the table, as {why}"),
            (_, Method::Upsert { .. }) if fill.updates_in_place => {
                "publish: by updating and inserting, to keep what the table adds to its rows".to_owned()
            }
            (_, Method::Upsert { .. }) => "publish: by deleting and inserting".to_owned(),
            _ => "publish: by inserting".to_owned(),
        };

        let missing = target.missing_indexes(connection, spec, &definition.indexes, saved)?;
        let needs_only_rows = preparation.is_empty() && missing.is_empty();
        let new_unique: Vec<_> = missing.into_iter().filter(|index| index.unique).collect();
        let unique = definition.indexes.iter().filter(|index| index.unique).chain(&new_unique).cloned().collect();
        let record = Record {
            definition: is_plain.then(|| definition.signature()),
            comment: definition.comment.unwrap_or(COMMENT.to_owned()),
        };
        Ok(Publication {
            reason,
            record,
            table,
            preparation,
            retyped,
            fill: Some(fill),
            unique,
            lacks_unique: !new_unique.is_empty(),
            needs_only_rows,
        })
    }

    fn swap(
        connection: &Connection,
        spec: &LoadSpec,
        staging: &Staging,
        old: Option<&TableDefinition>,
        saved: &[Index],
        definition: String,
    ) -> Result<Publication<'a>> {
        if spec.method != Method::Replace {
            return Err(Error::refused(format!("{} is no longer in the target", spec.target)));
        }
        let (templates, table) = (&staging.target.templates, staging.target.database.table_sql(&spec.target));
        let comment = old.and_then(|old| old.comment.clone()).unwrap_or(COMMENT.to_owned());
        let mut preparation = vec![
            templates.render(DROP_TABLE, &[("TABLE", &table)]),
            format!("ALTER TABLE {} DROP COLUMN {CHUNK_COLUMN}", staging.sql),
            templates.render(RENAME_TABLE, &[("TABLE", &staging.sql), ("NEW_NAME", &quote_ident(&spec.target.name))]),
            comment_statement(&table, &comment),
        ];
        preparation.extend(old.map(|old| carry_over(connection, old, spec, &table)).transpose()?.into_iter().flatten());
        let standing = old.map_or(&[][..], |old| &old.indexes);
        let mut indexes = [standing, &staging.target.missing_indexes(connection, spec, standing, saved)?].concat();
        indexes.retain(|index| !spec.indexes.by_action.contains(&index.name));
        preparation.extend(indexes.iter().map(|index| staging.target.create_index_statement(&table, index)));
        let unique = indexes.into_iter().filter(|index| index.unique).collect();
        let (reason, record) =
            ("publish: by swapping the staged table in".to_owned(), Record { definition: Some(definition), comment });
        Ok(Publication {
            reason,
            record,
            table,
            preparation,
            retyped: Vec::new(),
            fill: None,
            unique,
            lacks_unique: false,
            needs_only_rows: false,
        })
    }

    pub fn swaps(&self) -> bool {
        self.fill.is_none()
    }

    pub fn merge(&self) -> Option<&Merge<'a>> {
        self.fill.as_ref()
    }

    pub fn statements(&self) -> Vec<String> {
        self.preparation.iter().cloned().chain(self.fill.iter().flat_map(Merge::statements)).collect()
    }

    /// `screen` is given if, and only if, the publication was decided with `screens`.
    pub fn run<'s>(
        &'s self,
        connection: &Connection,
        removal: &Removal,
        keys: Option<&Staging>,
        staged_rows: u64,
        screen: Option<Screen<'s>>,
    ) -> Result<Applied> {
        let prepare = || self.preparation.iter().try_for_each(|statement| connection.execute_batch(statement));
        let Some(fill) = &self.fill else {
            let mut rejects = Vec::new();
            if let Some(screen) = screen {
                let (staging, screened) = (screen.staging, screen::screened_name(screen.staging));
                rejects = screen.run(&self.unique)?;
                // An index would still see rows that this transaction had only deleted.
                staging.create(connection)?;
                connection.execute_batch(&format!(
                    "INSERT INTO {} SELECT * EXCLUDE (_decant_row) FROM {screened}",
                    staging.sql
                ))?;
            }
            prepare()?;
            return Ok(Applied { inserted: staged_rows - rejects.len() as u64, rejects, ..Applied::default() });
        };
        self.retyped.iter().try_for_each(|(column, from, to)| check_fit(connection, &self.table, column, from, to))?;
        prepare()?;
        fill.truncation()
            .map_or(Ok(()), |script| script.run(OnFailure::TheyAreUndone, |sql| Ok(connection.execute_batch(sql)?)))?;
        let deleted = fill.remove(connection, removal, keys)?;
        let screened = screen.map(|screen| Screen { columns: Some(fill.mapping.theirs()), ..screen }.run(&self.unique));
        let rejects = screened.transpose()?.unwrap_or_default();
        Ok(Applied { deleted, rejects, ..if staged_rows == 0 { Applied::default() } else { fill.write(connection)? } })
    }
}

pub fn comment_statement(table: &str, comment: &str) -> String {
    format!("COMMENT ON TABLE {table} IS {}", quote_literal(comment))
}

/// For a table that must keep its rows: adds the source's new columns, and follows its whole numbers and decimals.
/// A column that the source dropped stays. Returns the statements, and the columns that get a new type.
fn follow_columns(
    definition: &mut TableDefinition,
    spec: &LoadSpec,
    table: &str,
) -> (Vec<String>, Vec<(String, String, String)>) {
    let is_exact = |ty: &str| ["SMALLINT", "INTEGER", "BIGINT", "DECIMAL"].iter().any(|exact| ty.starts_with(exact));
    let (mut statements, mut retyped) = (Vec::new(), Vec::new());
    for column in &spec.columns {
        let (name, wanted) = (quote_ident(&column.name), types::name(&column.ty));
        match definition.columns.iter_mut().find(|old| old.name.eq_ignore_ascii_case(&column.name)) {
            None => {
                statements.push(format!("ALTER TABLE {table} ADD COLUMN {name} {wanted}"));
                definition.columns.push(ColumnDefinition {
                    name: column.name.clone(),
                    data_type: wanted,
                    nullable: true,
                    ..Default::default()
                });
            }
            Some(old)
                if old.data_type != wanted
                    && (is_exact(&old.data_type) && is_exact(&wanted)
                        || old.data_type == "FLOAT" && column.ty == LogicalType::Float64) =>
            {
                statements.push(format!("ALTER TABLE {table} ALTER COLUMN {name} TYPE {wanted}"));
                retyped.push((column.name.clone(), std::mem::replace(&mut old.data_type, wanted.clone()), wanted));
            }
            Some(_) => {}
        }
    }
    (statements, retyped)
}

/// A refill would blank what someone put in a column that decant never loaded.
fn check_nothing_typed_in(connection: &Connection, mapping: &Mapping, standing: &Standing, table: &str) -> Result<()> {
    let loaded = standing.published.iter().flat_map(|published| &published.loaded.columns);
    for column in mapping.others.iter().filter(|other| !loaded.clone().any(|column| column.name == other.name)) {
        let (name, Some(untouched)) = (quote_ident(&column.name), refusals::untouched_value(column.default.as_deref()))
        else {
            continue;
        };
        let written = format!("{table} WHERE {name} IS DISTINCT FROM ({untouched})::{}", column.data_type);
        if let Some(value) = first_value(connection, &name, &written)? {
            return Err(refusals::would_blank(&column.name, &value));
        }
    }
    Ok(())
}

/// The statements that give a swapped-in table the old one's column comments. Refuses an index that it can't have.
fn carry_over(connection: &Connection, old: &TableDefinition, spec: &LoadSpec, table: &str) -> Result<Vec<String>> {
    let comments = spec.columns.iter().filter_map(|column| {
        let comment = quote_literal(old.column(&column.name)?.comment.as_ref()?);
        Some(format!("COMMENT ON COLUMN {table}.{} IS {comment}", quote_ident(&column.name)))
    });
    let new_row: Vec<_> = spec
        .columns
        .iter()
        .map(|column| format!("NULL::{} AS {}", types::name(&column.ty), quote_ident(&column.name)))
        .collect();
    for index in &old.indexes {
        if connection.prepare(&format!("SELECT {} FROM (SELECT {})", index.expressions, new_row.join(", "))).is_err() {
            return Err(Error::refused(format!(
                "the target's index {} is on {}, which the source no longer has",
                quote_ident(&index.name),
                index.expressions
            ))
            .with_hint("drop that index"));
        }
    }
    Ok(comments.collect())
}
