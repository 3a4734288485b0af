//! The nearest of a few hundred centres to each of many points: the inner loop of k-means.

use fearless_simd::{dispatch, f32x16, prelude::*, u32x16};
use fearless_simd_macros::simd;

use super::floats::{add_scaled, squared_length};
use crate::codec::simd::level;

/// How many points share each load of a panel. Six rows of sums fit the registers of AVX2 and NEON.
const TILE: usize = 6;

/// Centres, transposed into panels of sixteen. Distances come from dot products, which lose precision
/// far from the origin, so centres and points alike are given relative to a place near them.
pub(super) struct Panels {
    width: usize,
    /// For each panel and coordinate, the values of sixteen centres.
    columns: Vec<[f32; 16]>,
    /// Minus half of each centre's squared length; minus infinity in the unused lanes.
    offsets: Vec<[f32; 16]>,
}

impl Panels {
    /// The centres, less `origin`.
    pub(super) fn new<'a>(centers: impl ExactSizeIterator<Item = &'a [f32]>, origin: &[f32]) -> Self {
        let (width, panels) = (origin.len(), centers.len().div_ceil(16));
        let mut columns = vec![[0.0; 16]; panels * width];
        let mut offsets = vec![[f32::NEG_INFINITY; 16]; panels];
        let mut moved = vec![0.0; width];
        for (at, center) in centers.enumerate() {
            moved.copy_from_slice(center);
            add_scaled(&mut moved, -1.0, origin);
            offsets[at / 16][at % 16] = -0.5 * squared_length(&moved);
            for (column, &value) in columns[at / 16 * width..].iter_mut().zip(&moved) {
                column[at % 16] = value;
            }
        }
        Self { width, columns, offsets }
    }

    /// Appends the number of the centre nearest to each point; the lowest number on a tie.
    pub(super) fn assign(&self, points: &[f32], out: &mut Vec<u32>) {
        for tile in points.chunks(TILE * self.width) {
            let count = tile.len() / self.width;
            let rows = std::array::from_fn(|row| &tile[row.min(count - 1) * self.width..][..self.width]);
            out.extend(&dispatch!(level(), simd => assign_tile(simd, self, rows))[..count]);
        }
    }
}

#[simd]
fn assign_tile<S: Simd>(simd: S, panels: &Panels, rows: [&[f32]; TILE]) -> [u32; TILE] {
    let width = panels.width;
    let [a, b, c, d, e, f] = rows;
    let (a, b, c, d, e, f) = (&a[..width], &b[..width], &c[..width], &d[..width], &e[..width], &f[..width]);
    let mut best = [f32x16::splat(simd, f32::NEG_INFINITY); TILE];
    let mut winners = [u32x16::splat(simd, 0); TILE];
    let mut numbers = u32x16::from_fn(simd, |lane| lane as u32);
    for (columns, offsets) in panels.columns.chunks_exact(width).zip(&panels.offsets) {
        let mut sums = [f32x16::load_array_ref(simd, offsets); TILE];
        for (at, column) in columns[..width].iter().enumerate() {
            let column = f32x16::load_array_ref(simd, column);
            sums = [
                column.mul_add(a[at], sums[0]),
                column.mul_add(b[at], sums[1]),
                column.mul_add(c[at], sums[2]),
                column.mul_add(d[at], sums[3]),
                column.mul_add(e[at], sums[4]),
                column.mul_add(f[at], sums[5]),
            ];
        }
        for ((sums, best), winners) in sums.into_iter().zip(&mut best).zip(&mut winners) {
            let better = sums.simd_gt(*best);
            *best = better.select(sums, *best);
            *winners = better.select(numbers, *winners);
        }
        numbers += 16;
    }
    let mut nearest = [0; TILE];
    for ((nearest, best), winners) in nearest.iter_mut().zip(best).zip(winners) {
        *nearest = best.simd_eq(best.reduce_max()).select(winners, u32x16::splat(simd, u32::MAX)).reduce_min();
    }
    nearest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::simd::on_every_level;
    use crate::vector::floats::squared_distance;

    #[test]
    fn every_level_finds_the_nearest_centre() {
        let mut random = fastrand::Rng::with_seed(1);
        // Small whole numbers add up exactly, with or without fused multiplies, and tie often.
        let mut draw = |count: usize| -> Vec<f32> { (0..count * 32).map(|_| f32::from(random.i8(-2..3))).collect() };
        for (centers, points) in [(1, 1), (5, 7), (16, 12), (37, 50)] {
            let (centers, points) = (draw(centers), draw(points));
            let nearest = |point| {
                let distances = centers.chunks(32).map(|center| squared_distance(center, point) as u32);
                distances.zip(0..).min().unwrap().1
            };
            let expected: Vec<u32> = points.chunks(32).map(nearest).collect();
            on_every_level(|| {
                let mut found = Vec::new();
                Panels::new(centers.chunks(32), &[0.0; 32]).assign(&points, &mut found);
                assert_eq!(found, expected);
            });
        }
    }
}
