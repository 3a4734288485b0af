//! How far past the nearest clusters a search must look, measured on each file as it is written.
//!
//! A search for `k` rows walks the clusters from the nearest until it has passed `24 k` rows that it
//! may return. That cluster's rank, which is mostly its squared distance, is the search's *reference*.
//! It then probes every cluster within a *gap* of the reference. So a query that lies plainly within a
//! few clusters probes few, and one that is about as far from many, like a short question among long
//! passages, probes many.
//!
//! Gaps come from sample rows used as queries, twice each: once among all other rows, and once with the
//! row's whole cluster left out. The second stands for queries that resemble nothing stored, and keeps
//! duplicates from making a file look easier than it is. The wider of the two gaps is kept.

use rayon::prelude::*;

use super::exact::{Query, Stored};
use super::index::VectorIndex;
use super::probe::Probe;
use super::shortlist::Shortlist;
use super::space::Points;
use crate::Result;
use crate::codec::{Hit, Region, RowAddress, SearchStats, TopK};

/// The values of `k` that are measured.
const LEVELS: [usize; 5] = [1, 3, 10, 32, 100];
const GREATEST_LEVEL: usize = LEVELS[LEVELS.len() - 1];
/// The level whose references set the unit. A query that lies near the rows needs no narrower a gap than most do.
const UNIT_LEVEL: usize = 2;
/// Gaps are kept for missing all of the neighbours, a half, a quarter, and so on.
const HALVINGS: usize = 16;
/// The reference lies this many rows deep for each row asked for.
pub(super) const DEPTH: usize = 24;
/// The share of the allowed misses that probing may use. The rest covers the error of the codes and
/// the luck of the sample.
const PROBING_SHARE: f32 = 0.75;

#[derive(Clone, Debug)]
pub(super) struct Calibration {
    /// Gaps are multiples of the reference, or of this if the reference is smaller.
    unit: f32,
    /// By level and halving; infinite where the sample was too small to tell.
    gaps: [[f32; HALVINGS]; LEVELS.len()],
}

/// What one sample query needed, in one of its two uses.
struct Trial {
    /// By level.
    references: [f32; LEVELS.len()],
    /// For each true neighbour, nearest first, the rank of its cluster.
    needs: Vec<f32>,
}

impl Calibration {
    /// Probes everything.
    pub(super) const UNKNOWN: Self = Self { unit: 1.0, gaps: [[f32::INFINITY; HALVINGS]; LEVELS.len()] };
    pub(super) const FLOATS: usize = 1 + HALVINGS * LEVELS.len();

    pub(super) fn floats(&self) -> impl Iterator<Item = f32> + '_ {
        std::iter::once(self.unit).chain(self.gaps.as_flattened().iter().copied())
    }

    pub(super) fn from_floats(floats: &[f32]) -> Self {
        let mut calibration = Self { unit: floats[0], ..Self::UNKNOWN };
        calibration.gaps.as_flattened_mut().copy_from_slice(&floats[1..]);
        calibration
    }

    /// How many rows deep the reference lies, and the gap, that find this share of the nearest `k`.
    pub(super) fn setting(&self, k: usize, recall: f32) -> (usize, f32) {
        let halvings = -((1.0 - recall) * PROBING_SHARE).log2();
        let gap_of = |gaps: &[f32; HALVINGS]| match gaps.get(halvings as usize..) {
            Some(&[below, above, ..]) if above.is_finite() => below + (above - below) * halvings.fract(),
            _ => f32::INFINITY,
        };
        let levels = LEVELS.into_iter().zip(self.gaps.iter().map(gap_of));
        let mut usable = levels.filter(|&(level, gap)| level >= k.min(GREATEST_LEVEL) && gap.is_finite());
        let (level, gap) = usable.next().unwrap_or((k, f32::INFINITY));
        (level.max(k).saturating_mul(DEPTH), gap)
    }

    /// The rank up to which clusters are probed.
    pub(super) fn limit(&self, reference: f32, gap: f32) -> f32 {
        if reference.is_finite() { reference + gap * reference.max(self.unit) } else { f32::INFINITY }
    }

    /// `index` and `body` hold `points`, grouped into `clusters`.
    pub(super) fn measure(
        index: &VectorIndex,
        body: &Vec<u8>,
        points: &Points<'_>,
        clusters: &[Vec<u32>],
        row_clusters: &[u16],
    ) -> Result<Self> {
        let sampler = Sampler { index, body: Region::new(body, 0..body.len() as u64), points, clusters, row_clusters };
        let mut random = fastrand::Rng::with_seed(points.len() as u64);
        let count = (points.len() / 100).clamp(96, 768);
        let samples: Vec<u32> = (0..count).map(|_| random.u32(..points.len() as u32)).collect();
        let trials: Vec<_> = samples.par_iter().map(|&point| sampler.try_query(point)).collect::<Result<_>>()?;
        let (familiar, foreign): (Vec<Trial>, Vec<Trial>) = trials.into_iter().flatten().unzip();

        let mut references: Vec<f32> = familiar.iter().map(|trial| trial.references[UNIT_LEVEL]).collect();
        references.retain(|reference| reference.is_finite());
        references.sort_unstable_by(f32::total_cmp);
        let unit = references.get(references.len() * 9 / 10).map_or(1.0, |unit| unit.max(f32::MIN_POSITIVE));
        let gaps = std::array::from_fn(|level| {
            let (familiar, foreign) = (gaps_needed(&familiar, level, unit), gaps_needed(&foreign, level, unit));
            std::array::from_fn(|halving| familiar[halving].max(foreign[halving]))
        });
        Ok(Self { unit, gaps })
    }
}

/// For each halving, the gap that a neighbour of a new query exceeds with at most that chance.
fn gaps_needed(trials: &[Trial], level: usize, unit: f32) -> [f32; HALVINGS] {
    let mut gaps = Vec::new();
    for Trial { references, needs } in trials {
        let reference = references[level];
        if reference.is_infinite() {
            return [f32::INFINITY; HALVINGS];
        }
        gaps.extend(needs.iter().take(LEVELS[level]).map(|need| (need - reference).max(0.0) / reference.max(unit)));
    }
    gaps.sort_unstable_by(|a, b| b.total_cmp(a));
    // A new draw exceeds the j-th greatest of n with a chance of j / (n + 1) on average, but for one sample
    // j may be off by its square root. The neighbours of a query come and go together, so the very
    // greatest say little.
    std::array::from_fn(|halving| {
        let rank = (gaps.len() + 1) as f32 / (1 << halving) as f32;
        match (rank - rank.sqrt()) as usize {
            rank if rank < LEVELS[level].isqrt() => f32::INFINITY,
            rank => gaps[rank - 1],
        }
    })
}

struct Sampler<'a> {
    index: &'a VectorIndex,
    body: Region<'a>,
    points: &'a Points<'a>,
    clusters: &'a [Vec<u32>],
    row_clusters: &'a [u16],
}

impl Sampler<'_> {
    /// Searches the whole file for one point's neighbours: with its cluster, and without.
    fn try_query(&self, point: u32) -> Result<Option<(Trial, Trial)>> {
        let points = self.points;
        let values: Vec<f64> = points.vectors(&[point])[0].values().collect();
        let query = Query::new("", points.space.metric, &values, None)?;
        let Some(mut probe) = Probe::new(self.index, &query, None) else { return Ok(None) };
        let score = |batch: &[u32], top: &mut TopK| {
            Stored::prefetched(&points.vectors(batch)).zip(batch).try_for_each(|(vector, &point)| {
                let address = RowAddress { file: 0, row: points.rows[point as usize] };
                query.distance(vector).map(|score| top.push(Hit { score, address }))
            })
        };
        let own = usize::from(self.row_clusters[points.rows[point as usize] as usize]);
        let references_with = LEVELS.map(|level| probe.reference(level * DEPTH));
        probe.leave_out(own);
        let references_without = LEVELS.map(|level| probe.reference(level * DEPTH));

        let (mut shortlist, mut top) = (Shortlist::new(GREATEST_LEVEL, 0.9), TopK::new(GREATEST_LEVEL));
        probe.choose(f32::INFINITY);
        probe.scan(self.body, 0, &mut shortlist, &SearchStats::default())?;
        // Where the codes cannot tell rows apart, the likeliest few thousand are sample enough.
        for _ in 0..32 {
            let Some(batch) = shortlist.next_batch(top.cutoff(), false) else { break };
            let batch: Vec<u32> = batch.iter().map(|address| points.point_of(address.row)).collect();
            score(&batch, &mut top)?;
        }
        let without = top.clone();
        let others: Vec<u32> = self.clusters[own].iter().copied().filter(|&other| other != point).take(4096).collect();
        score(&others, &mut top)?;
        let need = |hit: Hit| probe.ranks[usize::from(self.row_clusters[hit.address.row as usize])];
        let trial =
            |references, top: TopK| Trial { references, needs: top.into_sorted().into_iter().map(need).collect() };
        Ok(Some((trial(references_with, top), trial(references_without, without))))
    }
}
