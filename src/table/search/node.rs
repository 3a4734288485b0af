//! A condition with its NOTs pushed down to the leaves, which holds in three-valued logic too.

/// A predicate, by its number among those of its kind. Kinds are in the order that a conjunction
/// evaluates them: those that read stored columns come last, when the fewest rows are left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leaf {
    Keys(usize),
    Text(usize),
    Knn(usize),
    Equals(usize),
    Filter(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Node {
    /// The rows for which the predicate has this value, and so is not NULL.
    Is(Leaf, bool),
    All(Vec<Node>),
    Any(Vec<Node>),
}

impl Node {
    pub(super) const TRUE: Self = Self::All(Vec::new());
    pub(super) const FALSE: Self = Self::Any(Vec::new());

    /// The conjunction (`all`) or disjunction of `nodes`, simplified.
    pub(super) fn join(all: bool, nodes: impl IntoIterator<Item = Self>) -> Self {
        let mut joined = Vec::new();
        for node in nodes {
            match (node, all) {
                (Self::All(nodes), true) | (Self::Any(nodes), false) => joined.extend(nodes),
                (Self::All(nodes) | Self::Any(nodes), _) if nodes.is_empty() => {
                    return if all { Self::FALSE } else { Self::TRUE };
                }
                (node, _) => joined.push(node),
            }
        }
        joined.sort_by_key(Self::costliest);
        match (<[Self; 1]>::try_from(joined), all) {
            (Ok([only]), _) => only,
            (Err(joined), true) => Self::All(joined),
            (Err(joined), false) => Self::Any(joined),
        }
    }

    fn costliest(&self) -> Option<Leaf> {
        match self {
            Self::Is(leaf, _) => Some(*leaf),
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().filter_map(Self::costliest).max(),
        }
    }

    /// What is left of the condition for rows where `leaf` is `value`.
    pub(super) fn given(&self, leaf: Leaf, value: bool) -> Self {
        match self {
            Self::Is(this, wanted) if *this == leaf && *wanted == value => Self::TRUE,
            Self::Is(this, _) if *this == leaf => Self::FALSE,
            Self::Is(..) => self.clone(),
            Self::All(nodes) | Self::Any(nodes) => {
                Self::join(matches!(self, Self::All(_)), nodes.iter().map(|node| node.given(leaf, value)))
            }
        }
    }

    /// Whether the condition holds when each leaf does as `holds` says.
    pub(super) fn holds(&self, holds: &impl Fn(Leaf, bool) -> bool) -> bool {
        match self {
            Self::Is(leaf, value) => holds(*leaf, *value),
            Self::All(nodes) => nodes.iter().all(|node| node.holds(holds)),
            Self::Any(nodes) => nodes.iter().any(|node| node.holds(holds)),
        }
    }

    /// Whether all that it asks is of stored columns, so that it costs in proportion to the rows asked about.
    pub(super) fn is_only_filters(&self) -> bool {
        match self {
            Self::Is(leaf, _) => matches!(leaf, Leaf::Filter(_)),
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().all(Self::is_only_filters),
        }
    }
}
