//! One side's own scores for the rows of a fused search, which `hybrid_search` returns.

use super::node::Leaf;
use super::prepare::PreparedSearch;
use crate::codec::{Bitmap, TopK};
use crate::table::{RowAddress, SearchStats};
use crate::{Error, Result};

impl PreparedSearch {
    /// The score that the `side`th scoring predicate (left to right) alone gives these rows; NaN
    /// where it does not match.
    pub(crate) async fn side_scores(&self, side: usize, rows: &[RowAddress], stats: &SearchStats) -> Result<Vec<f32>> {
        let &(side, _) = self.sides.get(side).ok_or_else(|| Error::invalid("the search has no such side"))?;
        let mut sorted = rows.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let (sorted, mut files) = (&sorted, sorted.iter().map(|address| address.file).collect::<Vec<_>>());
        files.dedup();
        let by_file = self.for_files(&files, |file| async move {
            let rows: Vec<u32> =
                sorted.iter().filter(|address| address.file == file).map(|address| address.row).collect();
            let mut scores = vec![f32::NAN; rows.len()];
            match side {
                Leaf::Knn(knn) => scores = self.distances(knn, file, &rows, stats).await?,
                Leaf::Text(text) if self.texts[text].may_match(file) => {
                    let allowed = Bitmap::from_members(self.file(file).entry().meta.rows, rows.iter().copied());
                    let (allowed, mut top) = (Some(&allowed), TopK::new(rows.len()));
                    self.texts[text]
                        .run(&self.snapshot, file, allowed, stats, |search| search.top_k(file, allowed, &[], &mut top))
                        .await?;
                    top.into_sorted()
                        .iter()
                        .for_each(|hit| scores[rows.partition_point(|&row| row < hit.address.row)] = hit.score);
                }
                _ => {}
            }
            Ok(scores)
        });
        let scores = by_file.await?.concat();
        Ok(rows.iter().map(|address| scores[sorted.partition_point(|other| other < address)]).collect())
    }
}
