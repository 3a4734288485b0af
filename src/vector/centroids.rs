//! Points kept at one byte a coordinate.

use fearless_simd::{dispatch, f32x16, i32x16, prelude::*};
use fearless_simd_macros::simd;
use serde::{Deserialize, Serialize};

use super::floats::sum_lanes;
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
        (0..self.len()).map(|centroid| self.squared_distance(centroid, point)).collect()
    }

    fn squared_distance(&self, centroid: usize, point: &[f32]) -> f32 {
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
        fn kernel<S: Simd>(simd: S, levels: &[i8], step: f32, point: &[f32]) -> f32 {
            let values = point.as_chunks::<16>().0.as_chunks::<2>().0;
            let (mut even, mut odd) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
            for (levels, values) in levels.as_chunks::<16>().0.as_chunks::<2>().0.iter().zip(values) {
                even = add_square(simd, even, &levels[0], step, &values[0]);
                odd = add_square(simd, odd, &levels[1], step, &values[1]);
            }
            sum_lanes(even + odd)
        }
        let levels = &self.levels[centroid * point.len()..][..point.len()];
        dispatch!(level(), simd => kernel(simd, levels, self.steps[centroid], point))
    }

    /// The length of each centroid, for [`Self::estimate_distances`].
    pub(super) fn lengths(&self, width: usize) -> Vec<f32> {
        let squares = |levels: &[i8]| levels.iter().map(|&level| i32::from(level).pow(2)).sum::<i32>() as f32;
        self.levels
            .chunks_exact(width.max(1))
            .zip(&self.steps)
            .map(|(levels, step)| squares(levels).sqrt() * step)
            .collect()
    }

    /// The squared distance from `point` to each centroid, and its error, which is under 1/4096 of it.
    /// Integer products make this about three times as fast as [`Self::squared_distances`].
    pub(super) fn estimate_distances(&self, lengths: &[f32], point: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let squared = point.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() as f32;
        // No product with a centroid's levels may pass 31 bits.
        let least_step = (squared * point.len() as f32).sqrt() / 16e6;
        let step = point.iter().fold(least_step.max(1e-30), |step, value| step.max(value.abs() / 32_000.0));
        let whole: Vec<i16> = point.iter().map(|value| (value / step + 0.5f32.copysign(*value)) as i16).collect();

        let (mut distances, mut errors) = (self.products(&whole), vec![0.0; self.len()]);
        for (((distance, error), length), own_step) in
            distances.iter_mut().zip(&mut errors).zip(lengths).zip(&self.steps)
        {
            *distance = squared + length * length - 2.0 * step * own_step * *distance;
            // Five deviations of the point's rounding, and the arithmetic's.
            *error = 3.0 * step * length + 2e-6 * (squared + length * length) + 1e-30;
        }
        for (centroid, (distance, error)) in distances.iter_mut().zip(&mut errors).enumerate() {
            if *error * 4096.0 > *distance {
                (*distance, *error) = (self.squared_distance(centroid, point), 0.0);
            }
        }
        (distances, errors)
    }

    /// The product of `point` with each centroid's levels.
    fn products(&self, point: &[i16]) -> Vec<f32> {
        #[simd]
        fn portable<S: Simd>(_: S, levels: &[i8], point: &[i16], out: &mut [f32]) {
            for (levels, out) in levels.chunks_exact(point.len()).zip(out) {
                let products = levels.iter().zip(point).map(|(&level, &value)| i32::from(level) * i32::from(value));
                *out = products.fold(0, i32::wrapping_add) as f32;
            }
        }
        let mut out = vec![0.0; self.len()];
        #[cfg(target_arch = "x86_64")]
        let done = level().as_avx2().map_or(0, |avx2| x86::products(avx2, &self.levels, point, &mut out));
        #[cfg(not(target_arch = "x86_64"))]
        let done = 0;
        dispatch!(level(), simd => portable(simd, &self.levels[done * point.len()..], point, &mut out[done..]));
        out
    }
}

/// Compilers use only half of each register for these products.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        _mm256_add_epi32, _mm256_cvtepi8_epi16, _mm256_hadd_epi32, _mm256_madd_epi16, _mm256_setzero_si256,
    };

    use fearless_simd::{i8x16, i16x16, i32x8, prelude::*};

    use crate::vector::floats::prefetch_line;

    fearless_simd::kernel!(
        /// Takes centroids four at a time, and returns how many it took.
        pub(super) fn products(simd: Avx2, levels: &[i8], point: &[i16], out: &mut [f32]) -> usize {
            let (values, out) = (point.as_chunks::<16>().0, out.as_chunks_mut::<4>().0);
            for (levels, out) in levels.as_chunks::<16>().0.chunks_exact(4 * values.len()).zip(&mut *out) {
                let centroids: [_; 4] = std::array::from_fn(|at| &levels[at * values.len()..][..values.len()]);
                let mut sums = [_mm256_setzero_si256(); 4];
                for (at, values) in values.iter().enumerate() {
                    prefetch_line(levels.as_ptr().wrapping_add(2 * levels.len() + 4 * at));
                    let values = i16x16::load_array_ref(simd, values).into();
                    for (sum, centroid) in sums.iter_mut().zip(centroids) {
                        let levels = _mm256_cvtepi8_epi16(i8x16::load_array_ref(simd, &centroid[at]).into());
                        *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(levels, values));
                    }
                }
                let sums = _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]), _mm256_hadd_epi32(sums[2], sums[3]));
                let (low, high) = i32x8::simd_from(simd, sums).split();
                *out = (low + high).to_array().map(|sum| sum as f32);
            }
            4 * out.len()
        }
    );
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

    #[test]
    fn estimates_lie_within_their_errors_on_every_level() {
        let mut random = fastrand::Rng::with_seed(1);
        for (width, scale, spike) in [(32, 1.0, 0.0), (384, 1e-9, 0.0), (384, 1.0, 50.0), (16_416, 0.01, 0.0)] {
            let mut draw = || -> Vec<f32> { (0..width).map(|_| scale * (random.f32() - 0.5)).collect() };
            let mut points: Vec<Vec<f32>> = (0..20).map(|_| draw()).collect();
            points.extend([vec![scale; width], vec![0.0; width]]);
            points[0][0] += spike;
            let centroids = Centroids::round(points.iter().map(Vec::as_slice));
            points.extend([centroids.get(3), vec![1e6; width]]);
            for point in &points {
                let estimate = || centroids.estimate_distances(&centroids.lengths(width), point);
                let (distances, errors) = estimate();
                on_every_level(|| assert_eq!(estimate().0, distances));
                for at in 0..centroids.len() {
                    let levels = centroids.levels[at * width..].iter().map(|&level| f64::from(level));
                    let squares =
                        levels.zip(point).map(|(a, &b)| (a * f64::from(centroids.steps[at]) - f64::from(b)).powi(2));
                    let exact = squares.sum::<f64>() as f32;
                    let allowed = if errors[at] > 0.0 { errors[at] } else { 1e-5 * exact + 1e-35 };
                    assert!((distances[at] - exact).abs() <= allowed, "{width} {scale} {at}");
                    assert!(errors[at] <= distances[at] / 4096.0);
                }
            }
        }
    }
}
