//! Finds the stretches of a text that can hold tokens, 64 bytes at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x64};
use fearless_simd_macros::simd;

use crate::codec::simd::level;

const BLOCK: usize = 64;

/// Calls `found` with each longest run of ASCII letters, digits and non-ASCII bytes, and with
/// whether the run is all ASCII. The text must have no ASCII capitals.
#[inline(always)]
pub(super) fn for_each_run(text: &[u8], mut found: impl FnMut(Range<usize>, bool)) {
    let level = level();
    let (blocks, rest) = text.as_chunks::<BLOCK>();
    // Always has padding, which ends the last run.
    let mut last = [0; BLOCK];
    last[..rest.len()].copy_from_slice(rest);

    let mut unfinished = None;
    let mut ascii_from = 0;
    for (index, block) in blocks.iter().chain([&last]).enumerate() {
        let base = index * BLOCK;
        let (alphanumeric, non_ascii) = dispatch!(level, simd => classify(simd, block));
        if non_ascii != 0 {
            ascii_from = base + BLOCK;
        }
        let inside = alphanumeric | non_ascii;
        let follows = (inside << 1) | u64::from(unfinished.is_some());
        let (mut starts, mut ends) = (inside & !follows, follows & !inside);
        while ends != 0 {
            let start = unfinished.take().unwrap_or_else(|| base + pop_lowest(&mut starts));
            let end = base + pop_lowest(&mut ends);
            found(start..end, start >= ascii_from || text[start..end].is_ascii());
        }
        if starts != 0 {
            unfinished = Some(base + pop_lowest(&mut starts));
        }
    }
}

#[inline(always)]
fn pop_lowest(bits: &mut u64) -> usize {
    let lowest = bits.trailing_zeros();
    *bits &= *bits - 1;
    lowest as usize
}

/// A bit for each lower-case letter or digit, and a bit for each non-ASCII byte.
#[simd]
fn classify<S: Simd>(simd: S, block: &[u8; BLOCK]) -> (u64, u64) {
    let bytes = u8x64::from_slice(simd, block);
    let alphanumeric = (bytes - b'a').simd_lt(26) | (bytes - b'0').simd_lt(10);
    (alphanumeric.to_bitmask(), !bytes.simd_lt(0x80).to_bitmask())
}
