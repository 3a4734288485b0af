//! A data file on its way from the writer to the store.

use std::io::Write;

use arrow::array::ArrayRef;

use super::Worker;
use crate::format::{Definition, FileLimits, FileWriter, MergedText};
use crate::manifest::{FileEntry, FileId};
use crate::storage::Upload;
use crate::table::Table;
use crate::{Error, Result};

/// Dropping it unfinished removes what was written.
pub(in crate::table) struct NewFile {
    id: FileId,
    upload: Upload,
    writer: FileWriter,
}

impl NewFile {
    pub(in crate::table) fn start(
        worker: &Worker,
        table: &Table,
        definition: &Definition,
        merged: Vec<MergedText>,
    ) -> Result<Self> {
        let writer = FileWriter::new(definition, merged)?;
        // An upload to an object store has to start within the runtime.
        let (id, upload) = worker.wait(async { table.new_data_file() })?;
        Ok(Self { id, upload, writer })
    }

    /// Whether the next `rows` belong in another file.
    pub(super) fn is_full(&self, limits: &FileLimits, rows: usize) -> bool {
        self.writer.fill(limits) >= 1.0 || self.writer.rows() as usize + rows > limits.rows() as usize
    }

    /// See [`FileWriter::append`].
    pub(in crate::table) fn append(&mut self, worker: &Worker, arrays: &[ArrayRef]) -> Result<()> {
        self.writer.append(arrays, &mut |bytes| write(worker, &mut self.upload, bytes))
    }

    /// Returns once the file is durable.
    pub(in crate::table) fn finish(self, worker: &Worker) -> Result<FileEntry> {
        let Self { id, mut upload, writer } = self;
        worker.check()?;
        let meta = writer.finish(&mut |bytes| write(worker, &mut upload, bytes))?;
        worker.check()?;
        worker.wait(upload.finish())?;
        Ok(FileEntry::new(id, meta))
    }
}

fn write(worker: &Worker, upload: &mut Upload, bytes: &[u8]) -> Result<()> {
    worker.check()?;
    upload.write_all(bytes).map_err(|error| error.downcast().unwrap_or_else(|error| Error::External(Box::new(error))))
}
