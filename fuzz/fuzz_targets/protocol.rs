//! Frames, and every message of the three protocols. Whatever is received must be sent again as the
//! same message.
#![no_main]

mod caught;

use enclave_query_protocol::{Deployment, broker, frame, service, worker};
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

const LIMIT: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(init: caught::let_arrow_unwind(), |bytes: &[u8]| {
    let mut stream = bytes;
    while let Ok(read) = now(frame::read(&mut stream, LIMIT)) {
        assert!(read.len() <= LIMIT && bytes[..bytes.len() - stream.len()].ends_with(&read));
    }

    let mut framed = Vec::new();
    now(frame::write(&mut framed, bytes)).unwrap();
    check::<broker::Request>(&framed);
    check::<broker::Reply>(&framed);
    check::<service::Request>(&framed);
    check::<service::Reply>(&framed);
    check::<worker::Hello>(&framed);
    check::<worker::Request>(&framed);
    check::<worker::Reply>(&framed);
    check::<(Deployment, usize, Vec<String>)>(&framed);
});

fn check<T: Serialize + DeserializeOwned>(mut stream: &[u8]) {
    let Ok(message) = now(frame::receive::<T>(&mut stream, LIMIT)) else {
        return;
    };
    let mut sent = Vec::new();
    now(frame::send(&mut sent, &message)).unwrap();
    let again: T = now(frame::receive(&mut &sent[..], usize::MAX)).unwrap();
    assert_eq!(
        serde_json::to_value(again).unwrap(),
        serde_json::to_value(message).unwrap()
    );
}

/// Slices and vectors never keep a future waiting.
fn now<F: Future>(future: F) -> F::Output {
    future.now_or_never().unwrap()
}
