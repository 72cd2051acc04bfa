//! The one transaction that makes some loads' rows and records visible.
//!
//! Rows are written to parents before their children, and deleted from children before their parents. Whatever blocks
//! readers comes last.

use super::definition::{Definition, IndexDefinition, drop_constraint};
use super::fill::{Fill, Writing, Written};
use super::load::{PgLoad, Remaining};
use super::mapping::{Mapping, text_settings};
use super::session::Session;
use super::sessions::{LONG_PATIENCE, exclusively};
use super::state::Saved;
use super::{indexes, narrow};
use crate::contract::{Applied, Commit, Method};
use crate::model::{Analyze, Error, Result, quote_ident, serves_key};

/// A table of this many rows has its unique indexes rebuilt in a moment.
const SMALL_TABLE_ROWS: u64 = 200_000;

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
    if !swapped.is_empty() && outcomes.iter().flatten().any(|outcome| outcome.vanished.is_some()) {
        return Err(Error::database("a table that it refers to loses rows"));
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
            index.constraint.is_none() && definition.indexes.iter().all(|other| other.name != index.name)
        };
        let saved = load.state(session).saved()?.indexes;
        let wanted = load
            .design
            .indexes
            .iter()
            .filter(|index| index.is_new || saved.iter().any(|saved| saved.name == index.name));
        (outcome.unique, outcome.remaining.indexes) =
            wanted.filter(is_missing).cloned().partition(|index| index.unique);

        fill.help_the_planner(session)?;
        fill.drop_seen(session)?;
        self.delete_early(session, &fill, &mut outcome)?;
        let mut rows = load.staging.rows.sql();
        let Written { inserted, updated } = match manner {
            Manner::RowByRow => {
                self.build_unique(session, &mut outcome)?;
                let narrowed = narrow::write_row_by_row(session, &fill)?;
                (outcome.applied.rejects, rows) = (narrowed.rejects, narrowed.good_rows);
                narrowed.written
            }
            Manner::Exchange if fill.writing == Writing::Update => {
                self.allow_exchange(session, &mut fill, &mut outcome)?;
                fill.write(session, &rows)?
            }
            _ => fill.write(session, &rows)?,
        };
        fill.check_computed(session, &rows)?;
        (outcome.applied.inserted, outcome.applied.updated) = (inserted, updated);
        outcome.rows = inserted + if fill.refills() { 0 } else { load.design.standing.rows };
        Ok(Outcome { definition: Some(definition), ..outcome })
    }

    /// A vanished row goes first where it can, since a new row may need its unique values.
    fn delete_early(&self, session: &mut Session, fill: &Fill, outcome: &mut Outcome) -> Result<()> {
        let referrers = &fill.definition.referrers;
        if fill.refills() {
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
        let fill = self.fill_of(definition)?;
        let deleted =
            fill.delete(session, vanished, referrers.clone()).map_err(|error| match narrow::is_about_data(&error) {
                true => Error::refused(error.to_string())
                    .with_hint("copy the table that refers to it in the same command, or use --deletes keep"),
                false => error,
            })?;
        outcome.applied.deleted += deleted;
        match referrers.map(|referrer| referrer.table.clone()).collect::<Vec<_>>().join(" or ") {
            tables if deleted < *rows && !tables.is_empty() => Err(Error::refused(format!(
                "{} row(s) that the source no longer has are still referred to by {tables}",
                rows - deleted
            ))
            .with_hint("copy the same rows of both tables, or use --deletes keep")),
            _ => Ok(()),
        }
    }

    /// A unique index is checked row by row, so an update can't move a value from one row to another and back.
    fn allow_exchange(&self, session: &mut Session, fill: &mut Fill, outcome: &mut Outcome) -> Result<()> {
        let (load, definition) = (self.load, fill.definition);
        if fill.may_reinsert() {
            fill.writing = Writing::Reinsert;
        } else if definition.is_owner && load.design.standing.rows <= SMALL_TABLE_ROWS {
            let in_the_way = |index: &&IndexDefinition| {
                index.unique && !index.is_needed && !index.is_primary() && !serves_key(&index.columns, &load.spec.key)
            };
            for index in definition.indexes.iter().filter(in_the_way) {
                let drop = match index.constraint {
                    Some(_) => drop_constraint(&index.name, &load.design.table),
                    None => indexes::drop_statement(&load.target.templates, index, &load.design.table),
                };
                exclusively(session, LONG_PATIENCE, |session| session.execute(&drop))?;
                outcome.unique.push(index.clone());
            }
        }
        Ok(())
    }

    fn build_unique(&self, session: &mut Session, outcome: &mut Outcome) -> Result<()> {
        let PgLoad { target, design, .. } = self.load;
        outcome
            .unique
            .drain(..)
            .try_for_each(|index| indexes::create_in_place(session, &target.templates, &index, &design.table))
    }

    /// Gives a table that stayed what it lacks of the things that can refuse its rows, and counts those.
    fn constrain(&self, session: &mut Session, outcome: &mut Outcome) -> Result<()> {
        self.build_unique(session, outcome)?;
        let (load, Some(definition)) = (self.load, &outcome.definition) else { return Ok(()) };

        outcome.rows = match definition.has_triggers || definition.refers_to_itself() {
            true => session.count(&format!("SELECT count(*) FROM {}", load.design.table.sql()))?,
            false => outcome.rows.saturating_sub(outcome.applied.deleted),
        };
        outcome.remaining.analyze = match load.spec.analyze {
            Analyze::Auto => load.spec.method == Method::Replace || outcome.applied.changed_rows() > outcome.rows / 10,
            wish => wish == Analyze::Always,
        };
        let saved = load.state(session).saved()?.missing_from(definition);
        load.add_constraints(session, &saved.constraints, definition.kind == 'p')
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
        let (mark, rows) = (commit.mark.without(&applied.rejects), outcome.rows.saturating_sub(commit.foreign_rows));
        let is_current = design.standing.published().is_some_and(|published| published.loaded.is(spec, &mark, rows));
        if !is_current || spec.method == Method::Replace || applied.changed_rows() > 0 {
            let signature = match &outcome.definition {
                _ if !design.is_ours => None,
                Some(definition) => Some(definition.signature()),
                None => Some(Definition::require(session, &design.table)?.signature()),
            };
            load.state(session).record_published(spec, &mark, rows, signature, &load.attempt)?;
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
