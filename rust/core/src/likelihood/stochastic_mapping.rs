//! Stochastic mapping: a sample of the edits on each branch, reduced to sufficient statistics.

use super::pruning::{Branch, compute_no_edit_probability, get_blocks, read_column};
use crate::random::RandomGenerator;
use crate::simd::LANE_COUNT;
use crate::site_model::{
    BranchColumn, ColumnGroup, Edit, EventCounts, PartitionedModel, Process, ProcessSelector,
};

/// The statistics of one branch. Its likelihood at scaled length `t` is `t^edit_count * exp(-hazard * t)`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct BranchStatistics {
    pub edit_count: u32,
    /// The sum of the targets' rates, each weighted by the fraction of the branch on which it was intact.
    pub hazard: f32,
}

/// The statistics on which branch lengths and edit rates depend.
#[derive(Debug, Default)]
pub(crate) struct StochasticMapping {
    /// For the branch above each node.
    pub branches: Vec<BranchStatistics>,
    /// For each column, its edits and the scaled time for which its targets were intact.
    pub columns: Vec<EventCounts>,
}

/// A stochastic mapping under construction.
#[derive(Default)]
struct MappingRecord {
    mapping: StochasticMapping,
    edits: Vec<Edit>,
}

/// [`sample_group_branch`] for one process.
struct BranchKernel(fn(&ColumnGroup, u32, Branch, &mut [u32], &mut MappingRecord, &mut RandomGenerator));

impl ProcessSelector for BranchKernel {
    fn from_process<const ROWS: usize, P: Process<ROWS>>() -> Self {
        Self(sample_group_branch::<ROWS, P>)
    }
}

/// Builds a [`StochasticMapping`] one branch at a time.
pub(super) struct MappingSampler {
    kernels: Vec<BranchKernel>,
    record: MappingRecord,
}

impl MappingSampler {
    pub fn new(model: &PartitionedModel, node_count: usize, column_count: usize) -> Self {
        let mapping = StochasticMapping {
            branches: vec![BranchStatistics::default(); node_count],
            columns: vec![EventCounts::default(); column_count],
        };
        Self {
            kernels: model.select_processes(),
            record: MappingRecord { mapping, edits: Vec::with_capacity(node_count) },
        }
    }

    /// Replaces the `states` at the top of the branch above `node` with a sample of those at its bottom.
    pub fn sample_branch(
        &mut self,
        model: &PartitionedModel,
        node: u32,
        branch: Branch,
        states: &mut [u32],
        rng: &mut RandomGenerator,
    ) {
        for (kernel, group) in self.kernels.iter().zip(model.groups()) {
            kernel.0(group, node, branch, &mut states[group.columns.clone()], &mut self.record, rng);
        }
    }

    /// Records the edits in `model`, and returns the mapping.
    pub fn finish(self, model: &mut PartitionedModel) -> StochasticMapping {
        model.record_edits(&self.record.edits);
        self.record.mapping
    }
}

fn sample_group_branch<const ROWS: usize, P: Process<ROWS>>(
    group: &ColumnGroup,
    node: u32,
    branch: Branch,
    states: &mut [u32],
    record: &mut MappingRecord,
    rng: &mut RandomGenerator,
) {
    let statistics = &mut record.mapping.branches[node as usize];
    for (block_index, states) in states.chunks_mut(LANE_COUNT).enumerate() {
        let inside = &get_blocks::<ROWS>(branch.partial, group)[block_index];
        let frequencies = &group.frequencies.as_chunks().0[block_index];
        let rates = group.rates[block_index].0;
        let mut no_edit_probabilities = rates;
        for value in &mut no_edit_probabilities {
            *value = compute_no_edit_probability(*value, branch.scaled_length);
        }
        for (lane, state) in (0..LANE_COUNT).zip(states) {
            if P::is_absorbing(*state) {
                continue;
            }
            let branch_column = BranchColumn {
                inside: read_column(inside, lane),
                frequencies: read_column(frequencies, lane),
                no_edit_probability: no_edit_probabilities[lane],
                expected_edit_count: rates[lane] * branch.scaled_length,
            };
            let history = P::sample_branch(*state, branch_column, rng);
            let column = group.columns.start + block_index * LANE_COUNT + lane;
            *state = history.child_state;
            if history.edit_count > 0 {
                record.edits.push(Edit { column, state: history.child_state });
            }
            statistics.edit_count += history.edit_count;
            statistics.hazard += rates[lane] * history.exposure;
            record.mapping.columns[column] += EventCounts {
                event_count: history.edit_count.into(),
                exposure: (branch.scaled_length * history.exposure).into(),
            };
        }
    }
}
