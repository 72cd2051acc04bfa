//! Declared indexes, and those that are dropped for a merge.

use duckdb::Connection;

use super::catalog::{self, Index, TableDefinition};
use super::database::schema_of;
use super::state::State;
use super::target::DuckTarget;
use crate::config::Block;
use crate::contract::LoadSpec;
use crate::db::refusals;
use crate::model::{self, IndexKind, Result, TargetName, quote_ident};

const CREATE_INDEX: Block = Block("DUCKDB_CREATE_INDEX");
const DROP_INDEX: Block = Block("DUCKDB_DROP_INDEX");

impl Index {
    /// The staged columns that it is on, or none if it is on anything else.
    pub fn columns(&self, spec: &LoadSpec) -> Vec<String> {
        let inside = self.expressions.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or_default();
        let staged = |typed: model::ColumnName| {
            spec.columns.iter().find(|column| typed.is_like(&column.name)).map(|column| column.name.clone())
        };
        model::ColumnName::parse_list(inside)
            .ok()
            .and_then(|names| names.into_iter().map(staged).collect())
            .unwrap_or_default()
    }
}

impl DuckTarget<'_> {
    pub(super) fn create_index_statement(&self, table: &str, index: &Index) -> String {
        let tags = [
            ("UNIQUE", if index.unique { "UNIQUE" } else { "" }),
            ("INDEX", &quote_ident(&index.name)),
            ("TABLE", table),
            ("DEFINITION", &index.expressions),
        ];
        self.templates.render(CREATE_INDEX, &tags)
    }

    /// The indexes that wait to be put back.
    pub(super) fn saved_indexes(&self, connection: &Connection, table: &TargetName) -> Result<Vec<Index>> {
        State::existing(self.database, connection)?.map_or(Ok(Vec::new()), |state| state.saved(table))
    }

    /// The `saved` and the declared indexes that are not among those `standing`.
    pub(super) fn missing_indexes(
        &self,
        connection: &Connection,
        spec: &LoadSpec,
        standing: &[Index],
        saved: &[Index],
    ) -> Result<Vec<Index>> {
        let has_name = |index: &Index, name: &str| index.name.eq_ignore_ascii_case(name);
        let mut missing = saved.to_vec();
        missing.retain(|saved| !standing.iter().any(|index| has_name(index, &saved.name)));
        // DuckDB has only plain indexes, so a source's other kinds are left out.
        for declared in spec.indexes.declared.iter().filter(|declared| !declared.columns.is_empty()) {
            let known = || standing.iter().chain(&missing);
            if known().any(|index| index.unique >= declared.unique && index.columns(spec) == declared.columns) {
                continue;
            } else if known().any(|index| has_name(index, &declared.name)) {
                return Err(refusals::index_differs(&declared.name));
            }
            let is_taken =
                catalog::has_index(connection, &TargetName { name: declared.name.clone(), ..spec.target.clone() })?;
            let columns: Vec<_> = declared.columns.iter().map(|name| quote_ident(name)).collect();
            let name = model::Index::free_name(&declared.name, &spec.target.name, is_taken);
            missing.push(Index { name, unique: declared.unique, expressions: format!("({})", columns.join(", ")) });
        }
        Ok(missing)
    }

    /// Saves and drops the indexes that are marked for it. A unique one stays, since it must be able to refuse rows.
    pub(super) fn drop_marked_indexes(&self, spec: &LoadSpec) -> Result<()> {
        self.database.change_catalog(|connection| {
            let standing = TableDefinition::find(connection, &spec.target)?.map_or(Vec::new(), |table| table.indexes);
            let state = State::new(self.database, connection);
            for index in standing
                .into_iter()
                .filter(|index| !index.unique && spec.indexes.is_rebuilt(&index.name, &index.columns(spec), &spec.key))
            {
                let name =
                    format!("{}.{}", self.database.schema_sql(schema_of(&spec.target)), quote_ident(&index.name));
                connection.execute_batch(&self.templates.render(DROP_INDEX, &[("INDEX", &name)]))?;
                state.save(&spec.target, &[state.saved(&spec.target)?, vec![index]].concat())?;
            }
            Ok(())
        })
    }

    /// Builds the missing indexes that `is_due` picks. Returns whether there were any.
    pub(super) fn build_indexes(&self, spec: &LoadSpec, is_due: impl Fn(&Index) -> bool) -> Result<bool> {
        self.database.change_catalog(|connection| {
            let state = State::new(self.database, connection);
            let mut saved = state.saved(&spec.target)?;
            if saved.is_empty() && spec.indexes.declared.is_empty() {
                return Ok(false);
            }
            let Some(table) = TableDefinition::find(connection, &spec.target)? else { return Ok(false) };
            let (due, later): (Vec<_>, Vec<_>) =
                self.missing_indexes(connection, spec, &table.indexes, &saved)?.into_iter().partition(is_due);
            due.iter().try_for_each(|index| {
                connection.execute_batch(&self.create_index_statement(&self.database.table_sql(&spec.target), index))
            })?;
            if !saved.is_empty() {
                saved.retain(|saved| later.iter().any(|index| index.name == saved.name));
                state.save(&spec.target, &saved)?;
            }
            Ok(!due.is_empty())
        })
    }
}

pub fn kind_of(index: &Index, spec: &LoadSpec) -> IndexKind {
    spec.indexes.kind_of(&index.name, &index.columns(spec), index.unique)
}
