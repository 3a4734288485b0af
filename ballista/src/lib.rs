//! Superfile tables on Apache Ballista.
//!
//! Start a scheduler and executors with the `superfile-cluster` program, and [`connect`] a session to them:
//!
//! ```no_run
//! # async fn example() -> datafusion::error::Result<()> {
//! let context = datafusion_superfile::SuperfileContext::new();
//! superfile_ballista::connect(context.session(), "127.0.0.1:50050").await?;
//! context.sql("COPY (SELECT * FROM '/shared/docs.parquet') TO '/shared/docs' STORED AS SUPERFILE").await?;
//! # Ok(()) }
//! ```
//!
//! The session plans each statement and decides what to send: see [`datafusion_superfile::distribute`].
//! This crate only carries the plans.
#![warn(unreachable_pub)]

mod address;
mod client;
mod codec;
mod job;

pub use address::Address;
pub use client::connect;
pub use codec::Codec;
