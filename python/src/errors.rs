//! Turns our errors into the exceptions of `superfile._errors`.

use datafusion::error::DataFusionError;
use datafusion_superfile::Error;
use pyo3::PyErr;
use pyo3::exceptions::PyMemoryError;

mod classes {
    pyo3::import_exception!(superfile._errors, SuperfileError);
    pyo3::import_exception!(superfile._errors, InvalidInputError);
    pyo3::import_exception!(superfile._errors, TableNotFoundError);
    pyo3::import_exception!(superfile._errors, TableExistsError);
    pyo3::import_exception!(superfile._errors, StorageError);
    pyo3::import_exception!(superfile._errors, CorruptError);
    pyo3::import_exception!(superfile._errors, ConflictError);
    pyo3::import_exception!(superfile._errors, CommitUnknownError);
    pyo3::import_exception!(superfile._errors, ForkError);
}

use classes::*;
pub(crate) use classes::{ForkError, InvalidInputError};

/// Makes an exception of one class from a message.
type Raise = fn(String) -> PyErr;

/// An exception that the caller's own code raised comes back as it was.
pub(crate) fn exception(error: Error) -> PyErr {
    match error {
        Error::External(source) if source.is::<PyErr>() || source.is::<DataFusionError>() => {
            match source.downcast::<DataFusionError>() {
                Ok(error) => class_in_sql(&error)(error.message().into_owned()),
                Err(source) => source.downcast().map_or_else(|it| SuperfileError::new_err(it.to_string()), |it| *it),
            }
        }
        error => class(&error)(error.to_string()),
    }
}

fn class(error: &Error) -> Raise {
    match error {
        Error::Invalid(_) | Error::NotSuperfile(_) | Error::Arrow(_) => InvalidInputError::new_err,
        Error::NoTable(_) => TableNotFoundError::new_err,
        Error::TableExists(_) => TableExistsError::new_err,
        Error::Storage { .. } | Error::Missing { .. } => StorageError::new_err,
        Error::Corrupt { .. } => CorruptError::new_err,
        Error::Conflict(_) => ConflictError::new_err,
        Error::CommitUnknown { .. } => CommitUnknownError::new_err,
        _ => SuperfileError::new_err,
    }
}

fn class_in_sql(error: &DataFusionError) -> Raise {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    if let Some(ours) = causes.into_iter().find_map(|cause| cause.downcast_ref()) {
        return class(ours);
    }
    match error.find_root() {
        DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) => StorageError::new_err,
        DataFusionError::ResourcesExhausted(_) => PyMemoryError::new_err,
        DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => SuperfileError::new_err,
        _ => InvalidInputError::new_err,
    }
}
