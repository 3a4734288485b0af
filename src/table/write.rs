//! Commits rows to add and rows to delete, fitting them to whatever has been committed meanwhile.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt};

use super::commit::Transaction;
use super::edit::Edit;
use super::load::NewRows;
use super::unique::{Clashes, addresses, in_order};
use super::{Changed, KeyKind, RowAddress, SearchStats, Snapshot};
use crate::manifest::{FileEntry, Operation};
use crate::{Error, Result};

/// About how much of its own files a writer holds at once when it has to write them again.
const REWRITE_BATCH_BYTES: u64 = 4 << 20;

/// The rows that a write takes out of the table.
#[derive(Default)]
pub(super) struct Removal {
    /// Live rows of the version that the write read, ascending and distinct.
    pub(super) rows: Vec<RowAddress>,
    /// Those whose primary key a new row has.
    pub(super) same_keys: bool,
    pub(super) everything: bool,
}

/// Which commits between the version that a write read and its own leave its outcome standing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tolerates {
    /// The write did not look at the table's rows.
    Anything,
    /// Plain appends, which are then ordered after the write.
    Appends,
    /// Only those that leave the rows as they are.
    Upkeep,
}

/// A write whose rows are uploaded.
pub(super) struct Write {
    operation: Operation,
    read: Snapshot,
    tolerates: Tolerates,
    pub(super) removal: Removal,
    added: Added,
}

/// Uploaded files, and what has been found out about their keys.
struct Added {
    files: Snapshot,
    /// Some ids may be those of rows that the write deletes.
    keeps_row_ids: bool,
    /// Rows that a later row with the same primary key replaces.
    superseded: Option<Vec<RowAddress>>,
    same_ids: Clashes,
    same_keys: Clashes,
}

enum Attempt {
    Done(Changed),
    /// The commit is worth another try on a newer base.
    Again,
    /// What the write read has changed.
    Stale,
}

impl Added {
    async fn upload(base: &Snapshot, rows: Option<NewRows<'_>>, keeps_row_ids: bool) -> Result<Self> {
        let files = match rows {
            Some(rows) => rows.upload(base, keeps_row_ids).await?,
            None => Vec::new(),
        };
        Ok(Self {
            files: base.with_files(base.definition().clone(), files),
            keeps_row_ids,
            superseded: None,
            same_ids: Clashes::new(KeyKind::RowId),
            same_keys: Clashes::new(KeyKind::Primary),
        })
    }

    fn entries(&self) -> &[FileEntry] {
        &self.files.manifest().files
    }

    /// Writes the rows anew, in order, as `base` defines them. The caller's stream is spent, so they
    /// are read back from their first upload.
    async fn upload_again(&mut self, base: &Snapshot) -> Result<()> {
        let files = self.files.with_files(base.definition().clone(), self.entries().to_vec());
        let columns: Vec<_> = files.definition().stored_columns().collect();
        let schema =
            std::sync::Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
        let rows_in_batch = |file: &FileEntry| (REWRITE_BATCH_BYTES / file.meta.row_bytes()).min(8192) as u32;
        let (files, columns, schema) = (&files, &columns, &schema);
        let rows = futures::stream::iter(files.spans(rows_in_batch)).map(Ok).and_then(move |(file, span)| async move {
            let arrays = files.fetch_columns(&addresses(file, span), columns, &SearchStats::default()).await?;
            Ok(RecordBatch::try_new(schema.clone(), arrays)?)
        });
        *self = Self::upload(base, Some(NewRows::Here(rows.boxed())), self.keeps_row_ids).await?;
        Ok(())
    }
}

impl Write {
    /// Uploads `rows`. The transaction's base must be the version that the write has read.
    pub(super) async fn prepare(
        transaction: &Transaction,
        operation: Operation,
        tolerates: Tolerates,
        removal: Removal,
        rows: Option<NewRows<'_>>,
    ) -> Result<Self> {
        let read = transaction.base();
        if removal.same_keys && read.definition().primary_key().is_empty() {
            let location = read.table().location();
            return Err(Error::invalid(format_args!("cannot replace rows by key: {location} has no primary key")));
        }
        let added = Added::upload(&read, rows, tolerates != Tolerates::Anything).await?;
        Ok(Self { operation, read, tolerates, removal, added })
    }

    /// `None` if the write has to start over, because what it read has changed.
    pub(super) async fn commit(mut self, transaction: &mut Transaction) -> Result<Option<Changed>> {
        transaction.catch_up().await?;
        loop {
            let base = transaction.base();
            match self.attempt(transaction, &base).await {
                Ok(Attempt::Done(changed)) => return Ok(Some(changed)),
                Ok(Attempt::Stale) => return Ok(None),
                Ok(Attempt::Again) => {}
                Err(error) if self.tolerates == Tolerates::Anything => transaction.excuse(error, &base).await?,
                Err(error) => return Err(error),
            }
            transaction.lost().await?;
        }
    }

    async fn attempt(&mut self, transaction: &mut Transaction, base: &Snapshot) -> Result<Attempt> {
        let (since, mut marks) = (self.read.version(), base.manifest().marks);
        let adds_rows = !self.added.entries().is_empty();
        let deletes_rows = !self.removal.rows.is_empty() || self.removal.everything;
        if !adds_rows && !deletes_rows && base.version() > 0 && self.operation != Operation::Create {
            return Ok(Attempt::Done(Changed::default()));
        }
        match self.tolerates {
            Tolerates::Upkeep if marks.changed.max(marks.appended) > since => return Ok(Attempt::Stale),
            Tolerates::Appends if marks.changed > since => return Ok(Attempt::Stale),
            _ => {}
        }
        let lost_creation = base.manifest().table != self.added.files.manifest().table;
        if lost_creation && (!adds_rows || base.definition() != self.read.definition()) {
            return Err(Error::TableExists(base.table().location()));
        }
        if lost_creation
            || transaction.fenced_off(self.added.entries().iter().map(|file| file.id)).is_some()
            || self.added.entries().iter().any(|file| file.meta.lacks_index(base.definition()))
        {
            return self.added.upload_again(base).await.map(|()| Attempt::Again);
        }

        let mut deleted = self.rows_to_delete(base).await?;
        let mut files = if self.removal.everything { Vec::new() } else { base.manifest().files.clone() };
        if adds_rows && !self.removal.everything {
            for key in [KeyKind::Primary, KeyKind::RowId] {
                let clashes = match key {
                    KeyKind::Primary if base.definition().primary_key().is_empty() => continue,
                    KeyKind::Primary => &mut self.added.same_keys,
                    KeyKind::RowId => &mut self.added.same_ids,
                };
                let mut found = clashes.find(&self.added.files, base).await?;
                found.retain(|row| deleted.binary_search(row).is_err());
                match (key, found.first()) {
                    (_, None) => {}
                    (KeyKind::Primary, _) if self.removal.same_keys => deleted = in_order([deleted, found].concat()),
                    _ if self.tolerates != Tolerates::Anything && marks.appended > since => return Ok(Attempt::Stale),
                    (KeyKind::RowId, _) if !self.added.keeps_row_ids => {
                        return self.added.upload_again(base).await.map(|()| Attempt::Again);
                    }
                    (_, Some(&row)) => return Err(base.duplicate_key(key, row, "is in the table already").await),
                }
            }
        }
        let changed = Changed {
            deleted: if self.removal.everything { base.rows() } else { deleted.len() as u64 },
            added: self.added.files.rows(),
        };
        if changed == Changed::default() && base.version() > 0 {
            return Ok(Attempt::Done(changed));
        }
        let first_new = files.len() as u32;
        deleted.extend(self.superseded().await?.iter().map(|row| RowAddress { file: first_new + row.file, ..*row }));
        files.extend_from_slice(self.added.entries());
        let next = base.with_files(base.definition().clone(), files);

        let is_plain_append = self.tolerates == Tolerates::Anything && !self.removal.same_keys && !deletes_rows;
        *(if is_plain_append { &mut marks.appended } else { &mut marks.changed }) = base.version() + 1;
        let operation =
            if base.version() > 0 && self.operation == Operation::Create { Operation::Append } else { self.operation };
        let won = transaction.commit(Edit { operation, marks, next, deleted }).await?;
        Ok(if won { Attempt::Done(changed) } else { Attempt::Again })
    }

    /// The rows that the write named, in `base`. A compaction may have moved some.
    async fn rows_to_delete(&self, base: &Snapshot) -> Result<Vec<RowAddress>> {
        if self.removal.everything || self.removal.rows.is_empty() {
            return Ok(Vec::new());
        }
        let (positions, mut rows, mut moved) = (base.positions(), Vec::new(), Vec::new());
        for &row in &self.removal.rows {
            match positions.get(&self.read.manifest().files[row.file as usize].id) {
                Some(&file) => rows.push(RowAddress { file, ..row }),
                None => moved.push(row),
            }
        }
        rows.extend(self.read.rows_in(base, KeyKind::RowId, &moved).await?);
        Ok(in_order(rows))
    }

    /// The new rows that later ones replace. Fails if keys repeat and may not.
    async fn superseded(&mut self) -> Result<&[RowAddress]> {
        if self.added.superseded.is_none() {
            let (files, mut superseded) = (&self.added.files, Vec::new());
            let has_key = !files.definition().primary_key().is_empty();
            for (key, applies) in [(KeyKind::Primary, has_key), (KeyKind::RowId, self.added.keeps_row_ids)] {
                let may_repeat = key == KeyKind::Primary && self.removal.same_keys;
                let repeated = if applies { files.repeated_keys(key, may_repeat).await? } else { Vec::new() };
                match repeated.first() {
                    None => {}
                    Some(_) if may_repeat => superseded = repeated,
                    Some(&row) => return Err(files.duplicate_key(key, row, "occurs twice in the new rows").await),
                }
            }
            self.added.superseded = Some(superseded);
        }
        Ok(self.added.superseded.as_deref().unwrap_or_default())
    }
}
