//! The recording of many colonies, and parallel iteration over them.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::annotations::Annotations;
use super::colony::Colony;
use super::readout::Readout;
use crate::random::{hash_name, order_by_name_hash};
use crate::{ColonyProgress, Error, NameList, ProgressMonitor, Result};

/// Colonies differ greatly in cost, so a batch is split into about this many tasks for work stealing.
const TARGET_TASK_COUNT: usize = 1024;

/// Consecutive rows of a [`Batch`] that store only the sites at `site_indices`.
#[derive(Debug, Clone, PartialEq)]
pub struct ReadoutBlock {
    /// The rows of the batch. They consist of whole colonies.
    pub rows: Range<usize>,
    /// The batch's index of each column, in increasing order.
    pub site_indices: Vec<usize>,
    /// The matrices of `rows` by `site_indices`.
    pub readout: Readout,
}

/// The recording of any number of colonies, with one row per cell.
#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    /// The name of each colony.
    pub colony_names: NameList,
    /// Colony `i` consists of the rows `row_offsets[i]..row_offsets[i + 1]`.
    pub row_offsets: Vec<usize>,
    /// The name of each row's cell.
    pub cell_names: NameList,
    /// The number of sites of all colonies together.
    pub site_count: usize,
    /// The matrices, in order of rows. There is at least one block.
    pub blocks: Vec<ReadoutBlock>,
    /// The number of synchronous divisions of each colony, if the user gave them.
    pub generation_counts: Option<Vec<u32>>,
    /// Cassettes, allele names and ambiguous entries.
    pub annotations: Arc<Annotations>,
}

impl Batch {
    /// Returns the batch if the sizes of its arrays are consistent and every colony has a cell.
    pub fn into_validated(self) -> Result<Self> {
        let colony_count = self.len();
        let cell_count = self.cell_names.len();
        let is_consistent = self.row_offsets.len() == colony_count + 1
            && self.row_offsets[0] == 0
            && self.row_offsets[colony_count] == cell_count
            && self.row_offsets.is_sorted_by(|start, end| start < end)
            && self.blocks.last().is_some_and(|block| block.rows.end == cell_count)
            && self.blocks.iter().all(|block| self.is_consistent_block(block))
            && self.generation_counts.as_ref().is_none_or(|counts| counts.len() == colony_count);
        if is_consistent {
            return Ok(self);
        }
        Err(Error::InvalidInput(format!(
            "the recording's array sizes are inconsistent with {colony_count} colonies, {cell_count} cells and {} sites",
            self.site_count
        )))
    }

    fn is_consistent_block(&self, block: &ReadoutBlock) -> bool {
        self.row_offsets.binary_search(&block.rows.start).is_ok()
            && block.site_indices.iter().all(|&site| site < self.site_count)
            && block.readout.has_entry_count(block.rows.len() * block.site_indices.len())
    }

    /// Whether the readout is transcript counts, and not characters.
    pub fn has_counts(&self) -> bool {
        matches!(self.blocks[0].readout, Readout::Counts { .. })
    }

    /// Returns the matrices of all rows and sites. Fails unless the batch is one block with every site.
    pub fn get_dense_readout(&self) -> Result<&Readout> {
        match self.blocks.as_slice() {
            [block] if block.site_indices.len() == self.site_count => Ok(&block.readout),
            _ => Err(Error::InvalidInput("this operation needs a recording with dense matrices".into())),
        }
    }

    /// The number of colonies.
    pub fn len(&self) -> usize {
        self.colony_names.len()
    }

    /// Whether the batch has no colonies.
    pub fn is_empty(&self) -> bool {
        self.colony_names.is_empty()
    }

    /// Copies the colony at `colony_index` into its canonical form.
    pub fn extract_colony(&self, colony_index: usize, run_seed: u64) -> Colony {
        let seed = hash_name(run_seed, &self.colony_names[colony_index]);
        let rows = self.row_offsets[colony_index]..self.row_offsets[colony_index + 1];
        let block = &self.blocks[self.blocks.partition_point(|block| block.rows.end <= rows.start)];
        let row_indices = order_by_name_hash(seed, &self.cell_names, rows);
        let block_rows: Vec<usize> = row_indices.iter().map(|row| row - block.rows.start).collect();
        let column_count = block.site_indices.len();
        let is_observed = |column: &usize| {
            block_rows.iter().any(|row| block.readout.is_observed(row * column_count + column))
        };
        let mut site_indices: Vec<usize> = (0..column_count).filter(is_observed).collect();
        let readout = block.readout.select_submatrix(&block_rows, &site_indices, column_count);
        site_indices.iter_mut().for_each(|column| *column = block.site_indices[*column]);
        Colony {
            cell_names: row_indices.iter().map(|&row| &self.cell_names[row]).collect(),
            readout,
            generation_count: self.generation_counts.as_ref().map(|counts| counts[colony_index]),
            row_indices,
            site_indices,
            annotations: self.annotations.clone(),
            seed,
        }
    }

    /// Applies `process_colony` to every colony in parallel, and returns one result per colony.
    ///
    /// An error in one colony does not stop the others. The outer result fails only on cancellation.
    pub fn map_colonies<T: Send>(
        &self,
        run_seed: u64,
        monitor: &ProgressMonitor,
        process_colony: impl Fn(&Colony, &ColonyProgress) -> Result<T> + Sync,
    ) -> Result<Vec<Result<T>>> {
        let run_task = |colony_index| {
            monitor.check_cancelled()?;
            let progress = ColonyProgress::new(monitor);
            let result = process_colony(&self.extract_colony(colony_index, run_seed), &progress);
            progress.report_progress(1.0)?;
            Ok(result)
        };
        let max_task_size = self.len().div_ceil(TARGET_TASK_COUNT).max(1);
        (0..self.len()).into_par_iter().with_max_len(max_task_size).map(run_task).collect()
    }
}
