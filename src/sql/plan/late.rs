//! Carries each row's address from a search up to a sort. There it breaks ties, and above the sort
//! it fetches the columns that nothing below needed.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Sort, TableScan, TableScanBuilder};

use super::lineage::{map_inputs, provider_place, searched_scan, sources, with_provider};
use crate::sql::SuperfileProvider;
use crate::sql::layout::Output;
use crate::sql::search::{Cut, fetch_by_address};

/// For more rows than this, fetching each by itself may cost more than reading all the matches in order.
const MAX_LATE_ROWS: usize = 8192;

/// A way down to a searched scan, through nodes that can pass one more column up.
pub(super) struct Path<'a> {
    /// Each node above the scan, from the top, and which of its inputs leads on.
    pub(super) steps: Vec<(&'a LogicalPlan, usize)>,
    pub(super) scan: &'a TableScan,
    pub(super) provider: &'a SuperfileProvider,
}

fn passes_columns(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Join, Limit, Projection, Sort, SubqueryAlias, Window};
    matches!(plan, Projection(_) | SubqueryAlias(_) | Filter(_) | Join(_) | Window(_) | Limit(_) | Sort(_))
}

impl<'a> Path<'a> {
    pub(super) fn along(mut plan: &'a LogicalPlan, inputs: &[usize]) -> Option<Self> {
        let mut steps = Vec::new();
        for &input in inputs {
            steps.push((passes_columns(plan).then_some(plan)?, input));
            plan = plan.inputs()[input];
        }
        let (scan, provider) = searched_scan(plan).filter(|(_, provider)| provider.cut != Cut::Count)?;
        Some(Self { steps, scan, provider })
    }

    pub(super) fn to_any_search(plan: &'a LogicalPlan) -> Option<Self> {
        if !passes_columns(plan) {
            return Self::along(plan, &[]);
        }
        let inputs = match plan {
            LogicalPlan::Join(join) => match join.join_type {
                JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => 0..2,
                JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => 0..1,
                JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => 1..2,
            },
            _ => 0..1,
        };
        inputs.into_iter().find_map(|input| {
            let mut path = Self::to_any_search(plan.inputs()[input])?;
            path.steps.insert(0, (plan, input));
            Some(path)
        })
    }

    /// The scan's column of which the `place`th column at this depth is an exact copy, if it is a stored one.
    pub(super) fn stored_column(&self, depth: usize, mut place: usize) -> Option<usize> {
        for &(node, input) in &self.steps[depth..] {
            if matches!(node, LogicalPlan::Projection(projection) if !is_copy(&projection.expr[place])) {
                return None;
            }
            place = sources(node, place).into_iter().find(|source| source.0 == input)?.1;
        }
        let place = provider_place(self.scan, place);
        matches!(self.provider.layout().outputs[place], Output::Stored(_)).then_some(place)
    }

    /// The provider's columns whose values something between the scan and the sort's output looks at.
    fn used_columns(&self, sort: &Sort) -> Result<HashSet<usize>> {
        let mut used = HashSet::new();
        let mut note = |expr: &Expr, input: &LogicalPlan, depth: usize| {
            let places = expr.column_refs().into_iter().filter_map(|it| input.schema().maybe_index_of_column(it));
            used.extend(places.filter_map(|place| self.stored_column(depth, place)));
        };
        sort.expr.iter().for_each(|key| note(&key.expr, &sort.input, 0));
        for (depth, &(node, input)) in self.steps.iter().enumerate() {
            node.apply_expressions(|expr| {
                if !(matches!(node, LogicalPlan::Projection(_)) && is_copy(expr)) {
                    note(expr, node.inputs()[input], depth + 1);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(used)
    }

    /// Whether one row of the search may give the sort several.
    fn repeats_rows(&self) -> bool {
        let pairs_rows = |(node, input): &(&LogicalPlan, usize)| {
            matches!(node, LogicalPlan::Join(_))
                && node.schema().fields().len() > node.inputs()[*input].schema().fields().len()
        };
        self.steps.iter().any(pairs_rows)
    }
}

pub(super) fn is_copy(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_copy(&alias.expr),
        _ => matches!(expr, Expr::Column(_)),
    }
}

/// A name for a column of our own making.
pub(super) fn unused_name(purpose: &str, provider: &SuperfileProvider) -> String {
    let layout = provider.layout();
    let mut name = format!("__{purpose}");
    while layout.named(&name).is_some() {
        name.push('_');
    }
    name
}

/// The sort, with the address as its last key, over a search that returns the rows of `cut`.
pub(super) fn sort_by_address(sort: &Sort, path: &Path<'_>, cut: Option<Cut>) -> Result<LogicalPlan> {
    let (schema, layout) = (sort.input.schema(), path.provider.layout());
    let mut late: Vec<Option<usize>> = vec![None; schema.fields().len()];
    if sort.fetch.is_some_and(|k| k <= MAX_LATE_ROWS) && path.provider.cut == Cut::All {
        let used = path.used_columns(sort)?;
        for (place, late) in late.iter_mut().enumerate() {
            *late = path.stored_column(0, place).filter(|column| !used.contains(column));
        }
    }

    let deferred: Vec<usize> = late.iter().flatten().copied().collect();
    let name = unused_name("address", path.provider);
    let address = (Output::Address, Arc::new(Field::new(&name, DataType::UInt64, false)));
    let mut provider = path.provider.deferring(&deferred).with_outputs([address]);
    provider.cut = cut.unwrap_or(provider.cut);
    let places = (0..path.scan.projected_schema.fields().len()).map(|place| provider_place(path.scan, place));
    let projection = places.chain([layout.outputs.len()]).collect();
    let scan = TableScanBuilder::from(with_provider(path.scan, provider)).with_projection(Some(projection)).build()?;

    let address_in = |plan: &LogicalPlan| -> Result<Expr> {
        Ok(Expr::Column(plan.schema().qualified_field_with_unqualified_name(&name)?.into()))
    };
    let mut input = LogicalPlan::TableScan(scan);
    for &(node, number) in path.steps.iter().rev() {
        let mut node = map_inputs(node.clone(), |at, old| Ok(if at == number { input.clone() } else { old }))?;
        if let LogicalPlan::Projection(projection) = &mut node {
            projection.expr.push(address_in(&input)?);
        }
        input = node.recompute_schema()?;
    }
    let address = address_in(&input)?;
    let mut keys = sort.expr.clone();
    keys.push(address.clone().sort(true, false));
    let mut sorted = Sort { expr: keys, input: Arc::new(input), fetch: sort.fetch };
    if path.repeats_rows() {
        let others = (0..late.len()).filter(|&place| path.stored_column(0, place).is_none());
        add_keys(&mut sorted, others.map(|place| schema.qualified_field(place).into()));
    }

    let snapshot = path.provider.known_snapshot();
    let outputs = schema.iter().zip(late).map(|((qualifier, field), late)| match late.map(|at| &layout.outputs[at]) {
        Some(Output::Stored(column)) => fetch_by_address(&snapshot, column, field, address.clone())
            .alias_qualified(qualifier.cloned(), field.name()),
        _ => Expr::Column((qualifier, field).into()),
    });
    let sorted = Arc::new(LogicalPlan::Sort(sorted));
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(outputs.collect(), sorted, Arc::clone(schema))?))
}

/// Breaks ties by the rows' values, where they have no one address: after a UNION or a GROUP BY.
pub(super) fn sort_by_every_column(mut sort: Sort) -> Sort {
    let columns = sort.input.schema().columns();
    add_keys(&mut sort, columns);
    sort
}

fn add_keys(sort: &mut Sort, columns: impl IntoIterator<Item = Column>) {
    for column in columns {
        let field = sort.input.schema().qualified_field_from_column(&column);
        let has_order = field.is_ok_and(|(_, field)| !field.data_type().is_nested() && !field.data_type().is_null());
        let key = Expr::Column(column);
        if has_order && !sort.expr.iter().any(|sorted| sorted.expr == key) {
            sort.expr.push(key.sort(true, false));
        }
    }
}
