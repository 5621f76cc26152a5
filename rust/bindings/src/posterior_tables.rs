//! The per-node and per-cell results of the posterior, as columns for Python.

use std::sync::Arc;

use cellkin_core::Result;
use cellkin_core::consensus::NodeAnnotation;
use cellkin_core::posterior::ColonyEstimate;
use cellkin_core::recording::Colony;
use cellkin_core::tree::{Estimate, round_for_output};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::estimates::NamedEstimate;

type Array<'py, T> = Bound<'py, PyArray1<T>>;

struct CladeRow {
    node: usize,
    cell_count: u32,
    support: f64,
    time: f64,
    annotation: NodeAnnotation,
}

/// The results of one colony apart from its tree.
#[derive(Default)]
pub struct ColonyTables {
    clades: Vec<CladeRow>,
    /// The row of each cell in the batch, in ascending order, and its probabilities.
    cells: Vec<(usize, [f32; 2])>,
    encoded_draws: Vec<u8>,
}

/// Names the tree of `result`, and orders its other results by the nodes of that tree and the rows of the batch.
pub fn split_colony_estimate(
    colony: &Colony,
    result: ColonyEstimate,
) -> Result<(NamedEstimate, ColonyTables)> {
    let ColonyEstimate { estimate, annotations, cell_probabilities, encoded_draws } = result;
    let Estimate { tree, confidence, statistics } = estimate;
    let (tree, source_nodes) = tree.to_tree_with_order(&colony.cell_names)?;
    let mut clades = Vec::with_capacity(annotations.len());
    if !annotations.is_empty() {
        let sizes = tree.compute_clade_sizes();
        let times = tree.compute_root_distances();
        let build_row = |(node, &source_node): (usize, &u32)| {
            let annotation = *annotations.get((source_node as usize).checked_sub(colony.cell_count())?)?;
            let time = round_for_output(times[node]);
            Some(CladeRow { node, cell_count: sizes[node], support: tree.supports()[node], time, annotation })
        };
        clades.extend(source_nodes.iter().enumerate().filter_map(build_row));
    }
    let mut cells: Vec<_> = colony.row_indices.iter().copied().zip(cell_probabilities).collect();
    cells.sort_unstable_by_key(|&(row, _)| row);
    let estimate = NamedEstimate { tree: Arc::new(tree), confidence, statistics };
    Ok((estimate, ColonyTables { clades, cells, encoded_draws }))
}

#[derive(IntoPyObject)]
struct CladeColumns<'py> {
    /// The index of the colony in the batch.
    colony: Array<'py, i64>,
    node: Array<'py, i64>,
    cells: Array<'py, i64>,
    support: Array<'py, f64>,
    transfer_support: Array<'py, f64>,
    time: Array<'py, f64>,
    time_lower: Array<'py, f64>,
    time_upper: Array<'py, f64>,
}

#[derive(IntoPyObject)]
struct CellColumns<'py> {
    /// The row of the cell in the batch.
    row: Array<'py, i64>,
    doublet_probability: Array<'py, f64>,
    outlier_probability: Array<'py, f64>,
}

/// The [`ColonyTables`] of a batch.
#[derive(IntoPyObject)]
pub struct PosteriorTables<'py> {
    clades: CladeColumns<'py>,
    cells: CellColumns<'py>,
    /// The index and the encoded draws of each colony that has any.
    draws: Vec<(usize, Bound<'py, PyBytes>)>,
}

impl<'py> PosteriorTables<'py> {
    /// Concatenates one entry per colony of the batch.
    pub fn from_colonies(py: Python<'py>, colonies: &[ColonyTables]) -> Self {
        let indexed_colonies = colonies.iter().enumerate();
        let clade_rows = colonies.iter().flat_map(|colony| &colony.clades);
        let collect_clades =
            |get_value: fn(&CladeRow) -> f64| PyArray1::from_iter(py, clade_rows.clone().map(get_value));
        let colony_indices = indexed_colonies
            .clone()
            .flat_map(|(index, colony)| std::iter::repeat_n(index as i64, colony.clades.len()));
        let cell_rows = colonies.iter().flat_map(|colony| &colony.cells);
        let collect_probabilities = |index: usize| {
            PyArray1::from_iter(
                py,
                cell_rows.clone().map(|(_, values)| round_for_output(values[index].into())),
            )
        };
        Self {
            clades: CladeColumns {
                colony: PyArray1::from_iter(py, colony_indices),
                node: PyArray1::from_iter(py, clade_rows.clone().map(|row| row.node as i64)),
                cells: PyArray1::from_iter(py, clade_rows.clone().map(|row| row.cell_count.into())),
                support: collect_clades(|row| row.support),
                transfer_support: collect_clades(|row| row.annotation.transfer_support),
                time: collect_clades(|row| row.time),
                time_lower: collect_clades(|row| row.annotation.time_interval[0]),
                time_upper: collect_clades(|row| row.annotation.time_interval[1]),
            },
            cells: CellColumns {
                row: PyArray1::from_iter(py, cell_rows.clone().map(|&(row, _)| row as i64)),
                doublet_probability: collect_probabilities(0),
                outlier_probability: collect_probabilities(1),
            },
            draws: indexed_colonies
                .filter(|(_, colony)| !colony.encoded_draws.is_empty())
                .map(|(index, colony)| (index, PyBytes::new(py, &colony.encoded_draws)))
                .collect(),
        }
    }
}
