//! Each stage goes through one sample, on one thread, with the calls that the engine makes.

use std::collections::VecDeque;
use std::error::Error;
use std::hint::black_box;
use std::io::{Read, stdin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Instant;

use bytes::Bytes;
use enclave_query::datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use enclave_query::datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use enclave_query_dataset::{BLOCK_SIZE, Digest};
use enclave_query_ring::abi::{LARGE_SLOT_SIZE, Operation};
use enclave_query_ring::enclave::Ring;
use enclave_query_workload::Report;
use enclave_query_workload::stages::{Repeat, Stage};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The reads that a scan starts with, the rows of its batches, and about the size of a page.
const DEPTH: usize = 8;
const BATCH_ROWS: usize = 8192;
const PAGE: usize = 64 << 10;

/// A plain Parquet file in the host's storage, and a copy of it.
struct Sample {
    location: String,
    bytes: Bytes,
}

struct Samples {
    compressed: Sample,
    uncompressed: Sample,
    key: LessSafeKey,
    sealed: Vec<Vec<u8>>,
}

/// The arguments are the location and size of a compressed sample, and then of the same rows
/// uncompressed.
pub(crate) fn serve() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [.., one, its_size, other, size] = &arguments[..] else {
        return Err("name two samples".into());
    };
    let compressed = Sample::read(one, its_size.parse()?)?;
    let uncompressed = Sample::read(other, size.parse()?)?;
    let key = LessSafeKey::new(
        UnboundKey::new(&AES_128_GCM, &[0; 16]).map_err(|_| "the key is refused")?,
    );
    let mut sealed: Vec<_> = compressed.bytes.chunks(PAGE).map(<[u8]>::to_vec).collect();
    for (index, page) in sealed.iter_mut().enumerate() {
        key.seal_in_place_append_tag(nonce(index), Aad::empty(), page)
            .map_err(|_| "a page is too long")?;
    }
    let samples = Samples {
        compressed,
        uncompressed,
        key,
        sealed,
    };

    let mut line = String::new();
    while stdin().read_line(&mut line)? > 0 {
        let Repeat { stage, times } = serde_json::from_str(&std::mem::take(&mut line))?;
        let start = Instant::now();
        let exits = enclave_query_runtime::exits();
        let bytes_read = (0..times)
            .map(|_| samples.run(stage).map(|bytes| bytes as u64))
            .sum::<Result<_>>()?;
        let seconds = start.elapsed().as_secs_f64();
        let exits = enclave_query_runtime::exits() - exits;
        println!(
            "{}",
            serde_json::to_string(&Report {
                seconds,
                bytes_read,
                exits,
                ..Report::default()
            })?
        );
    }
    Ok(())
}

impl Samples {
    /// Returns the size of the stage's input.
    fn run(&self, stage: Stage) -> Result<usize> {
        let Sample { location, bytes } = &self.compressed;
        let digest = |bytes: &[u8]| {
            bytes
                .chunks(BLOCK_SIZE as usize)
                .for_each(|block| _ = black_box(Digest::of(block)))
        };
        match stage {
            Stage::Usercalls { block } => {
                let mut buffer = vec![0; block];
                for piece in bytes.chunks(block) {
                    stdin().read_exact(&mut buffer[..piece.len()])?;
                }
            }
            Stage::Ring { block, depth } => transfer(location, bytes.len(), block, depth, |_| {})?,
            Stage::RingAndDigest => {
                transfer(location, bytes.len(), LARGE_SLOT_SIZE, DEPTH, digest)?
            }
            Stage::CopyAndDigest => bytes
                .chunks(LARGE_SLOT_SIZE)
                .for_each(|piece| digest(&black_box(piece.to_vec()))),
            Stage::Digest => digest(bytes),
            Stage::Decrypt => {
                for (index, page) in self.sealed.iter().enumerate() {
                    self.key
                        .open_in_place(nonce(index), Aad::empty(), &mut page.clone())
                        .map_err(|_| "a wrong tag")?;
                }
            }
            Stage::Decompress => {
                let file = SerializedFileReader::new(bytes.clone())?;
                for group in 0..file.num_row_groups() {
                    let group = file.get_row_group(group)?;
                    for column in 0..group.num_columns() {
                        group
                            .get_column_page_reader(column)?
                            .try_for_each(|page| page.map(drop))?;
                    }
                }
            }
            Stage::Decode => {
                let reader =
                    ParquetRecordBatchReaderBuilder::try_new(self.uncompressed.bytes.clone())?;
                reader
                    .with_batch_size(BATCH_ROWS)
                    .build()?
                    .try_for_each(|batch| batch.map(drop))?;
                return Ok(self.uncompressed.bytes.len());
            }
            Stage::Whole => return Err("the TPC-H program loads tables".into()),
        }
        Ok(bytes.len())
    }
}

impl Sample {
    fn read(location: &str, size: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        transfer(location, size, LARGE_SLOT_SIZE, DEPTH, |piece| {
            bytes.extend_from_slice(piece)
        })?;
        Ok(Self {
            location: location.to_owned(),
            bytes: bytes.into(),
        })
    }
}

fn nonce(page: usize) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&page.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

/// Copies a file in over the ring, with `depth` reads in flight.
fn transfer(
    location: &str,
    size: usize,
    block: usize,
    depth: usize,
    mut take: impl FnMut(&[u8]),
) -> Result<()> {
    let ring = Ring::get()?;
    let mut offsets = (0..size).step_by(block);
    let mut calls = VecDeque::new();
    loop {
        for offset in offsets.by_ref().take(depth - calls.len()) {
            let read = Operation::Read {
                offset: offset as u64,
            };
            calls.push_back(
                ring.call_ahead(read, location.as_bytes(), block.min(size - offset))
                    .ok_or("no slot")?,
            );
        }
        let Some(call) = calls.pop_front() else {
            return Ok(());
        };
        take(&wait(ring, call.finish())?.into_vec());
    }
}

fn wait<F: Future>(ring: &Ring, future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        ring.thread_idle(usize::MAX);
        thread::park();
        ring.thread_busy();
    }
}
