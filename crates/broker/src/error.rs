use std::io;
use std::path::{Path, PathBuf};

/// The result of starting a broker, or of using its policy.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a broker cannot start, or its policy cannot be read or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file's contents are wrong.
    #[error("{}: {cause}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong, and on which line where there is one.
        cause: String,
    },
    /// A change to the policy makes no sense.
    #[error("{0}")]
    Change(String),
    /// The keyring or the catalog could not be opened.
    #[error(transparent)]
    Owner(#[from] enclave_query_owner::Error),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause,
        }
    }

    pub(crate) fn invalid(path: &Path, cause: impl ToString) -> Self {
        Self::Invalid {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}
