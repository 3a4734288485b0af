//! Tests of the table through its Rust API.

mod fetch;
mod load;
mod rewrite;
mod search;
