//! The one line that says what limited a table, and what to change.

use crate::model::{ReadPath, TableReport, ThreadReport};

/// Below this, start-up costs more than the rows do.
const TOO_SHORT_SECONDS: f64 = 0.2;
/// Sides whose busy percentages are this close count as level.
const LEVEL_POINTS: f64 = 10.0;

/// A thread that never got work, such as a second reader of a view, says nothing about its side.
pub(super) fn busy_percent(threads: &[ThreadReport]) -> f64 {
    let working: Vec<_> = threads.iter().filter(|thread| thread.batches > 0).map(|t| t.busy_percent).collect();
    working.iter().sum::<f64>() / working.len().max(1) as f64
}

/// `reads` is how many separate reads the table was cut into.
pub fn name_bottleneck(table: &TableReport, reads: usize, cores: usize) -> String {
    let (readers, writers) = (table.readers.len(), table.writers.len());
    let (read_busy, write_busy) = (busy_percent(&table.readers), busy_percent(&table.writers));

    if table.writers.iter().all(|writer| writer.run_seconds < TOO_SHORT_SECONDS) {
        return "none; the table is too small for tuning to matter".to_owned();
    }
    let shares = format!("readers {read_busy:.0}% busy, writers {write_busy:.0}%");
    if write_busy > read_busy + LEVEL_POINTS {
        let advice = if writers < cores {
            format!("try --writers {}", (writers * 2).min(cores))
        } else {
            format!("writers fill all {cores} cores, so copy fewer columns or add cores")
        };
        format!("writing ({shares}); {advice}")
    } else if read_busy > write_busy + LEVEL_POINTS {
        let advice = if reads <= 1 {
            "it comes in one read, so speed up its query or copy the tables under it".to_owned()
        } else if readers < cores {
            format!("try --readers {}", (readers * 2).min(cores))
        } else if table.pages.by_copy > table.pages.decoded {
            "most pages were left to COPY, so VACUUM the table or leave out its long values".to_owned()
        } else if table.read_path == ReadPath::Copy {
            format!("use page read (decant setup page-read), or --readers {} if the source has idle cores", readers * 2)
        } else {
            format!("try --readers {} if the source has idle cores", readers * 2)
        };
        format!("reading ({shares}); {advice}")
    } else if readers + writers <= cores {
        format!("both sides ({shares}); try --readers {} --writers {}", readers * 2, writers * 2)
    } else {
        format!("the processor ({shares}); the sides are level, and only more than {cores} cores would help")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busier_side_is_named_with_its_option() {
        let threads = |count, busy_percent| {
            vec![ThreadReport { run_seconds: 5.0, batches: 9, busy_percent, ..Default::default() }; count]
        };
        let line = |readers, writers| name_bottleneck(&TableReport { readers, writers, ..Default::default() }, 50, 8);
        assert_eq!(
            line(threads(2, 30.0), threads(1, 99.0)),
            "writing (readers 30% busy, writers 99%); try --writers 2"
        );
        assert_eq!(
            line(threads(1, 99.0), threads(4, 20.0)),
            "reading (readers 99% busy, writers 20%); try --readers 2"
        );
        assert!(line(threads(8, 90.0), threads(8, 95.0)).starts_with("the processor"));
    }
}
