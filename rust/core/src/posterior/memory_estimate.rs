//! The memory that the posterior of one colony needs.

use super::settings::SamplerSettings;
use crate::recording::Colony;
use crate::site_model::{BatchModel, EncodedColony, PartitionedModel};
use crate::{Result, memory};

/// The memory of a chain per node, apart from its partial. Most of it holds the weights of node heights.
const CHAIN_BYTES_PER_NODE: usize = 1300;
/// A chain of subproblems holds partials for about one node in this many.
const NODES_PER_SKELETON_NODE: usize = 12;
/// The variables of a node in a chain of subproblems, and their copy in the subproblems' results.
const GENEALOGY_BYTES_PER_NODE: usize = 80;
/// The memory of a retained tree per node, including its clade layout.
const SAMPLE_BYTES_PER_NODE: usize = 40;
/// A smaller requirement is not checked, because the check would be a noticeable part of a small colony's time.
const MIN_CHECKED_BYTES: usize = 16 << 20;

/// Refuses a run that cannot fit in memory, because a failed allocation later would abort the process.
/// `cells` may be a sample of `colony`.
pub(super) fn check_memory(
    colony: &Colony,
    cells: &EncodedColony,
    model: &BatchModel,
    settings: &SamplerSettings,
) -> Result<()> {
    let partial_bytes = size_of_val(PartitionedModel::new(cells, model)?.missing_data_partial().vectors());
    let mut chain_bytes = partial_bytes + CHAIN_BYTES_PER_NODE;
    if settings.is_partitioned(colony) {
        chain_bytes = chain_bytes / NODES_PER_SKELETON_NODE + GENEALOGY_BYTES_PER_NODE;
    }
    let sample_bytes =
        (settings.sampling_sweeps / settings.thinning_interval).saturating_mul(SAMPLE_BYTES_PER_NODE);
    let bytes_per_cell = chain_bytes.saturating_add(sample_bytes).saturating_mul(2 * settings.chain_count);
    if bytes_per_cell.saturating_mul(colony.cell_count()) < MIN_CHECKED_BYTES {
        return Ok(());
    }
    memory::check_cell_capacity(colony.cell_count(), bytes_per_cell, "the posterior")
}
