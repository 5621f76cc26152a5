//! The topology of a timed summary tree. docs/summary-tree.md gives the method.
//!
//! Clade probabilities alone fail where some cells move between the sampled trees: then no large cell set
//! recurs, although every tree has a similar clade. So the loss also counts the edits that the tree requires.

use rustc_hash::FxHashMap;

use super::settings::MAX_DISTANCE_START_CELLS;
use crate::consensus::{
    CladeEvidence, CladeFrequencies, build_binary_consensus, collapse_weak_clades, compute_clade_gain,
};
use crate::parsimony::{
    CostModel, FixedTopology, GuidedObjective, MAX_EDIT_WEIGHT, ParsimonyCriterion, encode_weighted_edit,
};
use crate::random::create_generator;
use crate::recording::{CellGroups, Colony, Readout, UNEDITED};
use crate::site_model::group_indistinguishable_cells;
use crate::tree::{CellTree, expand_groups, hash_cell, resolve_polytomies};
use crate::tree_search::StateMatrix;
use crate::{ColonyProgress, Result};

/// The random stream of the parsimony searches. Chains use the lowest streams, and estimation the highest.
const SEARCH_STREAM: u64 = 1 << 32;
/// The rounds without improvement after which the search for the most parsimonious tree ends.
const PLATEAU_ROUND_COUNT: usize = 2;
/// The loss, in incorrect clades, per unit of an edit's weight, if the sample is as parsimonious as possible.
const BASE_EDIT_LOSS: f64 = 0.11;
/// Breaking a certain clade loses 2, so no single edit can outweigh one.
const MAX_EDIT_LOSS: f64 = 1.75;
/// The loss at which parsimony alone decides the tree.
const DECISIVE_EDIT_LOSS: f64 = 100.0;
/// Added to both counts of recurrent edits before their ratio is taken.
const RECURRENCE_PSEUDOCOUNT: f64 = 20.0;
/// If no edit has to recur, a sample with this many recurrent edits per tree contradicts the data.
const MIN_CONTRADICTING_RECURRENCES: f64 = 5.0;
const MAX_SCORED_TREES: usize = 16;
/// Fewer trees are scored once they have this many cells in total, because their scores then vary little.
const MAX_SCORED_CELLS: usize = 1 << 20;

/// Builds the topology that summarizes `clades`.
///
/// Identical cells are never separated, and are resolved only if `is_binary`.
pub(super) fn build_summary_topology(
    colony: &Colony,
    clades: &CladeFrequencies,
    is_binary: bool,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    let groups = group_indistinguishable_cells(colony);
    let mut tree = build_binary_consensus(clades, &groups, MAX_DISTANCE_START_CELLS, progress)?;
    // The hard calls of counts and of imaging scores discard information that the posterior uses.
    if matches!(colony.readout, Readout::Characters { evidence: None, .. }) && groups.group_count() > 1 {
        tree = refine_by_parsimony(colony, &groups, &tree, clades, progress)?;
    }
    let tree = expand_groups(tree, groups.group_indices());
    if is_binary {
        return Ok(resolve_polytomies(tree));
    }
    let evidence = CladeEvidence { clades, edit_losses: &tree.branch_lengths };
    collapse_weak_clades(&tree, evidence, progress)
}

/// Regrafts subtrees of `consensus`, whose leaves are `groups`, where the edits that this saves outweigh the
/// clade probability that it loses. Each branch length of the result is the loss of the edits on that branch.
fn refine_by_parsimony(
    colony: &Colony,
    groups: &CellGroups,
    consensus: &CellTree,
    clades: &CladeFrequencies,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    let representatives: Vec<usize> = groups.representatives().iter().map(|&cell| cell as usize).collect();
    let matrix = StateMatrix::from_colony(colony).select_cells(&representatives);
    let criterion = ParsimonyCriterion::new(CostModel::Irreversible);
    let generator = &mut create_generator(colony.seed, SEARCH_STREAM);
    let parsimonious_tree =
        criterion.search_by_spr(&matrix, consensus, PLATEAU_ROUND_COUNT, generator, progress)?.swap_remove(0);
    let origins = EditOrigins::count(&matrix, &parsimonious_tree, progress)?;
    let matrix = &origins.encode_weights(matrix);
    let criterion = ParsimonyCriterion::new(CostModel::WeightedIrreversible);

    let mut leaf_hashes = vec![0; groups.group_count()];
    for (&group, cell) in groups.group_indices().iter().zip(0..) {
        leaf_hashes[group as usize] ^= hash_cell(cell);
    }
    let objective = GuidedObjective {
        matrix,
        leaf_hashes: &leaf_hashes,
        get_clade_gain: &|clade_hash| compute_clade_gain(clades.get_probability(clade_hash)),
        edit_weight: origins.compute_edit_loss(compute_mean_score(colony, clades, progress)?),
    };
    let compute_value = |tree: &CellTree| {
        criterion.compute_score(matrix, tree, progress).map(|score| objective.compute_value(tree, score))
    };
    let mut tree = objective.maximize(consensus, generator, progress)?;
    if compute_value(&parsimonious_tree)? > compute_value(&tree)? {
        tree = parsimonious_tree;
    }
    let edit_counts = criterion.compute_branch_costs(matrix, &tree, progress)?;
    tree.branch_lengths = edit_counts.into_iter().map(|count| count * objective.edit_weight).collect();
    Ok(tree)
}

/// The mean parsimony score of evenly spaced trees of the sample.
fn compute_mean_score(colony: &Colony, clades: &CladeFrequencies, progress: &ColonyProgress) -> Result<f64> {
    let matrix = StateMatrix::from_colony(colony);
    let max_tree_count = MAX_SCORED_CELLS.div_ceil(matrix.cell_count).min(MAX_SCORED_TREES);
    let trees = clades.trees.iter().step_by(clades.trees.len().div_ceil(max_tree_count));
    let tree_count = trees.len() as f64;
    let scores = trees.map(|tree| {
        FixedTopology::from_cell_tree(&tree.to_cell_tree()).compute_score(
            &matrix,
            &CostModel::Irreversible,
            progress,
        )
    });
    Ok(scores.sum::<Result<f64>>()? / tree_count)
}

/// The number of times that each edit arises in a most parsimonious tree.
struct EditOrigins {
    /// By site and state.
    origin_counts: FxHashMap<(usize, i32), u32>,
    leaf_count: usize,
}

impl EditOrigins {
    fn count(matrix: &StateMatrix, tree: &CellTree, progress: &ColonyProgress) -> Result<Self> {
        let mut origin_counts = FxHashMap::default();
        FixedTopology::from_cell_tree(tree).trace_history(
            matrix,
            &CostModel::Irreversible,
            progress,
            &mut |branch| {
                let state_pairs = branch.states.iter().zip(branch.parent_states.unwrap_or_default());
                for (site, (&state, &parent_state)) in (branch.first_site..).zip(state_pairs) {
                    if state != parent_state {
                        *origin_counts.entry((site, state)).or_default() += 1;
                    }
                }
            },
        )?;
        Ok(Self { origin_counts, leaf_count: tree.cell_count })
    }

    /// Minus the log probability that a branch has an edit with this many origins, as a positive integer.
    fn compute_weight(&self, origin_count: u32) -> u32 {
        (libm::log(self.leaf_count as f64 / f64::from(origin_count)).round() as u32).clamp(1, MAX_EDIT_WEIGHT)
    }

    /// Converts the edits of `matrix` to the states of [`CostModel::WeightedIrreversible`].
    fn encode_weights<'a>(&self, mut matrix: StateMatrix<'a>) -> StateMatrix<'a> {
        let mut edit_counts = FxHashMap::<(usize, u32), u32>::default();
        let encode_edit = |(&(site, state), &origin_count): (&(usize, i32), &u32)| {
            let weight = self.compute_weight(origin_count);
            let edit_count = edit_counts.entry((site, weight)).or_default();
            *edit_count += 1;
            ((site, state), encode_weighted_edit(*edit_count - 1, weight))
        };
        let new_states: FxHashMap<_, _> = self.origin_counts.iter().map(encode_edit).collect();
        for (state, site) in matrix.states.to_mut().iter_mut().zip((0..matrix.site_count).cycle()) {
            if *state > UNEDITED {
                *state = new_states[&(site, *state)];
            }
        }
        matrix
    }

    /// The loss per unit of weight. It grows with the excess of `sample_score` over the smallest score, which
    /// indicates that the model fits poorly or that the chains have not converged.
    fn compute_edit_loss(&self, sample_score: f64) -> f64 {
        let edit_count = self.origin_counts.len() as f64;
        let min_recurrences = f64::from(self.origin_counts.values().sum::<u32>()) - edit_count;
        let sample_recurrences = sample_score - edit_count;
        if min_recurrences == 0.0 && sample_recurrences >= MIN_CONTRADICTING_RECURRENCES {
            return DECISIVE_EDIT_LOSS;
        }
        let ratio =
            (sample_recurrences + RECURRENCE_PSEUDOCOUNT) / (min_recurrences + RECURRENCE_PSEUDOCOUNT);
        (BASE_EDIT_LOSS * ratio).min(MAX_EDIT_LOSS / f64::from(self.compute_weight(1)))
    }
}
