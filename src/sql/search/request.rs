//! Translates a scan's filters into a search of the table layer.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::filter::{ExprFilter, physical_expr};
use crate::format::{Column, FieldId};
use crate::sql::config::SuperfileOptions;
use crate::sql::functions::{
    Kind, Logic, SearchFunction, boost_of, column_of, has_predicate, is_constant, is_fused, is_search, mode_of,
    text_of, vector_of,
};
use crate::sql::layout::{Layout, Output, column_in};
use crate::{Condition, Definition, Search, Snapshot};

/// More strings than this are compared with the column faster than each is looked up.
const MAX_TEXT_LOOKUPS: usize = 32;

/// What a scan asks of a snapshot.
#[derive(Clone, Debug)]
pub(in crate::sql) struct Request {
    pub(in crate::sql) snapshot: Snapshot,
    pub(in crate::sql) search: Search,
    /// Whether a further condition would change the scores.
    pub(super) is_fused: bool,
    /// The filters that apply once the rows have their scores.
    pub(in crate::sql) later: Vec<Arc<ExprFilter>>,
    /// No row that scores above this passes `later`.
    pub(super) ceiling: f64,
    /// The most rows that there can be, if keys say so.
    pub(in crate::sql) max_rows: Option<usize>,
    /// False if no index would help, and so `search` is not worth running.
    pub(in crate::sql) uses_index: bool,
}

impl Request {
    pub(in crate::sql) fn new(
        snapshot: &Snapshot,
        layout: &Layout,
        filters: &[Expr],
        properties: &ExecutionProps,
        options: &SuperfileOptions,
    ) -> Result<Self> {
        let translator = Translator { snapshot, layout, properties };
        let is_fused = filters.iter().any(|filter| is_search(filter) && is_fused(filter));
        let (mut conditions, mut conjuncts, mut later, mut ceiling) = (vec![], vec![], vec![], f64::INFINITY);
        for filter in filters.iter().flat_map(split_conjunction) {
            match Logic::of(filter, true) {
                Logic::All(operands) if is_search(filter) => {
                    for operand in &operands {
                        conditions.push(translator.condition(operand, true, true)?);
                    }
                    conjuncts.extend(operands);
                }
                _ if is_fused || !layout.stores_columns_of(filter) => {
                    ceiling = ceiling.min(ceiling_in(filter, layout).unwrap_or(f64::INFINITY));
                    later.push(Arc::new(ExprFilter::new(filter, snapshot, layout, properties)?));
                }
                _ => {
                    conditions.push(translator.condition(filter, true, false)?);
                    conjuncts.push(filter);
                }
            }
        }
        conditions.extend(translator.compound_key(&conjuncts)?);

        let keys_in = |condition: &Condition| match condition {
            Condition::KeyIn { values, .. } => values.first().map(|values| values.len()),
            _ => None,
        };
        let max_rows = conditions.iter().filter_map(keys_in).min();
        let condition = Condition::And(conditions);
        let uses_index = has_leaf(&condition, &|leaf| !matches!(leaf, Condition::Filter(_)));
        if has_leaf(&condition, &|leaf| matches!(leaf, Condition::Knn { .. })) {
            options.apply_residency(snapshot.table());
        }
        let search = Search::from(condition).with_recall(options.recall).with_fusion_depth(options.fusion_depth);
        Ok(Self { snapshot: snapshot.clone(), search, is_fused, later, ceiling, max_rows, uses_index })
    }

    /// A search as it is, with no filter that waits for the scores.
    pub(in crate::sql) fn of(snapshot: Snapshot, search: Search) -> Self {
        let (later, ceiling) = (Vec::new(), f64::INFINITY);
        Self { snapshot, search, is_fused: false, later, ceiling, max_rows: None, uses_index: true }
    }

    pub(super) fn filters_by_score(&self) -> bool {
        self.later.iter().any(|filter| filter.inputs.contains(&Output::Score))
    }

    /// Whether listing the matches with these columns needs every match's rank in the whole table.
    pub(super) fn needs_all_ranks(&self, outputs: &[Output]) -> bool {
        self.is_fused && (outputs.contains(&Output::Score) || self.filters_by_score())
    }
}

fn has_leaf(condition: &Condition, is_wanted: &impl Fn(&Condition) -> bool) -> bool {
    match condition {
        Condition::And(all) | Condition::Or(all) => all.iter().any(|condition| has_leaf(condition, is_wanted)),
        Condition::Not(inner) | Condition::Unscored(inner) => has_leaf(inner, is_wanted),
        leaf => is_wanted(leaf),
    }
}

/// The `c` of `score < c` or `score <= c`.
fn ceiling_in(filter: &Expr, layout: &Layout) -> Option<f64> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) = filter else { return None };
    let score = match &**left {
        Expr::Cast(cast) if *cast.field.data_type() == DataType::Float64 => &cast.expr,
        score => score,
    };
    match (layout.named(&score.try_as_col()?.name)?, right.as_literal()?) {
        (Output::Score, ScalarValue::Float64(ceiling)) => *ceiling,
        (Output::Score, ScalarValue::Float32(ceiling)) => ceiling.map(f64::from),
        _ => None,
    }
    .filter(|ceiling| !ceiling.is_nan())
}

/// The column and the constants, if `expr` says that the one equals any of the others.
fn equalities<'a>(expr: &'a Expr, layout: &'a Layout) -> Option<(&'a Column, Vec<&'a Expr>)> {
    let (subject, values) = match (Logic::of(expr, true), expr) {
        (Logic::Any(operands), _) => {
            let mut each = operands.into_iter().map(|operand| equalities(operand, layout));
            let (column, mut values) = each.next()??;
            for other in each {
                values.extend(other.filter(|other| other.0.id == column.id)?.1);
            }
            return Some((column, values));
        }
        (_, Expr::InList(list)) if !list.negated => (&*list.expr, list.list.iter().collect()),
        (_, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })) if is_constant(left) => {
            (&**right, vec![&**left])
        }
        (_, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })) => (&**left, vec![&**right]),
        _ => return None,
    };
    let (subject, cast_to) = match subject {
        Expr::Cast(cast) => (&*cast.expr, Some(cast.field.data_type())),
        subject => (subject, None),
    };
    let column = layout.named(&subject.try_as_col()?.name)?.column()?;
    let stored = column.field.data_type();
    // Such a cast changes no value. Floats are left out because two equal ones may differ in their bits.
    let is_exact = |to: &DataType| stored.is_integer() && to.is_integer() || stored.is_string() && to.is_string();
    let can_look_up = cast_to.is_none_or(is_exact) && !stored.is_floating() && !stored.is_nested();
    (can_look_up && values.iter().all(|value| is_constant(value))).then_some((column, values))
}

pub(super) fn is_whole_key(column: &Column, definition: &Definition) -> bool {
    column.id == FieldId::ROW_ID || definition.primary_key() == [column.id]
}

/// Whether these filters name their rows by key, whatever values their parameters take.
pub(in crate::sql) fn is_key_lookup(filters: &[Expr], layout: &Layout, definition: &Definition) -> bool {
    let mut columns = filters.iter().flat_map(split_conjunction).filter_map(|filter| equalities(filter, layout));
    columns.any(|(column, _)| is_whole_key(column, definition))
}

struct Translator<'a> {
    snapshot: &'a Snapshot,
    layout: &'a Layout,
    properties: &'a ExecutionProps,
}

impl Translator<'_> {
    /// `scores` says whether the search predicates in `expr` take part in the score.
    fn condition(&self, expr: &Expr, wanted: bool, scores: bool) -> Result<Condition> {
        let is_indexed =
            |function: &SearchFunction, arguments: &[Expr]| self.indexed(function, arguments, scores).is_some();
        let translate_all = |operands: Vec<&Expr>| {
            operands.into_iter().map(|operand| self.condition(operand, wanted, scores)).collect::<Result<Vec<_>>>()
        };
        match Logic::of(expr, wanted) {
            Logic::Predicate(function, arguments) if let Some(column) = self.indexed(function, arguments, scores) => {
                let predicate = self.predicate(function, column, arguments)?;
                Ok(if scores { predicate } else { Condition::Unscored(Box::new(predicate)) })
            }
            Logic::All(operands) if has_predicate(expr, wanted, is_indexed) => {
                translate_all(operands).map(Condition::And)
            }
            Logic::Any(operands) if has_predicate(expr, wanted, is_indexed) => {
                translate_all(operands).map(Condition::Or)
            }
            Logic::Not(operand) if has_predicate(expr, wanted, is_indexed) => {
                Ok(Condition::Not(Box::new(self.condition(operand, !wanted, scores)?)))
            }
            _ => match (expr.as_literal(), if wanted { self.lookup(expr)? } else { None }) {
                (Some(ScalarValue::Boolean(Some(true))), _) => Ok(Condition::And(Vec::new())),
                (Some(ScalarValue::Boolean(Some(false))), _) => Ok(Condition::Or(Vec::new())),
                (_, Some(lookup)) => Ok(lookup),
                _ => {
                    Ok(Condition::Filter(Arc::new(ExprFilter::new(expr, self.snapshot, self.layout, self.properties)?)))
                }
            },
        }
    }

    /// The column whose index answers a predicate. One that only filters may be a copy that the
    /// optimizer took across a join, and so was meant for a column with other settings.
    fn indexed(&self, function: &SearchFunction, arguments: &[Expr], scores: bool) -> Option<&Column> {
        let planned = self.layout.named(&column_of(&arguments[0])?.name)?.column()?;
        let column = self.snapshot.definition().column_by_id(planned.id)?;
        let has_index = function.index.is_some() && (scores || function.index == column.index);
        (has_index && arguments[1..].iter().all(is_constant)).then_some(column)
    }

    fn predicate(&self, function: &SearchFunction, column: &Column, arguments: &[Expr]) -> Result<Condition> {
        let values = arguments[1..].iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        let column = column.name().to_owned();
        Ok(match function.kind {
            Kind::Knn => Condition::Knn { column, vector: vector_of(&values[0])?, boost: boost_of(values.get(1))? },
            _ => Condition::Text {
                column,
                query: text_of(&values[0])?.map(str::to_owned),
                mode: mode_of(values.get(1))?,
                boost: boost_of(values.get(2))?,
            },
        })
    }

    fn value(&self, constant: &Expr) -> Result<ScalarValue> {
        if let Some(value) = constant.as_literal() {
            return Ok(value.clone());
        }
        let one_row = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
        let value = physical_expr(constant, &DFSchema::empty(), self.properties)?.evaluate(&row)?;
        ScalarValue::try_from_array(&value.into_array(1)?, 0)
    }

    /// The values that are not NULL, which alone can make an equality true.
    fn values(&self, constants: &[&Expr]) -> Result<Vec<ScalarValue>> {
        let values = constants.iter().map(|constant| self.value(constant));
        values.filter(|value| !value.as_ref().is_ok_and(ScalarValue::is_null)).collect()
    }

    /// A condition that is true when `expr` is, if an index can find those rows.
    fn lookup(&self, expr: &Expr) -> Result<Option<Condition>> {
        let Some((column, constants)) = equalities(expr, self.layout) else { return Ok(None) };
        let column = column_in(self.snapshot, column)?;
        let is_key = is_whole_key(column, self.snapshot.definition());
        if !is_key && (column.text_settings().is_none() || constants.len() > MAX_TEXT_LOOKUPS) {
            return Ok(None);
        }
        let values = self.values(&constants)?;
        if is_key && !values.is_empty() {
            let values = vec![ScalarValue::iter_to_array(values)?];
            return Ok(Some(Condition::KeyIn { columns: vec![column.name().to_owned()], values }));
        }
        let equals = values.iter().map(|value| {
            let value = value.try_as_str().flatten()?.to_owned();
            Some(Condition::TextEquals { column: column.name().to_owned(), value })
        });
        Ok(equals.collect::<Option<_>>().map(Condition::Or))
    }

    /// The lookup that the conjuncts imply if they fix each column of a primary key of several.
    fn compound_key(&self, conjuncts: &[&Expr]) -> Result<Option<Condition>> {
        let definition = self.snapshot.definition();
        if definition.primary_key().len() < 2 {
            return Ok(None);
        }
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for column in definition.primary_key_columns() {
            let mut fixed = conjuncts.iter().filter_map(|conjunct| equalities(conjunct, self.layout));
            let found = fixed.find(|(fixed, constants)| fixed.id == column.id && constants.len() == 1);
            let Some(value) = found.map(|found| self.values(&found.1)).transpose()?.and_then(|mut all| all.pop())
            else {
                return Ok(None);
            };
            columns.push(column.name().to_owned());
            values.push(value.to_array()?);
        }
        Ok(Some(Condition::KeyIn { columns, values }))
    }
}
