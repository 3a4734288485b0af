//! The DataFusion adapter.
//!
//! A query passes through these parts in turn:
//!
//! 1. [`relation`] gives each table in a FROM clause its `score` column.
//! 2. [`plan`] binds each WHERE's search to its scan before the optimizer runs. Afterwards it picks
//!    the snapshots, and moves LIMIT and counts into the scans.
//! 3. [`provider`] turns a scan into a [`search`] if an index can help, and into a Parquet [`scan`] if not.
//! 4. On a session that has a cluster, [`distribute`] sends parts of the finished plan there.
//!
//! Every logical node is one of DataFusion's own, so a host's planner needs to know nothing of ours.

mod config;
mod context;
pub mod distribute;
mod functions;
mod guest;
mod layout;
mod plan;
mod provider;
mod relation;
mod scan;
mod search;
mod selection;
mod template;
mod write;

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

pub use context::{Answer, SuperfileContext};
pub use functions::{bm25_match, knn};
pub use guest::Guest;
pub use provider::SuperfileProvider;
pub use relation::scored_table;
pub use selection::{Rows, Selection};

use crate::Error;

/// Adds superfile tables, search and the `superfile.*` settings to a session.
///
/// The session keeps its catalogs, functions, rules and query planner. Call this after installing a
/// planner of your own, and before preparing statements, which it forgets. A second call does nothing.
pub fn register(session: &SessionContext) -> datafusion::error::Result<()> {
    let state = session.state_ref();
    let mut state = state.write();
    if state.config_options().extensions.get::<config::SuperfileOptions>().is_some() {
        return Ok(());
    }
    let planner = Arc::new(plan::Planner::around(Arc::clone(state.query_planner())));
    let mut builder = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_query_planner(planner);
    builder.config().get_or_insert_default().options_mut().extensions.insert(config::SuperfileOptions::default());
    builder.scalar_functions().get_or_insert_default().extend(functions::scalar_functions());
    builder.table_functions().get_or_insert_default().extend(functions::table_functions());
    builder.relation_planners().get_or_insert_default().push(Arc::new(relation::AddScore));
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(plan::LightenSearches));
    // PREPARE optimizes without analyzing, so binding has to be a rule of the optimizer.
    builder.optimizer().get_or_insert_default().rules.insert(0, Arc::new(plan::BindSearches));
    builder.physical_optimizers().get_or_insert_default().rules.insert(0, Arc::new(search::PlanFetches));
    *state = write::install(builder).build();
    Ok(())
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::Execution(message),
            Error::External(source) => source.downcast().map_or_else(Self::External, |error| *error),
            other => Self::External(Box::new(other)),
        }
    }
}

/// Carries an error through the table layer, from which it comes back as it was.
impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::External(Box::new(error))
    }
}
