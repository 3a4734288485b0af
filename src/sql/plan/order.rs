//! Sorts over searches: asks the index for only the best rows, and makes ties break the same way every time.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, JoinType, NullEquality, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Join, Limit, LogicalPlan, SkipType, Sort, SortExpr, TableScan,
};

use super::late::{Path, is_copy, sort_by_address, sort_by_every_column};
use super::lineage::{map_inputs, our_scan, provider_place, searched_scan, sources, with_provider};
use crate::sql::SuperfileProvider;
use crate::sql::functions::{Kind, Logic, has_predicate, is_fused, is_search, is_self_contained};
use crate::sql::layout::Output;
use crate::sql::search::{Cut, MAX_BEST_ROWS, is_fetch, rows_per_batch};

/// A sort key that is the score of a search.
pub(in crate::sql) struct ScoreOrder {
    /// The inputs to take from the sort's input down to the scan.
    path: Vec<usize>,
    /// What the table calls it.
    name: String,
    is_ascending: bool,
    /// Whether the key is `-score`.
    is_negated: bool,
    /// Whether the key is NULL for some rows, and sorts those first.
    puts_nulls_first: bool,
    /// Whether a LIMIT lies between the search and the sort.
    is_limited: bool,
}

impl ScoreOrder {
    /// Whether this is the order in which a search finds its rows.
    pub(in crate::sql) fn is_best_first(&self) -> bool {
        self.is_ascending != self.is_negated && !self.puts_nulls_first
    }
}

/// Finds the search whose score `key` sorts `input` by.
pub(in crate::sql) fn score_order(key: &SortExpr, input: &LogicalPlan) -> Option<ScoreOrder> {
    fn of_expr(key: &SortExpr, expr: &Expr, plan: &LogicalPlan) -> Option<ScoreOrder> {
        match expr {
            Expr::Alias(alias) => of_expr(key, &alias.expr, plan),
            Expr::Negative(expr) => of_expr(key, expr, plan).map(|of| ScoreOrder { is_negated: !of.is_negated, ..of }),
            Expr::Column(column) => of_column(key, plan, plan.schema().maybe_index_of_column(column)?),
            _ => None,
        }
    }
    fn of_column(key: &SortExpr, plan: &LogicalPlan, place: usize) -> Option<ScoreOrder> {
        if let Some((scan, provider)) = searched_scan(plan) {
            let mut searches = scan.filters.iter().filter(|filter| is_search(filter));
            return (provider.layout().outputs[provider_place(scan, place)] == Output::Score).then(|| ScoreOrder {
                path: Vec::new(),
                name: plan.schema().field(place).name().clone(),
                is_ascending: key.asc,
                is_negated: false,
                puts_nulls_first: key.nulls_first && searches.any(may_score_null),
                is_limited: scan.fetch.is_some() || provider.cut != Cut::All,
            });
        }
        let (input, mut order) = match plan {
            LogicalPlan::Projection(projection) => (0, of_expr(key, &projection.expr[place], &projection.input)?),
            _ => sources(plan, place)
                .into_iter()
                .find_map(|(input, place)| Some((input, of_column(key, plan.inputs()[input], place)?)))?,
        };
        order.path.insert(0, input);
        order.is_limited |= matches!(plan, LogicalPlan::Limit(_) | LogicalPlan::Sort(Sort { fetch: Some(_), .. }));
        Some(order)
    }
    of_expr(key, &key.expr, input)
}

pub(in crate::sql) fn refuse_worst_first<T>(score: &str) -> Result<T> {
    plan_err!(
        "ORDER BY {score} DESC with a LIMIT would return the worst matches, because a lower score is \
         better: drop DESC (to see the worst first, write ORDER BY -{score})"
    )
}

/// False if every row that the search selects has a score.
fn may_score_null(search: &Expr) -> bool {
    fn requires_knn(expr: &Expr) -> bool {
        match Logic::of(expr, true) {
            Logic::All(operands) => operands.into_iter().any(requires_knn),
            Logic::Predicate(function, _) => function.kind == Kind::Knn && function.index.is_some(),
            _ => false,
        }
    }
    let has_knn = has_predicate(search, true, |function, _| function.kind == Kind::Knn);
    has_knn && !is_fused(search) && !requires_knn(search)
}

pub(super) struct Rewriter {
    batch_size: usize,
    may_drop_sorts: bool,
}

impl Rewriter {
    pub(super) fn new(options: &ConfigOptions) -> Self {
        Self { batch_size: options.execution.batch_size.into(), may_drop_sorts: true }
    }

    pub(super) fn keeping_sorts(&self) -> Self {
        Self { may_drop_sorts: false, ..*self }
    }

    /// `None` if the sort has nothing to do with a search.
    pub(super) fn sort(&self, sort: &Sort) -> Result<Option<LogicalPlan>> {
        let by_score = sort.expr.first().and_then(|key| score_order(key, &sort.input));
        if let Some(order) = &by_score
            && sort.fetch.is_some()
            && !(order.is_ascending || order.is_negated || order.is_limited)
        {
            return refuse_worst_first(&order.name);
        }
        let path = match &by_score {
            Some(order) => Path::along(&sort.input, &order.path),
            None => Path::to_any_search(&sort.input),
        };
        if path.is_none() && !sort.expr.iter().any(|key| score_order(key, &sort.input).is_some()) {
            return Ok(None);
        }
        // DataFusion may share the batches that a projection computes among threads, which loses their order.
        let batch_rows = path.as_ref().map_or(self.batch_size, |path| self.rows_in_one_batch(path));
        let is_one_batch = sort.fetch.is_some_and(|k| k <= batch_rows);
        if let Some(lowered) = lower(sort, is_one_batch)? {
            let sorted = self.sort(&lowered)?.unwrap_or(LogicalPlan::Sort(lowered));
            return map_inputs(sort.input.as_ref().clone(), |_, _| Ok(sorted.clone())).map(Some);
        }
        let Some(path) = path else { return self.sort_without_address(sort).map(Some) };

        let is_best_first = by_score.is_some_and(|order| order.is_best_first() && !order.is_limited);
        let best = sort.fetch.filter(|&k| is_best_first && k <= MAX_BEST_ROWS).zip(filtering_joins(&path));
        let keeps_ties = sort.expr.len() > 1;
        if let (Some((k, _)), Some((scan, provider)), false) = (best, searched_scan(&sort.input), keeps_ties)
            && self.may_drop_sorts
            && is_one_batch
            && !has_later_filters(scan, provider)
        {
            let mut provider = provider.clone();
            provider.cut = Cut::Sorted { skip: 0, k };
            return Ok(Some(LogicalPlan::TableScan(with_provider(scan, provider))));
        }
        let cut = best.map(|(k, joins)| Cut::Best { k, keeps_ties, joins });
        sort_by_address(sort, &path, cut).map(Some)
    }

    /// A sort after a UNION or a GROUP BY. Each input of a UNION ALL need give only its own first rows.
    fn sort_without_address(&self, sort: &Sort) -> Result<LogicalPlan> {
        let mut sort = sort_by_every_column(sort.clone());
        if let (LogicalPlan::Union(union), Some(_)) = (sort.input.as_ref(), sort.fetch) {
            let sorted = map_inputs(sort.input.as_ref().clone(), |_, input| {
                let keys = keys_below(&sort.expr, &union.schema, &columns_of(&input))?;
                let below = Sort { expr: keys, input: Arc::new(input), fetch: sort.fetch };
                Ok(self.sort(&below)?.unwrap_or_else(|| Arc::unwrap_or_clone(below.input)))
            })?;
            sort.input = Arc::new(sorted);
        }
        Ok(LogicalPlan::Sort(sort))
    }

    fn rows_in_one_batch(&self, &Path { scan, provider, .. }: &Path<'_>) -> usize {
        let layout = provider.layout();
        let outputs = (0..scan.projected_schema.fields().len()).map(|at| &layout.outputs[provider_place(scan, at)]);
        rows_per_batch(&provider.known_snapshot(), outputs.filter_map(Output::column), self.batch_size)
    }
}

/// Whether some filters of a searched scan have to wait for the scores.
pub(in crate::sql) fn has_later_filters(scan: &TableScan, provider: &SuperfileProvider) -> bool {
    let (layout, is_fused) = (provider.layout(), scan.filters.iter().any(|it| is_search(it) && is_fused(it)));
    scan.filters.iter().any(|filter| !is_search(filter) && (is_fused || !layout.stores_columns_of(filter)))
}

/// The same sort below the projection or alias that it is on, which is then computed for the sorted rows alone.
fn lower(sort: &Sort, may_compute_later: bool) -> Result<Option<Sort>> {
    let (exprs, input) = match sort.input.as_ref() {
        LogicalPlan::Projection(projection) => (projection.expr.clone(), &projection.input),
        LogicalPlan::SubqueryAlias(alias) => (columns_of(&alias.input), &alias.input),
        _ => return Ok(None),
    };
    let keys = keys_below(&sort.expr, sort.input.schema(), &exprs)?;
    let can_move = keys.iter().all(|key| is_self_contained(&key.expr) && !key.expr.is_volatile())
        && (may_compute_later || exprs.iter().all(is_copy))
        && !exprs.iter().any(is_fetch);
    Ok(can_move.then(|| Sort { expr: keys, input: Arc::clone(input), fetch: sort.fetch }))
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// The keys, with each column of `schema` replaced by the expression at its place.
fn keys_below(keys: &[SortExpr], schema: &DFSchema, exprs: &[Expr]) -> Result<Vec<SortExpr>> {
    let below = |expr: Expr| match expr.try_as_col() {
        Some(column) => Ok(Transformed::yes(exprs[schema.index_of_column(column)?].clone().unalias())),
        None => Ok(Transformed::no(expr)),
    };
    keys.iter().map(|key| Ok(key.with_expr(key.expr.clone().transform_up(below).data()?))).collect()
}

/// If each of the search's rows that finds its join keys gives the sort at least one row: how many
/// joins there are in which it may not find them.
fn filtering_joins(path: &Path<'_>) -> Option<usize> {
    let mut joins = 0;
    for (depth, &(node, input)) in path.steps.iter().enumerate() {
        match node {
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Join(join) => match (join.join_type, input) {
                (JoinType::Left | JoinType::LeftMark, 0) | (JoinType::Right | JoinType::RightMark, 1) => {}
                (JoinType::Inner, _) | (JoinType::LeftSemi, 0) | (JoinType::RightSemi, 1) => {
                    has_plain_keys(join, input, path, depth).then(|| joins += 1)?;
                }
                _ => return None,
            },
            _ => return None,
        }
    }
    Some(joins)
}

/// Whether a row joins exactly when its stored columns equal some keys of the other side.
fn has_plain_keys(join: &Join, input: usize, path: &Path<'_>, depth: usize) -> bool {
    let side = if input == 0 { &join.left } else { &join.right };
    let is_plain = |keys: &(Expr, Expr)| {
        let key = if input == 0 { &keys.0 } else { &keys.1 };
        let column = if let Expr::Cast(cast) = key { cast.expr.try_as_col() } else { key.try_as_col() };
        let place = column.and_then(|column| side.schema().maybe_index_of_column(column));
        key.get_type(side.schema()).is_ok_and(|key| !key.is_floating() && !key.is_nested())
            && place.and_then(|place| path.stored_column(depth + 1, place)).is_some()
    };
    join.filter.is_none()
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.on.is_empty()
        && join.on.iter().all(is_plain)
}

/// Moves an OFFSET below the projections under it, so that columns are not fetched for the rows that it skips.
pub(super) fn sink_offset(limit: &Limit) -> Result<Option<LogicalPlan>> {
    let (SkipType::Literal(skip @ 1..), FetchType::Literal(Some(fetch))) =
        (limit.get_skip_type()?, limit.get_fetch_type()?)
    else {
        return Ok(None);
    };
    if let Some((scan, provider)) = our_scan(&limit.input)
        && let Cut::Sorted { skip: 0, k } = provider.cut
    {
        let mut provider = provider.clone();
        provider.cut = Cut::Sorted { skip, k: k.min(skip.saturating_add(fetch)) };
        return Ok(Some(LogicalPlan::TableScan(with_provider(scan, provider))));
    }
    let (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_), Some(_)) =
        (limit.input.as_ref(), Path::to_any_search(&limit.input))
    else {
        return Ok(None);
    };
    let sink = |_, input| {
        let limit = Limit { input: Arc::new(input), ..limit.clone() };
        Ok(sink_offset(&limit)?.unwrap_or(LogicalPlan::Limit(limit)))
    };
    map_inputs(limit.input.as_ref().clone(), sink).map(Some)
}
