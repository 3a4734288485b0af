//! Block-checksummed bytes, and one reader's window on them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use super::fetch::{RemoteObject, bad_checksum};
use crate::codec::{Source, checksum};
use crate::format::{CHECKSUM_BLOCK, Piece};
use crate::{Error, Result};

/// The part of a file that is read in ranges, with the checksum of each of its blocks.
pub(crate) struct Blocks {
    path: Arc<str>,
    len: u64,
    checksums: Arc<[u32]>,
    place: Place,
}

enum Place {
    /// `verified` has a bit for each block. Warm readers only load it, so they share its cache lines in peace.
    Memory {
        bytes: Bytes,
        verified: Box<[AtomicU64]>,
    },
    Remote(Arc<RemoteObject>),
}

impl Blocks {
    /// Bytes that were checked as a part of something else.
    pub(crate) fn checked(path: Arc<str>, bytes: Bytes) -> Self {
        Self::in_memory(path, bytes, Arc::default(), u64::MAX)
    }

    pub(super) fn mapped(path: Arc<str>, bytes: Bytes, checksums: Arc<[u32]>) -> Self {
        Self::in_memory(path, bytes, checksums, 0)
    }

    fn in_memory(path: Arc<str>, bytes: Bytes, checksums: Arc<[u32]>, verified: u64) -> Self {
        let len = bytes.len() as u64;
        let verified = (0..len.div_ceil(64 * CHECKSUM_BLOCK)).map(|_| AtomicU64::new(verified)).collect();
        Self { path, len, checksums, place: Place::Memory { bytes, verified } }
    }

    pub(super) fn remote(path: Arc<str>, object: Arc<RemoteObject>, len: u64, checksums: Arc<[u32]>) -> Self {
        Self { path, len, checksums, place: Place::Remote(object) }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    pub(crate) fn view(&self) -> View<'_> {
        View { blocks: self, loaded: Vec::new(), wanted: Mutex::default(), bytes_read: AtomicU64::new(0) }
    }

    /// The verified bytes of each range, fetched together. Those of a mapped file are not copied.
    #[cfg(feature = "sql")]
    pub(crate) async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut view = self.view();
        ranges.iter().for_each(|range| view.want(range.clone()));
        view.load().await?;
        let share = |range: &Range<u64>| {
            let slice = view.read(range.clone())?;
            Ok(match &self.place {
                Place::Memory { bytes, .. } => bytes.slice_ref(slice),
                Place::Remote(_) => view.holding(range).map_or_else(Bytes::new, |(_, bytes)| bytes.slice_ref(slice)),
            })
        };
        ranges.iter().map(share).collect()
    }

    fn block(&self, index: u64) -> Piece {
        let offset = index * CHECKSUM_BLOCK;
        Piece { offset, len: CHECKSUM_BLOCK.min(self.len - offset), checksum: self.checksums[index as usize] }
    }

    #[cold]
    fn verify(&self, bytes: &[u8], verified: &[AtomicU64], blocks: Range<u64>) -> Result<()> {
        for index in blocks {
            let (word, bit) = (&verified[index as usize / 64], 1 << (index % 64));
            if word.load(Relaxed) & bit == 0 {
                let block = self.block(index);
                if checksum(&bytes[block.offset as usize..][..block.len as usize]) != block.checksum {
                    return Err(bad_checksum(block.range()).in_file(&self.path));
                }
                word.fetch_or(bit, Relaxed);
            }
        }
        Ok(())
    }
}

/// The blocks that a range, which is not empty, touches.
#[inline]
fn blocks_of(range: &Range<u64>) -> Range<u64> {
    range.start / CHECKSUM_BLOCK..(range.end - 1) / CHECKSUM_BLOCK + 1
}

#[inline]
fn all_set(words: &[AtomicU64], bits: &Range<u64>) -> bool {
    let (first, last) = (bits.start, bits.end - 1);
    let mut mask = u64::MAX << (first % 64);
    for word in &words[first as usize / 64..last as usize / 64] {
        if !word.load(Relaxed) & std::mem::replace(&mut mask, u64::MAX) != 0 {
            return false;
        }
    }
    !words[last as usize / 64].load(Relaxed) & mask & (u64::MAX >> (63 - last % 64)) == 0
}

/// One reader's window on an immutable, block-checksummed object. It keeps what it has fetched
/// until dropped, whatever the cache evicts. Making one costs no allocation.
pub(crate) struct View<'a> {
    blocks: &'a Blocks,
    /// Runs of whole blocks by their offsets. None lies within another, so their ends ascend too.
    loaded: Vec<(u64, Bytes)>,
    /// In blocks.
    wanted: Mutex<Vec<Range<u64>>>,
    bytes_read: AtomicU64,
}

impl View<'_> {
    /// Fetches everything wanted, together.
    #[inline]
    pub(crate) async fn load(&mut self) -> Result<()> {
        match &self.blocks.place {
            // Boxed, to keep small the futures that warm local searches move about.
            Place::Remote(object) if !self.wanted.get_mut().is_empty() => Box::pin(self.fetch(object)).await,
            _ => Ok(()),
        }
    }

    async fn fetch(&mut self, object: &Arc<RemoteObject>) -> Result<()> {
        let mut runs = std::mem::take(self.wanted.get_mut());
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            run.end = if touches { run.end.max(next.end) } else { run.end };
            touches
        });
        let blocks = runs.iter().cloned().flatten().map(|index| self.blocks.block(index));
        let missing: Vec<_> = blocks.filter(|block| self.holding(&block.range()).is_none()).collect();
        let mut fetched = if missing.is_empty() { Vec::new() } else { object.pieces(&missing).await? }.into_iter();

        let mut joined = Vec::new();
        for run in runs {
            let mut bytes = Vec::with_capacity(((run.end - run.start) * CHECKSUM_BLOCK) as usize);
            for index in run.clone() {
                match self.slice(&self.blocks.block(index).range()) {
                    Some(block) => bytes.extend_from_slice(block),
                    None => bytes.extend_from_slice(&fetched.next().unwrap_or_default()),
                }
            }
            joined.push((run.start * CHECKSUM_BLOCK, bytes.into()));
        }
        self.loaded.extend(joined);
        self.loaded.sort_unstable_by_key(|(start, bytes)| (*start, std::cmp::Reverse(bytes.len())));
        self.loaded.dedup_by(|next, kept| next.0 + next.1.len() as u64 <= kept.0 + kept.1.len() as u64);
        Ok(())
    }

    /// Runs `kernel`, loading and running it again while it fails with `NotLoaded`. Errors name the file.
    #[inline]
    pub(crate) async fn run<T>(&mut self, mut kernel: impl FnMut(&dyn Source) -> Result<T>) -> Result<T> {
        let read_before = *self.bytes_read.get_mut();
        loop {
            match kernel(self) {
                Err(Error::NotLoaded) if !self.wanted.get_mut().is_empty() => {}
                result => return result.map_err(|error| error.in_file(self.name())),
            }
            *self.bytes_read.get_mut() = read_before;
            self.load().await?;
        }
    }

    /// The total length of the ranges read.
    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    /// The object's name, for errors.
    pub(crate) fn name(&self) -> &str {
        &self.blocks.path
    }

    fn holding(&self, range: &Range<u64>) -> Option<&(u64, Bytes)> {
        let run = self.loaded[..self.loaded.partition_point(|(start, _)| *start <= range.start)].last()?;
        (range.end <= run.0 + run.1.len() as u64).then_some(run)
    }

    fn slice(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.holding(range).map(|(start, bytes)| &bytes[(range.start - start) as usize..(range.end - start) as usize])
    }

    #[inline(never)]
    fn read_remote(&self, range: Range<u64>) -> Result<&[u8]> {
        self.slice(&range).ok_or_else(|| {
            self.wanted.lock().push(blocks_of(&range));
            Error::NotLoaded
        })
    }

    #[cold]
    fn read_nothing(&self, range: Range<u64>) -> Result<&[u8]> {
        if range.start == range.end && range.end <= self.blocks.len {
            return Ok(&[]);
        }
        Err(Error::corrupt("a range lies past the end of the file").in_file(self.name()))
    }
}

impl Source for View<'_> {
    #[inline]
    fn read(&self, range: Range<u64>) -> Result<&[u8]> {
        if range.is_empty() || range.end > self.blocks.len {
            return self.read_nothing(range);
        }
        let len = range.end - range.start;
        let bytes = match &self.blocks.place {
            Place::Memory { bytes, verified } => {
                let blocks = blocks_of(&range);
                if !all_set(verified, &blocks) {
                    self.blocks.verify(bytes, verified, blocks)?;
                }
                &bytes[range.start as usize..range.end as usize]
            }
            Place::Remote(_) => self.read_remote(range)?,
        };
        self.bytes_read.fetch_add(len, Relaxed);
        Ok(bytes)
    }

    #[inline]
    fn want(&self, range: Range<u64>) {
        if self.is_remote() && !range.is_empty() && range.end <= self.blocks.len && self.holding(&range).is_none() {
            self.wanted.lock().push(blocks_of(&range));
        }
    }

    #[inline]
    fn ready(&self) -> Result<()> {
        if self.is_remote() && !self.wanted.lock().is_empty() { Err(Error::NotLoaded) } else { Ok(()) }
    }

    #[inline]
    fn is_remote(&self) -> bool {
        matches!(self.blocks.place, Place::Remote(_))
    }
}
