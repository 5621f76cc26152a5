//! The trees of all colonies, prepared for repeated evaluation of the likelihood.

use std::ops::Range;

use rayon::prelude::*;

use super::block::{BranchKey, BranchLengthRule, CandidateTrees, ColonyBlock, FOUNDER_BRANCH, Interner};
use super::pruning::{HiddenMarkovModel, PruningResult, add_assign, get_row_mut, prune_block};
use crate::tree::NONE;
use crate::{Error, ProgressMonitor, Result};

/// A constant, so that the order of summation does not depend on the thread count.
const COLONIES_PER_BLOCK: usize = 16;
/// Below this product of node count and state count, waking threads costs more time than it saves.
const MIN_PARALLEL_WORK: usize = 60_000;

/// The weighted trees of each colony.
#[derive(Debug)]
pub struct HiddenMarkovForest {
    branch_interner: Interner<BranchKey>,
    blocks: Vec<IndexedBlock>,
}

/// A block, with the indices of its branches and cells in the forest.
#[derive(Debug)]
struct IndexedBlock {
    block: ColonyBlock,
    /// For each branch of the block, the index of its transition matrix.
    matrix_indices: Vec<u32>,
    cell_range: Range<usize>,
}

/// The log-likelihood and its derivatives.
#[derive(Debug)]
pub struct LikelihoodGradient {
    /// The log-likelihood of all colonies.
    pub log_likelihood: f64,
    /// The derivative with respect to each entry of [`HiddenMarkovModel::transitions`].
    pub transitions: Vec<f64>,
    /// The derivative with respect to the log of each entry of [`HiddenMarkovModel::emissions`], which is the
    /// expected number of cells with that observation and state.
    pub emissions: Vec<f64>,
}

/// Posterior state probabilities, given all observations.
#[derive(Debug)]
pub struct StateProbabilities {
    /// A row-major matrix of cells by states.
    pub cells: Vec<f64>,
    /// A row-major matrix of nodes by states, each tree in preorder. Valid only if each colony has one tree.
    pub nodes: Vec<f64>,
    /// For each colony, the effective sample size of its trees after importance weighting by the
    /// observations, as a fraction of the draws.
    pub efficiencies: Vec<f64>,
}

/// Trees in preorder, one after another. Each starts with its founder.
#[derive(Debug, Default)]
pub struct TreeDrawTable {
    /// The index of each node's parent in this table, or -1.
    pub parents: Vec<i64>,
    /// The index of each node's branch in [`HiddenMarkovForest::branches`].
    pub branch_indices: Vec<u32>,
    /// The index of each node's cell, or -1.
    pub cell_indices: Vec<i64>,
    /// The weight of each tree. Those of a colony sum to 1.
    pub weights: Vec<f64>,
}

impl Default for HiddenMarkovForest {
    fn default() -> Self {
        let mut branch_interner = Interner::default();
        branch_interner.intern(FOUNDER_BRANCH);
        Self { branch_interner, blocks: Vec::new() }
    }
}

impl HiddenMarkovForest {
    fn cell_count(&self) -> usize {
        self.blocks.last().map_or(0, |indexed| indexed.cell_range.end)
    }

    /// The number of distinct subtrees, to which the cost of an evaluation is proportional.
    pub fn node_count(&self) -> usize {
        self.blocks.iter().map(|indexed| indexed.block.nodes.len()).sum()
    }

    /// Appends colonies, whose cells take the next observations in order. Call this within a thread pool.
    pub fn add_colonies(
        &mut self,
        colonies: &[CandidateTrees],
        length_rule: BranchLengthRule,
        monitor: &ProgressMonitor,
    ) -> Result<()> {
        let mut cell_count = self.cell_count();
        let mut chunks = Vec::new();
        for chunk in colonies.chunks(COLONIES_PER_BLOCK) {
            let cell_offset = cell_count;
            cell_count += chunk.iter().map(|colony| colony.point_estimate.leaves().count()).sum::<usize>();
            chunks.push((chunk, cell_offset..cell_count));
        }
        let build_block =
            |(chunk, cell_range)| Ok((ColonyBlock::new(chunk, length_rule, monitor)?, cell_range));
        for (block, cell_range) in chunks.into_par_iter().map(build_block).collect::<Result<Vec<_>>>()? {
            let matrix_indices =
                block.branches.iter().map(|&branch| self.branch_interner.intern(branch)).collect();
            self.blocks.push(IndexedBlock { block, matrix_indices, cell_range });
        }
        Ok(())
    }

    /// The distinct branches, each of which needs a matrix in [`HiddenMarkovModel::transitions`]. The first is
    /// the branch above the founders.
    pub fn branches(&self) -> &[BranchKey] {
        &self.branch_interner.values
    }

    /// Whether [`Self::compute_gradient`] and [`Self::compute_state_probabilities`] need a thread pool.
    pub fn is_parallel(&self, model: &HiddenMarkovModel) -> bool {
        self.blocks.len() > 1 && self.node_count() * model.state_count >= MIN_PARALLEL_WORK
    }

    /// Computes the log-likelihood of `model` and its derivatives.
    pub fn compute_gradient(&self, model: &HiddenMarkovModel) -> Result<LikelihoodGradient> {
        struct BlockGradient {
            log_likelihood: f64,
            transitions: Vec<f64>,
            cell_marginals: Vec<f64>,
        }

        let state_count = model.state_count;
        let matrix_size = state_count * state_count;
        let block_gradients = self.map_blocks(model, |block, result| BlockGradient {
            log_likelihood: result.log_likelihood,
            cell_marginals: sum_cell_marginals(block, &result, state_count),
            transitions: result.transition_gradients,
        })?;
        let mut total = LikelihoodGradient {
            log_likelihood: 0.0,
            transitions: vec![0.0; model.transitions.len()],
            emissions: vec![0.0; model.emissions.len()],
        };
        for (indexed, gradient) in self.blocks.iter().zip(block_gradients) {
            total.log_likelihood += gradient.log_likelihood;
            let matrices = gradient.transitions.chunks_exact(matrix_size);
            for (&matrix_index, matrix) in indexed.matrix_indices.iter().zip(matrices) {
                add_assign(get_row_mut(&mut total.transitions, matrix_index, matrix_size), matrix);
            }
            let observations = &model.observations[indexed.cell_range.clone()];
            let marginals = gradient.cell_marginals.chunks_exact(state_count);
            for (&observation, marginal) in observations.iter().zip(marginals) {
                add_assign(get_row_mut(&mut total.emissions, observation, state_count), marginal);
            }
        }
        Ok(total)
    }

    /// Computes the posterior state probabilities of cells and nodes under `model`.
    pub fn compute_state_probabilities(&self, model: &HiddenMarkovModel) -> Result<StateProbabilities> {
        let state_count = model.state_count;
        let by_block = self.map_blocks(model, |block, result| StateProbabilities {
            cells: sum_cell_marginals(block, &result, state_count),
            nodes: collect_node_probabilities(block, &result, state_count),
            efficiencies: compute_colony_efficiencies(block, &result),
        })?;
        Ok(StateProbabilities {
            cells: by_block.iter().flat_map(|block| &block.cells).copied().collect(),
            nodes: by_block.iter().flat_map(|block| &block.nodes).copied().collect(),
            efficiencies: by_block.iter().flat_map(|block| &block.efficiencies).copied().collect(),
        })
    }

    /// Draws `draw_count` trees of each colony given its observations, by systematic resampling.
    pub fn draw_trees(&self, model: &HiddenMarkovModel, draw_count: usize) -> Result<TreeDrawTable> {
        let probabilities = self.map_blocks(model, |_, result| result.tree_probabilities)?;
        let mut table = TreeDrawTable::default();
        for (indexed, probabilities) in self.blocks.iter().zip(probabilities) {
            for root_range in &indexed.block.colony_root_ranges {
                let mut cumulative_count = 0.0_f64;
                for tree_index in root_range.clone() {
                    let previous_count = cumulative_count.round();
                    cumulative_count += probabilities[tree_index] * draw_count as f64;
                    if cumulative_count.round() > previous_count {
                        table.weights.push((cumulative_count.round() - previous_count) / draw_count as f64);
                        append_tree(indexed, indexed.block.roots[tree_index].node_index, &mut table);
                    }
                }
            }
        }
        Ok(table)
    }

    /// Prunes each block, and returns what `summarize` extracts from its result.
    fn map_blocks<T: Send>(
        &self,
        model: &HiddenMarkovModel,
        summarize: impl Fn(&ColonyBlock, PruningResult) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.validate_model(model)?;
        let evaluate_block = |IndexedBlock { block, matrix_indices, cell_range }: &IndexedBlock| {
            let observations = &model.observations[cell_range.clone()];
            summarize(block, prune_block(block, matrix_indices, observations, model))
        };
        Ok(if self.is_parallel(model) {
            self.blocks.par_iter().map(evaluate_block).collect()
        } else {
            self.blocks.iter().map(evaluate_block).collect()
        })
    }

    fn validate_model(&self, model: &HiddenMarkovModel) -> Result<()> {
        let state_count = model.state_count;
        let matrix_count = self.branches().len();
        let row_count = model.observations.iter().max().map_or(0, |&maximum| maximum as usize + 1);
        if state_count == 0
            || model.observations.len() != self.cell_count()
            || model.transitions.len() != matrix_count * state_count * state_count
            || model.emissions.len() < row_count * state_count
        {
            return Err(Error::InvalidInput(format!(
                "the model needs at least 1 state, an observation per cell, {matrix_count} transition matrices and {row_count} rows \
                 of emissions; got {state_count} states, {} transition entries and {} emission entries",
                model.transitions.len(),
                model.emissions.len()
            )));
        }
        Ok(())
    }
}

/// Sums the marginals of each cell over its nodes: one per distinct length of the branch above it.
fn sum_cell_marginals(block: &ColonyBlock, result: &PruningResult, state_count: usize) -> Vec<f64> {
    let mut sums = vec![0.0; block.cell_count * state_count];
    for (node, marginal) in block.nodes.iter().zip(result.marginals.chunks_exact(state_count)) {
        if node.cell_index != NONE {
            add_assign(get_row_mut(&mut sums, node.cell_index, state_count), marginal);
        }
    }
    sums
}

fn append_tree(indexed: &IndexedBlock, founder_index: u32, table: &mut TreeDrawTable) {
    let mut stack = vec![(founder_index, -1)];
    while let Some((node_index, parent)) = stack.pop() {
        let node = &indexed.block.nodes[node_index as usize];
        stack.extend(indexed.block.children(node).iter().map(|&child| (child, table.parents.len() as i64)));
        table.parents.push(parent);
        table.branch_indices.push(indexed.matrix_indices[node.branch_index as usize]);
        table.cell_indices.push(match node.cell_index {
            NONE => -1,
            cell_index => indexed.cell_range.start as i64 + i64::from(cell_index),
        });
    }
}

/// Returns the marginals of each tree in preorder, or nothing if the block has shared subtrees.
fn collect_node_probabilities(block: &ColonyBlock, result: &PruningResult, state_count: usize) -> Vec<f64> {
    let mut probabilities = Vec::new();
    if !block.has_shared_subtrees {
        let mut start = 0;
        for root in &block.roots {
            let end = (root.node_index as usize + 1) * state_count;
            let rows = result.marginals[start..end].chunks_exact(state_count).rev();
            probabilities.extend(rows.skip(root.has_stem.into()).flatten());
            start = end;
        }
    }
    probabilities
}

fn compute_colony_efficiencies(block: &ColonyBlock, result: &PruningResult) -> Vec<f64> {
    let compute_efficiency = |root_range: &Range<usize>| {
        let compute_term =
            |tree: usize| result.tree_probabilities[tree].powi(2) / block.roots[tree].draw_fraction;
        1.0 / root_range.clone().map(compute_term).sum::<f64>()
    };
    block.colony_root_ranges.iter().map(compute_efficiency).collect()
}
