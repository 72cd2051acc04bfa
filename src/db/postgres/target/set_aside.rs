//! Changing a table that stays, before its rows are written and after.
//!
//! Dropping an index or a constraint blocks readers until the transaction ends, so it has a short one of its own. The
//! definition is saved in that same transaction, and forgotten in the one that puts it back.

use std::time::Duration;

use super::definition::{Constraint, Definition, IndexDefinition, drop_constraint};
use super::indexes;
use super::load::PgLoad;
use super::session::Session;
use super::sessions::{LONG_PATIENCE, Sessions, exclusively, is_busy};
use super::state::Saved;
use super::transaction::Manner;
use crate::contract::Method;
use crate::model::{Constraints, Result, serves_key};

/// With fewer rows, checking a foreign key row by row is as quick as checking the table.
const BULK_ROWS: u64 = 50_000;
/// How long to ask for a lock where going without only costs time.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);

impl PgLoad<'_> {
    /// Gives the table the columns that it needs to take the source's rows.
    pub(super) fn adjust(&self) -> Result<()> {
        let (design, table) = (&self.design, &self.design.table);
        let Some(old) = design.old().filter(|_| !design.adjustments.is_empty()) else { return Ok(()) };
        self.target.sessions.transaction(|session| {
            if Definition::require(session, table)?.signature() != old.signature() {
                return Ok(());
            }
            let sql = format!("ALTER TABLE {} {}", table.sql(), design.adjustments.join(", "));
            exclusively(session, LONG_PATIENCE, |session| session.execute(&sql))?;
            let signature = Definition::require(session, table)?.signature();
            self.state(session).record_definition(&signature)
        })
    }

    /// Whether deleting a row and inserting it again is the same as updating it.
    pub(super) fn may_reinsert(&self) -> bool {
        self.design.old().is_some_and(|old| old.referrers.is_empty() && !old.has_triggers)
            && self.design.mapping.others.is_empty()
    }

    /// Drops the indexes that are marked for it, and the constraints that are put off. Returns what it did.
    ///
    /// `loaded_later` are the tables whose new rows come after this one's. Row by row, a constraint that is to be
    /// validated stays or comes back, since it must refuse the bad rows one by one.
    pub(super) fn set_aside(&self, loaded_later: &[u32], manner: Manner) -> Result<Vec<String>> {
        let (spec, table, sessions, row_by_row) =
            (&self.spec, &self.design.table, &self.target.sessions, manner == Manner::RowByRow);
        let Some(old) = self.design.old().filter(|old| old.is_owner) else { return Ok(Vec::new()) };
        // A unique index is checked row by row, so an update can't move a value from one row to another and back.
        let is_updated = spec.method != Method::Replace || !old.referrers.is_empty() || self.design.keeps_own_values;
        let frees_values = manner == Manner::Exchange && is_updated && !self.may_reinsert();
        let is_marked = |index: &&IndexDefinition| {
            let is_in_the_way =
                frees_values && index.unique && !index.is_primary() && !serves_key(&index.columns, &spec.key);
            !index.is_needed
                && (is_in_the_way
                    || index.constraint.is_none() && spec.indexes.is_rebuilt(&index.name, &index.columns, &spec.key))
        };
        let must_wait = |constraint: &Constraint| match constraint.refers_to {
            // A partitioned table can't have a foreign key that is not valid.
            Some(_) if spec.constraints == Constraints::NotValid && old.kind != 'p' => true,
            Some(other) => !constraint.deferrable && loaded_later.contains(&other),
            None => spec.constraints == Constraints::NotValid,
        };
        if row_by_row {
            self.put_back_constraints(sessions, |constraint| !must_wait(constraint))?;
        }
        if old.constraints.is_empty() && !old.indexes.iter().any(|index| is_marked(&index)) {
            return Ok(Vec::new());
        }
        let outcome = sessions.transaction(|session| {
            let (now, rows) = (Definition::require(session, table)?, self.staged_rows(session)?);
            let is_bulk = spec.method == Method::Replace && rows >= BULK_ROWS && !row_by_row;
            let is_put_off = |constraint: &&Constraint| {
                rows > 0 && must_wait(constraint) || is_bulk && constraint.refers_to.is_some()
            };
            let constraints: Vec<_> = now.constraints.iter().filter(is_put_off).cloned().collect();
            let indexes: Vec<_> = now.indexes.iter().filter(|index| rows > 0 && is_marked(index)).cloned().collect();
            let drops = constraints.iter().map(|constraint| drop_constraint(&constraint.name, table));
            let drops: Vec<_> = drops
                .chain(indexes.iter().map(|index| indexes::drop_statement(&self.target.templates, index, table)))
                .collect();
            let names =
                constraints.iter().map(|constraint| &constraint.name).chain(indexes.iter().map(|index| &index.name));
            let reason = format!("dropped for the load and put back: {}", super::name_list(names));
            if drops.is_empty() {
                return Ok(Vec::new());
            }
            let patience =
                if frees_values || constraints.iter().any(must_wait) { LONG_PATIENCE } else { SHORT_PATIENCE };
            let mut saved = self.state(session).saved()?.missing_from(&now);
            saved.constraints.extend(constraints);
            saved.indexes.extend(indexes);
            self.state(session).save(&saved)?;
            exclusively(session, patience, |session| drops.iter().try_for_each(|sql| session.execute(sql)))
                .map(|()| vec![reason])
        });
        match outcome {
            Err(error) if is_busy(&error) && !frees_values && !old.constraints.iter().any(must_wait) => {
                Ok(vec![format!("indexes and constraints stay in place, as {error}")])
            }
            outcome => outcome,
        }
    }

    /// Adds the foreign keys among these constraints, which blocks no reader. Returns the statements that add the checks.
    pub(super) fn add_foreign_keys(
        &self,
        session: &mut Session,
        constraints: &[Constraint],
        table: &Definition,
    ) -> Result<Vec<String>> {
        let (keys, checks): (Vec<_>, Vec<_>) =
            constraints.iter().partition(|constraint| constraint.refers_to.is_some());
        let for_keys = if table.kind == 'p' { Constraints::Validate } else { self.spec.constraints };
        keys.iter().try_for_each(|key| session.execute(&key.add(&self.design.table, for_keys)))?;
        Ok(checks.iter().map(|check| check.add(&self.design.table, self.spec.constraints)).collect())
    }

    fn put_back_constraints(&self, sessions: &Sessions, is_due: impl Fn(&Constraint) -> bool) -> Result<()> {
        sessions.transaction(|session| {
            let saved = self.state(session).saved()?;
            if saved.constraints.is_empty() {
                return Ok(());
            }
            let now = Definition::require(session, &self.design.table)?;
            let Saved { indexes, constraints } = saved.missing_from(&now);
            let (due, constraints): (Vec<_>, _) = constraints.into_iter().partition(is_due);
            let checks = self.add_foreign_keys(session, &due, &now)?.join(";");
            exclusively(session, LONG_PATIENCE, |session| session.execute(&checks))?;
            self.state(session).save(&Saved { indexes, constraints })
        })
    }

    /// After publishing failed: puts back all that was set aside, also if the copy was cancelled.
    pub(super) fn put_back(&self) -> Result<()> {
        let (sessions, table) = (self.target.sessions.despite_cancel(), &self.design.table);
        self.put_back_constraints(&sessions, |_| true)?;
        sessions.transaction(|session| {
            let now = Definition::require(session, table)?;
            for index in &self.state(session).saved()?.missing_from(&now).indexes {
                indexes::create_in_place(session, &self.target.templates, index, table)?;
            }
            self.state(session).save(&Saved::default())
        })
    }
}

impl Saved {
    /// Less whatever has been put back by hand, or by a run that was killed before it could say so.
    pub(super) fn missing_from(mut self, table: &Definition) -> Saved {
        self.indexes.retain(|saved| table.indexes.iter().all(|index| index.name != saved.name));
        self.constraints.retain(|saved| table.constraints.iter().all(|constraint| constraint.name != saved.name));
        self
    }
}
