//! What a table is to look like after a load, and whether a swap can get it there.

use tokio_postgres::types::Type;

use super::definition::{ColumnDefinition, Definition, IndexDefinition};
use super::fill::{INSERT_STAGED, TRUNCATE_TABLE};
use super::mapping::{Mapping, native};
use super::session::Session;
use super::standing::Standing;
use super::{indexes, join};
use crate::config::{Block, Templates};
use crate::contract::{LoadSpec, Method};
use crate::db::refusals;
use crate::model::{Column, Error, Result, TableName, quote_ident};

const CREATE_TABLE: Block = Block("POSTGRES_CREATE_TABLE");

pub struct Design {
    pub table: TableName,
    pub standing: Standing,
    /// Whether decant defines the table, so that it follows the source.
    pub is_ours: bool,
    /// Those of the table that is published.
    pub mapping: Mapping,
    pub columns: Vec<ColumnDefinition>,
    pub indexes: Vec<IndexDefinition>,
    /// Why the table stays, with its rows changed in place. `None` if a new one takes its name.
    pub stays: Option<String>,
    /// The ALTER TABLE actions that let a table which stays take the source's rows.
    pub adjustments: Vec<String>,
    /// Whether a reload must go by key, to keep what someone put in the table's own columns.
    pub keeps_own_values: bool,
}

impl Design {
    /// Refuses whatever can be known to fail.
    pub fn new(
        session: &mut Session,
        templates: &Templates,
        spec: &LoadSpec,
        table: TableName,
        standing: Standing,
    ) -> Result<Design> {
        let old = standing.definition.as_ref();
        let signature = standing.published().and_then(|published| published.definition.as_ref());
        let is_ours = old.is_none_or(|old| signature == Some(&old.signature()));
        let wanted = if is_ours { follow_source(session, spec, old)? } else { Vec::new() };
        let (kept_columns, adjustments) = match old {
            Some(old) if is_ours => adjust(old, &wanted),
            _ => (old.map_or(Vec::new(), |old| old.columns.clone()), Vec::new()),
        };

        let mut stays = match old {
            None => None,
            Some(_) if spec.method != Method::Replace => Some("its rows are merged".to_owned()),
            Some(_) if spec.has_actions() => Some("an action works on it".to_owned()),
            Some(old) => {
                let edited = [TRUNCATE_TABLE, INSERT_STAGED].into_iter().find(|block| templates.is_edited(*block));
                let in_the_way = is_ours.then(|| column_in_the_way(old, &wanted)).flatten();
                old.obstacle.clone().or(in_the_way).or(edited.map(|Block(name)| format!("{name} is edited")))
            }
        };
        let columns = if is_ours && stays.is_none() { wanted } else { kept_columns };
        let mapping = Mapping::new(&spec.target, &spec.columns, &columns)?;
        if let Some(unfilled) = mapping.left_blank().find(|column| column.not_null) {
            return Err(refusals::unfilled(&spec.target, &unfilled.name));
        }
        if spec.method == Method::InsertUnseen && spec.watermark.is_none() {
            return Err(refusals::no_watermark());
        }
        let old_key = old.filter(|_| is_ours && stays.is_some()).map_or(&[][..], Definition::primary_key);
        if let Some(why) = stays
            .as_ref()
            .filter(|_| !old_key.is_empty() && !spec.primary_key.iter().all(|name| old_key.contains(name)))
        {
            let (old, new) = (old_key.join(", "), spec.primary_key.join(", "));
            return Err(Error::refused(format!(
                "the primary key is now ({new}), and {} keeps ({old}), as {why}",
                spec.target
            ))
            .with_hint("change the table's primary key in the target, or drop the table for decant to create it"));
        }
        let own_value = match spec.method == Method::Replace && !spec.may_discard {
            true => find_own_value(session, &table, &mapping, &standing)?,
            false => None,
        };
        match &own_value {
            Some((column, value)) if spec.key.is_empty() => return Err(refusals::would_blank(column, value)),
            Some((column, _)) => stays = Some(format!("its own column {} holds values", quote_ident(column))),
            None => {}
        }
        let indexes = indexes::wanted(session, spec, &table, &standing, is_ours, stays.is_none())?;
        Ok(Design {
            table,
            standing,
            is_ours,
            mapping,
            columns,
            indexes,
            stays,
            adjustments,
            keeps_own_values: own_value.is_some(),
        })
    }

    pub fn old(&self) -> Option<&Definition> {
        self.standing.definition.as_ref()
    }

    /// Whether only a swap gives the table the columns or persistence that it is to have.
    pub fn is_reshaped(&self, spec: &LoadSpec) -> bool {
        self.old().is_some_and(|old| old.columns != self.columns || spec.unlogged && !old.unlogged)
    }

    /// That of the table which has just been swapped in. Mostly it is the old one's, which spares a slow query.
    pub fn signature_after_swap(
        &self,
        session: &mut Session,
        templates: &Templates,
        spec: &LoadSpec,
    ) -> Result<String> {
        let is_alike = |old: &&Definition| old.columns == self.columns && old.primary_key() == spec.primary_key;
        match self.old().filter(is_alike).filter(|_| templates.edits().is_empty()) {
            Some(old) => Ok(old.signature()),
            None => Ok(Definition::require(session, &self.table)?.signature()),
        }
    }

    /// The statements that create a table like the one to publish, as `name` and with these `columns`.
    pub fn create(
        &self,
        templates: &Templates,
        spec: &LoadSpec,
        name: &TableName,
        columns: &[ColumnDefinition],
    ) -> Vec<String> {
        let old = self.old();
        let parameters =
            old.filter(|old| !old.parameters.is_empty()).map(|old| format!("WITH ({})", old.parameters.join(", ")));
        let tablespace =
            old.and_then(|old| old.tablespace.as_ref()).map(|name| format!("TABLESPACE {}", quote_ident(name)));
        let create = templates.render(
            CREATE_TABLE,
            &[
                ("PERSISTENCE", if spec.unlogged || old.is_some_and(|old| old.unlogged) { "UNLOGGED" } else { "" }),
                ("TABLE", &name.sql()),
                ("COLUMN_DEFINITIONS", &join(columns.iter().map(ColumnDefinition::sql), ", ")),
                ("STORAGE", &join(parameters.into_iter().chain(tablespace), " ")),
            ],
        );
        let settings = columns.iter().flat_map(|column| {
            column
                .settings
                .iter()
                .map(|setting| format!("ALTER TABLE {} ALTER {} SET {setting}", name.sql(), quote_ident(&column.name)))
        });
        [create].into_iter().chain(settings).collect()
    }
}

/// The source's columns. Where the target lacks a type, the one that it travels as stands in.
fn follow_source(session: &mut Session, spec: &LoadSpec, old: Option<&Definition>) -> Result<Vec<ColumnDefinition>> {
    let (types, collations): (Vec<_>, Vec<_>) =
        spec.columns.iter().map(native).map(|native| (&native.declared, &native.collation)).unzip();
    let sql = "SELECT to_regtype(type) IS NOT NULL, to_regcollation(collated) IS NOT NULL \
               FROM unnest($1, $2) WITH ORDINALITY AS given (type, collated, place) ORDER BY place";
    let known = session.query(sql, &[(&types, Type::TEXT_ARRAY), (&collations, Type::TEXT_ARRAY)])?;
    let column = |(column, known): (&Column, tokio_postgres::Row)| {
        let (ours, has_type) = (native(column), known.get::<_, bool>(0));
        let data_type = if has_type { &ours.declared } else { &ours.sent_as }.clone();
        let fresh = || ColumnDefinition {
            name: column.name.clone(),
            base: if ours.declared.starts_with("money") { ours.declared.clone() } else { ours.base.clone() },
            collation: ours.collation.clone().filter(|_| known.get(1)),
            data_type: data_type.clone(),
            ..Default::default()
        };
        let kept = old
            .and_then(|old| old.column(&column.name))
            .filter(|kept| (&kept.data_type, &kept.collation) == (&data_type, &fresh().collation));
        ColumnDefinition { not_null: ours.not_null, ..kept.cloned().unwrap_or_else(fresh) }
    };
    Ok(spec.columns.iter().zip(known).map(column).collect())
}

/// For a table that stays: adds the source's new columns, and lets the others be NULL where the source's may be.
/// Changing a type would block readers for a rewrite, so values are converted instead.
fn adjust(old: &Definition, wanted: &[ColumnDefinition]) -> (Vec<ColumnDefinition>, Vec<String>) {
    let (mut columns, mut actions) = (old.columns.clone(), Vec::new());
    for column in columns.iter_mut().filter(|column| column.not_null && !old.primary_key().contains(&column.name)) {
        if !wanted.iter().any(|new| new.name == column.name && new.not_null) {
            column.not_null = false;
            actions.push(format!("ALTER {} DROP NOT NULL", quote_ident(&column.name)));
        }
    }
    for new in wanted.iter().filter(|new| old.column(&new.name).is_none()) {
        let new = ColumnDefinition { not_null: false, ..new.clone() };
        actions.push(format!("ADD {}", new.sql()));
        columns.push(new);
    }
    (columns, actions)
}

fn column_in_the_way(old: &Definition, wanted: &[ColumnDefinition]) -> Option<String> {
    old.columns.iter().find_map(|column| match wanted.iter().find(|new| new.name == column.name) {
        None if column.in_use => Some(format!(
            "a view, index or constraint uses column {}, which the source lacks",
            quote_ident(&column.name)
        )),
        Some(new) if column.in_view && new.data_type != column.data_type => {
            Some(format!("a view uses column {}, whose type changed in the source", quote_ident(&column.name)))
        }
        _ => None,
    })
}

/// A column that decant never loaded and a reload would blank, with a value that someone put in it.
fn find_own_value(
    session: &mut Session,
    table: &TableName,
    mapping: &Mapping,
    standing: &Standing,
) -> Result<Option<(String, String)>> {
    let loaded = standing.published().map_or(&[][..], |published| &published.loaded.columns);
    for column in mapping
        .others
        .iter()
        .filter(|column| column.identity.is_empty() && loaded.iter().all(|old| old.name != column.name))
    {
        let Some(untouched) = refusals::untouched_value(column.default.as_deref()) else { continue };
        let sql = format!(
            "SELECT coalesce(left({0}::text, 40), 'NULL') FROM {1} WHERE {0}::text IS DISTINCT FROM ({untouched})::{2}::text LIMIT 1",
            quote_ident(&column.name),
            table.sql(),
            column.data_type
        );
        if let Some(row) = session.query(&sql, &[])?.pop() {
            return Ok(Some((column.name.clone(), row.get(0))));
        }
    }
    Ok(None)
}
