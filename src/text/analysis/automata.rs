//! Automata that pick the terms of a prefix, or those within a few edits of a word.

use std::sync::OnceLock;

use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};

use super::WRITTEN_MARK;

/// Reads a term a byte at a time.
pub(crate) trait Automaton {
    fn start(&self) -> u32;
    /// `None` if no term that goes on in this way is accepted.
    fn step(&self, state: u32, byte: u8) -> Option<u32>;
    fn accepts(&self, state: u32) -> bool;
}

/// Accepts the terms that start with these bytes. Its state is how many it has seen.
pub(crate) struct PrefixAutomaton<'a>(pub(crate) &'a [u8]);

impl Automaton for PrefixAutomaton<'_> {
    fn start(&self) -> u32 {
        0
    }

    #[inline]
    fn step(&self, state: u32, byte: u8) -> Option<u32> {
        self.0.get(state as usize).map_or(Some(state), |&next| (next == byte).then_some(state + 1))
    }

    #[inline]
    fn accepts(&self, state: u32) -> bool {
        state as usize == self.0.len()
    }
}

/// Accepts the terms of a `Pattern::Fuzzy`.
pub(crate) struct FuzzyAutomaton(DFA);

/// `edits` is 1 or 2.
pub(crate) fn fuzzy_automaton(word: &str, edits: u8) -> FuzzyAutomaton {
    // A builder takes milliseconds to make.
    static BUILDERS: [OnceLock<LevenshteinAutomatonBuilder>; 2] = [const { OnceLock::new() }; _];
    let builder = BUILDERS[usize::from(edits) - 1].get_or_init(|| LevenshteinAutomatonBuilder::new(edits, true));
    FuzzyAutomaton(builder.build_dfa(word))
}

impl FuzzyAutomaton {
    /// The edits between the word and a term, if they are few enough.
    pub(crate) fn edits(&self, term: &[u8]) -> Option<u8> {
        self.edits_at(term.iter().try_fold(self.start(), |state, &byte| self.step(state, byte))?)
    }

    #[inline]
    fn edits_at(&self, state: u32) -> Option<u8> {
        match self.0.distance(state) {
            Distance::Exact(edits) => Some(edits),
            Distance::AtLeast(_) => None,
        }
    }
}

impl Automaton for FuzzyAutomaton {
    fn start(&self) -> u32 {
        self.0.initial_state()
    }

    #[inline]
    fn step(&self, state: u32, byte: u8) -> Option<u32> {
        let next = if byte == WRITTEN_MARK { state } else { self.0.transition(state, byte) };
        (next != SINK_STATE).then_some(next)
    }

    #[inline]
    fn accepts(&self, state: u32) -> bool {
        self.edits_at(state).is_some()
    }
}
