//! Spill files: what an operator cannot hold, kept encrypted on the host's disk.
//!
//! Each file has a fresh AES-256-GCM key that never leaves the enclave, so no chunk can move
//! between files. A chunk's nonce is its offset, so none can move within one. The enclave itself
//! remembers where each chunk and the file end, so none can be cut off.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use enclave_query_protocol::Kind;
use futures::{Stream, TryStreamExt, stream};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use zeroize::Zeroizing;

use crate::host::{Host, HostFile, SPILL_WRITE_SIZE, SpillWrite};
use crate::{Error, Result};

const TAG: usize = 16;

/// How many chunks may be on their way to the disk, and how many are read back at once.
const WRITES_IN_FLIGHT: usize = 16;
const CHUNKS_PER_READ: usize = 4;

pub(crate) struct SpillFiles(&'static Host);

struct File {
    host: &'static Host,
    number: u64,
    key: LessSafeKey,
    /// Where each chunk lies.
    chunks: Mutex<Vec<Range<u64>>>,
    /// How many of them the host has stored. A reader that follows the writer must not ask for
    /// more.
    stored: AtomicUsize,
}

struct Handle(Arc<File>);

struct Writer {
    file: Arc<File>,
    chunk: Vec<u8>,
    in_flight: VecDeque<SpillWrite>,
}

impl SpillFiles {
    pub(crate) fn new(host: &'static Host) -> Self {
        Self(host)
    }
}

impl TempFileFactory for SpillFiles {
    fn create_temp_file(&self, _: &str) -> datafusion::error::Result<Arc<dyn SpillFile>> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let mut key = Zeroizing::new([0; 32]);
        let key = SystemRandom::new()
            .fill(&mut *key)
            .and_then(|()| UnboundKey::new(&AES_256_GCM, &*key));
        let key =
            LessSafeKey::new(key.map_err(|_| Error::new(Kind::Internal, "cannot make a key"))?);
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        Ok(Arc::new(Handle(Arc::new(File {
            host: self.0,
            number,
            key,
            chunks: Mutex::default(),
            stored: AtomicUsize::new(0),
        }))))
    }
}

impl SpillFile for Handle {
    fn size(&self) -> Option<u64> {
        Some(self.0.chunks().last().map_or(0, |chunk| chunk.end))
    }

    fn read_stream(
        &self,
    ) -> datafusion::error::Result<
        Pin<Box<dyn Stream<Item = datafusion::error::Result<Bytes>> + Send>>,
    > {
        let read = |(file, first): (Arc<File>, usize)| async move {
            let chunks: Vec<_> = file
                .chunks()
                .iter()
                .take(file.stored.load(Acquire))
                .skip(first)
                .take(CHUNKS_PER_READ)
                .cloned()
                .collect();
            let plain = file.read(&chunks).await?;
            Ok::<_, Error>(plain.map(|plain| (plain, (file, first + chunks.len()))))
        };
        Ok(Box::pin(
            stream::try_unfold((self.0.clone(), 0), read).err_into(),
        ))
    }

    fn open_writer(&self) -> datafusion::error::Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer {
            file: self.0.clone(),
            chunk: Vec::new(),
            in_flight: VecDeque::new(),
        }))
    }
}

impl File {
    /// Encrypts `chunk` as the file's next, and returns its offset. No offset, and so no nonce, is
    /// given twice.
    fn seal(&self, chunk: &mut Vec<u8>) -> Result<u64> {
        let mut chunks = self.chunks();
        let offset = chunks.last().map_or(0, |last| last.end);
        chunks.push(offset..offset + (chunk.len() + TAG) as u64);
        let sealed = self
            .key
            .seal_in_place_append_tag(nonce(offset), Aad::empty(), chunk);
        sealed
            .map(|()| offset)
            .map_err(|_| Error::new(Kind::Internal, "cannot encrypt a spill file"))
    }

    async fn read(&self, chunks: &[Range<u64>]) -> Result<Option<Bytes>> {
        let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        self.host
            .read(&HostFile::Spill(self.number), first.start..last.end)
            .append_to(&mut bytes)
            .await?;
        // Each chunk's plaintext is moved down over the tags before it.
        let mut length = 0;
        for chunk in chunks {
            let start = (chunk.start - first.start) as usize;
            let end = (chunk.end - first.start) as usize;
            let opened = self.key.open_within(
                nonce(chunk.start),
                Aad::empty(),
                &mut bytes[length..end],
                start - length..,
            );
            length += opened
                .map_err(|_| Error::new(Kind::Integrity, "a spill file was changed"))?
                .len();
        }
        bytes.truncate(length);
        Ok(Some(bytes.into()))
    }

    fn chunks(&self) -> MutexGuard<'_, Vec<Range<u64>>> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.host.remove_spill(self.number);
    }
}

impl Writer {
    /// Sends the current chunk, and waits until no more than `in_flight` are unacknowledged.
    fn send(&mut self, in_flight: usize) -> Result<()> {
        if !self.chunk.is_empty() {
            let offset = self.file.seal(&mut self.chunk)?;
            self.in_flight.push_back(self.file.host.write_spill(
                self.file.number,
                offset,
                &self.chunk,
            )?);
            self.chunk.clear();
        }
        let excess = self.in_flight.len().saturating_sub(in_flight);
        self.in_flight
            .drain(..excess)
            .try_for_each(SpillWrite::wait)?;
        self.file.stored.fetch_add(excess, Release);
        Ok(())
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(SPILL_WRITE_SIZE - TAG - self.chunk.len());
        self.chunk
            .reserve_exact(SPILL_WRITE_SIZE - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..length]);
        if self.chunk.len() == SPILL_WRITE_SIZE - TAG {
            self.send(WRITES_IN_FLIGHT).map_err(io::Error::other)?;
        }
        Ok(length)
    }

    /// A reader may follow the writer, so all that is written must be on the host's disk after
    /// this.
    fn flush(&mut self) -> io::Result<()> {
        self.send(0).map_err(io::Error::other)
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> datafusion::error::Result<()> {
        Ok(self.send(0)?)
    }
}

fn nonce(offset: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&offset.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
