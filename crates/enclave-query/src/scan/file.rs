//! Opens files: their block lists, their keys and their footers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::encryption::decrypt::FileDecryptionProperties;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{FooterTail, ParquetMetaDataReader};
use enclave_query_dataset::{BLOCK_SIZE, BlockList, DataFile, FileKeys};
use enclave_query_pages::Trailer;
use futures::{StreamExt, TryStreamExt, stream};

use super::Scan;
use super::fetch::{Fetch, VerifiedRanges, damaged};
use crate::cache::Key;
use crate::error::unreadable;
use crate::owners::TableName;
use crate::platform::Place;
use crate::{Result, views};

/// How many files are opened at once.
const CONCURRENCY: usize = 64;

/// A file whose footer has been verified and decrypted. It holds the file's keys.
pub(super) struct OpenFile {
    pub(super) place: Place,
    pub(super) blocks: BlockList,
    pub(super) footer: ArrowReaderMetadata,
    pub(super) keys: FileKeys,
    /// What the AAD of each of its modules starts with.
    pub(super) aad: Vec<u8>,
}

/// The files that one execution's scans hold open, so that a table that it names twice is opened once.
#[derive(Default)]
pub(crate) struct OpenFiles(Mutex<HashMap<TableName, Arc<tokio::sync::Mutex<OfTable>>>>);

/// By their places in the manifest.
type OfTable = HashMap<usize, Weak<OpenFile>>;

/// Opens these files of the manifest. The owner is asked for the keys of those that are not open already.
pub(super) async fn open(scan: &Scan, files: &[usize]) -> Result<Vec<Arc<OpenFile>>> {
    let cache = &scan.core.cache;
    let key = |file: usize| Key {
        owner: scan.table.name.owner.clone(),
        file: scan.file(file).block_list_digest,
        column: None,
    };
    let held = scan.execution.files.of(&scan.table.name);
    let mut held = held.lock().await;
    let find = |&file: &usize| held.get(&file).and_then(Weak::upgrade).or_else(|| cache.get(&key(file)));
    let mut opened: Vec<_> = files.iter().map(find).collect();

    let closed: Vec<_> = files.iter().zip(&opened).filter(|(_, open)| open.is_none()).map(|(&file, _)| file).collect();
    let keys = scan.core.owners.release(&scan.table, &closed).await?;
    let opening = stream::iter(closed.into_iter().zip(keys)).map(|(file, keys)| async move {
        let open = Arc::new(OpenFile::open(scan, scan.file(file), keys).await?);
        let bytes = open.footer.metadata().memory_size() + BlockList::stored_size(scan.file(file).size) as usize;
        cache.insert(key(file), open.clone(), bytes);
        Ok(open)
    });
    let fresh: Result<Vec<_>> = opening.buffered(CONCURRENCY).try_collect().await;
    opened.iter_mut().filter(|open| open.is_none()).zip(fresh?).for_each(|(place, open)| *place = Some(open));
    let opened: Vec<_> = opened.into_iter().flatten().collect();
    held.extend(files.iter().copied().zip(opened.iter().map(Arc::downgrade)));
    Ok(opened)
}

impl OpenFiles {
    fn of(&self, table: &TableName) -> Arc<tokio::sync::Mutex<OfTable>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(table.clone()).or_default().clone()
    }
}

impl OpenFile {
    async fn open(scan: &Scan, file: &DataFile, keys: FileKeys) -> Result<Self> {
        let at = |location: &str| Place::Storage(scan.table.name.owner.clone(), location.into());
        let (place, failed) = (at(&file.location), |error| unreadable(&file.location, error));
        // Most footers lie within the last two blocks, so one round trip is enough.
        let guess = (file.size / BLOCK_SIZE).saturating_sub(1) * BLOCK_SIZE;
        let list = Fetch::start(scan, &at(&file.block_list), 0..BlockList::stored_size(file.size));
        let tail = Fetch::start(scan, &place, guess..file.size);
        let blocks = BlockList::open(&list.unverified().await?, file).map_err(|damage| damaged(&place, &damage))?;
        let mut tail = VerifiedRanges::new(file.size, [tail.verified(&place, &blocks).await?]);

        let start = footer_start(&tail, file.size).map_err(failed)?;
        if start < guess {
            let whole = Fetch::start(scan, &place, blocks.covering(&(start..file.size)));
            tail = VerifiedRanges::new(file.size, [whole.verified(&place, &blocks).await?]);
        }
        let footer = read_footer(&tail, file, &keys).map_err(failed)?;
        let aad = read_aad(&tail, start, file).map_err(failed)?;
        Ok(Self { place, blocks, footer, keys, aad })
    }
}

fn footer_start(tail: &VerifiedRanges, size: u64) -> Result<u64, ParquetError> {
    let too_short = || ParquetError::EOF("it is shorter than its footer".to_owned());
    let end = size.checked_sub(FOOTER_SIZE as u64).ok_or_else(too_short)?;
    let length = FooterTail::try_new(tail.tail(end)?.first_chunk().ok_or_else(too_short)?)?.metadata_length();
    end.checked_sub(length as u64).ok_or_else(too_short)
}

fn read_aad(tail: &VerifiedRanges, footer_start: u64, file: &DataFile) -> Result<Vec<u8>, ParquetError> {
    let bytes = tail.tail(footer_start)?;
    let parse = |(footer, end): (&[u8], &[u8; FOOTER_SIZE])| Trailer::parse(end.ends_with(b"PARE"), footer.to_vec());
    let trailer = bytes.split_last_chunk().and_then(parse);
    Ok(trailer
        .ok_or_else(|| ParquetError::General("its footer is damaged".to_owned()))?
        .file_aad(file.aad_prefix.as_deref()))
}

fn read_footer(tail: &VerifiedRanges, file: &DataFile, keys: &FileKeys) -> Result<ArrowReaderMetadata, ParquetError> {
    let mut decryption = FileDecryptionProperties::builder(keys.footer.expose().to_vec());
    for (column, key) in &keys.columns {
        decryption = decryption.with_column_key(column, key.expose().to_vec());
    }
    if let Some(prefix) = &file.aad_prefix {
        decryption = decryption.with_aad_prefix(prefix.clone().into_bytes());
    }
    let reader = ParquetMetaDataReader::new().with_decryption_properties(Some(decryption.build()?));
    // The reader's own message for a plaintext footer with a bad signature would give away the good one.
    let metadata =
        reader.parse_and_finish(tail).map_err(|_| ParquetError::General("its footer does not decrypt".to_owned()))?;

    let metadata = Arc::new(metadata);
    let natural = ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?;
    let views = views::schema(natural.schema());
    let views = Arc::new(Arc::unwrap_or_clone(views).with_metadata(natural.schema().metadata().clone()));
    ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(views))
}

impl Scan {
    pub(super) fn file(&self, index: usize) -> &DataFile {
        &self.table.manifest.files[index]
    }
}
