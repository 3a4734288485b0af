//! One query in one file: which clusters to probe, and the scan of their codes.
//!
//! The choice needs only the heads, so a remote search fetches all of its codes in one round.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::calibration::DEPTH;
use super::codes::{self, BLOCK_ROWS, Run, Sink, Tables};
use super::exact::Query;
use super::floats::squared_length;
use super::index::VectorIndex;
use super::shortlist::Shortlist;
use super::space::Scoring;
use crate::Result;
use crate::codec::{Bitmap, Region, RowAddress, SearchStats};

/// At one distance from the query, a tight cluster holds more of its neighbours than a loose one.
const SPREAD_SHARE: f32 = 1.0 / 3.0;

/// A cluster that has rows to return, and how many.
#[derive(Clone, Copy)]
struct Step {
    cluster: usize,
    rows: usize,
}

pub(crate) struct Probe<'a> {
    index: &'a VectorIndex,
    point: Vec<f32>,
    scoring: Scoring,
    /// For each block, the rows that may be returned.
    masks: Cow<'a, [u16]>,
    /// Squared, to each centroid, and how far out each may be.
    distances: Vec<f32>,
    errors: Vec<f32>,
    /// Each cluster's distance plus [`SPREAD_SHARE`] of its spread: what clusters are ordered and chosen by.
    pub(super) ranks: Vec<f32>,
    /// The nearest clusters, in order, as far as they have been needed.
    walked: Vec<Step>,
    /// The others, by the bits of their rank and then by number. The last `sorted` are the nearest, in order.
    unwalked: Vec<Reverse<u64>>,
    sorted: usize,
    chosen: Vec<usize>,
}

impl<'a> Probe<'a> {
    /// `None` if only an exact scan can answer this query.
    pub(crate) fn new(index: &'a VectorIndex, query: &Query, allowed: Option<&Bitmap>) -> Option<Self> {
        let (point, scoring) = index.head.space.place_query(query)?;
        let masks = allowed.map_or(Cow::Borrowed(&index.filled[..]), |allowed| index.masks_of(allowed).into());
        let (distances, errors) = index.head.centroids.estimate_distances(&index.centroid_lengths, &point);
        let ranks =
            distances.iter().zip(&index.head.shapes).map(|(distance, shape)| distance + SPREAD_SHARE * shape.spread);
        let ranks: Vec<f32> = ranks.collect();
        let key = |(cluster, rank): (usize, &f32)| Reverse(u64::from(rank.to_bits()) << 32 | cluster as u64);
        let (walked, unwalked) = (Vec::new(), ranks.iter().enumerate().map(key).collect());
        Some(Self {
            index,
            point,
            scoring,
            masks,
            distances,
            errors,
            ranks,
            walked,
            unwalked,
            sorted: 0,
            chosen: Vec::new(),
        })
    }

    /// Chooses the clusters of every file of a search, so that together they hold this share of the
    /// `k` nearest rows.
    ///
    /// Each file could search for `k` rows of its own, but most need not: a file's reference is drawn in
    /// to where the other files already offer plenty of rows, and its `k` is its share of the rows nearby.
    pub(crate) fn plan(probes: &mut [Self], k: usize, recall: f32) {
        if let [probe] = probes {
            let limit = probe.limit(k, recall, f32::INFINITY, 1.0);
            return probe.choose(limit);
        }
        let depth = k.saturating_mul(DEPTH);
        probes.iter_mut().for_each(|probe| _ = probe.reference(depth.saturating_mul(16)));
        // Files differ in how tight their clusters are, so they are compared both by a cluster's rank
        // and by the mean distance to its rows, and the more generous answer is taken.
        let [by_rank, to_rows] = [SPREAD_SHARE, 1.0].map(|weight| {
            let mut steps: Vec<(f32, usize)> = probes.iter().flat_map(|probe| probe.scored_steps(weight)).collect();
            steps.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            value_at_depth(steps, depth.saturating_mul(probes.len().max(4)))
        });
        let ceilings: Vec<f32> = probes.iter().map(|probe| probe.ceiling(by_rank, to_rows)).collect();
        let nearby = probes.iter_mut().zip(&ceilings).map(|(probe, &ceiling)| {
            let limit = probe.limit(k, recall.min(0.95), ceiling, 0.5);
            let within = (0..probe.ranks.len()).filter(|&cluster| probe.ranks[cluster] <= limit);
            within.map(|cluster| probe.rows_in(cluster)).sum()
        });
        let nearby: Vec<usize> = nearby.collect();
        let total = nearby.iter().sum::<usize>().max(1);
        for ((probe, ceiling), rows) in probes.iter_mut().zip(ceilings).zip(nearby) {
            let share = (k as f64 * rows as f64 / total as f64).ceil() as usize;
            let limit = probe.limit(share.clamp(1, k), recall, ceiling, 1.0);
            probe.choose(limit);
        }
        let chosen = probes.iter().flat_map(|probe| probe.chosen.iter().map(|&cluster| (0.0, probe.rows_in(cluster))));
        if value_at_depth(chosen, k).is_infinite() {
            // Too few rows for a full page.
            probes.iter_mut().for_each(|probe| probe.choose(f32::INFINITY));
        }
    }

    /// The rank to probe up to, with the reference at most `ceiling` and `part` of the gap.
    fn limit(&mut self, k: usize, recall: f32, ceiling: f32, part: f32) -> f32 {
        let calibration = &self.index.head.calibration;
        let (depth, gap) = calibration.setting(k, recall);
        calibration.limit(self.reference(depth).min(ceiling), gap * part)
    }

    /// The score and rows of each cluster walked, with `weight` times its spread added to its distance.
    fn scored_steps(&self, weight: f32) -> impl Iterator<Item = (f32, usize)> {
        self.walked.iter().map(move |&Step { cluster, rows }| {
            (self.scoring.score(self.distances[cluster] + weight * self.index.head.shapes[cluster].spread), rows)
        })
    }

    /// The references that all the files share, as a rank in this one.
    fn ceiling(&self, by_rank: f32, to_rows: f32) -> f32 {
        let spread = self.walked.first().map_or(0.0, |step| self.index.head.shapes[step.cluster].spread);
        let by_rows = self.scoring.squared_distance(to_rows) - (1.0 - SPREAD_SHARE) * spread;
        self.scoring.squared_distance(by_rank).max(by_rows).max((1.0 + SPREAD_SHARE) * spread)
    }

    fn rows_in(&self, cluster: usize) -> usize {
        self.masks[self.index.blocks_of(cluster)].iter().map(|mask| mask.count_ones() as usize).sum()
    }

    /// The rank of the cluster at which the nearest ones hold `depth` rows to return.
    pub(super) fn reference(&mut self, depth: usize) -> f32 {
        let mut passed: usize = self.walked.iter().map(|step| step.rows).sum();
        while passed < depth
            && let Some(cluster) = self.next_cluster()
        {
            let rows = self.rows_in(cluster);
            self.walked.extend((rows > 0).then_some(Step { cluster, rows }));
            passed += rows;
        }
        value_at_depth(self.walked.iter().map(|step| (self.ranks[step.cluster], step.rows)), depth)
    }

    fn next_cluster(&mut self) -> Option<usize> {
        if self.sorted == 0 && !self.unwalked.is_empty() {
            self.sorted = (4 * (self.ranks.len() - self.unwalked.len())).max(16).min(self.unwalked.len());
            let farther = self.unwalked.len() - self.sorted;
            self.unwalked.select_nth_unstable(farther).2.sort_unstable();
        }
        let Reverse(key) = self.unwalked.pop()?;
        self.sorted -= 1;
        Some(key as u32 as usize)
    }

    /// Treats a cluster as empty.
    pub(super) fn leave_out(&mut self, cluster: usize) {
        self.masks.to_mut()[self.index.blocks_of(cluster)].fill(0);
        self.walked.retain(|step| step.cluster != cluster);
    }

    /// Chooses the clusters within `limit`, and any whose ball holds the query, so that a stored vector always
    /// finds its own row. The nearest come first, to bring the cutoff down early, and the rest in file order.
    pub(super) fn choose(&mut self, limit: f32) {
        let clusters = self.ranks.iter().zip(&self.distances).zip(&self.index.head.shapes);
        let mut wanted: Vec<bool> = clusters
            .map(|((&rank, &distance), shape)| (rank <= limit) | (distance <= 1.02 * shape.radius * shape.radius))
            .collect();
        // Written without branches, which would be mispredicted half of the time.
        let (mut chosen, mut count) = (vec![0; wanted.len() + 1], 0);
        for cluster in self.walked.iter().map(|step| step.cluster).chain(0..wanted.len()) {
            chosen[count] = cluster;
            count += usize::from(std::mem::take(&mut wanted[cluster]));
        }
        chosen.truncate(count);
        if matches!(self.masks, Cow::Owned(_)) {
            chosen.retain(|&cluster| self.rows_in(cluster) > 0);
        }
        self.chosen = chosen;
    }

    /// The score of the nearest centroid: files are best scanned in this order.
    pub(crate) fn promise(&self) -> f32 {
        self.walked.first().map_or(f32::INFINITY, |step| self.scoring.score(self.distances[step.cluster]))
    }

    /// How many bytes of codes [`Self::scan`] may read.
    pub(crate) fn bytes(&self) -> u64 {
        self.chosen.iter().map(|&cluster| self.index.bytes_of(cluster)).map(|range| range.end - range.start).sum()
    }

    /// Wants every range that [`Self::scan`] may read.
    pub(crate) fn want(&self, body: Region<'_>) {
        self.chosen.iter().for_each(|&cluster| body.want(self.index.bytes_of(cluster)));
    }

    /// Adds the rows that may be among the nearest to `shortlist`, as rows of `file`. The wanted ranges
    /// must have been loaded.
    pub(crate) fn scan(
        &self,
        body: Region<'_>,
        file: u32,
        shortlist: &mut Shortlist,
        stats: &SearchStats,
    ) -> Result<()> {
        if self.chosen.is_empty() {
            return Ok(());
        }
        let mut rotated = self.point.clone();
        self.index.rotation.apply(&mut rotated, &mut self.point.clone());
        let (tables, length) = (Tables::new(&rotated), squared_length(&self.point).sqrt());
        let (deviations, limit) = (shortlist.deviations(), self.scoring.squared_distance(shortlist.cutoff()));
        let start = shortlist.len();
        let mut sink = Collector { scoring: self.scoring, file, shortlist, limit, first_slots: Vec::new() };

        // The few nearest clusters often rule out most of the others, whose rows all lie too far away.
        let (nearest, others) = self.chosen.split_at(self.chosen.len().min(4));
        let mut runs = Vec::with_capacity(self.chosen.len());
        for clusters in [nearest, others] {
            for &cluster in clusters {
                let (offset, radius) = (self.distances[cluster], self.index.head.shapes[cluster].radius);
                let slack = rounding_slack(length, offset.sqrt() + radius) + self.errors[cluster];
                if (offset.sqrt() - radius).max(0.0).powi(2) - slack <= sink.limit {
                    let (blocks, margin) = (self.index.blocks_of(cluster), deviations * tables.deviation(offset));
                    sink.first_slots.push(blocks.start * BLOCK_ROWS);
                    let (blocks, masks) = (body.read(self.index.bytes_of(cluster))?, &self.masks[blocks]);
                    runs.push(Run { blocks, masks, offset, margin, slack });
                }
            }
            codes::scan(&tables, &runs, &mut sink);
            stats.clusters_probed.add(runs.len() as u64);
            runs.clear();
            sink.first_slots.clear();
        }
        shortlist.renumber(start, &self.index.rows);
        Ok(())
    }
}

/// More than f32 arithmetic can be out by, in a squared distance of up to `reach` squared from a point
/// that lies `length` from the origin.
pub(super) fn rounding_slack(length: f32, reach: f32) -> f32 {
    4e-6 * reach * (length + reach) + 1e-12 * length * length + 1e-30
}

/// The value of the step that brings the rows to `depth`; infinity if there are fewer.
fn value_at_depth(steps: impl IntoIterator<Item = (f32, usize)>, depth: usize) -> f32 {
    let mut passed = 0;
    let last = steps.into_iter().find(|(_, rows)| {
        passed += rows;
        passed >= depth
    });
    last.map_or(f32::INFINITY, |(value, _)| value)
}

/// Turns a scan's squared distances into a shortlist's scores.
struct Collector<'a> {
    scoring: Scoring,
    file: u32,
    shortlist: &'a mut Shortlist,
    limit: f32,
    /// For each run.
    first_slots: Vec<usize>,
}

impl Sink for Collector<'_> {
    #[inline(always)]
    fn limit(&self) -> f32 {
        self.limit
    }

    #[inline]
    fn offer(&mut self, run: usize, row: usize, estimate: f32, error: f32) {
        let address = RowAddress { file: self.file, row: (self.first_slots[run] + row) as u32 };
        let scoring = self.scoring;
        let [lower, estimate, upper] = [estimate - error, estimate, estimate + error].map(|value| scoring.score(value));
        let before = self.shortlist.cutoff();
        self.shortlist.push(address, lower, estimate, upper);
        if upper < before {
            self.limit = scoring.squared_distance(self.shortlist.cutoff());
        }
    }
}
