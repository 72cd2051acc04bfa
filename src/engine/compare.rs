//! Finding the rows that differ between two sides, from digests alone.
//!
//! Sums over buckets of keys show where to look. The rows of those buckets then stream past each other in the order
//! of their keys' ids, so memory doesn't grow with the table.

use std::iter::Peekable;

use crossbeam_channel::Sender;

use crate::contract::{Comparison, Digests, RowDigest};
use crate::model::{Difference, DifferenceKind, Error, KeyId, Reject, Result, TableVerification, side_by_side};

const DIFFERENCES_NAMED: usize = 100;
const DIGESTS_IN_FLIGHT: usize = 4096;

/// One key whose rows differ.
#[derive(Debug, Clone, Copy)]
pub struct Mismatch {
    pub id: KeyId,
    pub kind: DifferenceKind,
    pub source_rows: u64,
    pub target_rows: u64,
}

/// Counts and names the differences in `report`, and returns up to one more than [`KeyId::MOST`] of them.
///
/// With `allow_extra`, keys that only the target has don't count, nor do further copies of a row with no key.
pub fn compare(
    source: &impl Digests,
    target: &impl Digests,
    comparison: &Comparison,
    allow_extra: bool,
    report: &mut TableVerification,
) -> Result<Vec<Mismatch>> {
    let (in_source, in_target) = side_by_side(|| source.buckets(), || target.buckets())?;
    [report.source_rows, report.target_rows] =
        [&in_source, &in_target].map(|side| side.values().map(|bucket| bucket.rows).sum());
    let mut buckets: Vec<_> = in_source
        .keys()
        .chain(in_target.keys())
        .filter(|&name| in_source.get(name) != in_target.get(name))
        .cloned()
        .collect();
    buckets.sort_unstable();
    buckets.dedup();
    if buckets.is_empty() {
        return Ok(Vec::new());
    }

    let mut mismatches = Vec::new();
    let (to_merge, from_source) = crossbeam_channel::bounded(DIGESTS_IN_FLIGHT);
    let (to_merge_too, from_target) = crossbeam_channel::bounded(DIGESTS_IN_FLIGHT);
    let send = |channel: &Sender<RowDigest>, digest| {
        channel.send(digest).map_err(|_| Error::database("the comparison stopped"))
    };
    let stream_both = || {
        let buckets = &buckets;
        side_by_side(
            move || source.rows(buckets, &mut |digest| send(&to_merge, digest)),
            move || target.rows(buckets, &mut |digest| send(&to_merge_too, digest)),
        )
    };
    side_by_side(stream_both, || {
        let (mut ours, mut theirs) = (from_source.into_iter().peekable(), from_target.into_iter().peekable());
        while let Some(id) = [ours.peek(), theirs.peek()].into_iter().flatten().map(|digest| digest.id).min() {
            let Tally { same, missing, extra } = tally(id, &mut ours, &mut theirs);
            let changed = missing.min(extra);
            let is_kept = allow_extra && (same + missing == 0 || comparison.key.len() == comparison.columns.len());
            let (only_source, only_target) = (missing - changed, if is_kept { 0 } else { extra - changed });
            report.rows_changed += changed;
            report.rows_missing += only_source;
            report.rows_extra += only_target;
            let kinds = [
                (changed, DifferenceKind::Changed),
                (only_source, DifferenceKind::Missing),
                (only_target, DifferenceKind::Extra),
            ];
            if let Some((_, kind)) = kinds.into_iter().find(|(rows, _)| *rows > 0 && mismatches.len() <= KeyId::MOST) {
                mismatches.push(Mismatch { id, kind, source_rows: same + missing, target_rows: same + extra });
            }
        }
        Ok(())
    })?;
    report.differences = describe(source, target, comparison, &mismatches[..mismatches.len().min(DIFFERENCES_NAMED)])?;
    Ok(mismatches)
}

#[derive(Default)]
struct Tally {
    same: u64,
    missing: u64,
    extra: u64,
}

/// Takes the rows with this key from both sides, and pairs off the equal ones.
fn tally<I: Iterator<Item = RowDigest>>(id: KeyId, source: &mut Peekable<I>, target: &mut Peekable<I>) -> Tally {
    let mut tally = Tally::default();
    loop {
        let [ours, theirs] =
            [&mut *source, &mut *target].map(|side| side.peek().filter(|digest| digest.id == id).copied());
        let Some(first) = ours.into_iter().chain(theirs).min() else { return tally };
        match (source.next_if_eq(&first), target.next_if_eq(&first)) {
            (Some(_), Some(_)) => tally.same += 1,
            (Some(_), None) => tally.missing += 1,
            _ => tally.extra += 1,
        }
    }
}

fn describe(
    source: &impl Digests,
    target: &impl Digests,
    comparison: &Comparison,
    mismatches: &[Mismatch],
) -> Result<Vec<Difference>> {
    if mismatches.is_empty() {
        return Ok(Vec::new());
    }
    let ids: Vec<_> = mismatches.iter().map(|mismatch| mismatch.id).collect();
    let (in_source, in_target) = side_by_side(|| source.details(&ids), || target.details(&ids))?;
    let describe_one = |&Mismatch { id, kind, .. }: &Mismatch| {
        let [ours, theirs] = [&in_source, &in_target].map(|side| side.get(&id.to_string()));

        let values = ours.zip(theirs).into_iter().flat_map(|(ours, theirs)| ours.values.iter().zip(&theirs.values));
        let columns = comparison.columns.iter().zip(values).filter(|(_, (ours, theirs))| ours != theirs);
        Some(Difference {
            kind,
            key: Reject::key_text(&comparison.key, &ours.or(theirs)?.key),
            columns: columns.map(|(column, _)| column.name.clone()).collect(),
        })
    };
    let mut differences: Vec<_> = mismatches.iter().filter_map(describe_one).collect();
    // Shorter first puts whole numbers in order.
    differences.sort_by(|a, b| (a.key.len(), &a.key).cmp(&(b.key.len(), &b.key)));
    Ok(differences)
}
