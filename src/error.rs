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

    /// The file is no superfile: it never was one, or another tool rewrote it.
    #[error("{0}")]
    NotSuperfile(String),

    /// There is no table at this location.
    #[error("there is no superfile table at {0}")]
    NoTable(String),

    /// There is a table at this location already.
    #[error("there is already a table at {0}")]
    TableExists(String),

    /// A file that the table names is not there.
    #[error("{file} is missing: VACUUM removed the version being read, or the file was deleted by hand")]
    Missing {
        /// The missing file.
        file: String,
    },

    /// The disk or the object store failed or refused. Nothing was changed.
    #[error("cannot access {file}: {detail}")]
    Storage {
        /// The file or directory.
        file: String,
        /// The cause, with no credential in it.
        detail: String,
    },

    /// Other writers or a vacuum got in the way. Nothing was changed, and trying again may work.
    #[error("{0}")]
    Conflict(String),

    /// Storage failed in the middle of a commit, and whether the commit took effect could not be found out.
    #[error("version {version} may or may not have been committed; look at the table before trying again: {detail}")]
    CommitUnknown {
        /// The version that the commit would have made.
        version: u64,
        /// The failure.
        detail: String,
    },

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

    /// A missing file is as a rule a vacuum's doing, and harmless. Then the `failure` that kept the
    /// work from starting over is the one to report.
    pub(crate) fn or_if_missing(self, failure: Self) -> Self {
        if matches!(self, Self::Missing { .. }) { failure } else { self }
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
