//! Reports as text.

use decant::{Error, Latency, ReadPath, Report, Status, TableReport, ThreadReport};
use indicatif::HumanCount;

pub fn error(error: &Error) -> String {
    format!("error: {error}{}", hint(error))
}

fn hint(error: &Error) -> String {
    error.hint().map(|hint| format!("\n  hint: {hint}")).unwrap_or_default()
}

fn heading(table: &TableReport) -> String {
    if table.source == table.target { table.source.clone() } else { format!("{} -> {}", table.source, table.target) }
}

/// How a table ended, with its statistics.
pub fn table(table: &TableReport, store: &str) -> String {
    let unchanged = format!("{} in {store} is unchanged.", table.target);
    match &table.error {
        Some(_) if table.status == Status::Interrupted => return format!("{}: interrupted; {unchanged}", table.source),
        Some(error) => return format!("error: {}: {error}{}\n  {unchanged}", table.source, hint(error)),
        None => {}
    }
    let path = match table.read_path {
        ReadPath::Copy => "COPY".to_owned(),
        ReadPath::Pages => format!(
            "page read ({} pages decoded, {} by COPY)",
            HumanCount(table.pages.decoded),
            HumanCount(table.pages.by_copy)
        ),
    };
    let rows = HumanCount(table.rows_resumed + table.rows_written);
    let mut lines = vec![format!("{}: {rows} rows in {:.2} s by {path}", heading(table), table.seconds)];
    lines.extend(table.reasons.iter().map(|reason| format!("  - {reason}")));
    lines.extend(side("read ", "reader", table.read_rows_per_s, &table.read_batch_ms, &table.readers));
    lines.extend(side("write", "writer", table.write_rows_per_s, &table.write_batch_ms, &table.writers));
    lines.extend(table.bottleneck.iter().map(|bottleneck| format!("  bottleneck: {bottleneck}")));
    lines.join("\n")
}

fn side(verb: &str, noun: &str, rate: u64, latency: &Latency, threads: &[ThreadReport]) -> Vec<String> {
    let Latency { p50, p95, p99, max, .. } = latency;
    let rate = HumanCount(rate).to_string();
    let header =
        format!("  {verb} {rate:>10} rows/s; batch latency p50 {p50:.1} ms, p95 {p95:.1}, p99 {p99:.1}, max {max:.1}");
    let threads = threads.iter().zip(1..).map(|(ThreadReport { rows, run_seconds, idle_seconds, busy_percent, .. }, number)| {
        format!("    {noun} {number}: ran {run_seconds:.2} s, idle {idle_seconds:.2} s, {busy_percent:.0}% busy, {} rows", HumanCount(*rows))
    });
    [header].into_iter().chain(threads).collect()
}

/// A dry run's decisions and SQL.
pub fn plan(report: &Report) -> String {
    let plans = report.tables.iter().filter(|table| table.status == Status::Planned).map(|table| {
        let reasons = table.reasons.iter().map(|reason| format!("\n  - {reason}"));
        heading(table)
            + &reasons
                .chain(table.sql.iter().map(|sql| format!("\n  {};", sql.trim_end_matches(';'))))
                .collect::<String>()
    });
    plans.collect::<Vec<_>>().join("\n\n")
}

pub fn total(report: &Report, dry_run: bool) -> String {
    let count = |status| report.tables.iter().filter(|table| table.status == status).count();
    let others = [(Status::Failed, "failed"), (Status::Interrupted, "interrupted")]
        .into_iter()
        .filter(|(status, _)| count(*status) > 0);
    let others: String = others.map(|(status, word)| format!(", {} {word}", count(status))).collect();
    let tables = |count: usize| format!("{count} table{}", if count == 1 { "" } else { "s" });
    if dry_run {
        return format!("Dry run: {} planned{others}. Nothing was written.", tables(count(Status::Planned)));
    }
    let completed = report.tables.iter().filter(|table| table.status == Status::Completed);
    let rows = HumanCount(completed.map(|table| table.rows_resumed + table.rows_written).sum());
    format!("{} copied{others}: {rows} rows in {:.2} s.", tables(count(Status::Completed)), report.seconds)
}
