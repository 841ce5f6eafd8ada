//! Finds the files that the given paths stand for.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use enclave_query_dataset::Digest;
use enclave_query_owner::Input;

use crate::error::some_of;
use crate::lake::{self, Partition};
use crate::{Error, Progress, Publisher, Result, parallel};

/// Files that are certainly not CSV, whatever their first bytes.
const OTHER_FORMATS: [&str; 14] = [
    "arrow", "avro", "bz2", "feather", "gz", "json", "jsonl", "ods", "orc", "xls", "xlsx", "xz",
    "zip", "zst",
];

pub(super) struct InputFile {
    pub(super) path: PathBuf,
    /// The path, for messages.
    pub(super) name: String,
    pub(super) format: Format,
    pub(super) partition: Partition,
    pub(super) size: u64,
    modified: SystemTime,
    digest: Digest,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Format {
    Parquet,
    Csv,
}

impl Publisher {
    /// Gives each file once, in the order of `paths`, and of names within a folder. All are in
    /// `partition`.
    pub(super) fn find_inputs(
        &self,
        paths: &[PathBuf],
        partition: &Partition,
        progress: &dyn Progress,
    ) -> Result<Vec<InputFile>> {
        let mut found = Vec::new();
        for path in paths {
            found.extend(self.files_at(path, progress)?);
        }
        if found.is_empty() {
            return Err(Error::Mismatch(
                "there is nothing to publish: name a file or a folder".to_owned(),
            ));
        }
        let mut seen = HashSet::new();
        found.retain(|(path, _, partition)| {
            seen.insert((
                path.canonicalize().unwrap_or(path.clone()),
                partition.clone(),
            ))
        });
        progress.begin(
            "reading",
            found
                .iter()
                .filter_map(|(path, ..)| Some(path.metadata().ok()?.len()))
                .sum(),
        );
        parallel::map(&found, parallel::cores(), |(path, format, own)| {
            let failed = |cause| Error::input(path.display(), cause);
            let mut whole = own.clone();
            for (name, value) in partition {
                if whole
                    .insert(name.clone(), value.clone())
                    .is_some_and(|other| other != *value)
                {
                    return Err(failed(format!(
                        "its folder gives {name:?} another value than --partition does"
                    )));
                }
            }
            let input =
                InputFile::open(path, *format, whole).map_err(|error| failed(error.to_string()))?;
            progress.advance(input.size);
            Ok(input)
        })
    }

    fn files_at(
        &self,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<Vec<(PathBuf, Format, Partition)>> {
        let name = path.display().to_string();
        if name.contains("://") && !path.exists() {
            return Err(Error::input(
                name,
                "publish reads local files. For encrypted files in storage, use `adopt`",
            ));
        }
        let kind = fs::metadata(path).map_err(|error| Error::input(&name, error))?;
        let absolute = std::path::absolute(path).map_err(|error| Error::input(&name, error))?;
        // A path that ends in a partition's folder, or in a file of one, belongs to that partition.
        let above = absolute
            .iter()
            .rev()
            .skip(usize::from(!kind.is_dir()))
            .map_while(|name| name.to_str());
        let above = above.take_while(|name| name.contains('='));
        if kind.is_file() {
            let partition = lake::partition(above).map_err(|cause| Error::input(&name, cause))?;
            return Ok(vec![(
                path.to_owned(),
                format(path)?.unwrap_or(Format::Csv),
                partition,
            )]);
        }
        if !kind.is_dir() {
            return Err(Error::input(
                name,
                "publish reads its input twice, so it takes files and folders, not pipes",
            ));
        }
        let listed = self.lake_files(&name, &enclave_query_storage::absolute_url(&name)?)?;
        let mut files = Vec::new();
        let mut others = Vec::new();

        for entry in &listed {
            let file = path.join(&entry.path);
            let partition = lake::partition(above.clone().chain(lake::folders(&entry.path)));
            match if is_other_format(&file) {
                None
            } else {
                format(&file)?
            } {
                Some(format) => {
                    let partition =
                        partition.map_err(|cause| Error::input(file.display(), cause))?;
                    files.push((file, format, partition));
                }
                None => others.push(&entry.path),
            }
        }
        if !others.is_empty() {
            progress.notice(&format!(
                "left out of {name}, as neither Parquet nor .csv or .tsv: {}",
                some_of(others)
            ));
        }
        if files.is_empty() {
            return Err(Error::input(name, "it holds no Parquet, .csv or .tsv file"));
        }
        Ok(files)
    }
}

impl InputFile {
    fn open(path: &Path, format: Format, partition: Partition) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let digest = Digest(blake3::Hasher::new().update_reader(file)?.finalize().into());
        let name = path.display().to_string();
        let size = metadata.len();
        let modified = metadata.modified()?;
        Ok(Self {
            path: path.to_owned(),
            name,
            format,
            partition,
            size,
            modified,
            digest,
        })
    }

    /// How the catalog remembers it.
    pub(super) fn record(&self) -> Input {
        Input {
            digest: self.digest,
            partition: self.partition.clone(),
        }
    }

    /// Fails if the file is no longer the one whose digest and columns were taken.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        let now = fs::metadata(&self.path).and_then(|file| Ok((file.len(), file.modified()?)));
        if now.map_err(|error| self.error(error))? != (self.size, self.modified) {
            return Err(self.error("it changed while it was being published"));
        }
        Ok(())
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::input(&self.name, cause)
    }
}

/// Absent if neither the name nor the first bytes tell.
fn format(path: &Path) -> Result<Option<Format>> {
    let refuse = |cause: &str| Err(Error::input(path.display(), cause));
    let mut magic = Vec::new();
    let read = File::open(path).and_then(|file| file.take(4).read_to_end(&mut magic));
    read.map_err(|error| Error::input(path.display(), error))?;
    match (&magic[..], extension(path).as_str()) {
        (_, "csv" | "tsv") => Ok(Some(Format::Csv)),
        (b"PAR1", _) => Ok(Some(Format::Parquet)),
        (b"PARE", _) => refuse("it is encrypted already: register it with `adopt`"),
        (_, "parquet") => refuse("it is not a Parquet file, whatever its name says"),
        _ if is_other_format(path) => {
            refuse("publish takes Parquet and uncompressed CSV: unpack or export it first")
        }
        _ => Ok(None),
    }
}

fn is_other_format(path: &Path) -> bool {
    OTHER_FORMATS.contains(&extension(path).as_str())
}

fn extension(path: &Path) -> String {
    path.extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_ascii_lowercase()
}
