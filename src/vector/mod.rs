//! Nearest-neighbour search within one file.
// SKELETON

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::codec::BuiltIndex;

/// The distance between two vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Metric {
    /// One minus the cosine.
    #[default]
    Cosine,
    /// Euclidean, not squared.
    L2,
    /// Minus the dot product.
    Dot,
}

/// How a vector column is indexed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VectorSettings {
    /// The distance that searches rank by.
    pub metric: Metric,
}

impl VectorSettings {
    /// Sets the option that SQL spells `name=value`.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        todo!()
    }
}

/// Whether a column of this type can be indexed.
pub(crate) fn is_vector_type(data_type: &DataType) -> bool {
    todo!()
}

/// Refuses NaN, infinity, NULL elements and wrong lengths, naming the column and the row
/// (`first_row` is the number of rows before this array). The first vector sets `dimensions` if unknown.
pub(crate) fn check_vectors(
    column: &str,
    vectors: &dyn Array,
    first_row: u64,
    dimensions: &mut Option<u32>,
) -> Result<()> {
    todo!()
}

/// What the manifest keeps of one file's vectors, to route queries without opening it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct VectorSummary {
    /// 0 if the file has no vector.
    pub(crate) dimensions: u32,
}

/// Indexes one file's checked vectors, in row order. Runs on the rayon pool.
pub(crate) fn build_vector_index(
    settings: &VectorSettings,
    vectors: &[ArrayRef],
) -> Result<(BuiltIndex, VectorSummary)> {
    todo!()
}

/// A parsed head.
pub(crate) struct VectorIndex {}

impl VectorIndex {
    pub(crate) fn open(head: &[u8]) -> Result<Self> {
        todo!()
    }

    /// The most memory that this holds.
    pub(crate) fn resident_bytes(&self) -> usize {
        todo!()
    }
}
