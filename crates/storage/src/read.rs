use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, GetResultPayload, ObjectStore, ObjectStoreExt};

use crate::{Error, Result, Storage, address, retry};

/// How often to ask for a body that ends cleanly at the wrong length. The store itself resumes one
/// that breaks off.
const ATTEMPTS: usize = 4;

/// How long a store that has failed a read gets to say how large the file is.
const SIZE_TIMEOUT: Duration = Duration::from_secs(2);

/// A file in a listing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Its absolute URL.
    pub url: String,
    /// Its path below the listed folder, with `/` between names.
    pub path: String,
    /// Its size in bytes.
    pub size: u64,
}

impl Storage {
    /// Reads exactly `range`, with retries. A file that is absent, or ends too soon, is
    /// [`Error::Missing`].
    pub async fn read(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let (store, path) = self.resolve(location)?;
        let missing = || Error::Missing {
            url: self.name(location),
        };
        for _ in 0..ATTEMPTS {
            match retry::cut_bodies(|| fetch(&*store, &path, &range)).await {
                Ok(Fetched::Whole(bytes)) => return Ok(bytes),
                Ok(Fetched::WrongLength) => {}
                Ok(Fetched::FileTooShort) | Err(object_store::Error::NotFound { .. }) => {
                    return Err(missing());
                }
                // A range that starts past the end has no error of its own.
                Err(error) => {
                    return Err(
                        match tokio::time::timeout(SIZE_TIMEOUT, store.head(&path)).await {
                            Ok(Ok(file)) if file.size < range.end => missing(),
                            _ => self.unavailable(location, error),
                        },
                    );
                }
            }
        }
        Err(self.unavailable(location, "it keeps sending a body of the wrong length"))
    }

    /// The size of the file at `location`, if there is one.
    pub async fn size(&self, location: &str) -> Result<Option<u64>> {
        let (store, path) = self.resolve(location)?;
        if path.is_root() {
            return Ok(None);
        }
        match store.head(&path).await {
            Ok(file) => Ok(Some(file.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.unavailable(location, error)),
        }
    }

    /// Every file below `folder`, in the order of their paths.
    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (store, prefix) = self.resolve(folder)?;
        let base = self.absolute(folder)?;
        let files: Vec<_> = retry::cut_bodies(|| store.list(Some(&prefix)).try_collect())
            .await
            .map_err(|error| self.unavailable(folder, error))?;
        let entry = |file: object_store::ObjectMeta| {
            let path: Path = file.location.prefix_match(&prefix)?.collect();
            Some(Entry {
                url: address::join(&base, path.parts()).into(),
                path: path.into(),
                size: file.size,
            })
        };
        let mut entries: Vec<_> = files.into_iter().filter_map(entry).collect();
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }
}

enum Fetched {
    Whole(Bytes),
    FileTooShort,
    WrongLength,
}

async fn fetch(
    store: &dyn ObjectStore,
    path: &Path,
    range: &Range<u64>,
) -> object_store::Result<Fetched> {
    let answer = store
        .get_opts(
            path,
            GetOptions {
                range: Some(range.clone().into()),
                ..GetOptions::default()
            },
        )
        .await?;
    if answer.range != *range {
        return Ok(Fetched::FileTooShort);
    }
    let GetResultPayload::Stream(mut body) = answer.payload else {
        return answer.bytes().await.map(Fetched::Whole);
    };
    let length = (range.end - range.start) as usize;
    let mut bytes = Vec::with_capacity(length);
    while let Some(part) = body.try_next().await? {
        // A hostile store could send for ever.
        if part.len() > length - bytes.len() {
            return Ok(Fetched::WrongLength);
        }
        bytes.extend_from_slice(&part);
    }
    Ok(if bytes.len() == length {
        Fetched::Whole(bytes.into())
    } else {
        Fetched::WrongLength
    })
}
