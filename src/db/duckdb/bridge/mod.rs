//! A table function that lets one `INSERT ... SELECT` pull a chunk's Arrow batches.
//!
//! DuckDB's appender would copy and check every string, and then copy it again.

mod vectors;

use std::collections::HashMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow_array::RecordBatch;
use duckdb::Connection;
use duckdb::core::{DataChunkHandle, LogicalTypeHandle, LogicalTypeId};
use duckdb::vtab::{BindInfo, InitInfo, TableFunctionInfo, VTab};
use parking_lot::Mutex;

use super::types;
use crate::contract::ChunkStream;
use crate::model::{Column, Error, Result};
use crate::policy::HEAVY_ROW_BYTES;

const FUNCTION: &str = "decant_chunk";

type BoxError = Box<dyn StdError>;

/// The chunks that are being written to one database, by the number that SQL knows each by.
#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<HashMap<i64, Arc<Feed>>>>);

struct Feed {
    columns: Vec<Column>,
    stream: ChunkStream,
    heavy_bytes: Option<usize>,
    position: Mutex<Position>,
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Position {
    /// The batch in hand, and how many of its rows are handed over. DuckDB's vectors point into it.
    batch: Option<(RecordBatch, usize)>,
    heavy_bytes: usize,
}

impl Feeds {
    pub fn register(connection: &Connection) -> Result<Feeds> {
        let feeds = Feeds::default();
        connection.register_table_function_with_extra_info::<ChunkScan, _>(FUNCTION, &feeds)?;
        Ok(feeds)
    }

    /// Runs `insert`, giving it the SQL of a table that yields the stream's rows.
    ///
    /// With `heavy_bytes`, the table ends early once it has yielded that many bytes of heavy rows.
    ///
    /// The statement must scan that table once and store its rows straight away, as a plain INSERT or CREATE TABLE AS
    /// does. Strings are lent to DuckDB only until it asks for more rows.
    pub fn scan<T>(
        &self,
        columns: &[Column],
        stream: &ChunkStream,
        heavy_bytes: Option<usize>,
        insert: impl FnOnce(&str) -> duckdb::Result<T>,
    ) -> Result<T> {
        static NEXT_ID: AtomicI64 = AtomicI64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let feed = Feed {
            columns: columns.to_vec(),
            stream: stream.clone(),
            heavy_bytes,
            position: Mutex::default(),
            failure: Mutex::default(),
        };
        let feed = Arc::new(feed);
        self.0.lock().insert(id, feed.clone());
        let result = insert(&format!("{FUNCTION}({id})"));
        self.0.lock().remove(&id);
        // DuckDB passes on only the text of the stream's error.
        result.map_err(|error| feed.failure.lock().take().unwrap_or_else(|| error.into()))
    }
}

struct ChunkScan;

impl VTab for ChunkScan {
    type InitData = ();
    type BindData = Arc<Feed>;

    fn parameters() -> Option<Vec<LogicalTypeHandle>> {
        Some(vec![LogicalTypeId::Bigint.into()])
    }

    #[allow(unsafe_code)]
    fn bind(bind: &BindInfo) -> Result<Arc<Feed>, BoxError> {
        // SAFETY: `register` gave the function a `Feeds`, which DuckDB keeps for as long as the function exists.
        let feeds = unsafe { &*bind.get_extra_info::<Feeds>() };
        let feed =
            feeds.0.lock().get(&bind.get_parameter(0).to_int64()).cloned().ok_or("no such chunk is being loaded")?;
        for column in &feed.columns {
            bind.add_result_column(&column.name, types::handle(&column.ty));
        }
        Ok(feed)
    }

    fn init(init: &InitInfo) -> Result<(), BoxError> {
        init.set_max_threads(1);
        Ok(())
    }

    #[allow(unsafe_code)]
    fn func(call: &TableFunctionInfo<Self>, output: &mut DataChunkHandle) -> Result<(), BoxError> {
        let feed = call.get_bind_data();
        let mut position = feed.position.lock();
        while position.batch.as_ref().is_none_or(|(batch, done)| *done == batch.num_rows()) {
            position.batch = None;

            let batch = match feed.heavy_bytes {
                Some(most) if position.heavy_bytes >= most => None,
                _ => feed.stream.next_batch().inspect_err(|error| *feed.failure.lock() = Some(error.clone()))?,
            };
            let Some(batch) = batch else {
                output.set_len(0);
                return Ok(());
            };
            if !has_types(&batch, &feed.columns) {
                return Err("a batch has the wrong column types".into());
            }
            // Only an unbroken run of heavy batches counts, wherever in the chunk it starts.
            let bytes = batch.get_array_memory_size();
            let is_heavy = bytes > batch.num_rows() * HEAVY_ROW_BYTES;
            position.heavy_bytes = if is_heavy { position.heavy_bytes + bytes } else { 0 };
            position.batch = Some((batch, 0));
        }
        let (batch, done) = position.batch.as_mut().expect("the loop ends with rows in hand");
        // SAFETY: `bind` declared the output with the types that the batch was just checked for. The batch stays in
        // `position` until the next call, by when the statements that `scan` allows have copied its strings.
        *done += unsafe { vectors::fill_chunk(output, batch, *done) }?;
        Ok(())
    }
}

fn has_types(batch: &RecordBatch, columns: &[Column]) -> bool {
    batch.columns().iter().map(|array| array.data_type().clone()).eq(columns.iter().map(|column| column.ty.arrow()))
}
