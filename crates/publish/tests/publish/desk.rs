//! An owner's folder in a temporary directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::FieldRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use enclave_query_dataset::{DataFile, Manifest, Name};
use enclave_query_owner::{Config, Owner};
use enclave_query_publish::{Progress, PublishOptions, Published, Publisher, Result, type_name};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

pub(crate) struct Desk {
    folder: TempDir,
    pub(crate) publisher: Publisher,
    notices: Mutex<String>,
}

/// The table that tests work on.
pub(crate) fn table() -> Name {
    "t".parse().unwrap()
}

pub(crate) fn appending() -> PublishOptions {
    PublishOptions {
        append: true,
        ..PublishOptions::default()
    }
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

pub(crate) fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, reasons: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(
        reasons.iter().all(|reason| message.contains(reason)),
        "{reasons:?} are not all in: {message}"
    );
}

pub(crate) fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    fs::write(path, bytes).unwrap();
}

impl Desk {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Owner::create(folder.path(), Config::new("owner".parse().unwrap()), true).unwrap();
        Self::open(folder)
    }

    pub(crate) fn open(folder: TempDir) -> Self {
        let owner =
            Owner::with_config(folder.path(), Config::new("owner".parse().unwrap())).unwrap();
        Self {
            folder,
            publisher: Publisher::new(owner).unwrap(),
            notices: Mutex::default(),
        }
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub(crate) fn write_parquet(
        &self,
        file: &str,
        batch: &RecordBatch,
        properties: Option<WriterProperties>,
    ) -> PathBuf {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), properties).unwrap();
        writer.write(batch).unwrap();
        self.write(file, writer.into_inner().unwrap())
    }

    pub(crate) fn publish(&self, inputs: &[&str], options: &PublishOptions) -> Result<Published> {
        let paths: Vec<_> = inputs.iter().map(|input| self.path(input)).collect();
        self.publisher.publish(&table(), &paths, options, self)
    }

    pub(crate) fn publish_csv(
        &self,
        text: impl AsRef<[u8]>,
        options: &PublishOptions,
    ) -> Result<Published> {
        self.write("input.csv", text);
        self.publish(&["input.csv"], options)
    }

    pub(crate) fn manifest(&self) -> Arc<Manifest> {
        self.publisher
            .owner()
            .catalog()
            .current(&table())
            .unwrap()
            .unwrap()
            .1
    }

    /// The path of a manifest's location.
    pub(crate) fn stored(&self, location: &str) -> PathBuf {
        match location.strip_prefix("file://") {
            Some(path) => percent_encoding::percent_decode_str(path)
                .decode_utf8()
                .unwrap()
                .as_ref()
                .into(),
            None => self.path("storage").join(location),
        }
    }

    pub(crate) fn files_in_storage(&self) -> usize {
        fs::read_dir(self.path("storage")).map_or(0, Iterator::count)
    }

    pub(crate) fn notices(&self) -> String {
        self.notices.lock().unwrap().clone()
    }

    pub(crate) fn reader(&self, file: &DataFile) -> ParquetRecordBatchReaderBuilder<File> {
        let keys = self
            .publisher
            .owner()
            .keyring()
            .unwrap(&file.envelopes)
            .unwrap();
        let mut decryption = FileDecryptionProperties::builder(keys.footer.expose().to_vec());
        for (path, key) in &keys.columns {
            decryption = decryption.with_column_key(path, key.expose().to_vec());
        }
        if let Some(prefix) = &file.aad_prefix {
            decryption = decryption.with_aad_prefix(prefix.clone().into_bytes());
        }
        let options =
            ArrowReaderOptions::new().with_file_decryption_properties(decryption.build().unwrap());
        ParquetRecordBatchReaderBuilder::try_new_with_options(
            File::open(self.stored(&file.location)).unwrap(),
            options,
        )
        .unwrap()
    }

    /// A version's rows.
    pub(crate) fn rows(&self, manifest: &Manifest) -> RecordBatch {
        let mut batches = Vec::new();
        for file in &manifest.files {
            for stored in self.reader(file).build().unwrap() {
                let stored = stored.unwrap();
                let column = |field: &FieldRef| match (
                    file.partition.get(field.name()),
                    stored.column_by_name(field.name()),
                ) {
                    (Some(value), _) => cast(
                        &StringArray::from(vec![value.as_deref(); stored.num_rows()]),
                        field.data_type(),
                    ),
                    (None, Some(column)) => cast(column, field.data_type()),
                    (None, None) => Ok(new_null_array(field.data_type(), stored.num_rows())),
                };
                let columns = manifest
                    .schema
                    .fields()
                    .iter()
                    .map(|field| column(field).unwrap())
                    .collect();
                batches.push(RecordBatch::try_new(manifest.schema.clone(), columns).unwrap());
            }
        }
        let rows = concat_batches(&manifest.schema, &batches).unwrap();
        assert_eq!(rows.num_rows() as u64, manifest.rows());
        rows
    }

    /// The current version, as a line of columns and types, and then a line for each row.
    pub(crate) fn shown(&self) -> Vec<String> {
        let rows = self.rows(&self.manifest());
        let fields = rows.schema_ref().fields().iter();
        let header: Vec<_> = fields
            .map(|field| format!("{} {}", field.name(), type_name(field.data_type())))
            .collect();
        let options = FormatOptions::new().with_null("null");
        let columns: Vec<_> = rows
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect();
        let line = |row| {
            columns
                .iter()
                .map(|column| column.value(row).to_string())
                .collect::<Vec<_>>()
                .join("|")
        };
        [header.join("|")]
            .into_iter()
            .chain((0..rows.num_rows()).map(line))
            .collect()
    }
}

impl Progress for Desk {
    fn notice(&self, text: &str) {
        self.notices.lock().unwrap().extend([text, "\n"]);
    }
}
