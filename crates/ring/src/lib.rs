//! Both sides: the queues and data slots in untrusted memory through which an enclave does all its
//! I/O.
//!
//! [`abi`] is the specification. The `enclave` module is the end that trusts nothing, and the
//! `host` module is the runner's end. Each is compiled only for its own side.
#![cfg_attr(target_env = "sgx", feature(sgx_platform))]
#![allow(unsafe_code)]

pub mod abi;
#[cfg(target_env = "sgx")]
pub mod enclave;
#[cfg(not(target_env = "sgx"))]
pub mod host;
pub mod ledger;
