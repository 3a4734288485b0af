//! What DataFusion needs in order to accept `COPY ... STORED AS SUPERFILE`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{GetExt, Result, plan_err};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::FORMAT;

/// Makes the format's name known. COPY is lowered before it would ask this for a writer.
#[derive(Debug)]
pub(super) struct CopyFormat;

impl GetExt for CopyFormat {
    fn get_ext(&self) -> String {
        FORMAT.to_owned()
    }
}

impl FileFormatFactory for CopyFormat {
    fn create(&self, _: &dyn Session, _: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        plan_err!("a superfile table is written by COPY or INSERT, on a session whose analyzer has run")
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(ParquetFormat::new())
    }
}

/// DataFusion prints a COPY's options, credentials included, in the plans that EXPLAIN records
/// before any rule of ours has run. This blanks them, and leaves planning to the host's planner.
#[derive(Debug)]
pub(super) struct HideCopyOptions(Option<Arc<dyn QueryPlanner + Send + Sync>>);

impl HideCopyOptions {
    pub(super) fn around(host: Option<Arc<dyn QueryPlanner + Send + Sync>>) -> Self {
        Self(host)
    }
}

#[async_trait]
impl QueryPlanner for HideCopyOptions {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let hidden = without_copy_options(plan);
        let plan = hidden.as_ref().unwrap_or(plan);
        match &self.0 {
            Some(host) => host.create_physical_plan(plan, session).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await,
        }
    }
}

fn without_copy_options(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let LogicalPlan::Explain(explain) = plan else { return None };
    let mut explain = explain.clone();
    for stage in &mut explain.stringified_plans {
        // A value may hold line breaks, so the end of the options cannot be found: the rest goes too.
        if let Some(at) = stage.plan.find(&format!("CopyTo: format={FORMAT} ")) {
            stage.plan = Arc::new(format!("{}CopyTo: format={FORMAT} ...", &stage.plan[..at]));
        }
    }
    Some(LogicalPlan::Explain(explain))
}
