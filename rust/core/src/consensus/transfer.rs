//! Transfer support (Lemoine et al. 2018, doi:10.1038/s41586-018-0043-0), for rooted trees.
//!
//! The transfer distance from a clade to a tree is the smallest number of cells that must be added or removed
//! to turn it into a clade of that tree. Single cells and the root bound it from above.

use rayon::prelude::*;

use super::clades::CladeFrequencies;
use super::traversal::{CellOrder, PostorderTraversal};
use crate::tree::{BinaryTree, CellTree};
use crate::{ColonyProgress, Result};

/// Computes 1 minus the mean transfer distance over its upper bound, for each node of `tree`. It is NaN for
/// the leaves and the root.
pub(super) fn compute_transfer_supports(
    tree: &CellTree,
    clades: &CladeFrequencies,
    progress: &ColonyProgress,
) -> Result<Vec<f64>> {
    let paths = HeavyPaths::new(tree);
    let create_sums = || vec![0u64; tree.node_count()];
    // The sums are integers, so they do not depend on the thread count.
    let distance_sums = clades
        .trees
        .par_iter()
        .try_fold(create_sums, |mut sums, sampled_tree| {
            progress.check_cancelled()?;
            paths.add_distances(sampled_tree, &mut sums);
            Ok(sums)
        })
        .try_reduce(create_sums, |left, right| Ok(left.iter().zip(right).map(|(a, b)| a + b).collect()))?;
    let mut supports = vec![f64::NAN; tree.node_count()];
    for &node in paths.paths.iter().flatten() {
        let max_sum = paths.compute_max_distance(node) as f64 * clades.trees.len() as f64;
        supports[node] = 1.0 - distance_sums[node] as f64 / max_sum;
    }
    Ok(supports)
}

/// The heavy path decomposition of a summary tree. Along one path each clade extends the previous one, so
/// each cell is visited once per path above it, which is at most log2(cell count) times.
struct HeavyPaths {
    order: CellOrder,
    /// The internal nodes of each path in ascending order of size, without the root.
    paths: Vec<Vec<usize>>,
    clade_sizes: Vec<i32>,
    cell_count: i32,
}

impl HeavyPaths {
    fn new(tree: &CellTree) -> Self {
        let traversal = PostorderTraversal::new(tree);
        let order = traversal.order_cells(tree);
        let mut paths = vec![Vec::new(); tree.cell_count];
        let is_proper_clade =
            |&&node: &&usize| node >= tree.cell_count && order.ranges[node].len() < tree.cell_count;
        for &node in traversal.nodes.iter().filter(is_proper_clade) {
            paths[order.ranges[node].start].push(node);
        }
        paths.retain(|path| !path.is_empty());
        let clade_sizes = traversal.sum_over_clades(tree, |_| 1);
        let cell_count = clade_sizes[tree.find_root() as usize];
        Self { order, paths, clade_sizes, cell_count }
    }

    /// The distance from the clade of `node` to one of its cells, or to the root if that is smaller.
    fn compute_max_distance(&self, node: usize) -> i32 {
        (self.clade_sizes[node] - 1).min(self.cell_count - self.clade_sizes[node])
    }

    /// Adds to `sums` the transfer distance from each clade to `tree`.
    fn add_distances(&self, tree: &BinaryTree, sums: &mut [u64]) {
        let mut sizes: Vec<i32> = vec![1; tree.cell_count()];
        sizes.resize(tree.node_count(), 0);
        for node in tree.compute_preorder().into_iter().rev().filter(|&node| node != tree.root) {
            sizes[tree.parents[node as usize] as usize] += sizes[node as usize];
        }
        // For each node of `tree`, the number of cells that it shares with the current clade.
        let mut overlaps = vec![0; tree.node_count()];
        let mut overlapping_nodes = Vec::new();
        for path in &self.paths {
            // A clade of twice the size is farther away than a single cell.
            let max_size = 2 * self.clade_sizes[path[path.len() - 1]];
            // The distance to a node is the size of the clade plus this term, which only decreases.
            let mut min_term = 0;
            let mut start = self.order.ranges[path[0]].start;
            for &node in path {
                for &cell in &self.order.cells[start..self.order.ranges[node].end] {
                    let ancestors = tree.iter_path_to_root(cell).skip(1).map(|ancestor| ancestor as usize);
                    for ancestor in ancestors.take_while(|&ancestor| sizes[ancestor] < max_size) {
                        if overlaps[ancestor] == 0 {
                            overlapping_nodes.push(ancestor);
                        }
                        overlaps[ancestor] += 1;
                        min_term = min_term.min(sizes[ancestor] - 2 * overlaps[ancestor]);
                    }
                }
                start = self.order.ranges[node].end;
                sums[node] += (self.clade_sizes[node] + min_term).min(self.compute_max_distance(node)) as u64;
            }
            overlapping_nodes.drain(..).for_each(|node| overlaps[node] = 0);
        }
    }
}
