//! One clause of a flat query, and the steps that it takes part in within a window of docs.

use std::ops::Range;

use super::collector::Scored;
use super::plan::Bm25;
use super::window::{Window, points};
use crate::text::index::{Batch, Postings};

pub(super) enum Matches<'a> {
    Term {
        postings: Postings<'a>,
        weight: f32,
    },
    /// Ascending docs with final scores, and the places of those in the current window.
    Listed {
        docs: Scored,
        places: Range<usize>,
    },
    /// A doc matches if it matches any member. It scores as its best one does, or else as their sum.
    Group {
        members: Vec<Clause<'a>>,
        takes_best: bool,
    },
}

pub(super) struct Clause<'a> {
    pub(super) matches: Matches<'a>,
    pub(super) required: bool,
    /// How many docs of the file match; for a group, the sum over its members.
    pub(super) size: u32,
    /// The most that it adds to a doc of the current window; `None` if it matches none.
    pub(super) bound: Option<f64>,
    /// Whether the current window's candidates already count it.
    pub(super) counted: bool,
}

impl<'a> Clause<'a> {
    pub(super) fn term(postings: Postings<'a>, weight: f32, size: u32, required: bool) -> Self {
        Self { matches: Matches::Term { postings, weight }, required, size, bound: None, counted: false }
    }

    pub(super) fn listed(docs: Scored, required: bool) -> Self {
        let size = docs.members.len() as u32;
        Self { matches: Matches::Listed { docs, places: 0..0 }, required, size, bound: None, counted: false }
    }

    pub(super) fn group(members: Vec<Self>, takes_best: bool, required: bool) -> Self {
        let size = members.iter().fold(0, |size: u32, member| size.saturating_add(member.size));
        Self { matches: Matches::Group { members, takes_best }, required, size, bound: None, counted: false }
    }

    /// Its members, or else itself.
    pub(super) fn leaves(&self) -> &[Self] {
        if let Matches::Group { members, .. } = &self.matches { members } else { std::slice::from_ref(self) }
    }

    pub(super) fn can_propose(&self) -> bool {
        matches!(self.matches, Matches::Term { postings: Postings::Sparse(_), .. } | Matches::Listed { .. })
    }

    pub(super) fn is_dense(&self) -> bool {
        matches!(self.matches, Matches::Term { postings: Postings::Dense(_), .. })
    }

    #[inline]
    pub(super) fn most(&self) -> f32 {
        self.bound.unwrap_or(0.0) as f32
    }

    /// Moves on to a later window.
    #[inline]
    pub(super) fn enter(&mut self, window: &Window) {
        self.counted = false;
        self.bound = match &mut self.matches {
            Matches::Term { postings, weight } => {
                let most = postings.most_frequent(window.docs.clone());
                (most > 0).then(|| Bm25::score(*weight, most, window.norm).into())
            }
            Matches::Listed { docs, places } => {
                let place = |doc| places.end + docs.members[places.end..].partition_point(|&member| member < doc);
                let start = place(window.docs.start);
                *places = start..place(window.docs.end).max(start);
                docs.scores[places.clone()].iter().copied().reduce(f64::max)
            }
            Matches::Group { members, takes_best } => Self::enter_members(members, *takes_best, window),
        };
    }

    #[inline(never)]
    fn enter_members(members: &mut [Self], takes_best: bool, window: &Window) -> Option<f64> {
        members.iter_mut().for_each(|member| member.enter(window));
        members.iter().filter_map(|member| member.bound).reduce(|a, b| if takes_best { a.max(b) } else { a + b })
    }

    /// Where only the best member counts, sets aside those that cannot add `needed` to a doc of the window.
    #[inline]
    pub(super) fn spare_members(&mut self, needed: f64) {
        if let Matches::Group { members, takes_best: true } = &mut self.matches {
            members.iter_mut().for_each(|member| member.bound = member.bound.filter(|&bound| bound >= needed));
        }
    }

    /// Makes candidates of the docs to which it may add `needed` or more.
    pub(super) fn propose(&mut self, window: &Window, needed: f32, out: &mut Batch<f32>) {
        let most = self.most();
        self.counted = true;
        match &mut self.matches {
            Matches::Term { postings: Postings::Sparse(postings), weight } => {
                let scores = window.scores(*weight, most);
                let least = 1 + scores[1..15].iter().filter(|&&score| score < needed).count() as u32;
                postings.for_each_block(window.docs.clone(), least, |docs, repeats| {
                    let entry =
                        |(&doc, &repeats): (_, &u32)| (doc, scores[repeats.min(14) as usize + 1], repeats >= least - 1);
                    out.extend(docs.len(), docs.iter().zip(repeats).map(entry));
                });
            }
            Matches::Term { .. } | Matches::Group { .. } => unreachable!("such a clause adds points instead"),
            Matches::Listed { docs, places } => {
                let entries = docs.members[places.clone()].iter().zip(&docs.scores[places.clone()]);
                out.extend(places.len(), entries.map(|(&doc, &score)| (doc, score as f32, score as f32 >= needed)));
            }
        }
    }

    /// Adds its scores, as points, to `sums`, which starts at the window and has a power of two for
    /// its length. With `narrow`, a dense term also clears the sums of docs that lack it.
    pub(super) fn add_points(&mut self, window: &Window, scale: f32, narrow: bool, sums: &mut [u8]) {
        let (most, last) = (self.most(), sums.len() - 1);
        self.counted = true;
        let add = |sums: &mut [u8], doc: u32, points: u8| {
            let sum = &mut sums[doc.wrapping_sub(window.docs.start) as usize & last];
            *sum = sum.saturating_add(points);
        };
        match &mut self.matches {
            Matches::Term { postings, weight } => {
                let mut table = [0; 16];
                table
                    .iter_mut()
                    .zip(window.scores(*weight, most))
                    .for_each(|(entry, score)| *entry = points(score, scale));
                table[0] = 0;
                match postings {
                    Postings::Dense(postings) => postings.add_points(&window.docs, &table, narrow, sums),
                    Postings::Sparse(postings) => postings.for_each_block(window.docs.clone(), 1, |docs, repeats| {
                        for (&doc, &repeats) in docs.iter().zip(repeats) {
                            add(sums, doc, table[repeats.min(14) as usize + 1]);
                        }
                    }),
                }
            }
            Matches::Listed { docs, places } => {
                places.clone().for_each(|at| add(sums, docs.members[at], points(docs.scores[at] as f32, scale)));
            }
            Matches::Group { members, .. } => {
                in_window(members).for_each(|member| member.add_points(window, scale, false, sums));
            }
        }
    }

    /// Adds its bound to each candidate's, and keeps those that then have `needed`, and match it if
    /// it is required.
    pub(super) fn probe(
        &mut self,
        window: &Window,
        needed: f32,
        candidates: &mut Batch<f32>,
        frequencies: &mut Vec<u32>,
    ) {
        let (most, optional) = (self.most(), !self.required);
        let keep = |sum: f32, matches: bool| (sum, (sum >= needed) & (matches | optional));
        match &mut self.matches {
            Matches::Term { postings, weight } => {
                let scores = window.scores(*weight, most);
                let add = |sum: f32, frequency: u32| keep(sum + scores[frequency.min(15) as usize], frequency > 0);
                if let Postings::Dense(postings) = postings {
                    return candidates.refine(|_, doc, sum| add(sum, postings.nibble(doc).into()));
                }
                postings.frequencies(candidates.docs(), frequencies);
                candidates.refine(|at, _, sum| add(sum, frequencies[at]));
            }
            Matches::Listed { docs, places } => candidates.refine(|_, doc, sum| match score_of(docs, places, doc) {
                Some(score) => keep(sum + score as f32, true),
                None => keep(sum, false),
            }),
            Matches::Group { members, .. } => {
                let mut bounds = vec![0.0; candidates.len()];
                in_window(members)
                    .for_each(|member| member.add_bounds(window, candidates.docs(), &mut bounds, frequencies));
                candidates.refine(|at, _, sum| keep(sum + bounds[at].min(most), bounds[at] > 0.0));
            }
        }
    }

    /// Adds a bound on its score for each of `docs`, which is above zero just for those that match.
    fn add_bounds(&mut self, window: &Window, docs: &[u32], bounds: &mut [f32], frequencies: &mut Vec<u32>) {
        let most = self.most();
        match &mut self.matches {
            Matches::Term { postings, weight } => {
                let mut scores = window.scores(*weight, most).map(|score| score.max(f32::MIN_POSITIVE));
                scores[0] = 0.0;
                postings.frequencies(docs, frequencies);
                bounds
                    .iter_mut()
                    .zip(frequencies)
                    .for_each(|(bound, frequency)| *bound += scores[15.min(*frequency) as usize]);
            }
            Matches::Listed { docs: listed, places } => for_each_listed(listed, places, docs, |at, score| {
                bounds[at] += (score as f32).max(f32::MIN_POSITIVE);
            }),
            Matches::Group { .. } => unreachable!("groups do not nest"),
        }
    }

    /// Adds its exact score for each of `docs`, which are not none and whose norms are given. The file
    /// has `all_docs`.
    pub(super) fn add_scores(
        &mut self,
        all_docs: u32,
        docs: &[u32],
        norms: &[f32],
        totals: &mut [f64],
        frequencies: &mut Vec<u32>,
    ) {
        let span = docs[0]..docs[docs.len() - 1].saturating_add(1);
        // Where the term's docs are far the fewer, they lead.
        let is_rare = 16 * u64::from(self.size) * (span.len() as u64) < docs.len() as u64 * u64::from(all_docs);
        match &mut self.matches {
            Matches::Term { postings: Postings::Sparse(postings), weight } if is_rare && docs.len() >= 64 => {
                postings.for_each_block(span, 1, |found, repeats| {
                    for (doc, repeats) in found.iter().zip(repeats) {
                        if let Ok(at) = docs.binary_search(doc) {
                            totals[at] += f64::from(Bm25::score(*weight, repeats.wrapping_add(1), norms[at]));
                        }
                    }
                });
            }
            Matches::Term { postings, weight } => {
                postings.frequencies(docs, frequencies);
                for ((total, &frequency), &norm) in totals.iter_mut().zip(&*frequencies).zip(norms) {
                    *total += f64::from(Bm25::score(*weight, frequency, norm));
                }
            }
            Matches::Listed { docs: listed, places } => {
                for_each_listed(listed, places, docs, |at, score| totals[at] += score);
            }
            Matches::Group { members, takes_best: false } => {
                in_window(members).for_each(|member| member.add_scores(all_docs, docs, norms, totals, frequencies));
            }
            Matches::Group { members, takes_best: true } => {
                let (mut best, mut scores) = (vec![0.0f64; docs.len()], vec![0.0; docs.len()]);
                for member in in_window(members) {
                    member.add_scores(all_docs, docs, norms, &mut scores, frequencies);
                    best.iter_mut().zip(&mut scores).for_each(|(best, score)| *best = best.max(std::mem::take(score)));
                }
                totals.iter_mut().zip(best).for_each(|(total, best)| *total += best);
            }
        }
    }
}

fn in_window<'a, 'b>(members: &'b mut [Clause<'a>]) -> impl Iterator<Item = &'b mut Clause<'a>> {
    members.iter_mut().filter(|member| member.bound.is_some())
}

/// Visits the place and score of each of `docs` that is listed. The shorter list leads.
#[inline]
fn for_each_listed(listed: &Scored, places: &Range<usize>, docs: &[u32], mut visit: impl FnMut(usize, f64)) {
    if places.len() < docs.len() {
        for at in places.clone() {
            if let Ok(place) = docs.binary_search(&listed.members[at]) {
                visit(place, listed.scores[at]);
            }
        }
    } else {
        for (place, &doc) in docs.iter().enumerate() {
            score_of(listed, places, doc).into_iter().for_each(|score| visit(place, score));
        }
    }
}

#[inline]
fn score_of(docs: &Scored, places: &Range<usize>, doc: u32) -> Option<f64> {
    docs.members[places.clone()].binary_search(&doc).ok().map(|at| docs.scores[places.start + at])
}
