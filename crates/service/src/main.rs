//! In the enclave: the ready-made service, which runs SQL for the analysts whom the owners'
//! policies name. With `--worker` it runs parts of other enclaves' queries instead.
//!
//! Its arguments are the host's, so they can only lower limits. Results go only into the asking
//! analyst's TLS session.
#![forbid(unsafe_code)]

#[cfg(target_env = "sgx")]
mod admission;
#[cfg(target_env = "sgx")]
mod connection;
#[cfg(target_env = "sgx")]
mod encoding;
#[cfg(target_env = "sgx")]
mod progress;
#[cfg(target_env = "sgx")]
mod server;
#[cfg(target_env = "sgx")]
mod standing;
#[cfg(target_env = "sgx")]
mod statement;
#[cfg(target_env = "sgx")]
mod work;

#[cfg(target_env = "sgx")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    server::run(std::env::args().skip(1))
}

#[cfg(not(target_env = "sgx"))]
fn main() -> Result<(), &'static str> {
    Err("the service runs only as an enclave: start it with `enclave-query serve`")
}
