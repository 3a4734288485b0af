//! A fixed pseudo-random rotation, which spreads any point evenly over its coordinates.
//!
//! Each round flips signs and then runs the butterflies of a Hadamard transform in their
//! constant-geometry form, which is orthogonal at any even width and not only at powers of two.

use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;
use xxhash_rust::xxh3::xxh3_64;

use crate::codec::simd::level;

const ROUNDS: usize = 2;

pub(super) struct Rotation {
    /// For each round and coordinate: its sign, times the factor that keeps lengths through the round.
    signs: Vec<f32>,
    stages: u32,
}

impl Rotation {
    /// `width` is a multiple of 32.
    pub(super) fn new(width: usize) -> Self {
        let stages = width.next_power_of_two().ilog2();
        let factor = (width.next_power_of_two() as f32).sqrt().recip();
        let sign = |at: usize| if xxh3_64(&(at as u32).to_le_bytes()) & 1 == 0 { factor } else { -factor };
        Self { signs: (0..ROUNDS * width).map(sign).collect(), stages }
    }

    /// Rotates `point` in place. `scratch` has the same width.
    pub(super) fn apply(&self, point: &mut [f32], scratch: &mut [f32]) {
        #[simd]
        fn kernel<'a, S: Simd>(
            simd: S,
            rotation: &Rotation,
            mut from: &'a mut [[f32; 16]],
            mut to: &'a mut [[f32; 16]],
        ) {
            // An even number of rounds makes an even number of swaps, so the result ends where it began.
            for signs in rotation.signs.as_chunks().0.chunks_exact(from.len()) {
                for (values, signs) in from.iter_mut().zip(signs) {
                    (f32x16::load_array_ref(simd, values) * f32x16::load_array_ref(simd, signs)).store_array(values);
                }
                for _ in 0..rotation.stages {
                    let (front, back) = from.split_at(from.len() / 2);
                    for ((a, b), [low, high]) in front.iter().zip(back).zip(to.as_chunks_mut().0) {
                        let (a, b) = (f32x16::load_array_ref(simd, a), f32x16::load_array_ref(simd, b));
                        let (first, second) = (a + b).interleave(a - b);
                        first.store_array(low);
                        second.store_array(high);
                    }
                    std::mem::swap(&mut from, &mut to);
                }
            }
        }
        dispatch!(level(), simd => kernel(simd, self, point.as_chunks_mut().0, scratch.as_chunks_mut().0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::simd::on_every_level;
    use crate::vector::floats::squared_length;

    fn plain(rotation: &Rotation, mut point: Vec<f32>) -> Vec<f32> {
        let half = point.len() / 2;
        for signs in rotation.signs.chunks(point.len()) {
            point = point.iter().zip(signs).map(|(value, sign)| value * sign).collect();
            for _ in 0..rotation.stages {
                point = (0..half).flat_map(|i| [point[i] + point[i + half], point[i] - point[i + half]]).collect();
            }
        }
        point
    }

    #[test]
    fn an_axis_keeps_its_length_and_is_spread_out() {
        for width in [32, 96, 288, 384, 416, 480, 3072] {
            let rotation = Rotation::new(width);
            for axis in [0, 1, width / 2, width - 1] {
                let mut point = vec![0.0; width];
                point[axis] = 1.0;
                let expected = plain(&rotation, point.clone());
                on_every_level(|| {
                    let mut rotated = point.clone();
                    rotation.apply(&mut rotated, &mut vec![0.0; width]);
                    assert_eq!(rotated, expected);
                });
                assert!((squared_length(&expected) - 1.0).abs() < 1e-5);
                let evenness = expected.iter().map(|value| value.abs()).sum::<f32>() / (width as f32).sqrt();
                assert!(evenness > 0.68, "{evenness} at width {width}, where a normal vector has 0.8");
            }
        }
    }
}
