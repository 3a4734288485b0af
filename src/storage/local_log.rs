//! Manifests on a local disk.
//!
//! A vacuum removes manifests lowest first. So while a manifest known to be genuine is still there,
//! the numbers above it run unbroken up to the newest, and can be probed without listing.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;

use super::local::{FileState, Local, create, failed, if_present, sync, sync_name};
use super::log::{Hint, Identity, Latest, Placed, Stamp, Stored};
use crate::manifest::layout::{self, Name};
use crate::{Error, Result};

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
            let Some(version) = self.highest_listed()? else { return Ok(Latest::Absent) };
            let stored = self.read_version(version)?;
            // Since the listing, a vacuum may have freed the number and a stray taken it. A stray is never highest.
            if self.highest_listed()? == Some(version) {
                let missing = || Error::Missing { file: self.manifest_path(version).display().to_string() };
                return stored.map(Latest::Other).ok_or_else(missing);
            }
        }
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
        let hint = Hint { version, tag: "", manifest }.encode();
        // Some file systems flush a file that is emptied and written again, so this is cut afterwards.
        let file = File::options().write(true).create(true).truncate(false).open(self.path(layout::HINT));
        // A lost or torn hint only costs the next reader a listing.
        let _ = file.and_then(|mut file| file.write_all(&hint).and_then(|()| file.set_len(hint.len() as u64)));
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
        let mut file = create(&draft)?;
        let linked =
            file.write_all(bytes).and_then(|()| sync(&file, &draft)).and_then(|()| fs::hard_link(&draft, &path));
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
