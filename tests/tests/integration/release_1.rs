//! The promises to users of the first release: what they stored opens, and what they wrote runs.
//!
//! `crates/protocol/tests` has its messages, and the broker's tests have its enclave's certificate.

mod client;
mod commands;
mod folder;
mod programs;
