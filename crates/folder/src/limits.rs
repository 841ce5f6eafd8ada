use std::num::NonZeroU32;
use std::time::Duration;

/// What a service enclave may use, within its image's fixed sizes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// The most threads that queries use.
    pub threads: Option<NonZeroU32>,
    /// The most bytes that queries use.
    pub memory: Option<u64>,
    /// How many of those may hold cached data.
    pub cache: Option<u64>,
    /// How long a query may run.
    pub time_limit: Option<Duration>,
}

impl Limits {
    /// As `serve` takes them.
    pub(crate) fn for_serve(&self) -> Vec<String> {
        self.flags("ms")
    }

    /// As the enclave takes them, in bare numbers.
    pub fn for_enclave(&self) -> Vec<String> {
        self.flags("")
    }

    fn flags(&self, time_unit: &str) -> Vec<String> {
        let limits = [
            ("--threads", self.threads.map(|threads| threads.to_string())),
            ("--memory", self.memory.map(|bytes| bytes.to_string())),
            ("--cache", self.cache.map(|bytes| bytes.to_string())),
            (
                "--time-limit",
                self.time_limit
                    .map(|time| format!("{}{time_unit}", time.as_millis())),
            ),
        ];
        limits
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
            .flatten()
            .collect()
    }
}
