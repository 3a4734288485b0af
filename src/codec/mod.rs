//! Byte-level parts that every index and file structure shares.

mod bitmap;
mod bytes;
mod checksum;
pub(crate) mod simd;
mod source;
mod stats;
mod top_k;

pub(crate) use bitmap::Bitmap;
pub(crate) use bytes::{ByteReader, put_varint};
pub(crate) use checksum::checksum;
pub(crate) use source::{BuiltIndex, Region, Source};
#[cfg(feature = "sql")]
pub(crate) use stats::Counter;
pub(crate) use stats::SearchStats;
pub(crate) use top_k::TopK;
pub use top_k::{Hit, RowAddress};

/// The seeds of a property test: `quick` of them, or as many as `SUPERFILE_SEEDS` says.
#[cfg(test)]
pub(crate) fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..std::env::var("SUPERFILE_SEEDS").map_or(quick, |count| count.parse().unwrap())
}
