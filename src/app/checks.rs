//! Mistakes in the options that show only once the tables are known.

use std::collections::HashMap;
use std::slice;

use crate::config::DatabaseKind;
use crate::contract::Target;
use crate::db::postgres::Moment;
use crate::engine::TableJob;
use crate::model::{
    ColumnName, CopyOptions, Error, FileForm, Layout, LoadMode, Result, TableName, TargetName, did_you_mean,
};

/// `--exclude`, `--cast` and `--index` apply to the tables that have their columns. What fits no table is a mistake.
pub fn check_column_options(source: &Moment, tables: &[(TableName, TargetName)], options: &CopyOptions) -> Result<()> {
    let excluded = options.exclude.iter().map(|column| ("--exclude", slice::from_ref(column)));
    let cast = options.casts.iter().map(|cast| ("--cast", slice::from_ref(&cast.column)));
    let named: Vec<_> =
        excluded.chain(cast).chain(options.indexes.iter().map(|index| ("--index", &index.columns[..]))).collect();
    if named.is_empty() {
        return Ok(());
    }
    let tables: Vec<_> = tables.iter().map(|(table, _)| source.column_names(table)).collect();
    let fit =
        |columns: &[ColumnName]| tables.iter().any(|names| columns.iter().all(|column| column.find(names).is_some()));
    let Some((option, columns)) = named.into_iter().find(|(_, columns)| !fit(columns)) else { return Ok(()) };
    columns.iter().try_for_each(|column| column.require(&tables.concat(), option).map(drop))?;
    Err(Error::usage(format!("{option} names columns that are not all in one table")))
}

/// An index that is marked by its name alone must be on one of the tables, or be about to be copied.
pub fn check_marked_indexes(target: &impl Target, jobs: &[TableJob], options: &CopyOptions) -> Result<()> {
    let marked = options.indexes.iter().filter(|index| index.columns.is_empty() && !options.copy_indexes);
    let marked: Vec<_> = marked.filter_map(|index| index.name.as_ref()).collect();
    if marked.is_empty() {
        return Ok(());
    }
    let names = jobs.iter().map(|job| target.index_names(&job.target)).collect::<Result<Vec<_>>>()?.concat();
    match marked.into_iter().find(|name| !names.contains(name)) {
        Some(name) => Err(Error::usage(format!("--index names {name}, which none of the target's tables has"))
            .with_hint("to declare an index, give its columns in parentheses")
            .with_optional_hint(did_you_mean(name, &names))),
        None => Ok(()),
    }
}

pub fn check_distinct(target: &impl Target, jobs: &[TableJob]) -> Result<()> {
    let mut taken = HashMap::new();
    for job in jobs {
        if let Some(other) = taken.insert(target.identity(&job.target), job) {
            return Err(Error::usage(format!(
                "{} and {} would both become {} in the target",
                other.source, job.source, job.target
            ))
            .with_hint("give one of them another name with FROM=TO"));
        }
    }
    Ok(())
}

/// Refuses an option whose promise this kind of target can't keep.
pub fn check_options_apply(kind: DatabaseKind, options: &CopyOptions, tables: usize) -> Result<()> {
    let (is_clickhouse, is_files) = (kind == DatabaseKind::Clickhouse, kind == DatabaseKind::Files);
    let (is_either, loader) = (is_clickhouse || is_files, &options.loader);
    let has_loader = loader.runs_a_program() || loader.control_template.is_some();
    let merges = options.keeps_rows() || options.mode == LoadMode::Incremental || options.incremental_filter.is_some();
    let problems = [
        (
            !is_clickhouse && options.layout != Layout::default(),
            "--engine, --order-by, --partition-by and --table-settings need a ClickHouse target",
        ),
        (
            !is_files && (has_loader || options.files != FileForm::default()),
            "a file format or a loader needs a files: target",
        ),
        (is_files && merges, "a files: target takes only whole tables, so it can't merge, append or keep rows"),
        (
            is_either && options.together && tables > 1,
            "--together is refused, as this target can't publish several tables in one step",
        ),
        (
            is_either && (options.copy_indexes || !options.indexes.is_empty()),
            "--index and --copy-indexes need a DuckDB or PostgreSQL target",
        ),
        (is_either && options.max_rejects > 0, "--max-rejects needs a DuckDB or PostgreSQL target"),
    ];
    problems.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, problem)| Err(Error::usage(problem)))
}
