//! A real broker on loopback, and enclaves whose reports are made up and then quoted by the
//! simulator.

mod attestation;
mod audit;
mod connections;
mod fixture;
mod grants;
mod policy_file;
mod restrictions;
mod sharing;
