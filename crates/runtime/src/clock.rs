//! A clock that does not leave the enclave: the time-stamp counter, scaled to agree with the host's
//! clock.
//!
//! The host controls both, so this time is good for statistics and time-outs, and for nothing that
//! must be true.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::events::cycles;

/// The longest that one reading of the host's clock is used for: a few seconds.
const LONGEST_LEASE: u64 = 1 << 33;

/// Nanoseconds per cycle have 32 binary places, and are held between those of 16 GHz and 250 MHz.
const RATES: (u64, u64) = (1 << 28, 1 << 34);

/// Odd while [`LINE`] is being written.
static VERSION: AtomicU64 = AtomicU64::new(0);
static LINE: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

/// The first reading of the host's clock: cycles, and nanoseconds. Only the writer of [`LINE`] uses
/// it.
static FIRST: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Time as a linear function of cycles, good for `lease` cycles from `cycles`.
struct Line {
    cycles: u64,
    nanoseconds: u64,
    rate: u64,
    lease: u64,
}

impl Line {
    fn after(&self, elapsed: u64) -> u64 {
        self.nanoseconds
            .saturating_add(((u128::from(elapsed) * u128::from(self.rate)) >> 32) as u64)
    }
}

/// Nanoseconds since 1970.
pub(crate) fn now(ask_host: impl Fn() -> u64) -> u64 {
    loop {
        let version = VERSION.load(SeqCst);
        let [start, nanoseconds, rate, lease] = LINE.each_ref().map(|word| word.load(SeqCst));
        if version % 2 == 1 || VERSION.load(SeqCst) != version {
            std::hint::spin_loop();
            continue;
        }
        let line = Line {
            cycles: start,
            nanoseconds,
            rate,
            lease,
        };
        let elapsed = cycles().wrapping_sub(line.cycles);
        if elapsed < line.lease {
            return line.after(elapsed);
        }
        // Never earlier than what the expired line may have told.
        let host = ask_host();
        let before = line.after(line.lease);
        if VERSION
            .compare_exchange(version, version + 1, SeqCst, SeqCst)
            .is_ok()
        {
            let line = fit(version == 0, host, before);
            for (word, value) in
                LINE.iter()
                    .zip([line.cycles, line.nanoseconds, line.rate, line.lease])
            {
                word.store(value, SeqCst);
            }
            VERSION.store(version + 2, SeqCst);
            return line.nanoseconds;
        }
    }
}

/// A line is trusted for as long again as the span that its rate was measured over.
fn fit(is_first: bool, host: u64, before: u64) -> Line {
    let cycles = cycles();
    if is_first {
        FIRST[0].store(cycles, Relaxed);
        FIRST[1].store(host, Relaxed);
    }
    let span = cycles.wrapping_sub(FIRST[0].load(Relaxed));
    let rate =
        (u128::from(host.saturating_sub(FIRST[1].load(Relaxed))) << 32) / u128::from(span.max(1));
    let rate = rate.clamp(RATES.0.into(), RATES.1.into()) as u64;
    Line {
        cycles,
        nanoseconds: host.max(before),
        rate,
        lease: span.min(LONGEST_LEASE),
    }
}
