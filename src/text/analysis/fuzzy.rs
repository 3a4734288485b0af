//! Finds the terms within a few edits of a word.

use std::sync::OnceLock;

use fst::Automaton;
use levenshtein_automata::{DFA, Distance, LevenshteinAutomatonBuilder, SINK_STATE};

use super::WRITTEN_MARK;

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
        self.edits_at(term.iter().fold(self.start(), |state, &byte| self.accept(&state, byte)))
    }

    fn edits_at(&self, state: u32) -> Option<u8> {
        match self.0.distance(state) {
            Distance::Exact(edits) => Some(edits),
            Distance::AtLeast(_) => None,
        }
    }
}

impl Automaton for FuzzyAutomaton {
    type State = u32;

    fn start(&self) -> u32 {
        self.0.initial_state()
    }

    fn is_match(&self, state: &u32) -> bool {
        self.edits_at(*state).is_some()
    }

    fn can_match(&self, state: &u32) -> bool {
        *state != SINK_STATE
    }

    #[inline]
    fn accept(&self, state: &u32, byte: u8) -> u32 {
        if byte == WRITTEN_MARK { *state } else { self.0.transition(*state, byte) }
    }
}
