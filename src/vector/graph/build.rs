//! Builds a graph.
//!
//! Nodes join in batches. Each node of a batch finds its links in the graph as it stood before the
//! batch, and then the links back are added. So threads share nothing that changes, and the graph is the
//! same however many there are.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::nibbles::{Nibbles, Target};
use super::walk::{DEGREE, Layer, Near, Walker, plain_beam};
use super::{Graph, Ladder};
use crate::Result;
use crate::codec::{Bitmap, RowAddress};
use crate::vector::exact::{Query, Stored};
use crate::vector::space::Space;
use crate::vector::{Metric, VectorSummary};

/// Each layer has this many times the nodes of the one above.
const LAYER_RATIO: usize = 32;
const MAX_SAMPLES: usize = 512;
/// How many near nodes a new one chooses its links from.
const BUILD_WIDTH: usize = 100;
/// The most links that a new node starts with.
const FIRST_LINKS: usize = 32;

/// Gives each row a node.
pub(crate) struct GraphPlan {
    /// By node. The samples come last.
    rows: Vec<RowAddress>,
    /// The node of each row, in the order that the rows were given.
    nodes: Vec<u32>,
}

impl GraphPlan {
    /// `rows` is not empty, and each has a distance from a query.
    pub(crate) fn new(rows: &[RowAddress]) -> Self {
        let mut nodes: Vec<u32> = (0..rows.len() as u32).collect();
        fastrand::Rng::with_seed(rows.len() as u64).shuffle(&mut nodes);
        let mut by_node = rows.to_vec();
        nodes.iter().zip(rows).for_each(|(&node, &row)| by_node[node as usize] = row);
        Self { rows: by_node, nodes }
    }

    /// The rows whose vectors [`Self::start`] needs, ascending.
    pub(crate) fn samples(&self) -> Vec<RowAddress> {
        let count = (self.rows.len() / 8).min(MAX_SAMPLES);
        let mut samples = self.rows[self.rows.len() - count..].to_vec();
        samples.sort_unstable();
        samples
    }

    /// `summaries` are those of the rows' files.
    pub(crate) fn start(
        self,
        metric: Metric,
        summaries: &[&VectorSummary],
        samples: Vec<Vec<f64>>,
    ) -> Result<GraphBuilder> {
        let dimensions = summaries.iter().map(|summary| summary.dimensions).max().unwrap_or(0) as usize;
        let scale = summaries.iter().map(|summary| summary.scale).fold(f64::INFINITY, f64::min);
        let space = Space::new(metric, dimensions, scale).centered_on(samples.iter().map(|sample| Stored::of(sample)));
        let nibbles = Nibbles::new(self.rows.len(), space.width())?;
        let graph = Graph { space, nibbles, layers: Vec::new(), rows: self.rows, ladder: Ladder::default() };
        Ok(GraphBuilder { graph, nodes: self.nodes.into_iter(), samples })
    }
}

/// Takes every row's vector, and then links them.
pub(crate) struct GraphBuilder {
    graph: Graph,
    nodes: std::vec::IntoIter<u32>,
    samples: Vec<Vec<f64>>,
}

impl GraphBuilder {
    /// Adds the vector of the next row.
    pub(crate) fn push(&mut self, vector: Stored<'_>) {
        let mut point = vec![0.0; self.graph.space.width()];
        self.graph.space.place(vector, vector.squared_norm(), &mut point);
        if let Some(node) = self.nodes.next() {
            self.graph.nibbles.set(node, point);
        }
    }

    /// Runs on the rayon pool. `None` if `stop` was set meanwhile.
    pub(crate) fn finish(self, stop: &AtomicBool) -> Result<Option<Graph>> {
        let Self { mut graph, samples, .. } = self;
        let (count, held_out) = (graph.rows.len(), graph.rows.len() - samples.len());
        let sizes = std::iter::successors(Some(count), |size| Some(size / LAYER_RATIO).filter(|&size| size >= 8));
        for size in sizes.collect::<Vec<_>>().into_iter().rev() {
            let linked = graph.layers.last().map_or(1, Layer::len);
            graph.layers.push(Layer::below(graph.layers.last(), size)?);
            link(&mut graph, linked..size.min(held_out), stop);
        }
        if stop.load(Relaxed) {
            return Ok(None);
        }
        connect(&mut graph, held_out, stop);
        // A row that is in the graph already is too easy a query, so the samples join only afterwards.
        // Moved, they stand for queries that resemble nothing stored.
        let moved = samples
            .array_windows()
            .map(|[a, b, c]| a.iter().zip(b).zip(c).map(|((a, b), c)| a + 0.5 * (b - c)).collect());
        let kinds = [&moved.collect(), &samples].map(|kind: &Vec<Vec<f64>>| {
            kind.iter().filter_map(|values| Query::new("", graph.space.metric, values, None).ok()).collect()
        });
        graph.ladder = Ladder::measure(&graph, held_out, &kinds, stop);
        link(&mut graph, held_out..count, stop);
        connect(&mut graph, count, stop);
        Ok((!stop.load(Relaxed)).then_some(graph))
    }
}

/// Links these nodes into the last layer, which has all of those before them.
fn link(graph: &mut Graph, mut nodes: Range<usize>, stop: &AtomicBool) {
    while !nodes.is_empty() && !stop.load(Relaxed) {
        // The nodes of a batch cannot find each other, so it is a small part of the graph.
        let batch = nodes.start as u32..(nodes.start + (nodes.start / 32).clamp(1, 8192)).min(nodes.end) as u32;
        nodes.start = batch.end as usize;
        let Graph { nibbles, layers, .. } = graph;

        let choose = |(walker, pruner): &mut (Walker, Pruner), node| {
            nibbles.aim_at(node, &mut pruner.target);
            let found = walker.walk(nibbles, layers, &pruner.target, &plain_beam(BUILD_WIDTH)).unwrap_or_default();
            (node, pruner.prune(nibbles, found.to_vec(), FIRST_LINKS))
        };
        let fresh: Vec<(u32, Vec<u32>)> =
            batch.into_par_iter().with_min_len(16).map_init(Default::default, choose).collect();

        let Some(layer) = layers.last_mut() else { return };
        let mut back: Vec<(u32, u32)> =
            fresh.iter().flat_map(|(node, links)| links.iter().map(|&to| (to, *node))).collect();
        back.par_sort_unstable();
        let extend = |pruner: &mut Pruner, added: &[(u32, u32)]| {
            let node = added[0].0;
            let links: Vec<u32> = layer.links(node).iter().copied().chain(added.iter().map(|link| link.1)).collect();
            (node, if links.len() <= DEGREE { links } else { pruner.thin(nibbles, node, &links) })
        };
        let extended: Vec<(u32, Vec<u32>)> =
            back.par_chunk_by(|a, b| a.0 == b.0).map_init(Pruner::default, extend).collect();
        fresh.iter().chain(&extended).for_each(|(node, links)| layer.set_links(*node, links));
    }
}

/// Gives a way in to each of the first `nodes` that pruning left without one, as it does most of a set of duplicates.
fn connect(graph: &mut Graph, nodes: usize, stop: &AtomicBool) {
    let Graph { nibbles, layers, .. } = graph;
    // A node with no room loses a link, which may cut off another.
    for _ in 0..3 {
        let Some(layer) = layers.last() else { return };
        let (mut reached, mut pending) = (Bitmap::from_members(nodes as u32, [0]), vec![0]);
        while let Some(node) = pending.pop() {
            for &next in layer.links(node) {
                pending.extend((!reached.contains(next)).then_some(next));
                reached.insert(next);
            }
        }
        let host = |(walker, target): &mut (Walker, Target), orphan| {
            nibbles.aim_at(orphan, target);
            let found = walker.walk(nibbles, layers, target, &plain_beam(16)).unwrap_or_default();
            (orphan, found.iter().map(|near| near.node()).find(|&node| reached.contains(node)).unwrap_or(0))
        };
        let orphans = (0..nodes as u32).into_par_iter().filter(|&node| !reached.contains(node) && !stop.load(Relaxed));
        let hosts: Vec<(u32, u32)> = orphans.map_init(Default::default, host).collect();
        let Some(layer) = layers.last_mut().filter(|_| !hosts.is_empty()) else { return };
        for (orphan, host) in hosts {
            if let Some(displaced) = layer.force_link(host, orphan) {
                layer.force_link(orphan, displaced);
            }
        }
    }
}

/// Chooses links that lead in different directions.
#[derive(Default)]
struct Pruner {
    target: Target,
    nodes: Vec<u32>,
    distances: Vec<f32>,
}

impl Pruner {
    /// Takes candidates nearest first, and drops those that one already taken is nearer to.
    fn prune(&mut self, nibbles: &Nibbles, mut candidates: Vec<Near>, most: usize) -> Vec<u32> {
        let mut links = Vec::with_capacity(most);
        while links.len() < most && !candidates.is_empty() {
            let taken = candidates.remove(0).node();
            links.push(taken);
            self.nodes.clear();
            self.nodes.extend(candidates.iter().map(|near| near.node()));
            nibbles.aim_at(taken, &mut self.target);
            nibbles.distances(&self.target, &self.nodes, &mut self.distances);
            let mut kept = 0;
            for (at, distance) in self.distances.iter().enumerate() {
                candidates[kept] = candidates[at];
                kept += usize::from(*distance > candidates[at].distance());
            }
            candidates.truncate(kept);
        }
        links
    }

    /// Prunes a node's links when there are too many, and leaves room for a few more.
    fn thin(&mut self, nibbles: &Nibbles, node: u32, links: &[u32]) -> Vec<u32> {
        nibbles.prefetch(links);
        nibbles.aim_at(node, &mut self.target);
        nibbles.distances(&self.target, links, &mut self.distances);
        let mut candidates: Vec<Near> =
            links.iter().zip(&self.distances).map(|(&to, &distance)| Near::new(distance, to)).collect();
        candidates.sort_unstable();
        self.prune(nibbles, candidates, DEGREE - 4)
    }
}
