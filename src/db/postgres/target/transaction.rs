//! The one transaction that makes some loads' rows and records visible.
//!
//! Rows are written to parents before their children, and deleted from children before their parents. Whatever blocks
//! readers comes last.

use tokio_postgres::types::Type;

use super::definition::{Definition, IndexDefinition};
use super::fill::{Fill, Writing, Written};
use super::load::{PgLoad, Remaining};
use super::mapping::{Mapping, text_settings};
use super::session::Session;
use super::sessions::{LONG_PATIENCE, attempt, exclusively};
use super::state::Saved;
use super::{indexes, narrow};
use crate::contract::{Applied, Commit, Method};
use crate::model::{Analyze, Error, OnFailure, Result, quote_ident};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Each table that has a candidate is swapped, and the others are filled.
    Swap,
    /// Rows are written in place, all in one statement.
    Fill,
    /// As `Fill`, in a way that lets rows exchange unique values.
    Exchange,
    /// Rows are written in place, in arrays that are narrowed down to those that the table refuses.
    RowByRow,
}

pub struct Member<'a> {
    pub load: &'a PgLoad<'a>,
    pub commit: &'a Commit,
}

#[derive(Default)]
pub struct Outcome {
    pub applied: Applied,
    pub remaining: Remaining,
    /// The table's rows afterwards.
    rows: u64,
    /// The table, if it stayed.
    definition: Option<Definition>,
    /// The rows to delete once nothing refers to them, and how many they are.
    vanished: Option<(String, u64)>,
    /// Unique indexes that are built once the rows are in.
    unique: Vec<IndexDefinition>,
    /// Statements that readers must wait for. They run last, and all get their locks or none does.
    blocking: Vec<String>,
    /// Whether its rows or its definition change.
    is_changed: bool,
}

/// `why_not` says why a table that has a candidate is filled.
pub fn write_all(session: &mut Session, members: &[Member], manner: Manner, why_not: &str) -> Result<Vec<Outcome>> {
    // A constraint that is put off until the commit can't say which row broke it.
    session.execute(if manner == Manner::RowByRow {
        "SET CONSTRAINTS ALL IMMEDIATE"
    } else {
        "SET CONSTRAINTS ALL DEFERRED"
    })?;
    let in_turn =
        |member: &Member, error: Error| if members.len() > 1 { error.context(&member.load.spec.target) } else { error };
    let mut outcomes: Vec<Option<Outcome>> = Vec::new();
    for member in members {
        member.load.state(session).check_attempt(&member.load.attempt)?;
        let swaps = manner == Manner::Swap && member.load.staging.candidate.is_some();
        outcomes.push(
            (!swaps)
                .then(|| member.fill(session, manner, why_not))
                .transpose()
                .map_err(|error| in_turn(member, error))?,
        );
    }
    let swapped: Vec<_> =
        members.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_none()).map(|(member, _)| member.load).collect();
    // A snapshot from just before the commit would show a swapped table's new rows, and a filled one's old rows.
    if !swapped.is_empty() && outcomes.iter().flatten().any(|outcome| outcome.is_changed) {
        return Err(Error::database("it goes together with a table that is changed in place"));
    }
    let oids: Vec<_> = members.iter().filter_map(|member| Some(member.load.design.old()?.oid)).collect();
    for (member, outcome) in members.iter().zip(&mut outcomes).rev() {
        outcome
            .as_mut()
            .map_or(Ok(()), |outcome| member.delete_late(session, outcome, &oids))
            .map_err(|error| in_turn(member, error))?;
    }
    session.execute("SET CONSTRAINTS ALL IMMEDIATE")?;
    for (member, outcome) in members.iter().zip(&mut outcomes) {
        outcome
            .as_mut()
            .map_or(Ok(()), |outcome| member.constrain(session, outcome))
            .map_err(|error| in_turn(member, error))?;
    }

    let blocking: Vec<_> = outcomes.iter().flatten().flat_map(|outcome| &outcome.blocking).collect();
    if !blocking.is_empty() {
        exclusively(session, LONG_PATIENCE, |session| blocking.iter().try_for_each(|sql| session.execute(sql)))?;
    }
    let mut swapped = swap_all(session, &swapped)?.into_iter();
    let finish = |(member, outcome): (&Member, Option<Outcome>)| {
        let mut outcome = outcome.or_else(|| swapped.next()).expect("each member was filled or swapped");
        member.record(session, &mut outcome).map_err(|error| in_turn(member, error)).map(|()| outcome)
    };
    members.iter().zip(outcomes).map(finish).collect()
}

fn swap_all(session: &mut Session, loads: &[&PgLoad]) -> Result<Vec<Outcome>> {
    let Some(patience) = loads.iter().map(|load| load.patience()).max() else { return Ok(Vec::new()) };
    let mut ready = Vec::new();
    for (load, candidate) in loads.iter().filter_map(|load| Some((load, load.staging.candidate.as_ref()?))) {
        ready.push((load, candidate, load.before_swap(session, candidate)?, load.staged_rows(session)?));
    }
    exclusively(session, patience, |session| {
        ready.iter().try_for_each(|(load, candidate, built, _)| load.swap(session, candidate, built))
    })?;
    let outcomes = ready.into_iter().map(|(load, _, built, rows)| {
        let indexes = load.design.indexes.iter().filter(|index| !built.contains(index)).cloned().collect();
        let remaining =
            Remaining { indexes, analyze: load.spec.analyze != Analyze::Never && !load.candidate.lock().is_analyzed };
        Outcome { remaining, rows, ..Outcome::default() }
    });
    Ok(outcomes.collect())
}

impl Member<'_> {
    fn fill_of<'a>(&'a self, definition: &'a Definition) -> Result<Fill<'a>> {
        let spec = &self.load.spec;
        Fill::new(self.load, definition, Mapping::new(&spec.target, &spec.columns, &definition.columns)?)
    }

    /// The table as it is now. One that is new and can't be swapped in is created empty.
    fn table_to_fill(&self, session: &mut Session) -> Result<Definition> {
        let PgLoad { design, spec, target, .. } = self.load;
        if design.old().is_none() {
            design
                .create(&target.templates, spec, &design.table, &design.columns)
                .iter()
                .try_for_each(|sql| session.execute(sql))?;
            let mut keys = design.indexes.iter().filter(|index| index.constraint.is_some());
            keys.try_for_each(|index| indexes::create_in_place(session, &target.templates, index, &design.table))?;
        }
        session.execute(&format!(
            "{} LOCK TABLE {} IN ROW EXCLUSIVE MODE",
            text_settings(&spec.columns),
            design.table.sql()
        ))?;
        let definition = Definition::require(session, &design.table)?;
        match design.old().is_none_or(|old| old.oid == definition.oid) {
            true => Ok(definition),
            false => Err(Error::refused(format!("{} in the target was replaced during the load", spec.target))),
        }
    }

    /// Writes the staged rows to the table, and deletes the vanished ones that can go yet.
    fn fill(&self, session: &mut Session, manner: Manner, why_not: &str) -> Result<Outcome> {
        let (load, definition) = (self.load, self.table_to_fill(session)?);
        let (mut fill, mut outcome) = (self.fill_of(&definition)?, Outcome::default());
        if load.staging.candidate.is_some() && load.design.old().is_some() {
            outcome.applied.reasons.push(format!("publish: in place after all, as {why_not}"));
        }
        let is_missing = |index: &&IndexDefinition| {
            !(index.is_new && index.constraint.is_some())
                && definition.indexes.iter().all(|other| other.name != index.name)
        };
        let Saved { indexes: saved, constraints } = load.state(session).saved()?;
        let wanted = load
            .design
            .indexes
            .iter()
            .filter(|index| index.is_new || saved.iter().any(|saved| saved.name == index.name));
        (outcome.unique, outcome.remaining.indexes) = wanted
            .filter(is_missing)
            .cloned()
            .partition(|index| index.unique && !load.spec.indexes.by_action.contains(&index.name));

        fill.help_the_planner(session)?;
        fill.drop_seen(session)?;
        self.delete_early(session, &fill, &mut outcome)?;
        let rows = load.staging.rows.sql();
        let Written { inserted, updated } = match manner {
            Manner::RowByRow => {
                self.build_unique(session, &mut outcome)?;
                let narrowed = narrow::write_row_by_row(session, &fill)?;
                outcome.applied.rejects = narrowed.rejects;
                narrowed.written
            }
            Manner::Exchange if fill.writing == Writing::Update && load.may_reinsert() => {
                fill.writing = Writing::Reinsert;
                fill.write(session, &rows)?
            }
            _ => fill.write(session, &rows)?,
        };
        if manner != Manner::RowByRow {
            fill.check_computed(session, &rows)?;
        }
        (outcome.applied.inserted, outcome.applied.updated) = (inserted, updated);
        outcome.rows = inserted + if fill.refills() { 0 } else { load.design.standing.rows };
        let is_changed = fill.refills()
            || outcome.applied.changed_rows() > 0
            || outcome.vanished.is_some()
            || saved.len() + constraints.len() > 0
            || load.spec.truncation.is_some();
        Ok(Outcome { definition: Some(definition), is_changed, ..outcome })
    }

    /// A vanished row goes first where it can, since a new row may need its unique values.
    fn delete_early(&self, session: &mut Session, fill: &Fill, outcome: &mut Outcome) -> Result<()> {
        let referrers = &fill.definition.referrers;
        if let Some(script) = self.load.spec.truncation.as_ref().filter(|_| self.load.design.old().is_some()) {
            return script.run(OnFailure::TheyStand, |sql| attempt(session, |session| session.execute(sql))?);
        } else if fill.refills() {
            return session.execute(&fill.truncate_statement());
        }
        let Some(vanished) = fill.vanished(&self.commit.removal) else { return Ok(()) };
        let rows = if referrers.is_empty() { None } else { Some(fill.count(session, &vanished)?) };
        if rows.is_none_or(|rows| rows > 0 && fill.definition.has_other_unique_values()) {
            outcome.applied.deleted = fill.delete(session, &vanished, referrers.iter())?;
        }
        outcome.vanished =
            rows.map(|rows| (vanished, rows.saturating_sub(outcome.applied.deleted))).filter(|(_, left)| *left > 0);
        Ok(())
    }

    /// `members` are the tables being published. Their rows are the source's, so no delete may cascade to them.
    fn delete_late(&self, session: &mut Session, outcome: &mut Outcome, members: &[u32]) -> Result<()> {
        let (Some((vanished, rows)), Some(definition)) = (&outcome.vanished, &outcome.definition) else {
            return Ok(());
        };
        let referrers = definition
            .referrers
            .iter()
            .filter(|referrer| referrer.oid != definition.oid && members.contains(&referrer.oid));
        let touched = |session: &mut Session| {
            Ok::<_, Error>(
                session
                    .query_one(include_str!("sql/rows_touched.sql"), &[(&members, Type::OID_ARRAY)])?
                    .get::<_, i64>(0) as u64,
            )
        };
        let (fill, before) = (self.fill_of(definition)?, touched(session)?);
        let deleted =
            fill.delete(session, vanished, referrers.clone()).map_err(|error| match narrow::is_about_data(&error) {
                true => Error::refused(error.to_string())
                    .with_hint("copy the table that refers to it in the same command, or use --deletes keep"),
                false => error,
            })?;
        outcome.applied.deleted += deleted;
        if touched(session)? > before + deleted {
            return Err(Error::refused(
                "deleting the rows that the source no longer has would cascade to rows that are to stay",
            )
            .with_hint("copy every table between them too, mend the rows that were rejected, or use --deletes keep"));
        }
        match referrers.map(|referrer| referrer.table.clone()).collect::<Vec<_>>().join(" or ") {
            tables if deleted < *rows && !tables.is_empty() => Err(Error::refused(format!(
                "{} row(s) that the source no longer has are still referred to by {tables}",
                rows - deleted
            ))
            .with_hint("copy the same rows of both tables, or use --deletes keep")),
            _ => Ok(()),
        }
    }

    fn build_unique(&self, session: &mut Session, outcome: &mut Outcome) -> Result<()> {
        let PgLoad { target, design, .. } = self.load;
        for index in outcome.unique.drain(..) {
            session.execute(&indexes::create_statement(&target.templates, &index, &design.table, &index.name))?;
            outcome
                .blocking
                .extend(index.attach(&design.table, &index.name).into_iter().chain(index.finish(&design.table)));
        }
        Ok(())
    }

    /// Gives a table that stayed what it lacks of the things that can refuse its rows, and counts those.
    fn constrain(&self, session: &mut Session, outcome: &mut Outcome) -> Result<()> {
        self.build_unique(session, outcome)?;
        let (load, Some(definition)) = (self.load, &outcome.definition) else { return Ok(()) };

        outcome.rows = match definition.has_triggers || definition.refers_to_itself() || load.spec.truncation.is_some()
        {
            true => session.count(&format!("SELECT count(*) FROM {}", load.design.table.sql()))?,
            false => outcome.rows.saturating_sub(outcome.applied.deleted),
        };
        outcome.remaining.analyze =
            load.spec.analyze.is_due(load.spec.method == Method::Replace, outcome.applied.changed_rows(), outcome.rows);
        let saved = load.state(session).saved()?.missing_from(definition);
        outcome.blocking.extend(load.add_foreign_keys(session, &saved.constraints, definition)?);
        Ok(())
    }

    /// Stores the table's record, and clears staging away.
    fn record(&self, session: &mut Session, outcome: &mut Outcome) -> Result<()> {
        let (load, commit, applied) = (self.load, self.commit, &mut outcome.applied);
        let (spec, design, staging) = (&load.spec, &load.design, &load.staging);
        commit.check_rows(outcome.rows, applied)?;
        if spec.method == Method::Replace {
            let rows = load.staged_rows(session)? - applied.rejects.len() as u64;
            (applied.inserted, applied.updated, applied.deleted) = (rows, 0, 0);
        }
        let (mark, rows) = (commit.mark.after(applied), outcome.rows.saturating_sub(commit.foreign_rows));
        let is_current = design.standing.published().is_some_and(|published| published.loaded.is(spec, &mark, rows));
        if !is_current || spec.method == Method::Replace || applied.changed_rows() > 0 {
            let signature = match &outcome.definition {
                _ if !design.is_ours => None,
                Some(definition) => Some(definition.signature()),
                None => Some(design.signature_after_swap(session, &load.target.templates, spec)?),
            };
            load.state(session).record_published(spec, &mark, rows, signature)?;
        }
        let indexes = outcome.remaining.indexes.iter().filter(|index| !index.is_new).cloned().collect();
        load.state(session).save(&Saved { indexes, constraints: Vec::new() })?;

        session.execute(&format!("DROP TABLE IF EXISTS {}", staging.kept.sql()))?;
        if spec.keep_staging {
            session.execute(&format!(
                "ALTER TABLE {} RENAME TO {}",
                staging.rows.sql(),
                quote_ident(&staging.kept.name)
            ))?;
            applied.reasons.push(format!("staging: kept as {}", staging.kept));
        }
        load.state(session).forget_load()
    }
}
