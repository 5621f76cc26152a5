//! The clades of a sample of trees, identified by their hashes.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::tree::{BinaryTree, hash_cell};

/// Clades with a lower frequency are omitted from the ASDSF, because they say little about convergence.
const MIN_ASDSF_FREQUENCY: f64 = 0.1;

/// The cells and the hash of each clade of one tree.
pub struct CladeLayout {
    /// The cells in postorder, in which each clade is contiguous.
    ordered_cells: Vec<u32>,
    /// For each node, the range of its clade in `ordered_cells`.
    clade_ranges: Vec<Range<u32>>,
    /// The hash of each node's clade.
    pub clade_hashes: Vec<u64>,
}

impl CladeLayout {
    /// Indexes the clades of `tree` in linear time.
    pub fn new(tree: &BinaryTree) -> Self {
        let mut ordered_cells = Vec::with_capacity(tree.cell_count());
        let mut clade_ranges = vec![0..0; tree.node_count()];
        let mut clade_hashes = vec![0; tree.node_count()];
        for node in tree.compute_preorder().into_iter().rev() {
            let start = if tree.is_leaf(node) {
                clade_hashes[node as usize] = hash_cell(node);
                ordered_cells.push(node);
                ordered_cells.len() as u32 - 1
            } else {
                let [left, right] = tree.children[node as usize].map(|child| child as usize);
                clade_hashes[node as usize] = clade_hashes[left] ^ clade_hashes[right];
                clade_ranges[left].start.min(clade_ranges[right].start)
            };
            clade_ranges[node as usize] = start..ordered_cells.len() as u32;
        }
        Self { ordered_cells, clade_ranges, clade_hashes }
    }

    /// The cells that descend from `node`.
    pub fn get_clade_cells(&self, node: u32) -> &[u32] {
        let range = &self.clade_ranges[node as usize];
        &self.ordered_cells[range.start as usize..range.end as usize]
    }

    /// Finds the most recent common ancestor of two nodes of `tree`, in time linear in their distance.
    pub(super) fn find_mrca(&self, tree: &BinaryTree, first: u32, second: u32) -> u32 {
        let range = &self.clade_ranges[second as usize];
        let contains_second = |&node: &u32| {
            let ancestor_range = &self.clade_ranges[node as usize];
            ancestor_range.start <= range.start && range.end <= ancestor_range.end
        };
        tree.iter_path_to_root(first).find(contains_second).unwrap_or(tree.root)
    }
}

/// A node of one tree of the sample.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SampledNode {
    pub tree_index: u32,
    pub node: u32,
}

#[derive(Clone, Copy)]
struct CladeStatistics {
    /// Number of trees that have the clade.
    tree_count: u32,
    first_occurrence: SampledNode,
}

/// The frequency of every clade in a sample of trees.
pub struct CladeFrequencies<'a> {
    /// The sample. All trees have the same cells.
    pub trees: &'a [BinaryTree],
    /// One layout per tree.
    pub layouts: Vec<CladeLayout>,
    statistics: FxHashMap<u64, CladeStatistics>,
}

impl<'a> CladeFrequencies<'a> {
    /// Counts the clades of `trees`, which must not be empty.
    pub fn new(trees: &'a [BinaryTree]) -> Self {
        let layouts: Vec<CladeLayout> = trees.par_iter().map(CladeLayout::new).collect();
        let mut statistics = FxHashMap::default();
        for ((tree, layout), tree_index) in trees.iter().zip(&layouts).zip(0..) {
            for (&clade_hash, node) in layout.clade_hashes.iter().zip(0..).skip(tree.cell_count()) {
                let clade = statistics.entry(clade_hash).or_insert(CladeStatistics {
                    tree_count: 0,
                    first_occurrence: SampledNode { tree_index, node },
                });
                clade.tree_count += 1;
            }
        }
        Self { trees, layouts, statistics }
    }

    /// Number of cells of each tree.
    pub fn cell_count(&self) -> usize {
        self.trees[0].cell_count()
    }

    /// The fraction of the trees that have the clade as an internal node.
    pub fn get_probability(&self, clade_hash: u64) -> f64 {
        self.statistics
            .get(&clade_hash)
            .map_or(0.0, |clade| f64::from(clade.tree_count) / self.trees.len() as f64)
    }

    /// Iterates over the cells of each clade of at least `min_probability`, in descending order of
    /// probability.
    pub fn iter_by_probability(&self, min_probability: f64) -> impl Iterator<Item = &[u32]> {
        let min_tree_count = min_probability * self.trees.len() as f64;
        let mut clades: Vec<&CladeStatistics> =
            self.statistics.values().filter(|clade| f64::from(clade.tree_count) >= min_tree_count).collect();
        clades.sort_unstable_by_key(|clade| (Reverse(clade.tree_count), clade.first_occurrence));
        clades.into_iter().map(|clade| {
            let SampledNode { tree_index, node } = clade.first_occurrence;
            self.layouts[tree_index as usize].get_clade_cells(node)
        })
    }

    /// Computes the average standard deviation of split frequencies (ASDSF) between MCMC chains.
    ///
    /// The sample must be the concatenation of `chain_count` chains of equal length.
    pub fn compute_asdsf(&self, chain_count: usize) -> f64 {
        let cell_count = self.cell_count();
        let chain_length = self.trees.len() / chain_count;
        let mut counts_by_clade: FxHashMap<u64, Vec<u32>> = FxHashMap::default();
        for (tree_index, (tree, layout)) in self.trees.iter().zip(&self.layouts).enumerate() {
            let root_hash = layout.clade_hashes[tree.root as usize];
            for &clade_hash in &layout.clade_hashes[cell_count..] {
                if clade_hash != root_hash && self.get_probability(clade_hash) >= MIN_ASDSF_FREQUENCY {
                    let chain_counts =
                        counts_by_clade.entry(clade_hash).or_insert_with(|| vec![0; chain_count]);
                    chain_counts[tree_index / chain_length] += 1;
                }
            }
        }
        let compute_standard_deviation = |counts: &Vec<u32>| {
            let mean = f64::from(counts.iter().sum::<u32>()) / chain_count as f64;
            let sum_of_squares: f64 = counts.iter().map(|&count| (f64::from(count) - mean).powi(2)).sum();
            (sum_of_squares / (chain_count - 1) as f64).sqrt() / chain_length as f64
        };
        // The iteration order of a hash map depends on the processor; sorting makes the sum reproducible.
        let mut deviations: Vec<f64> = counts_by_clade.values().map(compute_standard_deviation).collect();
        deviations.sort_unstable_by(f64::total_cmp);
        deviations.iter().sum::<f64>() / deviations.len().max(1) as f64
    }
}
