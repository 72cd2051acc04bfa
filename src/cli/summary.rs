//! Reports as text.

use decant::{
    DifferenceKind, Error, Latency, Mode, ReadPath, Report, Status, Step, TableReport, TableVerification, ThreadReport,
    Verdict,
};
use indicatif::HumanCount;

pub fn error(error: &Error) -> String {
    format!("error: {error}{}", hint(error))
}

fn hint(error: &Error) -> String {
    error.hint().map(|hint| format!("\n  hint: {hint}")).unwrap_or_default()
}

fn heading(source: &str, target: &str) -> String {
    if source == target { source.to_owned() } else { format!("{source} -> {target}") }
}

/// How a table ended, with its statistics.
pub fn table(table: &TableReport, store: &str) -> String {
    let state =
        if table.has_done(Step::Publish) { "has the new rows, and the next run does the rest" } else { "is unchanged" };
    let unchanged = format!("{} in {store} {state}.", table.target);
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
    lines.push(format!("  steps: {}", steps.join(", ")));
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

/// A dry run's decisions and SQL.
pub fn plan(report: &Report) -> String {
    let plans = report.tables.iter().filter(|table| table.status == Status::Planned).map(|table| {
        let reasons = table.reasons.iter().map(|reason| format!("\n  - {reason}"));
        heading(&table.source, &table.target)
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

pub fn verification(table: &TableVerification) -> String {
    let name = heading(&table.source, &table.target);
    let [rows, changed, missing, extra] =
        [table.source_rows, table.rows_changed, table.rows_missing, table.rows_extra].map(HumanCount);
    let differing = table.rows_changed + table.rows_missing + table.rows_extra;
    let counts = if differing == 0 {
        String::new()
    } else {
        format!(": {changed} changed, {missing} missing and {extra} extra row(s)")
    };
    let mut lines = vec![match (&table.error, table.status) {
        (Some(error), _) => format!("error: {}: {error}{}", table.source, hint(error)),
        (_, Verdict::Equal) => format!("{name}: all {rows} rows are equal ({:.2} s)", table.seconds),
        (_, Verdict::Repaired) => format!("{name}: repaired{counts}"),
        _ => format!("{name}: different{counts}"),
    }];
    lines.extend(table.reasons.iter().map(|reason| format!("  - {reason}")));
    lines.extend(table.differences.iter().map(|difference| {
        // A value may hold a terminal's control characters.
        let key = difference.key.replace(char::is_control, " ");
        match difference.kind {
            DifferenceKind::Changed => format!("  {key}: differs in {}", difference.columns.join(", ")),
            DifferenceKind::Missing => format!("  {key}: missing from the target"),
            DifferenceKind::Extra => format!("  {key}: extra in the target"),
        }
    }));
    let unnamed = differing.saturating_sub(table.differences.len() as u64);
    lines.extend((unnamed > 0).then(|| format!("  and {} more", HumanCount(unnamed))));
    lines.join("\n")
}
