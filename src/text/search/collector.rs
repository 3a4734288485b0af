//! Where a file's scored docs go.

use crate::codec::{Bitmap, Hit, RowAddress, TopK};
use crate::text::index::RowMap;

/// Docs or rows with their BM25 scores. Scores are sums of `f32`s held as `f64`, which makes them
/// the same in whatever order a path adds them.
#[derive(Default)]
pub(crate) struct Scored {
    pub(crate) members: Vec<u32>,
    pub(crate) scores: Vec<f64>,
}

impl FromIterator<(u32, f64)> for Scored {
    fn from_iter<I: IntoIterator<Item = (u32, f64)>>(entries: I) -> Self {
        let (members, scores) = entries.into_iter().unzip();
        Self { members, scores }
    }
}

impl Scored {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, f64)> {
        self.members.iter().copied().zip(self.scores.iter().copied())
    }

    /// From members below `limit` in any order. A repeated member keeps its best score.
    pub(super) fn best_of(limit: u32, mut entries: Vec<(u32, f64)>) -> Self {
        entries.retain(|entry| entry.0 < limit);
        if entries.len() < limit as usize / 1024 {
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
            entries.dedup_by_key(|entry| entry.0);
            return entries.into_iter().collect();
        }
        let members = Bitmap::from_members(limit, entries.iter().map(|entry| entry.0));
        let (place_of, mut scores) = (members.ranks(), vec![0.0f64; members.count() as usize]);
        for (place, score) in entries.into_iter().filter_map(|(member, score)| Some((place_of(member)?, score))) {
            scores[place] = scores[place].max(score);
        }
        Self { members: members.iter().collect(), scores }
    }
}

/// The `score` that users see for a BM25 sum. Never -0, which would sort apart from 0.
#[inline]
pub(crate) fn as_score(bm25: f64) -> f32 {
    0.0 - bm25 as f32
}

pub(super) enum Collector<'a> {
    /// Keeps the best of the allowed rows.
    Best { top: &'a mut TopK, file: u32, map: RowMap<'a>, allowed: Option<&'a Bitmap> },
    /// Keeps every doc, in the order given.
    All(&'a mut Scored),
}

impl Collector<'_> {
    /// A doc that scores below this will not be kept.
    #[inline]
    pub(super) fn threshold(&self) -> f32 {
        match self {
            Self::Best { top, .. } => -top.cutoff(),
            Self::All(_) => f32::NEG_INFINITY,
        }
    }

    /// Whether any doc that scores `bound` or less may be kept. If the docs in question all have one
    /// length, their rows ascend from that of the `first`, which lets ties be refused too.
    #[inline]
    pub(super) fn admits(&self, bound: f64, first: Option<u32>) -> bool {
        let Self::Best { top, file, map, .. } = self else { return true };
        let score = as_score(bound);
        let row = first.filter(|_| score == top.cutoff()).map_or(0, |doc| map.row(doc));
        top.admits(Hit { score, address: RowAddress { file: *file, row } })
    }

    pub(super) fn filters(&self) -> bool {
        matches!(self, Self::Best { allowed: Some(_), .. })
    }

    #[inline]
    pub(super) fn allows(&self, doc: u32) -> bool {
        match self {
            Self::Best { map, allowed: Some(allowed), .. } => allowed.contains(map.row(doc)),
            _ => true,
        }
    }

    /// `doc` must be allowed.
    #[inline]
    pub(super) fn push(&mut self, doc: u32, score: f64) {
        match self {
            Self::Best { top, file, map, .. } => {
                let score = as_score(score);
                if score <= top.cutoff() {
                    top.push(Hit { score, address: RowAddress { file: *file, row: map.row(doc) } });
                }
            }
            Self::All(all) => {
                all.members.push(doc);
                all.scores.push(score);
            }
        }
    }
}
