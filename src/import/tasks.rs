//! Blocking work as streams, which stop their threads when they are dropped.

use datafusion::common::runtime::SpawnedTask;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, future, stream};
use tokio::sync::mpsc;

use crate::{Error, Result};

pub(super) fn cores() -> usize {
    rayon::current_num_threads()
}

/// Starts `work` now, on one of the runtime's blocking threads.
pub(super) fn blocking<T, Work>(work: Work) -> impl Future<Output = Result<T>> + Send + use<T, Work>
where
    T: Send + 'static,
    Work: FnOnce() -> Result<T> + Send + 'static,
{
    let task = SpawnedTask::spawn_blocking(work);
    async move { task.join().await.map_err(|error| Error::External(error.into()))? }
}

/// Starts `work` now, and streams what it sends. Sending waits while `ahead` items have yet to be
/// taken, and fails once the stream is dropped.
pub(super) fn produce<T: Send + 'static>(
    ahead: usize,
    work: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(ahead);
    let done = blocking(move || work(&|item| sender.blocking_send(item).map_err(|_| cancelled())));
    // The channel closes on failure too, so only the result says that the items were all there.
    let failure = stream::once(done).filter_map(|result| future::ready(result.err().map(Err)));
    stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok).chain(failure).boxed()
}

/// Applies `work` to each item on all cores, and keeps their order.
pub(super) fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: impl Stream<Item = Result<T>> + Send + 'static,
    work: impl Fn(T) -> Result<U> + Clone + Send + 'static,
) -> BoxStream<'static, Result<U>> {
    let start = move |item: Result<T>| {
        let work = work.clone();
        blocking(move || work(item?))
    };
    items.map(start).buffered(cores()).boxed()
}

fn cancelled() -> Error {
    Error::invalid("the import was cancelled")
}
