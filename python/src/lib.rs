//! `superfile._native`, beneath the package's Python classes: converts values, and runs calls.

mod connection;
mod errors;
mod host;
mod process;
mod results;
mod source;
mod table;
mod values;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::connection::Connection;
    #[pymodule_export]
    use super::host::HostParts;
    #[pymodule_export]
    use super::table::Table;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
