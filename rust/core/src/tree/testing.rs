//! Random trees and reference implementations that the tests of several modules share.

use proptest::test_runner::{Config, RngSeed};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::NONE;
use super::cell_tree::CellTree;
use super::preorder_tree::Tree;
use crate::random::create_generator;

/// Configures a property test to run the same `case_count` cases every time.
pub fn create_seeded_config(case_count: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(case_count) }
}

/// Generates a tree with polytomies, unary nodes and random branch lengths. Children precede their parents.
///
/// `shape_seed` determines the maximum degree, and whether the tree resembles a caterpillar.
pub fn generate_random_tree(cell_count: usize, shape_seed: u64, stream: u64) -> CellTree {
    let mut generator = create_generator(shape_seed, stream);
    let max_degree = 2 + shape_seed as usize % 5;
    let mut tree = CellTree::new(cell_count);
    let mut roots: Vec<u32> = (0..cell_count as u32).collect();
    while roots.len() > 1 {
        if shape_seed.is_multiple_of(2) || generator.random_bool(0.2) {
            roots.shuffle(&mut generator);
        }
        let degree = generator.random_range(1..=max_degree).min(roots.len());
        let parent =
            tree.add_parent(roots.drain(roots.len() - degree..).map(|child| (child, generator.random())));
        roots.push(parent);
    }
    tree
}

/// Converts `tree` to a [`Tree`] in which each leaf is named by its cell index.
pub fn name_by_cell_index(tree: &CellTree) -> Tree {
    tree.to_tree(&(0..tree.cell_count).map(|cell| cell.to_string()).collect()).unwrap()
}

/// Lists `node` and its ancestors, ending with the root.
pub fn list_path_to_root(parents: &[u32], node: usize) -> Vec<u32> {
    let get_parent = |&node: &u32| Some(parents[node as usize]).filter(|&parent| parent != NONE);
    std::iter::successors(Some(node as u32), get_parent).collect()
}

/// Computes the clade of each node as a bit mask of at most 64 cells.
pub fn compute_clade_masks(tree: &CellTree) -> Vec<u64> {
    let mut masks = vec![0; tree.node_count()];
    for cell in 0..tree.cell_count {
        for node in list_path_to_root(&tree.parents, cell) {
            masks[node as usize] |= 1 << cell;
        }
    }
    masks
}
