//! The tables that a plan copies, without their rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Project;
use super::assemble::Assembly;
use super::databases::Databases;
use super::task::{Task, fixed_scope};
use crate::app::pass::{Pass, Request, Work};
use crate::contract::Target;
use crate::db::postgres::Snapshot;
use crate::engine::{self, Define, Defined, Run, TableJob};
use crate::model::{ColumnName, CopyOptions, Error, Observer, Result, TargetName};

/// What `decant schema` can do to the target's tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaChange {
    /// Creates those that are missing, with no rows.
    Create,
    /// Also gives those that decant created the source's new columns, and the declared indexes.
    Upgrade,
    /// Drops those that decant loaded or created.
    Drop,
}

struct Defining(Define);

impl Work for Defining {
    type Report = Defined;

    fn run<'a, T: Target>(&self, run: &Run<'a, Snapshot, T>, jobs: &[TableJob<'a>]) -> Result<Vec<Defined>> {
        jobs.iter()
            .map(|job| engine::define_table(run, job, self.0).map_err(|error| error.context(&job.source)))
            .collect()
    }
}

/// A plan's copy tasks whose tables are known before it runs.
fn copies<'t, 'p>(assembly: &'t mut Assembly<'_, 'p>, plan: &str) -> Result<Vec<&'t Task<'p>>> {
    Ok(assembly
        .choose(plan)?
        .into_iter()
        .map(|index| &assembly.tasks[index])
        .filter(|task| task.table.is_some())
        .collect())
}

fn target_of(task: &Task) -> TargetName {
    task.table.clone().expect("only such tasks are chosen").1
}

fn define(databases: &Databases, task: &Task, what: Define) -> Result<Defined> {
    let scope = fixed_scope(&databases.project.config, task.plan, task.written);
    // A filter that depends on the run only chooses rows, and there are none here.
    let filter = task.options.filter.as_ref().and_then(|filter| scope.sql(filter).ok());
    let key = task
        .key_parameter(&scope)
        .map(|key| ColumnName::parse_list(&scope.text(&key)?))
        .transpose()?
        .unwrap_or(task.options.key.clone());
    let (requests, quiet): (_, Observer) =
        ([Request::from(CopyOptions { filter, key, ..task.options.clone() })], Arc::new(|_| ()));
    let (server, store) = (&databases.server(task.written.source())?, &*databases.store(task.written.target())?);
    let pass = Pass {
        server,
        store,
        requests: &requests,
        shared: None,
        writes: !databases.read_only,
        tidies: true,
        observer: &quiet,
        cancel: &databases.cancel,
    };
    Ok(pass.repeat_until_settled(&Defining(what))?.remove(0))
}

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']) {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}

impl Project {
    /// The statements that would create a plan's tables.
    pub fn schema_sql(&self, plan: &str) -> Result<String> {
        self.with_databases(true, |databases| {
            let (mut assembly, mut statements) = (Assembly::new(databases, self.config.plan(plan)?)?, Vec::new());
            for task in copies(&mut assembly, plan)? {
                let new: Vec<_> = define(databases, task, Define::Describe)?
                    .sql
                    .into_iter()
                    .map(|sql| format!("{};", sql.trim()))
                    .filter(|sql| !statements.contains(sql))
                    .collect();
                statements.extend(new);
            }
            Ok(statements.join("\n"))
        })
    }

    /// Returns each table's name, with a word on what was done.
    pub fn change_schema(&self, plan: &str, change: SchemaChange) -> Result<Vec<(String, &'static str)>> {
        let _lock = self.config.plan(plan).and_then(|_| self.records()?.lock(plan))?;
        self.with_databases(false, |databases| {
            let (mut assembly, mut outcomes) = (Assembly::new(databases, self.config.plan(plan)?)?, Vec::new());
            let mut to_drop: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for task in copies(&mut assembly, plan)? {
                let (table, target) = (target_of(task), task.written.target());
                let outcome = match change {
                    SchemaChange::Create => define(databases, task, Define::Create)?.outcome,
                    SchemaChange::Upgrade => define(databases, task, Define::Upgrade)?.outcome,
                    SchemaChange::Drop if databases.on(target, |console| console.record(&table))?.is_none() => {
                        "left, as decant has not loaded it"
                    }
                    SchemaChange::Drop => {
                        to_drop.entry(target).or_default().push(table.clone());
                        "dropped"
                    }
                };
                outcomes.push((table.to_string(), outcome));
            }
            to_drop
                .iter()
                .try_for_each(|(target, tables)| databases.on(target, |console| console.drop_tables(tables)))
                .map(|()| outcomes)
        })
    }

    /// A line for each column of a plan's tables.
    pub fn model_csv(&self, plan: &str) -> Result<String> {
        self.with_databases(true, |databases| {
            let (mut assembly, mut foreign_keys) =
                (Assembly::new(databases, self.config.plan(plan)?)?, BTreeMap::new());
            for source in copies(&mut assembly, plan)?
                .iter()
                .map(|task| task.written.source())
                .collect::<std::collections::BTreeSet<_>>()
            {
                foreign_keys.insert(source, assembly.foreign_keys(source)?);
            }
            let mut lines = vec![
                ["task", "source_table", "target_table", "column", "type", "key", "references"].map(str::to_owned),
            ];
            for task in copies(&mut assembly, plan)? {
                let (description, (source, target)) = (
                    define(databases, task, Define::Describe)?.description,
                    task.table.clone().expect("only such tasks are chosen"),
                );
                for column in description.columns {
                    let keys = foreign_keys[task.written.source()]
                        .iter()
                        .filter(|key| key.table == source && key.columns.contains(&column.name));
                    let references: Vec<_> = keys.map(|key| key.references.to_string()).collect();
                    let is_key = description.key.as_ref().is_some_and(|key| key.columns.contains(&column.name));
                    let ty = column.native.map_or(column.ty.to_string(), |native| native.declared);
                    lines.push([
                        task.name.clone(),
                        source.to_string(),
                        target.to_string(),
                        column.name,
                        ty,
                        is_key.to_string(),
                        references.join(" "),
                    ]);
                }
            }
            let mut csv = csv::Writer::from_writer(Vec::new());
            lines
                .iter()
                .try_for_each(|line| csv.write_record(line.iter().map(|cell| as_text(cell))))
                .map_err(|error| Error::database(error.to_string()))?;
            Ok(String::from_utf8_lossy(&csv.into_inner().unwrap_or_default()).into_owned())
        })
    }
}
