//! Checks tree queries and edits against their definitions, on trees with polytomies and unary nodes.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::testing::{
    compute_clade_masks, create_seeded_config, generate_random_tree, list_path_to_root, name_by_cell_index,
};
use super::{
    CellTree, ChildLists, compute_clade_hashes, compute_min_generations, expand_groups, fit_to_generations,
    hash_clade, newick,
};

fn append_postorder(child_lists: &ChildLists, node: u32, postorder: &mut Vec<u32>) {
    for &child in child_lists.get(node as usize) {
        append_postorder(child_lists, child, postorder);
    }
    postorder.push(node);
}

/// Computes the height that `tree` has if each polytomy is resolved into a caterpillar.
fn compute_resolved_height(tree: &CellTree) -> u32 {
    let child_lists = ChildLists::from_parents(&tree.parents);
    let mut heights = vec![0; tree.node_count()];
    for node in tree.cell_count..tree.node_count() {
        let child_heights = child_lists.get(node).iter().map(|&child| heights[child as usize]);
        heights[node] = child_heights.reduce(|left: u32, right| left.max(right) + 1).unwrap();
    }
    heights[tree.find_root() as usize]
}

proptest! {
    #![proptest_config(create_seeded_config(200))]

    #[test]
    fn find_mrca_matches_path_intersection(cell_count in 1..400usize, seed: u64, pairs: [[usize; 2]; 30]) {
        let tree = name_by_cell_index(&generate_random_tree(cell_count, seed, 0));
        for pair in pairs {
            let nodes = pair.map(|node| node % tree.node_count());
            let [first_path, second_path] = nodes.map(|node| list_path_to_root(tree.parents(), node));
            let expected = first_path.into_iter().find(|node| second_path.contains(node)).unwrap();
            prop_assert_eq!(tree.find_mrca(nodes[0], nodes[1]), expected);
        }
    }

    #[test]
    fn compute_postorder_matches_recursive_traversal(cell_count in 1..60usize, seed: u64) {
        let tree = name_by_cell_index(&generate_random_tree(cell_count, seed, 0));
        let mut expected = Vec::new();
        append_postorder(&ChildLists::from_parents(tree.parents()), 0, &mut expected);
        prop_assert_eq!(tree.compute_postorder(), expected);
    }

    #[test]
    fn compute_clade_hashes_matches_hash_of_cells(cell_count in 1..60usize, seed: u64) {
        let tree = generate_random_tree(cell_count, seed, 0);
        let hash_mask = |mask: u64| hash_clade((0..u64::BITS).filter(|cell| mask >> cell & 1 == 1));
        let expected: Vec<u64> = compute_clade_masks(&tree).into_iter().map(hash_mask).collect();
        prop_assert_eq!(compute_clade_hashes(&tree), expected);
    }
}

proptest! {
    #![proptest_config(create_seeded_config(2000))]

    #[test]
    fn fit_to_generations_returns_synchronous_tree(cell_count in 1..40usize, extra_count in 0..3u32, seed: u64) {
        let generation_count = compute_min_generations(cell_count) + extra_count;
        let fitted = fit_to_generations(&generate_random_tree(cell_count, seed, 0), generation_count).unwrap();
        let child_lists = ChildLists::from_parents(&fitted.parents);
        for cell in 0..cell_count {
            prop_assert_eq!(list_path_to_root(&fitted.parents, cell).len(), generation_count as usize + 1);
        }
        for node in cell_count..fitted.node_count() {
            prop_assert!((1..=2).contains(&child_lists.get(node).len()));
        }
    }

    #[test]
    fn fit_to_generations_with_enough_generations_keeps_clades(
        cell_count in 1..40usize,
        extra_count in 0..3u32,
        seed: u64,
    ) {
        let tree = generate_random_tree(cell_count, seed, 0);
        let fitted = fit_to_generations(&tree, compute_resolved_height(&tree) + extra_count).unwrap();
        let [clades, fitted_clades] = [tree, fitted].map(|tree| BTreeSet::from_iter(compute_clade_masks(&tree)));
        prop_assert!(clades.is_subset(&fitted_clades));
    }
}

#[test]
fn fit_to_generations_rejects_too_few_generations() {
    assert!(fit_to_generations(&generate_random_tree(9, 0, 0), 3).is_err());
}

#[test]
fn expand_groups_attaches_group_members_with_zero_length() {
    let mut group_tree = CellTree::new(2);
    group_tree.add_parent([(0, 1.0), (1, 2.0)]);
    let mut text = String::new();
    newick::write_tree(&name_by_cell_index(&expand_groups(group_tree, &[0, 1, 0])), None, &mut text);
    assert_eq!(text, "(1:2,(0:0,2:0):1);");
}
