use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use crate::{Result, Storage, retry};

const PART_SIZE: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// A new file. Its methods block, so it belongs on a thread that runs no async tasks.
pub struct Upload {
    storage: Storage,
    location: String,
    sink: Sink,
}

enum Sink {
    /// Written directly, since `object_store` never syncs a local file.
    Local(File, PathBuf),
    Remote(Box<BufWriter>, Handle),
}

impl Storage {
    /// Starts a file at a location that is not in use. Its requests run on `runtime`.
    pub fn create(&self, location: &str, runtime: &Handle) -> Result<Upload> {
        let sink = match self.local(location)? {
            Some(path) => Sink::Local(
                create(&path).map_err(|error| self.unavailable(location, error))?,
                path,
            ),
            None => {
                let (store, path) = self.resolve(location)?;
                let writer = BufWriter::with_capacity(store, path, PART_SIZE)
                    .with_max_concurrency(PARTS_IN_FLIGHT);
                Sink::Remote(Box::new(writer), runtime.clone())
            }
        };
        Ok(Upload {
            storage: self.clone(),
            location: location.to_owned(),
            sink,
        })
    }

    /// Removes a file, if it is there.
    pub async fn delete(&self, location: &str) -> Result<()> {
        let (store, path) = self.resolve(location)?;
        match retry::cut_bodies(|| store.delete(&path)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.unavailable(location, error)),
        }
    }

    fn local(&self, location: &str) -> Result<Option<PathBuf>> {
        let url = self.absolute(location)?;
        Ok(url.to_file_path().ok().filter(|_| url.scheme() == "file"))
    }
}

impl Upload {
    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = match &mut self.sink {
            Sink::Local(file, _) => file.write_all(bytes),
            Sink::Remote(writer, runtime) => runtime.block_on(writer.write_all(bytes)),
        };
        written.map_err(|error| self.storage.unavailable(&self.location, error))
    }

    /// Returns once the file would survive a loss of power.
    pub fn finish(mut self) -> Result<()> {
        let finished = match &mut self.sink {
            Sink::Local(file, path) => file.sync_all().and_then(|()| sync_parent(path)),
            Sink::Remote(writer, runtime) => runtime.block_on(writer.shutdown()),
        };
        finished.map_err(|error| self.storage.unavailable(&self.location, error))
    }
}

fn create(path: &Path) -> io::Result<File> {
    let absent: Vec<_> = path
        .ancestors()
        .skip(1)
        .take_while(|folder| !folder.exists())
        .collect();
    if let Some(folder) = absent.first() {
        fs::create_dir_all(folder)?;
    }
    absent.into_iter().try_for_each(sync_parent)?;
    File::create_new(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent()
        .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
