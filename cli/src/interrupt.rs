//! Ctrl-C: the first cancels the running statement, and any other ends the process.

use std::sync::Arc;
use std::sync::Mutex;

use tokio::sync::oneshot;

/// The status of a process that SIGINT ended.
pub const EXIT_STATUS: u8 = 130;

/// Holds the means to cancel the running statement, if there is one.
#[derive(Clone, Default)]
pub struct Interrupts(Arc<Mutex<Option<oneshot::Sender<()>>>>);

impl Interrupts {
    /// Takes over the signal for the life of the process.
    pub fn listen() -> Self {
        let interrupts = Self::default();
        let listener = interrupts.clone();
        tokio::spawn(async move {
            while tokio::signal::ctrl_c().await.is_ok() {
                if listener.replace(None).is_none_or(|cancel| cancel.send(()).is_err()) {
                    std::process::exit(EXIT_STATUS.into());
                }
            }
        });
        interrupts
    }

    /// Runs `work`, or drops it and gives `None` on Ctrl-C.
    pub async fn cancellable<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (cancel, cancelled) = oneshot::channel();
        self.replace(Some(cancel));
        tokio::select! {
            biased;
            result = work => Some(result),
            _ = cancelled => None,
        }
    }

    fn replace(&self, cancel: Option<oneshot::Sender<()>>) -> Option<oneshot::Sender<()>> {
        std::mem::replace(&mut *self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()), cancel)
    }
}
