//! The address range that stands in for an enclave's. It stays mapped until the process ends.

use std::io::{Error, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_EXEC, PROT_NONE, PROT_READ,
    PROT_WRITE,
};
use sgx_isa::SecinfoFlags;

pub(crate) const PAGE: usize = 4096;

/// Readable and writable throughout, until [`Memory::protect`] takes it.
pub(crate) struct Memory(Range<usize>);

impl Memory {
    /// Reserves `size` bytes, aligned to their size as SGX requires.
    pub(crate) fn reserve(size: usize) -> Result<Self> {
        ensure!(
            size.is_power_of_two() && (PAGE..=1 << 44).contains(&size),
            "the image's size is not valid"
        );
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        // SAFETY: a fresh anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), 2 * size, PROT_NONE, flags, -1, 0) };
        ensure!(
            start != libc::MAP_FAILED,
            "cannot reserve {size} bytes: {}",
            Error::last_os_error()
        );
        let base = (start as usize).next_multiple_of(size);
        let memory = Self(base..base + size);
        memory.set_access(0..size, PROT_READ | PROT_WRITE)?;
        Ok(memory)
    }

    pub(crate) fn addresses(&self) -> Range<usize> {
        self.0.clone()
    }

    pub(crate) fn bytes(&mut self, offsets: Range<usize>) -> Result<&mut [u8]> {
        // SAFETY: the range is mapped, readable and writable, and no enclave code runs in it yet.
        let all = unsafe { std::slice::from_raw_parts_mut(self.0.start as *mut u8, self.0.len()) };
        all.get_mut(offsets)
            .context("the image has data past its end")
    }

    /// Gives these ranges random contents. They are private views of one file, so untouched pages
    /// cost nothing.
    pub(crate) fn scramble(&mut self, ranges: impl Iterator<Item = Range<usize>>) -> Result<()> {
        const NOISE: usize = 4 << 20;
        let mut ranges = ranges.peekable();
        if ranges.peek().is_none() {
            return Ok(());
        }
        let mut noise = vec![0; NOISE];
        let mut file = tempfile::tempfile()?;
        rand::fill(&mut noise[..]);
        file.write_all(&noise)?;
        for offsets in ranges {
            for piece in self.bytes(offsets)?.chunks_mut(NOISE) {
                let access = PROT_READ | PROT_WRITE;
                let flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
                // SAFETY: it replaces whole pages that are borrowed from this memory with pages of
                // the same access.
                let at = unsafe {
                    libc::mmap(
                        piece.as_mut_ptr().cast(),
                        piece.len(),
                        access,
                        flags,
                        file.as_raw_fd(),
                        0,
                    )
                };
                ensure!(
                    at != libc::MAP_FAILED,
                    "cannot scramble the enclave's memory: {}",
                    Error::last_os_error()
                );
            }
        }
        Ok(())
    }

    /// Gives each range the access that the image asks for, and all else none.
    pub(crate) fn protect(
        self,
        ranges: impl Iterator<Item = (Range<usize>, SecinfoFlags)>,
    ) -> Result<()> {
        self.set_access(0..self.0.len(), PROT_NONE)?;
        for (offsets, flags) in ranges {
            let kinds = [
                (SecinfoFlags::R, PROT_READ),
                (SecinfoFlags::W, PROT_WRITE),
                (SecinfoFlags::X, PROT_EXEC),
            ];
            self.set_access(
                offsets,
                kinds
                    .iter()
                    .filter(|kind| flags.contains(kind.0))
                    .map(|kind| kind.1)
                    .sum(),
            )?;
        }
        Ok(())
    }

    fn set_access(&self, offsets: Range<usize>, access: i32) -> Result<()> {
        ensure!(
            offsets.end <= self.0.len(),
            "the image has a page past its end"
        );
        // SAFETY: the pages are this memory's, and nothing borrows them.
        let failed =
            unsafe { libc::mprotect((self.0.start + offsets.start) as _, offsets.len(), access) }
                != 0;
        ensure!(
            !failed,
            "cannot set the access of the enclave's pages: {}",
            Error::last_os_error()
        );
        Ok(())
    }
}
