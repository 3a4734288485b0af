//! All IO: range reads, caches, uploads and commits.
//!
//! A [`Store`] is one table's directory, on a local disk or in an object store. Local files are
//! mapped, and synced when written. Remote ones are read in planned batches through a [`Cache`].

mod cache;
#[cfg(feature = "cloud")]
mod cloud;
mod disk_cache;
mod fetch;
mod local;
mod local_log;
mod location;
mod log;
mod object;
mod remote;
mod remote_log;
mod secrets;
mod turn;
mod upload;
mod view;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

pub use cache::Cache;
#[cfg(test)]
pub(crate) use local::SYNCED;
pub use location::Location;
pub(crate) use log::{Latest, Placed, Stamp, Stored};
pub(crate) use object::{Object, Slot};
pub(crate) use turn::Turn;
pub(crate) use upload::Upload;
pub(crate) use view::{Blocks, View};

use crate::{Error, Result};
use local::Local;
use remote::Remote;

/// A directory of files, named by paths relative to it. The empty name is the location itself.
#[derive(Clone)]
pub(crate) enum Store {
    Local(Arc<Local>),
    Remote(Arc<Remote>),
}

/// A file found by listing.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) modified: SystemTime,
    /// Differs between two files that have had this name.
    pub(crate) tag: String,
}

impl Store {
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    /// The full path or URL of `name`.
    pub(crate) fn path(&self, name: &str) -> String {
        match self {
            Self::Local(local) => local.path(name).display().to_string(),
            Self::Remote(remote) => remote.url(name),
        }
    }

    /// The same directory, read past every cache.
    pub(crate) fn uncached(&self) -> Self {
        match self {
            Self::Local(_) => self.clone(),
            Self::Remote(remote) => Self::Remote(Arc::new(remote.with_cache(Cache::new(0)))),
        }
    }

    /// Fails if commits here would not be atomic.
    pub(crate) async fn check_writable(&self) -> Result<()> {
        match self {
            Self::Local(_) => Ok(()),
            Self::Remote(remote) => remote.check_create_if_absent().await,
        }
    }

    /// The location itself, if it is a file.
    pub(crate) async fn as_file(&self) -> Result<Option<Listed>> {
        match self {
            Self::Local(local) => local.as_file(),
            Self::Remote(remote) => remote.as_file().await,
        }
    }

    /// Reads part of a file of `size` bytes, unchecked and uncached.
    pub(crate) async fn read_range(&self, name: &str, size: u64, range: Range<u64>) -> Result<Bytes> {
        match self {
            Self::Local(local) => {
                Ok(local::map(&local.path(name), size)?.0.slice(range.start as usize..range.end as usize))
            }
            Self::Remote(remote) => remote.get_range(name, size, range).await,
        }
    }

    /// Writes a new file, durably.
    pub(crate) async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let mut upload = self.upload(name)?;
        blocking(move || upload.append(&bytes).map(|()| upload.finish())).await?.await
    }

    /// The files in a subdirectory, in no order.
    pub(crate) async fn list(&self, directory: &'static str) -> Result<Vec<Listed>> {
        match self.clone() {
            Self::Local(local) => blocking(move || local.list(directory)).await,
            Self::Remote(remote) => remote.list(directory, None).await,
        }
    }

    /// Every object beneath a location in an object store, at any depth and in no order.
    #[cfg(feature = "import")]
    pub(crate) async fn list_all_remote(&self) -> Result<Vec<Listed>> {
        match self {
            Self::Local(_) => Ok(Vec::new()),
            Self::Remote(remote) => remote.list_all().await,
        }
    }

    /// Removes files; one that is not there is no error. Local files go in order, up to the first failure.
    pub(crate) async fn remove(&self, names: Vec<String>) -> Result<()> {
        match self.clone() {
            _ if names.is_empty() => Ok(()),
            Self::Local(local) => blocking(move || names.iter().try_for_each(|name| local.remove(name))).await,
            Self::Remote(remote) => remote.remove(&names).await,
        }
    }

    /// Like [`Self::remove`], for a destructor: does not wait for a store, and reports nothing.
    pub(crate) fn abandon(&self, names: Vec<String>) {
        match (self.clone(), tokio::runtime::Handle::try_current()) {
            _ if names.is_empty() => {}
            (Self::Local(local), _) => names.iter().for_each(|name| drop(local.remove(name))),
            (Self::Remote(remote), Ok(runtime)) => drop(runtime.spawn(async move { remote.remove(&names).await })),
            (Self::Remote(_), Err(_)) => {}
        }
    }

    /// Removes the empty directories that a failed creation left.
    pub(crate) fn remove_empty_directories(&self) {
        if let Self::Local(local) = self {
            local.remove_empty_directories();
        }
    }
}

/// Runs `work` where it may block: off the runtime's workers, or right here if there is no runtime.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(work).await.map_err(task_failed)?,
        Err(_) => work(),
    }
}

fn task_failed(error: tokio::task::JoinError) -> Error {
    match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(cancelled) => Error::External(cancelled.into()),
    }
}

/// Waits a random time up to `limit`.
pub(crate) async fn back_off(limit: Duration) -> Result<()> {
    pause(limit.mul_f64(fastrand::f64())).await
}

/// Needs no timer in the caller's runtime.
async fn pause(wait: Duration) -> Result<()> {
    blocking(move || {
        std::thread::sleep(wait);
        Ok(())
    })
    .await
}
