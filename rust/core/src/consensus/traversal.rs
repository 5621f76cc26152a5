//! Postorder traversal of a summary tree.

use std::cmp::Reverse;
use std::ops::{Add, Range};

use crate::tree::{CellTree, ChildLists};

pub(super) struct PostorderTraversal {
    pub children: ChildLists,
    /// All nodes, each before its parent.
    pub nodes: Vec<usize>,
}

/// An order of the cells in which each clade is contiguous, and starts with its largest child.
pub(super) struct CellOrder {
    pub cells: Vec<u32>,
    /// For each node, the range of its clade in `cells`.
    pub ranges: Vec<Range<usize>>,
}

impl PostorderTraversal {
    pub fn new(tree: &CellTree) -> Self {
        let children = ChildLists::from_parents(&tree.parents);
        let nodes =
            children.compute_preorder(tree.find_root()).into_iter().rev().map(|node| node as usize).collect();
        Self { children, nodes }
    }

    /// Sums `get_cell_value` over the cells of each node of `tree`.
    pub fn sum_over_clades<T: Copy + Default + Add<Output = T>>(
        &self,
        tree: &CellTree,
        get_cell_value: impl Fn(u32) -> T,
    ) -> Vec<T> {
        let mut sums: Vec<T> = (0..tree.cell_count as u32).map(get_cell_value).collect();
        sums.resize(tree.node_count(), T::default());
        for &node in &self.nodes[..self.nodes.len() - 1] {
            let parent = tree.parents[node] as usize;
            sums[parent] = sums[parent] + sums[node];
        }
        sums
    }

    pub fn order_cells(&self, tree: &CellTree) -> CellOrder {
        let sizes = self.sum_over_clades(tree, |_| 1usize);
        let mut order = CellOrder {
            cells: vec![0; tree.cell_count],
            ranges: vec![0..tree.cell_count; tree.node_count()],
        };
        for &node in self.nodes.iter().rev() {
            let mut start = order.ranges[node].start;
            if node < tree.cell_count {
                order.cells[start] = node as u32;
            }
            let mut children = self.children.get(node).to_vec();
            children.sort_by_key(|&child| Reverse(sizes[child as usize]));
            for child in children.into_iter().map(|child| child as usize) {
                order.ranges[child] = start..start + sizes[child];
                start += sizes[child];
            }
        }
        order
    }
}
