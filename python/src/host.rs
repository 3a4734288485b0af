//! The capsules that the `datafusion` package takes.

use std::ffi::CStr;

use datafusion_ffi::physical_optimizer::FFI_PhysicalOptimizerRule;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::table_provider::FFI_TableProvider;
use datafusion_ffi::table_provider_factory::FFI_TableProviderFactory;
use datafusion_ffi::udf::FFI_ScalarUDF;
use datafusion_ffi::udtf::FFI_TableFunction;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::process::Process;
use crate::table::Table;

const CODEC: &CStr = c"datafusion_logical_extension_codec";

type Capsule<'py> = Bound<'py, PyCapsule>;

/// Our parts for one session of the host.
#[pyclass(frozen, module = "superfile._native")]
pub(crate) struct HostParts {
    process: &'static Process,
    /// Through this, the host's functions in a filter reach us.
    codec: FFI_LogicalExtensionCodec,
}

impl HostParts {
    fn runtime(&self) -> Option<tokio::runtime::Handle> {
        Some(self.process.runtime().handle().clone())
    }
}

#[pymethods]
impl HostParts {
    /// The major version of DataFusion that the host must have: the layout of every capsule depends on it.
    #[staticmethod]
    fn datafusion_version() -> u64 {
        datafusion_ffi::version()
    }

    /// The caller has checked the host's version.
    #[new]
    #[allow(unsafe_code)]
    fn new(codec: Capsule<'_>) -> PyResult<Self> {
        let pointer = codec.pointer_checked(Some(CODEC))?.cast::<FFI_LogicalExtensionCodec>();
        // SAFETY: a capsule of this name holds this type, in the layout of our own major version, and
        // `codec` keeps it alive until it is cloned.
        let ours = unsafe { pointer.as_ref() }.clone();
        Ok(Self { process: Process::current(codec.py())?, codec: ours })
    }

    fn table<'py>(&self, py: Python<'py>, table: &Table) -> PyResult<Capsule<'py>> {
        let table = table.usable(self.process)?;
        // The host gets the columns as they are now.
        self.process.run(py, table.snapshot())?;
        let provider = self.process.guest().table(table.clone());
        let provider = FFI_TableProvider::new_with_ffi_codec(provider, true, self.runtime(), self.codec.clone());
        PyCapsule::new_with_value(py, provider, c"datafusion_table_provider")
    }

    fn table_factory<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let factory = self.process.guest().table_factory();
        let factory = FFI_TableProviderFactory::new_with_ffi_codec(factory, self.runtime(), self.codec.clone());
        PyCapsule::new_with_value(py, factory, c"datafusion_table_provider_factory")
    }

    fn scalar_functions<'py>(&self, py: Python<'py>) -> PyResult<Vec<Capsule<'py>>> {
        let export = |function| PyCapsule::new_with_value(py, FFI_ScalarUDF::from(function), c"datafusion_scalar_udf");
        self.process.guest().scalar_functions().into_iter().map(export).collect()
    }

    fn table_functions<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&'static str, Capsule<'py>)>> {
        let export = |(name, function)| {
            let function = FFI_TableFunction::new_with_ffi_codec(function, self.runtime(), self.codec.clone());
            Ok((name, PyCapsule::new_with_value(py, function, c"datafusion_table_function")?))
        };
        self.process.guest().table_functions().into_iter().map(export).collect()
    }

    fn physical_optimizer_rule<'py>(&self, py: Python<'py>) -> PyResult<Capsule<'py>> {
        let rule = FFI_PhysicalOptimizerRule::new(self.process.guest().physical_optimizer_rule(), self.runtime());
        PyCapsule::new_with_value(py, rule, c"datafusion_physical_optimizer_rule")
    }
}
