//! Links the C library before the vDSO, which EDP's runner links to enter an enclave.
//!
//! Since Linux 6.11 the vDSO has a `getrandom` of its own, which takes two more arguments. The
//! `getrandom` crate looks that name up as the program runs, and would call it with garbage for those.

fn main() {
    // Plain `c` would bring the loader forward too, and glibc's cannot stand just before the vDSO.
    println!("cargo::rustc-link-lib=dylib:+verbatim=libc.so.6");
    println!("cargo::rerun-if-changed=build.rs");
}
