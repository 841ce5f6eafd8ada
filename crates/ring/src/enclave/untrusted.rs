//! Every access that the enclave makes to the ring's memory.

use std::arch::asm;
use std::os::fortanix_sgx::mem::is_user_range;
use std::os::fortanix_sgx::usercalls::alloc::UserRef;
use std::os::fortanix_sgx::usercalls::{self, raw};

use super::Error;
use crate::abi::{self, Control};
use crate::ledger::Violation;

/// [`abi::SIZE`] bytes that are known to be aligned, and to lie wholly outside the enclave.
pub(super) struct Untrusted {
    address: usize,
    stream: raw::Fd,
}

impl Untrusted {
    pub(super) fn open() -> Result<Self, Error> {
        let (stream, _, address) = usercalls::connect_stream(abi::STREAM)
            .map_err(|_| Error::Failed(format!("this runner does not offer {}", abi::STREAM)))?;
        let address: usize = address.parse().map_err(|_| Violation::Address)?;
        let is_aligned = address != 0 && address.is_multiple_of(align_of::<Control>());
        if !is_aligned || !is_user_range(address as *const u8, abi::SIZE) {
            return Err(Violation::Address.into());
        }
        // SAFETY: it only keeps the processor from using the address before the check has retired.
        unsafe { asm!("lfence", options(nostack, preserves_flags)) };
        Ok(Self { address, stream })
    }

    pub(super) fn control(&self) -> &Control {
        // SAFETY: it is aligned and outside the enclave, and is all atomic words, which may hold
        // any value at any time. If the host unmaps it, the enclave faults, which the host can
        // always bring about.
        unsafe { &*(self.address as *const Control) }
    }

    /// Copies `input` to the start of a slot, as INTEL-SA-00615 requires.
    pub(super) fn write_slot(&self, slot: u16, input: &[u8]) {
        if !input.is_empty() {
            // SAFETY: `slot` checks that the bytes lie in the ring, and `UserRef` never forms a
            // reference to them.
            unsafe {
                UserRef::<[u8]>::from_raw_parts_mut(self.slot(slot, input.len()), input.len())
            }
            .copy_from_enclave(input);
        }
    }

    /// Appends the first `length` bytes of a slot to `bytes`, with the aligned reads that
    /// INTEL-SA-00657 requires.
    pub(super) fn read_slot(&self, slot: u16, length: usize, bytes: &mut Vec<u8>) {
        if length > 0 {
            bytes.reserve(length);
            // SAFETY: `slot` checks that the bytes lie in the ring. The copy initializes `length`
            // spare bytes, and any value that the host gives them meanwhile is a valid `u8`.
            unsafe {
                UserRef::<[u8]>::from_raw_parts(self.slot(slot, length), length)
                    .copy_to_enclave(&mut bytes.spare_capacity_mut()[..length]);
                bytes.set_len(bytes.len() + length);
            }
        }
    }

    fn slot(&self, slot: u16, length: usize) -> *mut u8 {
        let bytes = abi::slot_bytes(slot.into());
        assert!(
            bytes.end <= abi::SIZE && length <= bytes.len(),
            "the bytes do not fit their slot"
        );
        (self.address + bytes.start) as *mut u8
    }

    /// Leaves the enclave once. std's own `write` would leave it three times, to allocate and free
    /// its buffer.
    pub(super) fn wake_host(&self) {
        // SAFETY: the buffer is outside the enclave. A failure only delays the host, which it can
        // do anyway.
        unsafe { raw::write(self.stream, self.control().signal.0.as_ptr().cast(), 1) };
    }

    /// Sleeps until the host wakes the enclave. Returns whether the stream still works.
    pub(super) fn sleep(&self) -> bool {
        // SAFETY: the buffer is outside the enclave, and the enclave never reads it.
        unsafe {
            raw::read(self.stream, self.control().signal.0.as_ptr().cast(), 1)
                == (raw::RESULT_SUCCESS, 1)
        }
    }
}
