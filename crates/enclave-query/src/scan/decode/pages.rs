//! The pages of one column chunk, decrypted and decompressed. The Parquet reader decrypts pages only for itself.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::column_crypto_metadata::ColumnCryptoMetaData;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use enclave_query_pages::{ChunkCipher, Module, module_length, struct_length};

use crate::scan::fetch::VerifiedRanges;
use crate::scan::file::OpenFile;

/// Gives a reader that knows where the pages lie each one's header and body, as if they had never been encrypted.
struct Sealed {
    cipher: ChunkCipher,
    file_size: u64,
    /// Each page's place in the file, and its two modules.
    pages: Vec<(u64, [(Module, Bytes); 2])>,
}

pub(super) fn open(file: &OpenFile, ranges: &VerifiedRanges, group: usize, leaf: usize) -> Result<Box<dyn PageReader>> {
    let row_group = file.footer.metadata().row_group(group);
    let (chunk, rows) = (row_group.column(leaf), row_group.num_rows() as usize);
    let key = match chunk.crypto_metadata() {
        None => return Ok(Box::new(SerializedPageReader::new(Arc::new(ranges.clone()), chunk, rows, None)?)),
        Some(ColumnCryptoMetaData::ENCRYPTION_WITH_FOOTER_KEY) => Some(&file.keys.footer),
        Some(ColumnCryptoMetaData::ENCRYPTION_WITH_COLUMN_KEY(own)) => {
            file.keys.columns.get(&own.path_in_schema.join("."))
        }
    };
    let cipher = key.and_then(|key| ChunkCipher::new(key, &file.aad, group, leaf)).ok_or_else(unopened)?;

    let (start, length) = chunk.byte_range();
    let (mut rest, mut kinds) =
        (ranges.get_bytes(start, length as usize)?, Module::pages(chunk.dictionary_page_offset().is_some()));
    let (mut pages, mut locations) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (offset, [header, body]) = (start + length - rest.len() as u64, kinds.next().ok_or_else(unopened)?);
        let mut take =
            || module_length(&rest).filter(|&length| length <= rest.len()).map(|length| rest.split_to(length));
        let modules = [(header, take().ok_or_else(unopened)?), (body, take().ok_or_else(unopened)?)];
        let compressed_page_size = (modules[0].1.len() + modules[1].1.len()).try_into()?;
        locations.push(PageLocation { offset: offset.try_into()?, compressed_page_size, first_row_index: 0 });
        pages.push((offset, modules));
    }
    let sealed = Arc::new(Sealed { cipher, file_size: ranges.len(), pages });
    Ok(Box::new(SerializedPageReader::new(sealed, chunk, rows, Some(locations))?))
}

impl Length for Sealed {
    fn len(&self) -> u64 {
        self.file_size
    }
}

impl ChunkReader for Sealed {
    type T = std::io::Empty;

    fn get_read(&self, _: u64) -> Result<Self::T> {
        Err(unopened())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let page = self.pages.binary_search_by_key(&start, |page| page.0).map_err(|_| unopened())?;
        let mut plain = Vec::with_capacity(length);
        let [(header, sealed_header), (body, sealed_body)] = &self.pages[page].1;
        self.cipher.open(*header, sealed_header, &mut plain).ok_or_else(unopened)?;
        // Java's writer pads a header with zeros.
        plain.truncate(struct_length(&plain).ok_or_else(unopened)?);
        self.cipher.open(*body, sealed_body, &mut plain).ok_or_else(unopened)?;
        Ok(plain.into())
    }
}

fn unopened() -> ParquetError {
    ParquetError::General("a page does not decrypt".to_owned())
}
