//! A frame is its length, as a little-endian u32, and then that many bytes. A message is a frame of
//! JSON.

use std::io::{Error, ErrorKind, Result};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zeroize::Zeroizing;

/// Writes one frame, and leaves flushing to the caller.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    stream.write_u32_le(length(bytes.len())?).await?;
    stream.write_all(bytes).await
}

/// Reads one frame of at most `limit` bytes. Dropping the future loses the stream's place.
pub async fn read(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<Vec<u8>> {
    let length = stream.read_u32_le().await? as usize;
    if length > limit {
        let cause = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(Error::new(ErrorKind::InvalidData, cause));
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length)?;
    while bytes.len() < length {
        if (&mut *stream)
            .take((length - bytes.len()) as u64)
            .read_buf(&mut bytes)
            .await?
            == 0
        {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes)
}

/// Writes one message, and flushes.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    write_message(stream, message).await?;
    stream.flush().await
}

/// Writes one message, and leaves flushing to the caller.
pub async fn write_message(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<()> {
    // A message may hold keys. Sizing it first means that no outgrown buffer is left unzeroed.
    let mut size = Counter(0);
    serde_json::to_writer(&mut size, message)?;
    let mut frame = Zeroizing::new(Vec::with_capacity(4 + size.0));
    frame.extend(length(size.0)?.to_le_bytes());
    serde_json::to_writer(&mut *frame, message)?;
    stream.write_all(&frame).await
}

/// Writes one message that holds no key, with spaces after it up to `size` bytes, and flushes.
pub async fn send_padded(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    size: usize,
) -> Result<()> {
    let mut frame = length(size)?.to_le_bytes().to_vec();
    frame.resize(4 + size, b' ');
    serde_json::to_writer(&mut frame[4..], message)?;
    stream.write_all(&frame).await?;
    stream.flush().await
}

/// Reads one message of at most `limit` bytes. Dropping the future loses the stream's place.
pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T> {
    let json = Zeroizing::new(read(stream, limit).await?);
    // The parser's own error may quote the message.
    serde_json::from_slice(&json).map_err(|error| {
        Error::new(
            ErrorKind::InvalidData,
            format!("malformed message at byte {}", error.column()),
        )
    })
}

fn length(size: usize) -> Result<u32> {
    size.try_into()
        .map_err(|_| Error::new(ErrorKind::InvalidInput, "a message is over 4 GiB"))
}

struct Counter(usize);

impl std::io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
