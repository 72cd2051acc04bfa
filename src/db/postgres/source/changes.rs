//! Finding the rows that changed since a mark: by transaction id, or by a watermark column.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::history::Position;
use super::quote_literal;
use super::scan::TableScan;
use super::survey::Surveyed;
use super::table::Table;
use super::watermark::Stamp;
use crate::contract::{Changes, Survey};
use crate::model::{Error, KeyId, Result, Segment, quote_ident};

/// A position that is this old is recorded anew even if nothing changed, long before it can't be compared.
const REFRESH_TRANSACTIONS: i64 = 1 << 27;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mark {
    /// Every row written before this has been read.
    position: Option<Position>,
    /// The file that each leaf had then.
    files: BTreeMap<u32, u32>,
    stamp: Option<Stamp>,
    /// The server's running count of deletes, as a hint.
    deletes: i64,
}

impl Mark {
    fn text(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }
}

impl<'a> Table<'a> {
    /// Why transaction ids don't show this table's changes, if they don't.
    fn obstacle_to_survey(&self) -> Option<&'static str> {
        if self.queries.segments().iter().any(|segment| segment.blocks.is_none()) {
            Some("its rows have no transaction ids that decant can read; name a column with --watermark")
        } else if self.types.print_names() {
            Some("it has columns that show the names of other objects, which change with no write")
        } else {
            None
        }
    }

    /// A position is stored only once the source can't lose it.
    fn position(&self) -> Result<Option<Position>> {
        let usable = self.obstacle_to_survey().is_none() && !self.options.dry_run && self.snapshot.is_durable()?;
        Ok(usable.then(|| self.snapshot.facts.position.clone()))
    }

    fn files(&self) -> BTreeMap<u32, u32> {
        self.queries.leaves.iter().map(|leaf| (leaf.segment.id, leaf.file)).collect()
    }

    fn deletes(&self) -> i64 {
        self.queries.leaves.iter().map(|leaf| leaf.deletes).sum()
    }

    fn stamp(&self, old: Option<&Stamp>) -> Option<Stamp> {
        self.watermark
            .as_ref()
            .map(|watermark| self.snapshot.horizon.advance(self.queries.relation, &watermark.attribute, old))
    }

    pub(super) fn fresh_mark(&self) -> Result<Option<String>> {
        let mark =
            Mark { position: self.position()?, files: self.files(), stamp: self.stamp(None), deletes: self.deletes() };
        Ok((mark.position.is_some() || mark.stamp.is_some()).then(|| mark.text()))
    }

    pub(super) fn find_changes(
        &self,
        mark: &str,
        also: &[KeyId],
        worthwhile_share: Option<f64>,
    ) -> Result<Result<Changes<TableScan<'a>>, String>> {
        let old: Mark = serde_json::from_str(mark)
            .map_err(|error| Error::database(format!("the stored mark is damaged: {error}")))?;
        let stamp = self
            .watermark
            .as_ref()
            .zip(old.stamp.as_ref())
            .filter(|(watermark, stamp)| stamp.is_of(&watermark.attribute));
        // With no key, rows of equal stamp must all be read together, to be told from those that were appended.
        let obstacle = self.obstacle_to_survey().or(self
            .description
            .key
            .is_none()
            .then_some("the last load had no such watermark"));
        // An index makes the cost follow the change, unless finding deletes takes a scan anyway.
        let is_quicker = |indexed, stamp: &Stamp| {
            let is_current = stamp.safe.is_some() && self.snapshot.horizon.covers(self.queries.relation);
            indexed && is_current && self.options.keeps_rows() && self.redone(&old).is_empty()
        };
        match (stamp, obstacle, &old.position) {
            (Some((watermark, stamp)), ..) if obstacle.is_some() || is_quicker(watermark.indexed, stamp) => {
                self.by_watermark(&old, stamp, also).map(Ok)
            }
            (_, Some(obstacle), _) => Ok(Err(obstacle.to_owned())),
            (_, _, None) => Ok(Err("the source had not flushed its log at the last load".to_owned())),
            (_, _, Some(position)) => match self.snapshot.facts.position.written_since(position) {
                Ok(written) => self.by_transaction_id(&old, position, self.or_among(written, also), worthwhile_share),
                Err(why) => Ok(Err(why.to_owned())),
            },
        }
    }

    /// The leaves that are new, or were truncated or rewritten. All their rows count, whatever their ids or stamps.
    fn redone(&self, old: &Mark) -> Vec<String> {
        self.files()
            .into_iter()
            .filter(|(id, file)| old.files.get(id) != Some(file))
            .map(|(id, _)| id.to_string())
            .collect()
    }

    /// Whether the largest stamp is below `safe`, as when a sequence was reset.
    fn stamps_went_back(&self, stamp: &Stamp, safe: &str) -> Result<bool> {
        let Some(largest) = self.snapshot.horizon.largest(self.queries.relation).filter(|largest| *largest != safe)
        else {
            return Ok(false);
        };
        // The empty subquery gives each value the column's type.
        let typed = |value| {
            format!(
                "coalesce((SELECT {} FROM {} LIMIT 0), {})",
                quote_ident(&stamp.column),
                self.queries.relation.name.sql(),
                quote_literal(value)
            )
        };
        Ok(self.query(&format!("SELECT {} < {}", typed(largest), typed(safe)))?[0].get(0))
    }

    pub(super) fn or_among(&self, condition: String, ids: &[KeyId]) -> String {
        if ids.is_empty() { condition } else { format!("({condition} OR {})", self.has_id(ids)) }
    }

    fn by_watermark(&self, old: &Mark, stamp: &Stamp, also: &[KeyId]) -> Result<Changes<TableScan<'a>>> {
        let name = quote_ident(&stamp.column);
        let every_row = |why: &str| (self.scan_where(None), format!("every row, as {why}"));
        let (scan, reason) = match &stamp.safe {
            None => every_row(&format!("no value of {name} is yet safe from late commits")),
            Some(_) if !self.redone(old).is_empty() => every_row("the table or a partition is new or was rewritten"),
            Some(safe) if self.stamps_went_back(stamp, safe)? => {
                every_row(&format!("the largest {name} is below the mark"))
            }
            Some(safe) => {
                let recent = format!("({name} >= {} OR {name} IS NULL)", quote_literal(safe));
                let scan = TableScan::new(
                    self,
                    self.queries.narrowed(self.or_among(recent, also)).in_one_read(),
                    &self.fields,
                    false,
                );
                (scan, format!("rows with {name} from {safe} on, or NULL"))
            }
        };
        // The position stays, so that a later scan still finds rows that were stamped in the past.
        let mark = Mark { stamp: self.stamp(Some(stamp)), files: self.files(), ..old.clone() };
        Ok(Changes { scan, survey: None, mark: mark.text(), reason })
    }

    fn by_transaction_id(
        &self,
        old: &Mark,
        position: &Position,
        written: String,
        worthwhile_share: Option<f64>,
    ) -> Result<Result<Changes<TableScan<'a>>, String>> {
        let (files, redone) = (self.files(), self.redone(old));
        if worthwhile_share.is_some() && !files.is_empty() && redone.len() == files.len() {
            return Ok(Err("the source's table was truncated or rewritten".to_owned()));
        }
        let changed = if redone.is_empty() {
            written
        } else {
            format!("(tableoid = ANY ('{{{}}}') OR {written})", redone.join(","))
        };

        let too_many = |share: f64| format!("over {:.0}% of the rows changed, so a reload is quicker", 100.0 * share);
        let give_up_at = worthwhile_share
            .zip(self.description.rows)
            .map_or(u64::MAX, |(share, rows)| (2.0 * share * rows as f64) as u64 + 100_000);
        // Where rows were deleted, counting by range on this pass saves the next. Statistics can lag, which costs
        // only that.
        let deletes = self.deletes();
        let may_count = deletes != old.deletes && self.description.steady && !self.options.keeps_rows();
        let ranged_by = self.description.key.as_ref().and_then(|key| key.ranged_by.as_deref()).filter(|_| may_count);
        let Some(Surveyed { rows, changed: counts, addresses, ranges }) =
            self.survey(&changed, ranged_by, give_up_at)?
        else {
            return Ok(Err(too_many(worthwhile_share.unwrap_or(1.0))));
        };
        let changed_rows: u64 = counts.values().sum();
        if let Some(share) = worthwhile_share.filter(|share| changed_rows as f64 > share * rows as f64) {
            return Ok(Err(format!("{} ({changed_rows} of {rows})", too_many(share))));
        }

        let thin_out = |segment: Segment| {
            let rows_per_block =
                counts.get(&segment.id).map_or(0.0, |rows| *rows as f64 / segment.blocks.unwrap_or(1).max(1) as f64);
            Segment {
                data_per_block: segment.data_per_block * (rows_per_block / segment.rows_per_block).min(1.0),
                rows_per_block,
                ..segment
            }
        };
        let mut scan = self.scan_where(Some(changed));
        scan.plan.segments = scan.plan.segments.into_iter().map(thin_out).collect();
        scan.addresses = addresses;

        let is_current = changed_rows == 0
            && files == old.files
            && self.snapshot.facts.position.xmin - position.xmin < REFRESH_TRANSACTIONS;

        let mut mark = Mark { stamp: self.stamp(old.stamp.as_ref()), deletes, ..old.clone() };
        if !is_current && let Some(position) = self.position()? {
            (mark.position, mark.files) = (Some(position), files);
        }
        let reason = format!("{changed_rows} of {rows} rows were written since the last load");
        Ok(Ok(Changes {
            scan,
            survey: Some(Survey { rows, written: changed_rows, ranges }),
            mark: mark.text(),
            reason,
        }))
    }
}
