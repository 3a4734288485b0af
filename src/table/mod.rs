//! The table and its Rust API: snapshots, loading, search, changes and upkeep.

mod alter;
mod change;
mod commit;
mod compact;
mod data_file;
mod edit;
mod fetch;
mod head;
mod history;
mod keys;
mod load;
mod rewrite;
mod search;
mod shared_codes;
mod snapshot;
mod space;
mod terms;
#[cfg(test)]
mod tests;
mod unique;
mod uploads;
mod vacuum;
mod verify;
mod write;
mod yielding;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;

pub use change::{Change, Changed};
pub use compact::Optimized;
pub(crate) use data_file::{DataFile, OpenBlob, OpenFile};
pub use history::VersionInfo;
#[cfg(feature = "import")]
pub(crate) use load::convert_exactly;
#[cfg(feature = "sql")]
pub(crate) use load::{Destination, NewRows, Uploaded, Writers};
pub(crate) use search::*;
pub use search::{Comparison, Condition, KnnBatch, Literal, PinOptions, Residency, RowFilter, Search};
pub use snapshot::{FileInfo, Snapshot};
pub use space::Space;
pub use vacuum::{DEFAULT_RETENTION, Vacuumed};
pub use verify::Problem;
use yielding::yield_before;
#[cfg(feature = "sql")]
pub(crate) use yielding::yielding;

use crate::Result;
pub(crate) use crate::codec::SearchStats;
pub use crate::codec::{Hit, RowAddress};
pub(crate) use crate::format::KeyKind;
pub use crate::manifest::Operation;
use crate::storage::Store;
use head::Shared;
use terms::SearchState;
use uploads::Uploads;

/// Rows to write. Columns are matched by name.
pub(crate) type Batches<'a> = BoxStream<'a, Result<RecordBatch>>;

/// A handle on a table. Cheap to clone; clones share open files, and each has its own settings.
#[derive(Clone)]
pub struct Table {
    shared: Arc<Shared>,
    auto_compact: bool,
    max_staleness: Duration,
    target_file_bytes: Option<u64>,
    /// Set on the handle that a transaction uploads through.
    uploads: Option<Arc<Uploads>>,
}

impl Table {
    fn new(shared: Shared) -> Self {
        let (max_staleness, target_file_bytes, uploads) = Default::default();
        Self { shared: Arc::new(shared), auto_compact: true, max_staleness, target_file_bytes, uploads }
    }

    /// Whether a write goes on to merge small files once there are many. On by default.
    #[must_use]
    pub fn with_auto_compact(self, auto_compact: bool) -> Self {
        Self { auto_compact, ..self }
    }

    /// Lets reads skip the check for new commits for this long after the last one. Zero by default.
    #[must_use]
    pub fn with_max_staleness(self, max_staleness: Duration) -> Self {
        Self { max_staleness, ..self }
    }

    /// The size at which loads and compactions start a new file.
    #[must_use]
    pub fn with_target_file_bytes(self, bytes: u64) -> Self {
        Self { target_file_bytes: Some(bytes), ..self }
    }

    /// The table's absolute path or URL, with no credential in it.
    pub fn location(&self) -> String {
        self.store().path("")
    }

    /// Whether both handles are on the same table.
    pub fn is_same_table(&self, other: &Self) -> bool {
        self.shared.head().version.manifest.table == other.shared.head().version.manifest.table
            && self.location() == other.location()
    }

    #[cfg(feature = "sql")]
    pub(crate) fn is_local(&self) -> bool {
        !self.store().is_remote()
    }

    fn store(&self) -> &Store {
        &self.shared.store
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({})", self.location())
    }
}
