//! After the changes are staged: finding the rows that left the source, and those that entered it unseen.

use std::cmp::Ordering;

use super::run::Run;
use super::transfer::next_chunk;
use crate::contract::{
    BadKey, Description, Load, Loaded, RangeCounts, Removal, Source, SourceTable, Subset, Survey, Target,
};
use crate::model::{CopyOptions, Error, ErrorKind, Key, KeyId, KeyRanges, Result, TableReport};

/// What is known before any keys are compared.
pub struct Known<'a> {
    pub key: &'a Key,
    pub survey: Option<&'a Survey>,
    /// Rows enter and leave the selection only by being written.
    pub steady: bool,
    /// The target holds the rows that the source had at the last load, and no others unless it keeps them.
    pub target_intact: bool,
    pub mirrors_deletes: bool,
}

impl<'a> Known<'a> {
    pub fn new(
        key: &'a Key,
        survey: Option<&'a Survey>,
        description: &Description,
        last: &Loaded,
        target_rows: u64,
        options: &CopyOptions,
    ) -> Self {
        let target_intact = match options.keeps_rows() {
            true => target_rows >= last.rows,
            false => target_rows == last.rows && !last.mark.keeps_rows,
        };
        Known { key, survey, steady: description.steady, target_intact, mirrors_deletes: !options.keeps_rows() }
    }
}

pub enum Reconciled {
    Done {
        removal: Removal,
        source_rows: Option<u64>,
    },
    /// It is quicker to read every row, for this reason.
    ReadEverything(&'static str),
    BadKey(Error),
}

impl<S: Source, T: Target> Run<'_, S, T> {
    pub(super) fn reconcile(
        &self,
        table: &impl SourceTable,
        load: &mut impl Load,
        known: &Known,
        report: &mut TableReport,
    ) -> Result<Reconciled> {
        let Known { key, survey, steady, target_intact, mirrors_deletes } = *known;
        if !mirrors_deletes && key.enforced && steady && target_intact {
            return Ok(Reconciled::Done { removal: Removal::Nothing, source_rows: None });
        }
        // If the merge leaves the target with every key of the source, then equal counts mean equal keys.
        let mut complete = survey.filter(|_| steady && target_intact);
        let mut ranges = None;
        if let Some(survey) = complete.filter(|_| key.enforced) {
            let compare = |in_source: &RangeCounts| differing_ranges(in_source, load);
            let counted = survey.ranges.as_ref().map(compare).transpose()?;
            match counted.as_ref().map_or_else(|| load.rows_after_merge(), |(rows, _)| Ok(*rows))?.cmp(&survey.rows) {
                Ordering::Equal => {
                    report.reasons.push("deletes: none, as the row counts agree".to_owned());
                    return Ok(Reconciled::Done { removal: Removal::Nothing, source_rows: Some(survey.rows) });
                }
                Ordering::Greater => {
                    ranges = match (counted, &key.ranged_by) {
                        (None, Some(column)) => compare(&table.count_ranges(column)?)?.1,
                        (counted, _) => counted.and_then(|(_, ranges)| ranges),
                    }
                }
                // A crash of the source can undo a delete that was already mirrored.
                Ordering::Less => complete = None,
            }
        }

        let keys = self.transfer_besides(&table.scan(Subset::Keys(ranges.as_ref()))?, load.collect_keys()?, 0)?;
        let why = match () {
            () if !key.enforced => "the source doesn't enforce the key",
            () if !steady => "rows can start or stop matching without a write",
            () if !target_intact => "the target may not hold the rows of the last load",
            () if survey.is_none() => "a watermark or filter shows no deletes",
            () => "the row counts differ",
        };
        report.reasons.push(format!("keys: {keys} compared, as {why}"));
        if let Some(error) = check_key(key, load)? {
            return Ok(Reconciled::BadKey(error));
        }
        if complete.is_none() {
            let missing = load.missing_keys(KeyId::MOST + 1)?;
            if missing.len() > KeyId::MOST {
                return Ok(Reconciled::ReadEverything("the target lacks too many rows to fetch them by key"));
            }
            if !missing.is_empty() {
                let rows = self.transfer_besides(
                    &table.scan(Subset::WithIds(&missing))?,
                    load,
                    next_chunk(&load.receipts()?),
                )?;
                report.rows_read += rows;
                report.rows_written += rows;
            }
        }
        Ok(match mirrors_deletes {
            true => Reconciled::Done {
                source_rows: if ranges.is_some() { survey.map(|s| s.rows) } else { Some(keys) },
                removal: Removal::Uncollected(ranges),
            },
            false => Reconciled::Done { removal: Removal::Nothing, source_rows: None },
        })
    }
}

/// The error for a key that is repeated or has a NULL, if there is one.
pub(super) fn check_key(key: &Key, load: &impl Load) -> Result<Option<Error>> {
    let problem = if key.enforced { None } else { load.find_bad_key()? };
    Ok(problem.map(|BadKey { values, rows, has_null }| {
        let problem = if has_null { "holds a NULL".to_owned() } else { format!("is in {rows} rows of the source") };
        Error::new(ErrorKind::Value, format!("the key ({}) = ({values}) {problem}", key.columns.join(", ")))
            .with_hint("name columns that are unique and never NULL with --key")
    }))
}

/// The target's rows after the merge, and the ranges in which it has more than the source. `None` if there are so
/// many that comparing all keys is as quick.
fn differing_ranges(in_source: &RangeCounts, load: &impl Load) -> Result<(u64, Option<KeyRanges>)> {
    let RangeCounts { column, shift, rows: source_rows } = in_source;
    let in_target = load.count_ranges(in_source)?;
    let differing = in_target.iter().filter(|&(range, rows)| source_rows.get(range) != Some(rows));
    let (mut ranges, rows): (Vec<i64>, Vec<u64>) = differing.unzip();
    ranges.sort_unstable();
    let total = in_target.values().sum();
    Ok((
        total,
        (rows.iter().sum::<u64>() <= total / 4).then(|| KeyRanges { column: column.clone(), shift: *shift, ranges }),
    ))
}
