//! Runs as text.

use decant::{RunReport, RunStatus, TaskReport, TaskStatus};

fn counts(run: &RunReport) -> String {
    let counts: Vec<_> = run.counts().iter().map(|(status, count)| format!("{count} {status}")).collect();
    if counts.is_empty() { "no tasks".to_owned() } else { counts.join(", ") }
}

pub fn start(run: &RunReport) -> String {
    format!("Run {} of plan {}: {} task(s)", run.process_id, run.plan, run.tasks.len())
}

pub fn task(task: &TaskReport) -> String {
    let TaskReport { name, status, reason, seconds, .. } = task;
    match status {
        TaskStatus::Completed | TaskStatus::Failed | TaskStatus::Stopped if task.started_at.is_some() => {
            format!("{name}: {status} in {seconds:.2} s: {reason}")
        }
        _ => format!("{name}: {status}: {reason}"),
    }
}

pub fn outcome(run: &RunReport) -> String {
    let RunReport { process_id, plan, status, seconds, .. } = run;
    match status {
        _ if *process_id == 0 => {
            format!("Dry run of plan {plan}: {} task(s), {status}. Nothing was written.", run.tasks.len())
        }
        RunStatus::Completed => {
            format!("Run {process_id} of plan {plan} completed in {seconds:.2} s: {}.", counts(run))
        }
        _ => format!("Run {process_id} of plan {plan} {status}: {}. decant restart continues it.", counts(run)),
    }
}

pub fn status(run: &RunReport) -> String {
    let time = |at: jiff::Timestamp| at.strftime("%F %T UTC").to_string();
    let width = run.tasks.iter().map(|task| task.name.chars().count()).max().unwrap_or(0);
    let heading = [
        format!("Run {} of plan {}: {}", run.process_id, run.plan, run.status),
        format!("First started: {}", time(run.first_started_at)),
        format!("This attempt:  {} (attempt {})", time(run.started_at), run.attempts),
        format!("Tasks: {}", counts(run)),
        format!("Steps: {} done\n", run.tasks.iter().map(|task| task.steps.len()).sum::<usize>()),
    ];
    let tasks = run
        .tasks
        .iter()
        .map(|task| format!("{:width$}  {:12}  {} step(s)  {}", task.name, task.status, task.steps.len(), task.reason));
    heading.into_iter().chain(tasks).collect::<Vec<_>>().join("\n")
}

pub fn history(runs: &[RunReport]) -> String {
    let width = runs.iter().map(|run| run.plan.chars().count()).fold(4, usize::max);
    let lines = runs.iter().map(|run| {
        let RunReport { process_id, plan, status, seconds, .. } = run;
        let rows: u64 = run.tables().filter_map(|table| table["rows_written"].as_u64()).sum();
        format!(
            "{process_id:<10}  {plan:width$}  {}  {status:9}  {seconds:8.2}  {rows:>11}  {}",
            run.first_started_at.strftime("%F %T"),
            counts(run)
        )
    });
    let heading = format!(
        "{:10}  {:width$}  {:19}  {:9}  {:>8}  {:>11}  Tasks",
        "Process", "Plan", "Started (UTC)", "Status", "Seconds", "Rows"
    );
    [heading].into_iter().chain(lines).collect::<Vec<_>>().join("\n")
}

/// A dry run's order, decisions and SQL.
pub fn plan(run: &RunReport) -> String {
    let tasks = run.tasks.iter().zip(1..).map(|(task, number)| {
        let after = if task.after.is_empty() { String::new() } else { format!(", after {}", task.after.join(", ")) };
        let reasons = [&task.reason].into_iter().chain(&task.reasons).map(|reason| format!("\n  - {reason}"));
        let sql = task.sql.iter().map(|sql| format!("\n  {};", sql.trim().trim_end_matches(';')));
        format!("{number}. {}{after}{}", task.name, reasons.chain(sql).collect::<String>())
    });
    tasks.collect::<Vec<_>>().join("\n\n")
}
