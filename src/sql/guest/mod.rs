//! [`Guest`]: superfile in a DataFusion of another library, which takes providers and functions but
//! none of our logical rules.
//!
//! The host optimizes a statement before we see any of it. What reaches a scan is planned again in a
//! session of our own, so that it means what it means everywhere. What the host keeps for itself, or
//! has made ambiguous, is refused.

mod calls;
mod exec;
mod functions;
mod rule;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableFunctionImpl, TableProvider, TableProviderFactory};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, ScalarUDF};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use tokio::runtime::Handle;

pub(super) use table::provider_behind;

use super::config::SuperfileOptions;
use super::context::TABLE_FUNCTIONS;
use super::write::TableFactory;
use super::{SuperfileContext, SuperfileProvider};
use crate::Table;

/// The parts to hand to a DataFusion session across `datafusion-ffi`. Cheap to clone.
///
/// The host needs all of them: the functions, the table functions and the rule, and then tables or
/// the factory. Export each with the runtime that was given here.
#[derive(Clone)]
pub struct Guest {
    /// Plans searches whose limit is known.
    usual: Arc<SessionState>,
    /// Plans the others, whose pages fit together only if each is exact.
    exact: Arc<SessionState>,
    runtime: Handle,
}

impl Guest {
    /// Tables are opened on `runtime`, since the host's is not ours to use.
    pub fn new(runtime: Handle) -> Self {
        let usual = SuperfileContext::new().session().state();
        let (mut exact, mut options) = (usual.clone(), SuperfileOptions::default());
        options.recall = 1.0;
        exact.config_mut().options_mut().extensions.insert(options);
        Self { usual: Arc::new(usual), exact: Arc::new(exact), runtime }
    }

    /// The table, with the columns that it has now, and then `score`.
    pub fn table(&self, table: Table) -> Arc<dyn TableProvider> {
        Arc::new(table::GuestTable::new(self.clone(), table))
    }

    /// For `CREATE EXTERNAL TABLE ... STORED AS SUPERFILE`.
    pub fn table_factory(&self) -> Arc<dyn TableProviderFactory> {
        Arc::new(self.clone())
    }

    /// `bm25_match`, `knn`, `snippet` and `tokenize`.
    pub fn scalar_functions(&self) -> Vec<Arc<ScalarUDF>> {
        super::functions::scalar_functions().map(functions::for_host).into()
    }

    /// The search and inspection table functions, with their names.
    pub fn table_functions(&self) -> Vec<(&'static str, Arc<dyn TableFunctionImpl>)> {
        let for_host = |name| (name, Arc::new(functions::GuestTableFunction { guest: self.clone(), name }) as _);
        TABLE_FUNCTIONS.map(for_host).into()
    }

    /// Gives the scans of a statement one snapshot, and refuses what only the whole plan shows to be wrong.
    pub fn physical_optimizer_rule(&self) -> Arc<dyn PhysicalOptimizerRule + Send + Sync> {
        Arc::new(rule::CheckStatement)
    }
}

impl std::fmt::Debug for Guest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guest").finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProviderFactory for Guest {
    async fn create(&self, _: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let (state, command) = (Arc::clone(&self.usual), command.clone());
        let opening = self.runtime.spawn(async move { TableFactory.create(state.as_ref(), &command).await });
        let provider = opening.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        let provider = provider.downcast_ref::<SuperfileProvider>();
        Ok(self.table(provider.ok_or_else(|| internal_datafusion_err!("not a superfile table"))?.table().clone()))
    }
}
