//! Tests of the table through its Rust API.

mod changes;
mod crashes;
mod damage;
mod fetch;
mod format_1;
mod load;
mod races;
mod requests;
mod rewrite;
mod search;
mod simulation;
mod stores;
mod support;
mod upkeep;
mod vectors;
