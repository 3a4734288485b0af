//! [`Selection`]: a search given as plain values, answered with no query plan.

use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation, UnboundedMemoryPool};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use futures::{StreamExt, TryStreamExt, stream};

use super::config::SuperfileOptions;
use super::context::parse_condition;
use super::functions::{contains, needs_the_plan};
use super::layout::Output;
use super::plan::resolve;
use super::search::{Cut, MAX_BEST_ROWS, Request, Running};
use super::template::bind;
use super::{SuperfileContext, SuperfileProvider};
use crate::format::Column;
use crate::{Change, Condition, Definition, Error, Hit, KnnBatch, Mode, Operation, Result, Search, Snapshot, Table};

/// The functions and settings that filters are read with.
static SESSION: LazyLock<SessionState> = LazyLock::new(|| SuperfileContext::new().session().state());

const BATCH_ROWS: usize = 8192;

/// How many queries of a batch read their rows at once.
const CONCURRENT_READS: usize = 8;

/// `SELECT columns FROM table WHERE (text OR vectors) AND filter ORDER BY score LIMIT limit OFFSET offset`,
/// for fronts in other languages. Only `filter` is SQL: names and queries are taken as they are.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A column and its query. `None` stands for every column with a text index.
    pub text: Vec<(Option<String>, String)>,
    /// How the queries in `text` are read.
    pub mode: Mode,
    /// A column and its query. `None` stands for the table's one column with a vector index.
    pub vectors: Vec<(Option<String>, Vec<f64>)>,
    /// The boosts of searched columns, where they are not 1.
    pub boosts: Vec<(String, f32)>,
    /// A condition in SQL. It may name `score` and `_id`. A search predicate in it only filters.
    pub filter: Option<String>,
    /// Values for the filter's `$1`, `$2` and so on.
    pub parameters: Vec<ScalarValue>,
    /// As [`Search::with_recall`].
    pub recall: Option<f32>,
    /// They may include `score` and `_id`. `None` is the table's columns, and the score of a search.
    pub columns: Option<Vec<String>>,
    /// How many of the best rows to skip.
    pub offset: usize,
    /// `None` is every row.
    pub limit: Option<usize>,
}

/// Rows, and their columns even if there are none.
pub type Rows = (SchemaRef, Vec<RecordBatch>);

impl Selection {
    /// The rows, best first, as of every commit finished before the call.
    pub async fn rows(&self, table: &Table) -> Result<Rows> {
        table.read(|snapshot| self.rows_in(snapshot)).await
    }

    /// How many rows there are, whatever the limit and the offset.
    pub async fn count(&self, table: &Table) -> Result<u64> {
        table.read(|snapshot| async move { Ok(start(self.request(snapshot)?).await?.count().await?) }).await
    }

    /// Deletes every row that the selection covers, and returns how many. It must have no limit.
    pub async fn delete(&self, table: &Table) -> Result<u64> {
        let select = |snapshot| async move {
            let request = self.request(snapshot)?;
            if request.search.condition.has_knn() || self.limit.is_some() || self.offset > 0 {
                return Err(Error::invalid(
                    "a delete takes no knn and no limit: search for the _id of the nearest rows, and delete those",
                ));
            }
            let hits: Vec<_> = start(request).await?.matches((0, 1), false, BATCH_ROWS).try_concat().await?;
            Ok(Change::default().deleting(hits.into_iter().map(|hit| hit.address)))
        };
        Ok(table.change(Operation::Delete, select).await?.deleted)
    }

    /// What [`Self::rows`] gives for each of `vectors` alone, which must all be for one column. They
    /// share one snapshot and one evaluation of the filter, and are spread over the cores.
    pub async fn rows_for_each_vector(&self, table: &Table) -> Result<Vec<Rows>> {
        let Some((column, _)) = self.vectors.first() else { return Ok(Vec::new()) };
        if !self.text.is_empty() || self.vectors.iter().any(|other| other.0 != *column) {
            return Err(Error::invalid("a batch searches one vector column, and no text"));
        }
        let search_all = |snapshot: Snapshot| async move {
            let (schema, outputs) = &self.outputs(snapshot.definition())?;
            let filter = self.filtered(snapshot.clone())?;
            if !filter.later.is_empty() {
                return Err(Error::invalid("the filter of a batch is evaluated once, so it cannot read the score"));
            }
            let vectors = self.vectors.iter().map(|(_, vector)| vector);
            let batch = KnnBatch::new(vector_column(column, snapshot.definition())?, vectors)
                .and(filter.search.condition.clone())
                .with_recall(self.limit.map_or(1.0, |_| self.recall.unwrap_or(Search::DEFAULT_RECALL)));
            let found = snapshot.top_k_batch(&batch, self.end().min(snapshot.rows() as usize)).await?;
            let running = &start(Request::of(snapshot, Condition::And(Vec::new()).into())).await?;
            let read_one = |hits: Vec<Hit>| async move {
                read(running, hits.get(self.offset..).unwrap_or_default(), schema, outputs).await
            };
            stream::iter(found).map(read_one).buffered(CONCURRENT_READS).try_collect().await
        };
        table.read(search_all).await
    }

    async fn rows_in(&self, snapshot: Snapshot) -> Result<Rows> {
        let (schema, outputs) = self.outputs(snapshot.definition())?;
        let running = start(self.request(snapshot)?).await?;
        let cut = if self.end() <= MAX_BEST_ROWS { Cut::Sorted { skip: self.offset, k: self.end() } } else { Cut::All };
        let hits = match running.best(cut).await? {
            Some(best) => best,
            None => {
                let mut all: Vec<_> = Arc::clone(&running).matches((0, 1), true, BATCH_ROWS).try_concat().await?;
                all.sort_unstable();
                all.truncate(self.end());
                all.split_off(self.offset.min(all.len()))
            }
        };
        read(&running, &hits, &schema, &outputs).await
    }

    fn end(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| self.offset.saturating_add(limit))
    }

    fn outputs(&self, definition: &Definition) -> Result<(SchemaRef, Vec<Output>)> {
        let stored = |column: &Column| (Arc::clone(&column.field), Output::Stored(column.clone()));
        let score = || (definition.score_field(), Output::Score);
        let (fields, outputs): (Vec<_>, Vec<_>) = match &self.columns {
            None => {
                let searches = !self.text.is_empty() || !self.vectors.is_empty();
                definition.columns().iter().map(stored).chain(searches.then(score)).unzip()
            }
            Some(names) => {
                let named = |name: &String| match score() {
                    score if score.0.name() == name => Ok(score),
                    _ => definition.column(name).map(stored),
                };
                names.iter().map(named).collect::<Result<_>>()?
            }
        };
        Ok((Arc::new(Schema::new(fields)), outputs))
    }

    fn request(&self, snapshot: Snapshot) -> Result<Request> {
        let mut sides = self.sides(snapshot.definition())?;
        let mut request = self.filtered(snapshot)?;
        if !sides.is_empty() {
            let search = Search::from(if sides.len() == 1 { sides.remove(0) } else { Condition::Or(sides) });
            request.search = if self.filter.is_some() { search.and(request.search.condition) } else { search };
        }
        request.search.recall = self.recall.unwrap_or(Search::DEFAULT_RECALL);
        Ok(request)
    }

    /// A condition for each searched column.
    fn sides(&self, definition: &Definition) -> Result<Vec<Condition>> {
        let boost = |column: &str| self.boosts.iter().find(|boost| boost.0 == column).map_or(1.0, |boost| boost.1);
        let mut sides = Vec::new();
        for (column, query) in &self.text {
            let side = |column: &str| Condition::Text {
                column: column.to_owned(),
                query: Some(query.clone()),
                mode: self.mode,
                boost: boost(column),
            };
            let mut indexed = definition.columns().iter().filter(|column| column.text_settings().is_some()).peekable();
            match column {
                Some(column) => sides.push(side(column)),
                None if indexed.peek().is_none() => return Err(Error::invalid("the table has no text index")),
                None => sides.extend(indexed.map(|column| side(column.name()))),
            }
        }
        for (column, vector) in &self.vectors {
            let column = vector_column(column, definition)?;
            sides.push(Condition::Knn {
                column: column.to_owned(),
                vector: Some(vector.clone()),
                boost: boost(column),
            });
        }
        let is_searched = |name: &String| {
            let searches = |side: &Condition| matches!(side, Condition::Text { column, .. } | Condition::Knn { column, .. } if column == name);
            sides.iter().any(searches)
        };
        match self.boosts.iter().find(|boost| !is_searched(&boost.0)) {
            Some((name, _)) => Err(Error::invalid(format!("'{name}' has a boost, but is not searched"))),
            None => Ok(sides),
        }
    }

    /// The request for the rows that pass the filter.
    fn filtered(&self, snapshot: Snapshot) -> Result<Request> {
        let Some(sql) = &self.filter else {
            if !self.parameters.is_empty() {
                return Err(Error::invalid("there are parameters, but no condition to use them"));
            }
            return Ok(Request::of(snapshot, Condition::And(Vec::new()).into()));
        };
        let provider = SuperfileProvider::new(snapshot.table().clone()).at_version(snapshot.clone());
        let provider = provider.with_row_id(true).with_score(true);
        let layout = provider.layout();
        let scan = LogicalPlanBuilder::scan(TableReference::bare("table"), provider.into_source(), None)?.build()?;
        let schema = Arc::new(scan.schema().as_ref().clone().strip_qualifiers());

        let context = SimplifyContext::builder().with_schema(Arc::clone(&schema)).with_current_time().build();
        let simplifier = ExprSimplifier::new(context);
        let condition = SESSION.create_logical_expr_from_sql_expr(parse_condition(sql)?, &schema)?;
        if contains(&condition, |expr| matches!(expr, Expr::ScalarSubquery(_)) || needs_the_plan(expr)) {
            return Err(Error::invalid("a condition on its own cannot have a subquery: write a whole SQL statement"));
        }
        let condition = simplifier.coerce(bind(&condition, &self.parameters)?, &schema)?;
        let data_type = condition.get_type(&schema)?;
        if !matches!(data_type, DataType::Boolean | DataType::Null) {
            return Err(Error::invalid(format!("a condition must be true or false, but this one is {data_type}")));
        }
        let filters = [simplifier.simplify(resolve(condition, &scan)?)?];
        Ok(Request::new(&snapshot, &layout, &filters, SESSION.execution_props(), &SuperfileOptions::default())?)
    }
}

fn vector_column<'a>(given: &'a Option<String>, definition: &'a Definition) -> Result<&'a str> {
    let mut indexed = definition.columns().iter().filter(|column| column.vector_settings().is_some());
    match (given, indexed.next(), indexed.next()) {
        (Some(given), ..) => Ok(given),
        (None, Some(only), None) => Ok(only.name()),
        (None, None, _) => Err(Error::invalid("the table has no vector index")),
        (None, Some(first), Some(second)) => Err(Error::invalid(format!(
            "say which column the vector is for: both '{}' and '{}' have a vector index",
            first.name(),
            second.name()
        ))),
    }
}

async fn start(request: Request) -> Result<Arc<Running>> {
    static UNLIMITED: LazyLock<MemoryReservation> = LazyLock::new(|| {
        let pool = Arc::new(UnboundedMemoryPool::default()) as _;
        MemoryConsumer::new("Selection").register(&pool)
    });
    Ok(Arc::new(Running::start(request, Arc::default(), UNLIMITED.new_empty(), BATCH_ROWS).await?))
}

async fn read(running: &Running, hits: &[Hit], schema: &SchemaRef, outputs: &[Output]) -> Result<Rows> {
    let mut batches = Vec::new();
    for run in hits.chunks(running.rows_per_batch(outputs)) {
        batches.push(running.read(run, (schema, outputs)).await?);
        tokio::task::consume_budget().await;
    }
    Ok((Arc::clone(schema), batches))
}
