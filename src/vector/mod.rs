//! Nearest-neighbour search: a clustered index in each file, and a graph over a table held in memory.
//!
//! A search runs in three steps. [`Probe`] chooses clusters from the heads of the files, and scans
//! their one-bit codes into a [`Shortlist`]. The caller then reads the shortlisted vectors from the
//! Parquet column and scores them with [`Query::distance`], which alone defines a score.

mod build;
mod calibration;
mod cells;
mod centroids;
mod codes;
mod column;
mod exact;
mod floats;
mod graph;
mod index;
mod kmeans;
mod nearest;
mod probe;
mod rotation;
mod settings;
mod shortlist;
mod space;
mod summary;
#[cfg(test)]
mod tests;

pub(crate) use build::build_vector_index;
pub(crate) use cells::Cells;
pub(crate) use column::{check_vectors, element_of, is_vector_type};
pub(crate) use exact::{Element, Query, Stored};
pub(crate) use graph::{Graph, GraphPlan};
pub(crate) use index::VectorIndex;
pub(crate) use probe::Probe;
pub use settings::{Metric, VectorSettings};
pub(crate) use shortlist::Shortlist;
pub(crate) use summary::VectorSummary;
