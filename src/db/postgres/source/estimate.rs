//! Estimates that make a load faster. No result depends on them.

use tokio_postgres::types::Type;

use super::fields::Field;
use super::queries::Queries;
use super::session::Session;
use crate::model::{Distribution, Result};
use crate::policy::estimated_rows;

/// A smaller table is one chunk, and is stored as quickly whatever is known of it.
const BLOCKS_WORTH_KNOWING: u64 = 512;
const SAMPLE_BLOCKS: f64 = 200.0;

fn blocks(queries: &Queries) -> Option<f64> {
    let blocks: u64 = queries.leaves.iter().map(|leaf| leaf.segment.blocks).sum::<Option<_>>()?;
    (blocks >= BLOCKS_WORTH_KNOWING).then_some(blocks as f64)
}

/// Counts the rows in a few blocks, where a filter or a lack of statistics would make chunks the wrong size.
pub fn correct_density(session: &mut Session, queries: &mut Queries) -> Result<()> {
    let known =
        queries.filter.is_none() && queries.leaves.iter().all(|leaf| leaf.analyzed || leaf.segment.blocks == Some(0));
    let Some(blocks) = blocks(queries).filter(|_| !known) else { return Ok(()) };
    let (table, filter) = (queries.relation.name.sql(), queries.filter.as_deref().unwrap_or("true"));
    let percent = 100.0 * SAMPLE_BLOCKS / blocks;
    let sql = format!("SELECT count(*) FROM {table} TABLESAMPLE SYSTEM ({percent:.9}) REPEATABLE (0) WHERE {filter}");
    let rows = session.query_one(&sql, &[])?.get::<_, i64>(0).max(1);
    queries.leaves.iter_mut().for_each(|leaf| leaf.segment.rows_per_block = rows as f64 / SAMPLE_BLOCKS);
    Ok(())
}

/// Passes on what the planner knows of each column's values.
pub fn add_statistics(session: &mut Session, queries: &Queries, fields: &mut [Field]) -> Result<()> {
    let Some(rows) = blocks(queries).and(estimated_rows(&queries.segments())) else { return Ok(()) };
    let table = &queries.relation.name;
    for row in
        session.query(include_str!("sql/statistics.sql"), &[(&table.schema, Type::TEXT), (&table.name, Type::TEXT)])?
    {
        if let Some(field) = fields.iter_mut().find(|field| field.attribute.name == row.get::<_, &str>("name")) {
            let distinct: f64 = row.get("n_distinct");
            field.decoding.column.distribution = Some(Distribution {
                distinct_values: if distinct < 0.0 { -distinct * rows as f64 } else { distinct } as u64,
                may_have_runs: row.get("may_have_runs"),
            });
        }
    }
    Ok(())
}
