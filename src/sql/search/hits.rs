//! Finds the rows that a search returns: the best few, or all of them a file at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::remote::Remote;
use super::rows::{read_batch, rows_per_batch};
use super::{Cut, MAX_BEST_ROWS, Request};
use crate::sql::layout::Output;
use crate::table::{FileMatches, PreparedSearch, yielding};
use crate::{Hit, RowAddress, SearchStats};

/// By how much the number of rows asked for grows when too few of them pass.
const DEEPENING: usize = 8;

/// How many files, or batches, a partition reads from an object store at once.
const CONCURRENT_READS: usize = 16;

/// A search that has started. Its partitions share it.
pub(in crate::sql) struct Running {
    pub(super) request: Request,
    pub(super) search: PreparedSearch,
    /// Set if a cluster searches the files.
    pub(super) remote: Option<Box<Remote>>,
    stats: Arc<SearchStats>,
    /// For the ranks of a fused search, which all partitions use.
    memory: MemoryReservation,
    batch_size: usize,
}

/// Runs of hits, none empty.
pub(in crate::sql) type Hits = BoxStream<'static, Result<Vec<Hit>>>;

impl Running {
    pub(in crate::sql) async fn start(
        request: Request,
        stats: Arc<SearchStats>,
        memory: MemoryReservation,
        batch_size: usize,
    ) -> Result<Self> {
        let search = PreparedSearch::new(&request.snapshot, &request.search, &stats).await?;
        Ok(Self { request, search, remote: None, stats, memory, batch_size })
    }

    pub(in crate::sql) async fn read(&self, hits: &[Hit], columns: (&SchemaRef, &[Output])) -> Result<RecordBatch> {
        read_batch(&self.request.snapshot, &self.search, hits, columns, &self.stats).await
    }

    /// A batch of these columns for each run of hits.
    pub(super) fn batches(
        self: Arc<Self>,
        hits: Hits,
        schema: SchemaRef,
        outputs: Arc<[Output]>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let at_once = self.reads_at_once();
        let read = move |hits: Vec<_>| {
            let (this, schema, outputs) = (Arc::clone(&self), Arc::clone(&schema), Arc::clone(&outputs));
            async move { this.read(&hits, (&schema, &outputs)).await }
        };
        in_groups(hits.map_ok(read), at_once)
    }

    fn reads_at_once(&self) -> usize {
        if self.request.snapshot.table().is_local() { 1 } else { CONCURRENT_READS }
    }

    pub(in crate::sql) fn rows_per_batch(&self, outputs: &[Output]) -> usize {
        let filtered = self.request.later.iter().flat_map(|filter| &filter.inputs);
        let columns = outputs.iter().chain(filtered).filter_map(Output::stored);
        rows_per_batch(&self.request.snapshot, columns, self.batch_size)
    }

    /// The hits that pass the filters which wait for scores.
    async fn passing(&self, mut hits: Vec<Hit>) -> Result<Vec<Hit>> {
        for filter in &self.request.later {
            let mut passed = Vec::new();
            for run in hits.chunks(self.rows_per_batch(&[])) {
                let passes = filter.test(&self.read(run, (&filter.schema, &filter.inputs)).await?)?;
                passed.extend(run.iter().zip(&passes).filter(|row| row.1 == Some(true)).map(|row| row.0));
            }
            hits = passed;
        }
        Ok(hits)
    }

    async fn top_k(&self, k: usize) -> Result<Vec<Hit>> {
        if let Some(remote) = self.remote.as_ref().filter(|_| k > 0 && !self.search.files().is_empty()) {
            return Box::pin(async {
                Ok(self.search.best_of_shares(remote.rankings(k).await?, k, &self.stats).await?)
            })
            .await;
        }
        Ok(self.search.top_k(k, &self.stats).await?)
    }

    /// What this share of the files adds to the best `k` rows of the table.
    pub(super) async fn rankings(&self, k: usize) -> Result<Vec<Vec<Hit>>> {
        Ok(self.search.rankings(k, &self.stats).await?)
    }

    /// The rows of `cut`, best first. `None` if that is all of them, or they lie too deep to be worth
    /// finding in order.
    pub(in crate::sql) async fn best(&self, cut: Cut) -> Result<Option<Vec<Hit>>> {
        let (skip, k, keeps_ties) = match cut {
            Cut::Sorted { skip, k } => (skip, k, false),
            Cut::Best { k, keeps_ties, .. } => (0, k, keeps_ties),
            Cut::All | Cut::Count => return Ok(None),
        };
        let mut depth = k + usize::from(keeps_ties);
        loop {
            let found = self.top_k(depth).await?;
            let (is_all, worst) = (found.len() < depth, found.last().map_or(f32::NAN, |hit| hit.score));
            let is_all = is_all || f64::from(worst) > self.request.ceiling;
            let mut hits = self.passing(found).await?;
            let last = k.checked_sub(1).and_then(|last| hits.get(last)).map(|hit| hit.score.to_bits());
            if is_all || k == 0 || last.is_some_and(|last| !keeps_ties || last != worst.to_bits()) {
                let ties = hits.iter().skip(k).take_while(|hit| keeps_ties && Some(hit.score.to_bits()) == last);
                hits.truncate(k + ties.count());
                hits.drain(..skip.min(hits.len()));
                return Ok(Some(hits));
            }
            depth *= DEEPENING;
            if depth > MAX_BEST_ROWS {
                return Ok(None);
            }
        }
    }

    /// Every match in one partition's share of the files, in runs of at most `run_rows`.
    pub(in crate::sql) fn matches(
        self: Arc<Self>,
        (partition, of): (usize, usize),
        scored: bool,
        run_rows: usize,
    ) -> Hits {
        let scored = scored || self.request.filters_by_score();
        let files: Vec<_> = self.search.files().iter().copied().skip(partition).step_by(of).collect();
        let at_once = self.reads_at_once();
        let in_file = move |file: u32| {
            let this = Arc::clone(&self);
            async move {
                let reserve = |bytes| Ok(this.memory.try_grow(bytes)?);
                let matches = this.search.file_matches(file, scored, &reserve, &this.stats).await?;
                let memory = this.memory.new_empty();
                memory.try_grow(size_of_val(&matches.rows[..]) + size_of_val(&matches.scores[..]))?;
                Ok::<_, datafusion::error::DataFusionError>(this.runs(file, matches, memory, run_rows))
            }
        };
        in_groups(yielding(files).map(in_file).map(Ok), at_once).try_flatten().boxed()
    }

    /// Holds `memory` for as long as the matches.
    fn runs(self: Arc<Self>, file: u32, matches: FileMatches, memory: MemoryReservation, run_rows: usize) -> Hits {
        let starts = (0..matches.rows.len()).step_by(run_rows);
        let held = (matches, memory);
        let run_from = move |start: usize| {
            let (FileMatches { rows, scores }, _memory) = &held;
            let hit = |place: usize| Hit {
                score: scores.get(place).copied().unwrap_or(f32::NAN),
                address: RowAddress { file, row: rows[place] },
            };
            let (this, hits) = (Arc::clone(&self), (start..rows.len().min(start + run_rows)).map(hit).collect());
            async move { this.passing(hits).await }
        };
        yielding(starts).then(run_from).try_filter(|hits| std::future::ready(!hits.is_empty())).boxed()
    }

    pub(in crate::sql) async fn count(self: Arc<Self>) -> Result<u64> {
        if let Some(remote) = &self.remote
            && let Some(count) = Box::pin(remote.count(&self)).await?
        {
            return Ok(count);
        }
        if self.request.later.is_empty() {
            return Ok(self.search.count(&self.stats).await?);
        }
        let run_rows = self.rows_per_batch(&[]);
        self.matches((0, 1), false, run_rows).try_fold(0, async |sum, hits| Ok(sum + hits.len() as u64)).await
    }
}

/// The results of `steps`, in order, running `at_once` of them together. Unlike a buffered stream, it leaves no step
/// half done while its reader is busy, where that would keep requests from others.
fn in_groups<T: Send + 'static>(
    steps: impl Stream<Item = Result<impl Future<Output = Result<T>> + Send + 'static>> + Send + 'static,
    at_once: usize,
) -> BoxStream<'static, Result<T>> {
    if at_once == 1 {
        return steps.and_then(|step| step).boxed();
    }
    let groups = steps.try_chunks(at_once).map_err(|error| error.1).and_then(try_join_all);
    groups.map_ok(|results| stream::iter(results.into_iter().map(Ok))).try_flatten().boxed()
}
