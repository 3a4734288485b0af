//! Full-text search within one file: analysis, the index, and BM25.

mod analysis;
mod index;

pub(crate) use analysis::*;
pub use analysis::{Mode, TextSettings};
pub(crate) use index::*;
