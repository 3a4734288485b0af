//! Statements that create and change tables, on any DataFusion session.
//!
//! DataFusion hands a provider's `delete_from` and `update` only the conditions that survive
//! optimization as plain filters, which can be none of them. So we never use those hooks. Before
//! the optimizer runs, [`lower`] turns every write into an ordinary query for the rows concerned,
//! inserted into a [`Write`]. [`exec`] then commits what that query returns.

mod arrays;
mod commit;
mod copy;
mod create;
mod exec;
mod in_order;
mod inspect;
mod lower;
mod merge;
mod options;
mod remote;
mod target;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub(super) use commit::renamed;
pub(super) use create::{TableFactory, create_statement};
pub(super) use exec::{WriteExec, insert_into};
pub(super) use options::{Options, location_for};
pub(super) use remote::LoadWork;
pub(super) use target::Write;

/// What follows `STORED AS`.
pub(super) const FORMAT: &str = "superfile";

/// Adds CREATE EXTERNAL TABLE, COPY, the statements that change rows, and the inspection functions.
pub(super) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(lower::LowerWrites));
    builder.optimizer().get_or_insert_default().rules.insert(0, Arc::new(lower::LowerWrites));
    builder.physical_optimizers().get_or_insert_default().rules.push(Arc::new(exec::LoadInOrder));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(arrays::UniformNumbers));
    builder.file_formats().get_or_insert_default().push(Arc::new(copy::CopyFormat));
    builder.table_factories().get_or_insert_default().insert(FORMAT.to_uppercase(), Arc::new(create::TableFactory));
    builder.table_functions().get_or_insert_default().extend(inspect::functions());
    let planner = copy::HideCopyOptions::around(builder.query_planner().take());
    builder.with_query_planner(Arc::new(planner))
}
