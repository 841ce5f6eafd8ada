//! In the enclave: does one stage of the load path at a time, for the criterion benchmarks.
//!
//! It works on plain samples that the host gives it. It never attests, so it is given no key and no
//! table.
#![forbid(unsafe_code)]

#[cfg(target_env = "sgx")]
mod work;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    #[cfg(target_env = "sgx")]
    return work::serve();
    #[cfg(not(target_env = "sgx"))]
    Err(
        "this program runs only as an enclave: use `cargo bench --package enclave-query-stages`"
            .into(),
    )
}
