//! Reports as text.

use decant::{DifferenceKind, Report, Status, TableVerification, Verdict};
use indicatif::HumanCount;

fn heading(source: &str, target: &str) -> String {
    if source == target { source.to_owned() } else { format!("{source} -> {target}") }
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
        (Some(error), _) => format!("error: {}: {error:#}", table.source),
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
