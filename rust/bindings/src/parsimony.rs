//! Bindings of parsimony and least squares.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod parsimony {
    use std::sync::Arc;

    use cellkin_core::optimality::{OptimalityMethod, TieScorer};
    use cellkin_core::parsimony::{CostModel, FixedTopology, ParsimonyCriterion};
    use cellkin_core::recording::{Batch, Colony};
    use cellkin_core::tree_search::StateMatrix;
    use cellkin_core::{ColonyProgress, ProgressMonitor, Result};
    use numpy::PyArray1;
    use pyo3::prelude::*;

    use crate::compare::{ScoreColumns, build_score_columns};
    use crate::error::IntoPyResult;
    use crate::estimates::{EstimateArrays, collect_colony_results, estimate_colonies};
    use crate::job::PyJob;
    use crate::recording::PyBatch;
    use crate::tree::{PyForest, PyTree};

    /// A matrix of up to this many entries is evaluated too quickly to need a second thread that handles
    /// Ctrl-C.
    const MAX_UNINTERRUPTIBLE_ENTRIES: usize = 100_000;

    /// The cost of each change of state.
    #[pyclass(frozen, name = "CostModel")]
    struct PyCostModel(CostModel);

    #[pymethods]
    impl PyCostModel {
        #[staticmethod]
        fn new_irreversible() -> Self {
            Self(CostModel::Irreversible)
        }

        #[staticmethod]
        fn new_fitch() -> Self {
            Self(CostModel::Fitch)
        }

        #[staticmethod]
        fn from_matrix(rows: Vec<Vec<f64>>) -> PyResult<Self> {
            CostModel::from_matrix(&rows).map(Self).into_py_result()
        }
    }

    /// A reconstruction method that minimizes a score.
    #[pyclass(frozen, name = "OptimalityMethod")]
    struct PyOptimalityMethod(OptimalityMethod);

    #[pymethods]
    impl PyOptimalityMethod {
        #[staticmethod]
        #[pyo3(signature = (costs, *, is_binary))]
        fn new_parsimony(costs: &PyCostModel, is_binary: bool) -> Self {
            let criterion = Box::new(ParsimonyCriterion::new(costs.0.clone()));
            Self(OptimalityMethod::Parsimony { criterion, is_binary })
        }

        #[staticmethod]
        fn new_least_squares() -> Self {
            Self(OptimalityMethod::LeastSquares)
        }

        /// Estimates one optimal tree per colony, with bootstrap support.
        #[pyo3(signature = (batch, job, *, seed, replicate_count))]
        fn estimate_trees<'py>(
            &self,
            py: Python<'py>,
            batch: &PyBatch,
            job: &PyJob,
            seed: u64,
            replicate_count: Option<u32>,
        ) -> PyResult<EstimateArrays<'py>> {
            estimate_colonies(py, batch, seed, job, |colony, progress| {
                self.0.estimate_tree(colony, replicate_count, progress)
            })
        }

        /// Finds the distinct optimal trees, as one forest per colony.
        #[pyo3(signature = (batch, job, *, seed))]
        fn find_tied_trees(
            &self,
            py: Python<'_>,
            batch: &PyBatch,
            job: &PyJob,
            seed: u64,
        ) -> PyResult<Vec<PyForest>> {
            let batch = &batch.0;
            let build_forest = |colony: &Colony, progress: &ColonyProgress| {
                let tied_trees = self.0.find_tied_trees(colony, progress)?;
                let trees = tied_trees.iter().map(|tied| tied.tree.to_tree(&colony.cell_names).map(Arc::new));
                trees.collect::<Result<_>>().map(PyForest)
            };
            job.run(py, |monitor| {
                collect_colony_results(batch, batch.map_colonies(seed, monitor, build_forest)?)
            })
        }

        /// Averages the comparison scores of each colony's tied trees. `true_trees` has one tree per colony.
        #[pyo3(signature = (batch, true_trees, job, *, seed))]
        fn score_tied_trees<'py>(
            &self,
            py: Python<'py>,
            batch: &PyBatch,
            true_trees: &PyForest,
            job: &PyJob,
            seed: u64,
        ) -> PyResult<ScoreColumns<'py>> {
            let batch = &batch.0;
            let scores = job.run(py, |monitor| {
                let scorer = TieScorer::new(&self.0);
                let score_colony = |colony: &Colony, progress: &ColonyProgress| {
                    let colony_index =
                        batch.row_offsets.partition_point(|&offset| offset <= colony.row_indices[0]) - 1;
                    scorer.compute_mean_scores(colony, &true_trees.0[colony_index], progress)
                };
                collect_colony_results(batch, batch.map_colonies(seed, monitor, score_colony)?)
            })?;
            Ok(build_score_columns(py, &scores))
        }
    }

    /// Calls `evaluate` without the GIL on `tree`, whose leaves must be the cells of `batch`.
    fn evaluate_topology<T: Send>(
        tree: &Bound<PyTree>,
        batch: &Batch,
        job: &PyJob,
        evaluate: impl FnOnce(&FixedTopology, &StateMatrix, &ColonyProgress) -> Result<T> + Send,
    ) -> PyResult<T> {
        let py = tree.py();
        let tree = &tree.get().0;
        let run_evaluation = |monitor: &ProgressMonitor| {
            let matrix = StateMatrix::from_readout(
                batch.get_dense_readout()?,
                batch.cell_names.len(),
                batch.site_count,
            );
            evaluate(&FixedTopology::new(tree, &batch.cell_names)?, &matrix, &ColonyProgress::new(monitor))
        };
        if batch.cell_names.len() * batch.site_count <= MAX_UNINTERRUPTIBLE_ENTRIES {
            py.detach(|| run_evaluation(&ProgressMonitor::default())).into_py_result()
        } else {
            job.run(py, run_evaluation)
        }
    }

    /// Computes the parsimony score of `tree`.
    #[pyfunction]
    fn compute_score(
        tree: &Bound<PyTree>,
        batch: &PyBatch,
        costs: &PyCostModel,
        job: &PyJob,
    ) -> PyResult<f64> {
        evaluate_topology(tree, &batch.0, job, |topology, matrix, progress| {
            topology.compute_score(matrix, &costs.0, progress)
        })
    }

    /// Reconstructs most parsimonious states, as a flattened table with one row per node and one column per
    /// site.
    #[pyfunction]
    fn reconstruct_ancestral_states<'py>(
        tree: &Bound<'py, PyTree>,
        batch: &PyBatch,
        costs: &PyCostModel,
        job: &PyJob,
    ) -> PyResult<Bound<'py, PyArray1<i32>>> {
        let states = evaluate_topology(tree, &batch.0, job, |topology, matrix, progress| {
            topology.reconstruct_ancestral_states(matrix, &costs.0, progress)
        })?;
        Ok(PyArray1::from_vec(tree.py(), states))
    }
}
