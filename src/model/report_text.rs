//! A table's report in words, for terminals and logs.

use indicatif::HumanCount;

use super::{Latency, Mode, ReadPath, Status, Step, TableReport, ThreadReport};

impl TableReport {
    /// How the table ended, with its decisions and statistics, in several lines. `store` names the target.
    pub fn summary(&self, store: &str) -> String {
        describe(self, store)
    }
}

fn heading(source: &str, target: &str) -> String {
    if source == target { source.to_owned() } else { format!("{source} -> {target}") }
}

fn describe(table: &TableReport, store: &str) -> String {
    let state =
        if table.has_done(Step::Publish) { "has the new rows, and the next run does the rest" } else { "is unchanged" };
    let unchanged = format!("{} in {store} {state}.", table.target);
    match &table.error {
        Some(_) if table.status == Status::Interrupted => return format!("{}: interrupted; {unchanged}", table.source),
        Some(error) => return format!("error: {}: {error:#}\n  {unchanged}", table.source),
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
    let [rows, resumed, inserted, updated, deleted] = [
        table.rows_resumed + table.rows_written,
        table.rows_resumed,
        table.rows_inserted,
        table.rows_updated,
        table.rows_deleted,
    ]
    .map(HumanCount);
    let resumed = if table.rows_resumed > 0 {
        format!(", {resumed} of them kept from an earlier attempt")
    } else {
        String::new()
    };
    let merged = if table.mode == Mode::Full {
        String::new()
    } else {
        format!("; {inserted} inserted, {updated} updated, {deleted} deleted")
    };
    let mut lines = vec![format!(
        "{}: {rows} rows in {:.2} s by {path}{resumed}{merged}",
        heading(&table.source, &table.target),
        table.seconds
    )];
    lines.extend(
        table
            .reject_file
            .iter()
            .map(|file| format!("  {} row(s) rejected: see {}", HumanCount(table.rows_rejected), file.display())),
    );
    lines.extend(table.reasons.iter().map(|reason| format!("  - {reason}")));
    let steps: Vec<_> = table.steps.iter().map(|done| format!("{} {:.2} s", done.step, done.seconds)).collect();
    lines.extend((!steps.is_empty()).then(|| format!("  steps: {}", steps.join(", "))));
    if table.rows_read == 0 {
        return lines.join("\n");
    }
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
    let threads = threads.iter().zip(1..).map(|(thread, number)| {
        let (ran, idle, busy) = (thread.run_seconds, thread.idle_seconds, thread.busy_percent);
        format!(
            "    {noun} {number}: ran {ran:.2} s, idle {idle:.2} s, {busy:.0}% busy, {} \
            rows",
            HumanCount(thread.rows)
        )
    });
    [header].into_iter().chain(threads).collect()
}
