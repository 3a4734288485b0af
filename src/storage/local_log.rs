//! Manifests on a local disk.
//!
//! A vacuum removes manifests lowest first. So while a manifest known to be genuine is still there,
//! the numbers above it run unbroken up to the newest, and can be probed without listing.
//!
//! Only another program can leave a gap, at which probes stop short. A writer must not commit into one, so it
//! lists the manifests unless their directory is just as the last commit left it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;

use super::local::{FileState, Local, create, create_parents, failed, if_present, inode, sync, sync_name};
use super::log::{Hint, Identity, Latest, Placed, Stamp, Stored};
use crate::manifest::layout::{self, Name};
use crate::{Error, Result};

/// Enough of a hint to hold its tag.
const HINT_HEAD: u64 = 64;

pub(super) struct LocalStamp {
    /// Held open so that no later file gets its inode number.
    _file: File,
    state: FileState,
    path: PathBuf,
    next: PathBuf,
}

impl LocalStamp {
    pub(super) fn identity(&self) -> (u64, u64) {
        self.state.identity
    }

    fn is_intact(&self) -> Result<bool> {
        Ok(FileState::at(&self.path)? == Some(self.state))
    }
}

impl Stamp {
    pub(super) fn file(&self) -> Option<&LocalStamp> {
        match &self.identity {
            Identity::File(file) => Some(file),
            Identity::Tag(_) => None,
        }
    }
}

impl Local {
    pub(super) fn latest(&self, known: Option<&Stamp>) -> Result<Latest> {
        if let Some(known) = known
            && let Some(found) = self.latest_from(known)?
        {
            return Ok(found);
        }
        // Goes round only while others commit, and they leave good hints.
        loop {
            if let Some(hinted) = self.hinted()?
                && let Some(found) = self.latest_from(&hinted.stamp)?
            {
                return Ok(if let Latest::Known = found { Latest::Other(hinted) } else { found });
            }
            if let Some(found) = self.latest_listed()? {
                return Ok(found);
            }
        }
    }

    /// [`Self::latest`], even if it lies beyond a gap.
    pub(super) fn latest_to_follow(&self, known: Option<&Stamp>) -> Result<Latest> {
        loop {
            let found = self.latest(known)?;
            let stamp = match &found {
                Latest::Known => known,
                Latest::Other(stored) => Some(&stored.stamp),
                Latest::Absent => None,
            };
            if !stamp.map_or(Ok(false), |stamp| self.is_before_gap(stamp.version))? {
                return Ok(found);
            }
            if let Some(found) = self.latest_listed()? {
                return Ok(found);
            }
        }
    }

    /// `None` if another writer committed meanwhile.
    fn latest_listed(&self) -> Result<Option<Latest>> {
        let Some(version) = self.highest_listed()? else { return Ok(Some(Latest::Absent)) };
        let stored = self.read_version(version)?;
        // Since the listing, a vacuum may have freed the number and a stray taken it. A stray is never highest.
        if self.highest_listed()? != Some(version) {
            return Ok(None);
        }
        let missing = || Error::Missing { file: self.manifest_path(version).display().to_string() };
        Ok(Some(Latest::Other(stored.ok_or_else(missing)?)))
    }

    /// Whether `version` has no successor, and yet is not the highest.
    fn is_before_gap(&self, version: u64) -> Result<bool> {
        let next = self.manifest_path(version.saturating_add(1));
        Ok(!self.is_last_change(version)
            && FileState::at(&next)?.is_none()
            && self.highest_listed()? > Some(version)
            && FileState::at(&next)?.is_none())
    }

    /// Whether no name has come or gone among the manifests since `version` was committed. Removing its draft was the
    /// last change to its inode. In a copy of the table such times say nothing, and the hint names another directory.
    fn is_last_change(&self, version: u64) -> bool {
        let Some((directory, changed_at)) = inode(&self.path(layout::VERSIONS)) else { return false };
        let mut head = Vec::with_capacity(HINT_HEAD as usize);
        inode(&self.manifest_path(version)).is_some_and(|(_, committed_at)| changed_at <= committed_at)
            && File::open(self.path(layout::HINT)).and_then(|hint| hint.take(HINT_HEAD).read_to_end(&mut head)).is_ok()
            && Hint::decode(&head).is_some_and(|hint| hint.tag.parse() == Ok(directory))
    }

    /// Probes upward from a genuine manifest. `None` if that is gone, which makes the probes worthless.
    fn latest_from(&self, anchor: &Stamp) -> Result<Option<Latest>> {
        let Some(file) = anchor.file() else { return Ok(None) };
        if FileState::at(&file.next)?.is_none() {
            return Ok(file.is_intact()?.then_some(Latest::Known));
        }
        let exists = |version| FileState::at(&self.manifest_path(version)).map(|state| state.is_some());
        let (mut present, mut step) = (anchor.version + 1, 1);
        while exists(present + step)? {
            (present, step) = (present + step, step * 2);
        }
        while step > 1 {
            step /= 2;
            present += if exists(present + step)? { step } else { 0 };
        }
        let stored = self.read_version(present)?;
        Ok(if file.is_intact()? { stored.map(Latest::Other) } else { None })
    }

    /// The manifest that the hint names, if it is still the one that the hint was written for.
    fn hinted(&self) -> Result<Option<Stored>> {
        let bytes = fs::read(self.path(layout::HINT)).unwrap_or_default();
        let Some(hint) = Hint::decode(&bytes) else { return Ok(None) };
        Ok(self.read_version(hint.version)?.filter(|stored| stored.bytes == hint.manifest))
    }

    fn write_hint(&self, version: u64, manifest: &[u8]) {
        let tag = inode(&self.path(layout::VERSIONS)).map(|(directory, _)| directory.to_string()).unwrap_or_default();
        // A lost or torn hint only costs the next reader a listing.
        let _ = self.overwrite(layout::HINT, &Hint { version, tag: &tag, manifest }.encode());
    }

    fn highest_listed(&self) -> Result<Option<u64>> {
        Ok(self.names(layout::VERSIONS)?.iter().filter_map(|name| Name::version(name)).max())
    }

    fn manifest_path(&self, version: u64) -> PathBuf {
        self.path(&layout::manifest(version))
    }

    pub(super) fn read_version(&self, version: u64) -> Result<Option<Stored>> {
        let path = self.manifest_path(version);
        let Some(mut file) = if_present(&path, File::open(&path))? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|error| failed(&path, &error))?;
        Ok(Some(Stored { stamp: self.stamp(version, file)?, bytes: bytes.into() }))
    }

    fn stamp(&self, version: u64, file: File) -> Result<Stamp> {
        let (path, next) = (self.manifest_path(version), self.manifest_path(version.saturating_add(1)));
        let state = FileState::of(&file.metadata().map_err(|error| failed(&path, &error))?);
        Ok(Stamp { version, identity: Identity::File(LocalStamp { _file: file, state, path, next }) })
    }

    /// Syncs the manifest under the name `draft`, links it to its number, and syncs that name.
    pub(super) fn place(&self, base: Option<(u64, u64)>, version: u64, draft: &str, bytes: &[u8]) -> Result<Placed> {
        let (draft, path) = (self.path(draft), self.manifest_path(version));
        if base.is_some() && self.is_before_gap(version - 1)? {
            return Ok(Placed::Unsure(None));
        }
        let mut file = create(&draft)?;
        let written = file.write_all(bytes).and_then(|()| sync(&file, &draft));
        let linked = written.and_then(|()| create_parents(&path)).and_then(|()| fs::hard_link(&draft, &path));
        // If this fails, a vacuum removes the draft.
        let _ = fs::remove_file(&draft);
        match linked {
            Ok(()) => {}
            // The draft is not found if a vacuum has removed it.
            Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => {
                return Ok(Placed::Unsure(None));
            }
            Err(error) => return Err(failed(&path, &error)),
        }
        let confirm = || {
            sync_name(&path).map_err(|error| failed(&path, &error))?;
            let base_is_there =
                base.is_some() && FileState::at(&self.manifest_path(version - 1))?.map(|state| state.identity) == base;
            // A successor may be older than this manifest, if one before it was lost in a copy.
            let has_successor = FileState::at(&self.manifest_path(version + 1))?.is_some();
            if has_successor || (!base_is_there && self.highest_listed()? > Some(version)) {
                return Ok(Placed::Unsure(None));
            }
            if !base_is_there && base.is_some() {
                return Ok(Placed::Orphaned);
            }
            self.write_hint(version, bytes);
            self.stamp(version, file).map(Placed::Next)
        };
        confirm().map_err(|error| Error::CommitUnknown { version, detail: error.to_string() })
    }
}
