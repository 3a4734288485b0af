//! Exact distances from stored values.
//!
//! Sums run in f64 over a fixed number of lanes, with no fused multiply-add, so a score has the same
//! bits on every instruction set and by whichever path the row was found.

use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::Metric;
use super::column::fault_of;
use super::floats::prefetch;
use crate::codec::simd::level;
use crate::{Error, Result};

const LANES: usize = 16;

/// The type of a stored vector's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F16,
    F32,
    F64,
}

impl Element {
    /// In bytes.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::F16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// Calls a kernel that is generic over the instruction set and the size of an element.
macro_rules! on_elements {
    ($vector:expr, $kernel:ident($($argument:expr),*)) => {
        dispatch!(level(), simd => match $vector.element {
            Element::F16 => $kernel::<_, 2>(simd, $vector.bytes.as_chunks().0, $($argument),*),
            Element::F32 => $kernel::<_, 4>(simd, $vector.bytes.as_chunks().0, $($argument),*),
            Element::F64 => $kernel::<_, 8>(simd, $vector.bytes.as_chunks().0, $($argument),*),
        })
    };
}

/// One vector's little-endian numbers, as Arrow and Parquet both hold them.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub(crate) element: Element,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Stored<'a> {
    pub(super) fn of(values: &'a [f64]) -> Self {
        Self { element: Element::F64, bytes: bytemuck::cast_slice(values) }
    }

    pub(super) fn len(self) -> usize {
        self.bytes.len() / self.element.size()
    }

    /// Passes on scattered vectors, asking memory for each one well before its turn.
    pub(crate) fn prefetched(vectors: &[Self]) -> impl Iterator<Item = Self> {
        // The first line starts the walk of the page tables; after two kilobytes the processor follows by itself.
        const STAGES: [(usize, usize); 2] = [(16, 1), (3, 2048)];
        let start = |vector: &Self, len: usize| prefetch(&vector.bytes[..vector.bytes.len().min(len)]);
        for (ahead, len) in STAGES {
            vectors.iter().take(ahead).for_each(|vector| start(vector, len));
        }
        vectors.iter().enumerate().map(move |(at, &vector)| {
            for (ahead, len) in STAGES {
                vectors.get(at + ahead).inspect(|vector| start(vector, len));
            }
            vector
        })
    }

    /// The numbers one by one: slow.
    pub(crate) fn values(self) -> impl Iterator<Item = f64> + 'a {
        self.bytes.chunks_exact(self.element.size()).map(widen)
    }

    pub(super) fn squared_norm(self) -> f64 {
        #[simd]
        fn kernel<S: Simd, const N: usize>(_: S, values: &[[u8; N]]) -> f64 {
            sum_over(values, values, |x, _| x * x)
        }
        on_elements!(self, kernel())
    }

    /// Writes `value * scale - center` for each value.
    pub(super) fn transform(self, scale: f64, center: &[f32], out: &mut [f32]) {
        #[simd]
        fn kernel<S: Simd, const N: usize>(_: S, values: &[[u8; N]], scale: f64, center: &[f32], out: &mut [f32]) {
            for ((out, value), &center) in out.iter_mut().zip(values).zip(center) {
                *out = (widen(value) * scale - center as f64) as f32;
            }
        }
        on_elements!(self, kernel(scale, center, out));
    }
}

/// The float in 2, 4 or 8 bytes. Halves are converted by hand, so that loops over them vectorize.
#[inline(always)]
fn widen(bytes: &[u8]) -> f64 {
    match *bytes {
        [a, b] => {
            let bits = u16::from_le_bytes([a, b]) as u32;
            let magnitude = match bits & 0x7c00 {
                0 => (bits & 0x3ff) as f32 / (1 << 24) as f32,
                0x7c00 => f32::from_bits(bits << 13 & 0x7f_ffff | 0x7f80_0000),
                _ => f32::from_bits(((bits & 0x7fff) << 13) + (112 << 23)),
            };
            f32::from_bits(magnitude.to_bits() | (bits & 0x8000) << 16) as f64
        }
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]) as f64,
        _ => bytes.first_chunk().map_or(f64::NAN, |&bytes| f64::from_le_bytes(bytes)),
    }
}

/// The sum of `term` over two vectors of one length.
#[inline(always)]
fn sum_over<const N: usize, const M: usize>(xs: &[[u8; N]], ys: &[[u8; M]], term: impl Fn(f64, f64) -> f64) -> f64 {
    let (xs, x_rest) = xs.as_chunks::<LANES>();
    let (ys, y_rest) = ys.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for (xs, ys) in xs.iter().zip(ys) {
        for lane in 0..LANES {
            lanes[lane] += term(widen(&xs[lane]), widen(&ys[lane]));
        }
    }
    let rest: f64 = x_rest.iter().zip(y_rest).map(|(x, y)| term(widen(x), widen(y))).sum();
    lanes.iter().sum::<f64>() + rest
}

/// Whether a vector with this squared norm has no direction, and so no cosine.
pub(super) fn is_zero(squared_norm: f64) -> bool {
    squared_norm < 1e-300
}

/// A checked query vector and the metric that it is compared under.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    metric: Metric,
    values: Vec<f64>,
    squared_norm: f64,
}

impl Query {
    /// Fails if the vector is not finite, or if its length is not the column's.
    pub(crate) fn new(column: &str, metric: Metric, values: &[f64], dimensions: Option<u32>) -> Result<Self> {
        if let Some(fault) = fault_of(Stored::of(values), dimensions) {
            return Err(Error::invalid(format!("the query vector for column '{column}' {fault}")));
        }
        let mut values = values.to_vec();
        let mut squared_norm = Stored::of(&values).squared_norm();
        if metric == Metric::Cosine && !is_zero(squared_norm) {
            // A power of two changes no cosine, and keeps the product of two squared norms in range.
            let exponent = (squared_norm.to_bits() >> 52) as i32 - 1023;
            let scale = f64::from_bits(((1023 - exponent / 2) as u64) << 52);
            values.iter_mut().for_each(|value| *value *= scale);
            squared_norm = Stored::of(&values).squared_norm();
        }
        Ok(Self { metric, values, squared_norm })
    }

    pub(super) fn metric(&self) -> Metric {
        self.metric
    }

    pub(super) fn vector(&self) -> Stored<'_> {
        Stored::of(&self.values)
    }

    pub(super) fn squared_norm(&self) -> f64 {
        self.squared_norm
    }

    pub(crate) fn dimensions(&self) -> usize {
        self.values.len()
    }

    /// True of a zero vector under cosine, which is at no distance from anything.
    pub(crate) fn matches_nothing(&self) -> bool {
        self.metric == Metric::Cosine && is_zero(self.squared_norm)
    }

    /// The score of a row. Under cosine neither vector may be zero.
    pub(crate) fn distance(&self, row: Stored<'_>) -> Result<f32> {
        #[simd]
        fn kernel<S: Simd, const N: usize>(_: S, row: &[[u8; N]], query: &Query) -> f64 {
            let values = query.vector().bytes.as_chunks::<8>().0;
            match query.metric {
                Metric::L2 => sum_over(row, values, |x, q| (x - q) * (x - q)).sqrt(),
                Metric::Dot => -sum_over(row, values, |x, q| x * q),
                Metric::Cosine => {
                    let norms = (sum_over(row, row, |x, _| x * x) * query.squared_norm).sqrt();
                    (1.0 - sum_over(row, values, |x, q| x * q) / norms).clamp(0.0, 2.0)
                }
            }
        }
        if row.len() != self.values.len() {
            return Err(Error::corrupt(format!("a vector has {} dimensions, not {}", row.len(), self.values.len())));
        }
        // Adding zero turns -0.0 into 0.0, so that the two tie.
        Ok(on_elements!(row, kernel(self)) as f32 + 0.0)
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;
    use crate::codec::simd::on_every_level;

    fn distance(metric: Metric, query: &[f64], row: &[f64]) -> f32 {
        Query::new("v", metric, query, None).unwrap().distance(Stored::of(row)).unwrap()
    }

    #[test]
    fn every_half_widens_exactly() {
        for bits in 0..=u16::MAX {
            let (ours, theirs) = (widen(&bits.to_le_bytes()), f16::from_bits(bits).to_f64());
            assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{bits:x}");
        }
    }

    #[test]
    fn distances_are_the_metric_asked_for() {
        assert_eq!(distance(Metric::Cosine, &[1.0, 0.0], &[10.0, 0.0]), 0.0);
        assert_eq!(distance(Metric::Cosine, &[1.0, 0.0], &[1.0, 1.0]), (1.0 - 0.5f64.sqrt()) as f32);
        assert_eq!(distance(Metric::Cosine, &[1e-140, 0.0], &[0.0, 1e-140]), 1.0);
        assert_eq!(distance(Metric::Cosine, &[3e38, 3e38], &[-3e38, -3e38]), 2.0);
        assert_eq!(distance(Metric::L2, &[0.0, 0.0], &[3.0, 4.0]), 5.0);
        assert_eq!(distance(Metric::Dot, &[1.0, 2.0], &[3.0, 4.0]), -11.0);
        assert_eq!(distance(Metric::Dot, &[1.0, 0.0], &[0.0, 4.0]).to_bits(), 0);
    }

    #[test]
    fn scores_have_the_same_bits_on_every_level_and_element_type() {
        let mut random = fastrand::Rng::with_seed(1);
        for dimensions in [1, 15, 16, 17, 100, 384] {
            let halves: Vec<f16> = (0..dimensions).map(|_| f16::from_f32(random.f32() - 0.5)).collect();
            let singles: Vec<f32> = halves.iter().map(|half| half.to_f32()).collect();
            let doubles: Vec<f64> = halves.iter().map(|half| half.to_f64()).collect();
            let values: Vec<f64> = (0..dimensions).map(|_| random.f64() - 0.5).collect();
            for metric in Metric::ALL {
                let expected = distance(metric, &values, &doubles);
                on_every_level(|| {
                    let query = Query::new("v", metric, &values, None).unwrap();
                    for row in [
                        Stored { element: Element::F16, bytes: bytemuck::cast_slice(&halves) },
                        Stored { element: Element::F32, bytes: bytemuck::cast_slice(&singles) },
                        Stored::of(&doubles),
                    ] {
                        assert_eq!(query.distance(row).unwrap().to_bits(), expected.to_bits());
                    }
                });
            }
            assert_eq!(distance(Metric::Cosine, &doubles, &doubles), 0.0);
        }
    }
}
