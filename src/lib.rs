//! Parquet files that hold their own BM25 and vector indexes, searched in SQL with Apache DataFusion.
//!
//! There are three ways in:
//!
//! - `register` adds superfile tables and search to any DataFusion session.
//! - `SuperfileContext` wraps a session, adds the upkeep statements, and reuses plans.
//! - [`Table`] and [`Snapshot`] load, search and change a table with no SQL. They are all that is
//!   built without the `sql` feature.
//!
//! `Import` loads Parquet, CSV and JSON Lines files into a table.
//!
//! ```
//! use std::sync::Arc;
//!
//! use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
//! use datafusion_superfile::{Comparison, Condition, Definition, Mode, Search, Table, TextSettings};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let rows = RecordBatch::try_from_iter([
//!     ("year", Arc::new(Int64Array::from(vec![2019, 2024, 2025])) as ArrayRef),
//!     ("body", Arc::new(StringArray::from(vec!["disk full", "the disk is slow", "pool full"]))),
//! ])?;
//! let definition = Definition::new(&rows.schema())?.with_text("body", TextSettings::default())?;
//! let (table, _) = Table::create_from(folder.path().into(), definition, futures::stream::iter([Ok(rows)])).await?;
//!
//! let recent = Condition::compare("year", Comparison::Greater, 2020);
//! let snapshot = table.snapshot().await?;
//! let hits = snapshot.top_k(&Search::text("body", "disk", Mode::Any).and(recent), 10).await?;
//! let addresses: Vec<_> = hits.iter().map(|hit| hit.address).collect();
//! let found = snapshot.fetch(&addresses, &["body"]).await?;
//! assert_eq!(found.column(0).as_string::<i32>().value(0), "the disk is slow");
//! # Ok(())
//! # }
//! ```
#![warn(unreachable_pub)]

// ARCHITECTURE.md gives the order of these layers.
mod codec;
mod error;
mod format;
#[cfg(feature = "import")]
mod import;
mod manifest;
#[cfg(feature = "sql")]
mod sql;
mod storage;
mod table;
mod text;
mod vector;

#[cfg(feature = "sql")]
use codec::SearchStats;
pub use error::{Error, Result};
pub use format::Definition;
#[cfg(feature = "import")]
pub use import::{Import, ImportProgress, WriteMode};
#[cfg(feature = "sql")]
pub use sql::distribute;
#[cfg(feature = "sql")]
pub use sql::{
    Answer, Guest, Rows, Selection, SuperfileContext, SuperfileProvider, bm25_match, knn, register, scored_table,
};
pub use storage::{Cache, Location};
pub use table::{
    Change, Changed, Comparison, Condition, DEFAULT_RETENTION, FileInfo, Hit, KnnBatch, Literal, Operation, Optimized,
    PinOptions, Problem, Residency, RowAddress, RowFilter, Search, Snapshot, Space, Table, Vacuumed, VersionInfo,
};
pub use text::{Mode, TextSettings};
pub use vector::{Metric, VectorSettings};

/// Compiles the manual's Rust examples.
#[cfg(all(doctest, feature = "sql"))]
mod manual {
    #[doc = include_str!("../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/object-storage.md")]
    struct ObjectStorage;
    #[doc = include_str!("../docs/rust-search.md")]
    struct RustSearch;
    #[doc = include_str!("../docs/tables.md")]
    struct Tables;
    #[doc = include_str!("../docs/vectors.md")]
    struct Vectors;
}
