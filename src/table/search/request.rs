//! What a caller asks for.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};

use crate::Result;
use crate::table::Snapshot;
use crate::text::Mode;

/// A condition on stored columns that no index answers. [`Condition::compare`] makes the usual ones.
pub trait RowFilter: Any + std::fmt::Debug + Send + Sync {
    /// The columns that `evaluate` reads. The row id may be one.
    fn columns(&self) -> &[String];

    /// The condition for each row; NULL where unknown. The batch holds `columns`, in order.
    fn evaluate(&self, rows: &RecordBatch) -> Result<BooleanArray>;

    /// For each of the snapshot's files, false if no row of it can pass. `None` keeps them all.
    fn prune(&self, _snapshot: &Snapshot) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }
}

/// Which rows a search selects, in SQL's three-valued logic. Each `Text` and `Knn` that is not
/// negated also takes part in the score, as the SQL reference defines it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Condition {
    /// SQL's `bm25_match`.
    Text {
        /// A column with a text index.
        column: String,
        /// `None` is SQL's NULL.
        query: Option<String>,
        /// How the query is read.
        mode: Mode,
        /// Multiplies this condition's share of the score.
        boost: f32,
    },
    /// SQL's `knn`.
    Knn {
        /// A column with a vector index.
        column: String,
        /// `None` is SQL's NULL.
        vector: Option<Vec<f64>>,
        /// Multiplies this condition's share of a fused score.
        boost: f32,
    },
    /// A string column equals a value. Its text index finds the candidates.
    TextEquals {
        /// A column with a text index.
        column: String,
        /// The whole value, compared byte for byte.
        value: String,
    },
    /// The key is one of some values. The key index finds the rows.
    KeyIn {
        /// The row id, or every column of the primary key in its order.
        columns: Vec<String>,
        /// An array without NULLs for each column, with an element for each key.
        values: Vec<ArrayRef>,
    },
    /// Any other condition on stored columns.
    Filter(Arc<dyn RowFilter>),
    /// All of these; true if there are none.
    And(Vec<Condition>),
    /// Any of these; false if there are none.
    Or(Vec<Condition>),
    /// The opposite.
    Not(Box<Condition>),
    /// The same rows, with no part in the score.
    Unscored(Box<Condition>),
}

impl Condition {
    /// `column` matches `query`.
    pub fn text(column: &str, query: &str, mode: Mode) -> Self {
        Self::Text { column: column.into(), query: Some(query.into()), mode, boost: 1.0 }
    }

    pub(crate) fn has_knn(&self) -> bool {
        match self {
            Self::Knn { .. } => true,
            Self::And(inner) | Self::Or(inner) => inner.iter().any(Self::has_knn),
            Self::Not(inner) | Self::Unscored(inner) => inner.has_knn(),
            _ => false,
        }
    }

    /// `column` has a vector, which is scored by its distance from `vector`.
    pub fn knn(column: &str, vector: &[f32]) -> Self {
        Self::Knn { column: column.into(), vector: Some(vector.iter().map(|&x| x.into()).collect()), boost: 1.0 }
    }
}

/// A condition and the settings that it is scored under.
#[derive(Clone, Debug)]
pub struct Search {
    pub(crate) condition: Condition,
    pub(crate) recall: f32,
    pub(crate) fusion_depth: usize,
    /// The only files to search, ascending, when others search the rest. Scores stay those of the whole table.
    pub(crate) share: Option<Arc<[u32]>>,
}

impl From<Condition> for Search {
    fn from(condition: Condition) -> Self {
        Self { condition, recall: Self::DEFAULT_RECALL, fusion_depth: Self::DEFAULT_FUSION_DEPTH, share: None }
    }
}

impl Search {
    pub(crate) const DEFAULT_RECALL: f32 = 0.99;
    pub(crate) const DEFAULT_FUSION_DEPTH: usize = 100;

    /// Rows whose `column` matches `query`.
    pub fn text(column: &str, query: &str, mode: Mode) -> Self {
        Condition::text(column, query, mode).into()
    }

    /// Rows that have a vector in `column`, scored by their distance from `vector`.
    pub fn knn(column: &str, vector: &[f32]) -> Self {
        Condition::knn(column, vector).into()
    }

    /// Keeps only the rows that also pass `condition`.
    #[must_use]
    pub fn and(mut self, condition: Condition) -> Self {
        match &mut self.condition {
            Condition::And(all) => all.push(condition),
            _ => self.condition = Condition::And(vec![self.condition, condition]),
        }
        self
    }

    /// Adds the rows that pass `condition`. A text search or a vector search makes a hybrid one.
    #[must_use]
    pub fn or(mut self, condition: Condition) -> Self {
        match &mut self.condition {
            Condition::Or(any) => any.push(condition),
            _ => self.condition = Condition::Or(vec![self.condition, condition]),
        }
        self
    }

    /// The mean share of the true nearest rows that `top_k` finds: 0.99 by default, and 1.0 is exact.
    #[must_use]
    pub fn with_recall(self, recall: f32) -> Self {
        Self { recall, ..self }
    }

    /// How deep in each side's ranking a row still adds to a fused score: 100 by default.
    #[must_use]
    pub fn with_fusion_depth(self, fusion_depth: usize) -> Self {
        Self { fusion_depth, ..self }
    }
}
