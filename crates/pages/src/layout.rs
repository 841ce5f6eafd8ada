//! The layout of the files that we write, whether an owner publishes them or an enclave delivers
//! them.

use std::str::FromStr;

use arrow::datatypes::Schema;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

/// A row group is the unit of pruning, of read-ahead and of parallel work in the enclave.
pub const ROW_GROUP_ROWS: usize = 128 << 10;

/// The most that a row group's values take in memory, give or take one batch.
pub const ROW_GROUP_BYTES: usize = 64 << 20;

/// A larger dictionary falls out of the cache, and is slower than none.
const DICTIONARY_BYTES: usize = 128 << 10;

/// Integers with more values than fit here are stored as packed differences, which are smaller than
/// what a codec makes of them, and several times quicker to read.
const INTEGER_DICTIONARY_BYTES: usize = 16 << 10;

/// The writer reserves a mebibyte for each column of packed differences, however few its rows.
const MOST_DELTA_COLUMNS: usize = 256;

/// How pages are compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// Snappy, which every reader has.
    #[default]
    Snappy,
    /// Parquet's `LZ4_RAW`.
    Lz4,
    /// Zstandard, at level 1.
    Zstd,
    /// No compression.
    None,
}

/// The properties of a file with these columns, but for its encryption.
pub fn writer_properties(codec: Codec, schema: &Schema) -> Result<WriterPropertiesBuilder> {
    let mut properties = WriterProperties::builder()
        .set_compression(match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Lz4 => Compression::LZ4_RAW,
            Codec::Zstd => Compression::ZSTD(ZstdLevel::default()),
            Codec::None => Compression::UNCOMPRESSED,
        })
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        // The writer cannot encrypt bloom filters.
        .set_bloom_filter_enabled(false);
    let stored = ArrowSchemaConverter::new().convert(schema)?;
    let columns = stored.columns().iter();
    let integers =
        columns.filter(|column| matches!(column.physical_type(), Type::INT32 | Type::INT64));
    for column in integers.take(MOST_DELTA_COLUMNS) {
        properties = properties
            .set_column_dictionary_page_size_limit(column.path().clone(), INTEGER_DICTIONARY_BYTES)
            .set_column_encoding(column.path().clone(), Encoding::DELTA_BINARY_PACKED);
    }
    Ok(properties)
}

impl FromStr for Codec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "snappy" => Ok(Self::Snappy),
            "lz4" => Ok(Self::Lz4),
            "zstd" => Ok(Self::Zstd),
            "none" => Ok(Self::None),
            _ => Err("use snappy, lz4, zstd or none"),
        }
    }
}
