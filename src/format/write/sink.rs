//! Collects what the Parquet writer writes, and checksums it in blocks on its way out.

use crate::Result;
use crate::codec::checksum;
use crate::format::CHECKSUM_BLOCK;

const BLOCK: usize = CHECKSUM_BLOCK as usize;

/// Bytes leave in runs of this size, which is still in the processor's cache once it is checksummed.
pub(super) const DRAIN_BYTES: usize = 512 << 10;

/// Takes a file's bytes, in order.
pub(crate) type Output<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

#[derive(Default)]
pub(super) struct Sink {
    /// The bytes that have not left yet. They start at a block.
    pending: Vec<u8>,
    /// The checksum of each block that has left.
    checksums: Vec<u32>,
}

impl Sink {
    /// Passes on as many whole runs as are pending.
    pub(super) fn drain_blocks(&mut self, output: Output<'_>) -> Result<()> {
        let (runs, rest) = self.pending.as_chunks::<DRAIN_BYTES>();
        for run in runs {
            self.checksums.extend(run.chunks(BLOCK).map(checksum));
            output(run)?;
        }
        let drained = self.pending.len() - rest.len();
        self.pending.drain(..drained);
        Ok(())
    }

    /// The checksum of every block written so far, of which the last may be short.
    pub(super) fn block_checksums(&self) -> Vec<u32> {
        self.checksums.iter().copied().chain(self.pending.chunks(BLOCK).map(checksum)).collect()
    }

    /// The bytes that have not left, and their offset in the file.
    pub(super) fn into_rest(self) -> (u64, Vec<u8>) {
        (self.checksums.len() as u64 * CHECKSUM_BLOCK, self.pending)
    }
}

impl std::io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
