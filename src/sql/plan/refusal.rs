//! Notes on a scan why its `score` cannot be read. That is an error only if the optimized plan still reads it.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::bind::index_of;
use super::lineage::{map_inputs, our_scan, sources, with_provider};
use super::push::obstacle_in;
use crate::sql::SuperfileProvider;
use crate::sql::functions::{Kind, SearchFunction, boost_of, column_of, contains, is_constant, visit_predicates};
use crate::sql::layout::Output;

/// Why a scan has no scores to give.
#[derive(Clone, Debug)]
pub(in crate::sql) struct NoScore {
    reason: Arc<str>,
    applies: Applies,
}

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Applies {
    /// If the predicate ends up selecting the scan's rows, and nothing searches them.
    IfFiltered,
    UnlessSearched,
    /// The scores of a search would lack this predicate's share.
    Always,
}

/// Fails if a scan of these columns and filters would read a `score` that no index can give.
pub(in crate::sql) fn check_score(provider: &SuperfileProvider, projection: &[usize], filters: &[Expr]) -> Result<()> {
    let Some(NoScore { reason, applies }) = &provider.no_score else { return Ok(()) };
    let is_predicate = |expr: &Expr| SearchFunction::of(expr).is_some_and(|(function, _)| function.is_predicate());
    let applies = match applies {
        Applies::IfFiltered => !provider.is_searched && filters.iter().any(|filter| contains(filter, is_predicate)),
        Applies::UnlessSearched => !provider.is_searched,
        Applies::Always => true,
    };
    let layout = provider.layout();
    let filtered = filters.iter().flat_map(Expr::column_refs).filter_map(|column| layout.named(&column.name));
    let mut read = projection.iter().map(|&place| &layout.outputs[place]).chain(filtered);
    if applies && read.any(|output| *output == Output::Score) {
        return plan_err!("this query reads {} (as * may), but {reason}", provider.definition().score_field().name());
    }
    Ok(())
}

const COMPUTED: &str = "it searches an expression, not a column";

/// Before a clause is bound: notes the predicates that would take part in a score if they had an index to use.
pub(super) fn note_unreachable_predicates(
    mut plan: LogicalPlan,
    clause: &Expr,
    obstacle: Option<&'static str>,
) -> Result<LogicalPlan> {
    let mut scoring = Vec::new();
    visit_predicates(clause, true, &mut |function, arguments, wanted| {
        let boost: Option<&ScalarValue> = function.boost(arguments).and_then(Expr::as_literal);
        if wanted && !function.is_resolved && boost_of(boost).ok() != Some(0.0) {
            scoring.push((function.kind, arguments));
        }
    });
    for (kind, arguments) in scoring {
        plan = note(plan, arguments, Note { kind, obstacle, otherwise: None, applies: Applies::Always })?;
    }
    Ok(plan)
}

/// After a clause is bound: notes its predicates on the scans that none of them searches.
pub(super) fn note_hidden_predicates(plan: LogicalPlan, clause: &Expr) -> Result<LogicalPlan> {
    let otherwise = Some("it is inside an expression other than AND, OR and NOT");
    new_predicates(clause)?.into_iter().try_fold(plan, |plan, (kind, arguments)| {
        note(plan, &arguments, Note { kind, obstacle: None, otherwise, applies: Applies::UnlessSearched })
    })
}

/// Notes the predicates on a node's input that are in its subqueries, or in expressions that filter nothing.
pub(super) fn note_misplaced_predicates(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut misplaced = Vec::new();
    let mut add = |(kind, arguments), obstacle, applies| {
        misplaced.push((arguments, Note { kind, obstacle: Some(obstacle), otherwise: None, applies }));
    };
    if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        // `SELECT *, bm25_match(...)` reads `score` without meaning to.
        let applies = if selects_everything(&plan) { Applies::IfFiltered } else { Applies::UnlessSearched };
        for expr in plan.expressions() {
            new_predicates(&expr)?.into_iter().for_each(|it| add(it, "it is not in a WHERE clause", applies));
        }
    }
    plan.apply_subqueries(|subquery| {
        subquery.apply_with_subqueries(|inner| {
            inner.apply_expressions(|expr| {
                for (kind, mut arguments) in new_predicates(expr)? {
                    if let Expr::OuterReferenceColumn(_, column) = &arguments[0] {
                        arguments[0] = Expr::Column(column.clone());
                        add((kind, arguments), "it is in a subquery of its table's query", Applies::UnlessSearched);
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    map_inputs(plan, |_, input| misplaced.iter().try_fold(input, |input, (arguments, it)| note(input, arguments, *it)))
}

fn selects_everything(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = plan else { return false };
    let copies = projection.expr.iter().filter(|expr| matches!(expr, Expr::Column(_)));
    copies.count() >= projection.input.schema().fields().len()
}

/// The predicates anywhere in `expr` that planning has not met.
fn new_predicates(expr: &Expr) -> Result<Vec<(Kind, Vec<Expr>)>> {
    let mut predicates = Vec::new();
    expr.apply(|expr| {
        let call = SearchFunction::of(expr).filter(|(function, _)| function.is_predicate() && !function.is_resolved);
        predicates.extend(call.map(|(function, arguments)| (function.kind, arguments.to_vec())));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(predicates)
}

#[derive(Clone, Copy)]
struct Note {
    kind: Kind,
    /// The first thing found between the predicate and an index.
    obstacle: Option<&'static str>,
    /// The reason to give if nothing is found; `None` to note nothing then.
    otherwise: Option<&'static str>,
    applies: Applies,
}

impl Note {
    fn or(self, obstacle: Option<&'static str>) -> Self {
        Self { obstacle: self.obstacle.or(obstacle), ..self }
    }
}

fn note(mut plan: LogicalPlan, arguments: &[Expr], note: Note) -> Result<LogicalPlan> {
    let varies = !arguments[1..].iter().all(is_constant);
    let note = note
        .or(column_of(&arguments[0]).is_none().then_some(COMPUTED))
        .or(varies.then_some("its query is not the same for every row"));
    for column in arguments[0].column_refs() {
        if let Some(place) = plan.schema().maybe_index_of_column(column) {
            plan = note_column(plan, place, note)?;
        }
    }
    Ok(plan)
}

fn note_column(plan: LogicalPlan, place: usize, note: Note) -> Result<LogicalPlan> {
    let mut note = note.or(obstacle_in(&plan));
    if let Some((scan, provider)) = our_scan(&plan) {
        if provider.is_searched || provider.no_score.as_ref().is_some_and(|noted| noted.applies >= note.applies) {
            return Ok(plan);
        }
        let reason = match note.obstacle {
            Some(obstacle) => obstacle.to_owned(),
            None if !index_of(&plan, place).is_some_and(|index| note.kind.uses(&index)) => {
                let index = if note.kind == Kind::Knn { "vector" } else { "text" };
                format!("the column {} has no {index} index", plan.schema().field(place).name())
            }
            None if let Some(otherwise) = note.otherwise => otherwise.to_owned(),
            None => return Ok(plan),
        };
        let mut provider = provider.clone();
        let reason = format!("{} cannot use an index: {reason}", note.kind.name()).into();
        provider.no_score = Some(NoScore { reason, applies: note.applies });
        return Ok(LogicalPlan::TableScan(with_provider(scan, provider)));
    }
    let mut sources = sources(&plan, place);
    if let (LogicalPlan::Projection(projection), []) = (&plan, &sources[..]) {
        let used = projection.expr[place].column_refs().into_iter();
        sources.extend(used.filter_map(|column| Some((0, projection.input.schema().maybe_index_of_column(column)?))));
        note = note.or(Some(COMPUTED));
    }
    map_inputs(plan, |number, input| {
        let mut places = sources.iter().filter(|source| source.0 == number);
        places.try_fold(input, |input, &(_, place)| note_column(input, place, note))
    })
}
