//! What the runs have done, for Prometheus.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use jiff::Timestamp;

use super::runner::PlanState;
use crate::model::{RunReport, TaskStatus};

#[derive(Default)]
pub struct Figures {
    tables: BTreeMap<String, TableFigures>,
    /// The tables that each task last copied.
    copied: BTreeMap<String, Vec<String>>,
}

#[derive(Default)]
struct TableFigures {
    rows_written: u64,
    read_rate: u64,
    write_rate: u64,
    /// The start of the last run that loaded it, or whose heuristic found no need to.
    fresh_at: Timestamp,
}

impl Figures {
    /// Rows count only for a run that this server made.
    pub fn add(&mut self, run: &RunReport, is_own: bool) {
        let is_new = |task: &&crate::TaskReport| task.started_at.is_some_and(|at| !is_own || at >= run.started_at);
        for task in run.tasks.iter().filter(|task| task.status == TaskStatus::Completed).filter(is_new) {
            let name = |table: &serde_json::Value| table["target"].as_str().unwrap_or_default().to_owned();
            for table in &task.tables {
                let (figures, number) = (self.tables.entry(name(table)).or_default(), |key: &str| table[key].as_u64());
                let rows = number("rows_written").unwrap_or(0);
                figures.rows_written += if is_own { rows } else { 0 };
                if rows > 0 {
                    figures.read_rate = number("read_rows_per_s").unwrap_or(0);
                    figures.write_rate = number("write_rows_per_s").unwrap_or(0);
                }
            }
            if task.skipped || !task.tables.is_empty() {
                let copied = self.copied.entry(task.name.clone()).or_default();
                if !task.skipped {
                    *copied = task.tables.iter().map(name).collect();
                }
                for table in copied {
                    self.tables.entry(table.clone()).or_default().fresh_at = run.started_at;
                }
            }
        }
    }

    /// In Prometheus's text format.
    pub fn text(&self, plans: &BTreeMap<String, PlanState>) -> String {
        let (mut text, now) = (Exposition::default(), Timestamp::now());
        let count = |is: fn(&PlanState) -> bool| plans.values().filter(|plan| is(plan)).count();
        let states = [
            ("running", count(|plan| plan.is_running)),
            ("queued", count(|plan| plan.queued.is_some())),
            ("failed", count(|plan| plan.failure.is_some())),
            ("stale", count(|plan| plan.is_stale)),
        ];
        text.add("plans", "Plans in each state.", "state", states);
        let each = |figure: fn(&TableFigures) -> u64| self.tables.iter().map(move |(name, own)| (name, figure(own)));
        text.add("rows_written_total", "Rows written since the server started.", "table", each(|t| t.rows_written));
        text.add("read_rows_per_second", "Of the last load that moved rows.", "table", each(|t| t.read_rate));
        text.add("write_rows_per_second", "Of the last load that moved rows.", "table", each(|t| t.write_rate));
        let ages = self.tables.iter().map(|(name, own)| (name, now.duration_since(own.fresh_at).as_secs_f64()));
        text.add("table_age_seconds", "Since the start of the table's last refresh.", "table", ages);
        text.0
    }
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn add(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        all: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP decant_{name} {help}\n# TYPE decant_{name} {kind}");
        for (text, value) in all {
            let text = text.as_ref().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = writeln!(self.0, "decant_{name}{{{label}=\"{text}\"}} {value}");
        }
    }
}
