//! The enclave's ledger against a host that writes any words, and the host's decoder against any
//! submission.
//!
//! No slot may be given out while the host has it, and no output may be longer than was asked for.
#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, Waker};

use arbitrary::Arbitrary;
use enclave_query_ring::abi::{self, Completion, Submission};
use enclave_query_ring::ledger::{Ledger, Settled};

#[derive(Debug, Arbitrary)]
enum Step {
    /// The enclave makes a request.
    Submit {
        is_large: bool,
        limit: u16,
    },
    /// The enclave is done with one of its requests, or gives it up.
    Release(u8),
    /// The host claims to have made this many completions.
    Count(u64),
    /// The host writes this word as a completion.
    Complete(u64),
    /// The same, but it names a slot that the host has.
    Answer {
        which: u8,
        status: u8,
        length: u16,
    },
    Decode([u64; 4]),
}

#[derive(Default)]
struct Model {
    ledger: Ledger,
    /// The limit of each request that someone waits for.
    awaited: BTreeMap<u16, u32>,
    with_host: BTreeSet<u16>,
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let mut model = Model::default();
    steps.into_iter().for_each(|step| model.take(step));
    for &slot in model.awaited.keys() {
        assert_eq!(
            model.ledger.poll(slot, Waker::noop()).is_pending(),
            model.with_host.contains(&slot)
        );
    }
});

impl Model {
    fn take(&mut self, step: Step) {
        match step {
            Step::Submit { is_large, limit } => {
                let Some(slot) = self.ledger.reserve(is_large) else {
                    return;
                };
                assert_eq!(
                    abi::slot_bytes(slot.into()).len() == abi::LARGE_SLOT_SIZE,
                    is_large
                );
                assert!(
                    self.awaited.insert(slot, limit.into()).is_none()
                        && self.with_host.insert(slot)
                );
                self.ledger.submit(slot, limit.into());
            }
            Step::Release(which) => {
                let Some(&slot) = self.awaited.keys().nth(which.into()) else {
                    return;
                };
                self.awaited.remove(&slot);
                assert_eq!(self.ledger.release(slot), !self.with_host.contains(&slot));
            }
            Step::Count(count) => {
                let Ok(new) = self.ledger.new_completions(count) else {
                    return;
                };
                assert!(new.end - new.start <= self.with_host.len() as u64);
            }
            Step::Complete(word) => self.complete(Completion::decode(word)),
            Step::Answer {
                which,
                status,
                length,
            } => {
                let Some(&slot) = self.with_host.iter().nth(which.into()) else {
                    return;
                };
                self.complete(Completion {
                    slot,
                    status: status.into(),
                    length: length.into(),
                });
            }
            Step::Decode(words) => {
                let Some(decoded) = Submission::decode(words) else {
                    return;
                };
                let bytes = abi::slot_bytes(decoded.slot.into());
                assert!(
                    bytes.end <= abi::SIZE
                        && decoded.input.max(decoded.output) as usize <= bytes.len()
                );
                assert_eq!(Submission::decode(decoded.encode()), Some(decoded));
            }
        }
    }

    fn complete(&mut self, completion: Completion) {
        let Ok(settled) = self.ledger.complete(completion) else {
            return;
        };
        assert!(self.with_host.remove(&completion.slot));
        match settled {
            Settled::Release(slot) => {
                assert!(!self.awaited.contains_key(&slot) && self.ledger.release(slot))
            }
            Settled::Wake(_) => {
                assert_eq!(
                    self.ledger.poll(completion.slot, Waker::noop()),
                    Poll::Ready(completion)
                );
                let limit = if completion.status == abi::FAILED {
                    abi::MAX_REASON
                } else {
                    self.awaited[&completion.slot]
                };
                assert!(completion.length <= limit);
            }
        }
    }
}
