//! Shows a search's counters in EXPLAIN ANALYZE.

use std::sync::Arc;

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, Metric, MetricType, MetricValue, MetricsSet};

use crate::codec::Counter;

/// The operator's own metrics, and these counters as they stand.
pub(super) fn with_counters(own: &ExecutionPlanMetricsSet, counters: &[(&'static str, &Counter)]) -> MetricsSet {
    let mut metrics = own.clone_inner();
    for &(name, counter) in counters {
        let count = Count::new();
        count.add(counter.get() as usize);
        let metric = Metric::new(MetricValue::Count { name: name.into(), count }, None);
        metrics.push(Arc::new(metric.with_type(MetricType::Summary)));
    }
    metrics
}
