//! Batches as a Parquet file.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNanoType;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch, StringArray};
use arrow_schema::extension::{Json, Uuid};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::{self, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use crate::db::text;
use crate::model::{Column, Compression, Error, LogicalType, Result};

/// With more values than this, a dictionary takes longer to build than it saves.
const MOST_DICTIONARY_VALUES: u64 = 20_000;

fn failed(error: impl std::fmt::Display) -> Error {
    Error::database(format!("can't write Parquet: {error}"))
}

fn field(name: &str, ty: &LogicalType, nullable: bool) -> Field {
    let plain = |data_type| Field::new(name, data_type, nullable);
    match ty {
        LogicalType::Uuid => plain(ty.arrow()).with_extension_type(Uuid),
        LogicalType::Json => plain(ty.arrow()).with_extension_type(Json::default()),
        // Parquet's own has no sign and no microseconds.
        LogicalType::Interval => plain(DataType::Utf8),
        LogicalType::List(inner) => plain(DataType::List(field("element", inner, true).into())),
        _ => plain(ty.arrow()),
    }
}

fn convert(array: &ArrayRef, to: &DataType) -> ArrayRef {
    match (array.data_type(), to) {
        (DataType::Interval(_), _) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>().iter();
            Arc::new(intervals.map(|interval| interval.map(text::interval)).collect::<StringArray>())
        }
        (_, DataType::List(element)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(element.clone(), offsets, convert(&values, element.data_type()), nulls))
        }
        _ => array.clone(),
    }
}

/// A row group is held in memory until it has `group_bytes`.
pub fn write(
    file: &mut File,
    columns: &[Column],
    (compression, group_bytes): (Compression, usize),
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let fields = columns.iter().map(|column| field(&column.name, &column.ty, column.may_be_null()));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let mut properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk).set_compression(
        match compression {
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
            Compression::None => basic::Compression::UNCOMPRESSED,
        },
    );
    for Column { name, ty, distribution, .. } in columns {
        let path = || ColumnPath::new(vec![name.clone()]);
        if distribution.is_some_and(|known| known.distinct_values > MOST_DICTIONARY_VALUES) {
            properties = properties.set_column_dictionary_enabled(path(), false);
        }
        // The least and greatest of scattered texts are slow to find, and let a reader skip nothing.
        if *ty == LogicalType::Text && distribution.is_some_and(|known| !known.may_have_runs) {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
        }
    }
    let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build())).map_err(failed)?;
    for batch in batches {
        let arrays =
            batch?.columns().iter().zip(schema.fields()).map(|(array, to)| convert(array, to.data_type())).collect();
        writer.write(&RecordBatch::try_new(schema.clone(), arrays).map_err(failed)?).map_err(failed)?;
        if writer.in_progress_size() >= group_bytes {
            writer.flush().map_err(failed)?;
        }
    }
    writer.close().map(drop).map_err(failed)
}
