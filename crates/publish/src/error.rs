use std::fmt::Display;

use enclave_query_dataset::Name;

/// The result of a [`Publisher`](crate::Publisher)'s command.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command failed. Messages are for the owner, and may quote the owner's data.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be taken as it is.
    #[error("{file}: {cause}")]
    Input {
        /// Its path or URL, and the line where there is one.
        file: String,
        /// What is wrong, and what settles it.
        cause: String,
    },
    /// The inputs and options do not fit each other or the table.
    #[error("{0}")]
    Mismatch(String),
    /// Another command changed the same rows first.
    #[error(
        "another command changed {0} meanwhile, so this one changed nothing: see its history, and run this again"
    )]
    Conflict(Name),
    /// Stored bytes are not the ones that were written or adopted.
    #[error("integrity failure: {0}")]
    Integrity(String),
    /// Parquet could not be written.
    #[error("cannot write Parquet: {0}")]
    Write(#[from] parquet::errors::ParquetError),
    /// The system refused a thread or a temporary file.
    #[error("cannot get a thread or a temporary file: {0}")]
    System(std::io::Error),
    /// The keyring or the catalog failed.
    #[error(transparent)]
    Owner(#[from] enclave_query_owner::Error),
    /// Storage failed.
    #[error(transparent)]
    Storage(#[from] enclave_query_storage::Error),
}

impl Error {
    /// Whether stored bytes were found changed.
    pub fn is_integrity(&self) -> bool {
        matches!(self, Self::Integrity(_))
    }

    pub(crate) fn input(file: impl Display, cause: impl Display) -> Self {
        Self::Input {
            file: file.to_string(),
            cause: cause.to_string(),
        }
    }
}

/// The first few of `items`, for a message.
pub(crate) fn some_of<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 10;
    let mut items = items.into_iter();
    let shown = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
