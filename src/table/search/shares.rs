//! One search in several processes: each takes a share of the files, and one merges what they find.
//!
//! Scores use the whole table's statistics and ties break by address, so a row ranks the same in
//! any share. Only fusion looks at other rows, and it runs after the merge.

use std::cmp::Reverse;

use super::prepare::{PreparedSearch, Scoring};
use crate::Result;
use crate::table::{Hit, SearchStats};

impl PreparedSearch {
    /// The files that pruning left, in at least one share and at most `most`, of about as many rows each.
    pub(crate) fn shares(&self, most: usize) -> Vec<Vec<u32>> {
        let rows = |file: u32| u64::from(self.file(file).entry().meta.rows);
        let mut files = self.files.to_vec();
        files.sort_by_key(|&file| Reverse(rows(file)));
        let mut shares = vec![(0, Vec::new()); most.min(files.len()).max(1)];
        for file in files {
            if let Some((total, share)) = shares.iter_mut().min_by_key(|share| share.0) {
                *total += rows(file);
                share.insert(share.partition_point(|&other| other < file), file);
            }
        }
        shares.into_iter().map(|share| share.1).collect()
    }

    /// Whether this process holds, or is building, a graph that answers the search sooner than others could.
    pub(crate) fn is_resident(&self) -> bool {
        !self.knns.is_empty() && self.snapshot.table().is_pinned()
    }

    /// A share's candidates for the best `k`: its own best, or for a fused search those of each side.
    pub(crate) async fn rankings(&self, k: usize, stats: &SearchStats) -> Result<Vec<Vec<Hit>>> {
        Ok(match self.scoring() {
            Scoring::Fusion if !self.files.is_empty() => {
                self.side_rankings(k, stats).await?.into_iter().map(|side| side.1).collect()
            }
            _ => vec![self.top_k(k, stats).await?],
        })
    }

    /// What [`Self::top_k`] gives, from every share's [`Self::rankings`], joined in any order.
    pub(crate) async fn best_of_shares(
        &self,
        rankings: Vec<Vec<Hit>>,
        k: usize,
        stats: &SearchStats,
    ) -> Result<Vec<Hit>> {
        let is_fused = self.scoring() == Scoring::Fusion;
        let mut merged = rankings.into_iter().map(|mut hits| {
            hits.sort_unstable();
            hits.truncate(if is_fused { k.max(self.fusion_depth) } else { k });
            hits
        });
        if !is_fused {
            return Ok(merged.next().unwrap_or_default());
        }
        let sides: Vec<_> = self.fused_sides().map(|side| side.1).zip(merged).collect();
        self.best_fused(&sides, k, stats).await
    }
}
