//! The disagreement between MCMC chains, at any size of tree.
//!
//! Split frequencies from a few dozen trees are mostly sampling noise, and say nothing of large clades, which
//! rarely recur exactly. So this compares the distance between trees of different chains with that between the
//! two halves of one chain. The excess is 0 in expectation once the chains have converged.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::clades::CladeLayout;
use super::triplet_sample::TripletSample;
use crate::tree::BinaryTree;

/// Clades are selected by their hash, so that about this many of each tree remain.
const MAX_COMPARED_CLADES: usize = 4096;

/// The excess of the distance between chains, as a fraction of the clades and of the rooted triplets.
#[derive(Debug, Clone, Copy)]
pub struct ExcessDistances {
    /// For the normalized Robinson-Foulds distance, which small clades dominate.
    pub clades: f64,
    /// For the triplet distance, which the first divisions dominate.
    pub triplets: f64,
}

/// The number of times that each clade or resolved triplet occurs in half of a chain.
#[derive(Default)]
struct FeatureCounts {
    counts: FxHashMap<u64, u32>,
    total_count: u32,
    tree_count: u32,
}

impl FeatureCounts {
    fn add_tree(&mut self, features: impl Iterator<Item = u64>) {
        self.tree_count += 1;
        for feature in features {
            *self.counts.entry(feature).or_default() += 1;
            self.total_count += 1;
        }
    }

    /// The mean fraction of the features of two trees, one from each half, that they share.
    fn compute_similarity(&self, other: &Self) -> f64 {
        let count_pairs = |(feature, &count): (_, &u32)| {
            u64::from(count) * u64::from(*other.counts.get(feature).unwrap_or(&0))
        };
        let pair_count: u64 = self.counts.iter().map(count_pairs).sum();
        let feature_count = f64::from(self.total_count) * f64::from(other.tree_count)
            + f64::from(other.total_count) * f64::from(self.tree_count);
        2.0 * pair_count as f64 / feature_count.max(1.0)
    }
}

/// Compares the `chain_count` chains of equal length whose concatenation is `trees`. The triplets consist of
/// `triplet_cells`.
pub fn compute_excess_distances(
    trees: &[BinaryTree],
    chain_count: usize,
    triplet_cells: &[u32],
) -> ExcessDistances {
    let cell_count = trees[0].cell_count();
    let triplets = TripletSample::new(triplet_cells);
    let hash_modulus = cell_count.div_ceil(MAX_COMPARED_CLADES) as u64;
    let count_features = |trees: &[BinaryTree]| {
        let mut counts: [FeatureCounts; 2] = Default::default();
        for tree in trees {
            let layout = CladeLayout::new(tree);
            let root_hash = layout.clade_hashes[tree.root as usize];
            let hashes = layout.clade_hashes[cell_count..].iter().copied();
            counts[0].add_tree(hashes.filter(|&hash| hash != root_hash && hash % hash_modulus == 0));
            let codes = triplets.resolve(tree, &layout).into_iter().zip(0..);
            counts[1]
                .add_tree(codes.map(|(code, index): (i8, u64)| index << u8::BITS | u64::from(code as u8)));
        }
        counts
    };
    let halves: Vec<_> = trees
        .par_chunks(trees.len() / chain_count)
        .map(|chain| [&chain[..chain.len().div_ceil(2)], &chain[chain.len() / 2..]].map(count_features))
        .collect();
    let compute_excess = |kind: usize| {
        let compare =
            |first: usize, second: usize| halves[first][0][kind].compute_similarity(&halves[second][1][kind]);
        let differences =
            (0..chain_count).map(|chain| compare(chain, chain) - compare(chain, (chain + 1) % chain_count));
        (differences.sum::<f64>() / chain_count as f64).max(0.0)
    };
    ExcessDistances { clades: compute_excess(0), triplets: compute_excess(1) }
}
