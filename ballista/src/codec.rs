//! Plans as bytes, for the client, the scheduler and the executors alike.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_superfile::distribute::{PlanCodec, decode_function, decode_node, encode_function, encode_node};

/// A session with the functions that every process of a cluster has: DataFusion's own.
pub(crate) static STOCK: LazyLock<SessionState> =
    LazyLock::new(|| SessionStateBuilder::new().with_default_features().build());

/// Ballista's physical codec, with superfile's tasks and functions added.
///
/// It is all that a scheduler or an executor of your own needs, besides [`Self::functions`].
#[derive(Clone, Default)]
pub struct Codec(Arc<BallistaPhysicalExtensionCodec>);

impl Codec {
    /// The functions that an executor must have.
    pub fn functions() -> BallistaFunctionRegistry {
        (&*STOCK).into()
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PlanCodec for Codec {
    fn encode(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<u8>> {
        Ok(physical_plan_to_bytes_with_extension_codec(plan, self)?.into())
    }

    fn decode(&self, bytes: &[u8], context: &TaskContext) -> Result<Arc<dyn ExecutionPlan>> {
        physical_plan_from_bytes_with_extension_codec(bytes, context, self)
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        decode_node(bytes, inputs, context, Arc::new(self.clone()))
            .unwrap_or_else(|| self.0.try_decode(bytes, inputs, context, converter))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match encode_node(&*node) {
            Some(encoded) => encoded.map(|encoded| bytes.extend(encoded)),
            None => self.0.try_encode(node, bytes, converter),
        }
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        decode_function(bytes)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        match encode_function(function) {
            Some(encoded) => encoded.map(|encoded| bytes.extend(encoded)),
            None => check_stock(function.name(), function, STOCK.scalar_functions()),
        }
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        check_stock(function.name(), function, STOCK.aggregate_functions())
    }

    fn try_encode_higher_order_function(&self, function: &HigherOrderUDF, _: &mut Vec<u8>) -> Result<()> {
        check_stock(function.name(), function, STOCK.higher_order_functions())
    }
}

/// A function travels as its name. One that the host has added or replaced would arrive as another, or not at all.
fn check_stock<F: PartialEq>(name: &str, function: &F, stock: &HashMap<String, Arc<F>>) -> Result<()> {
    match stock.get(name) {
        Some(stock) if **stock == *function => Ok(()),
        _ => not_impl_err!("the executors do not have this session's function {name}"),
    }
}
