//! Converts the core's errors to Python exceptions.

use cellkin_core::Error;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

pyo3::import_exception!(cellkin.errors, InputError);

/// An extension trait for the core's results, which the orphan rule denies a `From` conversion.
pub trait IntoPyResult<T> {
    /// Maps cancellation to `KeyboardInterrupt`, and every other error to `InputError`.
    fn into_py_result(self) -> PyResult<T>;
}

impl<T> IntoPyResult<T> for cellkin_core::Result<T> {
    fn into_py_result(self) -> PyResult<T> {
        self.map_err(|error| match error {
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            _ => InputError::new_err(error.to_string()),
        })
    }
}
