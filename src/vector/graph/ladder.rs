//! How far a walk must go for a given recall, measured on each graph as it is built.
//!
//! A walk goes on until every node that it has met and not followed is farther than the `k`th nearest by a
//! share of that distance, its *overshoot*. So it goes farther for a query that many rows are about as near to.

use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::Graph;
use super::nibbles::Target;
use super::walk::{Near, Walker, keep_best};
use crate::vector::exact::Query;

/// The values of `k` that are measured. A greater `k` needs no more overshoot than a smaller.
const LEVELS: [usize; 2] = [10, 100];
/// The share of the allowed misses that the walk may use. The rest covers the luck of the sample.
const WALK_SHARE: f32 = 0.6;
/// Each rung overshoots by this much more than the last.
const RUNG_RATIO: f32 = 1.25;

/// For each level: overshoots, ascending, and the share of the true neighbours that each missed.
#[derive(Debug, Default)]
pub(super) struct Ladder([Vec<(f32, f32)>; LEVELS.len()]);

/// A sample query, and the distance to its last true neighbour at each level.
type Trial = (Target, [f32; LEVELS.len()]);

impl Ladder {
    /// Measures the graph of the first `nodes`, on the kind of query that it finds hardest.
    pub(super) fn measure(graph: &Graph, nodes: usize, kinds: &[Vec<Query>], stop: &AtomicBool) -> Self {
        let trials = |queries: &Vec<Query>| {
            queries
                .par_chunks(32)
                .filter(|_| !stop.load(Relaxed))
                .flat_map_iter(|some| trials(graph, nodes, some))
                .collect()
        };
        let kinds: Vec<Vec<Trial>> = kinds.iter().map(trials).collect();
        Self(std::array::from_fn(|level| {
            let mut rungs = Vec::new();
            for overshoot in std::iter::successors(Some(0.02), |last| Some(last * RUNG_RATIO)).take(24) {
                let Some(misses) =
                    kinds.iter().map(|trials| misses(graph, trials, level, overshoot)).collect::<Option<Vec<_>>>()
                else {
                    break;
                };
                let shares = misses.iter().map(|&(missed, wanted)| (missed + 1) as f32 / wanted as f32);
                rungs.push((overshoot, shares.fold(0.0, f32::max)));
                if misses.iter().all(|&(missed, wanted)| missed * 4000 <= wanted) {
                    break;
                }
            }
            rungs
        }))
    }

    /// `None` if no walk was seen to reach this recall.
    pub(super) fn overshoot(&self, k: usize, recall: f32) -> Option<f32> {
        let allowed = (1.0 - recall) * WALK_SHARE;
        let [few, many] = self.0.each_ref().map(|rungs| {
            let rung = rungs.iter().position(|&(_, missed)| missed <= allowed)?;
            let (overshoot, missed) = rungs[rung];
            Some(rungs[..rung].last().map_or(overshoot, |&(less, more_missed)| {
                less + (overshoot - less) * (more_missed / allowed).ln() / (more_missed / missed).ln()
            }))
        });
        match (k as f32 / LEVELS[0] as f32).log((LEVELS[1] / LEVELS[0]) as f32) {
            ..=0.0 => few,
            1.0.. => many,
            between => Some(few? + (many? - few?) * between),
        }
    }
}

/// How many true neighbours were missed, of how many. A walk that gives up counts for neither, since the
/// clustered index answers instead; `None` if most do.
fn misses(graph: &Graph, trials: &[Trial], level: usize, overshoot: f32) -> Option<(usize, usize)> {
    // Longer walks need fewer queries to meet as many neighbours.
    let (k, trials) = (LEVELS[level], &trials[..trials.len() >> (2 * level)]);
    let missed = trials.par_iter().map_init(Walker::default, |walker, (target, cutoffs)| {
        let found = graph.walk(walker, target, k, overshoot, |_| true)?;
        Some(k - found.iter().take(k).filter(|near| near.distance() <= cutoffs[level]).count())
    });
    let missed: Vec<usize> = missed.flatten().collect();
    (missed.len() * 2 > trials.len()).then(|| (missed.iter().sum(), missed.len() * k))
}

/// Finds the true neighbours of these queries in one pass over the codes.
fn trials(graph: &Graph, nodes: usize, queries: &[Query]) -> Vec<Trial> {
    let points = queries.iter().filter_map(|query| graph.space.place_query(query));
    let mut searches: Vec<_> =
        points.map(|(point, _)| (graph.nibbles.target(point), f32::INFINITY, BinaryHeap::new())).collect();
    let mut distances = Vec::new();
    for start in (0..nodes).step_by(128) {
        let some: Vec<u32> = (start as u32..nodes.min(start + 128) as u32).collect();
        for (target, cutoff, best) in &mut searches {
            graph.nibbles.distances(target, &some, &mut distances);
            for (&node, &distance) in some.iter().zip(&distances) {
                if distance < *cutoff {
                    *cutoff = keep_best(best, LEVELS[1], Near::new(distance, node)).map_or(*cutoff, Near::distance);
                }
            }
        }
    }
    let trial = |(target, _, best): (Target, f32, BinaryHeap<Near>)| {
        let best = best.into_sorted_vec();
        (target, LEVELS.map(|k| best.get(k - 1).map_or(f32::INFINITY, |near| near.distance())))
    };
    searches.into_iter().map(trial).collect()
}
