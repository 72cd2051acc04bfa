//! Getting one table ready to publish.

use std::time::Instant;

use super::approach::{self, Approach, Reach};
use super::reconcile::{Known, Reconciled, check_key};
use super::run::{Run, TableJob};
use super::steps::Actions;
use super::{guard, steps};
use crate::contract::{
    Commit, Description, Existing, Inspection, Load, LoadSpec, Loaded, Mark, Measure, Method, Removal, Scan, Source,
    SourceTable, Tally, Target,
};
use crate::model::{Column, CopyOptions, LoadMode, Result, Status, Step, TableReport, short_digest};
use crate::policy;

/// A merge of fewer rows is over too soon for a restart to gain from what it staged.
const RESUMABLE_ROWS: u64 = 250_000;

/// A table's report so far, and its load unless it failed, was only planned or has nothing to write.
pub struct Staged<L> {
    pub report: TableReport,
    pub ready: Option<Ready<L>>,
}

pub struct Ready<L> {
    pub load: L,
    pub commit: Commit,
    pub actions: Actions,
}

/// Reads one table into staging. A failure is in the report, and leaves the target's table as it was.
pub fn stage_table<'a, S: Source, T: Target>(run: &Run<'a, S, T>, job: &TableJob<'a>) -> Staged<T::Load<'a>> {
    stage_for(&run.for_job(job), job, (!run.target.profile().merges).then_some("this target takes only whole tables"))
}

/// `forced` is a reason to read every row.
pub(super) fn stage_for<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    job: &TableJob,
    mut forced: Option<&'static str>,
) -> Staged<T::Load<'a>> {
    let started = Instant::now();
    let blank = TableReport { source: job.source.to_string(), target: job.target.to_string(), ..Default::default() };
    let (mut report, mut restart_all) = (blank.clone(), run.options.restart_all);
    let outcome = run.persist(job, |measure| {
        loop {
            report = blank.clone();
            let attempt = Attempt { run, job, inspection: run.target.inspect(&job.target)? };
            match attempt.stage(measure, forced, &mut restart_all, &mut report)? {
                Outcome::Ready(ready) => return Ok(Some(*ready)),
                Outcome::NothingToPublish => return Ok(None),
                Outcome::ReadEverything(why) => forced = Some(why),
            }
        }
    });
    report.seconds = started.elapsed().as_secs_f64();
    let ready = outcome.unwrap_or_else(|error| {
        report.fail(error);
        None
    });
    Staged { report, ready }
}

enum Outcome<L> {
    Ready(Box<Ready<L>>),
    NothingToPublish,
    ReadEverything(&'static str),
}

struct Attempt<'r, 'a, S, T> {
    run: &'r Run<'a, S, T>,
    job: &'r TableJob<'r>,
    inspection: Inspection,
}

impl<'a, S: Source, T: Target> Attempt<'_, 'a, S, T> {
    fn existing(&self) -> Option<&Existing> {
        self.inspection.existing.as_ref()
    }

    fn stage(
        &self,
        measure: Measure,
        forced: Option<&str>,
        restart_all: &mut bool,
        report: &mut TableReport,
    ) -> Result<Outcome<T::Load<'a>>> {
        let Attempt { run, job, inspection } = self;
        guard::check_not_the_source(&job.target, inspection, &run.source.location(&job.source))?;
        let origin = run.source.origin(&job.source);
        self.existing()
            .map_or(Ok(()), |existing| guard::check_ownership(&job.target, existing, &origin, run.options))?;
        let table = run.open_table(job, inspection, measure)?;
        let approach = approach::choose(&table, self.existing(), run.last_load(job, inspection), run.options, forced)?;
        let (description, scan) = (table.description(), approach.scan.plan());
        (report.mode, report.read_path) = (approach.mode, scan.read_path);
        report
            .reasons
            .extend([approach.reason.clone(), scan.reason.clone()].into_iter().chain(description.reasons.clone()));

        let is_large = policy::estimated_rows(&scan.segments).is_some_and(|rows| rows >= RESUMABLE_ROWS);
        let resume_as = short_digest(&format!(
            "{} {} {}",
            description.fingerprint,
            scan.selection,
            approach.method == Method::Replace
        ));
        let mut spec = LoadSpec {
            resume_as: (approach.method == Method::Replace || is_large).then_some(resume_as),
            row_bytes: policy::row_bytes(&scan.segments),
            is_small: run.is_small(job) && measure == Measure::Sample,
            may_discard: run.options.truncate,
            ..load_spec(job, origin, description, approach.method.clone(), run.options)
        };
        let replaced = steps::replacements(job, approach.mode, self.existing().is_some());
        steps::make_way(&mut spec, &replaced);
        let plan = run.target.plan(&spec)?;
        report.reasons.extend(plan.reasons);
        if run.options.dry_run {
            let (units, _) = run.divide(scan, &[], 0, &mut report.reasons);
            report.sql.extend(units.first().map(|unit| approach.scan.statement(&unit.reads[0])));
            report.sql.extend(plan.sql);
            report.sql.extend(
                replaced.scripts().flat_map(|script| &script.statements).map(|statement| statement.sql.clone()),
            );
            let is_emptied = units.is_empty() && !run.options.keeps_rows();
            return guard::check_not_emptied(is_emptied.then_some(0), self.existing(), run.options)
                .map(|()| Outcome::NothingToPublish);
        }
        if plan.needs_only_rows && replaced.scripts().next().is_none() && self.is_level(&approach, description, &spec) {
            table.confirm()?;
            report.reasons.push("nothing to write, as the row counts agree too".to_owned());
            report.status = Status::Completed;
            return Ok(Outcome::NothingToPublish);
        }

        let started = Instant::now();
        let mut load = run.target.open(&spec)?;
        if std::mem::take(restart_all) && load.is_resumed() {
            load.discard()?;
            load = run.target.open(&spec)?;
            report.reasons.push("resume: no, as --restart-all was given".to_owned());
        }
        let filled = self.fill(&table, approach, &mut load, report).and_then(|filled| {
            if filled.is_ok() {
                run.finish_step(Step::Load, started, report);
                run.prepare(&load, report)?;
            }
            Ok(filled)
        });
        match filled {
            Ok(Ok(mut commit)) => {
                if spec.truncation.is_some() {
                    (commit.expected_rows, commit.mark.keeps_rows) = (None, true);
                }
                let actions = Actions { replaced, indexes: spec.indexes };
                Ok(Outcome::Ready(Box::new(Ready { load, commit, actions })))
            }
            Ok(Err(why)) => load.discard().map(|()| Outcome::ReadEverything(why)),
            Err(error) => {
                run.give_up(load, &error);
                Err(error)
            }
        }
    }

    /// Whether a merge would change neither a row nor the table's record.
    fn is_level<Scan>(&self, approach: &Approach<Scan>, description: &Description, spec: &LoadSpec) -> bool {
        let (options, last) = (self.run.options, self.run.last_load(self.job, &self.inspection));
        let (Reach::Changes { survey: Some(survey), mark }, Some(last), Some(existing), Some(key)) =
            (&approach.reach, last, self.existing(), &description.key)
        else {
            return false;
        };
        let mark = Mark { source: mark.clone(), ..commit(description, options, Some(last), existing.rows).mark };
        let has_same_rows = key.enforced && description.steady && (survey.written, survey.rows) == (0, existing.rows);
        let has_no_staging = self.inspection.staged_columns.is_none() && !options.keep_staging;
        has_same_rows && has_no_staging && last.is(spec, &mark, existing.rows)
    }

    /// Stages the rows and checks that they are fit to publish. The inner `Err` is a reason to read every row instead.
    fn fill<Table: SourceTable>(
        &self,
        table: &Table,
        approach: Approach<Table::Scan>,
        load: &mut impl Load,
        report: &mut TableReport,
    ) -> Result<Result<Commit, &'static str>> {
        let (run, description, options) = (self.run, table.description(), self.run.options);
        let pace = run.last_load(self.job, &self.inspection).and_then(|last| last.mark.pace);
        let learns = options.readers.or(options.writers).is_none()
            && options.max_rate.is_none()
            && matches!(approach.reach, Reach::Everything);
        let budget = pace.filter(|_| learns).map_or(run.budget, |pace| run.budget.at_pace(pace, &mut report.reasons));
        Run { budget, ..*run }.transfer(&approach.scan, load, report)?;

        let last = run.last_load(self.job, &self.inspection).filter(|_| approach.method != Method::Replace);
        let target_rows = self.existing().map_or(0, |existing| existing.rows);
        let mut commit = commit(description, options, last, target_rows);
        commit.mark.pace = if learns { budget.learn(pace, report) } else { pace };
        // A key that decant picked itself is given up, where one that the user relies on is an error.
        let key_is_optional = options.key.is_empty() && !options.keeps_rows() && options.mode != LoadMode::Incremental;
        match approach.reach {
            Reach::Everything => {
                let key = description.key.as_ref().filter(|_| run.target.profile().merges);
                match key.map(|key| check_key(key, load)).transpose()?.flatten() {
                    Some(error) if !key_is_optional => return Err(error),
                    Some(error) => {
                        report.reasons.push(format!("the next load is full too, as {error}"));
                        commit.mark.key.clear();
                    }
                    None if key.is_some() || description.watermark.is_some() => commit.mark.source = table.mark()?,
                    None => {}
                }
                commit.expected_rows = last.is_none().then_some(report.rows_resumed + report.rows_written);
            }
            Reach::Changes { survey, mark } => {
                commit.mark.source = mark;
                if let (Some(key), Some(last)) = (&description.key, last) {
                    let known = Known::new(key, survey.as_ref(), description, last, target_rows, options);
                    match run.reconcile(table, load, &known, report)? {
                        Reconciled::Done { removal, source_rows } => {
                            (commit.removal, commit.expected_rows) = (removal, source_rows)
                        }
                        Reconciled::ReadEverything(why) => return Ok(Err(why)),
                        Reconciled::BadKey(_) if key_is_optional => {
                            return Ok(Err("the primary key is not unique among the table's children"));
                        }
                        Reconciled::BadKey(error) => return Err(error),
                    }
                }
            }
        }
        table.confirm()?;
        guard::check_not_emptied(commit.expected_rows, self.existing(), options)?;
        // Each reader has its own now(), so the changes and the keys can disagree about a row at the filter's edge.
        commit.expected_rows = commit.expected_rows.filter(|_| description.steady);
        run.cancel.check().map(|()| Ok(commit))
    }
}

/// The spec of a load that is not resumed.
pub(super) fn load_spec(
    job: &TableJob,
    origin: String,
    description: &Description,
    method: Method,
    options: &CopyOptions,
) -> LoadSpec {
    let names: Vec<_> = description.columns.iter().map(|column| column.name.clone()).collect();
    LoadSpec {
        target: job.target.clone(),
        origin,
        fingerprint: description.fingerprint.clone(),
        columns: description.columns.clone(),
        key: description.key.as_ref().map_or(Vec::new(), |key| key.columns.clone()),
        watermark: description
            .watermark
            .clone()
            .filter(|name| description.columns.iter().any(|column| column.name == *name)),
        method,
        may_discard: false,
        resume_as: None,
        row_bytes: 0,
        is_small: false,
        goes_together: options.together,
        primary_key: description.primary_key.clone(),
        indexes: policy::plan_indexes(options, &job.source, &job.target, &names, &description.indexes),
        constraints: options.constraints,
        analyze: options.analyze,
        unlogged: options.unlogged,
        layout: options.layout.clone(),
        files: options.files.clone(),
        loader: options.loader.clone(),
        max_rejects: options.max_rejects,
        keep_staging: options.keep_staging,
        truncation: None,
    }
}

/// A commit that removes nothing, still without the source's mark. `last` is the record of a table that stays.
pub(super) fn commit(
    description: &Description,
    options: &CopyOptions,
    last: Option<&Loaded>,
    target_rows: u64,
) -> Commit {
    let is_dropped = |old: &Column| description.columns.iter().all(|column| column.name != old.name);
    let mark = Mark {
        source: None,
        key: description.key.as_ref().map_or(Vec::new(), |key| key.columns.clone()),
        keeps_rows: options.keeps_rows(),
        appended: options.mode == LoadMode::Append,
        has_old_columns: last.is_some_and(|last| last.mark.has_old_columns || last.columns.iter().any(is_dropped)),
        selection: options.selection(),
        rejected: Vec::new(),
        pace: last.and_then(|last| last.mark.pace),
        tally: last
            .map_or(Tally { since: jiff::Timestamp::now().as_microsecond(), changed: 0 }, |last| last.mark.tally),
    };
    let foreign_rows = last.filter(|_| options.keeps_rows()).map_or(0, |last| target_rows.saturating_sub(last.rows));
    Commit { mark, removal: Removal::Nothing, expected_rows: None, foreign_rows }
}
