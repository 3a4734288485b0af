//! How synchronous kernels reach a file's bytes.
//!
//! A kernel names the ranges that it will need with [`Region::want`], calls [`Region::ready`], and
//! then reads. On a mapped file all of that succeeds at once. On an object store, `ready` or `read`
//! fails with [`Error::NotLoaded`]; storage then fetches every wanted range in one batch and runs
//! the kernel again. Each failure is a round trip, so want everything before the first read, and
//! leave the caller's state alone until the last read has succeeded.

use std::ops::Range;

use crate::{Error, Result};

/// The checksummed bytes of one immutable file, as far as they have been fetched.
pub(crate) trait Source: Sync {
    /// The verified bytes of `range`. If they are not here, wants them and fails with `NotLoaded`.
    fn read(&self, range: Range<u64>) -> Result<&[u8]>;

    /// Adds `range` to the next batch, unless it is here already.
    fn want(&self, _range: Range<u64>) {}

    /// Fails with `NotLoaded` if a wanted range is not here.
    fn ready(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a miss costs a round trip, so that one generous batch beats several exact ones.
    fn is_remote(&self) -> bool {
        false
    }
}

impl Source for Vec<u8> {
    fn read(&self, range: Range<u64>) -> Result<&[u8]> {
        self.get(range.start as usize..range.end as usize)
            .ok_or_else(|| Error::corrupt("a range lies past the end of the file"))
    }
}

/// A span of a [`Source`], addressed from its own start. Slices have no alignment.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    source: &'a dyn Source,
    start: u64,
    len: u64,
}

impl<'a> Region<'a> {
    pub(crate) fn new(source: &'a dyn Source, span: Range<u64>) -> Self {
        Self { source, start: span.start, len: span.end.saturating_sub(span.start) }
    }

    fn in_file(&self, range: Range<u64>) -> Option<Range<u64>> {
        (range.start <= range.end && range.end <= self.len).then(|| self.start + range.start..self.start + range.end)
    }

    /// See [`Source::read`].
    #[inline]
    pub(crate) fn read(&self, range: Range<u64>) -> Result<&'a [u8]> {
        self.source.read(self.in_file(range).ok_or_else(|| Error::corrupt("a range lies outside its region"))?)
    }

    /// See [`Source::want`]. A range outside the region is left for `read` to report.
    #[inline]
    pub(crate) fn want(&self, range: Range<u64>) {
        if let Some(range) = self.in_file(range) {
            self.source.want(range);
        }
    }

    /// See [`Source::ready`].
    pub(crate) fn ready(&self) -> Result<()> {
        self.source.ready()
    }

    /// See [`Source::is_remote`].
    pub(crate) fn is_remote(&self) -> bool {
        self.source.is_remote()
    }
}

/// An index, encoded and ready to be placed in a file.
#[derive(Default)]
pub(crate) struct BuiltIndex {
    /// The small part that a reader fetches whole and keeps. Its offsets are relative to the body.
    pub(crate) head: Vec<u8>,
    /// The parts that, joined, make the region that searches read ranges of.
    pub(crate) body: Vec<Vec<u8>>,
}
