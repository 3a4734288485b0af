//! Runs the `.slt` files. `SUPERFILE_SLT=name` runs only those with `name` in their path.

use std::path::Path;

use superfile_sql_tests::{Front, run_script, slt_files};

async fn run_files(front: Front) {
    let (root, wanted) = (Path::new(env!("CARGO_MANIFEST_DIR")), std::env::var("SUPERFILE_SLT").unwrap_or_default());
    let files = slt_files(root, front).unwrap();
    assert!(!files.is_empty(), "no .slt file lies under {}", root.display());
    let mut failures = Vec::new();
    for path in &files {
        let name = path.strip_prefix(root).unwrap().to_string_lossy();
        if name.contains(&wanted) {
            failures.extend(run_script(&name, &std::fs::read_to_string(path).unwrap(), front).await);
        }
    }
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn files_pass_on_a_stock_session() {
    run_files(Front::Stock).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn files_pass_on_a_superfile_context() {
    run_files(Front::Context).await;
}
