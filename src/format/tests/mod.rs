//! Whole files, written to memory and read back.

mod arrays;
mod damage;
mod keys;
mod rows;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::cast;
use parking_lot::Mutex;

use super::*;
use crate::codec::{Source, seeds};
use crate::{Error, Result};

struct File {
    bytes: Vec<u8>,
    meta: FileMeta,
    directory: Directory,
}

impl File {
    /// Writes the batch in row groups of `group_rows`, with row ids that count from 100.
    fn write(definition: &Definition, batch: &RecordBatch, group_rows: usize) -> Self {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(100..100 + batch.num_rows() as i64));
        let plain = |array: &ArrayRef| cast(array, &plain_type(array.data_type())).unwrap();
        let arrays: Vec<_> = batch.columns().iter().chain([&ids]).map(plain).collect();
        let mut bytes = Vec::new();
        let mut output = |part: &[u8]| {
            bytes.extend_from_slice(part);
            Ok(())
        };
        let mut writer = FileWriter::new(definition, Vec::new()).unwrap();
        for start in (0..batch.num_rows()).step_by(group_rows) {
            let len = group_rows.min(batch.num_rows() - start);
            writer
                .append(&arrays.iter().map(|array| array.slice(start, len)).collect::<Vec<_>>(), &mut output)
                .unwrap();
        }
        let meta = writer.finish(&mut output).unwrap();
        let directory = Directory::open(bytes.read(meta.directory.range()).unwrap()).unwrap();
        Self { bytes, meta, directory }
    }

    /// Runs `kernel` as storage would on an object store. Also returns the rounds and bytes fetched.
    fn remotely<T>(&self, kernel: impl Fn(&dyn Source) -> Result<T>) -> (T, usize, u64) {
        let mut source = Remote { bytes: &self.bytes, loaded: Vec::new(), wanted: Mutex::default() };
        for rounds in 0.. {
            match kernel(&source) {
                Err(Error::NotLoaded) => source.loaded.append(source.wanted.get_mut()),
                result => return (result.unwrap(), rounds, source.loaded.iter().map(|r| r.end - r.start).sum()),
            }
        }
        unreachable!()
    }
}

struct Remote<'a> {
    bytes: &'a Vec<u8>,
    loaded: Vec<Range<u64>>,
    wanted: Mutex<Vec<Range<u64>>>,
}

impl Source for Remote<'_> {
    fn read(&self, range: Range<u64>) -> Result<&[u8]> {
        self.want(range.clone());
        self.ready()?;
        self.bytes.read(range)
    }

    fn want(&self, range: Range<u64>) {
        if !self.loaded.contains(&range) {
            self.wanted.lock().push(range);
        }
    }

    fn ready(&self) -> Result<()> {
        if self.wanted.lock().is_empty() { Ok(()) } else { Err(Error::NotLoaded) }
    }

    fn is_remote(&self) -> bool {
        true
    }
}
