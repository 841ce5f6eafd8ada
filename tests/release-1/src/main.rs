//! In the enclave, for tests only: the first release's examples, in one image. The argument names
//! one.
//!
//! They are frozen. If one no longer compiles, or prints something else, the library must change.
#![forbid(unsafe_code)]

mod dataframe;
mod dna;
mod hello;
mod surface;

fn main() -> enclave_query::Result<()> {
    match std::env::args().next_back().as_deref() {
        Some("dataframe") => dataframe::main(),
        Some("dna") => dna::main(),
        Some("hello") => hello::main(),
        _ => surface::main(),
    }
}
