//! The synchronous tree of maximum expected relationship accuracy, among those that sampled clades can form.

use rustc_hash::FxHashMap;

use super::clades::{CladeFrequencies, CladeLayout, SampledNode};
use crate::tree::{BinaryTree, CellTree};
use crate::{ColonyProgress, Result};

/// Approximate limit on the operations that estimate gains. It determines the size of the [`TreeSubsample`].
const MAX_GAIN_OPERATIONS: usize = 1 << 28;
const MIN_SUBSAMPLE_SIZE: usize = 8;
const MAX_SUBSAMPLE_SIZE: usize = 128;

/// Identifies an ancestral cell by its generation and its descendants.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct AncestorKey {
    height: u8,
    clade_hash: u64,
}

#[derive(Clone, Copy)]
struct AncestorStatistics {
    /// Number of sampled trees that have the ancestor.
    tree_count: u32,
    /// The ancestor's own term in the expected number of correct relationships.
    gain: f64,
    /// The maximum total gain of a subtree that is rooted at the ancestor.
    max_subtree_gain: f64,
    /// An occurrence of the ancestor whose children attain `max_subtree_gain`.
    best_occurrence: SampledNode,
}

type AncestorTable = FxHashMap<AncestorKey, AncestorStatistics>;

/// Builds the summary tree by dynamic programming. Returns it, and its expected relationship accuracy in [0,
/// 1].
pub fn maximize_expected_accuracy(
    clades: &CladeFrequencies,
    generation_count: u8,
    progress: &ColonyProgress,
) -> Result<(CellTree, f64)> {
    let cell_count = clades.cell_count();
    let ancestors = score_ancestors(clades, generation_count, progress)?;
    let root_hash = clades.layouts[0].clade_hashes[clades.trees[0].root as usize];
    let founder = AncestorKey { height: generation_count, clade_hash: root_hash };
    let mut summary_tree = BinaryTree::new(cell_count);
    add_optimal_subtree(clades, &ancestors, founder, &mut summary_tree);
    let clade_hashes = CladeLayout::new(&summary_tree).clade_hashes;
    let get_support = |node: u32, height| {
        let ancestor = ancestors[&AncestorKey { height, clade_hash: clade_hashes[node as usize] }];
        f64::from(ancestor.tree_count) / clades.trees.len() as f64
    };
    let pair_count = cell_count * (cell_count - 1) / 2;
    let expected_accuracy = ancestors[&founder].max_subtree_gain / pair_count as f64;
    Ok((summary_tree.to_synchronous_tree(generation_count, get_support), expected_accuracy.clamp(0.0, 1.0)))
}

/// Computes the statistics of every ancestor in the sample, in ascending order of height.
fn score_ancestors(
    clades: &CladeFrequencies,
    generation_count: u8,
    progress: &ColonyProgress,
) -> Result<AncestorTable> {
    let mut subsample = TreeSubsample::new(clades, generation_count);
    let mut ancestors = AncestorTable::default();
    for height in 1..=generation_count {
        for ((tree, layout), tree_index) in clades.trees.iter().zip(&clades.layouts).zip(0..) {
            progress.check_cancelled()?;
            let get_key =
                |node: u32, height| AncestorKey { height, clade_hash: layout.clade_hashes[node as usize] };
            for node in iter_lineages(tree, height, generation_count) {
                let get_child_gain = |child: u32| {
                    ancestors.get(&get_key(child, height - 1)).map_or(0.0, |child| child.max_subtree_gain)
                };
                let descendant_gain = if tree.heights[node as usize] == height {
                    tree.children[node as usize].map(get_child_gain).iter().sum()
                } else {
                    get_child_gain(node)
                };
                let ancestor = ancestors.entry(get_key(node, height)).or_insert_with(|| AncestorStatistics {
                    tree_count: 0,
                    gain: subsample.estimate_gain(layout.get_clade_cells(node), height),
                    max_subtree_gain: f64::MIN,
                    best_occurrence: SampledNode::default(),
                });
                ancestor.tree_count += 1;
                if ancestor.gain + descendant_gain > ancestor.max_subtree_gain {
                    ancestor.max_subtree_gain = ancestor.gain + descendant_gain;
                    ancestor.best_occurrence = SampledNode { tree_index, node };
                }
            }
        }
    }
    Ok(ancestors)
}

/// Adds the best subtree of `key` to `summary_tree`, and returns its root. The recursion depth is
/// `key.height`.
fn add_optimal_subtree(
    clades: &CladeFrequencies,
    ancestors: &AncestorTable,
    key: AncestorKey,
    summary_tree: &mut BinaryTree,
) -> u32 {
    let SampledNode { tree_index, node } = ancestors[&key].best_occurrence;
    let tree = &clades.trees[tree_index as usize];
    let mut add_child = |child: u32| {
        if tree.is_leaf(child) {
            return child;
        }
        let clade_hash = clades.layouts[tree_index as usize].clade_hashes[child as usize];
        add_optimal_subtree(
            clades,
            ancestors,
            AncestorKey { height: key.height - 1, clade_hash },
            summary_tree,
        )
    };
    if tree.heights[node as usize] < key.height {
        return add_child(node);
    }
    let children = tree.children[node as usize].map(add_child);
    summary_tree.add_parent(children, key.height)
}

/// Iterates over the nodes whose branch contains `height`, including its lower end.
fn iter_lineages(tree: &BinaryTree, height: u8, generation_count: u8) -> impl Iterator<Item = u32> {
    (0..tree.node_count() as u32).filter(move |&node| {
        let (parent_height, node_height) = tree.get_branch_heights(node, generation_count + 1);
        (node_height..parent_height).contains(&height)
    })
}

/// An evenly spaced subsample of the trees, from which gains are estimated.
struct TreeSubsample {
    /// The lineage of each cell, indexed by tree, height and cell.
    lineages: Vec<Vec<Vec<u32>>>,
    /// Scratch counter per node. All 0 between calls.
    cell_counts: Vec<u32>,
}

impl TreeSubsample {
    fn new(clades: &CladeFrequencies, generation_count: u8) -> Self {
        let tree_count = clades.trees.len();
        let operations_per_tree = clades.cell_count() * usize::from(generation_count) * tree_count;
        let size = (MAX_GAIN_OPERATIONS / operations_per_tree).clamp(MIN_SUBSAMPLE_SIZE, MAX_SUBSAMPLE_SIZE);
        let tabulate_tree = |(tree, layout): (&BinaryTree, &CladeLayout)| {
            let tabulate_height = |height| {
                let mut lineages = vec![0; tree.cell_count()];
                for node in iter_lineages(tree, height, generation_count) {
                    layout.get_clade_cells(node).iter().for_each(|&cell| lineages[cell as usize] = node);
                }
                lineages
            };
            (0..=generation_count).map(tabulate_height).collect()
        };
        let trees = clades.trees.iter().zip(&clades.layouts).step_by(tree_count.div_ceil(size));
        Self {
            lineages: trees.map(tabulate_tree).collect(),
            cell_counts: vec![0; clades.trees[0].node_count()],
        }
    }

    /// Estimates the gain of an ancestor of `cells` at `height`.
    ///
    /// With P(h) the probability that a pair has a common ancestor at height h, the gain is the sum over
    /// pairs of 2 P(h) - P(h - 1) - P(h + 1). Over the ancestors of a pair, these terms telescope to the
    /// probability that its MRCA is at the same height as in the summary tree.
    fn estimate_gain(&mut self, cells: &[u32], height: u8) -> f64 {
        if cells.len() < 2 {
            return 0.0;
        }
        let mut weighted_pair_count = 0;
        for lineages_by_height in &self.lineages {
            for (coefficient, height) in [(-1, height - 1), (2, height), (-1, height + 1)] {
                let lineages = &lineages_by_height[usize::from(height).min(lineages_by_height.len() - 1)];
                for &cell in cells {
                    let cell_count = &mut self.cell_counts[lineages[cell as usize] as usize];
                    weighted_pair_count += coefficient * i64::from(*cell_count);
                    *cell_count += 1;
                }
                cells.iter().for_each(|&cell| self.cell_counts[lineages[cell as usize] as usize] = 0);
            }
        }
        weighted_pair_count as f64 / self.lineages.len() as f64
    }
}
