//! Drives `sqllogictest`.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::{Front, Session, cells};

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let batches = self.batches(sql).await?;
        let types = vec![DefaultColumnType::Any; batches.first().map_or(0, |batch| batch.num_columns())];
        Ok(DBOutput::Rows { types, rows: cells(&batches)? })
    }

    async fn shutdown(&mut self) {}
}

/// The `.slt` files under `folder` that run through `front`, in order.
pub fn slt_files(folder: &Path, front: Front) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "slt") {
            files.push(path);
        } else if path.is_dir() && !Front::BOTH.iter().any(|&other| other != front && path.ends_with(other.label())) {
            files.extend(slt_files(&path, front)?);
        }
    }
    files.sort();
    Ok(files)
}

/// Runs every record of a script in a new session, and describes those that fail.
pub async fn run_script(name: &str, script: &str, front: Front) -> Vec<String> {
    let records = match sqllogictest::parse_with_name(script, name) {
        Ok(records) => records,
        Err(error) => return vec![error.to_string()],
    };
    let session = Session::new(front);
    let mut runner = Runner::new(|| std::future::ready(Ok(session.clone())));
    runner.add_label(front.label());
    let mut failures = Vec::new();
    for record in records {
        if let Err(error) = runner.run_async(record).await {
            failures.push(format!("[{}] {}", front.label(), error.display(false)));
        }
    }
    failures
}
