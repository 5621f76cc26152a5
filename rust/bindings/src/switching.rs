//! `_core.switching`: the hidden Markov tree model of cell states.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod switching {
    use cellkin_core::Result;
    use cellkin_core::hidden_markov_tree::{
        BranchLengthRule, CandidateTrees, HiddenMarkovForest, HiddenMarkovModel,
    };
    use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods};
    use pyo3::prelude::*;

    use crate::error::IntoPyResult;
    use crate::job::PyJob;
    use crate::tree::PyForest;

    type FloatArray<'py> = Bound<'py, PyArray1<f64>>;

    #[pymodule_export]
    const MIN_TRANSITION_PROBABILITY: f64 = HiddenMarkovModel::MIN_TRANSITION_PROBABILITY;

    /// The arrays of a [`HiddenMarkovModel`], from a dictionary.
    #[derive(FromPyObject)]
    #[pyo3(from_item_all)]
    struct HiddenMarkovArrays<'py> {
        transitions: PyReadonlyArray3<'py, f64>,
        emissions: PyReadonlyArray2<'py, f64>,
        observations: PyReadonlyArray1<'py, u32>,
    }

    /// The attributes of a `cellkin.tree.TreeSamples`.
    #[derive(FromPyObject)]
    struct TreeSampleArrays<'py> {
        /// Colony `c` has the trees and weights `offsets[c]..offsets[c + 1]`.
        offsets: PyReadonlyArray1<'py, i64>,
        forest: PyRef<'py, PyForest>,
        weights: PyReadonlyArray1<'py, f64>,
    }

    #[derive(IntoPyObject)]
    struct GradientArrays<'py> {
        log_likelihood: f64,
        transitions: FloatArray<'py>,
        emissions: FloatArray<'py>,
    }

    #[derive(IntoPyObject)]
    struct StateProbabilityArrays<'py> {
        cells: FloatArray<'py>,
        nodes: FloatArray<'py>,
        efficiencies: FloatArray<'py>,
    }

    #[derive(IntoPyObject)]
    struct TreeDrawArrays<'py> {
        parents: Bound<'py, PyArray1<i64>>,
        branch_indices: Bound<'py, PyArray1<u32>>,
        cell_indices: Bound<'py, PyArray1<i64>>,
        weights: FloatArray<'py>,
    }

    #[pyclass(name = "HiddenMarkovForest", module = "cellkin._core.switching")]
    struct PyHiddenMarkovForest(HiddenMarkovForest);

    #[pymethods]
    impl PyHiddenMarkovForest {
        #[new]
        fn new() -> Self {
            Self(HiddenMarkovForest::default())
        }

        /// Each branch has its own length times `time_scale` if `uses_lengths`, and otherwise `time_scale`.
        #[pyo3(signature = (point_estimates, samples, job, *, time_scale, uses_lengths, is_reweighted))]
        fn add_colonies(
            &mut self,
            point_estimates: PyRef<'_, PyForest>,
            samples: TreeSampleArrays,
            job: &PyJob,
            time_scale: f64,
            uses_lengths: bool,
            is_reweighted: bool,
        ) -> PyResult<()> {
            let trees = &samples.forest.0;
            let weights = samples.weights.as_slice()?;
            let offsets = samples.offsets.as_slice()?;
            let sample_ranges = offsets.array_windows().map(|&[start, end]| start as usize..end as usize);
            let colonies: Vec<_> = (point_estimates.0.iter().zip(sample_ranges))
                .map(|(point_estimate, sample_range)| CandidateTrees {
                    point_estimate,
                    trees: &trees[sample_range.clone()],
                    weights: &weights[sample_range],
                    is_reweighted,
                })
                .collect();
            let length_rule = if uses_lengths {
                BranchLengthRule::Scaled(time_scale)
            } else {
                BranchLengthRule::Constant(time_scale)
            };
            job.run(point_estimates.py(), |monitor| self.0.add_colonies(&colonies, length_rule, monitor))
        }

        fn branch_lengths<'py>(&self, py: Python<'py>) -> FloatArray<'py> {
            PyArray1::from_iter(py, self.0.branches().iter().map(|branch| branch.length()))
        }

        fn ends_in_division<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<bool>> {
            PyArray1::from_iter(py, self.0.branches().iter().map(|branch| branch.ends_in_division))
        }

        fn node_count(&self) -> usize {
            self.0.node_count()
        }

        fn draw_trees<'py>(
            &self,
            py: Python<'py>,
            model: HiddenMarkovArrays,
            draw_count: usize,
            job: &PyJob,
        ) -> PyResult<TreeDrawArrays<'py>> {
            let table =
                self.evaluate_model(py, &model, job, |forest, model| forest.draw_trees(model, draw_count))?;
            Ok(TreeDrawArrays {
                parents: PyArray1::from_vec(py, table.parents),
                branch_indices: PyArray1::from_vec(py, table.branch_indices),
                cell_indices: PyArray1::from_vec(py, table.cell_indices),
                weights: PyArray1::from_vec(py, table.weights),
            })
        }

        fn compute_gradient<'py>(
            &self,
            py: Python<'py>,
            model: HiddenMarkovArrays,
            job: &PyJob,
        ) -> PyResult<GradientArrays<'py>> {
            let gradient = self.evaluate_model(py, &model, job, HiddenMarkovForest::compute_gradient)?;
            Ok(GradientArrays {
                log_likelihood: gradient.log_likelihood,
                transitions: PyArray1::from_vec(py, gradient.transitions),
                emissions: PyArray1::from_vec(py, gradient.emissions),
            })
        }

        fn compute_state_probabilities<'py>(
            &self,
            py: Python<'py>,
            model: HiddenMarkovArrays,
            job: &PyJob,
        ) -> PyResult<StateProbabilityArrays<'py>> {
            let probabilities =
                self.evaluate_model(py, &model, job, HiddenMarkovForest::compute_state_probabilities)?;
            Ok(StateProbabilityArrays {
                cells: PyArray1::from_vec(py, probabilities.cells),
                nodes: PyArray1::from_vec(py, probabilities.nodes),
                efficiencies: PyArray1::from_vec(py, probabilities.efficiencies),
            })
        }
    }

    impl PyHiddenMarkovForest {
        /// Runs `kernel` without the GIL, and in the thread pool of `job` only if the forest is large.
        fn evaluate_model<T: Send>(
            &self,
            py: Python<'_>,
            arrays: &HiddenMarkovArrays,
            job: &PyJob,
            kernel: impl Fn(&HiddenMarkovForest, &HiddenMarkovModel) -> Result<T> + Sync,
        ) -> PyResult<T> {
            let model = HiddenMarkovModel {
                state_count: arrays.emissions.shape()[1],
                transitions: arrays.transitions.as_slice()?,
                emissions: arrays.emissions.as_slice()?,
                observations: arrays.observations.as_slice()?,
            };
            let run_kernel = || kernel(&self.0, &model);
            if self.0.is_parallel(&model) {
                job.run(py, |_| run_kernel())
            } else {
                py.detach(run_kernel).into_py_result()
            }
        }
    }
}
