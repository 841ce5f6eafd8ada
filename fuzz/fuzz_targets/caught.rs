//! libFuzzer aborts on every panic, even one that is caught.

/// Lets the panics of Arrow's and Parquet's own readers unwind, since our code makes errors of
/// them. One that nothing catches is still a finding.
pub fn let_arrow_unwind() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_in = |package| {
            panic
                .location()
                .is_some_and(|location| location.file().contains(package))
        };
        if !["/arrow-", "/parquet-", "/bytes-"].into_iter().any(is_in) {
            abort(panic);
        }
    }));
}
