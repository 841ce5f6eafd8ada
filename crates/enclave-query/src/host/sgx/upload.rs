//! Hands the host a new file for an owner's storage. Nothing shows that the host stores it, or
//! stores it unchanged.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use enclave_query_protocol::{Kind, Name};
use enclave_query_ring::abi::{LARGE_SLOT_SIZE, Operation, SMALL_SLOT_SIZE};

use super::Host;
use super::files::failed;
use crate::{Error, Result};

/// A file on its way out. Dropping it abandons it.
pub(crate) struct Upload {
    host: &'static Host,
    owner: Name,
    number: u64,
    is_finished: bool,
}

impl Host {
    pub(crate) async fn upload(&'static self, owner: &Name, location: &str) -> Result<Upload> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let input = format!("{owner}/{location}");
        if input.len() > SMALL_SLOT_SIZE {
            return Err(Error::new(
                Kind::Storage,
                format_args!("owner {owner} gave a file a name that is too long"),
            ));
        }
        // It exists before the request does, so that an abandoned request is undone too.
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        let upload = Upload {
            host: self,
            owner: owner.clone(),
            number,
            is_finished: false,
        };
        upload.call(Operation::Create, input.as_bytes()).await?;
        Ok(upload)
    }
}

impl Upload {
    /// `bytes` go to untrusted memory, so they must be ciphertext or digests.
    pub(crate) async fn append(&mut self, bytes: &[u8]) -> Result<()> {
        for bytes in bytes.chunks(LARGE_SLOT_SIZE) {
            self.call(Operation::Append, bytes).await?;
        }
        Ok(())
    }

    pub(crate) async fn finish(mut self) -> Result<()> {
        self.call(Operation::Finish, &[]).await?;
        self.is_finished = true;
        Ok(())
    }

    async fn call(&self, operation: fn(u64) -> Operation, input: &[u8]) -> Result<()> {
        let outcome = self
            .host
            .ring
            .call(operation(self.number), input, 0)
            .await
            .map(drop);
        outcome.map_err(|error| {
            failed(
                format_args!("cannot write to the storage of owner {}", self.owner),
                &error,
            )
        })
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.is_finished {
            self.host
                .ring
                .call_detached(Operation::Abandon(self.number));
        }
    }
}
