//! Checks each distance against its definition, on trees with polytomies and unary nodes.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::{TreePair, compute_robinson_foulds_matrix};
use crate::ProgressMonitor;
use crate::tree::CellTree;
use crate::tree::testing::{
    compute_clade_masks, create_seeded_config, generate_random_tree, list_path_to_root, name_by_cell_index,
};

fn generate_tree_pair(leaf_count: usize, seeds: [u64; 2]) -> ([CellTree; 2], TreePair) {
    let trees = seeds.map(|seed| generate_random_tree(leaf_count, seed, 0));
    let pair = TreePair::new(&name_by_cell_index(&trees[0]), &name_by_cell_index(&trees[1])).unwrap();
    (trees, pair)
}

/// Computes `steps[a][b]`, the number of branches from leaf `a` to its MRCA with leaf `b`.
fn count_steps_to_mrca(tree: &CellTree) -> Vec<Vec<usize>> {
    let paths: Vec<_> = (0..tree.cell_count).map(|leaf| list_path_to_root(&tree.parents, leaf)).collect();
    let count_steps =
        |path: &[u32], other: &[u32]| path.iter().position(|node| other.contains(node)).unwrap();
    paths.iter().map(|path| paths.iter().map(|other| count_steps(path, other)).collect()).collect()
}

fn classify_triplet(steps: &[Vec<usize>], [a, b, c]: [usize; 3]) -> [Ordering; 2] {
    [steps[a][b].cmp(&steps[a][c]), steps[b][a].cmp(&steps[b][c])]
}

fn list_leaf_pairs(leaf_count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..leaf_count).flat_map(|a| (0..a).map(move |b| (a, b)))
}

fn collect_nontrivial_clades(tree: &CellTree, is_rooted: bool) -> BTreeSet<u64> {
    let root_mask = (1 << tree.cell_count) - 1;
    let is_nontrivial =
        |mask: &u64| mask.count_ones() > 1 && (root_mask ^ mask).count_ones() > u32::from(!is_rooted);
    let canonicalize_mask = |mask: u64| if is_rooted { mask } else { mask.min(root_mask ^ mask) };
    compute_clade_masks(tree).into_iter().filter(is_nontrivial).map(canonicalize_mask).collect()
}

proptest! {
    #![proptest_config(create_seeded_config(500))]

    #[test]
    fn robinson_foulds_matches_symmetric_difference(leaf_count in 1..40usize, seeds: [u64; 2]) {
        let (trees, pair) = generate_tree_pair(leaf_count, seeds);
        for is_rooted in [true, false] {
            let [first, second] = trees.each_ref().map(|tree| collect_nontrivial_clades(tree, is_rooted));
            let distance = pair.compute_robinson_foulds(is_rooted);
            prop_assert_eq!(distance.unshared_count, first.symmetric_difference(&second).count());
            prop_assert_eq!(distance.total_count, first.len() + second.len());
        }
    }

    #[test]
    fn triplet_distance_matches_enumeration(leaf_count in 1..40usize, seeds: [u64; 2]) {
        let (trees, pair) = generate_tree_pair(leaf_count, seeds);
        let [first, second] = trees.each_ref().map(count_steps_to_mrca);
        let expected = list_leaf_pairs(leaf_count)
            .flat_map(|(a, b)| (0..b).map(move |c| [a, b, c]))
            .filter(|&triplet| classify_triplet(&first, triplet) != classify_triplet(&second, triplet))
            .count();
        prop_assert_eq!(pair.compute_triplet_distance(), expected as u128);
    }

    #[test]
    fn relationship_agreements_match_definition(leaf_count in 1..40usize, seeds: [u64; 2]) {
        let (trees, pair) = generate_tree_pair(leaf_count, seeds);
        let [first, second] = trees.each_ref().map(count_steps_to_mrca);
        let expected = list_leaf_pairs(leaf_count)
            .filter(|&(a, b)| first[a][b] == second[a][b] && first[b][a] == second[b][a])
            .count() as u64;
        prop_assert_eq!(pair.count_agreements_by_enumeration(), expected);
        prop_assert_eq!(pair.count_agreements_by_sweep(), expected);
    }

    #[test]
    fn from_shared_leaves_matches_select_leaves(leaf_counts in [1..20usize, 1..20], seeds: [u64; 2]) {
        let trees = [0, 1].map(|index| name_by_cell_index(&generate_random_tree(leaf_counts[index], seeds[index], 0)));
        let names: Vec<String> = (0..leaf_counts[0].min(leaf_counts[1])).map(|cell| cell.to_string()).collect();
        let subtrees = trees.each_ref().map(|tree| tree.select_leaves(names.iter().map(String::as_str)).unwrap());
        let actual = TreePair::from_shared_leaves(&trees[0], &trees[1]).unwrap();
        let expected = TreePair::new(&subtrees[0], &subtrees[1]).unwrap();
        prop_assert_eq!(actual.encodings, expected.encodings);
        prop_assert_eq!(actual.first_positions, expected.first_positions);
    }

    #[test]
    fn robinson_foulds_matrix_matches_pairwise_distances(
        leaf_count in 1..12usize,
        tree_count in 1..50u64,
        seed: u64,
        is_rooted: bool,
    ) {
        let generate_tree = |stream| Arc::new(name_by_cell_index(&generate_random_tree(leaf_count, seed, stream)));
        let trees: Vec<_> = (0..tree_count).map(generate_tree).collect();
        let mut expected = Vec::new();
        for first in &trees {
            for second in &trees {
                let distance = TreePair::new(first, second).unwrap().compute_robinson_foulds(is_rooted);
                expected.push(distance.unshared_count as i32);
            }
        }
        let actual = compute_robinson_foulds_matrix(&trees, is_rooted, &ProgressMonitor::default()).unwrap();
        prop_assert_eq!(actual, expected);
    }
}
