//! Comparing a table's keys with the source's, before a merge.

use std::collections::HashMap;

use super::fill::Fill;
use super::mapping::{WHOLE_NUMBERS, staged_digest};
use super::session::Session;
use super::{join, name_list};
use crate::contract::RangeCounts;
use crate::model::{KeyId, Result, quote_ident};

/// The first and the last value in some neighbouring ranges.
pub fn span(first_range: i64, last_range: i64, shift: u32) -> (i64, i64) {
    (first_range << shift, last_range << shift | ((1u64 << shift) - 1) as i64)
}

impl Fill<'_> {
    /// Whether a range of whole numbers in this column is quick to find.
    pub fn has_index_on(&self, column: &String) -> bool {
        self.definition.indexes.iter().any(|index| index.columns.first() == Some(column))
            && self.definition.column(column).is_some_and(|column| WHOLE_NUMBERS.contains(&&*column.base))
    }

    /// The keys, as `t`, of the rows whose `column` is in one of `spans`. It stands after FROM.
    pub fn in_spans(&self, column: &str, spans: &[(i64, i64)]) -> String {
        let list = |edge: fn(&(i64, i64)) -> i64| join(spans.iter().map(|span| edge(span).to_string()), ",");
        // OFFSET 0 keeps the planner from making it a join over the whole table.
        format!(
            "unnest('{{{}}}'::bigint[], '{{{}}}'::bigint[]) AS _decant_span (_decant_first, _decant_last), \
             LATERAL (SELECT {} FROM {} WHERE {} BETWEEN _decant_first AND _decant_last OFFSET 0) AS t",
            list(|span| span.0),
            list(|span| span.1),
            name_list(&self.key),
            self.table,
            quote_ident(column)
        )
    }

    /// The keys of the staged rows that the table lacks, to stand after FROM.
    fn new_keys(&self) -> String {
        format!("{} AS s WHERE NOT EXISTS ({})", self.staging, self.key_exists(&self.same_key_as_sent()))
    }

    pub fn count_new(&self, session: &mut Session) -> Result<u64> {
        session.count(&format!("SELECT count(*) FROM {}", self.new_keys()))
    }

    pub fn count_differing(&self, session: &mut Session) -> Result<u64> {
        let names = self.load.spec.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        session.count(&format!(
            "SELECT count(*) FROM (SELECT *, {} AS _decant_digest FROM {}) AS s \
             WHERE NOT EXISTS (SELECT FROM {} AS t WHERE {} AND {} = _decant_digest)",
            staged_digest(&self.load.spec.columns, &names),
            self.staging,
            self.table,
            self.same_key_as_sent(),
            self.mapping.digest(&names)
        ))
    }

    pub fn count_ranges(&self, session: &mut Session, in_source: &RangeCounts) -> Result<HashMap<i64, u64>> {
        let RangeCounts { column, shift, rows } = in_source;
        let mut count = |rows: &str, mut ranges: HashMap<i64, u64>| {
            let sql = format!("SELECT {}::bigint >> {shift}, count(*) FROM {rows} GROUP BY 1", quote_ident(column));
            for row in session.query_groups(&sql)? {
                *ranges.entry(row.get::<_, Option<i64>>(0).unwrap_or(i64::MIN >> shift)).or_default() +=
                    row.get::<_, i64>(1) as u64;
            }
            Ok(ranges)
        };
        let new = count(&self.new_keys(), HashMap::new())?;

        // Nothing was deleted from a range in which the source has every number, as most are with a surrogate key.
        let mut full: Vec<_> = rows.iter().filter(|(_, rows)| **rows == 1 << shift).map(|(range, _)| *range).collect();
        if self.key.len() == 1 && self.has_index_on(column) && full.len() > rows.len() / 2 {
            full.sort_unstable();
            let firsts = [i64::MIN >> shift].into_iter().chain(full.iter().map(|range| range.saturating_add(1)));
            let lasts = full.iter().map(|range| range.saturating_sub(1)).chain([i64::MAX >> shift]);
            let gaps: Vec<_> = firsts
                .zip(lasts)
                .filter(|(first, last)| first <= last)
                .map(|(first, last)| span(first, last, *shift))
                .collect();
            let mut ranges = count(&self.in_spans(column, &gaps), new.clone())?;
            ranges.extend(full.iter().map(|range| (*range, 1 << shift)));
            if ranges.values().sum::<u64>() == self.load.design.standing.rows + new.values().sum::<u64>() {
                return Ok(ranges);
            }
        }
        count(&self.table, new)
    }

    pub fn missing_keys(&self, session: &mut Session, most: usize) -> Result<Vec<KeyId>> {
        let sql = format!(
            "SELECT {} FROM {} AS s WHERE NOT EXISTS ({}) AND NOT EXISTS (SELECT FROM {} AS t WHERE {}) LIMIT {most}",
            staged_digest(&self.load.spec.columns, &self.key),
            self.load.staging.keys.sql(),
            self.key_exists(&self.same_key_as_sent()),
            self.staging,
            self.same_key()
        );
        session.query(&sql, &[])?.iter().map(|row| row.get::<_, String>(0).try_into()).collect()
    }
}
