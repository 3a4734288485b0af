//! The options of a vector index.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The distance between two vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Metric {
    /// One minus the cosine.
    #[default]
    Cosine,
    /// Euclidean, not squared.
    L2,
    /// Minus the dot product.
    Dot,
}

impl Metric {
    pub(super) const ALL: [Self; 3] = [Self::Cosine, Self::L2, Self::Dot];
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cosine => "cosine",
            Self::L2 => "l2",
            Self::Dot => "dot",
        })
    }
}

/// How a vector column is indexed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VectorSettings {
    /// The distance that searches rank by.
    pub metric: Metric,
}

impl VectorSettings {
    /// Sets the option that SQL spells `name=value`.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if !name.eq_ignore_ascii_case("metric") {
            return Err(Error::invalid(format!("unknown vector option '{name}': the only one is metric")));
        }
        self.metric = Metric::ALL
            .into_iter()
            .find(|metric| metric.to_string().eq_ignore_ascii_case(value))
            .ok_or_else(|| Error::invalid(format!("unknown metric '{value}': use cosine, l2 or dot")))?;
        Ok(())
    }
}

/// As SQL spells the options.
impl fmt::Display for VectorSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "metric={}", self.metric)
    }
}
