//! The ages of the nodes of a summary tree, with credible intervals.
//!
//! A clade may be in few sampled trees or none, but every pair of cells has a most recent common ancestor
//! (MRCA) in all of them. A node is therefore dated by the MRCAs of the pairs of cells that it separates.

use std::collections::BinaryHeap;

use rand::RngExt;
use rayon::prelude::*;

use super::clades::CladeFrequencies;
use super::traversal::{CellOrder, PostorderTraversal};
use crate::random::create_generator;
use crate::tree::CellTree;
use crate::{ColonyProgress, Result};

/// Each sampled tree contributes equally many pairs to a node, and all contribute at least this many.
const MIN_PAIRS_PER_NODE: usize = 256;
/// The probability in each tail of a credible interval.
const TAIL_PROBABILITY: f64 = 0.025;

/// The median age of a node in grid steps, and its 95% credible interval.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct NodeAge {
    pub estimate: f64,
    pub lower: f64,
    pub upper: f64,
}

/// Estimates the age of each node of `tree`, so that no node is older than its parent.
pub(super) fn estimate_node_ages(
    tree: &CellTree,
    clades: &CladeFrequencies,
    progress: &ColonyProgress,
) -> Result<Vec<NodeAge>> {
    let traversal = PostorderTraversal::new(tree);
    let order = traversal.order_cells(tree);
    let estimate_age = |node: usize| {
        progress.check_cancelled()?;
        let children = traversal.children.get(node);
        Ok(if children.len() < 2 {
            NodeAge::default()
        } else {
            summarize_heights(sample_mrca_heights(node, children, &order, clades))
        })
    };
    let mut ages: Vec<NodeAge> =
        (0..tree.node_count()).into_par_iter().map(estimate_age).collect::<Result<_>>()?;

    let sizes = traversal.sum_over_clades(tree, |_| 1.0);
    let count_separated_pairs = |node: usize| -> f64 {
        let child_sizes = traversal.children.get(node).iter().map(|&child| sizes[child as usize]);
        child_sizes.map(|size| size * (sizes[node] - size) / 2.0).sum()
    };
    let estimates: Vec<f64> = ages.iter().map(|age| age.estimate).collect();
    let fitted_ages = fit_isotonic_regression(tree, &traversal, &estimates, count_separated_pairs);
    for (age, estimate) in ages.iter_mut().zip(fitted_ages) {
        *age = NodeAge { estimate, lower: age.lower.min(estimate), upper: age.upper.max(estimate) };
    }
    Ok(ages)
}

/// Samples pairs of cells from different `children` of `node`, and returns the heights of their MRCAs.
fn sample_mrca_heights(
    node: usize,
    children: &[u32],
    order: &CellOrder,
    clades: &CladeFrequencies,
) -> Vec<u8> {
    let range = &order.ranges[node];
    let mut child_ranges: Vec<_> = children.iter().map(|&child| &order.ranges[child as usize]).collect();
    child_ranges.sort_unstable_by_key(|child_range| child_range.start);
    let mut generator = create_generator(0, node as u64);
    let mut sample_index = |count: usize| generator.random_range(0..count as u32) as usize;
    let sample_height = |pair_index: usize| {
        let first = range.start + sample_index(range.len());
        let first_child = child_ranges[child_ranges.partition_point(|child_range| child_range.end <= first)];
        let offset = first_child.end - range.start + sample_index(range.len() - first_child.len());
        let second = range.start + offset % range.len();
        let tree_index = pair_index % clades.trees.len();
        let mrca = clades.layouts[tree_index].find_mrca(
            &clades.trees[tree_index],
            order.cells[first],
            order.cells[second],
        );
        clades.trees[tree_index].heights[mrca as usize]
    };
    (0..MIN_PAIRS_PER_NODE.next_multiple_of(clades.trees.len())).map(sample_height).collect()
}

fn summarize_heights(mut heights: Vec<u8>) -> NodeAge {
    heights.sort_unstable();
    // A height stands for the interval of one grid step around it.
    let compute_quantile = |probability: f64| {
        let rank = probability * heights.len() as f64;
        let height = heights[rank as usize];
        let start = heights.partition_point(|&other| other < height);
        let end = heights.partition_point(|&other| other <= height);
        f64::from(height) - 0.5 + (rank - start as f64) / (end - start) as f64
    };
    NodeAge {
        estimate: compute_quantile(0.5),
        lower: compute_quantile(TAIL_PROBABILITY),
        upper: compute_quantile(1.0 - TAIL_PROBABILITY),
    }
}

/// Finds the weighted least-squares fit to the nonnegative `values` in which no node exceeds its parent, by
/// pooling adjacent violators. Leaves keep their values, and `get_weight` is positive for the other nodes.
pub(super) fn fit_isotonic_regression(
    tree: &CellTree,
    traversal: &PostorderTraversal,
    values: &[f64],
    get_weight: impl Fn(usize) -> f64,
) -> Vec<f64> {
    // A block is a connected set of pooled nodes, and is indexed by its highest node.
    let mut means = values.to_vec();
    let mut weights = vec![0.0; tree.node_count()];
    let mut is_pooled_with_parent = vec![false; tree.node_count()];
    // For each block, a max-heap of the blocks directly below it. Nonnegative floats sort like their bits.
    let mut child_blocks = vec![BinaryHeap::<(u64, usize)>::new(); tree.node_count()];
    for &node in traversal.nodes.iter().filter(|&&node| node >= tree.cell_count) {
        weights[node] = get_weight(node);
        let mut heap = std::mem::take(&mut child_blocks[node]);
        while let Some(&(_, block)) = heap.peek()
            && means[block] > means[node]
        {
            heap.pop();
            weights[node] += weights[block];
            means[node] += (means[block] - means[node]) * weights[block] / weights[node];
            is_pooled_with_parent[block] = true;
            heap.append(&mut child_blocks[block]);
        }
        child_blocks[node] = heap;
        if let Some(siblings) = child_blocks.get_mut(tree.parents[node] as usize) {
            siblings.push((means[node].to_bits(), node));
        }
    }
    for &node in traversal.nodes.iter().rev().filter(|&&node| is_pooled_with_parent[node]) {
        means[node] = means[tree.parents[node] as usize];
    }
    means
}
