//! Where one term occurs within its docs.
//!
//! ```text
//! narrow count | medium count | u8 for each narrow | u16 for each medium | u32 for each of the rest
//! ```
//!
//! Occurrences are numbered in doc order, and short docs come first, so a number gives both the
//! width and the address. Nothing needs decoding before a comparison.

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

fn part<T>(all: &[T], first: usize, count: u32) -> &[T] {
    all.get(first..first + count as usize).unwrap_or_default()
}

impl<'a> Positions<'a> {
    pub(in crate::text) fn read(body: Region<'a>, info: &TermInfo) -> Result<Self> {
        let mut bytes = ByteReader::new(body.read(info.positions())?);
        let (narrow, medium) = (bytes.varint32()? as usize, bytes.varint32()? as usize);
        Ok(Self { narrow: bytes.take(narrow)?, medium: bytes.arrays(medium)?, wide: bytes.rest().as_chunks().0 })
    }

    /// Appends the positions, ascending.
    #[inline(always)]
    pub(in crate::text) fn append(&self, at: Occurrences, out: &mut Vec<u32>) {
        let Some(first) = (at.first as usize).checked_sub(self.narrow.len()) else {
            return out.extend(part(self.narrow, at.first as usize, at.count).iter().map(|&byte| u32::from(byte)));
        };
        match first.checked_sub(self.medium.len()) {
            None => {
                out.extend(part(self.medium, first, at.count).iter().map(|&bytes| u32::from(u16::from_le_bytes(bytes))))
            }
            Some(first) => out.extend(part(self.wide, first, at.count).iter().map(|&bytes| u32::from_le_bytes(bytes))),
        }
    }

    /// The positions as the first `at.count` of sixteen bytes, if they are that narrow and that few.
    #[inline(always)]
    pub(in crate::text) fn lanes(&self, at: Occurrences) -> Option<&'a [u8; 16]> {
        self.narrow.get(at.first as usize..)?.first_chunk().filter(|_| at.count <= 16)
    }

    /// One byte of the positions. Reading it for a whole batch overlaps the cache misses.
    #[inline(always)]
    pub(in crate::text) fn touch(&self, at: Occurrences) -> u8 {
        self.narrow.get(at.first as usize).copied().unwrap_or(0)
    }
}
