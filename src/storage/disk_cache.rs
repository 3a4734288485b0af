//! A cache of blocks in one file, which processes share without locks.
//!
//! ```text
//! set | set | ...        set = WAYS tags of 8 bytes | WAYS blocks
//! ```
//!
//! A block's tag, a hash of where it comes from, picks its set, and a full set gives up a random
//! block. So the file has a fixed limit and needs no index. A crash or a race may leave wrong bytes
//! under a tag; readers check everything against the table's own checksums, and fetch it again.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use bytes::Bytes;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::Span;
use super::local::failed;
use crate::format::CHECKSUM_BLOCK;
use crate::{Error, Result};

/// The 1 is the version of the layout.
const FILE_NAME: &str = "superfile-blocks-1";
const WAYS: usize = 8;
const TAGS_BYTES: u64 = 8 * WAYS as u64;
const SET_BYTES: u64 = TAGS_BYTES + WAYS as u64 * CHECKSUM_BLOCK;

pub(super) struct DiskCache {
    file: Mutex<File>,
    sets: u64,
}

impl DiskCache {
    pub(super) fn open(directory: &Path, bytes: u64) -> Result<Self> {
        let sets = bytes / SET_BYTES;
        if sets == 0 {
            return Err(Error::invalid(format_args!("a disk cache needs at least {SET_BYTES} bytes")));
        }
        let open = || {
            fs::create_dir_all(directory)?;
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let file = options.read(true).write(true).create(true).truncate(false).open(directory.join(FILE_NAME))?;
            if file.metadata()?.len() > sets * SET_BYTES {
                file.set_len(sets * SET_BYTES)?;
            }
            Ok(file)
        };
        Ok(Self { file: Mutex::new(open().map_err(|error| failed(directory, &error))?), sets })
    }

    /// Unchecked bytes. Any failure is a miss.
    pub(super) fn get(&self, span: Span) -> Option<Bytes> {
        let mut bytes = Vec::new();
        for (index, start) in (span.start..span.end).step_by(CHECKSUM_BLOCK as usize).enumerate() {
            let (tag, set) = self.place(span, index);
            let file = &mut *self.file.lock();
            let way = tags(file, set).iter().position(|&found| found == tag)?;
            let filled = bytes.len();
            bytes.resize(filled + CHECKSUM_BLOCK.min(span.end - start) as usize, 0);
            at(file, block_offset(set, way)).and_then(|file| file.read_exact(&mut bytes[filled..])).ok()?;
        }
        Some(bytes.into_boxed_slice().into())
    }

    pub(super) fn put(&self, span: Span, bytes: &[u8]) -> io::Result<()> {
        for (index, block) in bytes.chunks(CHECKSUM_BLOCK as usize).enumerate() {
            let (tag, set) = self.place(span, index);
            let file = &mut *self.file.lock();
            let tags = tags(file, set);
            let way_of = |tag| tags.iter().position(|&found| found == tag);
            let way = way_of(tag).or(way_of(0)).unwrap_or_else(|| fastrand::usize(..WAYS));
            at(file, block_offset(set, way))?.write_all(block)?;
            at(file, set + 8 * way as u64)?.write_all(&tag.to_ne_bytes())?;
        }
        Ok(())
    }

    /// The tag of a span's `index`th block, which is never 0, and the offset of its set.
    fn place(&self, span: Span, index: usize) -> (u64, u64) {
        let key = [span.object as u64, (span.object >> 64) as u64, span.start, span.end, index as u64];
        let tag = xxh3_64(bytemuck::bytes_of(&key)).max(1);
        (tag, tag % self.sets * SET_BYTES)
    }
}

fn at(file: &mut File, offset: u64) -> io::Result<&mut File> {
    file.seek(SeekFrom::Start(offset)).map(|_| file)
}

/// A set that was never written has tags of 0.
fn tags(file: &mut File, set: u64) -> [u64; WAYS] {
    let mut tags = [0; WAYS];
    at(file, set).and_then(|file| file.read_exact(bytemuck::bytes_of_mut(&mut tags))).map_or([0; WAYS], |()| tags)
}

fn block_offset(set: u64, way: usize) -> u64 {
    set + TAGS_BYTES + way as u64 * CHECKSUM_BLOCK
}
