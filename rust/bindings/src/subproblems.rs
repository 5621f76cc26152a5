//! The distribution of a large colony's subproblems, and its checkpoints, through Python objects.

use std::sync::OnceLock;

use cellkin_core::posterior::{Scheduler, SubproblemWorker};
use cellkin_core::{ColonyProgress, Error, ProgressMonitor, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::error::IntoPyResult;

/// A `ColonyScheduler` of `cellkin.reconstruction.subproblems`.
pub struct PyScheduler {
    object: Py<PyAny>,
    has_workers: bool,
    /// The first exception of a call. The computation then stops as if it had been cancelled.
    exception: OnceLock<PyErr>,
}

impl PyScheduler {
    pub fn new(object: Bound<'_, PyAny>) -> PyResult<Self> {
        let has_workers = object.getattr("has_workers")?.extract()?;
        Ok(Self { object: object.unbind(), has_workers, exception: OnceLock::new() })
    }

    /// Raises the exception of a call, if there was one.
    pub fn raise_exception(self) -> PyResult<()> {
        self.exception.into_inner().map_or(Ok(()), Err)
    }

    fn call<T>(&self, call_method: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| call_method(self.object.bind(py))).map_err(|exception| {
            self.exception.get_or_init(|| exception);
            Error::Interrupted
        })
    }
}

impl Scheduler for PyScheduler {
    fn has_workers(&self) -> bool {
        self.has_workers
    }

    fn solve_subproblems(
        &self,
        subproblems: Vec<Vec<u8>>,
        receive_solution: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.call(|object| {
            let solutions = object.call_method1("solve_subproblems", (subproblems,))?;
            for solution in solutions.try_iter()? {
                let (index, bytes): (usize, PyBackedBytes) = solution?.extract()?;
                if let Err(error) = receive_solution(index, &bytes) {
                    solutions.call_method0("close")?;
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }

    fn load_checkpoint(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.call(|object| {
            let bytes: Option<PyBackedBytes> = object.call_method1("load_checkpoint", (name,))?.extract()?;
            Ok(bytes.map(|bytes| bytes.to_vec()))
        })
    }

    fn is_checkpoint_due(&self) -> Result<bool> {
        self.call(|object| object.call_method0("is_checkpoint_due")?.extract())
    }

    fn save_checkpoint(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.call(|object| object.call_method1("save_checkpoint", (name, bytes)).map(drop))
    }
}

/// Solves the subproblems of one colony.
#[pyclass(frozen, name = "SubproblemWorker", module = "cellkin._core.posterior")]
pub struct PySubproblemWorker(pub SubproblemWorker);

#[pymethods]
impl PySubproblemWorker {
    /// Runs on the calling thread, so that the threads of an executor do not queue for one pool. It starts no
    /// parallel work, and is too short to need cancellation.
    fn solve_subproblem<'py>(
        &self,
        py: Python<'py>,
        subproblem: PyBackedBytes,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let monitor = &ProgressMonitor::default();
        let solution =
            py.detach(|| self.0.solve(&subproblem, &ColonyProgress::new(monitor))).into_py_result()?;
        Ok(PyBytes::new(py, &solution))
    }
}
