//! Full-text search within one file: analysis, the index, and BM25.

mod analysis;
mod index;
mod search;

pub(crate) use analysis::*;
pub use analysis::{Mode, TextSettings};
pub(crate) use index::*;
pub(crate) use search::{FileSearch, FileTerm, Scored, TextPlan, as_score};
