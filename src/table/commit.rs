//! The one path by which a table gets a new version.
//!
//! A writer uploads its files, and then tries to create the manifest after the newest. If another
//! writer gets there first, it fits its change to the new version and tries again. One that
//! keeps losing takes a [`Turn`], during which the others wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::edit::{Analyzed, Edit, analyze, check_dimensions, deleted_rows, with_deletes};
use super::head::{Head, Purpose};
use super::snapshot::Version;
use super::terms::{TermUpdate, deleted_terms};
use super::uploads::Uploads;
use super::{Snapshot, Table};
use crate::manifest::{FileId, Manifest, Marks, layout, unique_id};
use crate::storage::{Placed, Turn, back_off};
use crate::{Error, Result};

/// A write takes a turn once it has lost this many races, or has been losing for this long at least.
const LOSSES_BEFORE_TURN: u32 = 16;
const SLOW: Duration = Duration::from_secs(1);

/// How many races a write may lose.
const MAX_ATTEMPTS: u32 = 500;

/// A write that has been losing for this long gives up after fewer.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_SLOW_ATTEMPTS: u32 = 10;

/// How often a failing store is asked to take a manifest, and to say whose it holds.
const STORE_ATTEMPTS: u32 = 4;

/// On an object store, a base younger than this is tried without first checking that it is the newest.
const TRUST_BASE: Duration = Duration::from_secs(1);

/// One write, from its first upload to its commit or its failure. End it with [`Self::settle`] or [`Self::finish`].
pub(super) struct Transaction {
    /// Records what is written through it in `uploads`.
    table: Table,
    uploads: Arc<Uploads>,
    head: Head,
    began_at: Instant,
    checked_at: Instant,
    attempts: u32,
    first_lost_at: Option<Instant>,
    /// How long it took to lose the last race, which sets the scale for backing off.
    race_time: Duration,
    turn: Option<Turn>,
    /// The most that one turn lasts, lest a write hold up another that it waits for.
    turn_time: Option<Duration>,
    /// Saves later attempts from analyzing the same rows.
    analyzed: Analyzed,
    terms: TermUpdate,
    /// The base's term runs are damaged, so the commit makes new ones from the files.
    rebuilds_terms: bool,
}

impl Transaction {
    pub(super) async fn begin(table: &Table) -> Result<Self> {
        if table.shared.is_lone {
            return Err(Error::invalid(format_args!(
                "{} is a single superfile, which is read-only: load it into a table to change it",
                table.location()
            )));
        }
        let (head, ()) = futures::try_join!(table.newest_for(Purpose::Writing), table.store().check_writable())?;
        Ok(Self::on(table, head))
    }

    pub(super) fn on(table: &Table, head: Head) -> Self {
        let uploads = Arc::new(Uploads::new(table.store()));
        Self {
            table: Table { uploads: Some(uploads.clone()), ..table.clone() },
            uploads,
            head,
            began_at: Instant::now(),
            checked_at: Instant::now(),
            attempts: 0,
            first_lost_at: None,
            race_time: Duration::ZERO,
            turn: None,
            turn_time: None,
            analyzed: Default::default(),
            terms: TermUpdate::default(),
            rebuilds_terms: false,
        }
    }

    /// The handle to upload through.
    pub(super) fn table(&self) -> &Table {
        &self.table
    }

    /// The version that the next attempt will follow.
    pub(super) fn base(&self) -> Snapshot {
        self.table.snapshot_of(self.head.version.clone())
    }

    fn manifest(&self) -> &Manifest {
        &self.head.version.manifest
    }

    /// Moves the base up to the newest version, where that is likely to save a lost race.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        if !self.table.store().is_remote() || self.checked_at.elapsed() > TRUST_BASE {
            self.refresh().await?;
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        let is_creating = self.manifest().version == 0;
        match self.table.shared.refresh(Purpose::Writing).await? {
            Some(head) if is_creating || head.version.manifest.table == self.manifest().table => self.move_to(head),
            None if is_creating => {}
            _ => return Err(self.table_is_gone()),
        }
        Ok(())
    }

    fn move_to(&mut self, head: Head) {
        let next = &head.version.manifest;
        if (next.marks.fence, next.table) != (self.manifest().marks.fence, self.manifest().table)
            || next.definition != self.manifest().definition
        {
            self.forget_terms();
        }
        (self.head, self.checked_at) = (head, Instant::now());
    }

    fn forget_terms(&mut self) {
        (self.analyzed, self.terms) = Default::default();
    }

    /// Makes the commit ignore the term runs of its base.
    pub(super) fn rebuild_term_runs(&mut self) {
        self.rebuilds_terms = true;
    }

    fn table_is_gone(&self) -> Error {
        let location = self.table.location();
        Error::Conflict(format!("the table at {location} was removed or replaced during the write"))
    }

    /// Whether starting over is costly.
    pub(super) fn is_slow(&self) -> bool {
        self.began_at.elapsed() > SLOW
    }

    /// Call this after losing a race. Gives way for a random time, takes a turn, or gives up.
    pub(super) async fn lost(&mut self) -> Result<()> {
        self.attempts += 1;
        let losing_for = self.first_lost_at.get_or_insert_with(Instant::now).elapsed();
        if self.attempts >= if losing_for > PATIENCE { MAX_SLOW_ATTEMPTS } else { MAX_ATTEMPTS } {
            return Err(Error::Conflict(format!(
                "other writers changed {} during each of {} tries at this write, so nothing was changed; \
                 split it into smaller ones, or pause those writers",
                self.table.location(),
                self.attempts
            )));
        }
        if self.attempts == 1 {
            return Ok(());
        }
        // Where races are slow, so are turns.
        let too_long = (SLOW + 2 * LOSSES_BEFORE_TURN * self.race_time).min(PATIENCE / 2);
        if self.has_turn() || (self.attempts < LOSSES_BEFORE_TURN && losing_for < too_long) {
            back_off((self.race_time * self.attempts.min(8)).min(Duration::from_secs(2))).await?;
        } else {
            let longest = *self.turn_time.get_or_insert(2 * (self.began_at.elapsed() + SLOW));
            self.wait_for_turn().await?;
            self.turn = self.table.store().take_turn(longest).await?;
        }
        self.refresh().await
    }

    fn has_turn(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| !turn.is_over())
    }

    /// Another writer's turn does not count as time spent losing.
    async fn wait_for_turn(&mut self) -> Result<()> {
        let started = Instant::now();
        self.table.store().wait_for_turn().await?;
        self.first_lost_at = self.first_lost_at.map(|then| then + started.elapsed());
        Ok(())
    }

    async fn end_turn(&mut self) {
        if let Some(turn) = self.turn.take() {
            turn.end().await;
        }
    }

    /// Passes `error` on, unless a vacuum may have caused it by removing files of `read` or uploads
    /// begun since. Then the work is worth doing again on the new base.
    pub(super) async fn excuse(&mut self, error: Error, read: &Snapshot) -> Result<()> {
        if matches!(error, Error::CommitUnknown { .. }) {
            return Err(error);
        }
        if let Err(failure) = self.refresh().await {
            return Err(error.or_if_missing(failure));
        }
        let Marks { oldest, fence, .. } = self.manifest().marks;
        if oldest.max(fence) > read.version() { Ok(()) } else { Err(error) }
    }

    /// Whether a vacuum has taken uncommitted uploads since `read`.
    pub(super) async fn is_fenced_since(&mut self, read: &Snapshot) -> Result<bool> {
        self.refresh().await.map(|()| self.manifest().marks.fence > read.version())
    }

    /// The name of one of these uploads that may no longer be committed, because a vacuum has seen it.
    pub(super) fn fenced_off(&self, objects: impl Iterator<Item = FileId>) -> Option<String> {
        self.uploads.fenced_off(self.manifest(), objects)
    }

    /// Tries to commit. If another writer came first, returns false and moves the base up.
    pub(super) async fn commit(&mut self, edit: Edit) -> Result<bool> {
        check_dimensions(&edit.next)?;
        let base = self.base();
        let (files, ()) = {
            let (table, analyzed) = (&self.table, &mut self.analyzed);
            futures::try_join!(with_deletes(table, &edit), analyze(&edit, analyzed))?
        };
        let definition = edit.next.definition().clone();
        let term_runs = if self.rebuilds_terms {
            let without_runs = edit.next.with_files(definition.clone(), files.clone());
            let deleted = deleted_terms(&without_runs, &deleted_rows(&without_runs).await?).await?;
            self.terms.next_runs(&without_runs, &definition, &files, &deleted).await?
        } else {
            self.terms.next_runs(&base, &definition, &files, &self.analyzed.1).await?
        };
        let before = base.manifest();
        let manifest = Manifest {
            table: before.table,
            version: before.version + 1,
            commits: before.next_commits(),
            committed_at: before.next_time(),
            operation: edit.operation,
            marks: edit.marks,
            definition,
            files,
            term_runs,
        };
        if let Some(name) = self.fenced_off(manifest.objects()) {
            return Err(Error::Missing { file: self.table.store().path(&name) });
        }
        let version = Arc::new(Version::new(self.table.store(), false, manifest, &[&base.state, &edit.next.state]));

        if !self.has_turn() {
            self.wait_for_turn().await?;
        }
        let (started, objects) = (Instant::now(), self.uploads.hand_over(&version.manifest));
        let won = self.place(&version).await;
        self.race_time = started.elapsed();
        if !matches!(won, Ok(true) | Err(Error::CommitUnknown { .. })) {
            self.uploads.take_back(objects);
        }
        if let Ok(true) = won {
            self.end_turn().await;
        }
        won
    }

    async fn place(&mut self, version: &Arc<Version>) -> Result<bool> {
        let (manifest, store) = (&version.manifest, self.table.store().clone());
        let bytes = Bytes::from(manifest.encode()?);
        let unknown = |cause: Error| Error::CommitUnknown { version: manifest.version, detail: cause.to_string() };
        // Set once a request has failed that may yet take effect.
        let mut doubt = None;
        for attempt in 0..STORE_ATTEMPTS {
            let draft = layout::draft(manifest.table, FileId(unique_id()));
            match store.place(self.head.stamp.as_deref(), draft, bytes.clone()).await {
                Ok(Placed::Next(stamp)) => {
                    let head = Head { version: version.clone(), stamp: Some(Arc::new(stamp)) };
                    self.table.shared.advance(&self.head, &head);
                    self.move_to(head);
                    return Ok(true);
                }
                Ok(Placed::Orphaned) => return Err(self.table_is_gone()),
                Ok(Placed::Unsure(error)) => doubt = error.or(doubt),
                Err(error) if attempt > 0 => return Err(unknown(error)),
                Err(error) => return Err(error),
            }
            let mut winner = self.winner(manifest).await;
            for _ in 1..STORE_ATTEMPTS {
                if let Err(Error::Storage { .. }) = winner {
                    winner = self.winner(manifest).await;
                }
            }
            match winner.map_err(unknown)? {
                Some((head, _)) if manifest.version > 1 && head.version.manifest.table != manifest.table => {
                    return Err(self.table_is_gone());
                }
                Some((head, commit)) => {
                    self.move_to(head);
                    return Ok(commit == manifest.commits[0]);
                }
                None => back_off(Duration::from_millis(10 << (2 * attempt))).await.map_err(unknown)?,
            }
        }
        let file = store.path(&layout::manifest(manifest.version));
        Err(unknown(doubt.unwrap_or(Error::Storage { file, detail: "it is neither there nor can be created".into() })))
    }

    /// The newest version, and the id of the commit that has the number of `ours` in its history.
    /// `None` if that number is still free.
    async fn winner(&self, ours: &Manifest) -> Result<Option<(Head, u64)>> {
        let Some(head) = self.table.shared.refresh(Purpose::Writing).await? else { return Ok(None) };
        let newest = &head.version.manifest;
        let commit = match newest.commit_of(ours.version) {
            _ if newest.table != ours.table => newest.commits[0],
            Some(commit) => commit,
            None if newest.version < ours.version => return Ok(None),
            None => {
                // A manifest is no stray if its number was still not vacuumed after it was read.
                let found = self.table.read_manifest(ours.version).await?;
                let oldest = self.table.newest().await?.version.manifest.marks.oldest;
                let genuine = found.filter(|_| oldest <= ours.version);
                genuine.ok_or_else(|| Error::Conflict("that part of the history has been vacuumed".into()))?.commits[0]
            }
        };
        Ok(Some((head, commit)))
    }

    /// Removes the uploads that are not committed, to start over. False if it left some for a vacuum.
    pub(super) async fn discard(&mut self) -> bool {
        self.forget_terms();
        self.table.store().remove(self.uploads.take_names()).await.is_ok()
    }

    /// Cleans up after one run of work that began on `read`. A run that gave `None`, or that a vacuum
    /// spoiled, gives `None` here: it is to be run again on the new base.
    pub(super) async fn settle<T>(&mut self, run: Result<Option<T>>, read: &Snapshot) -> Result<Option<T>> {
        let run = match run {
            Err(error) => self.excuse(error, read).await.map(|()| None),
            done => done,
        };
        self.discard().await;
        match run {
            Ok(None) => self.lost().await?,
            _ => self.end_turn().await,
        }
        run
    }

    pub(super) async fn finish<T>(mut self, result: Result<T>) -> Result<T> {
        self.end_turn().await;
        self.discard().await;
        result
    }
}
