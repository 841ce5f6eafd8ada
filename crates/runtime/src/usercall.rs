//! Every usercall that std makes comes here, through the linker's `--wrap=usercall`.

use std::os::fortanix_sgx::usercalls::raw::{EV_UNPARK, UsercallNrs};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{clock, events};

static EXITS: AtomicU64 = AtomicU64::new(0);

const WAIT: u64 = UsercallNrs::wait as u64;
const SEND: u64 = UsercallNrs::send as u64;
const TIME: u64 = UsercallNrs::insecure_time as u64;

/// A usercall's two results.
#[repr(C)]
pub(crate) struct Returned(pub(crate) u64, pub(crate) u64);

/// How often any thread has left the enclave to make a usercall.
pub fn exits() -> u64 {
    EXITS.load(Relaxed)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_usercall(
    number: u64,
    a: u64,
    b: u64,
    abort: u64,
    c: u64,
    d: u64,
) -> Returned {
    match (number, a) {
        (TIME, _) => Returned(clock::now(|| leave(TIME, 0, 0).0), 0),
        (WAIT, EV_UNPARK) => events::wait(b, || leave(WAIT, EV_UNPARK, b)),
        (SEND, EV_UNPARK) => {
            // SAFETY: std sends only to the address of a TCS, or to none.
            unsafe { events::send(b as usize, |tcs| _ = leave(SEND, EV_UNPARK, tcs as u64)) };
            Returned(0, 0)
        }
        // SAFETY: the call is passed on as std made it.
        _ => unsafe { counted(number, a, b, abort, c, d) },
    }
}

fn leave(number: u64, a: u64, b: u64) -> Returned {
    // SAFETY: it is used for waiting, sending and the time, which involve no memory.
    unsafe { counted(number, a, b, 0, 0, 0) }
}

unsafe fn counted(number: u64, a: u64, b: u64, abort: u64, c: u64, d: u64) -> Returned {
    unsafe extern "C" {
        fn __real_usercall(number: u64, a: u64, b: u64, abort: u64, c: u64, d: u64) -> Returned;
    }
    EXITS.fetch_add(1, Relaxed);
    // SAFETY: the caller's promise that the arguments suit the usercall.
    unsafe { __real_usercall(number, a, b, abort, c, d) }
}
