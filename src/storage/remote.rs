//! Single requests to an object store.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::{Path, PathPart};
use object_store::{Error as StoreError, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::{OnceCell, Semaphore};
use url::Url;

use super::local::wrong_size;
use super::secrets::Secrets;
use super::{Cache, Listed};
use crate::manifest::layout;
use crate::{Error, Result};

/// Enough for one cold vector query in one round, and well below the usual limit on open sockets.
const MAX_REQUESTS: usize = 256;

/// How often a reply that breaks off or comes short is asked for. The client retries other failures itself.
const BODY_ATTEMPTS: usize = 4;

/// A table's prefix in an object store.
pub(crate) struct Remote {
    pub(super) store: Arc<dyn ObjectStore>,
    url: String,
    root: Path,
    pub(super) cache: Cache,
    secrets: Secrets,
    pub(super) requests: Semaphore,
    creates_if_absent: OnceCell<()>,
    /// As of the last listing of the manifests.
    pub(super) turn_is_claimed: AtomicBool,
}

impl Remote {
    pub(super) fn new(store: Arc<dyn ObjectStore>, url: &Url, root: Path, cache: Cache, secrets: Secrets) -> Self {
        let url = url.as_str().trim_end_matches('/').to_owned();
        let (requests, creates_if_absent) = (Semaphore::new(MAX_REQUESTS), OnceCell::new());
        Self { store, url, root, cache, secrets, requests, creates_if_absent, turn_is_claimed: false.into() }
    }

    pub(super) fn with_cache(&self, cache: Cache) -> Self {
        Self {
            store: self.store.clone(),
            url: self.url.clone(),
            root: self.root.clone(),
            cache,
            secrets: self.secrets.clone(),
            requests: Semaphore::new(MAX_REQUESTS),
            creates_if_absent: self.creates_if_absent.clone(),
            turn_is_claimed: false.into(),
        }
    }

    pub(super) fn url(&self, name: &str) -> String {
        if name.is_empty() { self.url.clone() } else { format!("{}/{name}", self.url) }
    }

    pub(super) fn key(&self, name: &str) -> Path {
        // A name from a listing is a key already, and must not be escaped again.
        let parts = name.split_terminator('/').map(|part| PathPart::parse(part).unwrap_or_else(|_| part.into()));
        parts.fold(self.root.clone(), Path::join)
    }

    pub(super) fn failed(&self, name: &str, error: &StoreError) -> Error {
        Error::Storage { file: self.url(name), detail: self.secrets.scrub(&error.to_string()) }
    }

    /// A whole object and its tag, or `None` if it is not there.
    pub(super) async fn get(&self, name: &str) -> Result<Option<(Bytes, String)>> {
        Ok(self.download(name, None).await?.map(|(bytes, meta)| (bytes, tag(&meta))))
    }

    /// Part of an object that should have `size` bytes.
    pub(super) async fn get_range(&self, name: &str, size: u64, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let found = match self.download(name, Some(range)).await {
            Ok(Some((bytes, meta))) if meta.size == size => return Ok(bytes),
            Ok(Some((_, meta))) => meta.size,
            Ok(None) => return Err(Error::Missing { file: self.url(name) }),
            // Stores refuse a range that starts past the end, each in its own words.
            Err(error) => {
                self.store.head(&self.key(name)).await.ok().filter(|meta| meta.size != size).ok_or(error)?.size
            }
        };
        Err(wrong_size(found, size).in_file(self.url(name)))
    }

    async fn download(&self, name: &str, range: Option<Range<u64>>) -> Result<Option<(Bytes, ObjectMeta)>> {
        let key = self.key(name);
        let mut failure = None;
        for _ in 0..BODY_ATTEMPTS {
            let reply = match self.store.get_opts(&key, GetOptions::new().with_range(range.clone())).await {
                Ok(reply) => reply,
                Err(StoreError::NotFound { .. }) => return Ok(None),
                Err(error) => return Err(self.failed(name, &error)),
            };
            let meta = reply.meta.clone();
            let expected =
                range.as_ref().map_or(meta.size, |range| range.end.min(meta.size).saturating_sub(range.start));
            match reply.bytes().await {
                Ok(bytes) if bytes.len() as u64 == expected => return Ok(Some((bytes, meta))),
                other => failure = other.err(),
            }
        }
        Err(match failure {
            Some(error) => self.failed(name, &error),
            None => Error::Storage { file: self.url(name), detail: "the store's replies keep coming short".into() },
        })
    }

    /// Returns the new object's tag, which is empty if the store gives none.
    pub(super) async fn put(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<String, StoreError> {
        let reply = self.store.put_opts(&self.key(name), bytes.into(), mode.into()).await?;
        Ok(reply.e_tag.unwrap_or_default().trim_matches('"').to_owned())
    }

    pub(super) async fn as_file(&self) -> Result<Option<Listed>> {
        if self.root.is_root() {
            return Ok(None);
        }
        match self.store.head(&self.root).await {
            // Consoles mark folders with empty objects.
            Ok(meta) => Ok((meta.size > 0).then(|| listed(String::new(), &meta))),
            Err(StoreError::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("", &error)),
        }
    }

    /// The objects directly in a subdirectory whose names sort `after` the one given.
    pub(super) async fn list(&self, directory: &str, after: Option<&str>) -> Result<Vec<Listed>> {
        let prefix = self.key(directory);
        let objects = match after {
            Some(after) => self.store.list_with_offset(Some(&prefix), &self.key(after)),
            None => self.store.list(Some(&prefix)),
        };
        let objects: Vec<_> = objects.try_collect().await.map_err(|error| self.failed(directory, &error))?;
        let children = objects.iter().filter(|meta| meta.location.parent().as_ref() == Some(&prefix));
        Ok(children
            .filter_map(|meta| Some(listed(format!("{directory}/{}", meta.location.filename()?), meta)))
            .collect())
    }

    #[cfg(feature = "import")]
    pub(super) async fn list_all(&self) -> Result<Vec<Listed>> {
        let objects: Vec<_> =
            self.store.list(Some(&self.root)).try_collect().await.map_err(|error| self.failed("", &error))?;
        let beneath = |meta: &ObjectMeta| {
            let name = meta.location.as_ref().strip_prefix(self.root.as_ref())?.trim_start_matches('/');
            Some(listed(name.to_owned(), meta))
        };
        Ok(objects.iter().filter_map(beneath).collect())
    }

    pub(super) async fn remove(&self, names: &[String]) -> Result<()> {
        let keys: Vec<_> = names.iter().map(|name| Ok(self.key(name))).collect();
        let mut replies = self.store.delete_stream(futures::stream::iter(keys).boxed());
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(_) | Err(StoreError::NotFound { .. }) => {}
                Err(error) => return Err(self.failed("", &error)),
            }
        }
        Ok(())
    }

    /// Some stores accept the condition and ignore it, which would lose commits silently. So this
    /// tries it, once for each handle.
    pub(super) async fn check_create_if_absent(&self) -> Result<()> {
        let probe = || async {
            for _ in 0..2 {
                match self.put(layout::PROBE, Bytes::from_static(b"probe"), PutMode::Create).await {
                    Ok(_) => {}
                    Err(error) if is_taken(&error) => return Ok(()),
                    Err(StoreError::NotImplemented { .. } | StoreError::NotSupported { .. }) => break,
                    Err(error) => return Err(self.failed(layout::PROBE, &error)),
                }
            }
            Err(Error::invalid(format_args!(
                "cannot write to {}: its store cannot create an object only if it is absent, which commits rely on",
                self.url
            )))
        };
        self.creates_if_absent.get_or_try_init(probe).await.copied()
    }
}

/// Whether a conditional put failed on its condition. Azure says so in the second way.
pub(super) fn is_taken(error: &StoreError) -> bool {
    matches!(error, StoreError::AlreadyExists { .. } | StoreError::Precondition { .. })
}

fn tag(meta: &ObjectMeta) -> String {
    match &meta.e_tag {
        Some(tag) => tag.trim_matches('"').to_owned(),
        None => format!("{} {}", meta.size, meta.last_modified),
    }
}

fn listed(name: String, meta: &ObjectMeta) -> Listed {
    Listed { name, size: meta.size, modified: meta.last_modified.into(), tag: tag(meta) }
}
