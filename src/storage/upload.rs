//! Writing one new file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::executor::block_on;
use futures::future::{Either, ready};
use futures::{SinkExt, StreamExt, TryStreamExt};
use object_store::{ObjectStoreExt, PutMode};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::fetch::{RemoteObject, SMALL_OBJECT};
use super::local::{create, failed, if_present, sync, sync_name};
use super::remote::Remote;
use super::{Store, task_failed};
use crate::manifest::layout;
use crate::{Error, Result};

/// Above every store's least part size, and 10,000 of them hold any file.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 6;

/// Writes one new object from a blocking thread: straight to disk, or in parts to a store.
/// Dropping it unfinished removes what was written.
pub(crate) struct Upload(Sink);

enum Sink {
    Local(LocalUpload),
    Remote(RemoteUpload),
}

impl Store {
    pub(crate) fn upload(&self, name: &str) -> Result<Upload> {
        Ok(Upload(match self {
            Self::Local(local) => {
                let unfinished = local.path(&format!("{name}{}", layout::UNFINISHED));
                let file = BufWriter::with_capacity(256 << 10, create(&unfinished)?);
                Sink::Local(LocalUpload { file, unfinished: Some(unfinished), path: local.path(name) })
            }
            Self::Remote(remote) => Sink::Remote(RemoteUpload {
                runtime: Handle::try_current().map_err(|_| Error::invalid("an object store needs a Tokio runtime"))?,
                remote: remote.clone(),
                name: name.into(),
                buffer: Vec::new(),
                parts: None,
            }),
        }))
    }
}

impl Upload {
    /// Blocks while the disk or the store is behind.
    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.0 {
            Sink::Local(upload) => upload.file.write_all(bytes).map_err(|error| failed(&upload.path, &error)),
            Sink::Remote(upload) => upload.append(bytes),
        }
    }

    /// Blocks while a local file is synced. The object is durable under its name once the future is done too.
    pub(crate) fn finish(self) -> impl Future<Output = Result<()>> {
        match self.0 {
            Sink::Local(upload) => Either::Left(ready(upload.finish())),
            Sink::Remote(upload) => Either::Right(upload.finish()),
        }
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Has another name until it is whole, so that other Parquet readers never meet half a file.
struct LocalUpload {
    file: BufWriter<File>,
    unfinished: Option<PathBuf>,
    path: PathBuf,
}

impl LocalUpload {
    fn finish(mut self) -> Result<()> {
        self.file
            .flush()
            .and_then(|()| sync(self.file.get_ref(), &self.path))
            .map_err(|error| failed(&self.path, &error))?;
        if let Some(unfinished) = &self.unfinished {
            let renamed = if_present(&self.path, fs::rename(unfinished, &self.path))?;
            renamed.ok_or_else(|| Error::Missing { file: unfinished.display().to_string() })?;
        }
        self.unfinished = None;
        sync_name(&self.path).map_err(|error| failed(&self.path, &error))
    }
}

impl Drop for LocalUpload {
    fn drop(&mut self) {
        // If this fails, a vacuum removes the file.
        let _ = self.unfinished.take().map(fs::remove_file);
    }
}

struct RemoteUpload {
    runtime: Handle,
    remote: Arc<Remote>,
    name: String,
    buffer: Vec<u8>,
    /// Started when the first part is full.
    parts: Option<Parts>,
}

struct Parts {
    sender: mpsc::Sender<Part>,
    /// `None` once its failure has been reported.
    task: Option<JoinHandle<Result<()>>>,
}

struct Part {
    bytes: Bytes,
    is_last: bool,
}

impl RemoteUpload {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.buffer.len() == PART_BYTES {
                self.send_part()?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(PART_BYTES - self.buffer.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        let parts = self.parts.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::channel(0);
            Parts {
                sender,
                task: Some(self.runtime.spawn(put_parts(self.remote.clone(), self.name.clone(), receiver))),
            }
        });
        let bytes = std::mem::replace(&mut self.buffer, Vec::with_capacity(PART_BYTES)).into();
        block_on(parts.send(Part { bytes, is_last: false }))
    }

    async fn finish(mut self) -> Result<()> {
        let bytes = Bytes::from(self.buffer.into_boxed_slice());
        if let Some(parts) = &mut self.parts {
            return parts.send(Part { bytes, is_last: true }).await;
        }
        let put = self.remote.put(&self.name, bytes.clone(), PutMode::Overwrite).await;
        put.map_err(|error| self.remote.failed(&self.name, &error))?;
        let size = bytes.len() as u64;
        if size <= SMALL_OBJECT {
            // The commit is about to read it back.
            let object = RemoteObject::new(self.remote, self.name, size, 0);
            object.cache().keep_bytes(object.span(0..size), bytes);
        }
        Ok(())
    }
}

impl Parts {
    /// Waits for room, and after the last part for the whole upload.
    async fn send(&mut self, part: Part) -> Result<()> {
        let is_last = part.is_last;
        if self.sender.send(part).await.is_ok() && !is_last {
            return Ok(());
        }
        self.sender.close_channel();
        let task = self.task.take().ok_or_else(|| Error::invalid("the upload has failed already"))?;
        task.await.map_err(task_failed)?
    }
}

/// Completes the upload if its last part arrives, and otherwise aborts it.
async fn put_parts(remote: Arc<Remote>, name: String, parts: mpsc::Receiver<Part>) -> Result<()> {
    let failed = |error| remote.failed(&name, &error);
    let mut upload = remote.store.put_multipart(&remote.key(&name)).await.map_err(failed)?;
    let mut is_whole = false;
    let requests = parts.map(|part| {
        is_whole = part.is_last;
        upload.put_part(part.bytes.into())
    });
    let mut result = requests.buffer_unordered(PARTS_IN_FLIGHT).try_collect::<()>().await;
    if result.is_ok() && is_whole {
        result = upload.complete().await.map(drop);
    }
    if result.is_err() || !is_whole {
        // If this fails too, the bucket's rule for unfinished uploads removes the parts.
        let _ = upload.abort().await;
    }
    result.map_err(failed)
}
