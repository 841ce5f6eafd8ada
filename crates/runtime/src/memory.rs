//! `memcpy`, `memmove`, `memset` and `memcmp` with AVX2. They replace the toolchain's, whose string
//! instructions take dozens of cycles to start, on the short values that a query moves and compares
//! by the million.
//!
//! Each covers a length with two or more accesses that may overlap, so none touches a byte outside
//! its range.

use std::arch::asm;
use std::arch::x86_64::{__m128i, __m256i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm256_set1_epi8};
use std::ffi::c_int;

type Chunk = [__m256i; 4];
const CHUNK: usize = size_of::<Chunk>();

/// From this length on, the string instruction fills whole cache lines without reading them, and so
/// is quicker.
const LONG_FILL: usize = 2048;

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: `memmove` asks for less.
    unsafe { memmove(to, from, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    // SAFETY: both ranges are valid by C's contract, and each arm's type is no longer than
    // `length`.
    unsafe {
        if length < 16 {
            match length {
                8.. => move_ends::<u64>(to, from, length),
                4.. => move_ends::<u32>(to, from, length),
                2.. => move_ends::<u16>(to, from, length),
                1 => to.write(from.read()),
                0 => {}
            }
        } else {
            match length {
                ..=32 => move_ends::<__m128i>(to, from, length),
                33..=64 => move_ends::<__m256i>(to, from, length),
                65..=128 => move_ends::<[__m256i; 2]>(to, from, length),
                _ => move_chunks(to, from, length),
            }
        }
    }
    to
}

/// Moves between one and two `T`s' worth of bytes.
#[inline(always)]
unsafe fn move_ends<T>(to: *mut u8, from: *const u8, length: usize) {
    let last = length.wrapping_sub(size_of::<T>());
    // SAFETY: both `T`s lie in the ranges, and both are read before either is written.
    unsafe {
        let ends = (load::<T>(from, 0), load::<T>(from, last));
        store(to, 0, ends.0);
        store(to, last, ends.1);
    }
}

/// Moves more than one chunk's worth of bytes, with aligned stores.
#[inline(always)]
unsafe fn move_chunks(to: *mut u8, from: *const u8, length: usize) {
    let last = length.wrapping_sub(CHUNK);
    // SAFETY: every offset is at most `last`. The ends are read first and written last, and the
    // loop runs away from any overlap, so no byte is read after it was overwritten.
    unsafe {
        let ends = (load::<Chunk>(from, 0), load::<Chunk>(from, last));
        if (to as usize).wrapping_sub(from as usize) >= length {
            let mut offset = CHUNK - to as usize % 32;
            while offset < last {
                store(to, offset, load::<Chunk>(from, offset));
                offset = offset.wrapping_add(CHUNK);
            }
        } else {
            let mut offset = last;
            while offset > CHUNK {
                offset -= CHUNK;
                store(to, offset, load::<Chunk>(from, offset));
            }
        }
        store(to, 0, ends.0);
        store(to, last, ends.1);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: c_int, length: usize) -> *mut u8 {
    let word = u64::from(byte as u8).wrapping_mul(0x0101_0101_0101_0101);
    // SAFETY: the range is valid by C's contract, each arm's type is no longer than `length`, and
    // images have AVX2.
    unsafe {
        match length {
            LONG_FILL.. => asm!(
                "rep stosb",
                inout("rdi") to => _, inout("rcx") length => _, in("al") byte as u8,
                options(nostack, preserves_flags),
            ),
            CHUNK.. => fill(to, [_mm256_set1_epi8(byte as i8); 4], length),
            32.. => fill(to, _mm256_set1_epi8(byte as i8), length),
            8.. => fill(to, word, length),
            2.. => fill(to, word as u16, length),
            1 => to.write(byte as u8),
            0 => {}
        }
    }
    to
}

/// Fills at least one `T`'s worth of bytes.
#[inline(always)]
unsafe fn fill<T: Copy>(to: *mut u8, value: T, length: usize) {
    let last = length.wrapping_sub(size_of::<T>());
    let mut offset = 0;
    // SAFETY: every offset is at most `last`.
    unsafe {
        while offset < last {
            store(to, offset, value);
            offset = offset.wrapping_add(size_of::<T>());
        }
        store(to, last, value);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, length: usize) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { memcmp(left, right, length) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(left: *const u8, right: *const u8, length: usize) -> c_int {
    // SAFETY: both ranges are valid by C's contract, and each load ends within `length`.
    unsafe {
        if length < 16 {
            // Big-endian words compare as their bytes do, and bytes that two words share change
            // nothing.
            let key = |bytes| match length {
                8.. => (
                    load::<u64>(bytes, 0).swap_bytes(),
                    load::<u64>(bytes, length - 8).swap_bytes(),
                ),
                4.. => (
                    load::<u32>(bytes, 0).swap_bytes().into(),
                    load::<u32>(bytes, length - 4).swap_bytes().into(),
                ),
                2.. => (
                    load::<u16>(bytes, 0).swap_bytes().into(),
                    load::<u8>(bytes, length - 1).into(),
                ),
                1 => (load::<u8>(bytes, 0).into(), 0),
                0 => (0, 0),
            };
            return key(left).cmp(&key(right)) as c_int;
        }
        let last = length - 16;
        let mut offset = 0;
        loop {
            let equal =
                _mm_movemask_epi8(_mm_cmpeq_epi8(load(left, offset), load(right, offset))) as u16;
            if equal != u16::MAX {
                let first = offset.wrapping_add(equal.trailing_ones() as usize);
                return c_int::from(load::<u8>(left, first))
                    - c_int::from(load::<u8>(right, first));
            }
            if offset == last {
                return 0;
            }
            offset = last.min(offset.wrapping_add(16));
        }
    }
}

#[inline(always)]
unsafe fn load<T>(from: *const u8, offset: usize) -> T {
    // SAFETY: the caller's promise that a `T` fits there. Every `T` here is plain integers.
    unsafe { from.add(offset).cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn store<T>(to: *mut u8, offset: usize, value: T) {
    // SAFETY: the caller's promise that a `T` fits there.
    unsafe { to.add(offset).cast::<T>().write_unaligned(value) }
}
