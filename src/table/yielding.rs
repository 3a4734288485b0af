//! Where a long query can be cancelled.
//!
//! Local reads never wait, and Tokio's own budget lets 128 steps pass, which can take seconds. So long work yields
//! between its steps. Work of one step, such as a top-k search, never does.

/// Awaited before step `number`, counting from 0.
pub(crate) async fn yield_before(number: usize) {
    if number > 0 {
        tokio::task::yield_now().await;
    }
}

/// The items, yielding between them.
#[cfg(feature = "sql")]
pub(crate) fn yielding<T>(items: impl IntoIterator<Item = T>) -> impl futures::Stream<Item = T> {
    futures::StreamExt::then(futures::stream::iter(items.into_iter().enumerate()), |(number, item)| async move {
        yield_before(number).await;
        item
    })
}
