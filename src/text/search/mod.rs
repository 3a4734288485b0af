//! Evaluates a query on one file's text index: best rows, all rows, or a count.
//!
//! A single term or phrase climbs a staircase of frequencies (`staircase`). Anything else is a flat
//! list of clauses ranked a window of docs at a time (`windows`); phrases, groups that hold more than
//! optional terms, and the rarer terms of a pattern are evaluated in full first.

mod clause;
mod collector;
mod expansion;
mod file;
mod matching;
mod phrase;
mod plan;
mod ranking;
mod staircase;
#[cfg(test)]
mod tests;
mod window;
mod windows;

pub(crate) use collector::{Scored, as_score};
pub(crate) use file::{FileSearch, FileTerm};
pub(crate) use plan::TextPlan;

use std::cell::Cell;

use super::index::Batch;

/// Buffers that searches on one thread reuse, so that a short search allocates and clears none.
#[derive(Default)]
struct Scratch {
    postings: Batch,
    candidates: Batch<f32>,
    frequencies: Vec<u32>,
    norms: Vec<f32>,
    scores: Vec<f64>,
    /// All zero between uses.
    sums: Vec<u8>,
}

impl Scratch {
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static SPARE: Cell<Option<Box<Scratch>>> = const { Cell::new(None) });
        let mut scratch = SPARE.take().unwrap_or_default();
        let result = work(&mut scratch);
        SPARE.set(Some(scratch));
        result
    }
}
