//! What a load is about to do, in words and in SQL.

use super::design::Design;
use super::fill::{Fill, Writing};
use super::load::{ANALYZE_TABLE, CREATE_SCHEMA, PgLoad};
use super::{held, indexes, name_list};
use crate::config::Templates;
use crate::contract::{LoadPlan, LoadSpec, Method};
use crate::model::{IndexKind, Result, quote_ident};

pub fn plan(load: &PgLoad) -> Result<LoadPlan> {
    let PgLoad { spec, design, staging, target, .. } = load;
    let mut plan =
        LoadPlan { sql: staging.creation.iter().chain([&staging.copy]).cloned().collect(), ..LoadPlan::default() };
    for pair in design.mapping.pairs.iter().filter(|pair| design.is_ours && pair.theirs.data_type != pair.ours.declared)
    {
        let (name, theirs, ours) = (name_list([&pair.theirs.name]), &pair.theirs.data_type, &pair.ours.declared);
        plan.reasons.push(format!("column {name} arrives as {theirs}, where the source has {ours}"));
    }
    let is_built = |index: &&super::definition::IndexDefinition| {
        design.stays.is_none()
            || design.old().is_some_and(|old| old.indexes.iter().all(|standing| standing.name != index.name))
    };
    let built_on = staging.candidate.as_ref().unwrap_or(&design.table);
    let mut builds = Vec::new();
    for (kind, word) in [(IndexKind::Etl, "unique and ETL"), (IndexKind::Query, "query")] {
        let due: Vec<_> =
            design.indexes.iter().filter(is_built).filter(|index| indexes::kind_of(index, spec) == kind).collect();
        plan.reasons.extend(
            (!due.is_empty()).then(|| format!("{word} indexes: {}", name_list(due.iter().map(|index| &index.name)))),
        );
        builds.extend(due.iter().map(|index| {
            let name = if design.stays.is_none() { load.staged_name(index) } else { index.name.clone() };
            indexes::create_statement(&target.templates, index, built_on, &name)
        }));
    }
    let analyzes = spec.analyze.is_due(spec.method == Method::Replace, 0, 0);
    builds.extend(analyzes.then(|| target.templates.render(ANALYZE_TABLE, &[("TABLE", &built_on.sql())])));

    if load.held.is_some() {
        plan.reasons.push("publish: in one transaction, as the table is new and small".to_owned());
        return Ok(LoadPlan { sql: held::statements(load).concat(), ..plan });
    }
    let (Some(why), Some(old)) = (&design.stays, design.old()) else {
        if !staging.is_direct() {
            let (creation, insert) = load.conversion(built_on);
            plan.sql.extend(creation.into_iter().chain([insert]));
        }
        plan.reasons.push("publish: by swapping the staged table in".to_owned());
        plan.sql.extend(
            [
                builds,
                load.constrain(built_on, &design.indexes),
                load.swap_statements(built_on, &design.indexes, Vec::new()),
            ]
            .concat(),
        );
        return Ok(plan);
    };
    // Publishing sees to it that another table's deletes don't cascade to one that is unchanged.
    let stands_alone =
        !spec.goes_together && old.family.len() == 1 && old.constraints.iter().all(|own| own.refers_to.is_none());
    plan.needs_only_rows =
        stands_alone && builds.is_empty() && design.adjustments.is_empty() && !design.standing.is_unfinished;
    let fill = Fill::new(load, old, design.mapping.clone())?;
    plan.reasons.push(match (&spec.method, fill.writing) {
        (Method::Replace, Writing::InsertAll) => format!("publish: by refilling the table, as {why}"),
        (Method::Replace, _) => format!("publish: by key, as {why}"),
        (_, Writing::Update) => "publish: by updating the rows that differ, and inserting".to_owned(),
        _ => "publish: by inserting".to_owned(),
    });
    plan.reasons
        .extend((spec.unlogged && !old.unlogged).then(|| "the table stays logged until it is swapped".to_owned()));
    let (matched, insert) = fill.writes(&staging.rows.sql());
    plan.sql.extend(design.adjustments.iter().map(|action| format!("ALTER TABLE {} {action}", design.table.sql())));
    plan.sql.extend(
        (fill.refills() && spec.truncation.is_none())
            .then(|| fill.truncate_statement())
            .into_iter()
            .chain(matched)
            .chain([insert])
            .chain(builds),
    );
    Ok(plan)
}

/// The statements that create a new table with its indexes.
pub fn definition(templates: &Templates, spec: &LoadSpec, design: &Design) -> Vec<String> {
    let table = &design.table;
    let indexes = indexes::for_new_table(templates, design);
    let schema = templates.render(CREATE_SCHEMA, &[("SCHEMA", &quote_ident(&table.schema))]);
    [schema].into_iter().chain(design.create(templates, spec, table, &design.columns)).chain(indexes).collect()
}
