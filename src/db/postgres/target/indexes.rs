//! Which indexes a table is to have, and building them.

use parking_lot::{Condvar, Mutex};
use tokio_postgres::types::Type;

use super::definition::{IndexDefinition, KeyConstraint, drop_constraint};
use super::design::Design;
use super::session::Session;
use super::sessions::{LONG_PATIENCE, exclusively};
use super::standing::Standing;
use super::{PgTarget, quote_literal};
use crate::config::{Block, Templates};
use crate::contract::LoadSpec;
use crate::db::refusals;
use crate::model::{
    Cancel, Error, Index, IndexKind, IndexPlan, Result, TableName, parallel_map, quote_ident, serves_key,
};

const CREATE_INDEX: Block = Block("POSTGRES_CREATE_INDEX");
const DROP_INDEX: Block = Block("POSTGRES_DROP_INDEX");

/// The catalog's indexes, those that wait to be put back, and the new ones. Only a swap can change the primary key.
pub fn wanted(
    session: &mut Session,
    spec: &LoadSpec,
    table: &TableName,
    standing: &Standing,
    is_ours: bool,
    swaps: bool,
) -> Result<Vec<IndexDefinition>> {
    let mut indexes = standing.definition.as_ref().map_or(Vec::new(), |old| old.indexes.clone());
    let own_names: Vec<_> = indexes.iter().map(|index| index.name.clone()).collect();
    indexes.extend(standing.records.saved.indexes.iter().filter(|saved| !own_names.contains(&saved.name)).cloned());
    if is_ours && swaps {
        indexes.retain(|index| !index.is_primary() || index.columns == spec.primary_key);
        if !spec.primary_key.is_empty() && !indexes.iter().any(IndexDefinition::is_primary) {
            let key = IndexDefinition::on_columns(format!("{}_pkey", table.name), &spec.primary_key, true);
            indexes.insert(
                0,
                IndexDefinition { constraint: Some(KeyConstraint { primary: true, ..Default::default() }), ..key },
            );
        }
    }
    for declared in &spec.indexes.declared {
        let plain = IndexDefinition::on_columns(declared.name.clone(), &declared.columns, declared.unique);
        let new = IndexDefinition { body: declared.native.clone().unwrap_or(plain.body), ..plain };
        let is_same = |index: &IndexDefinition| {
            let same_columns = declared.native.is_none() && index.columns == new.columns;
            index.unique >= new.unique && (same_columns || index.body == new.body)
        };
        match indexes.iter().find(|index| is_same(index) || index.name == new.name) {
            None => indexes.push(new),
            Some(_) if indexes.iter().any(is_same) || declared.native.is_some() => {}
            Some(_) => return Err(refusals::index_differs(&new.name)),
        }
    }
    // Without it, each merge would scan the table.
    if is_ours && !spec.key.is_empty() && !indexes.iter().any(|index| serves_key(&index.columns, &spec.key)) {
        indexes.push(IndexDefinition::on_columns(
            format!("{}_{}_idx", table.name, spec.key.join("_")),
            &spec.key,
            false,
        ));
    }
    name_new_ones(session, table, &mut indexes, &own_names)?;
    for index in &mut indexes {
        let IndexPlan { tablespace, default_tablespace, .. } = &spec.indexes;
        index.tablespace = tablespace.clone().or(index.tablespace.take()).or(default_tablespace.clone());
    }
    check_tablespaces(session, &spec.indexes).map(|()| indexes)
}

/// An index shares its schema's names with every table and other index.
fn name_new_ones(
    session: &mut Session,
    table: &TableName,
    indexes: &mut [IndexDefinition],
    own_names: &[String],
) -> Result<()> {
    for index in indexes.iter_mut().filter(|index| index.is_new) {
        let name = TableName { schema: table.schema.clone(), name: index.name.clone() };
        let exists =
            session.write(&format!("SELECT WHERE to_regclass({}) IS NOT NULL", quote_literal(&name.sql())))? == 1;
        index.name = Index::free_name(&index.name, &table.name, exists && !own_names.contains(&index.name));
    }
    Ok(())
}

fn check_tablespaces(session: &mut Session, plan: &IndexPlan) -> Result<()> {
    for name in plan.tablespace.iter().chain(&plan.default_tablespace) {
        if session.query("SELECT FROM pg_tablespace WHERE spcname = $1", &[(name, Type::TEXT)])?.is_empty() {
            return Err(Error::usage(format!("--index-tablespace names {name}, which the target doesn't have")));
        }
    }
    Ok(())
}

pub fn kind_of(index: &IndexDefinition, spec: &LoadSpec) -> IndexKind {
    spec.indexes.kind_of(&index.name, &index.columns, index.unique)
}

/// Builds `index` on `table` under the name `name`.
pub fn create_statement(templates: &Templates, index: &IndexDefinition, table: &TableName, name: &str) -> String {
    let values = [
        ("UNIQUE", if index.unique { "UNIQUE" } else { "" }),
        ("INDEX", &quote_ident(name)),
        ("TABLE", &table.sql()),
        ("DEFINITION", &index.body),
    ];
    let create = templates.render(CREATE_INDEX, &values);
    // The clause would have to go inside the definition, before any WHERE.
    match &index.tablespace {
        Some(name) => format!(
            "SET LOCAL default_tablespace = {}; {create}\n; SET LOCAL default_tablespace = DEFAULT",
            quote_literal(name)
        ),
        None => create,
    }
}

/// The statements that build all the indexes of a table that no one else can see yet.
pub fn for_new_table(templates: &Templates, Design { table, indexes, .. }: &Design) -> impl Iterator<Item = String> {
    indexes.iter().flat_map(move |index| {
        [create_statement(templates, index, table, &index.name)].into_iter().chain(index.attach(table, &index.name))
    })
}

pub fn drop_statement(templates: &Templates, index: &IndexDefinition, table: &TableName) -> String {
    let name = TableName { schema: table.schema.clone(), name: index.name.clone() };
    if index.constraint.is_some() {
        drop_constraint(&index.name, table)
    } else {
        templates.render(DROP_INDEX, &[("INDEX", &name.sql())])
    }
}

/// Builds an index on the table itself, with all that belongs to it.
pub fn create_in_place(
    session: &mut Session,
    templates: &Templates,
    index: &IndexDefinition,
    table: &TableName,
) -> Result<()> {
    let create = create_statement(templates, index, table, &index.name);
    session.execute(&create)?;
    let rest = super::join(index.attach(table, &index.name).into_iter().chain(index.finish(table)), ";");
    exclusively(session, LONG_PATIENCE, |session| session.execute(&rest))
}

/// The builds that are running in one store.
#[derive(Default)]
pub struct Builds {
    running: Mutex<usize>,
    ended: Condvar,
}

impl Builds {
    fn run(&self, most: usize, cancel: &Cancel, build: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut running = self.running.lock();
        while *running >= most {
            cancel.check()?;
            self.ended.wait_for(&mut running, Cancel::POLL);
        }
        *running += 1;
        drop(running);
        let result = build();
        *self.running.lock() -= 1;
        self.ended.notify_all();
        result
    }
}

impl PgTarget<'_> {
    /// Builds these indexes side by side, each in its own transaction and under the name that `name_of` gives it.
    ///
    /// One that fails doesn't stop the others. Returns each one's outcome.
    pub(super) fn build(
        &self,
        indexes: &[&IndexDefinition],
        table: &TableName,
        plan: &IndexPlan,
        name_of: impl Fn(&IndexDefinition) -> String + Sync,
    ) -> Result<Vec<Result<()>>> {
        parallel_map(indexes, plan.jobs, |index| {
            let sql = create_statement(&self.templates, index, table, &name_of(index));
            let build = || self.sessions.transaction(|session| session.execute(&sql));
            let built = self.store.builds.run(self.total_index_jobs, &self.sessions.cancel, build);
            Ok(built.map_err(|error| error.context(format!("building index {}", quote_ident(&index.name)))))
        })
    }
}
