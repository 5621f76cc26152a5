//! Distance-based tree reconstruction.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod joining {
    use std::sync::Arc;

    use cellkin_core::distance::DistanceMetric;
    use cellkin_core::joining::matrix::{JoiningCriterion, MatrixLeaves};
    use cellkin_core::joining::{JoiningMethod, JoiningSettings};
    use cellkin_core::simd::Real;
    use cellkin_core::{ColonyProgress, Error, ProgressMonitor};
    use numpy::{Element, PyReadonlyArray2, PyUntypedArrayMethods};
    use pyo3::prelude::*;
    use pyo3::pybacked::PyBackedStr;
    use rayon::prelude::*;

    use crate::error::IntoPyResult;
    use crate::estimates::{EstimateArrays, estimate_colonies};
    use crate::job::PyJob;
    use crate::recording::PyBatch;
    use crate::tree::PyForest;

    #[pymodule_export]
    const MAX_ROWS: usize = cellkin_core::distance::MAX_ROW_COUNT;

    /// An array with one flattened distance matrix per row.
    #[derive(FromPyObject)]
    enum MatrixStack<'py> {
        Float64(PyReadonlyArray2<'py, f64>),
        Float32(PyReadonlyArray2<'py, f32>),
    }

    /// Builds one tree per matrix: by UPGMA if `average` is true, and otherwise by neighbor joining.
    #[pyfunction]
    fn join_matrices(
        matrices: MatrixStack,
        names: Vec<PyBackedStr>,
        average: bool,
        seed: u64,
        job: &PyJob,
    ) -> PyResult<PyForest> {
        let names = names.iter().map(|name| &**name).collect();
        let leaves = MatrixLeaves::new(&names, seed);
        let criterion = if average { JoiningCriterion::Upgma } else { JoiningCriterion::NeighborJoining };
        match matrices {
            MatrixStack::Float64(matrices) => build_trees(matrices, &leaves, criterion, job),
            MatrixStack::Float32(matrices) => build_trees(matrices, &leaves, criterion, job),
        }
    }

    fn build_trees<V: Real + Element>(
        matrices: PyReadonlyArray2<V>,
        leaves: &MatrixLeaves,
        criterion: JoiningCriterion,
        job: &PyJob,
    ) -> PyResult<PyForest> {
        let py = matrices.py();
        let values = matrices.as_slice()?;
        let matrix_count = matrices.shape()[0];
        let entry_count = matrices.shape()[1];
        let build_tree = |index: usize, monitor: &ProgressMonitor| {
            monitor.check_cancelled()?;
            let matrix = &values[index * entry_count..][..entry_count];
            match leaves.build_tree(matrix, criterion, &ColonyProgress::new(monitor)) {
                Err(Error::InvalidInput(message)) if matrix_count > 1 => {
                    Err(Error::InvalidInput(format!("matrix {index}: {message}")))
                }
                result => result.map(Arc::new),
            }
        };
        if matrix_count == 1 && leaves.is_small() {
            let tree = py.detach(|| build_tree(0, &ProgressMonitor::default())).into_py_result()?;
            return Ok(PyForest(vec![tree]));
        }
        job.run(py, |monitor| {
            // Collect every result first, so that the reported error is always that of the first invalid matrix.
            let results: Vec<_> =
                (0..matrix_count).into_par_iter().map(|index| build_tree(index, monitor)).collect();
            results.into_iter().collect::<Result<_, _>>().map(PyForest)
        })
    }

    /// Reconstructs every colony of `batch`, with `replicates` bootstrap replicates or the default number.
    #[pyfunction]
    fn reconstruct_colonies<'py>(
        batch: &Bound<'py, PyBatch>,
        method: &str,
        metric: &str,
        binary: bool,
        replicates: Option<u32>,
        seed: u64,
        job: &PyJob,
    ) -> PyResult<EstimateArrays<'py>> {
        let method = match method {
            "nj" => JoiningMethod::NeighborJoining,
            "upgma" => JoiningMethod::Upgma,
            "pairing" => JoiningMethod::Pairing,
            _ => {
                let message = format!("method must be \"nj\", \"upgma\" or \"pairing\"; got {method:?}");
                return Err(Error::InvalidInput(message)).into_py_result();
            }
        };
        let metric =
            DistanceMetric::from_name(Some(metric), &batch.get().0.blocks[0].readout).into_py_result()?;
        let settings = JoiningSettings { method, metric, is_binary: binary };
        estimate_colonies(batch.py(), batch.get(), seed, job, |colony, progress| {
            settings.estimate_tree(colony, replicates, progress)
        })
    }
}
