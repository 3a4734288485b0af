//! Planned reads of one remote object: cached, shared, coalesced, and issued together.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared, try_join_all};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::cache::{Cache, Span};
use super::remote::Remote;
use super::{blocking, task_failed};
use crate::codec::checksum;
use crate::format::Piece;
use crate::{Error, Result};

/// An object this small is fetched whole: its bytes cost less than a second request would.
pub(super) const SMALL_OBJECT: u64 = 128 << 10;

/// Spans this close share a request.
const MAX_GAP: u64 = 32 << 10;

/// A longer run is split, because connections are faster side by side.
const MAX_REQUEST: u64 = 4 << 20;

/// One batch of requests, which every reader that misses one of its spans waits for. `None` if it failed.
type Batch = BoxFuture<'static, Option<Arc<HashMap<Span, Bytes>>>>;
pub(super) type WeakFlight = WeakShared<Batch>;

/// An immutable object of known size.
pub(super) struct RemoteObject {
    remote: Arc<Remote>,
    name: String,
    size: u64,
    key: u128,
}

impl RemoteObject {
    /// `salt` tells apart the contents of a name that may be used again.
    pub(super) fn new(remote: Arc<Remote>, name: String, size: u64, salt: u64) -> Self {
        Self { key: xxh3_128_with_seed(remote.url(&name).as_bytes(), salt), remote, name, size }
    }

    pub(super) fn cache(&self) -> &Cache {
        &self.remote.cache
    }

    pub(super) fn span(&self, range: Range<u64>) -> Span {
        Span { object: self.key, start: range.start, end: range.end }
    }

    /// The verified bytes of `pieces`, which ascend, do not overlap, and lie within the object.
    ///
    /// The future's type is erased: proving it `Send` would otherwise take most of a caller's recursion limit.
    pub(super) fn pieces<'a>(self: &'a Arc<Self>, pieces: &'a [Piece]) -> BoxFuture<'a, Result<Vec<Bytes>>> {
        Box::pin(self.checked(pieces))
    }

    async fn checked(self: &Arc<Self>, pieces: &[Piece]) -> Result<Vec<Bytes>> {
        let mut found = self.unchecked(pieces, true).await?;
        let is_bad = |piece: &Piece, bytes: &Bytes| checksum(bytes) != piece.checksum;
        let bad: Vec<_> = (0..pieces.len()).filter(|&index| is_bad(&pieces[index], &found[index])).collect();
        if !bad.is_empty() {
            // The fault may be a cache's or the network's.
            let again: Vec<_> = bad.iter().map(|&index| pieces[index]).collect();
            for (index, bytes) in bad.into_iter().zip(self.unchecked(&again, false).await?) {
                if is_bad(&pieces[index], &bytes) {
                    return Err(bad_checksum(pieces[index].range()).in_file(self.remote.url(&self.name)));
                }
                found[index] = bytes;
            }
        }
        Ok(found)
    }

    async fn unchecked(self: &Arc<Self>, pieces: &[Piece], cached: bool) -> Result<Vec<Bytes>> {
        let is_small = self.size <= SMALL_OBJECT;
        let spans = match is_small {
            true => vec![self.span(0..self.size)],
            false => pieces.iter().map(|piece| self.span(piece.range())).collect(),
        };
        let found = if cached { self.through_caches(&spans).await? } else { self.download(&spans).await? };
        let slice = |piece: &Piece| found[0].slice(piece.offset as usize..piece.range().end as usize);
        Ok(if is_small { pieces.iter().map(slice).collect() } else { found })
    }

    async fn through_caches(self: &Arc<Self>, spans: &[Span]) -> Result<Vec<Bytes>> {
        let mut found: Vec<_> = spans.iter().map(|&span| self.cache().bytes(span)).collect();
        // Goes round again only if another reader's batch failed: its error need not be this reader's.
        while found.contains(&None) {
            let failure = Arc::new(Mutex::new(None));
            let flights = self.join_or_start(spans, &mut found, &failure);
            for fetched in futures::future::join_all(flights).await.into_iter().flatten() {
                for (span, bytes) in spans.iter().zip(&mut found).filter(|(_, bytes)| bytes.is_none()) {
                    *bytes = fetched.get(span).cloned();
                }
            }
            if let Some(error) = failure.lock().take() {
                return Err(error);
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// The batches that will bring the spans not yet `found`: those under way, and a new one for the rest.
    fn join_or_start(
        self: &Arc<Self>,
        spans: &[Span],
        found: &mut [Option<Bytes>],
        failure: &Arc<Mutex<Option<Error>>>,
    ) -> Vec<Shared<Batch>> {
        let (mut joined, mut rest) = (Vec::<Shared<Batch>>::new(), Vec::new());
        let mut flights = self.cache().flights.lock();
        for (&span, bytes) in spans.iter().zip(found).filter(|(_, bytes)| bytes.is_none()) {
            match flights.get(&span).and_then(WeakShared::upgrade) {
                Some(flight) if joined.iter().any(|other| other.ptr_eq(&flight)) => {}
                Some(flight) => joined.push(flight),
                None => {
                    // A batch may have ended since the caller looked.
                    *bytes = self.cache().bytes(span);
                    rest.extend(bytes.is_none().then_some(span));
                }
            }
        }
        if !rest.is_empty() {
            let (claim, failure) = (Claim { object: self.clone(), spans: rest.clone() }, failure.clone());
            let flight = async move {
                let fetched = claim.object.disk_or_store(&claim.spans).await;
                fetched.map(Arc::new).map_err(|error| *failure.lock() = Some(error)).ok()
            };
            let flight = flight.boxed().shared();
            flights.extend(rest.into_iter().filter_map(|span| Some((span, flight.downgrade()?))));
            joined.push(flight);
        }
        joined
    }

    async fn disk_or_store(self: &Arc<Self>, spans: &[Span]) -> Result<HashMap<Span, Bytes>> {
        let mut found = HashMap::new();
        if let Some(disk) = self.cache().disk.clone() {
            let spans = spans.to_vec();
            found =
                blocking(move || Ok(spans.iter().filter_map(|&span| Some((span, disk.get(span)?))).collect())).await?;
            found.iter().for_each(|(&span, bytes)| self.cache().keep_bytes(span, Bytes::clone(bytes)));
        }
        let rest: Vec<_> = spans.iter().copied().filter(|span| !found.contains_key(span)).collect();
        let downloaded = self.download(&rest).await?;
        found.extend(rest.into_iter().zip(downloaded));
        Ok(found)
    }

    /// Fetches the spans from the store in one round, and puts them in the caches.
    async fn download(self: &Arc<Self>, spans: &[Span]) -> Result<Vec<Bytes>> {
        let requests = coalesce(spans).into_iter().map(|run| spawned(self.clone().request(run.to_vec())));
        let found = try_join_all(requests.collect::<Vec<_>>()).await?.concat();
        let fetched: Vec<_> = spans.iter().copied().zip(found.iter().cloned()).collect();
        fetched.iter().for_each(|(span, bytes)| self.cache().keep_bytes(*span, bytes.clone()));
        if let Some(disk) = self.cache().disk.clone().filter(|_| !fetched.is_empty()) {
            // A cache that cannot be written is only slower.
            blocking(move || Ok(fetched.iter().try_for_each(|(span, bytes)| disk.put(*span, bytes)).ok())).await?;
        }
        Ok(found)
    }

    async fn request(self: Arc<Self>, run: Vec<Span>) -> Result<Vec<Bytes>> {
        let _permit = self.remote.requests.acquire().await;
        let (start, end) = (run[0].start, run[run.len() - 1].end);
        let reply = self.remote.get_range(&self.name, self.size, start..end).await?;
        let copy =
            |span: &Span| Bytes::copy_from_slice(&reply[(span.start - start) as usize..(span.end - start) as usize]);
        Ok(run.iter().map(copy).collect())
    }
}

/// Takes a batch's spans off the list of flights when it ends or is abandoned.
struct Claim {
    object: Arc<RemoteObject>,
    spans: Vec<Span>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut flights = self.object.cache().flights.lock();
        for span in &self.spans {
            flights.remove(span);
        }
    }
}

/// Runs a request as a task, so that a reader that is not being polled holds no permit for long.
/// Dropping the future cancels it.
async fn spawned<T: Send + 'static>(request: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    if tokio::runtime::Handle::try_current().is_err() {
        return request.await;
    }
    let mut task = JoinSet::from_iter([request]);
    task.join_next().await.expect("the set has one task").map_err(task_failed)?
}

/// Groups ascending spans into the runs that one request each will fetch.
fn coalesce(mut spans: &[Span]) -> Vec<&[Span]> {
    let mut runs = Vec::new();
    while let Some(first) = spans.first() {
        let joins = |pair: &&[Span]| pair[1].start - pair[0].end <= MAX_GAP && pair[1].end - first.start <= MAX_REQUEST;
        let (run, rest) = spans.split_at(1 + spans.windows(2).take_while(joins).count());
        runs.push(run);
        spans = rest;
    }
    runs
}

#[cold]
pub(super) fn bad_checksum(range: Range<u64>) -> Error {
    Error::corrupt(format_args!("bytes {} to {} fail their checksum", range.start, range.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_spans_share_a_request_up_to_its_limit() {
        let lens = |starts: &[u64]| {
            let spans: Vec<_> = starts.iter().map(|&start| Span { object: 0, start, end: start + 8192 }).collect();
            coalesce(&spans).iter().map(|run| run.len()).collect::<Vec<_>>()
        };
        assert_eq!(lens(&[0, 8192, 16384 + MAX_GAP, 1 << 20]), [3, 1]);
        assert_eq!(lens(&(0..600).map(|block| block * 8192).collect::<Vec<_>>()), [512, 88]);
    }
}
