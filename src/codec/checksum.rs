//! The checksum of everything stored.

/// CRC-32C.
#[inline]
pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
