//! Searches with many matches stay within the memory pool, and stop when they are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::datatypes::DataType;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::StreamExt;
use superfile_sql_tests::{Front, Session};

use super::forest;

const ROWS_EACH: usize = 8000;

#[tokio::test]
async fn matches_stream_in_bounded_memory_and_can_be_cancelled() {
    // Room for one file's matches, but not for the ranks of every row, nor for the rows' text.
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(ROWS_EACH * 12, 1.0).build_arc().unwrap();
    let config = SessionConfig::new().with_target_partitions(1).with_batch_size(32);
    let loader = Session::new(Front::Stock);
    forest(&loader, ROWS_EACH).await;
    let session = Session::on(Front::Stock, SessionContext::new_with_config_rt(config, Arc::clone(&runtime)));
    session.stock().register_table("docs", loader.stock().table_provider("docs").await.unwrap()).unwrap();

    let sql = "SELECT body, score FROM docs WHERE bm25_match(body, 'oak')";
    let mut batches = session.stock().sql(sql).await.unwrap().execute_stream().await.unwrap();
    let mut rows = 0;
    while let Some(batch) = batches.next().await {
        rows += batch.unwrap().num_rows();
        assert!((1..=ROWS_EACH * 8).contains(&runtime.memory_pool.reserved()));
    }
    assert_eq!((rows, runtime.memory_pool.reserved()), (3 * ROWS_EACH, 0));

    let fused = "SELECT sum(score) FROM docs WHERE bm25_match(body, 'oak') OR knn(v, [0, 0])";
    let error = session.batches(fused).await.unwrap_err();
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error}");
    let best = "SELECT id FROM docs WHERE bm25_match(body, 'elm') OR knn(v, [0, 0]) ORDER BY score LIMIT 1";
    assert_eq!(session.rows(best).await, ["0"]);

    // No row passes, so the search returns no batch at which it could be stopped. It must yield by itself.
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&seen);
    let count = move |arguments: &[ColumnarValue]| {
        counter.fetch_add(arguments[0].to_array(1)?.len(), Relaxed);
        Ok(arguments[0].clone())
    };
    let seen_udf = create_udf("seen", vec![DataType::Float32], DataType::Float32, Volatility::Stable, Arc::new(count));
    session.stock().register_udf(seen_udf);
    let mut query = Box::pin(session.batches("SELECT id FROM docs WHERE bm25_match(body, 'oak') AND seen(score) > 0"));
    while seen.load(Relaxed) == 0 {
        assert!(futures::poll!(&mut query).is_pending());
        tokio::task::yield_now().await;
    }
    drop(query);
    assert_eq!(seen.load(Relaxed), 32, "the search yields after each batch");
    assert_eq!(runtime.memory_pool.reserved(), 0);
}
