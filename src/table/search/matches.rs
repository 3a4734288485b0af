//! Every match of a search: counted, or listed a file at a time with exact scores.

use super::fusion::Fused;
use super::node::{Leaf, Node};
use super::prepare::{PreparedSearch, Scoring};
use super::text::TextSearch;
use crate::Result;
use crate::codec::Bitmap;
use crate::table::{Hit, RowAddress, SearchStats};
use crate::text::as_score;

/// Accounts for memory that grows with the matches: called with the bytes about to be added.
pub(crate) type Reserve<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// The matches in one file, ascending by row. At most 8 bytes for each row of the file.
#[derive(Clone, Default)]
pub(crate) struct FileMatches {
    pub(crate) rows: Vec<u32>,
    /// Empty unless scores were asked for. NaN is NULL, as every score is with no `Text` or `Knn`.
    pub(crate) scores: Vec<f32>,
}

impl FileMatches {
    pub(super) fn hits(&self, file: u32) -> impl Iterator<Item = Hit> {
        self.rows.iter().zip(&self.scores).map(move |(&row, &score)| Hit { score, address: RowAddress { file, row } })
    }
}

impl PreparedSearch {
    /// Reads no Parquet unless a condition needs stored values.
    pub(crate) async fn count(&self, stats: &SearchStats) -> Result<u64> {
        let text = self.only_text();
        match self.known_count() {
            Some(count) => Ok(count),
            None => {
                Ok(Box::pin(self.for_files(&self.files, |file| self.count_file(text, file, stats))).await?.iter().sum())
            }
        }
    }

    /// The count, if the table's term statistics alone give it.
    pub(crate) fn known_count(&self) -> Option<u64> {
        self.only_text().filter(|_| !self.is_share).and_then(TextSearch::known_count)
    }

    fn only_text(&self) -> Option<&TextSearch> {
        if let Node::Is(Leaf::Text(number), true) = self.root { Some(&self.texts[number]) } else { None }
    }

    /// `text` is the whole condition, if that is one text predicate.
    async fn count_file(&self, text: Option<&TextSearch>, file: u32, stats: &SearchStats) -> Result<u64> {
        let entry = self.file(file).entry();
        Ok(u64::from(match text {
            _ if self.root == Node::TRUE => entry.meta.rows - entry.deleted_rows,
            Some(text) if entry.deleted_rows == 0 => {
                text.run(&self.snapshot, file, None, stats, |search| search.count()).await?.unwrap_or(0)
            }
            _ => self.selected(file, stats).await?.count(),
        }))
    }

    /// Exact. Partitions may call this at once for different files. Fused scores need every file's
    /// ranks: the first call computes those, under `reserve`.
    pub(crate) async fn file_matches(
        &self,
        file: u32,
        scored: bool,
        reserve: Reserve<'_>,
        stats: &SearchStats,
    ) -> Result<FileMatches> {
        let Ok(place) = self.files.binary_search(&file) else { return Ok(FileMatches::default()) };
        if scored && self.scoring() == Scoring::Fusion {
            return Ok(self.fused.get_or_try_init(|| self.fuse_all(reserve, stats)).await?[place].clone());
        }
        let selected = self.selected(file, stats).await?;
        let rows: Vec<u32> = selected.iter().collect();
        let scores = match self.scoring() {
            _ if !scored || rows.is_empty() => Vec::new(),
            Scoring::Bm25 => {
                let mut sums = vec![0.0; rows.len()];
                for text in self.scoring_texts() {
                    self.for_each_bm25(text, file, &selected, stats, |place, score| sums[place] += score).await?;
                }
                sums.into_iter().map(as_score).collect()
            }
            Scoring::Distance(number) => self.distances(number, file, &rows, stats).await?,
            Scoring::Null | Scoring::Fusion => vec![f32::NAN; rows.len()],
        };
        Ok(FileMatches { rows, scores })
    }

    /// Visits each row of `rows` that matches, by its place among them, with its BM25 score.
    async fn for_each_bm25(
        &self,
        text: &TextSearch,
        file: u32,
        rows: &Bitmap,
        stats: &SearchStats,
        mut visit: impl FnMut(usize, f64),
    ) -> Result<()> {
        if text.may_match(file)
            && let Some(scored) =
                text.run(&self.snapshot, file, Some(rows), stats, |search| search.scored_rows()).await?
        {
            let place_of = rows.ranks();
            scored.iter().for_each(|(row, score)| place_of(row).into_iter().for_each(|place| visit(place, score)));
        }
        Ok(())
    }

    pub(super) async fn distances(&self, knn: usize, file: u32, rows: &[u32], stats: &SearchStats) -> Result<Vec<f32>> {
        match &self.knns[knn] {
            Some(knn) => knn.distances(&self.snapshot, file, rows, stats).await,
            None => Ok(vec![f32::NAN; rows.len()]),
        }
    }

    /// Every file's matches, with scores fused from each side's full ranking.
    async fn fuse_all(&self, reserve: Reserve<'_>, stats: &SearchStats) -> Result<Vec<FileMatches>> {
        let mut files = Vec::new();
        for &file in &self.files {
            let selected = self.selected(file, stats).await?;
            reserve(selected.count() as usize * size_of::<(u32, f32, Fused, Hit)>())?;
            let rows: Vec<u32> = selected.iter().collect();
            files.push((file, selected, vec![Fused::default(); rows.len()], rows));
        }
        for &(side, boost) in self.sides.iter().filter(|side| side.1 > 0.0) {
            // These addresses are places in `files` and in their rows, which sort as the real ones do.
            let mut ranking = Vec::new();
            for (number, (file, selected, _, rows)) in (0..).zip(&files) {
                let mut rank = |place: usize, score| {
                    ranking.push(Hit { score, address: RowAddress { file: number, row: place as u32 } })
                };
                match side {
                    Leaf::Text(text) => {
                        self.for_each_bm25(&self.texts[text], *file, selected, stats, |place, score| {
                            rank(place, as_score(score))
                        })
                        .await?
                    }
                    Leaf::Knn(knn) => {
                        let distances = self.distances(knn, *file, rows, stats).await?.into_iter().enumerate();
                        distances.filter(|row| !row.1.is_nan()).for_each(|(place, distance)| rank(place, distance));
                    }
                    _ => {}
                }
                tokio::task::yield_now().await;
            }
            ranking.sort_unstable();
            for (place, Hit { address, .. }) in ranking.into_iter().enumerate() {
                files[address.file as usize].2[address.row as usize].add(boost, place, self.fusion_depth);
            }
        }
        let scored = |(_, _, fused, rows): (_, _, Vec<Fused>, _)| FileMatches {
            rows,
            scores: fused.into_iter().map(Fused::score).collect(),
        };
        Ok(files.into_iter().map(scored).collect())
    }
}
