//! Comparing one table with its source, and mending the rows that differ.

use std::time::Instant;

use super::approach::check_kept_rows_can_be_recognised;
use super::compare::{Mismatch, compare};
use super::guard;
use super::publish::publish;
use super::reconcile::check_key;
use super::run::{Run, TableJob};
use super::stage::{Ready, Staged, commit, load_spec, stage_for};
use crate::contract::{Commit, Comparison, Inspection, Measure, Method, Removal, Source, SourceTable, Subset, Target};
use crate::model::{
    CopyOptions, Deletes, Error, KeyId, LoadMode, ReadMode, Result, TableReport, TableVerification, Verdict,
};

/// Compares the rows and columns that the table was last copied with, unless the options say otherwise.
pub fn verify_table<S: Source, T: Target>(run: &Run<S, T>, job: &TableJob, repair: bool) -> TableVerification {
    let started = Instant::now();
    let blank =
        TableVerification { source: job.source.to_string(), target: job.target.to_string(), ..Default::default() };
    let mut report = blank.clone();
    let outcome = run.persist(job, |measure| {
        report = blank.clone();
        let inspection = run.target.inspect(&job.target)?;
        let last = run.last_load(job, &inspection).map(|last| &last.mark);
        let selected = last.map_or_else(|| run.options.clone(), |last| run.options.or_selection(&last.selection));
        let deletes = if last.is_some_and(|last| last.keeps_rows) { Deletes::Keep } else { selected.deletes };
        // A fault in the page decoder must not be able to hide, or to come back in a repair.
        let options = CopyOptions { read: ReadMode::Copy, mode: LoadMode::Auto, deletes, dry_run: false, ..selected };
        if repair && last.is_some_and(|last| !last.selection.has_same_rows_and_columns(&options.selection())) {
            return Err(Error::refused("the table was copied with other rows or columns than these options select")
                .with_hint(
                    "leave out --where, --columns, --exclude and --cast to repair it, or copy it again with them",
                ));
        }
        verify(&Run { options: &options, ..*run }, job, &inspection, measure, repair, &mut report)
    });
    match outcome {
        Ok(verdict) => report.status = verdict,
        Err(error) => report.fail(error),
    }
    report.seconds = started.elapsed().as_secs_f64();
    report
}

fn verify<S: Source, T: Target>(
    run: &Run<S, T>,
    job: &TableJob,
    inspection: &Inspection,
    measure: Measure,
    repair: bool,
    report: &mut TableVerification,
) -> Result<Verdict> {
    let table = run.open_table(job, inspection, measure)?;
    report.reasons.extend(run.options.filter.iter().map(|filter| format!("rows: those where {filter}")));
    report.reasons.extend(
        run.options.keeps_rows().then(|| "rows that only the target has are allowed, as deletes are kept".to_owned()),
    );
    let mismatches = find_mismatches(run, job, &table, report)?;
    if mismatches.as_ref().is_some_and(Vec::is_empty) {
        return Ok(Verdict::Equal);
    }
    if !repair {
        return Ok(Verdict::Different);
    }

    guard::check_not_the_source(&job.target, inspection, &run.source.location(&job.source))?;
    let last = run.last_load(job, inspection);
    if let Some(last) = last.filter(|_| run.options.keeps_rows()) {
        check_kept_rows_can_be_recognised(table.description(), last)?;
    }
    if let Some(mut existing) = inspection.existing.clone() {
        // Rows too many are what a repair is asked to remove.
        existing.loaded.iter_mut().for_each(|loaded| loaded.rows = existing.rows);
        guard::check_ownership(&job.target, &existing, &run.source.origin(&job.source), run.options)?;
    }
    let source_rows = (mismatches.is_some() && !run.options.keeps_rows()).then_some(report.source_rows);
    guard::check_not_emptied(source_rows, inspection.existing.as_ref(), run.options)?;
    let same_types = last.is_none_or(|last| {
        last.columns.iter().map(|c| (&c.name, &c.ty)).eq(table.description().columns.iter().map(|c| (&c.name, &c.ty)))
    });
    let replacing = CopyOptions { truncate: true, ..run.options.clone() };
    let staged = match mismatches.filter(|mismatches| mismatches.len() <= KeyId::MOST && same_types) {
        Some(mismatches) => {
            let commit = Commit {
                expected_rows: source_rows,
                ..commit(table.description(), run.options, last, report.target_rows)
            };
            stage_rows(run, job, &table, &mismatches, commit)?
        }
        None => {
            report.reasons.push("repair: every row is read, as the columns or too many rows differ".to_owned());
            stage_for(&Run { options: &replacing, ..*run }, job, Some("it is being repaired"))
        }
    };
    for loaded in publish(run, vec![(run.options, staged)])? {
        report.rows_written = loaded.rows_written;
        loaded.error.map_or(Ok(()), Err)?;
    }

    let mut again = TableVerification::default();
    if find_mismatches(run, job, &table, &mut again)?.is_some_and(|left| left.is_empty()) {
        return Ok(Verdict::Repaired);
    }
    report
        .reasons
        .push(format!("repair: {} row(s) still differ", again.rows_changed + again.rows_missing + again.rows_extra));
    Ok(Verdict::Different)
}

/// `None` if the tables differ in a way that leaves no rows to compare.
fn find_mismatches<S: Source, T: Target>(
    run: &Run<S, T>,
    job: &TableJob,
    table: &impl SourceTable,
    report: &mut TableVerification,
) -> Result<Option<Vec<Mismatch>>> {
    let description = table.description();
    let all_columns = || description.columns.iter().map(|column| column.name.clone()).collect();
    let comparison = Comparison {
        columns: description.columns.clone(),
        key: description.key.as_ref().map_or_else(all_columns, |key| key.columns.clone()),
        bucket_digits: if description.rows.is_some_and(|rows| rows > 50_000_000) { 4 } else { 3 },
    };
    let mismatches = match run.target.digests(&job.target, &comparison)? {
        Ok(target) => compare(&table.digests(&comparison), &target, &comparison, run.options.keeps_rows(), report)?,
        Err(difference) => {
            report.reasons.push(difference);
            return Ok(None);
        }
    };
    table.confirm().map(|()| Some(mismatches))
}

fn stage_rows<'a, S: Source, T: Target>(
    run: &Run<'a, S, T>,
    job: &TableJob,
    table: &impl SourceTable,
    mismatches: &[Mismatch],
    mut commit: Commit,
) -> Result<Staged<T::Load<'a>>> {
    let description = table.description();
    // Where a key names one row, that row is updated and keeps the values of columns that only the target has.
    let updates = description.key.as_ref().is_some_and(|key| key.enforced);
    let ids =
        |wanted: &dyn Fn(&Mismatch) -> bool| mismatches.iter().filter(|m| wanted(m)).map(|m| m.id).collect::<Vec<_>>();
    let to_read = ids(&|mismatch| mismatch.source_rows > 0);
    let to_remove = ids(&|mismatch| {
        mismatch.target_rows > 0 && !(updates && (mismatch.source_rows, mismatch.target_rows) == (1, 1))
    });

    let method = if updates { Method::Upsert { skip_equal: false } } else { Method::InsertAll };
    let spec = load_spec(job, run.source.origin(&job.source), description, method, run.options);
    run.target.plan(&spec)?;
    let load = run.target.open(&spec)?;
    let rows_written =
        if to_read.is_empty() { 0 } else { run.transfer_besides(&table.scan(Subset::WithIds(&to_read))?, &load, 0)? };
    // Where rows are kept, removing all that share a repeated key could take kept ones too.
    if let Some(key) = description.key.as_ref().filter(|_| run.options.keeps_rows()) {
        check_key(key, &load)?.map_or(Ok(()), Err)?;
    }
    table.confirm()?;
    commit.removal = Removal::WithIds(to_remove);
    // The table now equals the source, so changes can be found from here on, by a key that is known to be unique.
    if updates {
        commit.mark.source = table.mark()?;
    }
    Ok(Staged {
        report: TableReport { rows_written, ..Default::default() },
        ready: Some(Ready { load, commit, actions: Default::default() }),
    })
}
