//! Compares the incremental updates of the searches with full rescoring.

use proptest::prelude::*;
use rand::seq::SliceRandom;

use super::costs::ModelTask;
use super::exchange::ParsimonyObjective;
use super::scored_tree::ScoredTree;
use super::search::{DetachedSubtree, RegraftSearch, SearchableModel};
use super::{CostModel, FixedTopology};
use crate::random::{RandomGenerator, create_generator};
use crate::tree::CellTree;
use crate::tree_search::testing::{
    LEAF_COUNT, assert_close, check_exchanges, create_proptest_config, generate_matrices,
};
use crate::tree_search::{LeafAssignment, StateMatrix};
use crate::{ColonyProgress, ProgressMonitor, Result};

/// Creates one model of each kind. The matrix is asymmetric, and satisfies the triangle inequality.
fn create_cost_models() -> [CostModel; 4] {
    let rows =
        [[0, 1, 2, 2], [3, 0, 2, 2], [4, 3, 0, 2], [3, 3, 2, 0]].map(|row| row.map(f64::from).to_vec());
    [
        CostModel::Irreversible,
        CostModel::WeightedIrreversible,
        CostModel::Fitch,
        CostModel::from_matrix(&rows).unwrap(),
    ]
}

fn sample_tree(cell_count: usize, generator: &mut RandomGenerator) -> CellTree {
    let mut tree = CellTree::new(cell_count);
    let mut roots: Vec<u32> = (0..cell_count as u32).collect();
    while roots.len() > 1 {
        roots.shuffle(generator);
        let parent = tree.add_parent(roots.drain(..2).map(|child| (child, 1.0)));
        roots.push(parent);
    }
    tree
}

fn compute_full_score(tree: &CellTree, matrix: &StateMatrix, costs: &CostModel) -> f64 {
    let monitor = ProgressMonitor::default();
    FixedTopology::from_cell_tree(tree).compute_score(matrix, costs, &ColonyProgress::new(&monitor)).unwrap()
}

struct RegraftCheck<'a> {
    costs: &'a CostModel,
    generator: &'a mut RandomGenerator,
}

impl ModelTask for RegraftCheck<'_> {
    type Output = ();

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<()> {
        let Self { costs, generator } = self;
        let mut tree = ScoredTree::new(model, matrix, &sample_tree(matrix.cell_count, generator))?;
        let mut regraft_search = M::RegraftSearch::new(&tree)?;
        let rescore_tree = |tree: &ScoredTree<M>| compute_full_score(&tree.to_cell_tree(), matrix, costs);
        for root in 0..tree.node_count() {
            let initial_score = rescore_tree(&tree);
            let Some((parent, original_sister)) = tree.get_parent_and_sister(root) else { continue };
            let is_in_subtree = |node| {
                std::iter::successors(Some(node), |&node| tree.get_parent(node)).any(|node| node == root)
            };
            let candidates: Vec<usize> = (0..tree.node_count())
                .filter(|&node| node != parent && node != original_sister && !is_in_subtree(node))
                .collect();
            let original_cost = -tree.prune_subtree(root);
            let mut min_score = f64::INFINITY;
            for sister in candidates {
                let score_change = tree.regraft_subtree(root, sister) - original_cost;
                assert_close(initial_score + score_change, rescore_tree(&tree));
                min_score = min_score.min(rescore_tree(&tree));
                tree.prune_subtree(root);
            }
            let subtree = DetachedSubtree { root, original_sister };
            let sister = regraft_search.choose_sister(&mut tree, subtree, generator);
            tree.regraft_subtree(root, sister.unwrap_or(original_sister));
            let expected_score = min_score.min(initial_score);
            assert_eq!(sister.is_some(), min_score <= initial_score);
            assert_eq!(rescore_tree(&tree), expected_score);
            if let Some((_, parent_sister)) = tree.get_parent_and_sister(parent) {
                assert_close(expected_score + tree.apply_nni(root, parent_sister), rescore_tree(&tree));
            }
        }
        Ok(())
    }
}

struct ExchangeCheck<'a> {
    costs: &'a CostModel,
    generator: &'a mut RandomGenerator,
}

impl ModelTask for ExchangeCheck<'_> {
    type Output = ();

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<()> {
        let mut objective = ParsimonyObjective::new(model, matrix, LEAF_COUNT)?;
        check_exchanges(&mut objective, matrix.cell_count, self.generator, |assignment: &LeafAssignment| {
            compute_full_score(&assignment.to_cell_tree(), matrix, self.costs)
        });
        Ok(())
    }
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn regraft_search_finds_optimal_branch_and_rescores_exactly(matrix in generate_matrices(), seed: u64) {
        let generator = &mut create_generator(seed, 0);
        for costs in &create_cost_models() {
            costs.run_task(&matrix, RegraftCheck { costs, generator }).unwrap();
        }
    }

    #[test]
    fn weighted_score_matches_repeated_columns(matrix in generate_matrices(), seed: u64) {
        const MAX_WEIGHT: i32 = 3;
        let tree = sample_tree(matrix.cell_count, &mut create_generator(seed, 0));
        // Each state is its own weight.
        let repeat_entry = |&state: &i32| (0..MAX_WEIGHT).map(move |copy| if state > 0 && copy >= state { 0 } else { state });
        let states = matrix.states.iter().flat_map(repeat_entry).collect();
        let repeated = StateMatrix { site_count: matrix.site_count * MAX_WEIGHT as usize, states, ..matrix };
        let expected = compute_full_score(&tree, &repeated, &CostModel::Irreversible);
        assert_eq!(compute_full_score(&tree, &matrix, &CostModel::WeightedIrreversible), expected);
    }

    #[test]
    fn exchange_score_change_matches_full_rescoring(matrix in generate_matrices(), seed: u64) {
        let generator = &mut create_generator(seed, 0);
        for costs in &create_cost_models() {
            costs.run_task(&matrix, ExchangeCheck { costs, generator }).unwrap();
        }
    }
}
