//! Exhaustive enumeration of the rooted topologies of a few cells.
//!
//! Topologies share their subtrees, so the 315 balanced trees of 8 cells have only 553 distinct internal
//! nodes.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::SCORE_TOLERANCE;
use crate::tree::CellTree;

/// Maximum number of generations for which synchronous topologies are enumerated.
pub const MAX_ENUMERATED_GENERATIONS: u32 = 3;
/// Maximum number of cells for which asynchronous topologies are enumerated; 6 cells have 945.
const MAX_ASYNCHRONOUS_CELLS: usize = 6;

/// A subtree of one or more enumerated topologies.
#[derive(Debug, Clone, Copy)]
pub struct EnumeratedSubtree {
    /// Indices of the two child subtrees. Undefined for a leaf.
    pub children: [usize; 2],
    /// Bit `i` is set if the subtree contains cell `i`.
    pub cell_mask: usize,
    /// Number of generations above the leaves; 0 in an asynchronous enumeration.
    pub height: u32,
    /// Proportional to the number of complete binary trees that can be pruned to this subtree.
    pub weight: f64,
}

/// All rooted topologies of a given number of cells, as a directed acyclic graph of shared subtrees.
///
/// Subtrees `0..cell_count` are the cells. The next is the *empty leaf*, which represents a lineage with no
/// sampled cell. Every other subtree follows its children. A topology is identified by the index of its root.
#[derive(Debug)]
pub struct TopologyEnumeration {
    cell_count: usize,
    is_synchronous: bool,
    subtrees: Vec<EnumeratedSubtree>,
    roots: Vec<usize>,
}

/// Indices of the subtrees enumerated so far, by cell mask and height.
type SubtreeCache = FxHashMap<(usize, Option<u32>), Vec<usize>>;

impl TopologyEnumeration {
    /// Gets the synchronous topologies of `generation_count` generations, or all binary topologies if it is
    /// `None`.
    ///
    /// Returns `None` if there are too many topologies, or if `cell_count` exceeds `2^generation_count`.
    pub fn get(cell_count: usize, generation_count: Option<u32>) -> Option<&'static Self> {
        const MAX_CELLS: usize = 1 << MAX_ENUMERATED_GENERATIONS;
        /// Asynchronous, and then each generation count from 0.
        const VARIANT_COUNT: usize = MAX_ENUMERATED_GENERATIONS as usize + 2;
        static CACHE: [[OnceLock<TopologyEnumeration>; VARIANT_COUNT]; MAX_CELLS + 1] =
            [const { [const { OnceLock::new() }; _] }; _];
        let variant_index = match generation_count {
            None if cell_count <= MAX_ASYNCHRONOUS_CELLS => 0,
            Some(count @ ..=MAX_ENUMERATED_GENERATIONS) if cell_count <= 1 << count => count as usize + 1,
            _ => return None,
        };
        Some(CACHE[cell_count][variant_index].get_or_init(|| Self::new(cell_count, generation_count)))
    }

    pub(super) fn new(cell_count: usize, generation_count: Option<u32>) -> Self {
        let create_leaf =
            |cell_mask| EnumeratedSubtree { children: [0; 2], cell_mask, height: 0, weight: 1.0 };
        let subtrees = (0..cell_count).map(|cell| 1 << cell).chain([0]).map(create_leaf).collect();
        let is_synchronous = generation_count.is_some();
        let mut enumeration = Self { cell_count, is_synchronous, subtrees, roots: Vec::new() };
        enumeration.roots = enumeration.enumerate_subtrees(
            (1 << cell_count) - 1,
            generation_count,
            &mut SubtreeCache::default(),
        );
        enumeration
    }

    /// Adds every subtree of the given cells and height, and returns their indices.
    fn enumerate_subtrees(
        &mut self,
        cell_mask: usize,
        height: Option<u32>,
        cache: &mut SubtreeCache,
    ) -> Vec<usize> {
        let exceeds_capacity =
            |mask: usize, height: Option<u32>| height.is_some_and(|height| mask.count_ones() > 1 << height);
        match (cell_mask.count_ones(), height) {
            (0, _) => return vec![self.empty_leaf_index()],
            (1, None | Some(0)) => return vec![cell_mask.ilog2() as usize],
            _ if let Some(indices) = cache.get(&(cell_mask, height)) => return indices.clone(),
            _ => {}
        }
        let child_height = height.map(|height| height - 1);
        let mut indices = Vec::new();
        // Only a synchronous tree can have a child with no cells.
        for right_mask in usize::from(height.is_none())..cell_mask {
            let left_mask = cell_mask ^ right_mask;
            let is_ordered_partition = right_mask & cell_mask == right_mask && right_mask < left_mask;
            if !is_ordered_partition
                || exceeds_capacity(left_mask, child_height)
                || exceeds_capacity(right_mask, child_height)
            {
                continue;
            }
            let symmetry_factor = if right_mask == 0 { 2.0 } else { 1.0 };
            let right_indices = self.enumerate_subtrees(right_mask, child_height, cache);
            for left in self.enumerate_subtrees(left_mask, child_height, cache) {
                for &right in &right_indices {
                    indices.push(self.subtrees.len());
                    self.subtrees.push(EnumeratedSubtree {
                        children: [left, right],
                        cell_mask,
                        height: height.unwrap_or(0),
                        weight: self.subtrees[left].weight * self.subtrees[right].weight * symmetry_factor,
                    });
                }
            }
        }
        cache.insert((cell_mask, height), indices.clone());
        indices
    }

    /// Whether all cells of each topology are at the same depth.
    pub fn is_synchronous(&self) -> bool {
        self.is_synchronous
    }

    /// All subtrees, including the leaves.
    pub fn subtrees(&self) -> &[EnumeratedSubtree] {
        &self.subtrees
    }

    /// Index of the subtree that has no cells.
    pub fn empty_leaf_index(&self) -> usize {
        self.cell_count
    }

    /// Iterates over the subtrees that have children, with their indices. Children precede their parents.
    pub fn iter_internal_subtrees(&self) -> impl Iterator<Item = (usize, &EnumeratedSubtree)> {
        self.subtrees.iter().enumerate().skip(self.empty_leaf_index() + 1)
    }

    /// Finds the root indices of the topologies whose score is within [`SCORE_TOLERANCE`] of the minimum.
    pub fn find_optimal_roots(&self, compute_score: impl Fn(usize) -> f64) -> Vec<usize> {
        let scores: Vec<f64> = self.roots.iter().map(|&root| compute_score(root)).collect();
        let min_score = scores.iter().copied().fold(f64::INFINITY, f64::min);
        let scored_roots = self.roots.iter().zip(scores);
        scored_roots
            .filter(|(_, score)| *score <= min_score + SCORE_TOLERANCE)
            .map(|(&root, _)| root)
            .collect()
    }

    /// Builds the topology whose root is the subtree `root_index`, with unit branch lengths.
    pub fn build_tree(&self, root_index: usize) -> CellTree {
        let mut tree = CellTree::new(self.cell_count);
        self.add_subtree(root_index, &mut tree);
        tree
    }

    /// Returns the subtree's node in `tree`, or `None` for the empty leaf.
    fn add_subtree(&self, index: usize, tree: &mut CellTree) -> Option<u32> {
        if index <= self.empty_leaf_index() {
            return (index < self.cell_count).then_some(index as u32);
        }
        let children = self.subtrees[index].children.map(|child| self.add_subtree(child, tree));
        Some(tree.add_parent(children.into_iter().flatten().map(|child| (child, 1.0))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_topologies(cell_count: usize, generation_count: Option<u32>) -> Option<usize> {
        Some(TopologyEnumeration::get(cell_count, generation_count)?.find_optimal_roots(|_| 0.0).len())
    }

    #[test]
    fn asynchronous_topology_counts_are_double_factorials() {
        let counts: Vec<usize> = (1..10).map_while(|cell_count| count_topologies(cell_count, None)).collect();
        assert_eq!(counts, [1, 1, 3, 15, 105, 945]);
    }

    #[test]
    fn synchronous_topology_counts_match_known_values() {
        for (cell_count, generation_count, expected) in [(8, 3, 315), (4, 2, 3), (2, 3, 3), (1, 0, 1)] {
            assert_eq!(count_topologies(cell_count, Some(generation_count)), Some(expected));
        }
        assert_eq!(count_topologies(5, Some(2)), None);
        assert_eq!(TopologyEnumeration::new(8, Some(3)).iter_internal_subtrees().count(), 553);
    }
}
