//! Which indexes a table is to have, from the options and the source.

use crate::model::{CopyOptions, Index, IndexMark, IndexPlan, Rebuild, TableName, TargetName};

/// `in_source` are the source's indexes, if they are to be copied. A declared index applies if the table has its columns.
pub fn plan_indexes(
    options: &CopyOptions,
    source: &TableName,
    target: &TargetName,
    columns: &[String],
    in_source: &[Index],
) -> IndexPlan {
    let mut plan = IndexPlan {
        tablespace: options.table_type.as_deref().and_then(|word| options.tablespace_for(Some(word))),
        default_tablespace: options.tablespace_for(None),
        rebuilds_all: options.rebuild_indexes == Rebuild::All,
        jobs: options.index_jobs,
        ..IndexPlan::default()
    };
    for spec in &options.indexes {
        let found = spec.columns.iter().map(|column| Some(columns[column.find(columns)?].clone()));
        let Some(columns) = found.collect::<Option<Vec<_>>>() else { continue };
        let suffix = if spec.unique { "key" } else { "idx" };
        let name = spec.name.clone().unwrap_or_else(|| format!("{}_{}_{suffix}", target.name, columns.join("_")));
        let rebuild = spec.rebuild && options.rebuild_indexes != Rebuild::Nothing;
        plan.marks.push(IndexMark { name: name.clone(), columns: columns.clone(), kind: spec.kind, rebuild });
        plan.declared.extend((!columns.is_empty()).then_some(Index {
            name,
            unique: spec.unique,
            columns,
            native: None,
        }));
    }
    // Where rows are kept, a value that the source uses again would meet its old row.
    plan.declared.extend(in_source.iter().map(|index| Index {
        name: index.name.strip_prefix(&source.name).map_or(index.name.clone(), |rest| format!("{}{rest}", target.name)),
        unique: index.unique && !options.keeps_rows(),
        ..index.clone()
    }));
    plan
}
