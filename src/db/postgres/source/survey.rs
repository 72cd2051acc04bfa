//! One pass over a table that sends back no rows: only how many there are, and where the changed ones lie.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::scan::Addresses;
use super::table::Table;
use crate::contract::RangeCounts;
use crate::model::{Result, parallel_map, quote_ident};

/// The addresses of up to this many changed rows are kept, 8 bytes each. With more, reads look for them again.
const MOST_ADDRESSES: u64 = 2_000_000;
/// Finer ranges mean fewer keys to fetch, and more counts.
const RANGES: u64 = 16_384;

pub struct Surveyed {
    pub rows: u64,
    /// By segment.
    pub changed: HashMap<u32, u64>,
    pub addresses: Option<Addresses>,
    pub ranges: Option<RangeCounts>,
}

impl Table<'_> {
    /// `None` once more than `give_up_at` rows have met the condition `changed`.
    pub(super) fn survey(&self, changed: &str, ranged_by: Option<&str>, give_up_at: u64) -> Result<Option<Surveyed>> {
        let ranges = ranged_by.map(|column| self.empty_ranges(column)).transpose()?;
        let (range, grouping) = match &ranges {
            Some(RangeCounts { column, shift, .. }) => {
                (format!("{}::bigint >> {shift}", quote_ident(column)), " GROUP BY 1")
            }
            None => ("0::bigint".to_owned(), ""),
        };
        let totals = format!(
            "{range} AS range, count(*), string_agg(tidsend(ctid), NULL) FILTER (WHERE {changed}) AS addresses"
        );
        let found =
            Mutex::new(Surveyed { rows: 0, changed: HashMap::new(), addresses: Some(Addresses::new()), ranges });
        let changed_so_far = |found: &Surveyed| found.changed.values().sum::<u64>();

        parallel_map(&self.whole_table_reads(), self.readers, |read| {
            if changed_so_far(&found.lock()) > give_up_at {
                return Ok(());
            }
            let sql = format!(
                "SELECT coalesce(array_agg(range), '{{}}'), coalesce(array_agg(count), '{{}}'), \
                 coalesce(string_agg(addresses, NULL), '') \
                 FROM ({}{grouping}) AS totals",
                self.queries.rows(&totals, read)
            );
            let rows = self.on_any(|session| session.query_groups(&sql))?;
            let row = &rows[0];
            let (found, (addresses, _)) = (&mut *found.lock(), row.get::<_, &[u8]>(2).as_chunks::<6>());
            for (range, rows) in row.get::<_, Vec<i64>>(0).into_iter().zip(row.get::<_, Vec<i64>>(1)) {
                found.rows += rows as u64;
                found.ranges.iter_mut().for_each(|ranges| *ranges.rows.entry(range).or_default() += rows as u64);
            }
            *found.changed.entry(read.segment).or_default() += addresses.len() as u64;
            let fits = changed_so_far(found) <= MOST_ADDRESSES;
            found.addresses.take_if(|_| !fits);
            if let Some(all) = &mut found.addresses {
                let as_number = |bytes: &[u8; 6]| bytes.iter().fold(0, |address, &byte| address << 8 | u64::from(byte));
                all.entry(read.segment).or_default().extend(addresses.iter().map(as_number));
            }
            Ok(())
        })?;
        let mut found = found.into_inner();
        found.addresses.iter_mut().flat_map(Addresses::values_mut).for_each(|addresses| addresses.sort_unstable());
        Ok((changed_so_far(&found) <= give_up_at).then_some(found))
    }

    /// Ranges wide enough for the column's span, which its index gives at once.
    fn empty_ranges(&self, column: &str) -> Result<RangeCounts> {
        let (name, table) = (quote_ident(column), self.queries.relation.name.sql());
        let row = self
            .query(&format!("SELECT coalesce(min({name}), 0)::bigint, coalesce(max({name}), 0)::bigint FROM {table}"))?
            .remove(0);
        let width = row.get::<_, i64>(1).abs_diff(row.get(0)) / RANGES;
        Ok(RangeCounts { column: column.to_owned(), shift: u64::BITS - width.leading_zeros(), rows: HashMap::new() })
    }
}
