//! The layers of a graph, and the best-first walk through them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::memory::HugeArray;
use super::nibbles::{Nibbles, Target};
use crate::Result;
use crate::vector::floats::prefetch;

/// The most links from one node.
pub(super) const DEGREE: usize = 47;
/// How many nodes a walk hands down from one layer to the next.
const DESCENT_WIDTH: usize = 6;

/// The number of links, then the links: whole cache lines.
pub(super) type Links = [u32; DEGREE + 1];

/// Links among the first so many nodes. Nodes are numbered at random, so any prefix is a fair sample.
pub(super) struct Layer(HugeArray<Links>);

impl Layer {
    /// Starts with the links of the layer above.
    pub(super) fn below(upper: Option<&Self>, nodes: usize) -> Result<Self> {
        let mut links = HugeArray::zeroed(nodes)?;
        upper.inspect(|upper| links[..upper.len()].copy_from_slice(&upper.0));
        Ok(Self(links))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn links(&self, node: u32) -> &[u32] {
        let [count, links @ ..] = &self.0[node as usize];
        &links[..*count as usize]
    }

    /// Adds a link, in place of the last one if there is no room, and returns that one.
    pub(super) fn force_link(&mut self, node: u32, to: u32) -> Option<u32> {
        let [count, links @ ..] = &mut self.0[node as usize];
        let displaced = (*count as usize == DEGREE).then_some(links[DEGREE - 1]);
        *count += u32::from(displaced.is_none());
        links[*count as usize - 1] = to;
        displaced
    }

    pub(super) fn set_links(&mut self, node: u32, to: &[u32]) {
        let [count, links @ ..] = &mut self.0[node as usize];
        *count = to.len() as u32;
        links[..to.len()].copy_from_slice(to);
    }
}

/// A node and its squared distance, which is not negative. Sorts nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Near(u64);

impl Near {
    #[inline]
    pub(super) fn new(squared_distance: f32, node: u32) -> Self {
        Self(u64::from(squared_distance.to_bits()) << 32 | u64::from(node))
    }

    #[inline]
    pub(super) fn node(self) -> u32 {
        self.0 as u32
    }

    #[inline]
    pub(super) fn distance(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }
}

/// How far a walk goes: through every node it meets that is nearer than `limit` of the distance to the
/// `width`th nearest acceptable one.
pub(super) struct Beam<L, A> {
    pub(super) width: usize,
    pub(super) limit: L,
    pub(super) accept: A,
    /// It gives up after measuring this many nodes.
    pub(super) patience: usize,
}

/// A beam that takes any node and never gives up.
pub(super) fn plain_beam(width: usize) -> Beam<impl Fn(f32) -> f32, impl Fn(u32) -> bool> {
    Beam { width, limit: |distance| distance, accept: |_| true, patience: usize::MAX }
}

/// The buffers of a walk, kept from one to the next.
#[derive(Default)]
pub(super) struct Walker {
    seen: Vec<u64>,
    /// The nodes whose bits are set in `seen`.
    met: Vec<u32>,
    distances: Vec<f32>,
    frontier: BinaryHeap<Reverse<Near>>,
    best: BinaryHeap<Near>,
    found: Vec<Near>,
}

impl Walker {
    /// Descends `layers`, top first, and returns the acceptable nodes of the last that lie within the
    /// beam's limit, nearest first; `None` if the beam ran out of patience.
    pub(super) fn walk(
        &mut self,
        nibbles: &Nibbles,
        layers: &[Layer],
        target: &Target,
        beam: &Beam<impl Fn(f32) -> f32, impl Fn(u32) -> bool>,
    ) -> Option<&[Near]> {
        let (last, upper) = layers.split_last()?;
        self.seen.resize(self.seen.len().max(last.len().div_ceil(64)), 0);
        self.found.clear();
        self.found.push(Near::new(0.0, 0));
        for layer in upper {
            self.walk_layer(nibbles, layer, target, &plain_beam(DESCENT_WIDTH))?;
        }
        self.walk_layer(nibbles, last, target, beam)?;
        Some(&self.found)
    }

    /// Starts from the nodes in `found`, and replaces them.
    fn walk_layer(
        &mut self,
        nibbles: &Nibbles,
        layer: &Layer,
        target: &Target,
        beam: &Beam<impl Fn(f32) -> f32, impl Fn(u32) -> bool>,
    ) -> Option<()> {
        self.met.drain(..).for_each(|node| self.seen[node as usize / 64] = 0);
        self.frontier.clear();
        self.best.clear();
        let entries: Vec<u32> = self.found.drain(..).map(Near::node).collect();
        self.meet(&entries, nibbles);

        let (mut measured, mut limit) = (0, f32::INFINITY);
        loop {
            // The next node's links are followed before the last one's are measured, so that memory is
            // never idle. That strays a little from best-first order.
            let ready = self.met.len();
            if let Some(&Reverse(next)) = self.frontier.peek().filter(|next| next.0.distance() <= limit) {
                self.frontier.pop();
                self.meet(layer.links(next.node()), nibbles);
            } else if measured == ready {
                break;
            }
            let nodes = &self.met[measured..ready];
            nibbles.distances(target, nodes, &mut self.distances);
            for (&node, &distance) in nodes.iter().zip(&self.distances) {
                if distance >= limit {
                    continue;
                }
                let near = Near::new(distance, node);
                prefetch(bytemuck::bytes_of(&layer.0[node as usize]));
                self.frontier.push(Reverse(near));
                if (beam.accept)(node) {
                    self.found.push(near);
                    if let Some(worst) = keep_best(&mut self.best, beam.width, near) {
                        limit = (beam.limit)(worst.distance());
                    }
                }
            }
            measured = ready;
            if measured > beam.patience {
                return None;
            }
        }
        self.found.retain(|near| near.distance() <= limit);
        self.found.sort_unstable();
        Some(())
    }

    /// Adds the nodes not yet seen to `met`, and asks memory for their codes.
    #[inline]
    fn meet(&mut self, nodes: &[u32], nibbles: &Nibbles) {
        let start = self.met.len();
        self.met.resize(start + nodes.len(), 0);
        let (fresh, seen, mut count) = (&mut self.met[start..], self.seen.as_mut_slice(), 0);
        for &node in nodes {
            let (word, bit) = (&mut seen[node as usize / 64], 1 << (node % 64));
            fresh[count] = node;
            count += usize::from(*word & bit == 0);
            *word |= bit;
        }
        self.met.truncate(start + count);
        nibbles.prefetch(&self.met[start..]);
    }
}

/// Keeps the `width` nearest. Returns the farthest of them if that has changed and there are so many.
#[inline]
pub(super) fn keep_best(best: &mut BinaryHeap<Near>, width: usize, near: Near) -> Option<Near> {
    if best.len() < width {
        best.push(near);
    } else {
        *best.peek_mut().filter(|worst| near < **worst)? = near;
    }
    best.peek().copied().filter(|_| best.len() == width)
}
