//! A load whose files other processes write. They only upload: the one commit is the caller's.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::write_files;
use crate::format::Definition;
use crate::manifest::layout::{self, Name};
use crate::manifest::{FileEntry, Manifest, TableId};
use crate::storage::Location;
use crate::table::head::Shared;
use crate::table::uploads::Uploads;
use crate::table::{Batches, DataFile, Snapshot, Table};
use crate::{Error, Result};

/// How many row ids a piece is given at a time. As nanoseconds, they pass long before it is written.
const ID_BLOCK: u64 = 1 << 25;

/// How many of the new files are looked for at once.
const CONCURRENT_FILES: usize = 32;

/// The processes that write a load's pieces.
#[async_trait]
pub(crate) trait Writers: Send + Sync {
    fn pieces(&self) -> usize;

    /// Has [`Destination::write`] run for every piece, however often, and returns one outcome for each, in order.
    async fn write(&self, destination: Destination) -> Result<Vec<Uploaded>>;
}

/// All that a writer needs to know of the table, which may not exist yet. It holds no credential.
#[derive(Serialize, Deserialize)]
pub(crate) struct Destination {
    pub(crate) location: String,
    table: TableId,
    definition: Definition,
    target_file_bytes: Option<u64>,
    first_id: i64,
    pieces: usize,
}

/// The files of one piece, in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Uploaded(Vec<FileEntry>);

impl Destination {
    /// Uploads the rows of one piece. If that fails or is cancelled, removes what it wrote.
    pub(crate) async fn write(&self, location: Location, piece: usize, rows: Batches<'_>) -> Result<Uploaded> {
        let store = location.connect()?;
        let uploads = Arc::new(Uploads::new(&store));
        let manifest = Manifest { table: self.table, ..Manifest::unborn(self.definition.clone()) };
        let table = Table {
            uploads: Some(Arc::clone(&uploads)),
            target_file_bytes: self.target_file_bytes,
            ..Table::new(Shared::new(store, false, manifest, None))
        };
        let files =
            write_files(&table, &self.definition, rows, false, row_ids(self.first_id, piece, self.pieces)).await?;
        uploads.take_names();
        Ok(Uploaded(files))
    }
}

/// Ids that no other piece has, whatever the writers' clocks say: every `pieces`th block from the piece's own.
fn row_ids(first_id: i64, piece: usize, pieces: usize) -> impl FnMut(u64) -> Range<i64> + use<> {
    let (mut block, mut used) = (piece as u64, 0);
    move |count| {
        // A row group is far smaller than a block.
        if used + count > ID_BLOCK {
            (block, used) = (block + pieces as u64, 0);
        }
        let start = first_id + (block * ID_BLOCK + used) as i64;
        used += count;
        start..start + count as i64
    }
}

/// The writers' files, which become uploads of the transaction that `base` belongs to.
pub(super) async fn upload(base: &Snapshot, writers: &dyn Writers) -> Result<Vec<FileEntry>> {
    let (table, manifest, pieces) = (base.table(), base.manifest(), writers.pieces());
    let destination = Destination {
        location: table.location(),
        table: manifest.table,
        definition: manifest.definition.clone(),
        target_file_bytes: table.target_file_bytes,
        first_id: table.new_row_ids(pieces * ID_BLOCK as usize).start,
        pieces,
    };
    let written = writers.write(destination).await;
    if written.is_err() && manifest.version == 0 {
        // There will be no table to vacuum. The load's own error is the one to report.
        let _ = remove_files_of(table, manifest.table).await;
    }
    let files: Vec<_> = written?.into_iter().flat_map(|piece| piece.0).collect();
    if let Some(uploads) = &table.uploads {
        files.iter().for_each(|file| uploads.adopt(file.id, manifest));
    }
    let added = base.with_files(manifest.definition.clone(), files.clone());
    let checks: Vec<_> = added.files().iter().map(check_present).collect();
    stream::iter(checks).buffer_unordered(CONCURRENT_FILES).try_collect::<()>().await?;
    Ok(files)
}

/// A writer with another disk or bucket under the same name succeeds, and its files must not be committed.
async fn check_present(file: &DataFile) -> Result<()> {
    file.tail().await.map(drop).map_err(|error| match error {
        Error::Missing { file } => Error::Storage {
            file,
            detail: "an executor wrote it, but it is not there: the executors do not share this storage, or a VACUUM \
                     removed it. Nothing was changed"
                .to_owned(),
        },
        other => other,
    })
}

async fn remove_files_of(table: &Table, id: TableId) -> Result<()> {
    let is_its =
        |name: &String| matches!(Name::parse(name), Some(Name::Object(of, _) | Name::Unfinished(of)) if of == id);
    let names = table.store().list(layout::DATA).await?.into_iter().map(|file| file.name);
    table.store().remove(names.filter(is_its).collect()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_that_outgrow_their_block_share_no_id() {
        let mut ranges: Vec<_> = (0..3).flat_map(|piece| [250_000; 400].map(row_ids(7, piece, 3))).collect();
        ranges.sort_by_key(|range| range.start);
        assert!(ranges.is_sorted_by(|a, b| a.end <= b.start));
        assert!(ranges.iter().all(|range| range.end - range.start == 250_000));
    }
}
