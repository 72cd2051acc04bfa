//! Staged rows. Each chunk is a table of its own, whose comment is its receipt once it is whole.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::catalog::{Listing, Names};
use super::design::Pair;
use super::native::Encoder;
use super::sql::{self, Table};
use super::target::ChTarget;
use crate::config::Block;
use crate::contract::{ChunkSink, ChunkStream};
use crate::db::records::to_json;
use crate::model::{Receipt, Result};

const INSERT_ROWS: Block = Block("CLICKHOUSE_INSERT_ROWS");

/// Each insert makes a part. The server would merge a chunk's parts while it should be taking more rows, and then merge
/// them again in the table. So it leaves them be, until a load has made this many.
const MOST_UNMERGED_PARTS: usize = 200;

pub struct Staging<'a> {
    target: &'a ChTarget<'a>,
    names: Names,
    /// Chunks are made like it. It has no rows, unless it `takes_all`.
    pattern: Table,
    takes_all: bool,
    /// What its chunks' names say that they hold.
    kind: &'static str,
    encoder: Encoder,
    shard_key: String,
    /// Fresh memory takes as long to get as to fill.
    buffers: Mutex<Vec<Vec<u8>>>,
    parts: AtomicUsize,
    pub chunks: Mutex<BTreeMap<u32, (Table, Receipt)>>,
}

impl<'a> Staging<'a> {
    pub fn new(
        target: &'a ChTarget<'a>,
        names: &Names,
        (kind, pattern): (&'static str, Table),
        pairs: &[Pair],
        shard_key: &str,
    ) -> Staging<'a> {
        let columns = pairs.iter().map(|pair| (pair.column.clone(), pair.carrier.clone())).collect();
        let encoder = Encoder { columns, abilities: target.store.abilities };
        let (names, shard_key) = (names.clone(), shard_key.to_owned());
        Staging {
            target,
            names,
            pattern,
            takes_all: false,
            kind,
            encoder,
            shard_key,
            buffers: Mutex::default(),
            parts: AtomicUsize::new(0),
            chunks: Mutex::default(),
        }
    }

    /// For a table that is too small to be worth its chunks' statements. It can't be resumed.
    pub fn write_straight_to(&mut self, next: Table) -> &Table {
        (self.pattern, self.takes_all) = (next, true);
        &self.pattern
    }

    pub fn straight_to(&self) -> Option<&Table> {
        self.takes_all.then_some(&self.pattern)
    }

    /// Takes on the chunks that still have all their rows. A server that crashes can lose some.
    pub fn adopt(&self, listings: &[Listing]) {
        let start = format!("{}{}_", self.names.prefix, self.kind);
        for entry in listings[0].0.iter().filter(|entry| entry.name.starts_with(&start)) {
            let rows: Option<u64> = listings.iter().map(|listing| listing.get(&entry.name)?.total_rows).sum();
            let receipt = serde_json::from_str::<Receipt>(&entry.comment).ok();
            if let Some(receipt) = receipt.filter(|receipt| Some(receipt.rows) == rows) {
                self.chunks.lock().insert(receipt.chunk.id, (self.pattern.beside(&entry.name), receipt));
            }
        }
    }

    pub fn tables(&self) -> Vec<Table> {
        self.chunks.lock().values().map(|(table, _)| table.clone()).collect()
    }

    pub fn promised_rows(&self) -> u64 {
        self.chunks.lock().values().map(|(_, receipt)| receipt.rows).sum()
    }

    /// A node's share of the rows, to stand after FROM.
    pub fn rows(&self) -> String {
        let names: Vec<_> = self.tables().into_iter().chain([self.pattern.clone()]).map(|table| table.name).collect();
        format!("merge({}, '^({})$')", sql::string(&self.pattern.database), names.join("|"))
    }

    pub fn insert_statement(&self, table: &Table) -> String {
        let table = match self.target.store.cluster() {
            Some(cluster) => format!("FUNCTION cluster({}, {table}, {})", sql::string(cluster), self.shard_key),
            None => table.to_string(),
        };
        let columns = sql::names(self.encoder.columns.iter().map(|(column, _)| &column.name));
        self.target.templates.render(INSERT_ROWS, &[("TABLE", &table), ("COLUMNS", &columns)])
    }
}

impl ChunkSink for Staging<'_> {
    fn write_chunk(&self, stream: &ChunkStream) -> Result<()> {
        let (store, table) =
            (&self.target.store, self.straight_to().cloned().unwrap_or_else(|| self.names.fresh(self.kind)));
        if !self.takes_all {
            store.execute(&format!("CREATE TABLE {table} AS {} COMMENT 'being written'", self.pattern))?;
        }
        // The nodes take turns at dealing rows to the shards.
        let node = &store.nodes[stream.chunk().id as usize % store.nodes.len()];
        let (insert, most) = (self.insert_statement(&table), self.target.insert_bytes);
        let (mut inserts, mut is_unmerged) = (0, false);
        let mut send = |blocks: &mut Vec<u8>| {
            inserts += 1;
            let stays_unmerged = self.parts.fetch_add(1, Ordering::Relaxed) < MOST_UNMERGED_PARTS && inserts > 2;
            if !self.takes_all && std::mem::replace(&mut is_unmerged, stays_unmerged) != stays_unmerged {
                let (verb, value) = if stays_unmerged { ("MODIFY", " = 1") } else { ("RESET", "") };
                store.execute(&format!(
                    "ALTER TABLE {table} {verb} SETTING max_bytes_to_merge_at_max_space_in_pool{value}"
                ))?;
            }
            node.insert(&insert, blocks)
        };
        // Each insert is sent whole, so a slow source can't make the server give up on one.
        let (mut blocks, mut rows) = (self.buffers.lock().pop().unwrap_or_default(), 0);
        while let Some(batch) = stream.next_batch()? {
            blocks.reserve(if blocks.is_empty() { most + most / 4 } else { 0 });
            rows += batch.num_rows() as u64;
            self.encoder.put_block(&mut blocks, &batch)?;
            if blocks.len() >= most {
                send(&mut blocks)?;
            }
        }
        if !blocks.is_empty() {
            send(&mut blocks)?;
        }
        self.buffers.lock().push(blocks);
        // Publishing counts the rows of the next version in any case.
        let receipt = stream.receipt(if self.takes_all { rows } else { store.count(&table)? })?;
        if !self.takes_all {
            store
                .first()
                .execute(&format!("ALTER TABLE {table} MODIFY COMMENT {}", sql::string(&to_json(&receipt))))?;
        }
        self.chunks.lock().insert(receipt.chunk.id, (table, receipt));
        Ok(())
    }
}
