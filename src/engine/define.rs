//! A table's definition in the target, without its rows.

use super::guard;
use super::publish::publish;
use super::run::{Run, TableJob};
use super::stage::{Ready, Staged, commit, load_spec};
use crate::contract::{Description, LoadSpec, Measure, Method, Source, SourceTable, Target};
use crate::model::{Analyze, Result, TableReport};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Define {
    /// Writes nothing.
    Describe,
    /// Creates the table, empty, if there is none.
    Create,
    /// Also gives one that decant created the source's new columns and the declared indexes.
    Upgrade,
}

pub struct Defined {
    pub description: Description,
    /// The statements that would create the table.
    pub sql: Vec<String>,
    /// What was done, in a word or two.
    pub outcome: &'static str,
}

pub fn define_table<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    job: &TableJob<'a>,
    what: Define,
) -> Result<Defined> {
    let (run, origin, inspection) =
        (run.for_job(job), run.source.origin(&job.source), run.target.inspect(&job.target)?);
    // With no rows to load, nothing would show that a sample was too small.
    let table = run.open_table(job, &inspection, Measure::Everything)?;
    let (description, last) = (table.description(), run.last_load(job, &inspection));
    let method = if last.is_some() { Method::InsertAll } else { Method::Replace };
    let mut spec = LoadSpec { analyze: Analyze::Never, ..load_spec(job, origin, description, method, run.options) };
    let sql = run.target.definition(&LoadSpec { method: Method::Replace, ..spec.clone() })?;
    let (outcome, writes) = match (what, &inspection.existing, last) {
        (Define::Describe, ..) => ("described", false),
        (_, None, _) => ("created", true),
        (Define::Upgrade, _, Some(last)) if last.fingerprint == description.fingerprint => ("up to date", true),
        (Define::Upgrade, _, Some(_)) => ("upgraded", true),
        _ => ("left as it is", false),
    };
    if writes {
        guard::check_not_the_source(&job.target, &inspection, &run.source.location(&job.source))?;
        let mut commit =
            commit(description, run.options, last, inspection.existing.as_ref().map_or(0, |existing| existing.rows));
        match last {
            // The rows are as they were, so the next load must still see what has changed since.
            Some(last) => (commit.mark, spec.fingerprint) = (last.mark.clone(), last.fingerprint.clone()),
            None => (spec.resume_as, spec.fingerprint) = (Some("no rows".to_owned()), String::new()),
        }
        run.target.plan(&spec)?;
        let (load, mut report) = (run.target.open(&spec)?, TableReport::default());
        run.prepare(&load, &mut report)?;
        let staged = Staged { report, ready: Some(Ready { load, commit, actions: Default::default() }) };
        publish(&run, vec![(run.options, staged)])?
            .into_iter()
            .try_for_each(|report| report.error.map_or(Ok(()), Err))?;
    }
    Ok(Defined { description: description.clone(), sql, outcome })
}
