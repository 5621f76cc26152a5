//! Accuracy against a true tree, averaged over a colony's equally optimal trees.

use std::collections::hash_map::Entry;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::method::OptimalityMethod;
use crate::compare::{ComparisonScores, TreePair, compute_mean_scores};
use crate::recording::Colony;
use crate::tree::{CellTree, NONE, Tree};
use crate::tree_search::{StateMatrix, TopologyEnumeration};
use crate::{ColonyProgress, NameList, Result};

/// A cache is cleared when it has this many true topologies.
const MAX_CACHED_TOPOLOGIES: usize = 1024;

/// Everything other than an enumerated topology that its comparison scores depend on.
#[derive(PartialEq, Eq, Hash)]
struct ScoreCacheKey {
    generation_count: u32,
    true_parents: Vec<u32>,
    /// The node of each cell in the true tree, in ascending order; [`NONE`] if the tree lacks the cell.
    true_leaves: Vec<u32>,
}

/// The scores of enumerated topologies, by root index. The colonies of a parameter sweep share a few keys.
type ScoreCache = FxHashMap<ScoreCacheKey, FxHashMap<usize, ComparisonScores>>;

/// Averages comparison scores over tied trees, and caches them across colonies.
pub struct TieScorer<'a> {
    method: &'a OptimalityMethod,
    /// One cache per thread of the pool in which the scorer was created.
    caches: Vec<Mutex<ScoreCache>>,
}

impl<'a> TieScorer<'a> {
    /// Creates a scorer for use in the current thread pool.
    pub fn new(method: &'a OptimalityMethod) -> Self {
        Self { method, caches: (0..rayon::current_num_threads()).map(|_| Mutex::default()).collect() }
    }

    /// Computes the weighted mean of the scores of the tied trees of `colony` against `true_tree`.
    pub fn compute_mean_scores(
        &self,
        colony: &Colony,
        true_tree: &Tree,
        progress: &ColonyProgress,
    ) -> Result<ComparisonScores> {
        if let Some(generation_count) = colony.generation_count
            && let Some(enumeration) = TopologyEnumeration::get(colony.cell_count(), Some(generation_count))
        {
            return self.compute_exhaustive_mean_scores(colony, generation_count, enumeration, true_tree);
        }
        let tied_trees = self.method.find_tied_trees(colony, progress)?;
        compute_mean_scores(
            tied_trees
                .iter()
                .map(|tied| Ok((compare_trees(&tied.tree, &colony.cell_names, true_tree)?, tied.weight))),
        )
    }

    /// Sorts the cells in the leaf order of `true_tree`, so that the scores do not depend on their names and
    /// can be cached. The order cannot bias the result, because every topology is scored and every tie is
    /// counted.
    fn compute_exhaustive_mean_scores(
        &self,
        colony: &Colony,
        generation_count: u32,
        enumeration: &TopologyEnumeration,
        true_tree: &Tree,
    ) -> Result<ComparisonScores> {
        let leaf_index = true_tree.build_leaf_index()?;
        let mut leaves_and_cells: Vec<(u32, usize)> = colony
            .cell_names
            .iter()
            .map(|name| leaf_index.get(name).copied().unwrap_or(NONE))
            .zip(0..)
            .collect();
        leaves_and_cells.sort_unstable();
        let (true_leaves, cell_order): (Vec<u32>, Vec<usize>) = leaves_and_cells.into_iter().unzip();
        let cell_names: NameList = cell_order.iter().map(|&cell| &colony.cell_names[cell]).collect();
        let matrix = StateMatrix::from_colony(colony).select_cells(&cell_order);
        let root_indices = self.method.search_exhaustively(&matrix, enumeration)?;

        let thread_index = rayon::current_thread_index().unwrap_or(0) % self.caches.len();
        let mut cache = self.caches[thread_index].lock().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MAX_CACHED_TOPOLOGIES {
            cache.clear();
        }
        let key = ScoreCacheKey { generation_count, true_parents: true_tree.parents().to_vec(), true_leaves };
        let scores_by_root = cache.entry(key).or_default();
        compute_mean_scores(root_indices.into_iter().map(|root_index| {
            let scores = match scores_by_root.entry(root_index) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    *entry.insert(compare_trees(&enumeration.build_tree(root_index), &cell_names, true_tree)?)
                }
            };
            Ok((scores, enumeration.subtrees()[root_index].weight))
        }))
    }
}

fn compare_trees(tree: &CellTree, cell_names: &NameList, true_tree: &Tree) -> Result<ComparisonScores> {
    Ok(TreePair::from_shared_leaves(&tree.to_tree(cell_names)?, true_tree)?.compute_scores())
}
