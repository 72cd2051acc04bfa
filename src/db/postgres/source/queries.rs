//! The statements that read one table.

use std::ops::Range;

use super::catalog::Leaf;
use super::quote_literal;
use super::tables::Relation;
use crate::config::{Block, Templates};
use crate::model::{Extent, KeyRanges, Segment, quote_ident};

pub const READ_ROWS: Block = Block("POSTGRES_READ_ROWS");
const READ_PAGES: Block = Block("POSTGRES_READ_PAGES");

/// The line break ends a comment that a user's SQL may close with.
pub fn parenthesized(sql: &str) -> String {
    if sql.contains("--") { format!("({sql}\n)") } else { format!("({sql})") }
}

#[derive(Clone)]
pub struct Queries<'a> {
    templates: &'a Templates,
    pub relation: &'a Relation,
    pub leaves: Vec<Leaf>,
    leaves_are_direct: bool,
    /// The user's condition in parentheses, and any of ours.
    pub filter: Option<String>,
    /// Whether to read through the parent in one statement, so that the server can use an index.
    one_read: bool,
    /// What the statement is run for in turn, as `_decant_range`.
    key_ranges: Option<String>,
}

impl<'a> Queries<'a> {
    pub fn new(templates: &'a Templates, relation: &'a Relation, leaves: Vec<Leaf>, filter: Option<&str>) -> Self {
        // A leaf can go by its parent's name, but not by its parent's schema and name.
        let in_full = format!("{}.{}.", relation.name.schema, relation.name.name).to_lowercase();
        let names_schema = filter.is_some_and(|filter| filter.to_lowercase().replace('"', "").contains(&in_full));
        let leaves_are_direct = leaves.iter().all(|leaf| leaf.direct && (leaf.name == relation.name || !names_schema));
        Queries {
            templates,
            relation,
            leaves,
            leaves_are_direct,
            filter: filter.map(parenthesized),
            one_read: false,
            key_ranges: None,
        }
    }

    pub fn is_edited(&self) -> bool {
        self.templates.is_edited(READ_ROWS)
    }

    /// These queries, for only the rows that also meet `condition`.
    pub fn narrowed(&self, condition: String) -> Self {
        let filter = [self.filter.clone(), Some(condition)].into_iter().flatten().collect::<Vec<_>>().join(" AND ");
        Queries { filter: Some(filter), ..self.clone() }
    }

    pub fn in_one_read(self) -> Self {
        Queries { one_read: true, ..self }
    }

    /// These queries, for only the rows in some ranges of an indexed integer column.
    pub fn in_key_ranges(&self, KeyRanges { column, shift, ranges }: &KeyRanges) -> Self {
        let firsts: Vec<_> = ranges.iter().map(|range| (range << shift).to_string()).collect();
        let condition =
            format!("{} BETWEEN _decant_first AND _decant_first + {}", quote_ident(column), (1u64 << shift) - 1);
        let key_ranges = format!("unnest('{{{}}}'::bigint[]) AS _decant_range (_decant_first)", firsts.join(","));
        Queries { key_ranges: Some(key_ranges), ..self.narrowed(condition).in_one_read() }
    }

    /// Whether each leaf is read by its own name, and not through the parent.
    pub fn by_leaf(&self) -> bool {
        !self.one_read && !self.is_edited() && self.leaves_are_direct
    }

    pub fn leaf(&self, segment: u32) -> Option<&Leaf> {
        let index = self.leaves.binary_search_by_key(&segment, |leaf| leaf.segment.id).ok();
        index.filter(|_| self.by_leaf()).map(|index| &self.leaves[index])
    }

    pub fn segments(&self) -> Vec<Segment> {
        let segments = self.leaves.iter().map(|leaf| &leaf.segment);
        if self.by_leaf() {
            return segments.cloned().collect();
        }
        // Through the parent, a range of blocks is that range of every leaf. An edited statement may mean something
        // else when it is run in parts, as with LIMIT or DISTINCT, so it runs once.
        let blocks = segments.clone().try_fold(0, |most, segment| Some(segment.blocks?.max(most)));
        let blocks = blocks.filter(|_| !self.one_read && !self.is_edited());
        let per_block = |amount: fn(&Segment) -> f64| {
            let total: f64 = segments.clone().map(|segment| amount(segment) * segment.blocks.unwrap_or(0) as f64).sum();
            total / blocks.unwrap_or(1).max(1) as f64
        };
        vec![Segment {
            id: self.relation.oid,
            blocks,
            block_bytes: (per_block(|segment| segment.block_bytes as f64) as u64).max(1),
            rows_per_block: per_block(|segment| segment.rows_per_block),
            data_per_block: per_block(|segment| segment.data_per_block),
        }]
    }

    /// Selects from the whole table.
    pub fn all_rows(&self, columns: &str) -> String {
        self.templates.render(READ_ROWS, &self.whole(columns).each_ref().map(|(tag, value)| (*tag, value.as_str())))
    }

    /// Like [`all_rows`](Self::all_rows), as if the template was not edited.
    pub fn all_rows_unedited(&self, columns: &str) -> String {
        self.templates
            .render_default(READ_ROWS, &self.whole(columns).each_ref().map(|(tag, value)| (*tag, value.as_str())))
    }

    fn whole(&self, columns: &str) -> [(&'static str, String); 3] {
        [("COLUMNS", columns.to_owned()), ("TABLE", self.relation.name.sql()), ("FILTER", self.conditions(None, None))]
    }

    pub fn rows(&self, columns: &str, extent: &Extent) -> String {
        let range =
            extent.blocks.as_ref().map(|Range { start, end }| format!("ctid >= '({start},0)' AND ctid < '({end},0)'"));
        let rows = self.select(columns, extent.segment, range);
        self.key_ranges.as_ref().map_or_else(|| rows.clone(), |ranges| for_each(ranges, &rows))
    }

    /// Selects the rows at these addresses: each a block number, then 16 bits of offset.
    pub fn rows_at(&self, columns: &str, segment: u32, addresses: &[u64]) -> String {
        let tids: Vec<_> =
            addresses.iter().map(|address| format!("\"({},{})\"", address >> 16, address & 0xffff)).collect();
        self.select(columns, segment, Some(format!("ctid = ANY ('{{{}}}')", tids.join(","))))
    }

    /// Selects from several ranges of blocks in one statement.
    pub fn rows_in_ranges(&self, columns: &str, segment: u32, ranges: &[Range<u64>]) -> String {
        if let [range] = ranges {
            return self.rows(columns, &Extent { segment, blocks: Some(range.clone()) });
        }
        let tids = |edge: fn(&Range<u64>) -> u64| {
            ranges.iter().map(|r| format!("\"({},0)\"", edge(r))).collect::<Vec<_>>().join(",")
        };
        let rows = self.select(
            columns,
            segment,
            Some("ctid >= _decant_range._decant_first AND ctid < _decant_range._decant_end".to_owned()),
        );
        let (firsts, ends) = (tids(|range| range.start), tids(|range| range.end));
        for_each(
            &format!(
                "unnest('{{{firsts}}}'::tid[], '{{{ends}}}'::tid[]) AS _decant_range (_decant_first, _decant_end)"
            ),
            &rows,
        )
    }

    pub fn pages(&self, leaf: &Leaf, blocks: &Range<u64>) -> String {
        let table = format!("{}::regclass", quote_literal(&leaf.name.sql()));
        let (first, end) = (blocks.start.to_string(), blocks.end.to_string());
        self.templates.render(READ_PAGES, &[("TABLE", &table), ("FIRST_BLOCK", &first), ("END_BLOCK", &end)])
    }

    fn select(&self, columns: &str, segment: u32, range: Option<String>) -> String {
        let leaf = self.leaf(segment);
        let table = match leaf {
            Some(leaf) if leaf.name == self.relation.name => format!("ONLY {}", leaf.name.sql()),
            // The filter may name the parent.
            Some(leaf) => format!("ONLY {} AS {}", leaf.name.sql(), quote_ident(&self.relation.name.name)),
            None => self.relation.name.sql(),
        };
        let filter = self.conditions(leaf, range);
        self.templates.render(READ_ROWS, &[("COLUMNS", columns), ("TABLE", &table), ("FILTER", &filter)])
    }

    fn conditions(&self, leaf: Option<&Leaf>, range: Option<String>) -> String {
        // The planner also sees partitions that were attached after the snapshot.
        let known_leaves = (leaf.is_none() && self.relation.kind == b'p' && self.relation.lockable).then(|| {
            let oids: Vec<_> = self.leaves.iter().map(|leaf| leaf.segment.id.to_string()).collect();
            format!("{}.tableoid = ANY ('{{{}}}')", quote_ident(&self.relation.name.name), oids.join(","))
        });
        let conditions: Vec<_> = [range, known_leaves, self.filter.clone()].into_iter().flatten().collect();
        if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") }
    }
}

/// Runs `rows` once for each row of `ranges`. OFFSET 0 keeps the planner from making it a join over the whole table.
fn for_each(ranges: &str, rows: &str) -> String {
    format!("SELECT _decant_rows.* FROM {ranges}, LATERAL ({rows} OFFSET 0) AS _decant_rows")
}
