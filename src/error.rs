//! The crate's one error type.

use std::fmt::Display;

/// The result of any fallible operation in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in kinds that call for different reactions.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request or its data is wrong; the message says how. Nothing was changed.
    #[error("{0}")]
    Invalid(String),

    /// Stored bytes are truncated or fail their checksum.
    #[error("{file} is damaged: {detail}")]
    Corrupt {
        /// The damaged file.
        file: String,
        /// The part that is damaged, and the repair if there is one.
        detail: String,
    },

    /// The file is Parquet, but no superfile: it never was one, or another tool rewrote it.
    #[error("{0}")]
    NotSuperfile(String),

    /// Arrow could not build or convert an array.
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),

    /// Parquet could not encode or decode a column.
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),

    /// An error from the caller's own input stream or filter.
    #[error(transparent)]
    External(Box<dyn std::error::Error + Send + Sync>),

    /// A kernel needs bytes that its source has yet to fetch. Storage fetches them and runs the
    /// kernel again, so no public function returns this.
    #[doc(hidden)]
    #[error("internal error: bytes were read before they were fetched")]
    NotLoaded,
}

impl Error {
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::Invalid(message.to_string())
    }

    /// Damage found by a decoder, which knows bytes but not files: see [`Self::in_file`].
    #[cold]
    pub(crate) fn corrupt(detail: impl Display) -> Self {
        Self::Corrupt { file: String::new(), detail: detail.to_string() }
    }

    /// Names the file in an error that does not name one yet.
    pub(crate) fn in_file(mut self, name: impl Display) -> Self {
        if let Self::Corrupt { file, .. } = &mut self
            && file.is_empty()
        {
            *file = name.to_string();
        }
        self
    }
}
