//! Tests that run the real enclave images.

pub mod cluster;
pub mod folder;
pub mod intel;
pub mod mock;
pub mod pair;
pub mod people;
pub mod probe;
pub mod servers;
pub mod shared;
pub mod signal;
pub mod tap;
pub mod tiny_image;
pub mod wire;
