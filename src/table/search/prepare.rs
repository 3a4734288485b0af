//! Binds a search to a snapshot: checks it, parses its queries, and prunes the files.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use futures::future::{try_join, try_join_all};
use futures::{StreamExt, TryStreamExt};
use smallvec::SmallVec;

use super::matches::FileMatches;
use super::node::{Leaf, Node};
use super::text::TextSearch;
use super::vector::VectorSearch;
use super::{Condition, RowFilter, Search};
use crate::format::{Column, FieldId};
use crate::table::{KeyKind, RowAddress, SearchStats, Snapshot};
use crate::{Error, Result};

/// The deepest nesting of conditions.
const MAX_DEPTH: usize = 256;
/// The greatest boost. Scores stay finite below it.
const MAX_BOOST: f32 = 1e12;
/// How many files on an object store are searched at once.
const CONCURRENT_FILES: usize = 32;

pub(super) struct Filter {
    pub(super) filter: Arc<dyn RowFilter>,
    pub(super) columns: Vec<Column>,
    pub(super) schema: SchemaRef,
    /// For each file, false if no row passes.
    possible: Option<Vec<bool>>,
}

/// A predicate that takes part in the score, and its boost.
pub(super) type Side = (Leaf, f32);

/// What `score` means, which follows from the sides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scoring {
    Null,
    Bm25,
    Distance(usize),
    Fusion,
}

/// A search bound to a snapshot: checked, parsed and pruned, with its statistics resolved.
pub(crate) struct PreparedSearch {
    pub(super) snapshot: Snapshot,
    pub(super) root: Node,
    pub(super) texts: Vec<TextSearch>,
    /// `None` for a NULL vector.
    pub(super) knns: Vec<Option<VectorSearch>>,
    /// The text search that finds the candidates, and the value.
    pub(super) equals: Vec<(usize, String)>,
    /// Ascending.
    pub(super) keys: Vec<Vec<RowAddress>>,
    pub(super) filters: Vec<Filter>,
    pub(super) sides: SmallVec<[Side; 2]>,
    /// Whether a text predicate is negated. That makes it a text search, even if nothing adds to the score.
    negates_text: bool,
    pub(super) recall: f32,
    pub(super) fusion_depth: usize,
    pub(super) files: SmallVec<[u32; 8]>,
    /// Whether files that may hold matches were left to others.
    pub(super) is_share: bool,
    /// Every file's matches with their fused scores, once those have been needed.
    pub(super) fused: tokio::sync::OnceCell<Vec<FileMatches>>,
}

type KeyLookups<'a> = Vec<(KeyKind, &'a [ArrayRef])>;

impl PreparedSearch {
    pub(crate) async fn new(snapshot: &Snapshot, search: &Search, stats: &SearchStats) -> Result<Self> {
        let Search { recall, fusion_depth, ref condition, ref share } = *search;
        if !(recall > 0.0 && recall <= 1.0) {
            return Err(Error::invalid(format!("recall must be above 0 and at most 1, not {recall}")));
        }
        let (texts, knns, equals, keys, filters, sides, negates_text, files, fused) = Default::default();
        let (snapshot, root, mut lookups) = (snapshot.clone(), Node::TRUE, Vec::new());
        let mut this = Self {
            snapshot,
            root,
            texts,
            knns,
            equals,
            keys,
            filters,
            sides,
            negates_text,
            recall,
            fusion_depth,
            files,
            is_share: share.is_some(),
            fused,
        };
        this.root = this.node(condition, true, 0, &mut lookups)?;

        // Ranges go first because they are free, and may leave no file to look terms up for.
        let all_files = this.snapshot.files().len() as u32;
        let mut files: SmallVec<_> = (0..all_files).filter(|&file| this.may_match(file, false)).collect();
        stats.files_pruned_by_range.add(u64::from(all_files) - files.len() as u64);
        if let Some(share) = share {
            files.retain(|file| share.binary_search(file).is_ok());
        }
        if files.is_empty() {
            return Ok(this);
        }
        this.resolve(lookups, stats).await?;
        let in_range = files.len();
        files.retain(|file| this.may_match(*file, true));
        let by_key = this.texts.is_empty();
        if by_key { &stats.files_pruned_by_range } else { &stats.files_pruned_by_terms }
            .add((in_range - files.len()) as u64);
        stats.files_searched.add(files.len() as u64);
        this.files = files;
        Ok(this)
    }

    /// The files that pruning left, ascending.
    pub(crate) fn files(&self) -> &[u32] {
        &self.files
    }

    /// Looks up the terms and the keys.
    async fn resolve(&mut self, lookups: KeyLookups<'_>, stats: &SearchStats) -> Result<()> {
        if self.scoring() == Scoring::Fusion {
            // Only ranks count, and the boost applies to those.
            self.texts.iter_mut().for_each(|text| text.boost = 1.0);
        }
        let snapshot = &self.snapshot;
        if let ([text], []) = (&mut self.texts[..], &lookups[..]) {
            return text.resolve(snapshot, stats).await;
        }
        let texts = try_join_all(self.texts.iter_mut().map(|text| text.resolve(snapshot, stats)));
        let keys = try_join_all(lookups.into_iter().map(|(kind, values)| snapshot.find_keys(kind, values)));
        self.keys = Box::pin(try_join(texts, keys)).await?.1;
        Ok(())
    }

    /// The node for the rows where `condition` is `value`.
    fn node<'a>(
        &mut self,
        condition: &'a Condition,
        value: bool,
        depth: usize,
        lookups: &mut KeyLookups<'a>,
    ) -> Result<Node> {
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!("conditions are nested more than {MAX_DEPTH} deep")));
        }
        let (snapshot, definition) = (&self.snapshot, self.snapshot.definition());
        let (leaf, boost) = match condition {
            Condition::Not(inner) => return self.node(inner, !value, depth + 1, lookups),
            Condition::Unscored(inner) => {
                let (sides, negates_text) = (self.sides.len(), self.negates_text);
                let node = self.node(inner, value, depth + 1, lookups);
                self.sides.truncate(sides);
                self.negates_text = negates_text;
                return node;
            }
            Condition::And(inner) | Condition::Or(inner) => {
                let nodes = inner.iter().map(|inner| self.node(inner, value, depth + 1, lookups));
                return Ok(Node::join(
                    matches!(condition, Condition::And(_)) == value,
                    nodes.collect::<Result<Vec<_>>>()?,
                ));
            }
            Condition::Text { column, query, mode, boost } => {
                let text = TextSearch::new(snapshot, column, query.as_deref(), *mode, *boost)?;
                (Leaf::Text(push(&mut self.texts, text)), Some((*boost, query.is_some())))
            }
            Condition::Knn { column, vector, boost } => {
                let column = definition.column(column)?;
                let search = vector.as_ref().map(|vector| VectorSearch::new(snapshot, column, vector)).transpose()?;
                (Leaf::Knn(push(&mut self.knns, search)), Some((*boost, vector.is_some())))
            }
            Condition::TextEquals { column, value } => {
                let text = push(&mut self.texts, TextSearch::equal_to(snapshot, column, value)?);
                (Leaf::Equals(push(&mut self.equals, (text, value.clone()))), None)
            }
            Condition::KeyIn { columns, values } => {
                let ids = columns.iter().map(|name| Ok(definition.column(name)?.id)).collect::<Result<Vec<_>>>()?;
                let kind = match &ids[..] {
                    _ if values.len() != ids.len() => {
                        return Err(Error::invalid("a key needs one array for each column"));
                    }
                    [FieldId::ROW_ID] => KeyKind::RowId,
                    [_, ..] if ids == definition.primary_key() => KeyKind::Primary,
                    _ => {
                        return Err(Error::invalid(format!(
                            "({}) is neither the row id nor the primary key",
                            columns.join(", ")
                        )));
                    }
                };
                (Leaf::Keys(push(lookups, (kind, values))), None)
            }
            Condition::Filter(filter) => {
                let columns =
                    filter.columns().iter().map(|name| definition.column(name).cloned()).collect::<Result<Vec<_>>>()?;
                let schema =
                    Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
                let possible = if value { filter.prune(snapshot)? } else { None };
                (
                    Leaf::Filter(push(&mut self.filters, Filter { filter: filter.clone(), columns, schema, possible })),
                    None,
                )
            }
        };
        if let Some((boost, known)) = boost {
            if !(0.0..=MAX_BOOST).contains(&boost) {
                return Err(Error::invalid(format!(
                    "a boost must not be negative or above {MAX_BOOST:e}, but is {boost}"
                )));
            }
            self.sides.extend(value.then_some((leaf, boost)));
            self.negates_text |= !value && matches!(leaf, Leaf::Text(_));
            if !known {
                return Ok(Node::FALSE);
            }
        }
        Ok(Node::Is(leaf, value))
    }

    /// False if the manifest, and once `resolved` the lookups, show that no row of the file passes.
    fn may_match(&self, file: u32, resolved: bool) -> bool {
        self.root.holds(&|leaf, value| match leaf {
            Leaf::Filter(number) => {
                self.filters[number].possible.as_ref().is_none_or(|files| files.get(file as usize) != Some(&false))
            }
            _ if !(value && resolved) => true,
            Leaf::Text(number) => self.texts[number].may_match(file),
            Leaf::Equals(number) => self.texts[self.equals[number].0].may_match(file),
            Leaf::Keys(number) => self.keys[number].binary_search_by_key(&file, |address| address.file).is_ok(),
            Leaf::Knn(_) => true,
        })
    }

    pub(super) fn scoring(&self) -> Scoring {
        match self.sides[..] {
            [] if !self.negates_text => Scoring::Null,
            [(Leaf::Knn(number), _)] => Scoring::Distance(number),
            _ if self.sides.iter().all(|side| matches!(side.0, Leaf::Text(_))) => Scoring::Bm25,
            _ => Scoring::Fusion,
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.snapshot.files().first().is_some_and(|file| file.is_remote())
    }

    /// Does `work` for each of `files`: in turn on local disk, and several at once on an object store.
    pub(super) async fn for_files<T, F>(&self, files: &[u32], work: impl Fn(u32) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        if files.len() > 1 && self.is_remote() {
            let work: Vec<_> = files.iter().map(|&file| Box::pin(work(file))).collect();
            return futures::stream::iter(work).buffered(CONCURRENT_FILES).try_collect().await;
        }
        let mut results = Vec::with_capacity(files.len());
        for &file in files {
            results.push(work(file).await?);
        }
        Ok(results)
    }
}

fn push<T>(items: &mut Vec<T>, item: T) -> usize {
    items.reserve_exact(usize::from(items.is_empty()));
    items.push(item);
    items.len() - 1
}
