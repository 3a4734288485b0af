//! The search table functions. Each expands into the plan that its predicate form has.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Column, Result, ScalarValue, TableReference, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};

use super::Kind;
use crate::Definition;
use crate::sql::layout::Output;
use crate::sql::provider::table_named;

#[derive(Clone, Copy, Debug)]
struct SearchTable {
    name: &'static str,
    /// Each side takes two arguments, a column and a query.
    sides: &'static [Kind],
    usage: &'static str,
}

const FUNCTIONS: [SearchTable; 3] = [
    SearchTable { name: "bm25_match", sides: &[Kind::Match], usage: "'table', 'column', query [, k [, mode]]" },
    SearchTable { name: "knn", sides: &[Kind::Knn], usage: "'table', 'column', vector [, k]" },
    SearchTable {
        name: "hybrid_search",
        sides: &[Kind::Match, Kind::Knn],
        usage: "'table', 'text column', query, 'vector column', vector [, k [, mode]]",
    },
];

pub(in crate::sql) fn table_functions() -> [(String, Arc<TableFunction>); 3] {
    FUNCTIONS.map(|function| {
        (function.name.to_owned(), Arc::new(TableFunction::new(function.name.to_owned(), Arc::new(function))))
    })
}

impl SearchTable {
    fn name_in<'a>(&self, argument: &'a Expr) -> Result<&'a str> {
        match argument.as_literal().and_then(|value| value.try_as_str()) {
            Some(Some(name)) => Ok(name),
            _ => plan_err!("expected a name in quotes, not {argument}: write {}({})", self.name, self.usage),
        }
    }

    fn predicate(&self, kind: Kind, arguments: &[Expr], mode: Option<&Expr>, definition: &Definition) -> Result<Expr> {
        let name = self.name_in(&arguments[0])?;
        let column = definition.column(name).or_else(|error| definition.column(&name.to_lowercase()).or(Err(error)))?;
        if !column.index.as_ref().is_some_and(|index| kind.uses(index)) {
            let index = if kind == Kind::Knn { "vector" } else { "text" };
            return plan_err!("{} needs a {index} index, and the column {name} has none", self.name);
        }
        let given = [Expr::Column(Column::new_unqualified(column.name())), arguments[1].clone()];
        Ok(kind.call(given.into_iter().chain(mode.filter(|_| kind == Kind::Match).cloned()).collect()))
    }
}

impl TableFunctionImpl for SearchTable {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (arguments, required) = (call.exprs(), 1 + 2 * self.sides.len());
        let optional = 1 + usize::from(self.sides.contains(&Kind::Match));
        if !(required..=required + optional).contains(&arguments.len()) {
            return plan_err!("wrong number of arguments: write {}({})", self.name, self.usage);
        }
        let (k, mode) = (arguments.get(required), arguments.get(required + 1));
        let is_count = |k: &ScalarValue| k.data_type().is_integer() && k.cast_to(&DataType::UInt64).is_ok();
        if let Some(k) = k.and_then(Expr::as_literal).filter(|k| !k.is_null() && !is_count(k)) {
            return plan_err!("k must be a whole number or NULL, not {k}: write {}({})", self.name, self.usage);
        }

        let table = self.name_in(&arguments[0])?;
        let mut provider = table_named(call.session(), table)?.with_row_id(true).with_score(true);
        let definition = provider.definition();
        if self.sides.len() > 1 {
            let fields = ["text_score", "vector_score"].map(|name| definition.named_score_field(name));
            provider = provider.with_outputs((0..).map(Output::SideScore).zip(fields));
        }
        let sides = self.sides.iter().zip(arguments[1..].chunks(2));
        let predicates = sides.map(|(&kind, arguments)| self.predicate(kind, arguments, mode, &definition));
        let condition = predicates.collect::<Result<Vec<_>>>()?.into_iter().reduce(Expr::or);

        let mut plan = LogicalPlanBuilder::scan(TableReference::bare(table), provider.into_source(), None)?;
        plan = condition.into_iter().try_fold(plan, LogicalPlanBuilder::filter)?;
        if let Some(k) = k {
            let score = Expr::Column(Column::new_unqualified(definition.score_field().name()));
            plan = plan.sort([score.sort(true, false)])?.limit_by_expr(None, Some(k.clone()))?;
        }
        // A view is expanded in place, where parameters and outer conditions reach it.
        Ok(Arc::new(ViewTable::new(plan.build()?, None)))
    }
}
