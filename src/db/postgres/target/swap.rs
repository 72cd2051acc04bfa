//! Publishing by swap: the staged table gets its indexes, and then takes the old one's name and all that hangs on it.

use std::time::{Duration, Instant};

use tokio_postgres::types::Type;

use super::definition::{Definition, IndexDefinition};
use super::fill::INSERT_STAGED;
use super::load::PgLoad;
use super::mapping::text_settings;
use super::narrow::is_about_data;
use super::session::Session;
use super::sessions::LONG_PATIENCE;
use super::staging::{make_private, without_autovacuum};
use super::{indexes, quote_literal};
use crate::config::Block;
use crate::model::{Analyze, Error, Result, Step, TableName, quote_ident, short_digest};

const RENAME_TABLE: Block = Block("POSTGRES_RENAME_TABLE");
const DROP_TABLE: Block = Block("POSTGRES_DROP_TABLE");

/// How far the table to swap in has come.
#[derive(Default)]
pub struct Candidate {
    /// A transaction that began after its last row was written.
    filled_before: Option<String>,
    built: Vec<IndexDefinition>,
    pub is_analyzed: bool,
    /// Some row doesn't fit the table, and only writing to the table itself shows which.
    pub has_bad_rows: bool,
}

impl PgLoad<'_> {
    pub(super) fn prepare_candidate(&self, step: Step) -> Result<bool> {
        let mut progress = self.candidate.lock();
        let Some(candidate) = self.staging.candidate.as_ref().filter(|_| !progress.has_bad_rows) else {
            return Ok(false);
        };
        if progress.filled_before.is_none() {
            match self.fill_candidate(candidate) {
                Err(error) if is_about_data(&error) => progress.has_bad_rows = true,
                filled => progress.filled_before = Some(filled?),
            }
        }
        let Some(kind) = step.index_kind() else {
            progress.is_analyzed = self.spec.analyze != Analyze::Never;
            return if progress.is_analyzed { self.analyze(candidate).map(|()| true) } else { Ok(false) };
        };
        let is_due = |index: &&IndexDefinition| {
            !progress.has_bad_rows
                && indexes::kind_of(index, &self.spec) == kind
                && !self.spec.indexes.by_action.contains(&index.name)
        };
        let due: Vec<_> = self.design.indexes.iter().filter(is_due).collect();
        for (index, outcome) in
            due.iter().zip(self.target.build(&due, candidate, &self.spec.indexes, |index| self.staged_name(index))?)
        {
            match outcome {
                Ok(()) => progress.built.push((*index).clone()),
                Err(error) if is_about_data(&error) && (index.unique || self.old_table_has(index)) => {
                    progress.has_bad_rows = true
                }
                Err(error) => return Err(error),
            }
        }
        Ok(!due.is_empty() && !progress.has_bad_rows)
    }

    fn old_table_has(&self, index: &IndexDefinition) -> bool {
        self.design.old().is_some_and(|old| old.indexes.iter().any(|standing| standing.name == index.name))
    }

    pub(super) fn staged_name(&self, index: &IndexDefinition) -> String {
        format!("_decant_staging_{}", short_digest(&format!("{} {}", self.design.table.sql(), index.name)))
    }

    /// The statements that make the candidate from staged rows that need converting.
    pub(super) fn conversion(&self, candidate: &TableName) -> (Vec<String>, String) {
        let (design, templates) = (&self.design, &self.target.templates);
        let mut creation = design.create(templates, &self.spec, candidate, &design.columns);
        creation.push(without_autovacuum(candidate));
        let rows = design.mapping.converted(&self.staging.rows.sql());
        let tags = [("TABLE", &*candidate.sql()), ("COLUMNS", &design.mapping.column_list()), ("STAGING", &rows)];
        (creation, templates.render(INSERT_STAGED, &tags))
    }

    /// Returns a transaction that began after the candidate's last write.
    fn fill_candidate(&self, candidate: &TableName) -> Result<String> {
        let sessions = &self.target.sessions;
        if !self.staging.is_direct() {
            let (creation, insert) = self.conversion(candidate);
            sessions.staging_transaction(|session| {
                session.execute(&format!(
                    "{} DROP TABLE IF EXISTS {}",
                    text_settings(&self.spec.columns),
                    candidate.sql()
                ))?;
                creation.iter().try_for_each(|sql| session.execute(sql))?;
                self.design.old().map_or(Ok(()), |_| make_private(session, candidate))?;
                session.execute(&insert)
            })?;
        }
        sessions.staging_transaction(|session| Ok(session.query_one("SELECT pg_current_xact_id()::text", &[])?.get(0)))
    }

    /// How long a swap is worth waiting for. A refill takes longer than the load did, so waiting that long loses little.
    pub(super) fn patience(&self) -> Duration {
        match self.design.is_reshaped(&self.spec) {
            true => LONG_PATIENCE,
            false => self.opened.elapsed().clamp(Duration::from_millis(500), Duration::from_secs(30)),
        }
    }

    /// Waits for the readers whose snapshots predate the candidate's rows, and would see it partly filled.
    /// `false` if some are left.
    pub(super) fn outwait_older_snapshots(&self) -> Result<bool> {
        let (sessions, deadline) = (&self.target.sessions, Instant::now() + self.patience());
        let Some(xid) = self.candidate.lock().filled_before.clone() else { return Ok(false) };
        // A new table that was filled in one transaction is no different from one that anyone else creates.
        let is_filled_at_once = || {
            Ok::<_, Error>(
                !self.staging.is_direct() || sessions.transaction(|session| self.state(session).receipts())?.len() <= 1,
            )
        };
        if self.design.old().is_none() && is_filled_at_once()? {
            return Ok(true);
        }
        let sql = include_str!("sql/older_snapshots.sql");
        while sessions.transaction(|session| session.query_one(sql, &[(&xid, Type::TEXT)]))?.get::<_, i64>(0) > 0 {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sessions.cancel.sleep(Duration::from_millis(20))?;
        }
        Ok(true)
    }

    /// The statements that give the candidate its constraints, which checks its rows. They block no reader.
    pub(super) fn constrain(&self, candidate: &TableName, built: &[IndexDefinition]) -> Vec<String> {
        let not_null =
            self.staging.late_not_null.iter().map(|name| format!("ALTER {} SET NOT NULL", quote_ident(name)));
        let parameters = self
            .design
            .old()
            .filter(|old| !old.parameters.is_empty())
            .map(|old| format!("SET ({})", old.parameters.join(", ")));
        let actions = not_null.chain(["RESET (autovacuum_enabled)".to_owned()]).chain(parameters);
        let standing = self.design.old().map_or(&[][..], |old| &old.constraints);
        let saved = self
            .design
            .standing
            .records
            .saved
            .constraints
            .iter()
            .filter(|saved| standing.iter().all(|other| other.name != saved.name));
        [format!("ALTER TABLE {} {}", candidate.sql(), super::join(actions, ", "))]
            .into_iter()
            .chain(built.iter().filter_map(|index| index.attach(candidate, &self.staged_name(index))))
            .chain(standing.iter().chain(saved).map(|constraint| constraint.add(candidate, self.spec.constraints)))
            .collect()
    }

    /// All that can be done before readers must wait. Returns the indexes that are built.
    pub(super) fn before_swap(&self, session: &mut Session, candidate: &TableName) -> Result<Vec<IndexDefinition>> {
        if self.design.old().is_some() {
            // No reader queues behind this lock, and waiting for it makes an autovacuum give way.
            session.execute(&format!("LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE", self.design.table.sql()))?;
        }
        let built = self.candidate.lock().built.clone();
        self.constrain(candidate, &built).iter().try_for_each(|sql| session.execute(sql)).map(|()| built)
    }

    /// The renames, with `carried` run while both tables stand.
    pub(super) fn swap_statements(
        &self,
        candidate: &TableName,
        built: &[IndexDefinition],
        carried: Vec<String>,
    ) -> Vec<String> {
        let (table, templates) = (&self.design.table, &self.target.templates);
        let rename = |from: &TableName, to: &TableName| {
            templates.render(RENAME_TABLE, &[("TABLE", &from.sql()), ("NEW_NAME", &quote_ident(&to.name))])
        };
        let retired = TableName { schema: table.schema.clone(), name: format!("{}_old", candidate.name) };
        let mut statements = Vec::from_iter(self.design.old().map(|_| rename(table, &retired)));
        statements.push(rename(candidate, table));
        statements.extend(carried);
        statements.extend(self.design.old().map(|_| templates.render(DROP_TABLE, &[("TABLE", &retired.sql())])));
        for index in built {
            let staged = TableName { schema: table.schema.clone(), name: self.staged_name(index) };
            statements.push(format!("ALTER INDEX {} RENAME TO {}", staged.sql(), quote_ident(&index.name)));
            statements.extend(index.finish(table));
        }
        statements
    }

    /// Takes the locks that readers wait for, and swaps.
    pub(super) fn swap(&self, session: &mut Session, candidate: &TableName, built: &[IndexDefinition]) -> Result<()> {
        let table = &self.design.table;
        let texts = |rows: Vec<tokio_postgres::Row>| rows.iter().map(|row| row.get(0)).collect::<Vec<String>>();
        let mut carried = Vec::new();
        if let Some(old) = self.design.old() {
            // Views first, as a query takes them.
            let views = texts(session.query(include_str!("sql/lock_views.sql"), &[(&old.oid, Type::OID)])?);
            session.execute(&format!("{}; LOCK TABLE {}", views.join("; "), table.sql()))?;
            if Definition::find(session, table)?.as_ref() != Some(old) {
                return Err(Error::database("its definition changed during the load"));
            }
            let columns: Vec<_> = self.design.columns.iter().map(|column| &column.name).collect();
            let parameters = [(&old.oid as _, Type::OID), (&columns as _, Type::TEXT_ARRAY)];
            carried = texts(
                session
                    .with_qualified_names(|session| session.query(include_str!("sql/carry_over.sql"), &parameters))?,
            );
        }
        session.execute(&self.swap_statements(candidate, built, carried).join("\n;"))?;
        // PostgreSQL 18 names each NOT NULL after the table that it was made on.
        let sql = format!(
            "SELECT format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', conrelid::regclass, conname, name) FROM pg_constraint \
             JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1], format('%s_%s_not_null', {}, attname) AS name \
             WHERE conrelid = {}::regclass AND contype = 'n' AND octet_length(name) < 64",
            quote_literal(&table.name),
            quote_literal(&table.sql())
        );
        let renames = texts(session.query(&sql, &[])?);
        session.execute(&renames.join(";"))
    }
}
