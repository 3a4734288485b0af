//! Creating a table, and adding, replacing and deleting its rows.

use std::fmt;

use arrow::array::{Int64Array, RecordBatch};
use futures::{FutureExt, Stream, StreamExt};

use super::commit::Transaction;
use super::head::Shared;
use super::load::NewRows;
use super::unique::in_order;
use super::write::{Removal, Tolerates, Write};
use super::{Batches, KeyKind, RowAddress, Search, Snapshot, Table};
use crate::format::Definition;
use crate::manifest::{Manifest, Operation, layout};
use crate::storage::{Latest, Location};
use crate::{Error, Result};

/// After this many runs, or one if they are slow, a change stops starting over for plain appends. So it need not
/// take a turn, which would hold them up.
const STRICT_RUNS: u32 = 3;

/// The rows that [`Table::change`] is to delete from a snapshot and add to it.
#[derive(Default)]
pub struct Change {
    removal: Removal,
    ids: Vec<Box<dyn FnOnce() -> Int64Array + Send>>,
    added: Option<Batches<'static>>,
}

/// How many rows a write deleted and added. An updated row counts as both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changed {
    /// Rows that were in the table and are gone.
    pub deleted: u64,
    /// Rows that were given to add.
    pub added: u64,
}

impl Change {
    /// Deletes these rows of the snapshot.
    pub fn deleting(mut self, rows: impl IntoIterator<Item = RowAddress>) -> Self {
        self.removal.rows.extend(rows);
        self
    }

    /// Deletes the rows with these values of `_id`.
    pub fn deleting_ids(self, ids: Int64Array) -> Self {
        self.deleting_ids_after(|| ids)
    }

    /// Like [`Self::deleting_ids`], but asks for the ids once the rows to add have been read to their
    /// end. So one pass over a query can give both.
    pub fn deleting_ids_after(mut self, ids: impl FnOnce() -> Int64Array + Send + 'static) -> Self {
        self.ids.push(Box::new(ids));
        self
    }

    /// Deletes every row of the snapshot.
    pub fn deleting_all(mut self) -> Self {
        self.removal.everything = true;
        self
    }

    /// Adds rows. Those that carry the table's `_id` column, not NULL, keep their ids.
    pub fn adding(mut self, rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        self.added = Some(match self.added {
            Some(earlier) => earlier.chain(rows).boxed(),
            None => rows.boxed(),
        });
        self
    }

    /// Lets each added row replace any earlier one with its primary key.
    pub fn replacing_keys(mut self) -> Self {
        self.removal.same_keys = true;
        self
    }

    async fn prepare(mut self, transaction: &Transaction, operation: Operation, runs: u32) -> Result<Write> {
        let read = transaction.base();
        let exists =
            |row: &RowAddress| read.files().get(row.file as usize).is_some_and(|file| row.row < file.entry().meta.rows);
        if let Some(row) = self.removal.rows.iter().find(|row| !exists(row)) {
            return Err(Error::invalid(format_args!("{row:?} is not a row of version {}", read.version())));
        }
        let mut rows = std::mem::take(&mut self.removal.rows);
        let names_its_rows = !self.removal.everything && !self.removal.same_keys;
        let has_waited = runs > if transaction.is_slow() { 1 } else { STRICT_RUNS };
        let tolerates = if has_waited && names_its_rows { Tolerates::Appends } else { Tolerates::Upkeep };
        let added = self.added.map(NewRows::Here);
        let mut write = Write::prepare(transaction, operation, tolerates, self.removal, added).await?;
        for ids in self.ids {
            rows.extend(read.find_keys(KeyKind::RowId, &[std::sync::Arc::new(ids())]).await?);
        }
        write.removal.rows = read.only_live(in_order(rows)).await?;
        Ok(write)
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change").finish_non_exhaustive()
    }
}

impl Table {
    /// Creates an empty table. Fails with [`Error::TableExists`] if one is there.
    pub async fn create(location: Location, definition: Definition) -> Result<Self> {
        Ok(Self::create_with(location, definition, None).await?.0)
    }

    /// Creates a table with these rows in one commit, and returns how many there were. If the load
    /// fails, there is no table.
    ///
    /// Fails with [`Error::TableExists`], before reading any row, if a table is there. If one with
    /// the same definition appears during the load, the rows are appended to it.
    pub async fn create_from(
        location: Location,
        definition: Definition,
        rows: impl Stream<Item = Result<RecordBatch>> + Send,
    ) -> Result<(Self, u64)> {
        Self::create_with(location, definition, Some(NewRows::Here(rows.boxed()))).await
    }

    pub(crate) async fn create_with(
        location: Location,
        definition: Definition,
        rows: Option<NewRows<'_>>,
    ) -> Result<(Self, u64)> {
        let store = location.connect()?;
        let (file, latest) = futures::try_join!(store.as_file(), store.latest(None))?;
        if file.is_some() {
            return Err(Error::invalid(format_args!("cannot create a table at {}: it is a file", store.path(""))));
        }
        if !matches!(latest, Latest::Absent) {
            return Err(Error::TableExists(store.path("")));
        }
        store.check_writable().await?;
        let manifest = Manifest::unborn(definition);
        let pending = Vec::from_iter(rows.is_some().then(|| layout::pending(manifest.table)));
        let table = Self::new(Shared::new(store.clone(), false, manifest, None));
        let mut transaction = Transaction::on(&table, table.shared.head());
        let knows_its_uploads = matches!(rows, None | Some(NewRows::Here(_)));
        let created = async {
            if let Some(name) = pending.first() {
                store.put(name, Vec::new()).await?;
            }
            write_once(&mut transaction, Operation::Create, Removal::default(), rows).await
        };
        let created = created.await;
        // The marker stays for as long as uploads may, so that a vacuum knows them as ours.
        let is_settled = created.is_ok() || knows_its_uploads && !matches!(created, Err(Error::CommitUnknown { .. }));
        if transaction.discard().await && is_settled {
            let _ = store.remove(pending).await;
        }
        let changed = created.inspect_err(|_| store.remove_empty_directories())?;
        Ok((table, changed.added))
    }

    /// Adds rows in one commit, and returns how many. Fails on a primary key that the table has.
    pub async fn append(&self, rows: impl Stream<Item = Result<RecordBatch>> + Send) -> Result<u64> {
        self.load(Operation::Append, NewRows::Here(rows.boxed())).await
    }

    /// Adds rows in place of any with the same primary keys, and returns how many were given. Of
    /// several with one key, the last stays.
    pub async fn upsert(&self, rows: impl Stream<Item = Result<RecordBatch>> + Send) -> Result<u64> {
        self.load(Operation::Upsert, NewRows::Here(rows.boxed())).await
    }

    /// Replaces every row with these, and returns how many they are.
    pub async fn overwrite(&self, rows: impl Stream<Item = Result<RecordBatch>> + Send) -> Result<u64> {
        self.load(Operation::Overwrite, NewRows::Here(rows.boxed())).await
    }

    /// An append, an upsert or an overwrite. Returns how many rows were given.
    pub(crate) async fn load(&self, operation: Operation, rows: NewRows<'_>) -> Result<u64> {
        let (same_keys, everything) = (operation == Operation::Upsert, operation == Operation::Overwrite);
        Ok(self.write(operation, Removal { same_keys, everything, rows: Vec::new() }, Some(rows)).await?.added)
    }

    /// Deletes every row, and returns how many there were.
    pub async fn truncate(&self) -> Result<u64> {
        let removal = Removal { everything: true, ..Removal::default() };
        Ok(self.write(Operation::Truncate, removal, None).await?.deleted)
    }

    /// Deletes the rows that `search` selects, and returns how many.
    pub async fn delete(&self, search: &Search) -> Result<u64> {
        if search.condition.has_knn() {
            return Err(Error::invalid(
                "a vector search selects every row that has a vector: to delete the nearest, pass top_k's rows to change",
            ));
        }
        let select = |snapshot: Snapshot| async move {
            Ok(Change::default().deleting(snapshot.matches(search).await?.into_iter().map(|hit| hit.address)))
        };
        Ok(self.change(Operation::Delete, select).await?.deleted)
    }

    /// Reads and changes the table in one atomic step. The history calls it `operation`.
    ///
    /// `plan` looks at a snapshot and says what to change. If another writer changes the rows before
    /// this commits, `plan` runs again on a newer snapshot, so the outcome is that of some serial order.
    pub async fn change<Plan>(&self, operation: Operation, mut plan: impl FnMut(Snapshot) -> Plan) -> Result<Changed>
    where
        Plan: Future<Output = Result<Change>>,
    {
        let mut transaction = Transaction::begin(self).await?;
        let mut runs = 0;
        loop {
            runs += 1;
            let read = transaction.base();
            let planned = plan(self.snapshot_of(read.state.clone())).await;
            let run = async { planned?.prepare(&transaction, operation, runs).await?.commit(&mut transaction).await };
            let run = run.boxed().await;
            if let Some(changed) = transaction.settle(run, &read).await? {
                return Ok(self.after_write(changed).await);
            }
        }
    }

    /// A write that does not look at the table's rows.
    async fn write(&self, operation: Operation, removal: Removal, rows: Option<NewRows<'_>>) -> Result<Changed> {
        let mut transaction = Transaction::begin(self).await?;
        let changed = write_once(&mut transaction, operation, removal, rows).await;
        Ok(self.after_write(transaction.finish(changed).await?).await)
    }

    async fn after_write(&self, changed: Changed) -> Changed {
        if self.auto_compact && changed.added > 0 {
            // The write is committed whatever happens here, and the next one tries again.
            let _ = self.compact_small_files().boxed().await;
        }
        changed
    }
}

/// Boxed, so that callers' futures stay small and their types shallow.
fn write_once<'a>(
    transaction: &'a mut Transaction,
    operation: Operation,
    removal: Removal,
    rows: Option<NewRows<'a>>,
) -> futures::future::BoxFuture<'a, Result<Changed>> {
    Box::pin(async move {
        let read = transaction.base();
        let write = async {
            Write::prepare(transaction, operation, Tolerates::Anything, removal, rows).await?.commit(transaction).await
        };
        match write.await {
            Err(Error::Missing { file }) if transaction.is_fenced_since(&read).await? => Err(Error::Conflict(format!(
                "a VACUUM removed {file} before this write could commit it; nothing was changed, so write again"
            ))),
            changed => Ok(changed?.unwrap_or_default()),
        }
    })
}
