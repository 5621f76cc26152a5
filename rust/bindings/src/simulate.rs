//! Bindings of the simulators.
//!
//! Each model is a dictionary whose keys are the fields of its core type, and whose `kind` key selects the
//! enum variant. `_core/simulate.pyi` declares the dictionaries. Python has validated their values.

use std::sync::Arc;

use cellkin_core::recording::Readout;
use cellkin_core::simulate::{
    AssayModel, BarcodeExpression, CallErrorModel, CellCycleModel, CellLossModel, ExperimentModel,
    GenealogyModel, RateVariation, ReadoutModel, RecorderModel, SimulatedColonies, SmFishModel,
    SparseTreeModel,
};
use numpy::PyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::job::PyJob;
use crate::tree::{PyForest, PyTree};

#[pymodule(submodule)]
pub mod simulate {
    #[pymodule_export]
    use super::{count_named_leaves, simulate_colonies};
}

/// Counts the leaves of `tree`, or returns `None` if a leaf name is empty or repeated.
#[pyfunction]
fn count_named_leaves(tree: &PyTree) -> Option<usize> {
    let leaf_index = tree.0.build_leaf_index().ok()?;
    (!leaf_index.contains_key("")).then_some(leaf_index.len())
}

/// Simulates the colonies with indices in `start_index..stop_index`.
#[pyfunction]
#[pyo3(signature = (experiment, *, start_index, stop_index, seed, job))]
fn simulate_colonies<'py>(
    experiment: &Bound<'py, PyAny>,
    start_index: usize,
    stop_index: usize,
    seed: u64,
    job: &PyJob,
) -> PyResult<Bound<'py, PyDict>> {
    let py = experiment.py();
    let model = extract_experiment(experiment)?;
    let colonies = job.run(py, |monitor| model.simulate_colonies(start_index..stop_index, seed, monitor))?;
    build_output_dict(py, colonies)
}

fn extract_experiment(model: &Bound<PyAny>) -> PyResult<ExperimentModel> {
    let cell_loss = model.get_item("cell_loss")?;
    let assay: Option<Bound<PyAny>> = extract_field(model, "assay")?;
    Ok(ExperimentModel {
        genealogy: extract_genealogy(&model.get_item("genealogy")?)?,
        cell_loss: CellLossModel {
            missing_count: extract_field(&cell_loss, "missing_count")?,
            loss_probability: extract_field(&cell_loss, "loss_probability")?,
        },
        assay: assay.as_ref().map(extract_assay).transpose()?,
    })
}

fn extract_genealogy(model: &Bound<PyAny>) -> PyResult<GenealogyModel> {
    Ok(match extract_field::<String>(model, "kind")?.as_str() {
        "synchronous" => {
            GenealogyModel::Synchronous { generation_count: extract_field(model, "generation_count")? }
        }
        "cell_cycles" => GenealogyModel::CellCycles(CellCycleModel {
            shape: extract_field(model, "shape")?,
            death_probability: extract_field(model, "death_probability")?,
            growth_sd: extract_field(model, "growth_sd")?,
            duration: extract_field(model, "duration")?,
            max_cell_count: extract_field(model, "max_cell_count")?,
        }),
        "sparse" => GenealogyModel::Sparse(SparseTreeModel {
            leaf_count: extract_field(model, "leaf_count")?,
            branching_rate: extract_field(model, "branching_rate")?,
            target_depth: extract_field(model, "target_depth")?,
        }),
        "fixed" => GenealogyModel::Fixed(extract_field::<PyRef<PyForest>>(model, "trees")?.0.clone()),
        kind => return Err(PyValueError::new_err(format!("unknown genealogy kind {kind:?}"))),
    })
}

fn extract_assay(model: &Bound<PyAny>) -> PyResult<AssayModel> {
    Ok(AssayModel {
        recorder: extract_recorder(&model.get_item("recorder")?)?,
        readout: extract_readout(&model.get_item("readout")?)?,
    })
}

fn extract_recorder(model: &Bound<PyAny>) -> PyResult<RecorderModel> {
    Ok(RecorderModel {
        edit_rates: extract_field(model, "edit_rates")?,
        barcode_count: extract_field(model, "barcode_count")?,
        outcome_cdf: extract_field(model, "outcome_cdf")?,
        cassette_size: extract_field(model, "cassette_size")?,
        silencing_rate: extract_field(model, "silencing_rate")?,
        deletion_probability: extract_field(model, "deletion_probability")?,
        is_ordered: extract_field(model, "is_ordered")?,
        rate_variations: extract_list(model, "rate_variations", |variation| {
            Ok(RateVariation {
                within_colony_cv: extract_field(variation, "within_colony_cv")?,
                between_colony_cv: extract_field(variation, "between_colony_cv")?,
            })
        })?,
        is_stochastic: extract_field(model, "is_stochastic")?,
    })
}

fn extract_readout(model: &Bound<PyAny>) -> PyResult<ReadoutModel> {
    Ok(match extract_field::<String>(model, "kind")?.as_str() {
        "calls" => ReadoutModel::Calls(CallErrorModel {
            dropout_probability: extract_field(model, "dropout_probability")?,
            misread_probability: extract_field(model, "misread_probability")?,
            doublet_probability: extract_field(model, "doublet_probability")?,
            ambiguity_probability: extract_field(model, "ambiguity_probability")?,
        }),
        "smfish" => ReadoutModel::SmFish(SmFishModel {
            expression: extract_list(model, "expression", |barcode| {
                Ok(BarcodeExpression {
                    mean: extract_field(barcode, "mean")?,
                    shape: extract_field(barcode, "shape")?,
                    between_colony_cv: extract_field(barcode, "between_colony_cv")?,
                })
            })?,
            intact_colocalization: extract_field(model, "intact_colocalization")?,
            collapsed_colocalization: extract_field(model, "collapsed_colocalization")?,
            max_count: extract_field(model, "max_count")?,
        }),
        kind => return Err(PyValueError::new_err(format!("unknown readout kind {kind:?}"))),
    })
}

fn extract_field<'py, T: FromPyObjectOwned<'py>>(model: &Bound<'py, PyAny>, key: &str) -> PyResult<T> {
    model.get_item(key)?.extract().map_err(Into::into)
}

fn extract_list<T>(
    model: &Bound<PyAny>,
    key: &str,
    extract_item: impl Fn(&Bound<PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    model.get_item(key)?.try_iter()?.map(|item| extract_item(&item?)).collect()
}

fn build_output_dict(py: Python<'_>, colonies: SimulatedColonies) -> PyResult<Bound<'_, PyDict>> {
    let (name_text, name_ends) = colonies.cell_names.into_parts();
    let output = PyDict::new(py);
    output.set_item("trees", PyForest(colonies.trees.into_iter().map(Arc::new).collect()))?;
    output.set_item("cell_counts", PyArray1::from_vec(py, colonies.cell_counts))?;
    output.set_item("mean_edit_counts", PyArray1::from_vec(py, colonies.mean_edit_counts))?;
    output.set_item("marked_clade_fractions", PyArray1::from_vec(py, colonies.marked_clade_fractions))?;
    output.set_item("is_doublet", PyArray1::from_vec(py, colonies.annotations.is_doublet))?;
    output.set_item("alternative_states", PyArray1::from_vec(py, colonies.annotations.alternative_states))?;
    output.set_item("cell_name_bytes", PyArray1::from_vec(py, name_text.into_bytes()))?;
    output.set_item("cell_name_ends", PyArray1::from_vec(py, name_ends))?;
    output
        .set_item("readout", colonies.readout.map(|readout| build_readout_dict(py, readout)).transpose()?)?;
    Ok(output)
}

fn build_readout_dict(py: Python<'_>, readout: Readout) -> PyResult<Bound<'_, PyDict>> {
    let output = PyDict::new(py);
    match readout {
        Readout::Counts { total, colocalized } => {
            output.set_item("kind", "counts")?;
            output.set_item("total", PyArray1::from_vec(py, total))?;
            output.set_item("colocalized", PyArray1::from_vec(py, colocalized))?;
        }
        Readout::Characters { states, .. } => {
            output.set_item("kind", "characters")?;
            output.set_item("states", PyArray1::from_vec(py, states))?;
        }
    }
    Ok(output)
}
