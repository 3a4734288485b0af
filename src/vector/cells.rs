//! The order of rows in a table that is clustered by its vector.

use arrow::array::{Array, ArrayRef};

use super::floats::squared_distance;
use super::nearest::Panels;
use super::space::{Points, Space};
use super::{VectorSettings, kmeans};
use crate::Result;

/// A partition of space whose near cells have near numbers: sorting rows by cell brings near vectors together.
pub(crate) struct Cells {
    space: Space,
    centers: Panels,
}

impl Cells {
    /// Learns about `cells` cells from a sample of a column's checked vectors.
    pub(crate) fn train(settings: &VectorSettings, sample: &[ArrayRef], cells: usize) -> Result<Self> {
        let points = Points::read(settings.metric, sample.iter().map(AsRef::as_ref))?;
        let clusters = kmeans::cluster(&points, points.len().div_ceil(cells.max(1)).max(1));
        let path = short_path(kmeans::means(&points, &clusters));
        let centers = Panels::new(path.iter().map(Vec::as_slice), &vec![0.0; points.width()]);
        Ok(Self { space: points.space, centers })
    }

    /// Each row's cell; `u32::MAX` for a row with no vector.
    pub(crate) fn assign(&self, vectors: &dyn Array) -> Result<Vec<u32>> {
        let mut points = Points::read(self.space.metric, [vectors])?;
        let mut cells = vec![u32::MAX; vectors.len()];
        // They differ only if the sample had no vector to learn from.
        if points.space.dimensions == self.space.dimensions {
            points.space = self.space.clone();
            let all: Vec<u32> = (0..points.len() as u32).collect();
            for (&row, cell) in points.rows.iter().zip(kmeans::assign(&points, &all, &self.centers, &[])) {
                cells[row as usize] = cell;
            }
        }
        Ok(cells)
    }
}

/// Starts at the centre farthest out, and goes on each time to the nearest one not yet visited.
fn short_path(mut centers: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
    for at in 0..centers.len() {
        let cost = |next: usize| match at {
            0 => -squared_distance(&centers[0], &centers[next]),
            _ => squared_distance(&centers[at - 1], &centers[next]),
        };
        let next = (at..centers.len()).map(|next| (cost(next), next)).min_by(|a, b| a.0.total_cmp(&b.0));
        centers.swap(at, next.map_or(at, |(_, next)| next));
    }
    centers
}
