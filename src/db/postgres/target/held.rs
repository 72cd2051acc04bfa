//! Small new tables, which are created, filled and recorded in one transaction.

use std::collections::HashMap;

use tokio_postgres::error::SqlState;

use super::definition::Definition;
use super::design::Design;
use super::error::has_state;
use super::load::{ANALYZE_TABLE, PgLoad};
use super::session::Session;
use super::staging::{self, Staging};
use super::{PgTarget, indexes};
use crate::contract::{Applied, Commit, LoadSpec};
use crate::db::held::HeldRows;
use crate::model::{Analyze, Error, ErrorKind, Result, Step};

/// A table that goes together with others is left out, as a snapshot that shows those swapped would show it empty.
pub fn applies(target: &PgTarget, spec: &LoadSpec, design: &Design, staging: &Staging) -> bool {
    let takes_every_row = staging.is_direct() && staging.late_not_null.is_empty() && spec.max_rejects == 0;
    let is_new = design.old().is_none() && !design.standing.is_unfinished;
    HeldRows::suit(spec) && is_new && takes_every_row && !spec.goes_together && target.templates.edits().is_empty()
}

/// The statements that create the table, the one that fills it, and those that follow.
pub fn statements(PgLoad { target, spec, design, .. }: &PgLoad) -> [Vec<String>; 3] {
    let (templates, table) = (&target.templates, &design.table);
    let analyze = (spec.analyze != Analyze::Never).then(|| templates.render(ANALYZE_TABLE, &[("TABLE", &table.sql())]));
    [
        design.create(templates, spec, table, &design.columns),
        vec![staging::copy_statement(templates, table, &spec.columns)],
        indexes::for_new_table(templates, design).chain(analyze).collect(),
    ]
}

/// Whether publishing does this step too.
pub fn includes(PgLoad { spec, design, .. }: &PgLoad, step: Step) -> bool {
    match step.index_kind() {
        Some(kind) => design.indexes.iter().any(|index| indexes::kind_of(index, spec) == kind),
        None => step == Step::Analyze && spec.analyze != Analyze::Never,
    }
}

pub fn publish(loads: &[(&PgLoad, &Commit)]) -> Result<Vec<Applied>> {
    let sessions = &loads[0].0.target.sessions;
    let by_schema: HashMap<_, _> = loads.iter().map(|(load, _)| (&load.design.table.schema, load)).collect();
    sessions.staging_transaction(|session| by_schema.values().try_for_each(|load| load.create_schema(session)))?;
    loads.iter().try_for_each(|(load, _)| load.check_claim())?;
    let write = |session: &mut Session| {
        let stored = loads.iter().map(|(load, _)| store(session, load)).collect::<Result<Vec<_>>>()?;
        let tables: Vec<_> = loads.iter().map(|(load, _)| &load.design.table).collect();
        let definitions = Definition::find_each(session, &tables)?;
        let record = |((&(load, commit), inserted), definition): ((&(&PgLoad, &Commit), _), Option<Definition>)| {
            let applied = Applied { inserted, ..Applied::default() };
            commit.check_rows(inserted, &applied)?;
            let (mark, signature) = (commit.mark.after(&applied), definition.map(|table| table.signature()));
            load.state(session).record_published(&load.spec, &mark, inserted, signature).map(|()| applied)
        };
        loads.iter().zip(stored).zip(definitions).map(record).collect()
    };
    sessions.transaction(write)
}

/// Returns the rows that it stored.
fn store(session: &mut Session, load: &PgLoad) -> Result<u64> {
    let [create, copy, finish] = statements(load).map(|statements| statements.join("\n;"));
    let mut batches = load.held.iter().flat_map(HeldRows::batches);
    // Another copy may have made the table since it was inspected, or a killed one may still have been committing.
    let is_taken = |error: &Error| {
        [SqlState::DUPLICATE_TABLE, SqlState::UNIQUE_VIOLATION].iter().any(|state| has_state(error, state))
    };
    session
        .execute(&create)
        .map_err(|error| if is_taken(&error) { error.with_kind(ErrorKind::Passing) } else { error })?;
    let rows = session.copy_in(&copy, || Ok(batches.next().as_ref().map(staging::whole_rows)))?;
    session.execute(&finish).map(|()| rows)
}
