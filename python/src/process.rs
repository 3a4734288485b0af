//! Runs a call on the caller's thread, without the GIL, until it ends or a signal handler raises.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use datafusion_superfile::{Guest, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::errors::{ForkError, exception};

/// How long a call waits between looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(25);

/// What belongs to one process. Threads do not survive a fork, so a child makes its own.
pub(crate) struct Process {
    id: u32,
    /// How many forks lie between this and the first process to use superfile.
    forks: usize,
    runtime: Runtime,
    guest: OnceLock<Guest>,
    /// Changed only under the GIL, which `os.fork` holds.
    calls_running: AtomicUsize,
}

impl Process {
    pub(crate) fn current(_: Python<'_>) -> PyResult<&'static Self> {
        // Locked only under the GIL, and so never at a fork.
        static LATEST: Mutex<Option<&Process>> = Mutex::new(None);
        let (mut latest, id) = (LATEST.lock(), std::process::id());
        match *latest {
            Some(process) if process.id == id => Ok(process),
            Some(parent) if parent.calls_running.load(Relaxed) > 0 => Err(ForkError::new_err(
                "this process was forked during a superfile call, whose locks may never be released here: fork between \
                 calls, or use multiprocessing's 'spawn' start method",
            )),
            parent => {
                let (mut builder, forks) = (Builder::new_multi_thread(), parent.map_or(0, |parent| parent.forks + 1));
                if forks > 0 {
                    builder.on_thread_start(do_parallel_work_here);
                    // A build of the whole workspace, unlike the wheel, puts Tokio on parking_lot, in whose wait queues
                    // the parent's idle threads remain. libc would free their entries if a new thread fitted an old stack, or if one ended.
                    builder
                        .thread_stack_size((2 + forks) << 20)
                        .thread_keep_alive(Duration::from_secs(u32::MAX.into()));
                }
                let runtime = builder.thread_name("superfile").enable_all().build()?;
                let process = Self { id, forks, runtime, guest: OnceLock::new(), calls_running: 0.into() };
                Ok(latest.insert(Box::leak(Box::new(process))))
            }
        }
    }

    /// For what holds network connections, whose tasks were left behind in the `owner`.
    pub(crate) fn check_is(&self, owner: &Self, remedy: &str) -> PyResult<()> {
        match self.id == owner.id {
            true => Ok(()),
            false => Err(ForkError::new_err(format!("this object was made before the process was forked: {remedy}"))),
        }
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub(crate) fn guest(&self) -> &Guest {
        self.guest.get_or_init(|| Guest::new(self.runtime.handle().clone()))
    }

    /// If a signal handler raises, `work` is dropped, which stops whatever it has started.
    pub(crate) fn run<T: Send>(&self, py: Python<'_>, work: impl Future<Output = Result<T>> + Send) -> PyResult<T> {
        if self.forks > 0 {
            do_parallel_work_here();
        }
        let _call = Call::begin(self);
        let mut work = pin!(Some(work));
        while let Some(mut running) = work.as_mut().as_pin_mut() {
            match py.detach(|| self.runtime.block_on(for_a_while(running.as_mut()))) {
                Some(result) => return result.map_err(exception),
                None => py.check_signals().inspect_err(|_| {
                    // A dropped write removes its uploads, for which it needs the runtime.
                    py.detach(|| {
                        let _context = self.runtime.enter();
                        work.set(None);
                    });
                })?,
            }
        }
        unreachable!("the work is dropped only on the way out")
    }
}

struct Call<'a>(&'a Process);

impl<'a> Call<'a> {
    fn begin(process: &'a Process) -> Self {
        process.calls_running.fetch_add(1, Relaxed);
        Self(process)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.calls_running.fetch_sub(1, Relaxed);
    }
}

/// `None` if `work` is not done after [`SIGNAL_INTERVAL`]. Work that is ready at once sets no timer.
async fn for_a_while<T>(mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    let mut timer = None;
    poll_fn(|context| {
        if let Poll::Ready(output) = work.as_mut().poll(context) {
            return Poll::Ready(Some(output));
        }
        let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(SIGNAL_INTERVAL)));
        // Busy work wakes us more often than the runtime's busy threads fire timers.
        if timer.deadline().elapsed() > Duration::ZERO {
            return Poll::Ready(None);
        }
        timer.as_mut().poll(context).map(|()| None)
    })
    .await
}

/// Makes this thread a rayon pool of one. After a fork the global pool has no threads, and cannot be
/// started again, so work sent there would wait for ever.
fn do_parallel_work_here() {
    if rayon::current_thread_index().is_none() {
        std::mem::forget(rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
    }
}
