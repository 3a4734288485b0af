//! Nearest-neighbour search within one file.
// SKELETON

mod column;
mod exact;
mod settings;

use arrow::array::{Array, ArrayRef};
use serde::{Deserialize, Serialize};

pub(crate) use column::{check_vectors, is_vector_type};
pub use settings::{Metric, VectorSettings};

use crate::Result;
use crate::codec::BuiltIndex;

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
    let mut dimensions = None;
    vectors.iter().try_for_each(|array| check_vectors("", array, 0, &mut dimensions))?;
    Ok((BuiltIndex::default(), VectorSummary { dimensions: dimensions.unwrap_or(0) }))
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

/// A partition of space whose near cells have near numbers: sorting rows by cell brings near vectors together.
pub(crate) struct Cells {}

impl Cells {
    /// Learns at most `cells` cells from a sample of a column's checked vectors.
    pub(crate) fn train(settings: &VectorSettings, sample: &[ArrayRef], cells: usize) -> Result<Self> {
        todo!()
    }

    /// Each row's cell; `u32::MAX` for a row with no vector.
    pub(crate) fn assign(&self, vectors: &dyn Array) -> Result<Vec<u32>> {
        todo!()
    }
}
