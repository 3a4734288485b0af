//! Points kept at one byte a coordinate.

use fearless_simd::{dispatch, f32x16, i32x16, prelude::*};
use fearless_simd_macros::simd;
use serde::{Deserialize, Serialize};

use super::floats::{prefetch, sum_lanes};
use crate::codec::simd::level;

/// Each centroid is its `step` times its `levels`. That product, not the mean that it was rounded
/// from, is what rows are measured against, so the rounding adds no error to any estimate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Centroids {
    pub(super) steps: Vec<f32>,
    pub(super) levels: Vec<i8>,
}

impl Centroids {
    pub(super) fn round<'a>(points: impl IntoIterator<Item = &'a [f32]>) -> Self {
        let mut centroids = Self::default();
        for point in points {
            let step = point.iter().fold(f32::MIN_POSITIVE, |step, value| step.max(value.abs() / 127.0));
            centroids.steps.push(step);
            centroids.levels.extend(point.iter().map(|value| (value / step).round() as i8));
        }
        centroids
    }

    pub(super) fn len(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn get(&self, centroid: usize) -> Vec<f32> {
        let width = self.levels.len() / self.len();
        self.levels[centroid * width..][..width].iter().map(|&level| f32::from(level) * self.steps[centroid]).collect()
    }

    /// From `point` to each centroid.
    pub(super) fn squared_distances(&self, point: &[f32]) -> Vec<f32> {
        #[inline(always)]
        fn add_square<S: Simd>(
            simd: S,
            sums: f32x16<S>,
            levels: &[i8; 16],
            step: f32,
            values: &[f32; 16],
        ) -> f32x16<S> {
            let levels: f32x16<S> = i32x16::from_fn(simd, |lane| levels[lane] as i32).to_float();
            let difference = levels.mul_sub_precise(step, f32x16::load_array_ref(simd, values));
            difference.mul_add_precise(difference, sums)
        }
        #[simd]
        fn kernel<S: Simd>(simd: S, centroids: &Centroids, point: &[f32], out: &mut [f32]) {
            let values = point.as_chunks::<16>().0.as_chunks::<2>().0;
            let mut ahead = centroids.levels.chunks_exact(point.len()).skip(2048usize.div_ceil(point.len()));
            for ((levels, &step), out) in centroids.levels.chunks_exact(point.len()).zip(&centroids.steps).zip(out) {
                prefetch(bytemuck::cast_slice(ahead.next().unwrap_or_default()));
                let (mut even, mut odd) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
                for (levels, values) in levels.as_chunks::<16>().0.as_chunks::<2>().0.iter().zip(values) {
                    even = add_square(simd, even, &levels[0], step, &values[0]);
                    odd = add_square(simd, odd, &levels[1], step, &values[1]);
                }
                *out = sum_lanes(even + odd);
            }
        }
        let mut out = vec![0.0; self.len()];
        dispatch!(level(), simd => kernel(simd, self, point, &mut out));
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::simd::on_every_level;

    #[test]
    fn distances_are_to_the_rounded_centroids_on_every_level() {
        let mut random = fastrand::Rng::with_seed(1);
        let values: Vec<f32> = (0..6 * 96).map(|_| random.f32() - 0.5).collect();
        let (point, rest) = values.split_at(96);
        let centroids = Centroids::round(rest.chunks(96));
        let expected = centroids.squared_distances(point);
        on_every_level(|| assert_eq!(centroids.squared_distances(point), expected));
        for (at, distance) in expected.into_iter().enumerate() {
            let plain: f32 = centroids.get(at).iter().zip(point).map(|(a, b)| (a - b) * (a - b)).sum();
            assert!((distance - plain).abs() < 1e-4);
        }
    }
}
