//! Publishing some loads in one transaction, in the quickest manner that works.

use tokio_postgres::error::SqlState;

use super::definition::Definition;
use super::error::has_state;
use super::load::PgLoad;
use super::narrow::is_about_data;
use super::sessions::is_busy;
use super::transaction::{Manner, Member, Outcome, write_all};
use crate::contract::{Applied, Commit};
use crate::model::{ErrorKind, Result};

pub fn publish(loads: &[(&PgLoad, &Commit)]) -> Result<Vec<Applied>> {
    let order = parents_first(&loads.iter().map(|(load, _)| load.design.old()).collect::<Vec<_>>());
    let members: Vec<_> = order.iter().map(|&index| Member { load: loads[index].0, commit: loads[index].1 }).collect();
    let mut notes = vec![Vec::new(); members.len()];
    let outcomes = try_manners(&members, &mut notes).map_err(|mut error| {
        for (member, _) in members
            .iter()
            .zip(&notes)
            .filter(|(member, notes)| !notes.is_empty() || !member.load.spec.indexes.by_action.is_empty())
        {
            if let Err(also) = member.load.put_back() {
                error = error.with_hint(format!(
                    "some indexes or constraints are saved for the next run to put back, as {also}"
                ));
            }
        }
        error
    })?;
    let mut applied = vec![Applied::default(); loads.len()];
    for ((index, outcome), notes) in order.into_iter().zip(outcomes).zip(notes) {
        *loads[index].0.remaining.lock() = outcome.remaining;
        applied[index] = Applied { reasons: [notes, outcome.applied.reasons.clone()].concat(), ..outcome.applied };
    }
    Ok(applied)
}

/// `notes` gets, for each member, what was set aside.
fn try_manners(members: &[Member], notes: &mut [Vec<String>]) -> Result<Vec<Outcome>> {
    let (mut manner, mut why_not) = first_manner(members)?;
    loop {
        for (place, Member { load, .. }) in members.iter().enumerate() {
            load.check_claim()?;
            if manner != Manner::Swap || load.staging.candidate.is_none() {
                let later: Vec<_> =
                    members[place + 1..].iter().filter_map(|member| Some(member.load.design.old()?.oid)).collect();
                load.adjust()?;
                notes[place].extend(load.set_aside(&later, manner)?);
                notes[place].dedup();
            }
        }
        let error = match members[0]
            .load
            .target
            .sessions
            .transaction(|session| write_all(session, members, manner, &why_not))
        {
            Ok(outcomes) => return Ok(outcomes),
            Err(error) => error,
        };
        manner = match manner {
            Manner::Swap | Manner::Fill if has_state(&error, &SqlState::UNIQUE_VIOLATION) => Manner::Exchange,
            Manner::Swap | Manner::Fill | Manner::Exchange if is_about_data(&error) => Manner::RowByRow,
            Manner::Swap if is_busy(&error) || error.kind() == ErrorKind::Database => Manner::Fill,
            _ => return Err(error),
        };
        if why_not.is_empty() {
            why_not = if is_about_data(&error) { "some rows don't fit it".to_owned() } else { error.to_string() };
        }
    }
}

/// With the reason, if a table that was to be swapped isn't.
fn first_manner(members: &[Member]) -> Result<(Manner, String)> {
    let candidates: Vec<_> =
        members.iter().map(|member| member.load).filter(|load| load.staging.candidate.is_some()).collect();
    let not = |manner, why: &str| Ok((manner, why.to_owned()));
    if candidates.iter().any(|load| load.candidate.lock().has_bad_rows) {
        return not(Manner::RowByRow, "some rows don't fit it");
    }
    if candidates.is_empty() {
        return not(Manner::Fill, "");
    }
    for load in candidates {
        if !load.outwait_older_snapshots()? {
            return not(Manner::Fill, "a reader's snapshot is older than the staged rows");
        }
    }
    Ok((Manner::Swap, String::new()))
}

/// Positions in `tables`, each after those that it refers to, as far as cycles allow.
fn parents_first(tables: &[Option<&Definition>]) -> Vec<usize> {
    let refers = |child: usize, parent: usize| {
        let pair = tables[child].zip(tables[parent]).filter(|_| child != parent);
        pair.is_some_and(|(child, parent)| parent.referrers.iter().any(|referrer| referrer.oid == child.oid))
    };
    let (mut left, mut order) = ((0..tables.len()).collect::<Vec<_>>(), Vec::new());
    while !left.is_empty() {
        let is_free = |&child: &usize| !left.iter().any(|&parent| refers(child, parent));
        let is_referred_to = |&parent: &usize| left.iter().any(|&child| refers(child, parent));
        order.push(
            left.remove(left.iter().position(is_free).or_else(|| left.iter().position(is_referred_to)).unwrap_or(0)),
        );
    }
    order
}
