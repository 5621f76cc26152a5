//! The input of a reconstruction method.

use std::sync::Arc;

use super::annotations::Annotations;
use super::readout::{Readout, gather_values};
use crate::NameList;

/// The recording of one colony, in a canonical form that depends only on its own data and the seed.
///
/// The cells are sorted by a seeded hash of their names, and sites that no cell has observed are omitted.
#[derive(Debug, Clone, PartialEq)]
pub struct Colony {
    /// The name of each cell.
    pub cell_names: NameList,
    /// The row of each cell in the batch.
    pub row_indices: Vec<usize>,
    /// The column of each site in the batch.
    pub site_indices: Vec<usize>,
    /// Matrices of [`Self::cell_count`] rows and [`Self::site_count`] columns.
    pub readout: Readout,
    /// The number of synchronous divisions, if the user gave it.
    pub generation_count: Option<u32>,
    /// The annotations of the batch, which refer to `row_indices` and `site_indices`.
    pub annotations: Arc<Annotations>,
    /// The colony's seed, derived from the run's seed and the colony's name.
    pub seed: u64,
}

impl Colony {
    /// The number of cells.
    pub fn cell_count(&self) -> usize {
        self.cell_names.len()
    }

    /// The number of sites.
    pub fn site_count(&self) -> usize {
        self.site_indices.len()
    }

    /// Copies the colony with only the given `cells`, in that order, and all its sites.
    pub fn select_cells(&self, cells: &[usize]) -> Self {
        self.select_cells_and_sites(cells, &Vec::from_iter(0..self.site_count()))
    }

    /// Copies the colony with only the given `cells` and `sites`, in that order. A site may repeat.
    pub fn select_cells_and_sites(&self, cells: &[usize], sites: &[usize]) -> Self {
        Self {
            cell_names: cells.iter().map(|&cell| &self.cell_names[cell]).collect(),
            row_indices: gather_values(&self.row_indices, cells),
            site_indices: gather_values(&self.site_indices, sites),
            readout: self.readout.select_submatrix(cells, sites, self.site_count()),
            annotations: self.annotations.clone(),
            ..*self
        }
    }
}
