//! How a plan names a snapshot, and how an executor finds it.

use std::sync::LazyLock;

use datafusion::common::{Result, exec_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use crate::sql::write::{Options, location_for};
use crate::{Location, Snapshot, Table};

/// The tables that this process has served, by location, so that their files and caches outlast a task.
static OPEN_TABLES: LazyLock<Cache<String, Table>> = LazyLock::new(|| Cache::new(256));

/// One version of a table. It holds no credential.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::sql) struct Pinned {
    location: String,
    version: u64,
    commit: Option<u64>,
}

impl Pinned {
    pub(in crate::sql) fn of(snapshot: &Snapshot) -> Self {
        Self { location: snapshot.table().location(), version: snapshot.version(), commit: snapshot.commit() }
    }

    /// Makes no request to an object store if this is the version that was last opened.
    pub(in crate::sql) async fn open(&self, runtime: &RuntimeEnv) -> Result<Snapshot> {
        let open = Table::open(location_for(&self.location, &Options::default(), runtime));
        let table = OPEN_TABLES.get_or_insert_async(&self.location, open).await?;
        let mut snapshot = if table.is_local() { table.snapshot().await? } else { table.last_snapshot() };
        if snapshot.commit() != self.commit {
            snapshot = table.snapshot_at(self.version).await?;
        }
        if snapshot.commit() != self.commit {
            return exec_err!(
                "an executor finds another table at {} than the one that the query was planned on: it was replaced, \
                 or the executor does not share that storage",
                self.location
            );
        }
        Ok(snapshot)
    }
}

/// Whether another process can open this location, as it cannot a store that only the host has.
pub(in crate::sql) fn is_reachable(location: &str) -> bool {
    let scheme = location.split_once("://").map_or("", |parts| parts.0);
    Location::new(location).is_local()
        || matches!(scheme, "s3" | "s3a" | "gs" | "az" | "azure" | "abfs" | "abfss" | "adl")
}
