//! The global allocator: short free lists for each thread, in front of the [`heap`] and its one
//! lock.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use crate::heap;
use crate::thread::Thread;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

/// Blocks up to this size are rounded up to a class, and are kept on the free lists.
const LARGEST_CLASS: usize = 16 * 1024;
const CLASSES: usize = class_of(LARGEST_CLASS).0 + 1;
const ALIGNMENT: usize = 16;

/// What one list may hold, so that all of a thread's lists hold about a megabyte at most.
const LIST_BYTES: usize = 32 * 1024;

pub(crate) struct FreeLists([FreeList; CLASSES]);

/// Free blocks of one class. Each starts with the address of the next.
struct FreeList {
    head: *mut u8,
    bytes: usize,
}

/// The index and size of the class of `size`: steps of 16 bytes up to 128, and then four steps to
/// each doubling.
const fn class_of(size: usize) -> (usize, usize) {
    let last = size - 1;
    if size <= 128 {
        return (last / 16, (last | 15) + 1);
    }
    let shift = last.ilog2() as usize - 2;
    (
        4 * (shift - 4) + (last >> shift),
        ((last >> shift) + 1) << shift,
    )
}

/// The index of the class that holds `layout`, and the layout of that class's blocks.
#[inline]
fn class(layout: Layout) -> Option<(usize, Layout)> {
    (layout.size() <= LARGEST_CLASS && layout.align() <= ALIGNMENT).then(|| {
        let (index, size) = class_of(layout.size());
        // SAFETY: the alignment is a power of two, and the size is small.
        (index, unsafe {
            Layout::from_size_align_unchecked(size, ALIGNMENT)
        })
    })
}

/// # Safety
/// The caller does not allocate while it holds the list.
#[inline]
unsafe fn free_list(index: usize) -> &'static mut FreeList {
    // SAFETY: only the thread on this TCS touches its lists, and an enclave has no signal handlers.
    unsafe { &mut (*Thread::current().free_lists.get()).0[index] }
}

// SAFETY: each block comes from the heap with its class's layout or its own, and goes back with the
// same one. A listed block is free, and is large and aligned enough for a pointer. `alloc_zeroed`
// keeps its default, which always writes the zeroes: the host chose the heap's first contents.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            let Some((index, layout)) = class(layout) else {
                return heap::allocate(layout);
            };
            let list = free_list(index);
            let block = list.head;
            if block.is_null() {
                return heap::allocate(layout);
            }
            *list = FreeList {
                head: block.cast::<*mut u8>().read(),
                bytes: list.bytes.wrapping_sub(layout.size()),
            };
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe {
            let Some((index, layout)) = class(layout) else {
                return heap::free(block, layout);
            };
            let list = free_list(index);
            if list.bytes >= LIST_BYTES {
                return heap::free(block, layout);
            }
            block.cast::<*mut u8>().write(list.head);
            *list = FreeList {
                head: block,
                bytes: list.bytes.wrapping_add(layout.size()),
            };
        }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches that `size` makes a valid layout, and for the rest see above.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            match (class(old), class(new)) {
                (Some(from), Some(to)) if from == to => return block,
                (None, None) if size <= old.size() && old.align() <= ALIGNMENT => {
                    return heap::shrink(block, old, size);
                }
                _ => {}
            }
            // The heap would copy with its lock held.
            let moved = self.alloc(new);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, size.min(old.size()));
                self.dealloc(block, old);
            }
            moved
        }
    }
}
