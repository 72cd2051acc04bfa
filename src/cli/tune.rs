//! `decant tune`, and its curves.

use std::time::Duration;

use decant::{Trial, Tuned};
use indicatif::HumanCount;

use super::args::TuneArgs;
use super::{prepare, print, print_json};

const BAR_WIDTH: u64 = 40;

pub fn main(args: &TuneArgs) -> decant::Result<u8> {
    let (job, store) = prepare(&args.shared, args.options()?)?;
    let tuned = job.tune(&store, Duration::from_secs(args.time.into()))?;
    match args.shared.json {
        true => print_json(&tuned),
        false => print(&(curves(&tuned) + &advice(&tuned))),
    }
    Ok(0)
}

/// For each setting, the best rate at each of its values.
fn curves(tuned: &Tuned) -> String {
    let most = tuned.trials.iter().map(|trial| trial.rows_per_s).max().unwrap_or(0).max(1);
    let curve = |name: &str, part: fn(&Trial) -> usize| {
        let mut trials = tuned.trials.clone();
        trials.sort_by_key(|trial| (part(trial), std::cmp::Reverse(trial.rows_per_s)));
        trials.dedup_by_key(|trial| part(trial));
        let lines = trials.iter().map(|trial| {
            let (bar, rate) =
                ("█".repeat((trial.rows_per_s * BAR_WIDTH / most) as usize), HumanCount(trial.rows_per_s));
            let mark = if part(trial) == part(&tuned.best) { "  <" } else { "" };
            format!(
                "{:>8} {bar:<width$} {:>11} rows/s{mark}\n",
                part(trial),
                rate.to_string(),
                width = BAR_WIDTH as usize
            )
        });
        format!("{name}\n{}\n", lines.collect::<String>())
    };
    curve("Writers", |trial| trial.writers)
        + &curve("Readers", |trial| trial.readers)
        + &curve("Batch size", |trial| trial.batch_size)
}

fn advice(Tuned { rows, default, best, is_complete, .. }: &Tuned) -> String {
    let Trial { readers, writers, batch_size, .. } = best;
    let verdict = match best.rows_per_s as f64 / default.rows_per_s.max(1) as f64 {
        _ if best == default => "No setting is needed. Nothing was clearly faster than these defaults".to_owned(),
        ratio => format!("This was {:.0}% faster than the defaults", 100.0 * (ratio - 1.0)),
    };
    let cut_short = if *is_complete { "" } else { " The time ran out first, so a longer --time may find more." };
    format!(
        "{verdict}, on {} rows.{cut_short}\n\n  --readers {readers} --writers {writers} --batch-size {batch_size}\n\n\
         [executor]\nreaders = {readers}\nwriters = {writers}\nbatch_size = {batch_size}",
        HumanCount(*rows)
    )
}
