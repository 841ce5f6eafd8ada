//! The C library functions that zstd and DataFusion call, and that the target lacks.

use std::alloc::{Layout, alloc, alloc_zeroed, dealloc};
use std::arch::asm;
use std::ffi::{c_int, c_void};
use std::ptr;

/// Room before each block for its size, which `free` is not told. It is also C's alignment.
const HEADER: usize = 16;

/// The rounding mode's bits in MXCSR, which are three places left of their place in C's constants.
const ROUNDING: u32 = 0x6000;

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    allocate(size, alloc).unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    count
        .checked_mul(size)
        .and_then(|size| allocate(size, alloc_zeroed))
        .unwrap_or(ptr::null_mut())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(data: *mut c_void) {
    if !data.is_null() {
        // SAFETY: C frees only what `allocate` returned, which has its layout's size just before
        // it.
        unsafe {
            let block = data.cast::<u8>().sub(HEADER);
            dealloc(
                block,
                Layout::from_size_align_unchecked(block.cast::<usize>().read(), HEADER),
            );
        }
    }
}

fn allocate(size: usize, how: unsafe fn(Layout) -> *mut u8) -> Option<*mut c_void> {
    let layout = Layout::from_size_align(size.checked_add(HEADER)?, HEADER).ok()?;
    // SAFETY: the layout is not empty, and a block of it starts with room for a `usize`.
    unsafe {
        let block = ptr::NonNull::new(how(layout))?;
        block.cast::<usize>().write(layout.size());
        Some(block.add(HEADER).as_ptr().cast())
    }
}

#[unsafe(no_mangle)]
extern "C" fn fegetround() -> c_int {
    ((mxcsr() & ROUNDING) >> 3) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fesetround(mode: c_int) -> c_int {
    let value = mxcsr() & !ROUNDING | (mode as u32) << 3 & ROUNDING;
    // SAFETY: only the rounding bits change, which is what the caller asks for and undoes.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &value, options(nostack, readonly)) };
    0
}

fn mxcsr() -> u32 {
    let mut value = 0;
    // SAFETY: it writes four bytes to a local.
    unsafe { asm!("stmxcsr [{}]", in(reg) &mut value, options(nostack)) };
    value
}
