use std::fmt;
use std::sync::Arc;

use enclave_query_protocol::{Kind, Name};

use crate::Error;

/// A file that the host holds.
#[derive(Debug, Clone)]
pub(crate) enum HostFile {
    /// A location in an owner's storage.
    Storage(Name, Arc<str>),
    /// A spill file, by its number.
    Spill(u64),
}

impl HostFile {
    pub(super) fn missing(&self) -> Error {
        Error::new(
            Kind::Integrity,
            format_args!("{self} is missing or cut short"),
        )
    }
}

impl fmt::Display for HostFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Storage(owner, location) => write!(f, "the file {location} of owner {owner}"),
            Self::Spill(_) => f.write_str("a spill file"),
        }
    }
}
