//! A file's decrypted footer: its columns, and where each row group has them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use enclave_query_dataset::FileKeys;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader,
};
use parquet::file::reader::Length;
use parquet::schema::types::SchemaDescriptor;

use crate::{Error, Result, Trailer, VerifiedRanges};

/// What it takes to read a file's row groups. It holds the file's keys.
pub struct Footer {
    pub(crate) metadata: ArrowReaderMetadata,
    pub(crate) keys: FileKeys,
    /// What the AAD of each of the file's modules starts with.
    pub(crate) aad: Vec<u8>,
    /// The index of each top-level field, by its name.
    fields: HashMap<String, usize>,
    /// The leaf columns of each top-level field.
    leaves: Vec<Range<usize>>,
}

impl Footer {
    /// Where the footer starts, given at least the file's last eight bytes.
    pub fn start(tail: &VerifiedRanges) -> Result<u64> {
        let end = tail
            .len()
            .checked_sub(FOOTER_SIZE as u64)
            .ok_or(Error::ShorterThanFooter)?;
        let last = tail.tail(end)?;
        let last = FooterTail::try_new(last.first_chunk().ok_or(Error::ShorterThanFooter)?)?;
        end.checked_sub(last.metadata_length() as u64)
            .ok_or(Error::ShorterThanFooter)
    }

    /// Reads it from a range that goes from its [start](Self::start) to the file's end.
    pub fn read(tail: &VerifiedRanges, keys: FileKeys, aad_prefix: Option<&str>) -> Result<Self> {
        let metadata = Arc::new(decrypt(tail, &keys, aad_prefix)?);
        let stored = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
        let schema = Arc::unwrap_or_clone(view_schema(stored.schema()));
        let schema = Arc::new(schema.with_metadata(stored.schema().metadata().clone()));
        let metadata =
            ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(schema))?;

        let bytes = tail.tail(Self::start(tail)?)?;
        let (footer, end) = bytes
            .split_last_chunk::<FOOTER_SIZE>()
            .ok_or(Error::MalformedFooter)?;
        let aad = Trailer::parse(end.ends_with(b"PARE"), footer.to_vec())?.file_aad(aad_prefix);

        // Of two fields with one name, the first counts.
        let names = metadata
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone());
        let fields = names
            .enumerate()
            .rev()
            .map(|(index, name)| (name, index))
            .collect();
        let leaves = leaves_by_field(metadata.parquet_schema());
        Ok(Self {
            metadata,
            keys,
            aad,
            fields,
            leaves,
        })
    }

    /// The row groups, with their statistics.
    pub fn metadata(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// The file's columns, as a [`view_schema`].
    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// The index of the top-level field with this name.
    pub fn field(&self, name: &str) -> Option<usize> {
        self.fields.get(name).copied()
    }

    /// The indexes of a top-level field's leaf columns.
    pub fn leaves(&self, field: usize) -> Range<usize> {
        self.leaves[field].clone()
    }

    /// The column chunks of a top-level field in one row group.
    pub fn chunks(&self, group: usize, field: usize) -> &[ColumnChunkMetaData] {
        &self.metadata().row_group(group).columns()[self.leaves(field)]
    }
}

/// The schema with text and bytes as views, which point into their pages and so copy nothing.
pub fn view_schema(stored: &Schema) -> SchemaRef {
    let as_view = |field: &FieldRef| {
        let view = match field.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
            DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
            _ => return field.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(view))
    };
    Arc::new(Schema::new(
        stored.fields().iter().map(as_view).collect::<Fields>(),
    ))
}

fn decrypt(
    tail: &VerifiedRanges,
    keys: &FileKeys,
    aad_prefix: Option<&str>,
) -> Result<ParquetMetaData> {
    let mut decryption = FileDecryptionProperties::builder(keys.footer.expose().to_vec());
    for (column, key) in &keys.columns {
        decryption = decryption.with_column_key(column, key.expose().to_vec());
    }
    if let Some(prefix) = aad_prefix {
        decryption = decryption.with_aad_prefix(prefix.into());
    }
    let reader = ParquetMetaDataReader::new().with_decryption_properties(Some(decryption.build()?));
    // The reader's own message for a plaintext footer with a bad signature would give away the good
    // one.
    reader
        .parse_and_finish(tail)
        .map_err(|_| Error::FooterNotAuthentic)
}

fn leaves_by_field(schema: &SchemaDescriptor) -> Vec<Range<usize>> {
    let mut leaves = vec![0..0; schema.root_schema().get_fields().len()];
    for leaf in 0..schema.num_columns() {
        let range = &mut leaves[schema.get_column_root_idx(leaf)];
        let start = if range.start == range.end {
            leaf
        } else {
            range.start
        };
        *range = start..leaf + 1;
    }
    leaves
}
