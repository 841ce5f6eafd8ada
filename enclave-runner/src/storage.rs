//! Serves reads of owners' storage, and writes delivered files to it.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use enclave_query_storage::{Error, Storage};
use object_store::{GetOptions, GetResultPayload};
use tokio::runtime::Handle;

/// One read of one file.
pub(crate) struct Read {
    pub(crate) storage: Storage,
    pub(crate) location: String,
    pub(crate) offset: u64,
}

impl Read {
    pub(crate) fn is_local(&self) -> bool {
        self.storage
            .url_of(&self.location)
            .is_ok_and(|url| url.starts_with("file:"))
    }

    /// Reads a local file straight into `buffer`. It blocks. `None` means that the file lacks the
    /// bytes.
    pub(crate) fn local(&self, buffer: &mut [u8]) -> Result<Option<usize>> {
        let (store, path) = self.storage.resolve(&self.location)?;
        // Outside a tokio runtime, the local store opens the file on the calling thread.
        match futures::executor::block_on(store.get_opts(&path, GetOptions::default()))
            .map(|got| got.payload)
        {
            Ok(GetResultPayload::File(file, path)) => read_file(&file, self.offset, buffer)
                .with_context(|| format!("cannot read {}", path.display())),
            Ok(GetResultPayload::Stream(_)) => anyhow::bail!("{path} is not a local file"),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads from a remote store, with retries.
    pub(crate) async fn remote(&self, buffer: &mut [u8]) -> Result<Option<usize>> {
        match self
            .storage
            .read(
                &self.location,
                self.offset..self.offset.saturating_add(buffer.len() as u64),
            )
            .await
        {
            Ok(bytes) => {
                buffer.copy_from_slice(&bytes);
                Ok(Some(bytes.len()))
            }
            Err(Error::Missing { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

pub(crate) fn read_file(file: &File, offset: u64, buffer: &mut [u8]) -> Result<Option<usize>> {
    match file.read_exact_at(buffer, offset) {
        Ok(()) => Ok(Some(buffer.len())),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The files that are being written, by the numbers that the enclave gave them.
#[derive(Default)]
pub(crate) struct Uploads(HashMap<u64, Upload>);

/// One of them. Its methods block.
#[derive(Clone)]
pub(crate) struct Upload(Arc<Mutex<Option<enclave_query_storage::Upload>>>);

impl Uploads {
    /// An owner's broker chose `name`, and may have the host write nowhere but in that owner's
    /// storage.
    pub(crate) fn create(
        &mut self,
        number: u64,
        storage: &Storage,
        name: &str,
        runtime: &Handle,
    ) -> Result<()> {
        ensure!(
            name.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'.'),
            "{name:?} is not a plain name"
        );
        self.0.insert(
            number,
            Upload(Arc::new(Mutex::new(Some(storage.create(name, runtime)?)))),
        );
        Ok(())
    }

    pub(crate) fn get(&self, number: u64) -> Result<Upload> {
        self.0.get(&number).cloned().context("the upload is over")
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<Upload> {
        self.0.remove(&number)
    }
}

impl Upload {
    pub(crate) fn append(&self, bytes: &[u8]) -> Result<()> {
        let mut upload = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(upload
            .as_mut()
            .context("the upload is over")?
            .write(bytes)?)
    }

    pub(crate) fn finish(self) -> Result<()> {
        let upload = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(upload.context("the upload is over")?.finish()?)
    }
}
