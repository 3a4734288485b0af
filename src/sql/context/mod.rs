//! [`SuperfileContext`]: a session that sees each statement before DataFusion plans it.

mod answer;
mod cache;
mod columns;
mod lift;
mod limits;
mod logical;
mod mentions;
mod names;
mod parse;
mod paths;
mod tables;
#[cfg(feature = "import")]
mod text_files;
mod upkeep;
mod wildcards;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::{DataFusionError, Result, ScalarValue, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, SetVariable, Statement as PlanStatement};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, ShowCreateObject};
use quick_cache::sync::Cache;

pub use answer::Answer;
use cache::{Entry, Shape};
use parse::Parsed;
pub(super) use parse::parse_condition;
pub(super) use paths::register_store;
pub(super) use tables::TABLE_FUNCTIONS;
use tables::{Named, Tables, find_table, reference_of};

use super::config::SuperfileOptions;
use super::write::{FORMAT, Options, create_statement};
use super::{SuperfileProvider, register};
use crate::Table;

/// A DataFusion session with all of superfile's SQL. Cheap to clone; clones are the same session.
///
/// [`register`] gives any session tables, search and changes. This adds what needs the text of the
/// statement: `OPTIMIZE`, `VACUUM`, `ALTER TABLE`, `CREATE INDEX`, `VERSION AS OF`, paths as tables,
/// `_id` when it is named, a `*` that has `score` only in a search, and the reuse of plans.
///
/// ```no_run
/// # async fn example() -> datafusion::error::Result<()> {
/// let context = datafusion_superfile::SuperfileContext::new();
/// context.sql("CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION 'data/docs'").await?;
/// let best = "SELECT id, score FROM docs WHERE bm25_match(body, $1) ORDER BY score LIMIT 10";
/// let rows = context.sql_with_params(best, vec!["disk full".into()]).await?.collect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SuperfileContext {
    session: Arc<SessionContext>,
    plans: Arc<Cache<Shape, Arc<Entry>>>,
}

impl Default for SuperfileContext {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for SuperfileContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SuperfileContext").field("plans", &self.plans.len()).finish_non_exhaustive()
    }
}

impl SuperfileContext {
    /// A new session with `information_schema`, whose CSV files may have line breaks within quotes.
    pub fn new() -> Self {
        let mut config = SessionConfig::new().with_information_schema(true);
        config.options_mut().catalog.newlines_in_values = true;
        Self::from_session(SessionContext::new_with_config(config)).expect("a new session has nothing to clash with")
    }

    /// Wraps the host's session, and registers superfile on it. The two stay one session.
    pub fn from_session(session: SessionContext) -> Result<Self> {
        register(&session)?;
        Ok(Self { session: Arc::new(session), plans: Arc::new(Cache::new(cache::CAPACITY)) })
    }

    /// The session beneath, for registering tables, functions and object stores.
    pub fn session(&self) -> &SessionContext {
        &self.session
    }

    /// The superfile table of this name, for its Rust API.
    pub async fn table(&self, name: impl Into<TableReference>) -> Result<Table> {
        let name = name.into();
        let named = find_table(name.clone(), "", &self.session.state()).await?;
        Ok(superfile(named.as_ref(), &name)?.table().clone())
    }

    /// Runs one statement. One that changes anything has finished when this returns.
    pub async fn sql(&self, sql: &str) -> Result<Answer> {
        self.sql_with_params(sql, Vec::new()).await
    }

    /// As [`Self::sql`], with values for `$1`, `$2` and so on.
    pub async fn sql_with_params(&self, sql: &str, mut parameters: Vec<ScalarValue>) -> Result<Answer> {
        let bound = parameters.len();
        if let Some(text) = lift::lift(sql, &mut parameters).filter(|text| text.len() <= cache::MAX_SHAPE_BYTES)
            && let Some(answer) = self.reuse(Shape::new(text, &parameters), &parameters, bound).await?
        {
            return Ok(answer);
        }
        parameters.truncate(bound);
        loop {
            // Boxed, so that the future of a reused plan stays small.
            if let Some(answer) = Box::pin(self.plan_afresh(sql, &parameters)).await? {
                return Ok(answer);
            }
        }
    }

    /// Answers from the plan for this shape, making it first if need be. `None` if it cannot.
    async fn reuse(&self, shape: Shape, values: &[ScalarValue], bound: usize) -> Result<Option<Answer>> {
        let entry = match self.plans.get(&shape) {
            Some(entry) if entry.is_current(&self.session).await => entry,
            _ => {
                self.plans.remove(&shape);
                let planned = Box::pin(Entry::new(&shape, bound, self.session.state())).await;
                let Some(entry) = planned.map(Arc::new) else { return Ok(None) };
                self.plans.insert(shape, Arc::clone(&entry));
                entry
            }
        };
        let Some(plan) = &entry.plan else { return Ok(None) };
        if let Some(template) = &plan.template {
            // The template has just learned of the latest commit, which may have altered the table.
            let batches = template.run(values).await;
            if !entry.has_same_definitions() {
                return Ok(None);
            }
            if let Some(batches) = batches? {
                let (schema, batches) = plan.names.restore(template.schema(), batches, values)?;
                return Ok(Some(Answer::ready(schema, batches, &self.session)));
            }
        }
        if !plan.names.is_empty() {
            return Ok(None);
        }
        let answer = Box::pin(async {
            entry.tables.refresh(false).await?;
            Answer::planned(self.session.state(), plan.logical.clone().with_param_values(values.to_vec())?).await
        });
        match answer.await {
            Ok(answer) => Ok(entry.has_same_definitions().then_some(answer)),
            // Planning the original text gives the error in the user's own words, or finds it out of date.
            Err(error) if is_about_the_statement(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `None` if a query's table turned out to have been altered, so that it must be planned again.
    async fn plan_afresh(&self, sql: &str, parameters: &[ScalarValue]) -> Result<Option<Answer>> {
        let state = self.session.state();
        let mut statement = match parse::parse(sql, &state.config_options().sql_parser)? {
            Parsed::Other(statement) => *statement,
            Parsed::Upkeep(name, upkeep) => {
                let name = reference_of(&name, &state)?;
                let done = match find_table(name.clone(), sql, &state).await? {
                    None if upkeep.allows_no_table() => None,
                    named => upkeep.run(superfile(named.as_ref(), &name)?.table(), &state).await?,
                };
                return Ok(Some(Answer::of_batch(done, &self.session)));
            }
        };
        let tables = Tables::find(&mut statement, sql, &state).await?;
        let is_query = matches!(&statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)));
        // A query's scan checks a remote table's freshness anyway. So, to save a round trip, it is
        // planned with the columns last seen, and again in the rare case that those have changed.
        tables.refresh(!is_query).await?;
        if let Some(row) = show_create(&statement, &tables, &state)? {
            return Ok(Some(Answer::of_batch(Some(row), &self.session)));
        }
        let definitions = tables.definitions();
        let answer = self.run(statement, sql, parameters, &tables, state).await;
        if is_query && matches!(&answer, Err(error) if is_about_the_statement(error)) {
            tables.refresh(true).await?;
        }
        if is_query && tables.definitions() != definitions { Ok(None) } else { answer.map(Some) }
    }

    async fn run(
        &self,
        statement: Statement,
        sql: &str,
        parameters: &[ScalarValue],
        tables: &Tables,
        mut state: SessionState,
    ) -> Result<Answer> {
        let mut plan = logical::plan(statement, sql, tables, &mut state).await?;
        if !parameters.is_empty() {
            plan = plan.with_param_values(parameters.to_vec())?;
        }
        self.prepare_to_execute(&mut plan, sql)?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) {
            (state, plan) = self.session.execute_logical_plan(plan).await?.into_parts();
            if matches!(&plan, LogicalPlan::EmptyRelation(empty) if empty.schema.fields().is_empty()) {
                return Ok(Answer::of_batch(None, &self.session));
            }
        }
        let has_effects = matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Analyze(_));
        let answer = Answer::planned(state, plan).await?;
        if has_effects {
            Ok(Answer::ready(answer.schema(), answer.collect().await?, &self.session))
        } else {
            Ok(answer)
        }
    }

    /// Does what DataFusion leaves to its host before it runs these statements.
    fn prepare_to_execute(&self, plan: &mut LogicalPlan, sql: &str) -> Result<()> {
        match plan {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create))
                if !create.file_type.eq_ignore_ascii_case(FORMAT) =>
            {
                let options = Options::take_storage(&mut create.options);
                for location in &create.locations {
                    register_store(location, &options, &self.session.runtime_env())?;
                }
            }
            LogicalPlan::Copy(copy) if copy.file_type.get_ext() != FORMAT => {
                register_store(
                    &copy.output_url,
                    &Options::take_storage(&mut copy.options),
                    &self.session.runtime_env(),
                )?;
            }
            // DataFusion resets only its own settings.
            LogicalPlan::Statement(PlanStatement::ResetVariable(reset))
                if let Some(value) = SuperfileOptions::default_of(&reset.variable) =>
            {
                let variable = reset.variable.clone();
                *plan = LogicalPlan::Statement(PlanStatement::SetVariable(SetVariable { variable, value }));
            }
            // The recorded text would be that of the rewritten statement.
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => view.definition = Some(sql.trim().to_owned()),
            // Kept plans would keep the table's memory and files.
            LogicalPlan::Ddl(DdlStatement::DropTable(_) | DdlStatement::DropView(_)) => self.plans.clear(),
            _ => {}
        }
        Ok(())
    }
}

/// Whether other columns or indexes could have avoided the error, as they could not a failed read.
fn is_about_the_statement(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::Plan(_) | DataFusionError::SchemaError(..))
}

fn superfile<'a>(named: Option<&'a Named>, name: &TableReference) -> Result<&'a SuperfileProvider> {
    match named.map(Named::superfile) {
        Some(Some(provider)) => Ok(provider),
        Some(None) => plan_err!("'{name}' is not a superfile table"),
        None => plan_err!("table '{name}' not found"),
    }
}

/// SHOW CREATE TABLE for a superfile table, with the indexes and keys that it has now.
fn show_create(statement: &Statement, tables: &Tables, state: &SessionState) -> Result<Option<RecordBatch>> {
    let Statement::Statement(statement) = statement else { return Ok(None) };
    let ast::Statement::ShowCreate { obj_type: ShowCreateObject::Table, obj_name } = &**statement else {
        return Ok(None);
    };
    let name = reference_of(obj_name, state)?;
    let Some(provider) = tables.get(&name).and_then(Named::superfile) else { return Ok(None) };
    let definition = create_statement(&name, provider.table(), Some(&provider.definition()));
    let defaults = &state.config_options().catalog;
    let name = name.resolve(&defaults.default_catalog, &defaults.default_schema);
    let columns = [
        ("table_catalog", &*name.catalog),
        ("table_schema", &*name.schema),
        ("table_name", &*name.table),
        ("definition", &definition),
    ];
    let columns = columns.map(|(column, text)| (column, Arc::new(StringArray::from(vec![text])) as ArrayRef));
    Ok(Some(RecordBatch::try_from_iter(columns)?))
}
