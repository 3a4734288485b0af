//! Parquet files that hold their own BM25 and vector indexes, searched in SQL with Apache DataFusion.
#![warn(unreachable_pub)]
#![allow(dead_code, unused_variables, unused_imports, clippy::unused_async)] // SKELETON

// Each module imports only those above it.
mod error;

mod codec;

mod text;

mod vector;

mod format;

mod manifest;

mod storage;

mod table;

#[cfg(feature = "sql")]
mod sql;

pub use error::{Error, Result};

#[cfg(feature = "sql")]
pub use sql::{Answer, SuperfileContext, SuperfileProvider, bm25_match, knn, register, scored_table};

pub use codec::Counter;

pub use text::{Mode, TextSettings};

pub use vector::{Metric, VectorSettings};

pub use format::Definition;

pub use storage::{Cache, Location};

pub use table::{
    Change, Changed, DEFAULT_RETENTION, FileInfo, Operation, Optimized, Problem, Snapshot, Table, Vacuumed, VersionInfo,
};

pub use table::{
    Comparison, Condition, Hit, KnnBatch, Literal, PinOptions, Residency, RowAddress, RowFilter, Search, SearchStats,
};
