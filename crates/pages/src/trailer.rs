//! What the end of a Parquet file says about its encryption, before any key is known.
//! The Parquet reader keeps this to itself.

use crate::thrift::{BINARY, STRUCT, TRUE, Thrift};
use crate::{Error, Result};

/// The encryption's part of `FileCryptoMetaData`, or of a plain footer.
#[derive(Debug, Default)]
pub struct Trailer {
    /// Whether the file's magic is `PARE`.
    pub encrypted_footer: bool,
    /// What the writer says of the footer's key.
    pub key_metadata: Vec<u8>,
    /// The first part of the file's AAD, if the file holds it.
    pub stored_aad_prefix: Option<Vec<u8>>,
    /// Whether the reader must supply it.
    pub needs_aad_prefix: bool,
    /// The second part.
    pub aad_file_unique: Vec<u8>,
    /// The footer's module, or else the plain footer and its signature.
    pub footer: Vec<u8>,
    /// 1 for AES_GCM_V1, and 2 for AES_GCM_CTR_V1.
    pub algorithm: Option<i64>,
}

impl Trailer {
    /// `bytes` are those that the length at the file's end counts.
    pub fn parse(encrypted_footer: bool, bytes: Vec<u8>) -> Result<Self> {
        let mut trailer = Self {
            encrypted_footer,
            ..Self::default()
        };
        // The fields of FileCryptoMetaData, or of FileMetaData.
        let (algorithm, key_metadata) = if encrypted_footer { (1, 2) } else { (8, 9) };
        let mut thrift = Thrift(&bytes);
        let parsed = thrift.fields(|thrift, id, kind| match kind {
            STRUCT if id == algorithm => trailer.parse_algorithm(thrift),
            BINARY if id == key_metadata => {
                thrift.binary().map(|bytes| trailer.key_metadata = bytes)
            }
            _ => thrift.skip(kind, 0),
        });
        parsed.ok_or(Error::MalformedFooter)?;
        trailer.footer = if encrypted_footer {
            thrift.0.to_vec()
        } else {
            bytes
        };
        Ok(trailer)
    }

    /// What the AAD of each of the file's modules starts with.
    pub fn file_aad(&self, supplied_prefix: Option<&str>) -> Vec<u8> {
        let prefix = supplied_prefix
            .map(str::as_bytes)
            .or(self.stored_aad_prefix.as_deref());
        [prefix.unwrap_or_default(), &self.aad_file_unique].concat()
    }

    fn parse_algorithm(&mut self, thrift: &mut Thrift) -> Option<()> {
        thrift.fields(|thrift, algorithm, _| {
            self.algorithm = Some(algorithm);
            thrift.fields(|thrift, id, kind| {
                match (id, kind) {
                    (1, BINARY) => self.stored_aad_prefix = Some(thrift.binary()?),
                    (2, BINARY) => self.aad_file_unique = thrift.binary()?,
                    (3, TRUE) => self.needs_aad_prefix = true,
                    _ => thrift.skip(kind, 0)?,
                }
                Some(())
            })
        })
    }
}
