use rand::RngExt;

use super::clades::{CladeFrequencies, CladeLayout};
use super::node_ages::fit_isotonic_regression;
use super::transfer::compute_transfer_supports;
use super::traversal::PostorderTraversal;
use crate::random::{RandomGenerator, create_generator};
use crate::tree::{BinaryTree, NONE};
use crate::{ColonyProgress, ProgressMonitor};

fn sample_tree(cell_count: usize, generator: &mut RandomGenerator) -> BinaryTree {
    let mut tree = BinaryTree::new(cell_count);
    let mut roots = Vec::from_iter(0..cell_count as u32);
    while roots.len() > 1 {
        let children = [(); 2].map(|()| roots.swap_remove(generator.random_range(0..roots.len())));
        roots.push(tree.add_parent(children, 1));
    }
    tree
}

#[test]
fn transfer_supports_of_random_trees_match_exhaustive_search() {
    let monitor = ProgressMonitor::default();
    for seed in 0..200 {
        let generator = &mut create_generator(seed, 0);
        let cell_count = generator.random_range(3..14);
        let trees = [(); 3].map(|()| sample_tree(cell_count, generator));
        let clades = CladeFrequencies::new(&trees);
        let summary = &trees[0];
        let supports =
            compute_transfer_supports(&summary.to_cell_tree(), &clades, &ColonyProgress::new(&monitor))
                .unwrap();
        let count_cells = |is_included: &dyn Fn(&u32) -> bool| -> u32 {
            (0..cell_count as u32).filter(is_included).count() as u32
        };
        let internal_nodes = cell_count as u32..summary.node_count() as u32;
        for node in internal_nodes.clone().filter(|&node| node != summary.root) {
            let cells = clades.layouts[0].get_clade_cells(node);
            let max_distance = (count_cells(&|cell| cells.contains(cell)) - 1)
                .min(count_cells(&|cell| !cells.contains(cell)));
            let compute_distance = |layout: &CladeLayout| {
                let other_clades = internal_nodes.clone().map(|other| layout.get_clade_cells(other));
                other_clades
                    .map(|other| count_cells(&|cell| cells.contains(cell) != other.contains(cell)))
                    .fold(max_distance, u32::min)
            };
            let mean_distance = f64::from(clades.layouts.iter().map(compute_distance).sum::<u32>()) / 3.0;
            let expected = 1.0 - mean_distance / f64::from(max_distance);
            assert!((supports[node as usize] - expected).abs() < 1e-12, "seed {seed}, node {node}");
        }
    }
}

#[test]
fn isotonic_regression_of_random_values_matches_alternating_projections() {
    for seed in 0..50 {
        let generator = &mut create_generator(seed, 0);
        let tree = sample_tree(12, generator).to_cell_tree();
        let values: Vec<f64> =
            (0..tree.node_count()).map(|node| if node < 12 { 0.0 } else { generator.random() }).collect();
        let weights: Vec<f64> = (0..tree.node_count()).map(|_| generator.random_range(0.5..4.0)).collect();
        let actual =
            fit_isotonic_regression(&tree, &PostorderTraversal::new(&tree), &values, |node| weights[node]);

        // Hildreth's algorithm, with one Lagrange multiplier per branch.
        let mut expected = values.clone();
        let mut multipliers = vec![0.0f64; tree.node_count()];
        for _ in 0..2000 {
            for node in (12..tree.node_count()).filter(|&node| tree.parents[node] != NONE) {
                let parent = tree.parents[node] as usize;
                let step =
                    (expected[node] - expected[parent]) / (1.0 / weights[node] + 1.0 / weights[parent]);
                let step = step.max(-multipliers[node]);
                multipliers[node] += step;
                expected[node] -= step / weights[node];
                expected[parent] += step / weights[parent];
            }
        }
        assert!(
            actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() < 1e-6),
            "seed {seed}"
        );
    }
}
