//! Plans kept for queries that recur with other literals, and the checks that keep them honest.
//!
//! The host may change the session at any time without telling us. So nothing is ever invalidated:
//! each use of a plan first checks that all it was made from is still in place.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::config::Dialect;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableFactor, VisitorMut};

use super::names::LiftedNames;
use super::parse::{Parsed, parse};
use super::tables::{TABLE_FUNCTIONS, Tables, visit};
use super::upkeep::normalized;
use crate::Definition;
use crate::sql::template::Template;

/// The cache holds at most this many plans,
pub(super) const CAPACITY: usize = 256;

/// each for a text at most this long once its literals are lifted.
pub(super) const MAX_SHAPE_BYTES: usize = 16 << 10;

/// A query's text with placeholders for its literals, and their types.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) text: String,
    pub(super) types: Vec<DataType>,
}

/// What came of planning a shape, and what that depended on.
pub(super) struct Entry {
    /// `None` if queries of this shape must be planned one by one.
    pub(super) plan: Option<SharedPlan>,
    pub(super) tables: Tables,
    schemas: Vec<SchemaRef>,
    definitions: Vec<Definition>,
    functions: Vec<String>,
    /// Holding the state keeps its parts alive, so their addresses identify them.
    state: SessionState,
}

pub(super) struct SharedPlan {
    /// Not yet optimized: with values bound, it is the plan that the original text would give.
    pub(super) logical: LogicalPlan,
    /// Runs the query with no further planning, if it is simple enough.
    pub(super) template: Option<Template>,
    pub(super) names: LiftedNames,
}

impl Entry {
    /// `None` if the shape cannot even be looked at. The caller's own planning then says why.
    pub(super) async fn new(shape: &Shape, bound: usize, state: SessionState) -> Option<Self> {
        let options = &state.config_options().sql_parser;
        let Ok(Parsed::Other(mut statement)) = parse(&shape.text, options) else { return None };
        let tables = Tables::find_in_catalog(&mut statement, &state).await.ok()??;
        tables.refresh(false).await.ok()?;
        let mut calls = Calls { state: &state, functions: Vec::new(), has_table_function: false, opaque: false };
        visit(&mut statement, &mut calls).ok()?;
        // The lifter reads the default dialect, and types numbers as the default settings do.
        let readable = options.dialect == Dialect::Generic && !options.parse_float_as_decimal;
        let reusable = readable && calls.allow_reuse();
        let mut entry = Self {
            plan: None,
            schemas: tables.named.iter().map(|named| named.provider.schema()).collect(),
            definitions: tables.definitions(),
            functions: calls.functions,
            tables,
            state,
        };
        if reusable {
            // A failure is not remembered: it may be for want of a table that is about to be created.
            entry.plan = entry.plan(*statement, shape, bound).await.ok()?;
        }
        Some(entry)
    }

    async fn plan(&self, statement: Statement, shape: &Shape, bound: usize) -> Result<Option<SharedPlan>> {
        let mut state = self.state.clone();
        let logical = super::logical::plan(statement, &shape.text, &self.tables, &mut state).await?;
        let names = LiftedNames::of(logical.schema().as_arrow(), &shape.text, bound, shape.types.len());
        let Some(names) = names.filter(|_| !matches!(logical, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_))) else {
            return Ok(None);
        };
        let template = match depends_on_the_moment(&logical)? {
            true => None,
            false => {
                with_types(logical.clone(), &shape.types).and_then(|typed| Template::new(&typed, &state)).ok().flatten()
            }
        };
        Ok(Some(SharedPlan { logical, template, names }))
    }

    /// Whether the session's settings, rules, functions and tables are those that were planned with.
    pub(super) async fn is_current(&self, session: &SessionContext) -> bool {
        let schemas: Result<Vec<_>> = {
            let state = session.state_ref();
            let state = state.read();
            if !self.has_same_parts(&state) {
                return false;
            }
            self.tables.named.iter().map(|named| state.schema_for_ref(named.reference.clone())).collect()
        };
        let Ok(schemas) = schemas else { return false };
        for ((named, columns), schema) in self.tables.named.iter().zip(&self.schemas).zip(schemas) {
            let Ok(Some(provider)) = schema.table(named.reference.table()).await else { return false };
            if !Arc::ptr_eq(&provider, &named.provider) || provider.schema() != *columns {
                return false;
            }
        }
        self.has_same_definitions()
    }

    /// Whether no superfile table has been seen to change its columns or indexes.
    pub(super) fn has_same_definitions(&self) -> bool {
        self.tables.definitions() == self.definitions
    }

    fn has_same_parts(&self, now: &SessionState) -> bool {
        fn same<T: ?Sized>(a: &[Arc<T>], b: &[Arc<T>]) -> bool {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| Arc::ptr_eq(a, b))
        }
        fn same_named<T>(name: &str, a: &HashMap<String, Arc<T>>, b: &HashMap<String, Arc<T>>) -> bool {
            a.get(name).map(Arc::as_ptr) == b.get(name).map(Arc::as_ptr)
        }
        let then = &self.state;
        // Settings are copied on write while we share them, so any SET gives them a new address.
        Arc::ptr_eq(then.config_options(), now.config_options())
            && Arc::ptr_eq(then.query_planner(), now.query_planner())
            && same(&then.analyzer().rules, &now.analyzer().rules)
            && same(then.analyzer().function_rewrites(), now.analyzer().function_rewrites())
            && same(then.optimizers(), now.optimizers())
            && same(then.physical_optimizers(), now.physical_optimizers())
            && same(then.expr_planners(), now.expr_planners())
            && same(then.relation_planners(), now.relation_planners())
            && self.functions.iter().all(|name| {
                same_named(name, then.scalar_functions(), now.scalar_functions())
                    && same_named(name, then.higher_order_functions(), now.higher_order_functions())
                    && same_named(name, then.aggregate_functions(), now.aggregate_functions())
                    && same_named(name, then.window_functions(), now.window_functions())
                    && same_named(name, then.table_functions(), now.table_functions())
            })
    }
}

/// The functions that a statement calls.
struct Calls<'a> {
    state: &'a SessionState,
    functions: Vec<String>,
    has_table_function: bool,
    /// Whether it calls another's table function, which may compute its rows while it is planned.
    opaque: bool,
}

impl Calls<'_> {
    fn note(&mut self, name: &ObjectName) {
        let parts = name.0.iter().filter_map(|part| part.as_ident());
        // Which spelling is looked up depends on the kind of function and on the settings.
        let spellings = parts.flat_map(|part| [normalized(part, self.state), part.value.to_lowercase()]);
        for name in spellings.chain([name.to_string()]) {
            if !self.functions.contains(&name) {
                self.functions.push(name);
            }
        }
    }

    /// A table function's arguments are evaluated while it is planned, `now()` included.
    fn allow_reuse(&self) -> bool {
        let mut scalars = self.functions.iter().filter_map(|name| self.state.scalar_functions().get(name));
        !self.opaque
            && (!self.has_table_function
                || scalars.all(|scalar| scalar.signature().volatility == Volatility::Immutable))
    }
}

impl VisitorMut for Calls<'_> {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Self::Break> {
        if let ast::Expr::Function(call) = expr {
            self.note(&call.name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Self::Break> {
        match relation {
            TableFactor::Table { name, args: Some(_), .. } => {
                self.note(name);
                self.has_table_function = true;
                self.opaque |= !TABLE_FUNCTIONS.contains(&name.to_string().as_str())
                    || super::parse::first_string_argument(relation).is_none();
            }
            TableFactor::Table { .. }
            | TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. }
            | TableFactor::UNNEST { .. } => {}
            _ => self.opaque = true,
        }
        ControlFlow::Continue(())
    }
}

/// Whether optimizing the plan, views included, could fix a value that differs between runs.
fn depends_on_the_moment(plan: &LogicalPlan) -> Result<bool> {
    let varies = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
            expr => matches!(expr, Expr::ScalarVariable(..)),
        })
    };
    let stop_if_varies =
        |expr: &Expr| Ok(if expr.exists(varies)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_with_subqueries(|plan| plan.apply_expressions(stop_if_varies))? == TreeNodeRecursion::Stop)
}

/// Gives each placeholder the type of its value, so that it is coerced as that literal would be.
/// The planner's own guess is the type of whatever it is compared with.
fn with_types(plan: LogicalPlan, types: &[DataType]) -> Result<LogicalPlan> {
    let typed = |expr| {
        let Expr::Placeholder(Placeholder { id, .. }) = expr else { return Ok(Transformed::no(expr)) };
        let data_type = id[1..].parse::<usize>().ok().and_then(|number| types.get(number.checked_sub(1)?));
        let field = data_type.map(|data_type| Arc::new(Field::new("", data_type.clone(), true)));
        Ok(Transformed::yes(Expr::Placeholder(Placeholder::new_with_field(id, field))))
    };
    plan.transform_up_with_subqueries(|plan| {
        plan.map_expressions(|expr| expr.transform_up(typed))?.map_data(LogicalPlan::recompute_schema)
    })
    .data()
}

impl Shape {
    pub(super) fn new(text: String, values: &[ScalarValue]) -> Self {
        Self { text, types: values.iter().map(ScalarValue::data_type).collect() }
    }
}
