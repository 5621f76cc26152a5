//! Operations that change the topology or the branch lengths of a [`CellTree`].

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::replace;

use super::NONE;
use super::cell_tree::CellTree;
use super::child_lists::ChildLists;

/// Roots `tree` with its last leaf as the outgroup. That leaf is removed, and its branch becomes the stem.
pub fn root_on_last_leaf(mut tree: CellTree) -> CellTree {
    let outgroup = tree.cell_count - 1;
    if outgroup == 1 {
        let mut single_leaf = CellTree::new(1);
        single_leaf.branch_lengths[0] = tree.branch_lengths[0] + tree.branch_lengths[1];
        return single_leaf;
    }
    // Reverse the branches on the path from the outgroup to the old root.
    let mut node = tree.parents[outgroup];
    let mut new_parent = NONE;
    let mut branch_length = tree.branch_lengths[outgroup];
    while node != NONE {
        let old_parent = replace(&mut tree.parents[node as usize], new_parent);
        branch_length = replace(&mut tree.branch_lengths[node as usize], branch_length);
        new_parent = node;
        node = old_parent;
    }
    tree.cell_count -= 1;
    tree.parents.remove(outgroup);
    tree.branch_lengths.remove(outgroup);
    tree.supports.remove(outgroup);
    for parent in &mut tree.parents {
        *parent -= u32::from(*parent != NONE);
    }
    tree
}

/// Sets negative branch lengths to 0.
pub fn clamp_negative_lengths(mut tree: CellTree) -> CellTree {
    for length in tree.branch_lengths.iter_mut().filter(|length| **length < 0.0) {
        *length = 0.0;
    }
    tree
}

/// Contracts the internal branches whose absolute length is at most `max_length`.
pub fn collapse_short_branches(mut tree: CellTree, max_length: f64) -> CellTree {
    let is_collapsed = |tree: &CellTree, node: usize| {
        node >= tree.cell_count && tree.parents[node] != NONE && tree.branch_lengths[node].abs() <= max_length
    };
    if !(tree.cell_count..tree.node_count()).any(|node| is_collapsed(&tree, node)) {
        return tree;
    }
    let mut retained_count = 0;
    let assign_index = |node: usize| {
        let is_retained = !is_collapsed(&tree, node);
        retained_count += u32::from(is_retained);
        if is_retained { retained_count - 1 } else { NONE }
    };
    let mut new_indices: Vec<u32> = (0..tree.node_count()).map(assign_index).collect();
    // Map each collapsed node to its nearest retained ancestor, with path compression.
    for node in tree.cell_count..tree.node_count() {
        let mut ancestor = node;
        while new_indices[ancestor] == NONE {
            ancestor = tree.parents[ancestor] as usize;
        }
        let mut descendant = node;
        while descendant != ancestor {
            new_indices[descendant] = new_indices[ancestor];
            descendant = tree.parents[descendant] as usize;
        }
    }
    for node in 0..tree.node_count() {
        if !is_collapsed(&tree, node) {
            let new_index = new_indices[node] as usize;
            tree.parents[new_index] = new_indices.get(tree.parents[node] as usize).copied().unwrap_or(NONE);
            tree.branch_lengths[new_index] = tree.branch_lengths[node];
            tree.supports[new_index] = tree.supports[node];
        }
    }
    tree.parents.truncate(retained_count as usize);
    tree.branch_lengths.truncate(retained_count as usize);
    tree.supports.truncate(retained_count as usize);
    tree
}

/// Resolves each polytomy with branches of length 0, so as to minimize the tree's height in divisions.
pub fn resolve_polytomies(mut tree: CellTree) -> CellTree {
    let child_lists = ChildLists::from_parents(&tree.parents);
    if (tree.cell_count..tree.node_count()).all(|node| child_lists.get(node).len() <= 2) {
        return tree;
    }
    let mut heights = vec![0u32; tree.node_count()];
    // A min-heap of subtrees by height. As in Huffman coding, the two lowest are joined first.
    let mut subtrees = BinaryHeap::new();
    for node in child_lists.compute_preorder(tree.find_root()).into_iter().rev() {
        let children = child_lists.get(node as usize);
        subtrees.extend(children.iter().map(|&child| Reverse((heights[child as usize], child))));
        while let Some(Reverse((first_height, first))) = subtrees.pop() {
            let Some(Reverse((second_height, second))) = subtrees.pop() else {
                heights[node as usize] = first_height;
                break;
            };
            heights[node as usize] = second_height + 1;
            if !subtrees.is_empty() {
                let parent = tree
                    .add_parent([first, second].map(|child| (child, tree.branch_lengths[child as usize])));
                tree.parents[parent as usize] = node;
                tree.branch_lengths[parent as usize] = 0.0;
                subtrees.push(Reverse((second_height + 1, parent)));
            }
        }
    }
    tree
}

/// Converts a tree whose leaves are groups of cells to a tree of the cells.
///
/// `group_indices[cell]` is the leaf of `tree` that holds `cell`. The cells of a group of two or more
/// become children of one node, with branch lengths of 0.
pub fn expand_groups(tree: CellTree, group_indices: &[u32]) -> CellTree {
    if group_indices.len() == tree.cell_count {
        return tree;
    }
    // The only cell of each singleton group, and then the new node of every other node of `tree`.
    const SEVERAL_CELLS: u32 = NONE - 1;
    let mut new_nodes = vec![NONE; tree.node_count()];
    for (cell, &group) in (0..).zip(group_indices) {
        let new_node = &mut new_nodes[group as usize];
        *new_node = if *new_node == NONE { cell } else { SEVERAL_CELLS };
    }
    let mut expanded = CellTree::new(group_indices.len());
    for new_node in new_nodes.iter_mut().filter(|new_node| **new_node >= SEVERAL_CELLS) {
        *new_node = expanded.add_parent([]);
    }
    for (cell, &group) in group_indices.iter().enumerate() {
        expanded.parents[cell] = new_nodes[group as usize];
        expanded.branch_lengths[cell] = 0.0;
    }
    for (node, &new_node) in new_nodes.iter().enumerate() {
        let new_node = new_node as usize;
        expanded.parents[new_node] = new_nodes.get(tree.parents[node] as usize).copied().unwrap_or(NONE);
        expanded.branch_lengths[new_node] = tree.branch_lengths[node];
        expanded.supports[new_node] = tree.supports[node];
    }
    expanded
}
