//! Parquet's RLE/bit-packed hybrid encoding, for levels and dictionary indexes.
//!
//! A flat page of ours holds each such sequence as a single run, so any value is found at once.

use std::ops::Range;

use arrow::util::bit_chunk_iterator::UnalignedBitChunk;

use crate::codec::{ByteReader, put_varint};
use crate::{Error, Result};

/// Appends `count` times `value`, which is `width` bits wide.
pub(super) fn put_repeated(out: &mut Vec<u8>, count: usize, value: u16, width: u8) {
    if count > 0 {
        put_varint(out, (count as u64) << 1);
        out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8).into()]);
    }
}

/// Appends values of `width` bits (1 to 16) as one run.
pub(super) fn put_run(out: &mut Vec<u8>, values: &[u16], width: u8) {
    if values.iter().all(|&value| value == values[0]) {
        return put_repeated(out, values.len(), values.first().copied().unwrap_or(0), width);
    }
    put_varint(out, (values.len().div_ceil(8) as u64) << 1 | 1);
    for group in values.chunks(8) {
        let bits = group.iter().rev().fold(0, |bits, &value| bits << width | u128::from(value));
        out.extend_from_slice(&bits.to_le_bytes()[..width.into()]);
    }
}

/// Appends the levels that `put` writes, after their length.
pub(super) fn put_levels(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + 4;
    out.resize(start, 0);
    put(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

/// What [`put_run`] wrote.
#[derive(Clone, Copy)]
pub(super) enum Run<'a> {
    Repeated(u16),
    Packed { bytes: &'a [u8], width: u8 },
}

impl<'a> Run<'a> {
    /// Reads a run of at least `count` values.
    pub(super) fn parse(bytes: &'a [u8], count: usize, width: u8) -> Result<Self> {
        if count == 0 {
            return Ok(Self::Repeated(0));
        }
        let mut reader = ByteReader::new(bytes);
        let header = reader.varint32()? as usize;
        match (header & 1, header >> 1) {
            (0, len) if len >= count && (1..=16).contains(&width) => {
                let value = reader.take(width.div_ceil(8).into())?;
                Ok(Self::Repeated(value.iter().rev().fold(0, |value, &byte| value << 8 | u16::from(byte))))
            }
            (1, groups) if groups * 8 >= count && (1..=16).contains(&width) => {
                Ok(Self::Packed { bytes: reader.take(groups * usize::from(width))?, width })
            }
            _ => Err(Error::corrupt("a page's levels or indexes do not cover its rows")),
        }
    }

    /// Appends the values at `places`, which lie below the count given to `parse`.
    #[inline]
    pub(super) fn read(self, places: Range<usize>, out: &mut Vec<u32>) {
        match self {
            Self::Repeated(value) => out.resize(out.len() + places.len(), value.into()),
            Self::Packed { bytes, width } => out.extend(places.map(|place| {
                let bit = place * usize::from(width);
                let rest = &bytes[bit / 8..];
                let word = match rest.first_chunk() {
                    Some(word) => u32::from_le_bytes(*word),
                    None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)),
                };
                word >> (bit % 8) & ((1 << width) - 1)
            })),
        }
    }

    /// For a run one bit wide: how many of the values at `places` are 1.
    pub(super) fn count_ones(self, places: Range<usize>) -> usize {
        match self {
            Self::Repeated(value) => places.len() * usize::from(value != 0),
            Self::Packed { bytes, .. } => UnalignedBitChunk::new(bytes, places.start, places.len()).count_ones(),
        }
    }
}
