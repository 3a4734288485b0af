//! The graph's vectors: four bits for each rotated coordinate.
//!
//! A 64-byte line holds 128 coordinates, the first half in its low nibbles. Products are summed in
//! integers, so every instruction set gives the same distances.

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;

use super::memory::HugeArray;
use crate::Result;
use crate::codec::simd::level;
use crate::vector::floats::{prefetch, squared_length};
use crate::vector::rotation::Rotation;

const LINE_COORDINATES: usize = 128;
/// The best step for sixteen even levels, in deviations of a normal coordinate.
const STEP: f32 = 0.335;
/// The length of the error that those levels leave, for each unit of a point's length.
const RELATIVE_ERROR: f32 = 0.11;

type Line = [u8; 64];

/// The levels of a [`Target`] that meet one line: for its low nibbles, then its high ones.
#[derive(Clone)]
#[repr(align(64))]
struct TargetLine([[i8; 64]; 2]);

/// A point to measure distances from, at one byte a coordinate.
#[derive(Default)]
pub(super) struct Target {
    lines: Vec<TargetLine>,
    step: f32,
    /// The sum of the levels.
    sum: i32,
    squared_length: f32,
}

impl Target {
    /// The deviation of the error in a squared distance of about this size.
    #[inline]
    pub(super) fn deviation(&self, squared_distance: f32) -> f32 {
        // A node is exact along its own direction, so only the part of the target across it meets its error.
        let across = squared_distance.min(self.squared_length) / (self.lines.len() * LINE_COORDINATES) as f32;
        let per_length = (RELATIVE_ERROR * RELATIVE_ERROR * across + self.step * self.step / 12.0).sqrt();
        2.0 * per_length * self.reach(squared_distance)
    }

    /// About the longest that a node at this squared distance can be.
    pub(super) fn reach(&self, squared_distance: f32) -> f32 {
        (self.squared_length.sqrt() + squared_distance.sqrt())
            .min((self.squared_length + squared_distance).sqrt() * 1.1)
    }

    /// The squared distance to a node with these factors, given the product of its nibbles with the levels.
    #[inline(always)]
    fn squared_distance(&self, [squared_length, scale]: [f32; 2], product: i32) -> f32 {
        let estimate = self.squared_length + squared_length - self.step * scale * (2 * product - 15 * self.sum) as f32;
        if estimate > 0.0 { estimate } else { 0.0 }
    }
}

/// Each node stands for its `scale` times its nibbles less 7.5.
pub(super) struct Nibbles {
    rotation: Rotation,
    lines_per_node: usize,
    lines: HugeArray<Line>,
    /// Each node's squared length and scale.
    factors: HugeArray<[f32; 2]>,
}

impl Nibbles {
    pub(super) fn new(nodes: usize, width: usize) -> Result<Self> {
        let lines_per_node = width.div_ceil(LINE_COORDINATES);
        let (lines, factors) = (HugeArray::zeroed(nodes * lines_per_node)?, HugeArray::zeroed(nodes)?);
        Ok(Self { rotation: Rotation::new(lines_per_node * LINE_COORDINATES), lines_per_node, lines, factors })
    }

    pub(super) fn bytes_per_node(width: usize) -> usize {
        width.div_ceil(LINE_COORDINATES) * size_of::<Line>() + size_of::<[f32; 2]>()
    }

    fn rotate(&self, mut point: Vec<f32>) -> Vec<f32> {
        point.resize(self.lines_per_node * LINE_COORDINATES, 0.0);
        let mut scratch = point.clone();
        self.rotation.apply(&mut point, &mut scratch);
        point
    }

    pub(super) fn set(&mut self, node: u32, point: Vec<f32>) {
        #[simd]
        fn round<S: Simd>(_: S, point: &[f32], per_step: f32, lines: &mut [Line]) -> f32 {
            let mut products = [0.0; 64];
            for (line, [low, high]) in lines.iter_mut().zip(point.as_chunks::<64>().0.as_chunks::<2>().0) {
                for at in 0..64 {
                    let [a, b] = [low[at], high[at]].map(|value| (value * per_step + 8.0).clamp(0.0, 15.0).floor());
                    line[at] = (a + 16.0 * b) as u8;
                    products[at] += (a - 7.5) * low[at] + (b - 7.5) * high[at];
                }
            }
            products.iter().sum()
        }
        let point = self.rotate(point);
        let squared = squared_length(&point);
        let step = (STEP * (squared / point.len() as f32).sqrt()).max(1e-30);
        let lines = &mut self.lines[node as usize * self.lines_per_node..][..self.lines_per_node];
        let product = dispatch!(level(), simd => round(simd, &point, step.recip(), lines));
        self.factors[node as usize] = [squared, if product > 0.0 { squared / product } else { 0.0 }];
    }

    pub(super) fn target(&self, point: Vec<f32>) -> Target {
        let point = self.rotate(point);
        let step = point.iter().fold(1e-30f32, |step, value| step.max(value.abs() / 127.0));
        let round = |values: &[f32; 64]| values.map(|value| (value / step + 0.5f32.copysign(value)) as i8);
        let pairs = point.as_chunks::<64>().0.as_chunks::<2>().0;
        let lines: Vec<TargetLine> = pairs.iter().map(|[low, high]| TargetLine([round(low), round(high)])).collect();
        let sum = lines.iter().flat_map(|line| line.0.as_flattened()).map(|&level| i32::from(level)).sum();
        Target { lines, step, sum, squared_length: squared_length(&point) }
    }

    /// Makes `target` stand for a node.
    pub(super) fn aim_at(&self, node: u32, target: &mut Target) {
        #[simd]
        fn unpack<S: Simd>(_: S, lines: &[Line], out: &mut [TargetLine]) -> i32 {
            let mut sum = 0;
            for (line, TargetLine([low, high])) in lines.iter().zip(out) {
                for at in 0..64 {
                    (low[at], high[at]) = (2 * (line[at] & 15) as i8 - 15, 2 * (line[at] >> 4) as i8 - 15);
                    sum += ((line[at] & 15) + (line[at] >> 4)) as i32;
                }
            }
            2 * sum - 15 * (lines.len() * LINE_COORDINATES) as i32
        }
        target.lines.resize(self.lines_per_node, TargetLine([[0; 64]; 2]));
        target.sum = dispatch!(level(), simd => unpack(simd, self.lines_of(node), &mut target.lines));
        let [squared_length, scale] = self.factors[node as usize];
        (target.squared_length, target.step) = (squared_length, scale / 2.0);
    }

    #[inline(always)]
    fn lines_of(&self, node: u32) -> &[Line] {
        &self.lines[node as usize * self.lines_per_node..][..self.lines_per_node]
    }

    #[inline]
    pub(super) fn prefetch(&self, nodes: &[u32]) {
        for &node in nodes {
            prefetch(self.lines_of(node).as_flattened());
            prefetch(bytemuck::bytes_of(&self.factors[node as usize]));
        }
    }

    /// Replaces `out` with the squared distance from `target` to each node.
    #[inline]
    pub(super) fn distances(&self, target: &Target, nodes: &[u32], out: &mut Vec<f32>) {
        #[simd]
        fn portable<S: Simd>(_: S, nibbles: &Nibbles, target: &Target, nodes: &[u32], out: &mut [f32]) {
            nibbles.each_distance(target, nodes, out, |lines| {
                let mut product = 0;
                for (line, TargetLine([low, high])) in lines.iter().zip(&target.lines) {
                    for at in 0..64 {
                        product +=
                            ((line[at] & 15) as i16 * low[at] as i16 + (line[at] >> 4) as i16 * high[at] as i16) as i32;
                    }
                }
                product
            });
        }
        out.resize(nodes.len(), 0.0);
        let level = level();
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = level.as_avx512() {
            return x86::with_vnni(avx512, self, target, nodes, out);
        } else if let Some(avx2) = level.as_avx2() {
            return x86::with_avx2(avx2, self, target, nodes, out);
        }
        dispatch!(level, simd => portable(simd, self, target, nodes, out));
    }

    #[inline(always)]
    fn each_distance(&self, target: &Target, nodes: &[u32], out: &mut [f32], product: impl Fn(&[Line]) -> i32) {
        for (&node, out) in nodes.iter().zip(out) {
            *out = target.squared_distance(self.factors[node as usize], product(self.lines_of(node)));
        }
    }
}

/// Compilers do not find the instructions that multiply unsigned bytes by signed ones.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        _mm256_add_epi16, _mm256_add_epi32, _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_set1_epi16,
        _mm256_setzero_si256, _mm512_add_epi32, _mm512_dpbusd_epi32, _mm512_reduce_add_epi32, _mm512_setzero_si512,
    };

    use fearless_simd::{i8x32, i8x64, i32x8, prelude::*, u8x32, u8x64};

    use super::{Nibbles, Target, TargetLine};

    fearless_simd::kernel!(
        pub(super) fn with_vnni(simd: Avx512, nibbles: &Nibbles, target: &Target, nodes: &[u32], out: &mut [f32]) {
            nibbles.each_distance(target, nodes, out, |lines| {
                let (mut lows, mut highs) = (_mm512_setzero_si512(), _mm512_setzero_si512());
                for (line, TargetLine([low, high])) in lines.iter().zip(&target.lines) {
                    let line = u8x64::load_array_ref(simd, line);
                    lows = _mm512_dpbusd_epi32(lows, (line & 15).into(), i8x64::load_array_ref(simd, low).into());
                    highs = _mm512_dpbusd_epi32(highs, (line >> 4).into(), i8x64::load_array_ref(simd, high).into());
                }
                _mm512_reduce_add_epi32(_mm512_add_epi32(lows, highs))
            });
        }
    );

    fearless_simd::kernel!(
        pub(super) fn with_avx2(simd: Avx2, nibbles: &Nibbles, target: &Target, nodes: &[u32], out: &mut [f32]) {
            nibbles.each_distance(target, nodes, out, |lines| {
                let mut sums = _mm256_setzero_si256();
                for (line, TargetLine([low, high])) in lines.iter().zip(&target.lines) {
                    // Eight products of at most 15 * 127 fit in 16 bits.
                    let mut pairs = _mm256_setzero_si256();
                    for half in [0..32, 32..64] {
                        let bytes = u8x32::from_slice(simd, &line[half.clone()]);
                        let low = _mm256_maddubs_epi16(
                            (bytes & 15).into(),
                            i8x32::from_slice(simd, &low[half.clone()]).into(),
                        );
                        let high =
                            _mm256_maddubs_epi16((bytes >> 4).into(), i8x32::from_slice(simd, &high[half]).into());
                        pairs = _mm256_add_epi16(pairs, _mm256_add_epi16(low, high));
                    }
                    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
                }
                i32x8::simd_from(simd, sums).reduce_sum()
            });
        }
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::simd::on_every_level;
    use crate::vector::floats::squared_distance;
    use crate::vector::tests::noise;

    #[test]
    fn distances_agree_on_every_level_and_have_the_stated_deviation() {
        for (width, count) in [(32, 200), (416, 200), (16_416, 20)] {
            let points = noise(&mut fastrand::Rng::with_seed(1), count + 1, width);
            let points: Vec<Vec<f32>> = points.iter().map(|point| point.iter().map(|&x| x as f32).collect()).collect();
            let nodes: Vec<u32> = (0..count as u32).collect();
            let mut nibbles = Nibbles::new(count, width).unwrap();
            nodes.iter().for_each(|&node| nibbles.set(node, points[node as usize].clone()));

            let (target, mut portable) = (nibbles.target(points[count].clone()), None);
            on_every_level(|| {
                let (mut from_point, mut from_node, mut node) = (Vec::new(), Vec::new(), Target::default());
                nibbles.distances(&target, &nodes, &mut from_point);
                nibbles.aim_at(0, &mut node);
                nibbles.distances(&node, &nodes, &mut from_node);
                assert!((from_node[1] / squared_distance(&points[0], &points[1]) - 1.0).abs() < 0.05);
                let both = (from_point, from_node);
                assert_eq!(*portable.get_or_insert(both.clone()), both);
            });
            let errors = portable.unwrap().0.into_iter().zip(&points).map(|(estimate, point)| {
                ((estimate - squared_distance(point, &points[count])) / target.deviation(estimate)).powi(2)
            });
            let ratio = (errors.sum::<f32>() / count as f32).sqrt();
            assert!((0.3..1.1).contains(&ratio), "{ratio} at width {width}");
        }
    }
}
