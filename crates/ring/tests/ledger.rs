//! Whatever the host says, the ledger hands out only outputs that were asked for.
#![cfg(not(target_env = "sgx"))]

use std::collections::HashMap;
use std::task::{Poll, Waker};

use enclave_query_ring::abi::{self, Completion, Operation, Submission};
use enclave_query_ring::ledger::{Ledger, Settled, Violation};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Debug, Clone)]
enum Step {
    Submit(u32),
    Complete(Completion),
    Release(u16),
}

fn step() -> impl Strategy<Value = Step> {
    let completion =
        (0..6_u16, 0..4_u16, 0..12_u32).prop_map(|(slot, status, length)| Completion {
            slot,
            status,
            length,
        });
    prop_oneof![
        (0..10_u32).prop_map(Step::Submit),
        completion.prop_map(Step::Complete),
        (0..6_u16).prop_map(Step::Release)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_slot_has_one_request_at_a_time_and_its_output_keeps_its_limit(steps in prop::collection::vec(step(), 0..200)) {
        let mut ledger = Ledger::default();
        // The requests that someone waits for, and the slots that the host has.
        let mut limits = HashMap::new();
        let mut with_host = Vec::new();
        for step in steps {
            match step {
                Step::Submit(limit) => {
                    let slot = ledger.reserve(true).unwrap();
                    prop_assert!(limits.insert(slot, limit).is_none() && !with_host.contains(&slot));
                    ledger.submit(slot, limit);
                    with_host.push(slot);
                }
                Step::Complete(completion) => if let Ok(settled) = ledger.complete(completion) {
                    prop_assert!(with_host.contains(&completion.slot));
                    with_host.retain(|slot| *slot != completion.slot);
                    if let Settled::Release(slot) = settled {
                        prop_assert!(!limits.contains_key(&slot) && ledger.release(slot));
                    }
                },
                Step::Release(slot) => if limits.remove(&slot).is_some() {
                    prop_assert_eq!(ledger.release(slot), !with_host.contains(&slot));
                },
            }
            for (&slot, &limit) in &limits {
                match ledger.poll(slot, Waker::noop()) {
                    Poll::Ready(done) => prop_assert!(done.status == abi::FAILED || done.length <= limit),
                    Poll::Pending => prop_assert!(with_host.contains(&slot)),
                }
            }
        }
    }

    #[test]
    fn a_submission_that_decodes_fits_its_slot(code in 0..14_u64, slot in 0..2000_u64, lengths in [0..1_u64 << 21, 0..1 << 21]) {
        if let Some(decoded) = Submission::decode([code << 16 | slot, lengths[0] << 32 | lengths[1], 7, 9]) {
            let bytes = abi::slot_bytes(decoded.slot.into());
            prop_assert!(bytes.end <= abi::SIZE && decoded.input.max(decoded.output) as usize <= bytes.len());
            prop_assert_eq!(Submission::decode(decoded.encode()), Some(decoded));
        }
    }
}

#[test]
fn the_count_of_completions_lies_between_the_last_one_and_that_of_submissions() {
    let mut ledger = Ledger::default();
    let slots = [(); 3].map(|()| ledger.reserve(false).unwrap());
    assert_eq!(slots.map(|slot| ledger.submit(slot, 0)), [0, 1, 2]);
    ledger
        .complete(Completion {
            slot: slots[1],
            status: abi::DONE,
            length: 0,
        })
        .unwrap();
    assert_eq!(ledger.new_completions(3), Ok(1..3));
    assert_eq!(
        [0, 4].map(|count| ledger.new_completions(count)),
        [Err(Violation::Count), Err(Violation::Count)]
    );
}

#[test]
fn slots_neither_overlap_nor_break_alignment() {
    let ends = (0..abi::SLOTS)
        .map(abi::slot_bytes)
        .try_fold(size_of::<abi::Control>(), |end, bytes| {
            (bytes.start == end && bytes.start.is_multiple_of(4096)).then_some(bytes.end)
        });
    assert_eq!(ends, Some(abi::SIZE));
    assert!(
        Operation::Read { offset: 0 }.is_large()
            && abi::slot_bytes(0).len() == abi::LARGE_SLOT_SIZE
    );
}
