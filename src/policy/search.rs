//! The search of `decant tune`: writers first, then readers, then the batch size, each for as long as more pays.

use crate::model::{Result, Trial};

const COUNTS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
const BATCH_SIZES: [usize; 4] = [2048, 8192, 32_768, 131_072];
/// A smaller gain is taken for chance.
const CLEAR_GAIN: f64 = 1.04;

/// Readers, writers and batch size.
pub type Setting = [usize; 3];

pub fn setting_of(trial: &Trial) -> Setting {
    [trial.readers, trial.writers, trial.batch_size]
}

fn beats(trial: &Trial, other: &Trial) -> bool {
    trial.rows_per_s as f64 > CLEAR_GAIN * other.rows_per_s as f64
}

pub struct Search<F> {
    /// The first is decant's own choice.
    pub trials: Vec<Trial>,
    /// `None` once there is no time for another.
    pub load: F,
}

impl<F: FnMut(Setting) -> Result<Option<Trial>>> Search<F> {
    /// Returns whether it got to its end.
    pub fn run(&mut self) -> Result<bool> {
        let Trial { readers, writers, read_rows_per_s, write_rows_per_s, .. } = self.trials[0];
        // So many writers would just keep up with the readers.
        let balanced = (writers as u64 * read_rows_per_s).div_ceil(write_rows_per_s.max(1)) as usize;
        let mut is_complete = self.climb(1, &COUNTS, balanced.min(2 * writers).max(writers))?
            && self.climb(0, &COUNTS, readers)?
            && self.climb(2, &BATCH_SIZES, usize::MAX)?;
        // Chance only ever slows a load, so the best of a few is the fairest.
        for _ in 0..2 {
            for setting in [setting_of(&self.trials[0]), setting_of(&self.best())] {
                is_complete = is_complete && self.measure(setting)?.is_some();
            }
        }
        Ok(is_complete)
    }

    /// The first that no other clearly beats.
    pub fn best(&self) -> Trial {
        *self.trials.iter().find(|trial| !self.trials.iter().any(|other| beats(other, trial))).expect("one is fastest")
    }

    /// Raises one part of the best setting through `values`, until one beyond `expected` gains nothing.
    fn climb(&mut self, part: usize, values: &[usize], expected: usize) -> Result<bool> {
        let (mut setting, mut before) = (setting_of(&self.best()), None);
        for &value in values {
            setting[part] = value;
            let known = self.trials.iter().find(|trial| setting_of(trial) == setting).copied();
            let Some(trial) = known.map_or_else(|| self.measure(setting), |trial| Ok(Some(trial)))? else {
                return Ok(false);
            };
            if value > expected && before.replace(trial).is_some_and(|before| !beats(&trial, &before)) {
                break;
            }
            before = Some(trial);
        }
        Ok(true)
    }

    fn measure(&mut self, setting: Setting) -> Result<Option<Trial>> {
        let Some(trial) = (self.load)(setting)? else { return Ok(None) };
        match self.trials.iter_mut().find(|known| setting_of(known) == setting) {
            Some(known) if known.rows_per_s < trial.rows_per_s => *known = trial,
            Some(_) => {}
            None => self.trials.push(trial),
        }
        Ok(Some(trial))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reader gives 600 rows a second, and each of the first six writers takes 100.
    fn trial([readers, writers, batch_size]: Setting) -> Trial {
        let (read_rows_per_s, write_rows_per_s) = (600 * readers as u64, 100 * writers.min(6) as u64);
        Trial {
            readers,
            writers,
            batch_size,
            rows_per_s: read_rows_per_s.min(write_rows_per_s),
            read_rows_per_s,
            write_rows_per_s,
        }
    }

    #[test]
    fn it_stops_where_more_writers_stop_paying_or_when_the_time_is_up() {
        let mut search = Search { trials: vec![trial([2, 2, 8192])], load: |setting| Ok(Some(trial(setting))) };
        assert!(search.run().unwrap());
        assert_eq!(setting_of(&search.best()), [2, 6, 8192]);
        assert_eq!(search.trials.iter().map(|trial| trial.writers).max(), Some(8));

        let mut search = Search { trials: vec![trial([2, 2, 8192])], load: |_| Ok(None) };
        assert!(!search.run().unwrap() && search.best() == search.trials[0]);
    }
}
