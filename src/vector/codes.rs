//! One bit a coordinate, and the scan that turns those bits into bounds on distances (RaBitQ).
//!
//! A row's residual `r` is its point less its cluster's centroid `c`. Its code `s` is the signs of the
//! rotated residual. With `scale = 2|r|² / <s, r>` and `base = |r|² + scale <s, c>`, all rotated,
//!
//! ```text
//! |q - c|² + base - scale <s, q>
//! ```
//!
//! estimates the squared distance from `q` without bias, and its error is close to normal with a
//! deviation of `0.6 scale |q - c|`. Only `<s, q>` is left to compute, and it does not involve the
//! cluster, so one set of lookup tables serves a whole file.
//!
//! ```text
//! block of 16 rows:  base: [f32; 16] | scale: [f32; 16] | byte 0 of each code | byte 1 of each | ...
//! ```

use fearless_simd::{dispatch, f32x16, prelude::*, u8x64, u16x8, u16x16, u16x32};
use fearless_simd_macros::simd;

use super::floats::{prefetch, prefetch_line, squared_length, sum_lanes};
use crate::codec::simd::level;

pub(super) const BLOCK_ROWS: usize = 16;
/// The bytes of a block before its codes.
const FACTORS: usize = 128;
/// One less the squared cosine between a normal vector and its signs, 1 - 2/π.
const SIGN_VARIANCE: f32 = 0.3634;
/// How far a scan prefetches, in cache lines.
const PREFETCH_LINES: usize = 70;
/// More blocks than that can be, at three lines or more each.
const RING: usize = 32;

pub(super) fn block_bytes(width: usize) -> usize {
    FACTORS + BLOCK_ROWS * width / 8
}

/// Writes one row into a block, from its residual and centroid, both rotated.
pub(super) fn encode(residual: &[f32], centroid: &[f32], block: &mut [u8], lane: usize) {
    #[simd]
    fn kernel<S: Simd>(simd: S, residual: &[f32], centroid: &[f32], codes: &mut [u8], lane: usize) -> (f32, f32) {
        let (mut with_residual, mut with_centroid) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, 0.0));
        let chunks = residual.as_chunks().0.iter().zip(centroid.as_chunks().0);
        for ((residual, centroid), bytes) in chunks.zip(codes.as_chunks_mut::<{ 2 * BLOCK_ROWS }>().0) {
            let (residual, centroid) = (f32x16::load_array_ref(simd, residual), f32x16::load_array_ref(simd, centroid));
            let positive = residual.simd_gt(0.0);
            with_residual += residual.abs();
            with_centroid += positive.select(centroid, -centroid);
            [bytes[lane], bytes[BLOCK_ROWS + lane]] = (positive.to_bitmask() as u16).to_le_bytes();
        }
        (sum_lanes(with_residual), sum_lanes(with_centroid))
    }
    let (factors, codes) = block.split_at_mut(FACTORS);
    let (with_residual, with_centroid) = dispatch!(level(), simd => kernel(simd, residual, centroid, codes, lane));
    let squared = squared_length(residual);
    let scale = if with_residual > 0.0 { 2.0 * squared / with_residual } else { 0.0 };
    let factors = factors.as_chunks_mut().0;
    factors[lane] = (squared + scale * with_centroid).to_le_bytes();
    factors[BLOCK_ROWS + lane] = scale.to_le_bytes();
}

/// The tables for one 64-byte line of codes: for its low halves of bytes, then its high ones.
#[derive(Clone)]
#[repr(align(64))]
struct LineTables([[u8; 64]; 2]);

/// For every four coordinates of a rotated query, its product with each of the sixteen codes, in one byte.
pub(super) struct Tables {
    lines: Vec<LineTables>,
    /// `<s, q>` is `step` times the sum of the entries, plus `least`.
    step: f32,
    least: f32,
    /// What rounding the entries adds to the variance of `<s, q>`.
    variance: f32,
}

impl Tables {
    pub(super) fn new(rotated: &[f32]) -> Self {
        let fours = rotated.as_chunks::<4>().0;
        // Four entries must fit in a byte, and all of a row's in 16 bits.
        let top = (usize::from(u16::MAX) / fours.len()).min(63) as f32;
        let spans = fours.iter().map(|four| four.iter().map(|value| value.abs()).sum::<f32>());
        let (widest, total) = spans.fold((1e-30f32, 0.0), |(widest, total), span| (widest.max(span), total + span));
        let step = 2.0 * widest / top;

        let mut lines = vec![LineTables([[0; 64]; 2]); rotated.len() / 32];
        for (at, four) in fours.iter().enumerate() {
            let mut entries = [0.5; 16];
            for (bit, value) in four.iter().enumerate() {
                let (set, clear) = (value.max(0.0) * (2.0 / step), value.min(0.0) * (-2.0 / step));
                for (code, entry) in entries.iter_mut().enumerate() {
                    *entry += if code >> bit & 1 == 1 { set } else { clear };
                }
            }
            lines[at / 8].0[at % 2].as_chunks_mut().0[at % 8 / 2] = entries.map(|entry: f32| entry as u8);
        }
        Self { lines, step, least: -total, variance: step * step / 12.0 * fours.len() as f32 }
    }

    /// The deviation of an estimate's error for each unit of a row's `scale`, at this squared distance
    /// from the centroid.
    pub(super) fn deviation(&self, to_centroid: f32) -> f32 {
        (SIGN_VARIANCE * to_centroid + self.variance).sqrt()
    }
}

/// The blocks of one cluster, and what the scan adds to their stored factors.
pub(super) struct Run<'a> {
    pub(super) blocks: &'a [u8],
    /// For each block, the rows to look at.
    pub(super) masks: &'a [u16],
    /// The squared distance from the query to the centroid.
    pub(super) offset: f32,
    /// A row's estimate may be too high by this times its `scale`, plus `slack`.
    pub(super) margin: f32,
    pub(super) slack: f32,
}

/// Takes the rows that a scan cannot rule out.
pub(super) trait Sink {
    /// Rows whose squared distance is surely above this are of no use.
    fn limit(&self) -> f32;
    /// `row` counts from the start of run number `run`; its squared distance is within `error` of `estimate`.
    fn offer(&mut self, run: usize, row: usize, estimate: f32, error: f32);
}

/// A block that has rows to look at.
#[derive(Clone, Copy, Default)]
struct Block<'a> {
    lines: &'a [[u8; 64]],
    run: u32,
    /// Its place in the run.
    at: u32,
}

/// Offers `sink` every masked row of these runs whose distance may be within its limit.
pub(super) fn scan(tables: &Tables, runs: &[Run<'_>], sink: &mut impl Sink) {
    dispatch!(level(), simd => scan_runs(simd, tables, runs, sink));
}

/// Each block goes through three stages, a few blocks apart: prefetch, lookups, judgement. Runs are short and
/// scattered, so the processor cannot see the next one coming; and the long chain from a sum to a branch would
/// stall the lookups behind it.
#[simd]
fn scan_runs<S: Simd, K: Sink>(simd: S, tables: &Tables, runs: &[Run<'_>], sink: &mut K) {
    let lines = block_bytes(tables.lines.len() * 32) / 64;
    let lead = PREFETCH_LINES.div_ceil(lines);
    let mut ring = [Block::default(); RING];
    let (mut entered, mut sums) = (RING, u16x16::splat(simd, 0));
    // Empty blocks push the last ones through.
    let ends = [(&[][..], &[u16::MAX; RING][..=lead])];
    for (run, (blocks, masks)) in (0..).zip(runs.iter().map(|run| (run.blocks, run.masks)).chain(ends)) {
        let mut rest = blocks.as_chunks().0;
        for (at, &mask) in (0..).zip(masks) {
            let lines = rest.split_off(..lines).unwrap_or_default();
            if mask != 0 {
                let (judged, summed) = (ring[(entered - lead - 1) % RING], ring[(entered - lead) % RING]);
                ring[entered % RING] = Block { lines, run, at };
                entered += 1;
                let earlier = std::mem::replace(&mut sums, sum_entries(simd, &tables.lines, summed.lines, lines));
                judge(simd, tables, runs, judged, earlier, sink);
            }
        }
    }
}

/// For each of a block's rows, the sum of the entries that its code selects. Prefetches the block `ahead` meanwhile.
#[inline(always)]
fn sum_entries<S: Simd>(simd: S, tables: &[LineTables], block: &[[u8; 64]], ahead: &[[u8; 64]]) -> u16x16<S> {
    #[inline(always)]
    fn look_up<S: Simd>(simd: S, line: &[u8; 64], LineTables([low, high]): &LineTables) -> u8x64<S> {
        let line = u8x64::load_array_ref(simd, line);
        u8x64::load_array_ref(simd, low).swizzle_dyn_within_blocks(line & 15)
            + u8x64::load_array_ref(simd, high).swizzle_dyn_within_blocks(line >> 4)
    }
    #[inline(always)]
    fn sum_quarters<S: Simd>(sums: u16x32<S>) -> u16x8<S> {
        let (low, high) = sums.split();
        let (low, high) = (low + high).split();
        low + high
    }
    let Some(codes) = block.get(FACTORS / 64..FACTORS / 64 + tables.len()) else {
        prefetch(ahead.as_flattened());
        return u16x16::splat(simd, 0);
    };
    let mut ahead = if ahead.is_empty() { block } else { ahead }.as_ptr();
    let mut prefetch_two = || {
        prefetch_line(ahead);
        prefetch_line(ahead.wrapping_add(1));
        ahead = ahead.wrapping_add(2);
    };
    // Each 16-bit lane holds two rows. The odd one is summed alone, and taken out of the joint sum after.
    let (mut joint, mut odd) = (u16x32::splat(simd, 0), u16x32::splat(simd, 0));
    let mut add = |entries: u8x64<S>| {
        let pairs: u16x32<S> = entries.bitcast();
        joint += pairs;
        odd += pairs >> 8;
    };
    let ((codes, last_code), (tables, last_tables)) = (codes.as_chunks::<2>(), tables.as_chunks::<2>());
    for (lines, tables) in codes.iter().zip(tables) {
        prefetch_two();
        add(look_up(simd, &lines[0], &tables[0]) + look_up(simd, &lines[1], &tables[1]));
    }
    prefetch_two();
    if let ([line], [tables]) = (last_code, last_tables) {
        prefetch_two();
        add(look_up(simd, line, tables));
    }
    let odd = sum_quarters(odd);
    let (first, second) = (sum_quarters(joint) - (odd << 8)).interleave(odd);
    first.combine(second)
}

/// Offers the rows of a block that its sums do not rule out.
#[inline(always)]
fn judge<S: Simd>(simd: S, tables: &Tables, runs: &[Run<'_>], block: Block<'_>, sums: u16x16<S>, sink: &mut impl Sink) {
    let [bases, scales, ..] = block.lines else { return };
    let run = &runs[block.run as usize];
    let bases: f32x16<S> = u8x64::load_array_ref(simd, bases).bitcast();
    let scales: f32x16<S> = u8x64::load_array_ref(simd, scales).bitcast();
    let (low, high) = sums.widen();
    let sums: f32x16<S> = low.combine(high).cast_signed().to_float();
    // Each row's least distance, less the run's offset.
    let lowers = bases - scales * (sums * tables.step + (tables.least + run.margin));
    let mut passed =
        lowers.simd_le(sink.limit() - run.offset + run.slack).to_bitmask() as u16 & run.masks[block.at as usize];
    while passed != 0 {
        let lane = passed.trailing_zeros() as usize;
        let margin = scales[lane] * run.margin;
        let (row, estimate) = (block.at as usize * BLOCK_ROWS + lane, lowers[lane] + margin + run.offset);
        sink.offer(block.run as usize, row, estimate, margin + run.slack);
        passed &= passed - 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::simd::on_every_level;
    use crate::vector::floats::squared_distance;
    use crate::vector::tests::normal;

    /// Keeps every estimate and its error.
    impl Sink for Vec<(f32, f32)> {
        fn limit(&self) -> f32 {
            f32::INFINITY
        }

        fn offer(&mut self, _: usize, _: usize, estimate: f32, error: f32) {
            self.push((estimate, error));
        }
    }

    #[test]
    fn estimates_agree_on_every_level_and_have_the_stated_deviation() {
        let mut random = fastrand::Rng::with_seed(1);
        for (width, blocks) in [(32, 30), (384, 30), (16_416, 3)] {
            let mut draw = || -> Vec<f32> { (0..width).map(|_| normal(&mut random) as f32).collect() };
            let (query, centroid) = (draw(), draw());
            let from_centroid: Vec<f32> = query.iter().zip(&centroid).map(|(q, c)| q - c).collect();
            let mut bytes = vec![0; blocks * block_bytes(width)];
            let mut distances = Vec::new();
            for block in bytes.chunks_mut(block_bytes(width)) {
                for lane in 0..BLOCK_ROWS {
                    let residual = draw();
                    encode(&residual, &centroid, block, lane);
                    distances.push(squared_distance(&from_centroid, &residual));
                }
            }

            let (tables, offset) = (Tables::new(&query), squared_length(&from_centroid));
            let masks = vec![u16::MAX; blocks];
            let runs = [Run { blocks: &bytes, masks: &masks, offset, margin: tables.deviation(offset), slack: 0.0 }];
            let mut portable = None;
            on_every_level(|| {
                let mut found = Vec::new();
                scan(&tables, &runs, &mut found);
                assert_eq!(*portable.get_or_insert(found.clone()), found);
            });
            let errors = portable.unwrap().into_iter().zip(&distances);
            let squares: f32 =
                errors.map(|((estimate, deviation), exact)| ((estimate - exact) / deviation).powi(2)).sum();
            let ratio = (squares / distances.len() as f32).sqrt();
            assert!((0.75..1.25).contains(&ratio), "{ratio} at width {width}");
        }
    }
}
