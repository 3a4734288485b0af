//! Graphs against exact scans.

use std::sync::atomic::AtomicBool;

use super::*;
use crate::codec::{Hit, TopK};
use crate::vector::exact::Stored;
use crate::vector::tests::{Vectors, around, array, assert_misses, embeddings, noise, randoms};
use crate::vector::{VectorSettings, build_vector_index};

struct Built {
    vectors: Vectors,
    graph: Graph,
}

fn address(row: usize) -> RowAddress {
    RowAddress { file: 0, row: row as u32 }
}

fn build(metric: Metric, vectors: &Vectors, stop: bool) -> Option<Graph> {
    let (_, summary) = build_vector_index(&VectorSettings { metric }, &[array(vectors)]).unwrap();
    let plan = GraphPlan::new(&(0..vectors.len()).map(address).collect::<Vec<_>>());
    let samples = plan.samples().iter().map(|sample| vectors[sample.row as usize].clone()).collect();
    let mut builder = plan.start(metric, &[&summary], samples).unwrap();
    vectors.iter().for_each(|vector| builder.push(Stored::of(vector)));
    builder.finish(&AtomicBool::new(stop)).unwrap()
}

impl Built {
    fn new(metric: Metric, vectors: Vectors) -> Self {
        Self { graph: build(metric, &vectors, false).unwrap(), vectors }
    }

    /// Checks the recall of the queries that the graph answers, and returns how many those are.
    #[track_caller]
    fn answered(&self, queries: &[Vec<f64>], k: usize, recall: f32, keep: impl Fn(&[f64]) -> bool) -> usize {
        let (mut answered, mut missed) = (0, 0);
        let locate = |address: RowAddress| keep(&self.vectors[address.row as usize]).then_some(address);
        for values in queries {
            let query = Query::new("v", self.graph.space.metric, values, None).unwrap();
            let Some(mut shortlist) = self.graph.search(&query, k, recall, true, locate) else { continue };
            let hit = |address: RowAddress| Hit {
                score: query.distance(Stored::of(&self.vectors[address.row as usize])).unwrap(),
                address,
            };
            let (mut found, mut exact) = (TopK::new(k), TopK::new(k));
            (0..self.vectors.len()).map(address).filter_map(locate).for_each(|address| exact.push(hit(address)));
            while let Some(batch) = shortlist.next_batch(found.cutoff(), false) {
                batch.into_iter().for_each(|address| found.push(hit(address)));
            }
            let found = found.into_sorted();
            assert!(found.len() == k && found.iter().all(|hit| locate(hit.address).is_some()));
            missed += found.iter().filter(|hit| hit.score > exact.cutoff()).count();
            answered += 1;
        }
        assert_misses(missed, answered * k, k, recall);
        answered
    }
}

#[test]
fn recall_holds_for_every_metric_and_under_filters() {
    for (mut random, metric) in randoms().flat_map(|random| Metric::ALL.map(|metric| (random.clone(), metric))) {
        let built = Built::new(metric, embeddings(&mut random, 1000, 24));
        let queries = embeddings(&mut random, 40, 24);
        assert_eq!(built.answered(&queries, 10, 0.99, |_| true), 40);
        assert_eq!(built.answered(&queries, 10, 0.99, |vector| vector[0] < 0.0), 40);
        assert_eq!(built.answered(&noise(&mut random, 10, 24), 50, 0.95, |_| true), 10);
        assert_eq!(built.answered(&queries[..2], 10, 0.99, |_| false), 0);
    }
}

#[test]
fn on_clumps_and_duplicates_a_graph_is_right_or_declines() {
    for mut random in randoms() {
        for (clumps, deviation) in [(10, 0.2), (3, 1e-4), (40, 0.0), (1, 0.0)] {
            let centers = noise(&mut random, clumps, 16);
            let built = Built::new(Metric::L2, around(&mut random, &centers, 700, deviation));
            built.answered(&around(&mut random, &centers, 20, deviation), 10, 0.98, |_| true);
            built.answered(&noise(&mut random, 20, 16), 10, 0.98, |_| true);
        }
    }
}

#[test]
fn a_tiny_graph_declines_and_a_stopped_build_gives_none() {
    let random = &mut fastrand::Rng::with_seed(1);
    for count in [1, 2, 40] {
        let built = Built::new(Metric::Cosine, noise(random, count, 3));
        assert_eq!(built.answered(&noise(random, 3, 3), 5, 0.99, |_| true), 0);
    }
    assert!(build(Metric::L2, &noise(random, 100, 3), true).is_none());
}
