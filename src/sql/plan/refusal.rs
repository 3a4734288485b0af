//! Notes on a scan why its `score` cannot be read. That is an error only if the optimized plan still reads it.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::bind::index_of;
use super::lineage::{map_inputs, our_scan, sources, with_provider};
use super::push::obstacle_in;
use crate::sql::functions::{Kind, SearchFunction, boost_of, column_of, is_constant, visit_predicates};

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
        plan = note(plan, arguments, Note { kind, obstacle, otherwise: None })?;
    }
    Ok(plan)
}

/// After a clause is bound: notes its predicates on the scans that none of them searches.
pub(super) fn note_hidden_predicates(mut plan: LogicalPlan, clause: &Expr) -> Result<LogicalPlan> {
    let mut predicates = Vec::new();
    clause.apply(|expr| {
        let call = SearchFunction::of(expr).filter(|(function, _)| function.is_predicate() && !function.is_resolved);
        predicates.extend(call.map(|(function, arguments)| (function.kind, arguments)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let otherwise = Some("it is inside an expression other than AND, OR and NOT");
    for (kind, arguments) in predicates {
        plan = note(plan, arguments, Note { kind, obstacle: None, otherwise })?;
    }
    Ok(plan)
}

#[derive(Clone, Copy)]
struct Note {
    kind: Kind,
    /// The first thing found between the predicate and an index.
    obstacle: Option<&'static str>,
    /// The reason to give if nothing is found; `None` to note nothing then.
    otherwise: Option<&'static str>,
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
        if provider.is_searched || provider.no_score.is_some() {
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
        provider.no_score = Some(format!("{} cannot use an index: {reason}", note.kind.name()).into());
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
