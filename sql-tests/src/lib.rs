//! Runs `.slt` files, and gives the other SQL tests their sessions.
//!
//! Each file runs in an empty folder, which `${DIR}` names, once through a stock `SessionContext` and
//! once through `SuperfileContext`. A file under a folder called `stock` or `context` runs only through
//! that one, as does a record after `onlyif stock` or `onlyif context`.

// A host that awaits our futures within its own has the rest of the default 128 to spare.
#![recursion_limit = "104"]

mod runner;
mod session;

pub use runner::{run_script, slt_files};
pub use session::{Front, Session, cells};
