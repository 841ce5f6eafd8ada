//! AES_GCM_V1, as Parquet's specification lays it out. A module is a little-endian u32 length, a
//! nonce, the ciphertext and a tag. Its AAD binds it to its file, its kind and its position.

use enclave_query_dataset::Key;
use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::{Error, Result, Trailer};

/// The size of a module's tag.
pub const TAG_LEN: usize = 16;

const FOOTER: u8 = 0;

/// A module of a column chunk. Data pages are counted from 0.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the specification's names")]
pub enum Module {
    DataPage(i16),
    DictionaryPage,
    DataPageHeader(i16),
    DictionaryPageHeader,
    ColumnIndex,
    OffsetIndex,
    BloomFilterHeader,
    BloomFilterBitset,
}

/// Opens the modules of one column chunk.
pub struct ChunkCipher {
    key: LessSafeKey,
    file_aad: Vec<u8>,
    /// The positions of the row group and the column.
    ordinals: [[u8; 2]; 2],
}

impl Module {
    /// The header and the body of each page that a chunk can have, in their order.
    pub fn pages(has_dictionary: bool) -> impl Iterator<Item = [Self; 2]> {
        let dictionary =
            has_dictionary.then_some([Self::DictionaryPageHeader, Self::DictionaryPage]);
        dictionary
            .into_iter()
            .chain((0..=i16::MAX).map(|page| [Self::DataPageHeader(page), Self::DataPage(page)]))
    }
}

impl ChunkCipher {
    /// For the chunk of the leaf column and the row group with these indexes.
    pub fn new(key: &Key, file_aad: &[u8], group: usize, column: usize) -> Option<Self> {
        let ordinals =
            [i16::try_from(group).ok()?, i16::try_from(column).ok()?].map(i16::to_le_bytes);
        Some(Self {
            key: cipher(key)?,
            file_aad: file_aad.to_vec(),
            ordinals,
        })
    }

    /// Authenticates one whole module, and appends its plaintext to `plain`.
    pub fn open(&self, module: Module, sealed: &[u8], plain: &mut Vec<u8>) -> Result<()> {
        let (kind, page) = match module {
            Module::DataPage(page) => (2, Some(page)),
            Module::DictionaryPage => (3, None),
            Module::DataPageHeader(page) => (4, Some(page)),
            Module::DictionaryPageHeader => (5, None),
            Module::ColumnIndex => (6, None),
            Module::OffsetIndex => (7, None),
            Module::BloomFilterHeader => (8, None),
            Module::BloomFilterBitset => (9, None),
        };
        let mut aad = [&self.file_aad[..], &[kind], self.ordinals.as_flattened()].concat();
        aad.extend(page.into_iter().flat_map(i16::to_le_bytes));
        open(&self.key, &aad, sealed, plain).ok_or(Error::PageNotAuthentic)
    }
}

/// The length of the module that `bytes` start with, counting its first four bytes, which give it.
pub fn module_length(bytes: &[u8]) -> Option<usize> {
    Some(4 + u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

impl Trailer {
    /// Whether `key` opens the footer, or made its signature.
    pub fn is_sealed_by(&self, key: &Key, file_aad: &[u8]) -> bool {
        let aad = [file_aad, &[FOOTER]].concat();
        let check = || {
            let cipher = cipher(key)?;
            if self.encrypted_footer {
                return open(&cipher, &aad, &self.footer, &mut Vec::new());
            }
            // A signature is the nonce and the tag of the footer's encryption, so opening that
            // again checks it.
            let (rest, tag) = self.footer.split_last_chunk::<TAG_LEN>()?;
            let (footer, nonce) = rest.split_last_chunk::<NONCE_LEN>()?;
            let mut sealed = footer.to_vec();
            let nonce = || Nonce::assume_unique_for_key(*nonce);
            let _ = cipher
                .seal_in_place_separate_tag(nonce(), Aad::from(&aad), &mut sealed)
                .ok()?;
            sealed.extend(tag);
            cipher
                .open_in_place(nonce(), Aad::from(&aad), &mut sealed)
                .ok()
                .map(drop)
        };
        check().is_some()
    }
}

fn open(cipher: &LessSafeKey, aad: &[u8], sealed: &[u8], plain: &mut Vec<u8>) -> Option<()> {
    let (nonce, body) = sealed.get(4..)?.split_first_chunk::<NONCE_LEN>()?;
    let start = plain.len();
    plain.extend_from_slice(body);
    let opened = cipher.open_in_place(
        Nonce::assume_unique_for_key(*nonce),
        Aad::from(aad),
        &mut plain[start..],
    );
    let length = opened.map(|opened| opened.len()).ok();
    plain.truncate(start + length.unwrap_or(0));
    length.map(drop)
}

fn cipher(key: &Key) -> Option<LessSafeKey> {
    let algorithm = if key.expose().len() == 16 {
        &AES_128_GCM
    } else {
        &AES_256_GCM
    };
    UnboundKey::new(algorithm, key.expose())
        .ok()
        .map(LessSafeKey::new)
}
