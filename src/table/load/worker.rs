//! Runs a long job off the async runtime, and stops it when its caller goes away.

use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::{Error, Result};

/// A job's link to the task that awaits it.
pub(in crate::table) struct Worker {
    runtime: Handle,
    /// Closes when the caller drops its future.
    caller: watch::Receiver<()>,
}

impl Worker {
    /// Starts `job` on one of the runtime's blocking threads, and returns the future of its result.
    pub(in crate::table) fn spawn<T: Send + 'static>(
        job: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<impl Future<Output = Result<T>>> {
        let runtime = Handle::try_current().map_err(|_| Error::invalid("writing to a table needs a Tokio runtime"))?;
        let (waiting, caller) = watch::channel(());
        let worker = Self { runtime: runtime.clone(), caller };
        let running = runtime.spawn_blocking(move || job(&worker));
        Ok(async move {
            let _waiting = waiting;
            match running.await {
                Ok(result) => result,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => Err(Self::stopped()),
            }
        })
    }

    /// Blocks until `work` is done, or fails as soon as the caller is gone.
    pub(in crate::table) fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut caller = self.caller.clone();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = caller.changed() => Err(Self::stopped()),
                result = work => result,
            }
        })
    }

    /// Fails if the caller is gone.
    pub(super) fn check(&self) -> Result<()> {
        self.caller.has_changed().map(drop).map_err(|_| Self::stopped())
    }

    pub(in crate::table) fn stopped() -> Error {
        Error::invalid("the write was cancelled")
    }
}
