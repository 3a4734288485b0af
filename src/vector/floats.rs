//! Small kernels over points, whose widths are multiples of 16. Each gives the same bits on every level.

use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;

use crate::codec::simd::level;

/// The sum of the lanes, in an order that does not depend on the instruction set.
#[inline(always)]
pub(super) fn sum_lanes<S: Simd>(lanes: f32x16<S>) -> f32 {
    let (low, high) = lanes.split();
    let (low, high) = (low + high).split();
    let [a, b, c, d] = (low + high).to_array();
    (a + c) + (b + d)
}

/// Adds `factor * values` to `sums`.
pub(super) fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    #[simd]
    fn kernel<S: Simd>(simd: S, sums: &mut [f32], factor: f32, values: &[f32]) {
        for (sums, values) in sums.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0) {
            (f32x16::load_array_ref(simd, sums) + f32x16::load_array_ref(simd, values) * factor).store_array(sums);
        }
    }
    dispatch!(level(), simd => kernel(simd, sums, factor, values));
}

pub(super) fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    #[simd]
    fn kernel<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
        let mut sums = f32x16::splat(simd, 0.0);
        for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
            let difference = f32x16::load_array_ref(simd, a) - f32x16::load_array_ref(simd, b);
            sums += difference * difference;
        }
        sum_lanes(sums)
    }
    dispatch!(level(), simd => kernel(simd, a, b))
}

pub(super) fn squared_length(point: &[f32]) -> f32 {
    #[simd]
    fn kernel<S: Simd>(simd: S, point: &[f32]) -> f32 {
        let mut sums = f32x16::splat(simd, 0.0);
        for values in point.as_chunks().0 {
            let values = f32x16::load_array_ref(simd, values);
            sums += values * values;
        }
        sum_lanes(sums)
    }
    dispatch!(level(), simd => kernel(simd, point))
}

/// Asks for these bytes to be brought into the cache.
#[inline(always)]
pub(super) fn prefetch(bytes: &[u8]) {
    let mut at = 0;
    while at < bytes.len() {
        prefetch_line(bytes.as_ptr().wrapping_add(at));
        at += 64;
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(bytes.first().copied());
}

/// A hint for one cache line, at any address. Only x86-64 has a safe one.
#[inline(always)]
pub(super) fn prefetch_line<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

        fearless_simd::kernel!(
            #[inline(always)]
            fn line(sse2: Sse2, address: *const i8) {
                _mm_prefetch::<_MM_HINT_T0>(address);
            }
        );
        if let Some(sse2) = fearless_simd::Level::baseline().as_sse2() {
            line(sse2, _address.cast());
        }
    }
}
