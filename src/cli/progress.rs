//! Events on standard error: progress bars on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use decant::{Event, Status};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::say;

const LINE_INTERVAL: Duration = Duration::from_secs(5);
const BAR: &str = "{prefix:24!} [{bar:30}] {human_pos} of about {human_len} rows, {elapsed}";
const SPINNER: &str = "{prefix:24!} {spinner} {human_pos} rows, {elapsed}";

pub struct Console {
    store: String,
    bars: MultiProgress,
    loading: Mutex<HashMap<String, Loading>>,
}

struct Loading {
    bar: ProgressBar,
    last_line: Instant,
}

impl Console {
    pub fn new(store: String) -> Console {
        Console { store, bars: MultiProgress::new(), loading: Mutex::default() }
    }

    pub fn show(&self, event: Event<'_>) {
        match event {
            Event::Notice(text) => self.line(text),
            Event::Started { table, estimated_rows } => self.start(table, estimated_rows),
            Event::Progress { table, rows } => self.advance(table, rows),
            Event::Finished(table) => {
                self.remove(&table.target);
                if table.status != Status::Planned {
                    self.line(&table.summary(&self.store));
                }
            }
            _ => {}
        }
    }

    /// In a plan, a task's own line says how it ended, and its log has the statistics.
    pub fn show_in_task(&self, task: &str, event: Event<'_>) {
        match event {
            Event::Notice(text) => self.line(&format!("{task}: {text}")),
            Event::Finished(table) => self.remove(&table.target),
            Event::Started { .. } if self.bars.is_hidden() => {}
            event => self.show(event),
        }
    }

    fn start(&self, table: &str, estimated_rows: Option<u64>) {
        self.remove(table);
        let style = ProgressStyle::with_template(if estimated_rows.is_some() { BAR } else { SPINNER })
            .expect("a valid template");
        let bar = self.bars.add(estimated_rows.map_or_else(ProgressBar::no_length, ProgressBar::new));
        let bar = bar.with_style(style.progress_chars("=> ")).with_prefix(table.to_owned());
        if self.bars.is_hidden() {
            let size = estimated_rows.map(|rows| format!(" about {} rows", HumanCount(rows)));
            say(&format!("{table}: loading{}", size.unwrap_or_default()));
        } else {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        self.loading.lock().insert(table.to_owned(), Loading { bar, last_line: Instant::now() });
    }

    fn advance(&self, table: &str, rows: u64) {
        let mut loading = self.loading.lock();
        let Some(Loading { bar, last_line }) = loading.get_mut(table) else { return };
        bar.set_position(rows);
        if self.bars.is_hidden() && last_line.elapsed() >= LINE_INTERVAL {
            *last_line = Instant::now();
            say(&format!("{table}: {} rows so far", HumanCount(rows)));
        }
    }

    fn remove(&self, table: &str) {
        if let Some(Loading { bar, .. }) = self.loading.lock().remove(table) {
            bar.finish_and_clear();
            self.bars.remove(&bar);
        }
    }

    pub fn line(&self, text: &str) {
        self.bars.suspend(|| say(text));
    }
}
