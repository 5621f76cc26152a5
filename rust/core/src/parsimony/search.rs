//! Hill climbing by nearest-neighbor interchange (NNI), and then by subtree pruning and regrafting (SPR).
//!
//! Most improvements are reachable only across plateaus of equal score, so SPR also accepts ties.

use std::ops::RangeInclusive;

use rand::seq::SliceRandom;

use super::model::ParsimonyModel;
use super::scored_tree::ScoredTree;
use crate::random::RandomGenerator;
use crate::tree::CellTree;
use crate::tree_search::SCORE_TOLERANCE;
use crate::{ColonyProgress, Result};

/// The limit on the number of rounds is this many moves divided by the node count, within [`MAX_ROUND_COUNTS`].
const MAX_MOVE_COUNT: usize = 1 << 21;
const MAX_ROUND_COUNTS: RangeInclusive<usize> = 8..=200;
/// A round shuffles the nodes within runs of this many in preorder, whose partials then stay in the cache.
const SHUFFLED_RUN_LENGTH: usize = 4096;
/// A round counts as an improvement if at least one move per this many nodes improves the tree. In a large
/// tree, a few moves do so in nearly every round.
const MAX_NODES_PER_IMPROVEMENT: usize = 4096;

/// A model that has an algorithm for choosing where to regraft a subtree.
pub(super) trait SearchableModel: ParsimonyModel {
    type RegraftSearch: RegraftSearch<Self>;
}

/// A subtree that is detached from a [`ScoredTree`].
#[derive(Clone, Copy)]
pub(super) struct DetachedSubtree {
    pub root: usize,
    /// The sister of `root` before it was pruned.
    pub original_sister: usize,
}

/// An algorithm for choosing where to regraft a subtree, with its reusable buffers.
pub(super) trait RegraftSearch<M: ParsimonyModel>: Sized {
    fn new(tree: &ScoredTree<M>) -> Result<Self>;

    /// Chooses at random among the new sisters of minimum cost for `subtree`, excluding its original sister.
    /// Returns `None` if all of them cost more than the original sister.
    fn choose_sister(
        &mut self,
        tree: &mut ScoredTree<M>,
        subtree: DetachedSubtree,
        generator: &mut RandomGenerator,
    ) -> Option<usize>;
}

/// Lists the nodes of `tree` in the random order of one round.
pub(super) fn shuffle_nodes<M: ParsimonyModel>(
    tree: &ScoredTree<M>,
    generator: &mut RandomGenerator,
) -> Vec<u32> {
    let mut nodes = tree.compute_preorder();
    nodes.chunks_mut(SHUFFLED_RUN_LENGTH).for_each(|run| run.shuffle(generator));
    nodes
}

/// Computes the number of rounds after which a search ends even if they are productive.
pub(super) fn compute_max_round_count(node_count: usize) -> usize {
    (MAX_MOVE_COUNT / node_count).clamp(*MAX_ROUND_COUNTS.start(), *MAX_ROUND_COUNTS.end())
}

/// Whether a round with `improvement_count` improving moves justifies another.
pub(super) fn is_round_productive(improvement_count: usize, node_count: usize) -> bool {
    improvement_count * MAX_NODES_PER_IMPROVEMENT >= node_count
}

/// Minimizes the score of `tree` until `plateau_round_count` consecutive SPR rounds (at least one) are
/// unproductive. Returns the tree after each round that ended with the final score.
pub(super) fn minimize_score<M: SearchableModel>(
    mut tree: ScoredTree<M>,
    plateau_round_count: usize,
    generator: &mut RandomGenerator,
    progress: &ColonyProgress,
) -> Result<Vec<CellTree>> {
    let node_count = tree.node_count();
    while is_round_productive(run_nni_round(&mut tree), node_count) {
        progress.check_cancelled()?;
    }
    let mut regraft_search = M::RegraftSearch::new(&tree)?;
    let mut optimal_trees = vec![tree.to_cell_tree()];
    let mut unproductive_round_count = 0;
    let max_round_count = compute_max_round_count(node_count);
    for round_index in 0..max_round_count {
        // Only the largest trees use most of their rounds. Smaller ones report their bootstrap replicates.
        if max_round_count == *MAX_ROUND_COUNTS.start() {
            progress.report_progress((round_index + 1) as f64 / (max_round_count + 1) as f64)?;
        }
        let mut improvement_count = 0;
        for node in shuffle_nodes(&tree, generator) {
            progress.check_cancelled()?;
            let score_change = try_spr_move(&mut tree, &mut regraft_search, node as usize, generator);
            improvement_count += usize::from(score_change < -SCORE_TOLERANCE);
        }
        if improvement_count > 0 {
            optimal_trees.clear();
        }
        optimal_trees.push(tree.to_cell_tree());
        if is_round_productive(improvement_count, node_count) {
            unproductive_round_count = 0;
        } else {
            unproductive_round_count += 1;
            if unproductive_round_count >= plateau_round_count {
                break;
            }
        }
    }
    Ok(optimal_trees)
}

/// Tries one interchange per node, keeps those that decrease the score, and returns their number.
fn run_nni_round<M: ParsimonyModel>(tree: &mut ScoredTree<M>) -> usize {
    let mut improvement_count = 0;
    for node in tree.compute_preorder().into_iter().rev().map(|node| node as usize) {
        if let Some(parent) = tree.get_parent(node)
            && let Some((_, parent_sister)) = tree.get_parent_and_sister(parent)
        {
            if tree.apply_nni(node, parent_sister) < -SCORE_TOLERANCE {
                improvement_count += 1;
            } else {
                tree.apply_nni(parent_sister, node);
            }
        }
    }
    improvement_count
}

/// Moves the subtree of `node` to the best other branch, unless that increases the score. Returns the change
/// in score.
fn try_spr_move<M: SearchableModel>(
    tree: &mut ScoredTree<M>,
    regraft_search: &mut M::RegraftSearch,
    node: usize,
    generator: &mut RandomGenerator,
) -> f64 {
    let Some((_, original_sister)) = tree.get_parent_and_sister(node) else { return 0.0 };
    let original_cost = -tree.prune_subtree(node);
    let subtree = DetachedSubtree { root: node, original_sister };
    if let Some(sister) = regraft_search.choose_sister(tree, subtree, generator) {
        let score_change = tree.regraft_subtree(node, sister) - original_cost;
        if score_change < SCORE_TOLERANCE {
            return score_change;
        }
        tree.prune_subtree(node);
    }
    tree.regraft_subtree(node, original_sister);
    0.0
}
