//! Counting what changed since a task's last success, and what its rules make of that.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::running::Running;
use super::task::{parse_table, split_connection, table_key};
use crate::config::{LoadType, Scope};
use crate::contract::Tally;
use crate::model::{Error, Result, TargetName};
use crate::policy::{Change, Judgement, Rule, RuleUnit};

#[derive(Debug, Clone, Default)]
pub struct Verdicts {
    /// Why the task is skipped, if it is.
    pub skip: Option<String>,
    /// `None` where no rule has a say.
    pub rebuild_indexes: Option<bool>,
    pub analyze: Option<bool>,
    pub reasons: Vec<String>,
    /// The tally of each table that was counted, for the task's note.
    pub seen: BTreeMap<String, Tally>,
}

/// Where a count of changed rows comes from.
enum Counted {
    /// The table that the task copies.
    Own,
    /// `Err` says why it is not known.
    Rows(Result<f64, String>),
}

impl Running<'_> {
    pub fn judge(&self) -> Result<Verdicts> {
        let (written, config, mut verdicts) = (self.task.written, self.execution.config, Verdicts::default());
        let is_incremental = self.load == LoadType::Incremental;
        if let Some(days) = written.analyze_frequency.filter(|_| is_incremental) {
            let last = self.note.as_ref().and_then(|note| note.analyzed_at);
            verdicts.analyze = Some(last.is_none_or(|last| {
                Timestamp::now().duration_since(last) >= SignedDuration::from_hours(24 * i64::from(days))
            }));
        }
        let named = [&written.heuristics.task, &written.heuristics.index, &written.heuristics.analyze];
        let mut rules = Vec::new();
        for (purpose, name) in ["task", "index", "analyze"]
            .into_iter()
            .zip(named)
            .filter_map(|(purpose, name)| Some((purpose, name.as_ref()?)))
        {
            let (rule, scope) = (&config.heuristics[name], self.scope());
            let ignored = |why: &str| format!("{purpose} heuristic {name}: ignored, as {why}");
            if rule.active == Some(false) {
                verdicts.reasons.push(ignored("it is not active"));
            } else if is_incremental {
                rules.push((
                    purpose,
                    name,
                    rule,
                    self.counts(rule, &scope, &mut verdicts.seen)?,
                    self.target_rows(rule, &scope)?,
                ));
            } else {
                self.tallies(rule, &scope, &mut verdicts.seen)?;
                verdicts.reasons.push(ignored("this load is full"));
            }
        }

        let judge = |rule: &Rule,
                     counts: &[Counted],
                     target_rows: Option<f64>,
                     own: Option<Change>|
         -> Result<Judgement, String> {
            let each = counts.iter().map(|counted| match counted {
                Counted::Own => own.map(|change| change.rows as f64).ok_or("every row is to be read".to_owned()),
                Counted::Rows(rows) => rows.clone(),
            });
            Ok(rule.judge(
                &each.collect::<Result<Vec<_>, _>>()?,
                target_rows.or(own.map(|change| change.target_rows as f64)).unwrap_or(0.0),
            ))
        };
        let all_fire = |least| {
            rules.iter().all(|(_, _, rule, counts, rows)| {
                judge(rule, counts, *rows, Some(least)).is_ok_and(|judgement| judgement.fires)
            })
        };
        let counts_own =
            rules.iter().flat_map(|(_, _, _, counts, _)| counts).any(|counted| matches!(counted, Counted::Own));
        let own = if counts_own { self.measure(&all_fire)? } else { None };
        for (purpose, name, rule, counts, target_rows) in &rules {
            let at_least = if own.is_some_and(|change| !change.is_exact) { "at least " } else { "" };
            match judge(rule, counts, *target_rows, own) {
                Err(why) => verdicts.reasons.push(format!("{purpose} heuristic {name}: ignored, as {why}")),
                Ok(Judgement { fires, reason }) => {
                    let found = format!("heuristic {name} found {at_least}{reason}");
                    verdicts
                        .reasons
                        .push(format!("{purpose} {found}, so it {}", if fires { "fires" } else { "does not fire" }));
                    match *purpose {
                        "task" => verdicts.skip = (!fires).then_some(found),
                        "index" => verdicts.rebuild_indexes = Some(fires),
                        _ => verdicts.analyze = Some(fires),
                    }
                }
            }
        }
        Ok(verdicts)
    }

    fn number(&self, connection: &str, sql: &str, scope: &Scope) -> Result<f64> {
        let sql = scope.sql_on(connection, sql)?;
        match self
            .execution
            .databases
            .on(connection, |console| console.value(&sql))
            .map_err(|error| error.context("a heuristic's query"))?
            .text()
        {
            "" => Ok(0.0),
            text => text.parse().map_err(|_| Error::usage("a heuristic's query must give a number")),
        }
    }

    fn counts(&self, rule: &Rule, scope: &Scope, seen: &mut BTreeMap<String, Tally>) -> Result<Vec<Counted>> {
        let written = self.task.written;
        let Some(sql) = &rule.changed_sql else { return self.tallies(rule, scope, seen) };
        let connection =
            rule.on.as_deref().unwrap_or(if written.is_copy() { written.source() } else { written.target() });
        Ok(vec![Counted::Rows(Ok(self.number(connection, sql, scope)?))])
    }

    /// What copies have changed in each of a rule's tables since the task last saw it.
    fn tallies(&self, rule: &Rule, scope: &Scope, seen: &mut BTreeMap<String, Tally>) -> Result<Vec<Counted>> {
        let (written, execution) = (self.task.written, self.execution);
        let tables = match &rule.tables[..] {
            _ if rule.changed_sql.is_some() => &[],
            [] if written.is_copy() && written.repeat.is_none() => return Ok(vec![Counted::Own]),
            [] if written.is_copy() || written.reads.is_empty() => {
                return Ok(vec![Counted::Rows(Err(
                    "it has no table to count; give it tables or changed_sql".to_owned()
                ))]);
            }
            [] => &written.reads[..],
            tables => tables,
        };
        let mut counts = Vec::new();
        for typed in tables {
            let (connection, table) = split_connection(execution.config, typed, written.target())?;
            let key = table_key(execution.config, connection, &scope.name(table)?);
            let copied = execution
                .plan
                .tasks
                .iter()
                .filter(|task| task.table.is_some() && crate::policy::order::may_meet(&key, &task.writes[0]));
            let mut names: Vec<_> = copied.filter_map(|task| Some(task.table.clone()?.1)).collect();
            names.extend(
                names.is_empty().then(|| parse_table(&scope.name(table).ok()?).ok().map(|(_, name)| name)).flatten(),
            );
            counts.extend(names.is_empty().then(|| Counted::Rows(Err(format!("no task copies {table}")))));
            for name in names {
                counts.push(match self.task.table.as_ref().is_some_and(|(_, own)| *own == name) {
                    true => Counted::Own,
                    false => Counted::Rows(self.changes_in(connection, &name, seen)?),
                });
            }
        }
        Ok(counts)
    }

    fn changes_in(
        &self,
        connection: &str,
        table: &TargetName,
        seen: &mut BTreeMap<String, Tally>,
    ) -> Result<Result<f64, String>> {
        let Some(record) = self.execution.databases.on(connection, |console| console.record(table))? else {
            return Ok(Err(format!(
                "decant didn't copy {table}, so it has no count of its changes; give the rule changed_sql"
            )));
        };
        let (key, now) = (format!("{connection}:{table}"), record.mark.tally);
        let then = self.note.as_ref().and_then(|note| note.seen.get(&key)).copied();
        seen.insert(key, now);
        Ok(match then {
            Some(then) if then.since == now.since && then.changed <= now.changed => {
                Ok((now.changed - then.changed) as f64)
            }
            Some(_) => Err(format!("{table} was loaded in full since")),
            None => Err(format!("{table} was not counted at its last success")),
        })
    }

    /// `None` where it doesn't matter, or comes with the measure of the task's own table.
    fn target_rows(&self, rule: &Rule, scope: &Scope) -> Result<Option<f64>> {
        let (written, databases) = (self.task.written, self.execution.databases);
        match &rule.target_sql {
            _ if rule.measure != RuleUnit::Ratio => Ok(None),
            Some(sql) => self.number(written.target(), sql, scope).map(Some),
            None if written.is_copy() && rule.changed_sql.is_none() && rule.tables.is_empty() => Ok(None),
            None => {
                let count = |(connection, table): (&str, TargetName)| {
                    databases.on(connection, |console| {
                        console.value(&format!("SELECT count(*) FROM {}", console.table_sql(&table)?))
                    })
                };
                let counts = self.written_tables(scope)?.into_iter().map(count).collect::<Result<Vec<_>>>()?;
                Ok(Some(counts.iter().filter_map(|count| count.text().parse::<f64>().ok()).sum()))
            }
        }
    }
}
