//! The space that indexes work in, where every metric is Euclidean and every number is near 1.
//!
//! Under cosine a vector is scaled to unit length. Under l2 and dot, all are scaled alike so that the
//! longest has unit length; dot then gives each one more coordinate, which brings it to unit length too
//! and is 0 in a query. Last, a centre is subtracted, in f64, so that a large offset costs no precision.

use arrow::array::Array;
use rayon::prelude::*;

use super::Metric;
use super::column::VectorArray;
use super::exact::{Query, Stored, is_zero};
use super::floats::add_scaled;
use crate::{Error, Result};

/// Points are padded with zeros to a multiple of this many coordinates.
pub(super) const WIDTH_STEP: usize = 32;

/// A map from vectors to points.
#[derive(Clone, Debug)]
pub(super) struct Space {
    pub(super) metric: Metric,
    pub(super) dimensions: usize,
    /// One over the greatest length; unused under cosine.
    pub(super) scale: f64,
    pub(super) center: Vec<f32>,
}

impl Space {
    /// A space centred on the origin.
    pub(super) fn new(metric: Metric, dimensions: usize, scale: f64) -> Self {
        let width = (dimensions + usize::from(metric == Metric::Dot)).next_multiple_of(WIDTH_STEP);
        Self { metric, dimensions, scale, center: vec![0.0; width] }
    }

    /// Moves the centre to the mean of `sample`.
    pub(super) fn centered_on<'a>(mut self, sample: impl Iterator<Item = Stored<'a>>) -> Self {
        let (mut point, mut sums, mut count) = (vec![0.0; self.width()], vec![0.0; self.width()], 0.0);
        for vector in sample {
            self.place(vector, vector.squared_norm(), &mut point);
            sums.iter_mut().zip(&point).for_each(|(sum, &value)| *sum += f64::from(value));
            count += 1.0;
        }
        self.center.iter_mut().zip(sums).for_each(|(center, sum)| *center += (sum / f64::max(count, 1.0)) as f32);
        self
    }

    /// The number of coordinates of a point.
    pub(super) fn width(&self) -> usize {
        self.center.len()
    }

    /// Writes a row's point.
    pub(super) fn place(&self, vector: Stored<'_>, squared_norm: f64, point: &mut [f32]) {
        let scale = if self.metric == Metric::Cosine { squared_norm.sqrt().recip() } else { self.scale };
        self.write(vector, scale, (1.0 - squared_norm * scale * scale).max(0.0).sqrt(), point);
    }

    fn write(&self, vector: Stored<'_>, scale: f64, lift: f64, point: &mut [f32]) {
        vector.transform(scale, &self.center, point);
        point[self.dimensions..].fill(0.0);
        if self.metric == Metric::Dot {
            point[self.dimensions] = (lift - f64::from(self.center[self.dimensions])) as f32;
        }
    }

    /// A query's point, and how distances from it become scores. `None` for a query that has no
    /// direction or lies too far out for f32, which only an exact scan can answer.
    pub(super) fn place_query(&self, query: &Query) -> Option<(Vec<f32>, Scoring)> {
        let norm = query.squared_norm().sqrt();
        let (scale, unit, usable) = match self.metric {
            Metric::Cosine => (norm.recip(), 1.0, !is_zero(query.squared_norm())),
            Metric::Dot => (norm.recip(), norm / self.scale, !is_zero(query.squared_norm())),
            Metric::L2 => (self.scale, self.scale.recip(), norm * self.scale < 1e12),
        };
        (usable && query.dimensions() == self.dimensions).then(|| {
            let mut point = vec![0.0; self.width()];
            self.write(query.vector(), scale, 0.0, &mut point);
            (point, Scoring { metric: self.metric, unit })
        })
    }
}

/// Converts between squared distances from one query's point and scores, which all files share.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scoring {
    metric: Metric,
    unit: f64,
}

impl Scoring {
    #[inline]
    pub(super) fn score(self, squared_distance: f32) -> f32 {
        let squared = f64::from(squared_distance);
        (match self.metric {
            Metric::Cosine => squared / 2.0,
            Metric::L2 => squared.max(0.0).sqrt() * self.unit,
            Metric::Dot => (squared / 2.0 - 1.0) * self.unit,
        }) as f32
    }

    /// No point beyond this squared distance scores `score` or better, even after rounding.
    #[inline]
    pub(super) fn squared_distance(self, score: f32) -> f32 {
        let score = f64::from(score.next_up());
        let squared = match self.metric {
            Metric::Cosine => score * 2.0,
            Metric::L2 => (score / self.unit) * (score / self.unit),
            Metric::Dot => (score / self.unit + 1.0) * 2.0,
        };
        (squared as f32).next_up()
    }
}

/// The vectors of a column that can match, read in place and numbered from 0.
pub(super) struct Points<'a> {
    pub(super) space: Space,
    /// The row of each point, ascending.
    pub(super) rows: Vec<u32>,
    /// The rows that hold a zero vector under cosine.
    pub(super) zero_rows: Vec<u32>,
    /// How many rows there are, NULLs included.
    pub(super) row_count: usize,
    vectors: Vec<Stored<'a>>,
    squared_norms: Vec<f64>,
}

impl<'a> Points<'a> {
    /// Reads checked vectors into a space that fits them.
    pub(super) fn read(metric: Metric, arrays: impl IntoIterator<Item = &'a dyn Array>) -> Result<Self> {
        let mut all = Vec::new();
        for array in arrays {
            all.extend(VectorArray::new(array)?.iter());
        }
        let dimensions = all.iter().flatten().next().map_or(0, |vector| vector.len());
        if let Some(other) = all.iter().flatten().find(|vector| vector.len() != dimensions) {
            return Err(Error::invalid(format!(
                "one column has vectors of {dimensions} and {} dimensions",
                other.len()
            )));
        }
        let norms: Vec<f64> = all.par_iter().map(|vector| vector.map_or(0.0, Stored::squared_norm)).collect();
        let (zero_rows, rows): (Vec<u32>, Vec<u32>) = (0..all.len() as u32)
            .filter(|&row| all[row as usize].is_some())
            .partition(|&row| metric == Metric::Cosine && is_zero(norms[row as usize]));
        let vectors: Vec<Stored<'a>> = rows.iter().filter_map(|&row| all[row as usize]).collect();
        let squared_norms: Vec<f64> = rows.iter().map(|&row| norms[row as usize]).collect();

        let greatest = squared_norms.iter().copied().fold(0.0, f64::max);
        let scale = if is_zero(greatest) { 1.0 } else { greatest.sqrt().recip() };
        let sample = vectors.iter().copied().step_by(vectors.len().div_ceil(1024).max(1));
        let space = Space::new(metric, dimensions, scale).centered_on(sample);
        Ok(Self { space, rows, zero_rows, row_count: all.len(), vectors, squared_norms })
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn width(&self) -> usize {
        self.space.width()
    }

    pub(super) fn vectors(&self, points: &[u32]) -> Vec<Stored<'a>> {
        points.iter().map(|&point| self.vectors[point as usize]).collect()
    }

    /// The point of a row that has one.
    pub(super) fn point_of(&self, row: u32) -> u32 {
        if self.len() == self.row_count { row } else { self.rows.partition_point(|&other| other < row) as u32 }
    }

    /// Replaces `out` with these points less `origin` (which may be empty), one after another.
    pub(super) fn gather(&self, points: &[u32], origin: &[f32], out: &mut Vec<f32>) {
        out.resize(points.len() * self.width(), 0.0);
        let vectors = self.vectors(points);
        let norms: Vec<f64> = points.iter().map(|&point| self.squared_norms[point as usize]).collect();
        for ((vector, norm), out) in Stored::prefetched(&vectors).zip(norms).zip(out.chunks_exact_mut(self.width())) {
            self.space.place(vector, norm, out);
            add_scaled(out, -1.0, origin);
        }
    }
}
