use arrow::error::ArrowError;
use parquet::errors::ParquetError;

/// The result of decoding.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file's bytes are not the Parquet that they should be.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The length at the file's end is more than the file has.
    #[error("it is shorter than its footer")]
    ShorterThanFooter,
    /// The footer is not the Thrift that the format specifies.
    #[error("its footer is damaged")]
    MalformedFooter,
    /// The footer's key is wrong, or its bytes have changed.
    #[error("its footer does not decrypt")]
    FooterNotAuthentic,
    /// A column's key is wrong, or a page's bytes or position have changed.
    #[error("a page does not decrypt")]
    PageNotAuthentic,
    /// A page does not hold what its header says.
    #[error("a page is malformed")]
    MalformedPage,
    /// A page's length or offset points beyond what was read.
    #[error("a page lies outside its column chunk")]
    OutsideChunk,
    /// A column ends before its row group does.
    #[error("it has too few rows")]
    TooFewRows,
    /// What the `parquet` crate found.
    #[error(transparent)]
    Parquet(ParquetError),
    /// What the `arrow` crate found.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl From<ParquetError> for Error {
    /// Finds again an error of ours that has passed through the `parquet` crate's reader.
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => match cause.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Parquet(ParquetError::External(other)),
            },
            other => Self::Parquet(other),
        }
    }
}

impl From<Error> for ParquetError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
