//! The best `k` rows of a search.

use futures::future::{try_join, try_join_all};
use parking_lot::Mutex;

use super::node::{Leaf, Node};
use super::prepare::{PreparedSearch, Scoring, Side};
use super::text::TextSearch;
use crate::Result;
use crate::codec::{Bitmap, TopK};
use crate::table::{Hit, RowAddress, SearchStats};
use crate::text::Scored;

/// Checking the best matches against a filter is tried only while they are at most one row of this
/// many. Beyond that, evaluating the filter on every row is cheaper.
const CHECKED_SHARE: u64 = 1024;

impl PreparedSearch {
    /// The `k` best rows, best first.
    pub(crate) async fn top_k(&self, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        if k == 0 || self.files.is_empty() {
            return Ok(Vec::new());
        }
        // The commonest search has no future of its own to allocate, and keeps this one small.
        if let [(side @ Leaf::Text(number), _)] = self.sides[..]
            && self.root == Node::Is(side, true)
        {
            return self.best_text(&self.texts[number], &Node::TRUE, k, stats).await;
        }
        Box::pin(self.best_of_any_search(k, stats)).await
    }

    async fn best_of_any_search(&self, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        let (hits, unmatched_score) = match (self.scoring(), &self.sides[..]) {
            (Scoring::Null, _) => (Vec::new(), f32::NAN),
            (Scoring::Distance(_), sides) => (self.best_of_side(sides[0].0, k, stats).await?, f32::NAN),
            (Scoring::Bm25, []) => (Vec::new(), 0.0),
            (Scoring::Bm25, [side]) => (self.best_of_side(side.0, k, stats).await?, 0.0),
            (Scoring::Bm25, _) => (self.best_sums(k, stats).await?, 0.0),
            (Scoring::Fusion, _) => return self.best_fused(&self.side_rankings(k, stats).await?, k, stats).await,
        };
        self.fill(hits, unmatched_score, k, stats).await
    }

    /// Each side's boost and its best rows, as deep as the best `k` fused ones depend on.
    pub(super) async fn side_rankings(&self, k: usize, stats: &SearchStats) -> Result<Vec<(f32, Vec<Hit>)>> {
        let depth = k.max(self.fusion_depth);
        let rankings = self.fused_sides().map(|(leaf, boost)| async move {
            Ok::<_, crate::Error>((boost, self.best_of_side(leaf, depth, stats).await?))
        });
        try_join_all(rankings.collect::<Vec<_>>()).await
    }

    pub(super) fn fused_sides(&self) -> impl Iterator<Item = Side> {
        self.sides.iter().copied().filter(|side| side.1 > 0.0)
    }

    pub(super) async fn best_fused(
        &self,
        rankings: &[(f32, Vec<Hit>)],
        k: usize,
        stats: &SearchStats,
    ) -> Result<Vec<Hit>> {
        let mut hits = super::fusion::fuse(rankings, self.fusion_depth);
        hits.sort_unstable();
        hits.truncate(k);
        self.fill(hits, 0.0, k, stats).await
    }

    /// Adds the selected rows that no side ranks, if there is room for any at their `score`.
    async fn fill(&self, mut hits: Vec<Hit>, score: f32, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        let ranked = self.sides.iter().filter(|side| side.1 > 0.0 || self.scoring() != Scoring::Fusion);
        let unranked = ranked.fold(self.root.clone(), |node, side| node.given(side.0, false));
        if unranked == Node::FALSE {
            return Ok(hits);
        }
        // Unless `k` rows beat `score`, these are all the rows that do, and the rest tie by address.
        hits.retain(|hit| hit.score.total_cmp(&score).is_lt());
        let mut better: Vec<_> = hits.iter().map(|hit| hit.address).collect();
        better.sort_unstable();
        for &file in &self.files {
            if hits.len() < k {
                let rows = self.selected(file, stats).await?;
                let rest = rows
                    .iter()
                    .map(|row| RowAddress { file, row })
                    .filter(|address| better.binary_search(address).is_err());
                hits.extend(rest.take(k - hits.len()).map(|address| Hit { score, address }));
            }
        }
        Ok(hits)
    }

    /// The best of the selected rows that match one side, by that side's score alone.
    async fn best_of_side(&self, side: Leaf, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        let rest = self.root.given(side, true);
        match side {
            _ if rest == Node::FALSE => Ok(Vec::new()),
            Leaf::Text(number) => match self.best_text_by_checking(&self.texts[number], &rest, k, stats).await? {
                Some(hits) => Ok(hits),
                None => self.best_text(&self.texts[number], &rest, k, stats).await,
            },
            Leaf::Knn(number) if let Some(knn) = &self.knns[number] => {
                let rest = &rest;
                let files = self
                    .for_files(&self.files, |file| async move { Ok((file, self.allowed(rest, file, stats).await?)) });
                knn.nearest(&self.snapshot, &files.await?, k, self.recall, stats).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The best matches among the live rows that pass `rest`. The files share one cutoff.
    async fn best_text(&self, text: &TextSearch, rest: &Node, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        let top = Mutex::new(TopK::new(k));
        let shared = &top;
        self.for_files(&self.files, |file| async move {
            if !text.may_match(file) {
                return Ok(());
            }
            let allowed = if self.is_remote() {
                // The postings are on their way while the filter's columns are.
                let none = Bitmap::empty(self.file(file).entry().meta.rows);
                let postings = text.run(&self.snapshot, file, Some(&none), stats, |search| search.fetch(true));
                Box::pin(try_join(self.allowed(rest, file, stats), postings)).await?.0
            } else {
                self.allowed(rest, file, stats).await?
            };
            let allowed = allowed.as_deref();
            text.run(&self.snapshot, file, allowed, stats, |search| {
                search.top_k(file, allowed, &[], &mut shared.lock())
            })
            .await?;
            Ok(())
        })
        .await?;
        Ok(top.into_inner().into_sorted())
    }

    /// Checks only the best few matches against the filters in `rest`, which is enough when many rows
    /// pass or few match. `None` if it is not, or if picking rows would cost a request each.
    async fn best_text_by_checking(
        &self,
        text: &TextSearch,
        rest: &Node,
        k: usize,
        stats: &SearchStats,
    ) -> Result<Option<Vec<Hit>>> {
        if *rest == Node::TRUE || !rest.is_only_filters() || self.is_remote() {
            return Ok(None);
        }
        let rows: u64 = self.files.iter().map(|&file| u64::from(self.file(file).entry().meta.rows)).sum();
        let mut depth = k.saturating_mul(16);
        while depth as u64 <= (rows / CHECKED_SHARE).max(256) {
            let mut hits = self.best_text(text, &Node::TRUE, depth, stats).await?;
            let (exhausted, mut passing) = (hits.len() < depth, Vec::new());
            let mut addresses: Vec<_> = hits.iter().map(|hit| hit.address).collect();
            addresses.sort_unstable();
            for addresses in addresses.chunk_by(|a, b| a.file == b.file) {
                let file = addresses[0].file;
                let within = Bitmap::from_members(
                    self.file(file).entry().meta.rows,
                    addresses.iter().map(|address| address.row),
                );
                passing.extend(
                    self.passing(rest, file, Some(&within), stats).await?.iter().map(|row| RowAddress { file, row }),
                );
            }
            hits.retain(|hit| passing.binary_search(&hit.address).is_ok());
            if exhausted || hits.len() >= k {
                hits.truncate(k);
                return Ok(Some(hits));
            }
            depth = depth.saturating_mul(2 * k).div_ceil(hits.len().max(1));
        }
        Ok(None)
    }

    /// The best sums of several text predicates. In each file the costliest is searched with pruning,
    /// and the others are scored in full and join it as clauses.
    async fn best_sums(&self, k: usize, stats: &SearchStats) -> Result<Vec<Hit>> {
        // Where matching any one side is enough, the sides need no evaluating as conditions.
        let rest = self.root.given(self.sides[0].0, true);
        let rest = if self.sides.iter().all(|side| self.root.given(side.0, true) == rest) { &rest } else { &self.root };
        let top = Mutex::new(TopK::new(k));
        let shared = &top;
        self.for_files(&self.files, |file| async move {
            let mut texts: Vec<_> = self.scoring_texts().filter(|text| text.may_match(file)).collect();
            texts.sort_by_key(|text| text.cost(file));
            let Some((costliest, others)) = texts.split_last() else { return Ok(()) };
            let allowed = self.allowed(rest, file, stats).await?;
            let allowed = allowed.as_deref();
            let others =
                others.iter().map(|text| text.run(&self.snapshot, file, allowed, stats, |search| search.scored_rows()));
            let others: Vec<Scored> = try_join_all(others.collect::<Vec<_>>()).await?.into_iter().flatten().collect();
            costliest
                .run(&self.snapshot, file, allowed, stats, |search| {
                    search.top_k(file, allowed, &others, &mut shared.lock())
                })
                .await?;
            Ok(())
        })
        .await?;
        Ok(top.into_inner().into_sorted())
    }

    pub(super) fn scoring_texts(&self) -> impl Iterator<Item = &TextSearch> {
        self.sides
            .iter()
            .filter_map(|side| if let Leaf::Text(number) = side.0 { Some(&self.texts[number]) } else { None })
    }
}
