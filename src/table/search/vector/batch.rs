//! Many nearest-neighbour searches in one call.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use rayon::prelude::*;
use tokio::runtime::Handle;

use super::{Allowed, VectorSearch};
use crate::table::{Condition, DataFile, Hit, PreparedSearch, Search, SearchStats, Snapshot};
use crate::{Error, Result};

/// How many queries wait on an object store at once.
const CONCURRENT_QUERIES: usize = 8;

/// Query vectors that share a column, a filter and a recall. See [`Snapshot::top_k_batch`].
#[derive(Clone, Debug)]
pub struct KnnBatch {
    column: String,
    vectors: Vec<Vec<f64>>,
    filter: Search,
}

impl KnnBatch {
    /// One search of `column` for each of `vectors`. A row-major matrix is `values.chunks(dimensions)`.
    pub fn new<T: Copy + Into<f64>>(column: &str, vectors: impl IntoIterator<Item = impl AsRef<[T]>>) -> Self {
        let vectors = vectors.into_iter().map(|vector| vector.as_ref().iter().copied().map(T::into).collect());
        Self { column: column.to_owned(), vectors: vectors.collect(), filter: Condition::And(Vec::new()).into() }
    }

    /// Keeps only the rows that also pass `condition`, which takes no part in the score.
    #[must_use]
    pub fn and(self, condition: Condition) -> Self {
        Self { filter: self.filter.and(condition), ..self }
    }

    /// As [`Search::with_recall`].
    #[must_use]
    pub fn with_recall(self, recall: f32) -> Self {
        Self { filter: self.filter.with_recall(recall), ..self }
    }
}

/// A batch with its vectors checked and its filter evaluated.
struct Job {
    snapshot: Snapshot,
    searches: Vec<VectorSearch>,
    files: Vec<Allowed>,
    k: usize,
    recall: f32,
}

impl Job {
    async fn run(&self, query: usize) -> Result<Vec<Hit>> {
        self.searches[query].nearest(&self.snapshot, &self.files, self.k, self.recall, &SearchStats::default()).await
    }
}

impl Snapshot {
    /// For each vector of the batch, the hits that [`Self::top_k`] would give. The filter is evaluated
    /// once, and the queries are spread over the rayon pool or, on an object store, wait together.
    pub async fn top_k_batch(&self, batch: &KnnBatch, k: usize) -> Result<Vec<Vec<Hit>>> {
        let column = self.definition().column(&batch.column)?;
        let check = |(vector, number): (&Vec<f64>, usize)| {
            VectorSearch::new(self, column, vector).map_err(|error| Error::invalid(format!("query {number}: {error}")))
        };
        let searches: Vec<VectorSearch> = batch.vectors.iter().zip(1..).map(check).collect::<Result<_>>()?;

        let stats = &SearchStats::default();
        let filter = &PreparedSearch::new(self, &batch.filter, stats).await?;
        let allowed = |file| async move { Ok((file, filter.allowed(&filter.root, file, stats).await?)) };
        let files = filter.for_files(filter.files(), allowed).await?;

        let queries = 0..searches.len();
        let job = Job { snapshot: self.clone(), searches, files, k, recall: filter.recall };
        match Handle::try_current() {
            Ok(runtime) if !self.files().iter().any(DataFile::is_remote) => {
                // Only this future holds `wanted`, so the queries stop when it is dropped.
                let wanted = Arc::new(());
                let (still_wanted, entered) = (Arc::downgrade(&wanted), runtime.clone());
                let run = move |query| {
                    let _context = entered.enter();
                    if still_wanted.strong_count() > 0 {
                        futures::executor::block_on(job.run(query))
                    } else {
                        Ok(Vec::new())
                    }
                };
                let all = runtime.spawn_blocking(move || queries.into_par_iter().map(run).collect());
                all.await.map_err(|error| Error::External(error.into()))?
            }
            _ => stream::iter(queries).map(|query| job.run(query)).buffered(CONCURRENT_QUERIES).try_collect().await,
        }
    }
}
