//! Runs a reconstruction method on every colony of a batch, and converts its estimates for Python.

use std::sync::Arc;

use cellkin_core::recording::{Batch, Colony};
use cellkin_core::tree::{Estimate, Tree};
use cellkin_core::{ColonyProgress, Error, Result};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::job::PyJob;
use crate::recording::PyBatch;
use crate::tree::PyForest;

const CONFIDENCE_COLUMN: &str = "confidence";

/// The estimates of a batch. It becomes a tuple of these fields in Python.
pub struct EstimateArrays<'py> {
    /// One tree per colony that succeeded.
    trees: PyForest,
    /// Named columns with one value per tree; NaN where a colony lacks the statistic.
    columns: Vec<(&'static str, Bound<'py, PyArray1<f64>>)>,
    /// The index and the error message of each colony that failed.
    failures: Vec<(usize, String)>,
}

impl<'py> IntoPyObject<'py> for EstimateArrays<'py> {
    type Target = pyo3::types::PyTuple;
    type Output = Bound<'py, Self::Target>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        (self.trees, self.columns, self.failures).into_pyobject(py)
    }
}

/// An [`Estimate`] whose leaves have their names.
pub struct NamedEstimate {
    pub tree: Arc<Tree>,
    pub confidence: f64,
    pub statistics: Vec<(&'static str, f64)>,
}

impl<'py> EstimateArrays<'py> {
    /// Converts one result per colony.
    pub fn from_results(py: Python<'py>, results: Vec<Result<NamedEstimate>>) -> Self {
        let tree_count = results.iter().flatten().count();
        let mut trees = Vec::with_capacity(tree_count);
        let mut failures = Vec::new();
        let mut columns = vec![(CONFIDENCE_COLUMN, vec![f64::NAN; tree_count])];
        for (colony_index, result) in results.into_iter().enumerate() {
            match result {
                Err(error) => failures.push((colony_index, error.to_string())),
                Ok(NamedEstimate { tree, confidence, statistics }) => {
                    for (name, value) in [(CONFIDENCE_COLUMN, confidence)].into_iter().chain(statistics) {
                        let column_index = columns.iter().position(|(column_name, _)| *column_name == name);
                        let (_, values) = match column_index {
                            Some(index) => &mut columns[index],
                            None => columns.push_mut((name, vec![f64::NAN; tree_count])),
                        };
                        values[trees.len()] = value;
                    }
                    trees.push(tree);
                }
            }
        }
        let columns =
            columns.into_iter().map(|(name, values)| (name, PyArray1::from_vec(py, values))).collect();
        Self { trees: PyForest(trees), columns, failures }
    }
}

/// Applies `estimate_tree` to every colony of `batch` in parallel. A failed colony does not stop the others.
pub fn estimate_colonies<'py>(
    py: Python<'py>,
    batch: &PyBatch,
    seed: u64,
    job: &PyJob,
    estimate_tree: impl Fn(&Colony, &ColonyProgress) -> Result<Estimate> + Send + Sync,
) -> PyResult<EstimateArrays<'py>> {
    let results = job.run(py, |monitor| {
        batch.0.map_colonies(seed, monitor, |colony, progress| {
            let Estimate { tree, confidence, statistics } = estimate_tree(colony, progress)?;
            Ok(NamedEstimate { tree: Arc::new(tree.to_tree(&colony.cell_names)?), confidence, statistics })
        })
    })?;
    Ok(EstimateArrays::from_results(py, results))
}

/// Collects one result per colony of `batch`, or fails with the first error, prefixed with its colony's name.
pub fn collect_colony_results<T>(batch: &Batch, results: Vec<Result<T>>) -> Result<Vec<T>> {
    let add_colony_name = |(result, colony_name): (Result<T>, &str)| {
        result.map_err(|error| match error {
            Error::Interrupted => error,
            _ => Error::InvalidInput(format!("colony {colony_name:?}: {error}")),
        })
    };
    results.into_iter().zip(batch.colony_names.iter()).map(add_colony_name).collect()
}
