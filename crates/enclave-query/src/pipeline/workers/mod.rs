//! One query on several enclaves.
//!
//! `datafusion-distributed` cuts the plan into [stages], gives their tasks to workers, and asks for
//! their rows. This module is its transport, and decides who may take part.
//!
//! The [coordinator] shows each worker's certificate to the brokers, which verify its quote and
//! [share](recruit) the query's grant. Each [worker] then asks the brokers for that grant, and
//! learns from them, not from any peer, which TLS keys are the coordinator's and the other
//! workers'. So every [link] of a [team] ends in an attested enclave.

mod channel;
mod coordinator;
mod gain;
mod job;
mod link;
mod recruit;
mod rows;
mod stages;
mod team;
mod worker;

pub(super) use self::coordinator::coordinate;
pub use self::worker::Worker;
