//! What the manifest keeps of one file's vectors: a few balls that hold them all.
//!
//! The bound that they give is exact, so routing never costs recall. It rejects files whose vectors
//! keep apart from the query's neighbours, as a table clustered by its vector arranges.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::centroids::Centroids;
use super::exact::Query;
use super::floats::squared_length;
use super::kmeans::{self, BATCH};
use super::probe::rounding_slack;
use super::space::{Points, Space};

/// The most bytes of centres in a summary, unless a single centre is longer.
const CENTER_BYTES: usize = 2048;
const MAX_BALLS: usize = 8;

/// What the manifest keeps of one file's vectors, to route queries without opening it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct VectorSummary {
    /// 0 if the file has no vector.
    pub(crate) dimensions: u32,
    /// How many rows have a distance from a query.
    pub(crate) rows: u32,
    /// Of the space that the balls lie in, which is centred on the origin.
    pub(super) scale: f64,
    balls: Balls,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Balls {
    centers: Centroids,
    radii: Vec<f32>,
}

/// The scores that a file's rows can have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reach {
    /// None scores below this.
    pub(crate) best: f32,
    /// Some row scores no worse than this.
    pub(crate) assured: f32,
}

impl VectorSummary {
    pub(super) fn of(mut points: Points<'_>) -> Self {
        points.space.center.fill(0.0);
        let Space { dimensions, scale, .. } = points.space;
        let mut summary = Self { dimensions: dimensions as u32, rows: points.len() as u32, scale, ..Self::default() };
        if points.len() > 0 {
            let all = [(0..points.len() as u32).collect::<Vec<u32>>()];
            let most = (CENTER_BYTES / points.width()).min(MAX_BALLS);
            // Several balls are worth their bytes only if they are much smaller than one. A sample tells.
            let sample = [all[0].iter().copied().step_by(points.len().div_ceil(512)).collect::<Vec<u32>>()];
            let apart = most > 1
                && points.len() >= 64
                && Balls::around(&points, &kmeans::divide(&points, &sample[0], most)).mean_radius()
                    < 0.8 * Balls::around(&points, &sample).mean_radius();
            summary.balls = match apart {
                true => Balls::around(&points, &kmeans::divide(&points, &all[0], most)),
                false => Balls::around(&points, &all),
            };
        }
        summary
    }

    /// `None` if the summary says nothing about this query.
    pub(crate) fn reach(&self, query: &Query) -> Option<Reach> {
        let (point, scoring) = Space::new(query.metric(), self.dimensions as usize, self.scale).place_query(query)?;
        let (mut best, mut assured) = (f32::INFINITY, f32::INFINITY);
        let length = squared_length(&point).sqrt();
        for (squared, radius) in self.balls.centers.squared_distances(&point).into_iter().zip(&self.balls.radii) {
            let (near, far) = ((squared.sqrt() - radius).max(0.0), squared.sqrt() + radius);
            best = best.min(near * near - rounding_slack(length, far));
            // A ball's centre is the mean of its rows, so they are not all on its far side.
            assured = assured.min(squared + radius * radius);
        }
        Some(Reach { best: scoring.score(best), assured: scoring.score(assured) })
    }
}

impl Balls {
    fn around(points: &Points<'_>, groups: &[Vec<u32>]) -> Self {
        let sample = |group: &Vec<u32>| group.iter().copied().step_by(group.len().div_ceil(1024)).collect();
        let samples: Vec<Vec<u32>> = groups.iter().map(sample).collect();
        let centers = Centroids::round(kmeans::means(points, &samples).iter().map(Vec::as_slice));
        let radius = |(at, group): (usize, &Vec<u32>)| {
            let center = centers.get(at);
            let farthest = group.par_chunks(BATCH).map_init(Vec::new, |batch, members| {
                points.gather(members, &center, batch);
                batch.chunks_exact(center.len()).map(squared_length).fold(0.0, f32::max)
            });
            farthest.reduce(|| 0.0, f32::max).sqrt()
        };
        Self { radii: groups.iter().enumerate().map(radius).collect(), centers }
    }

    fn mean_radius(&self) -> f32 {
        self.radii.iter().sum::<f32>() / self.radii.len() as f32
    }
}
