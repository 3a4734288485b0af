//! Gives each FROM item the `score` and `_id` that its SELECT needs, and keeps them out of `*`.
//!
//! DataFusion has no hidden columns, and expands `*` before any rule runs. So this works on the
//! syntax tree. It tags each FROM item that is a superfile table with the number of a provider, which
//! [`TaggedScans`] then plans, and it adds EXCEPT to the wildcards.

mod changes;
mod from;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DataFusionError, Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, SetExpr, Statement, TableFactor, VisitMut, VisitorMut, With,
};

use self::from::From;
use super::mentions::{Mention, added_columns_in, excluded_by, searched_columns};
use super::parse::version_of;
use super::tables::{Named, Tables, flow, reference_of, visit};
use super::upkeep::normalized;
use super::wildcards::{Item, hide, wildcard_qualifier};
use crate::sql::SuperfileProvider;
use crate::sql::relation::ignored_clause;

/// Begins the table hint that holds a provider's number.
const TAG: &str = "superfile scan ";

/// Which SELECTs have `score` in their `*`.
#[derive(Clone, Copy)]
pub(super) enum ScoreInStar {
    WhereSearched,
    /// For an outer SELECT that searches through a subquery or CTE.
    AlsoInSubqueries,
    /// For a search that feeds an INSERT.
    NotOutermost,
}

/// Rewrites the statement, and equips this copy of the session's state to plan it.
pub(super) fn resolve(
    statement: &mut parser::Statement,
    rule: ScoreInStar,
    tables: &Tables,
    state: &mut SessionState,
) -> Result<()> {
    let mut rewriter = Rewriter {
        state,
        rule,
        tables,
        ctes: Vec::new(),
        queries: Vec::new(),
        correlations: 0,
        order_by: Vec::new(),
        scans: Vec::new(),
        targets: Vec::new(),
    };
    visit(statement, &mut rewriter)?;
    let Rewriter { scans, targets, .. } = rewriter;
    tables.expose(state, targets);
    state.register_relation_planner(Arc::new(TaggedScans(scans)))
}

#[derive(Debug)]
struct TaggedScans(Vec<SuperfileProvider>);

impl RelationPlanner for TaggedScans {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, with_hints, .. } = &relation
            && let [Expr::Identifier(hint)] = &with_hints[..]
            && let Some(provider) =
                hint.value.strip_prefix(TAG).and_then(|number| self.0.get(number.parse::<usize>().ok()?))
        {
            let reference = context.object_name_to_table_reference(name.clone())?;
            let scan = LogicalPlanBuilder::scan(reference, provider.clone().into_source(), None)?.build()?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(scan, alias.clone()))));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

struct Rewriter<'a> {
    state: &'a SessionState,
    rule: ScoreInStar,
    tables: &'a Tables,
    /// The names that WITH has given, which hide tables.
    ctes: Vec<TableReference>,
    /// For each enclosing query: how many `ctes` there were before it, and its WITH, set aside.
    queries: Vec<(usize, Option<With>)>,
    /// How many expressions and lateral subqueries lie around here. Within one, a name may be an outer query's.
    correlations: usize,
    /// What the ORDER BY of the next SELECT names.
    order_by: Vec<Mention>,
    scans: Vec<SuperfileProvider>,
    targets: Vec<(String, Arc<dyn TableProvider>)>,
}

impl Rewriter<'_> {
    /// The table that a FROM item names, and its provider if it is one of ours.
    fn table_of(&self, relation: &TableFactor) -> Result<(Option<&Named>, Option<SuperfileProvider>)> {
        let (TableFactor::Table { name, args, with_hints, .. }, None) = (relation, ignored_clause(relation)) else {
            return Ok((None, None));
        };
        let reference = reference_of(name, self.state)?;
        let named = self.tables.get(&reference).filter(|_| !self.ctes.contains(&reference));
        match version_of(relation)? {
            Some(version) => match named.and(self.tables.at_version(&reference, version)) {
                Some(provider) => Ok((named, Some(provider.clone()))),
                None => plan_err!("{name} is not a superfile table, so it has no VERSION AS OF"),
            },
            None if args.is_some() || !with_hints.is_empty() => Ok((None, None)),
            None => Ok((named, named.and_then(Named::superfile).cloned())),
        }
    }

    fn tag(&mut self, relation: &mut TableFactor, provider: SuperfileProvider) {
        if let TableFactor::Table { args, with_hints, .. } = relation {
            *args = None;
            *with_hints = vec![Expr::Identifier(Ident::with_quote('"', format!("{TAG}{}", self.scans.len())))];
            self.scans.push(provider);
        }
    }

    fn rewrite_select(&mut self, select: &mut Select) -> Result<()> {
        let state = self.state;
        let mut mentions = added_columns_in(select, state);
        mentions.append(&mut self.order_by);
        let mut listed = Vec::new();
        let mut aliases = Vec::new();
        for item in &select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) => listed.extend(Mention::of(expr, state)),
                SelectItem::ExprWithAlias { alias, .. } => aliases.push(normalized(alias, state)),
                SelectItem::Wildcard(options) => {
                    mentions.extend(excluded_by(options).into_iter().map(|column| Mention::new(None, column, state)));
                }
                SelectItem::QualifiedWildcard(kind, options) => {
                    let qualified = |column| Mention::new(wildcard_qualifier(kind), column, state);
                    mentions.extend(excluded_by(options).into_iter().map(qualified));
                }
                SelectItem::ExprWithAliases { .. } => {}
            }
        }
        let mut from = From::default();
        select.from.iter_mut().for_each(|tables| from.add(tables));
        from.conditions.extend(&select.selection);
        let searched = searched_columns(from.conditions, state);
        let merged = from.relations.iter().flat_map(|(_, merged)| merged);
        mentions.extend(merged.map(|column| Mention::new(None, column, state)));

        let items = from.relations.iter().map(|(relation, merged)| self.item(relation, merged));
        let mut items = items.collect::<Result<Vec<_>>>()?;
        for (at, (relation, _)) in from.relations.into_iter().enumerate() {
            let (Some(provider), Some(name)) = (items[at].superfile.clone(), &items[at].name) else { continue };
            let name = normalized(name, state);
            let definition = provider.definition();
            let (score, row_id) =
                (definition.score_field().name().clone(), definition.row_id_column().name().to_owned());
            let names = |mention: &Mention, column: &str| mention.column == column && mention.may_belong_to(&name);
            let is_indexed = |column: &str| definition.column(column).is_ok_and(|column| column.index.is_some());
            let searches = searched.iter().any(|column| column.may_belong_to(&name) && is_indexed(&column.column));
            // Without a search of this table, a bare `score` is ours only if it can be nothing else.
            let lacks_score = |other: &Item| {
                other.superfile.is_none()
                    && other.schema.as_ref().is_some_and(|schema| schema.index_of(&score).is_err())
            };
            let alone = self.correlations == 0
                && !aliases.contains(&score)
                && items.iter().filter(|item| !lacks_score(item)).count() == 1;
            let asks_score = |mention: &Mention| names(mention, &score) && (alone || mention.qualifier.is_some());
            let in_star = match (self.rule, self.queries.len()) {
                (ScoreInStar::AlsoInSubqueries, 2..) => searches || alone,
                (ScoreInStar::NotOutermost, 1) => false,
                _ => searches,
            };
            let with_score = searches || in_star || mentions.iter().any(asks_score);
            // A NATURAL JOIN would match ours with the user's.
            let with_score = with_score && !(from.is_natural && items.iter().any(|item| item.stores(&score)));
            let may_be_outer = self.correlations > 0 && self.tables.any_has_column(&row_id);
            let with_row_id = mentions
                .iter()
                .any(|mention| names(mention, &row_id) && (mention.qualifier.is_some() || !may_be_outer));
            // `SELECT *, score` shows it once.
            let listed_apart = aliases.contains(&score) || listed.iter().any(|mention| names(mention, &score));
            let hidden = [(with_score && (listed_apart || !in_star), score), (with_row_id, row_id)];
            items[at].hidden = hidden
                .into_iter()
                .filter(|(hide, _)| *hide)
                .map(|(_, column)| Ident::with_quote('"', column))
                .collect();
            self.tag(relation, provider.with_score(with_score).with_row_id(with_row_id));
        }
        if items.iter().any(|item| !item.hidden.is_empty()) {
            let projection = std::mem::take(&mut select.projection);
            select.projection = projection.into_iter().flat_map(|item| hide(item, &items, state)).collect();
        }
        Ok(())
    }

    fn item(&self, relation: &TableFactor, merged: &[Ident]) -> Result<Item> {
        let (named, superfile) = self.table_of(relation)?;
        let name = match relation {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::UNNEST { alias: Some(alias), .. } => Some(alias.name.clone()),
            TableFactor::Table { name, .. } if superfile.is_some() || named.is_some() || is_plain(relation) => {
                name.0.last().and_then(|part| part.as_ident()).cloned()
            }
            _ => None,
        };
        let schema = named.map(|named| named.provider.schema());
        Ok(Item { name, schema, superfile, merged: merged.to_vec(), hidden: Vec::new() })
    }

    /// A CTE sees those before it, and itself only if it is recursive.
    fn enter_query(&mut self, query: &mut Query) -> ControlFlow<DataFusionError> {
        let mut with = query.with.take();
        self.queries.push((self.ctes.len(), None));
        if let Some(With { recursive, cte_tables, .. }) = &mut with {
            for cte in cte_tables {
                let name = TableReference::bare(normalized(&cte.alias.name, self.state));
                self.ctes.extend(recursive.then(|| name.clone()));
                cte.query.visit(self)?;
                self.ctes.push(name);
            }
        }
        if let Some((_, set_aside)) = self.queries.last_mut() {
            *set_aside = with;
        }
        if let SetExpr::Select(_) = *query.body {
            self.order_by = added_columns_in(&query.order_by, self.state);
        }
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Self::Break> {
        flow(self.rewrite_statement(statement))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.enter_query(query)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if let Some((outer, with)) = self.queries.pop() {
            self.ctes.truncate(outer);
            query.with = with;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        flow(self.rewrite_select(select))
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Self::Break> {
        self.correlations += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Self::Break> {
        self.correlations -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Self::Break> {
        self.correlations -= usize::from(matches!(relation, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    /// Meets the tables that belong to no SELECT, such as the source of a MERGE.
    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Self::Break> {
        self.correlations += usize::from(matches!(relation, TableFactor::Derived { lateral: true, .. }));
        let provider = self.table_of(relation).map(|(_, provider)| provider);
        flow(provider.map(|provider| {
            if let Some(provider) = provider.filter(|_| !is_plain(relation)) {
                self.tag(relation, provider);
            }
        }))
    }
}

fn is_plain(relation: &TableFactor) -> bool {
    matches!(relation, TableFactor::Table { args: None, .. })
}
