//! Bounds on a term's score within a run of docs.

use std::ops::Range;

/// A run of docs of about one length, starting at a line.
pub(super) struct Window {
    pub(super) docs: Range<u32>,
    /// The norm of its shortest doc.
    pub(super) norm: f32,
    /// The share of a term's weight that such a doc gets at each frequency up to 14, and beyond.
    saturation: [f32; 16],
}

impl Window {
    #[inline]
    pub(super) fn new(docs: Range<u32>, norm: f32) -> Self {
        let mut saturation = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 1e20];
        saturation.iter_mut().for_each(|frequency| *frequency /= *frequency + norm);
        Self { docs, norm, saturation }
    }

    /// A term's score at each frequency up to 14 and beyond, within `bound`.
    #[inline(always)]
    pub(super) fn scores(&self, weight: f32, bound: f32) -> [f32; 16] {
        let mut scores = self.saturation;
        scores.iter_mut().for_each(|score| *score = if weight * *score < bound { weight * *score } else { bound });
        scores
    }
}

/// A score in points: rounded up, and from 1 to 255.
#[inline(always)]
pub(super) fn points(score: f32, scale: f32) -> u8 {
    /// Adding this leaves the nearest integer in the low bits, with no cast to slow vectorization.
    const ROUND: f32 = (1 << 23) as f32;
    ((score * scale + 0.5).clamp(1.0, 255.0) + ROUND).to_bits() as u8
}
