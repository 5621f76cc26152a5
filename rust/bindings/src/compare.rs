//! Distances between trees.

use cellkin_core::compare::{ComparisonScores, SCORE_NAMES};
use numpy::PyArray1;
use pyo3::prelude::*;

/// The name and the values of each score.
pub type ScoreColumns<'py> = Vec<(&'static str, Bound<'py, PyArray1<f64>>)>;

/// Transposes one row of scores per colony to named columns.
pub fn build_score_columns<'py>(py: Python<'py>, rows: &[ComparisonScores]) -> ScoreColumns<'py> {
    let build_column = |index: usize| PyArray1::from_iter(py, rows.iter().map(|row| row[index]));
    SCORE_NAMES.into_iter().enumerate().map(|(index, name)| (name, build_column(index))).collect()
}

#[pymodule(submodule)]
pub mod compare {
    use std::sync::Arc;

    use cellkin_core::Error;
    use cellkin_core::compare::{self, TreePair};
    use cellkin_core::tree::{Tree, newick};
    use numpy::PyArray1;
    use pyo3::prelude::*;
    use pyo3::pybacked::PyBackedStr;
    use rayon::prelude::*;

    use super::{ScoreColumns, build_score_columns};
    use crate::error::IntoPyResult;
    use crate::job::PyJob;
    use crate::tree::{PyForest, PyTree};

    /// Small trees are compared on the calling thread, because dispatching them would cost more than the work.
    fn compute_pair_metric<T: Send>(
        py: Python<'_>,
        first: &Tree,
        second: &Tree,
        job: &PyJob,
        compute_metric: impl Fn(TreePair) -> T + Send,
    ) -> PyResult<T> {
        let compute = || TreePair::new(first, second).map(compute_metric);
        if first.node_count() < TreePair::MIN_PARALLEL_NODE_COUNT {
            py.detach(compute).into_py_result()
        } else {
            job.run(py, |_| compute())
        }
    }

    /// Returns the Robinson-Foulds distance, and its value normalized to [0, 1].
    #[pyfunction]
    fn compute_robinson_foulds(
        py: Python<'_>,
        a: &PyTree,
        b: &PyTree,
        rooted: bool,
        job: &PyJob,
    ) -> PyResult<(usize, f64)> {
        let distance = compute_pair_metric(py, &a.0, &b.0, job, |pair| pair.compute_robinson_foulds(rooted))?;
        Ok((distance.unshared_count, distance.normalized()))
    }

    /// Returns the number of leaf triplets whose topologies differ.
    #[pyfunction]
    fn compute_triplet_distance(py: Python<'_>, a: &PyTree, b: &PyTree, job: &PyJob) -> PyResult<u128> {
        compute_pair_metric(py, &a.0, &b.0, job, |pair| pair.compute_triplet_distance())
    }

    /// Returns the fraction of leaf pairs that have the same relationship in both trees.
    #[pyfunction]
    fn compute_relationship_accuracy(py: Python<'_>, a: &PyTree, b: &PyTree, job: &PyJob) -> PyResult<f64> {
        compute_pair_metric(py, &a.0, &b.0, job, |pair| pair.compute_relationship_accuracy())
    }

    /// Parses one tree from each of `texts`, in parallel. An error names the first invalid text.
    #[pyfunction]
    fn parse_newick_texts(py: Python<'_>, texts: Vec<PyBackedStr>, job: &PyJob) -> PyResult<PyForest> {
        job.run(py, |monitor| {
            let parse_text = |(index, text): (usize, &PyBackedStr)| {
                monitor.check_cancelled()?;
                let tree = newick::parse_tree(text);
                tree.map(Arc::new).map_err(|error| Error::InvalidInput(format!("trees[{index}]: {error}")))
            };
            let results: Vec<_> = texts.par_iter().enumerate().map(parse_text).collect();
            results.into_iter().collect::<Result<_, _>>().map(PyForest)
        })
    }

    /// Returns the flattened matrix of Robinson-Foulds distances between all pairs of `trees`.
    #[pyfunction]
    fn compute_robinson_foulds_matrix<'py>(
        py: Python<'py>,
        trees: &PyForest,
        rooted: bool,
        job: &PyJob,
    ) -> PyResult<Bound<'py, PyArray1<i32>>> {
        let matrix =
            job.run(py, |monitor| compare::compute_robinson_foulds_matrix(&trees.0, rooted, monitor))?;
        Ok(PyArray1::from_vec(py, matrix))
    }

    /// Scores each estimated tree against its true tree. The scores are NaN if either has duplicate leaf names.
    #[pyfunction]
    fn score_trees<'py>(
        py: Python<'py>,
        estimated: &PyForest,
        truth: &PyForest,
        job: &PyJob,
    ) -> PyResult<ScoreColumns<'py>> {
        let rows: Vec<_> = job.run(py, |monitor| {
            let score_tree = |(estimated, truth): (&Arc<Tree>, &Arc<Tree>)| {
                monitor.check_cancelled()?;
                Ok(TreePair::from_shared_leaves(estimated, truth)
                    .map_or([f64::NAN; _], |pair| pair.compute_scores()))
            };
            estimated.0.par_iter().zip(&truth.0).map(score_tree).collect()
        })?;
        Ok(build_score_columns(py, &rows))
    }
}
