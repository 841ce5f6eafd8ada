//! A table's file: three lines of JSON, which are a header, the current manifest or `null`, and the
//! owner's ledger.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use chrono::{DateTime, Utc};
use enclave_query_dataset::{DataFile, Digest, Manifest, Name};
use serde::{Deserialize, Serialize};

use super::Provenance;
use crate::{Error, Result, disk};

const FORMAT: u32 = 1;

/// The largest manifest, in bytes. A grant carries one whole, so no enclave could be sent a larger
/// one.
pub const MAX_MANIFEST: usize = 255 << 20;

/// All that the catalog knows of one name.
#[derive(Debug, Clone, Default)]
pub struct Table {
    pub(super) manifest: Option<Arc<Manifest>>,
    pub(super) ledger: Ledger,
}

/// What only the owner sees.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ledger {
    pub(super) history: Vec<Version>,
    inputs: Vec<Input>,
    adoption: Option<Adoption>,
    pub(super) unused: BTreeMap<String, DateTime<Utc>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format: u32,
    checksum: Digest,
}

/// One commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Version {
    /// Its number, from 1.
    pub version: u64,
    /// When it was made.
    pub time: DateTime<Utc>,
    /// What made it.
    pub operation: Operation,
    /// How many files the table then had.
    pub files: usize,
    /// How many rows.
    pub rows: u64,
    /// How many bytes in those files.
    pub bytes: u64,
    /// Present if an enclave delivered it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
}

/// What made a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operation {
    /// Inputs replaced all rows.
    Publish,
    /// Inputs were added.
    Append,
    /// Inputs replaced one partition.
    ReplacePartition,
    /// Another tool's files were registered.
    Adopt,
    /// An adopted folder was looked at again.
    Refresh,
    /// Envelopes were wrapped under another master key.
    Rotate,
    /// An enclave's result replaced all rows.
    Deliver,
    /// The table ended.
    Drop,
}

/// A file whose rows the table holds, so that appending it again can change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The digest of its bytes.
    pub digest: Digest,
    /// The partition that it went to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub partition: BTreeMap<String, Option<String>>,
}

/// How a table was adopted. Its data files belong to another tool, and are never removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adoption {
    /// The absolute URL of the folder or file.
    pub url: String,
}

/// A table's next version.
#[derive(Debug, Clone)]
pub struct Change {
    /// What makes it.
    pub operation: Operation,
    /// Its columns.
    pub schema: SchemaRef,
    /// All its files.
    pub files: Vec<DataFile>,
    /// All the inputs whose rows it holds.
    pub inputs: Vec<Input>,
    /// Present if its files are adopted.
    pub adoption: Option<Adoption>,
}

impl Change {
    /// A next version that equals the current one, if there is one.
    pub fn keeping(table: &Table, operation: Operation) -> Option<Self> {
        let Manifest { schema, files, .. } = Manifest::clone(table.manifest.as_ref()?);
        let Ledger {
            inputs, adoption, ..
        } = &table.ledger;
        Some(Self {
            operation,
            schema,
            files,
            inputs: inputs.clone(),
            adoption: adoption.clone(),
        })
    }
}

impl Table {
    /// The current version, unless the table was never made or has been dropped.
    pub fn manifest(&self) -> Option<&Arc<Manifest>> {
        self.manifest.as_ref()
    }

    /// The current version's files.
    pub fn files(&self) -> &[DataFile] {
        self.manifest
            .as_ref()
            .map_or(&[], |manifest| &manifest.files)
    }

    /// The inputs whose rows the current version holds.
    pub fn inputs(&self) -> &[Input] {
        &self.ledger.inputs
    }

    /// Present if the current version's files are adopted.
    pub fn adoption(&self) -> Option<&Adoption> {
        self.ledger.adoption.as_ref()
    }

    /// The locations that this software wrote for earlier versions, each with the time when its
    /// last version ended.
    pub fn unused(&self) -> &BTreeMap<String, DateTime<Utc>> {
        &self.ledger.unused
    }

    /// Whether its history has a later version than this one.
    pub fn has_replaced(&self, version: u64) -> bool {
        self.ledger
            .history
            .last()
            .is_some_and(|last| last.version > version)
    }

    /// With no change, drops the table.
    pub(super) fn apply(&mut self, name: &Name, change: Option<Change>) -> Version {
        let time = Utc::now();
        let files = change.as_ref().map_or(&[][..], |change| &change.files);
        let kept: HashSet<_> = files
            .iter()
            .flat_map(|file| [&file.location, &file.block_list])
            .collect();
        for file in self.manifest.iter().flat_map(|manifest| &manifest.files) {
            let ours = self
                .ledger
                .adoption
                .is_none()
                .then_some(&file.location)
                .into_iter()
                .chain([&file.block_list]);
            self.ledger.unused.extend(
                ours.filter(|location| !kept.contains(location))
                    .map(|gone| (gone.clone(), time)),
            );
        }
        let version = Version {
            version: self
                .ledger
                .history
                .last()
                .map_or(1, |last| last.version + 1),
            time,
            operation: change
                .as_ref()
                .map_or(Operation::Drop, |change| change.operation),
            files: files.len(),
            rows: files
                .iter()
                .fold(0, |rows, file| rows.saturating_add(file.rows)),
            bytes: files.iter().map(|file| file.size).sum(),
            provenance: None,
        };
        self.ledger.history.push(version.clone());
        (self.manifest, self.ledger.inputs, self.ledger.adoption) = match change {
            Some(Change {
                schema,
                files,
                inputs,
                adoption,
                ..
            }) => {
                let manifest = Manifest {
                    format: Manifest::FORMAT,
                    table: name.clone(),
                    version: version.version,
                    schema,
                    files,
                };
                (Some(Arc::new(manifest)), inputs, adoption)
            }
            None => (None, Vec::new(), None),
        };
        version
    }

    pub(super) fn encode(&self, name: &Name, path: &Path) -> Result<Vec<u8>> {
        let failed = |error: serde_json::Error| Error::io(path)(error.into());
        let manifest = serde_json::to_string(&self.manifest).map_err(failed)?;
        if manifest.len() > MAX_MANIFEST {
            return Err(Error::TooLarge {
                table: name.clone(),
                files: self.files().len(),
            });
        }
        let body = format!(
            "{manifest}\n{}\n",
            serde_json::to_string(&self.ledger).map_err(failed)?
        );
        let header = Header {
            format: FORMAT,
            checksum: Digest::of(body.as_bytes()),
        };
        Ok(format!(
            "{}\n{body}",
            serde_json::to_string(&header).map_err(failed)?
        )
        .into_bytes())
    }

    /// Also returns the digest of the manifest's line.
    pub(super) fn decode(name: &Name, path: &Path, bytes: &[u8]) -> Result<(Digest, Self)> {
        let (header, body) = split_line(bytes);
        let damaged = || Error::Damaged {
            table: name.clone(),
            path: path.to_owned(),
        };
        // A later release's record is not damaged, and must never be set aside.
        disk::parse::<disk::Versioned>(path, header).map_err(|_| damaged())?;
        disk::check_format(path, header, FORMAT)?;
        if !disk::parse::<Header>(path, header).is_ok_and(|it| it.checksum == Digest::of(body)) {
            return Err(damaged());
        }
        let (line, ledger) = split_line(body);
        let manifest = (line != b"null").then(|| Manifest::parse(line)).transpose();
        let manifest = manifest.map_err(|error| Error::malformed(path, error))?;
        if let Some(other) = manifest.as_ref().filter(|manifest| manifest.table != *name) {
            return Err(Error::malformed(
                path,
                format!("it holds the table {}", other.table),
            ));
        }
        Ok((
            Digest::of(line),
            Self {
                manifest: manifest.map(Arc::new),
                ledger: disk::parse(path, ledger)?,
            },
        ))
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Publish => "publish",
            Self::Append => "append",
            Self::ReplacePartition => "replace partition",
            Self::Adopt => "adopt",
            Self::Refresh => "refresh",
            Self::Rotate => "rotate",
            Self::Deliver => "deliver",
            Self::Drop => "drop",
        })
    }
}

fn split_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    )
}
