//! Where one term occurs within its docs.
//!
//! ```text
//! narrow count | medium count | u8 for each narrow | u16 for each medium | u32 for each of the rest
//! ```
//!
//! Occurrences are numbered in doc order, and short docs come first, so a number gives both the
//! width and the address. Nothing needs decoding before a comparison.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use super::postings::Occurrence;
use super::{DocOrder, TermInfo};
use crate::Result;
use crate::codec::{ByteReader, Region, put_varint};

pub(super) fn encode(docs: &DocOrder, occurrences: &[Occurrence], out: &mut Vec<u8>) {
    let [narrow, medium] = docs.width_ends().map(|end| occurrences.partition_point(|at| at.doc() < end));
    put_varint(out, narrow as u64);
    put_varint(out, (medium - narrow) as u64);
    out.extend(occurrences[..narrow].iter().map(|at| at.position() as u8));
    out.extend(occurrences[narrow..medium].iter().flat_map(|at| (at.position() as u16).to_le_bytes()));
    out.extend(occurrences[medium..].iter().flat_map(|at| at.position().to_le_bytes()));
}

/// A term's occurrences in one doc.
#[derive(Clone, Copy, Default)]
pub(in crate::text) struct Occurrences {
    /// How many occurrences lie in earlier docs.
    pub(in crate::text) first: u32,
    pub(in crate::text) count: u32,
}

pub(in crate::text) struct Positions<'a> {
    narrow: &'a [u8],
    medium: &'a [[u8; 2]],
    wide: &'a [[u8; 4]],
}

/// One doc's positions.
enum Stored<'a> {
    Narrow(&'a [u8]),
    Medium(&'a [[u8; 2]]),
    Wide(&'a [[u8; 4]]),
}

fn part<T>(all: &[T], first: usize, count: u32) -> &[T] {
    all.get(first..first + count as usize).unwrap_or_default()
}

impl<'a> Positions<'a> {
    pub(in crate::text) fn read(body: Region<'a>, info: &TermInfo) -> Result<Self> {
        let mut bytes = ByteReader::new(body.read(info.positions())?);
        let (narrow, medium) = (bytes.varint32()? as usize, bytes.varint32()? as usize);
        Ok(Self { narrow: bytes.take(narrow)?, medium: bytes.arrays(medium)?, wide: bytes.rest().as_chunks().0 })
    }

    #[inline(always)]
    fn stored(&self, at: Occurrences) -> Stored<'a> {
        let Some(first) = (at.first as usize).checked_sub(self.narrow.len()) else {
            return Stored::Narrow(part(self.narrow, at.first as usize, at.count));
        };
        match first.checked_sub(self.medium.len()) {
            None => Stored::Medium(part(self.medium, first, at.count)),
            Some(first) => Stored::Wide(part(self.wide, first, at.count)),
        }
    }

    /// The positions, ascending.
    #[inline(always)]
    pub(in crate::text) fn iter(&self, at: Occurrences) -> impl Iterator<Item = u32> + use<'a> {
        let mut rest = self.stored(at);
        std::iter::from_fn(move || match &mut rest {
            Stored::Narrow(rest) => rest.split_off_first().map(|&byte| byte.into()),
            Stored::Medium(rest) => rest.split_off_first().map(|&bytes| u16::from_le_bytes(bytes).into()),
            Stored::Wide(rest) => rest.split_off_first().map(|&bytes| u32::from_le_bytes(bytes)),
        })
    }

    #[inline(always)]
    pub(in crate::text) fn contains<S: Simd>(&self, simd: S, at: Occurrences, position: u32) -> bool {
        match self.narrow.get(at.first as usize..).and_then(<[u8]>::first_chunk) {
            Some(lanes) if at.count <= 16 => {
                let equal = u8x16::load_array_ref(simd, lanes).simd_eq(position as u8).to_bitmask();
                (equal & ((1 << at.count) - 1) != 0) & (position <= 0xff)
            }
            _ => self.search(at, position),
        }
    }

    fn search(&self, at: Occurrences, position: u32) -> bool {
        match self.stored(at) {
            Stored::Narrow(all) => all.binary_search_by_key(&position, |&byte| byte.into()).is_ok(),
            Stored::Medium(all) => {
                all.binary_search_by_key(&position, |&bytes| u16::from_le_bytes(bytes).into()).is_ok()
            }
            Stored::Wide(all) => all.binary_search_by_key(&position, |&bytes| u32::from_le_bytes(bytes)).is_ok(),
        }
    }

    /// One byte of the positions. Reading it for a whole batch overlaps the cache misses.
    #[inline(always)]
    pub(in crate::text) fn touch(&self, at: Occurrences) -> u8 {
        self.narrow.get(at.first as usize).copied().unwrap_or(0)
    }
}
