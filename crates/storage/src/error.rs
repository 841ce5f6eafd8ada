/// The result of using storage.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why storage could not be used. Each names the store.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text names no store, or the variables do not configure it.
    #[error("cannot use {url} as storage: {cause}")]
    Address {
        /// The text, without any credentials that it held.
        url: String,
        /// What is wrong.
        cause: String,
    },
    /// The store answered, and does not have the bytes. For a committed file, that is an integrity
    /// failure.
    #[error("{url} is missing, or shorter than it should be")]
    Missing {
        /// The file.
        url: String,
    },
    /// The store refused, or still failed after retries.
    #[error("storage failed at {url}: {cause}")]
    Unavailable {
        /// The file or folder.
        url: String,
        /// The last failure.
        cause: String,
    },
}

impl Error {
    pub(crate) fn address(url: &str, cause: impl ToString) -> Self {
        Self::Address {
            url: url.to_owned(),
            cause: cause.to_string(),
        }
    }
}
