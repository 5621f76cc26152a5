//! A search that trades the weighted Camin-Sokal parsimony score against a given gain for each clade.

use super::irreversible::WeightedIrreversibleModel;
use super::scored_tree::ScoredTree;
use super::search::{
    DetachedSubtree, RegraftSearch, SearchableModel, compute_max_round_count, is_round_productive,
    shuffle_nodes,
};
use crate::random::RandomGenerator;
use crate::tree::{CellTree, CladeHasher};
use crate::tree_search::{SCORE_TOLERANCE, StateMatrix};
use crate::{ColonyProgress, Result};

/// The sum of the gains of a tree's clades, minus `edit_weight` times its parsimony score.
pub struct GuidedObjective<'a> {
    /// One row per leaf, with the states of `CostModel::WeightedIrreversible`.
    pub matrix: &'a StateMatrix<'a>,
    /// The hash of each leaf. The hash of a clade is the XOR over its leaves.
    pub leaf_hashes: &'a [u64],
    /// Returns the gain of the clade that has this hash.
    pub get_clade_gain: &'a dyn Fn(u64) -> f64,
    /// The loss per unit of the parsimony score.
    pub edit_weight: f64,
}

impl GuidedObjective<'_> {
    /// Computes the objective of `tree`, given its `parsimony_score`.
    pub fn compute_value(&self, tree: &CellTree, parsimony_score: f64) -> f64 {
        let gains = self.hash_clades(tree).into_iter().skip(tree.cell_count).map(self.get_clade_gain);
        gains.sum::<f64>() - self.edit_weight * parsimony_score
    }

    /// Increases the objective from the binary `initial_tree`, by regrafts that decrease the parsimony score.
    pub fn maximize(
        &self,
        initial_tree: &CellTree,
        generator: &mut RandomGenerator,
        progress: &ColonyProgress,
    ) -> Result<CellTree> {
        let model = WeightedIrreversibleModel::new(self.matrix.find_max_state());
        let tree = ScoredTree::new(&model, self.matrix, initial_tree)?;
        let mut search = GuidedSearch {
            objective: self,
            regraft_search: RegraftSearch::new(&tree)?,
            clade_hashes: self.hash_clades(initial_tree),
            tree,
        };
        // Scores are integers, so this excludes the ties.
        search.regraft_search.min_improvement = 1;
        // Without moves between ties, this search converges in fewer rounds than one for the score alone.
        for _ in 0..compute_max_round_count(initial_tree.node_count()).div_ceil(3) {
            let mut improvement_count = 0;
            for node in shuffle_nodes(&search.tree, generator) {
                progress.check_cancelled()?;
                improvement_count += usize::from(search.try_regraft(node as usize, generator));
            }
            if !is_round_productive(improvement_count, initial_tree.node_count()) {
                break;
            }
        }
        Ok(search.tree.to_cell_tree())
    }

    fn hash_clades(&self, tree: &CellTree) -> Vec<u64> {
        CladeHasher::default().hash_nodes(tree, self.leaf_hashes.iter().copied()).to_vec()
    }
}

struct GuidedSearch<'a> {
    objective: &'a GuidedObjective<'a>,
    tree: ScoredTree<'a, WeightedIrreversibleModel>,
    regraft_search: <WeightedIrreversibleModel as SearchableModel>::RegraftSearch,
    /// One per node of `tree`.
    clade_hashes: Vec<u64>,
}

impl GuidedSearch<'_> {
    /// Moves the subtree of `node` to its most parsimonious position, if that improves both the parsimony
    /// score and the objective. Returns whether it did.
    fn try_regraft(&mut self, node: usize, generator: &mut RandomGenerator) -> bool {
        let Some((parent, original_sister)) = self.tree.get_parent_and_sister(node) else { return false };
        let original_cost = -self.tree.prune_subtree(node);
        let subtree = DetachedSubtree { root: node, original_sister };
        // A subtree that adds nothing to the score cannot decrease it.
        let candidate = if original_cost > 0.0 {
            self.regraft_search.choose_sister(&mut self.tree, subtree, generator)
        } else {
            None
        };
        let Some(candidate) = candidate else {
            self.tree.regraft_subtree(node, original_sister);
            return false;
        };
        let subtree_hash = self.clade_hashes[node];
        self.toggle_in_ancestors(original_sister, subtree_hash);
        let score_decrease = original_cost - self.tree.regraft_subtree(node, candidate);
        self.tree.prune_subtree(node);
        let gain = self.compute_regraft_gain(candidate, subtree_hash)
            - self.compute_regraft_gain(original_sister, subtree_hash);
        let is_accepted = gain + self.objective.edit_weight * score_decrease > SCORE_TOLERANCE;
        let sister = if is_accepted { candidate } else { original_sister };
        self.tree.regraft_subtree(node, sister);
        self.clade_hashes[parent] = self.clade_hashes[sister];
        self.toggle_in_ancestors(node, subtree_hash);
        is_accepted
    }

    /// Adds a subtree to the hashes of the proper ancestors of `node`, or removes it.
    fn toggle_in_ancestors(&mut self, mut node: usize, subtree_hash: u64) {
        while let Some(parent) = self.tree.get_parent(node) {
            self.clade_hashes[parent] ^= subtree_hash;
            node = parent;
        }
    }

    /// The change in the sum of the clade gains from regrafting the pruned subtree above `sister`.
    fn compute_regraft_gain(&self, sister: usize, subtree_hash: u64) -> f64 {
        let get_gain = self.objective.get_clade_gain;
        let ancestors =
            std::iter::successors(self.tree.get_parent(sister), |&node| self.tree.get_parent(node));
        let hashes = ancestors.map(|node| self.clade_hashes[node]);
        get_gain(self.clade_hashes[sister] ^ subtree_hash)
            + hashes.map(|hash| get_gain(hash ^ subtree_hash) - get_gain(hash)).sum::<f64>()
    }
}
