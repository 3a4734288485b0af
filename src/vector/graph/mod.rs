//! A layered proximity graph (HNSW) over vectors held in memory at four bits a coordinate.
//!
//! Like a scan of codes, a walk only makes a shortlist; scores come from the stored vectors. A graph
//! declines any search that it cannot vouch for, and the clustered index answers that one.

mod build;
mod ladder;
mod memory;
mod nibbles;
#[cfg(test)]
mod tests;
mod walk;

use std::cell::RefCell;

pub(crate) use build::GraphPlan;
use ladder::Ladder;
use nibbles::{Nibbles, Target};
use walk::{Beam, Layer, Links, Near, Walker};

use super::Metric;
use super::exact::Query;
use super::probe::rounding_slack;
use super::shortlist::Shortlist;
use super::space::Space;
use crate::codec::RowAddress;

pub(crate) struct Graph {
    space: Space,
    nibbles: Nibbles,
    /// Top first; the last has every node.
    layers: Vec<Layer>,
    /// By node.
    rows: Vec<RowAddress>,
    ladder: Ladder,
}

impl Graph {
    /// The memory that each row takes while a graph is built, which is a little more than afterwards.
    pub(crate) fn bytes_per_row(metric: Metric, dimensions: u32) -> usize {
        let width = Space::new(metric, dimensions as usize, 1.0).width();
        Nibbles::bytes_per_node(width) + size_of::<Links>() * 31 / 30 + 2 * size_of::<RowAddress>() + size_of::<u32>()
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// The rows that may be among the `k` nearest, or `None` if the graph declines. `locate` gives a
    /// row's present address if it may be returned; unless the search is `filtered`, every row may.
    pub(crate) fn search(
        &self,
        query: &Query,
        k: usize,
        recall: f32,
        filtered: bool,
        locate: impl Fn(RowAddress) -> Option<RowAddress>,
    ) -> Option<Shortlist> {
        thread_local!(static WALKER: RefCell<Walker> = RefCell::default());
        let overshoot = self.ladder.overshoot(k, recall)?;
        let (point, scoring) = self.space.place_query(query)?;
        let target = self.nibbles.target(point);
        let locate = |node: u32| locate(self.rows[node as usize]);
        WALKER.with_borrow_mut(|walker| {
            let found = self.walk(walker, &target, k, overshoot, |node| !filtered || locate(node).is_some())?;
            let mut shortlist = Shortlist::new(k, recall);
            for near in found {
                let (estimate, reach) = (near.distance(), target.reach(near.distance()));
                let error = shortlist.deviations() * target.deviation(estimate) + rounding_slack(reach, reach);
                let [lower, estimate, upper] =
                    [estimate - error, estimate, estimate + error].map(|value| scoring.score(value));
                if lower > shortlist.cutoff() {
                    break;
                }
                shortlist.push(locate(near.node())?, lower, estimate, upper);
            }
            Some(shortlist)
        })
    }

    fn walk<'w>(
        &self,
        walker: &'w mut Walker,
        target: &Target,
        k: usize,
        overshoot: f32,
        accept: impl Fn(u32) -> bool,
    ) -> Option<&'w [Near]> {
        // Past this many nodes, a scan of codes would have been quicker.
        let patience = (self.len() / 8).max(5000);
        if k > patience / 32 {
            return None;
        }
        // The walk takes in every row that the codes may confuse with the nearest, and ends with nothing
        // if those lie too close for the codes to order.
        let limit = |distance: f32| match target.deviation(distance) {
            deviation if 6.0 * deviation > distance => f32::NEG_INFINITY,
            deviation => distance + (distance * overshoot).max(3.0 * deviation),
        };
        let beam = Beam { width: k.max(10) + 2, limit, accept, patience };
        walker.walk(&self.nibbles, &self.layers, target, &beam).filter(|found| found.len() >= k)
    }
}
