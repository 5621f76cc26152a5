//! Sets of equally optimal trees.

use rand::RngExt;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::random::create_generator;
use crate::tree::{CellTree, NONE};
use crate::tree_search::TopologyEnumeration;

/// The random stream of a colony's seed that chooses among tied trees.
const TIE_BREAKING_STREAM: u64 = 1;

/// The equally optimal trees that one search returned. It is never empty.
pub(super) enum OptimalTrees {
    /// All optimal topologies of an enumeration.
    Exhaustive { enumeration: &'static TopologyEnumeration, root_indices: Vec<usize> },
    /// The trees that hill climbing visited at its final score, possibly with duplicates.
    Heuristic(Vec<CellTree>),
}

/// A tree, and its weight in an average over tied trees.
#[derive(Debug, Clone)]
pub struct TiedTree {
    /// The tree.
    pub tree: CellTree,
    /// A positive weight, which is not normalized.
    pub weight: f64,
}

impl OptimalTrees {
    /// Chooses one tree: by a weighted random draw after an exhaustive search, and otherwise the first, which
    /// is the closest to the initial distance tree.
    pub fn choose_tree(&self, seed: u64) -> CellTree {
        let Self::Exhaustive { .. } = self else { return self.build_tree(0) };
        let weights = self.collect_weights();
        let mut remaining_weight =
            create_generator(seed, TIE_BREAKING_STREAM).random::<f64>() * weights.iter().sum::<f64>();
        let index = weights.iter().position(|weight| {
            remaining_weight -= weight;
            remaining_weight < 0.0
        });
        self.build_tree(index.unwrap_or(0))
    }

    /// Applies `finalize_tree` to each tree, and merges the results that have equal topologies by adding
    /// their weights.
    pub fn collect_distinct(
        &self,
        finalize_tree: impl Fn(CellTree) -> Result<CellTree>,
    ) -> Result<Vec<TiedTree>> {
        let mut indices_by_topology = FxHashMap::default();
        let mut distinct_trees: Vec<TiedTree> = Vec::new();
        for (index, weight) in self.collect_weights().into_iter().enumerate() {
            let tree = finalize_tree(self.build_tree(index))?;
            let distinct_index =
                *indices_by_topology.entry(encode_topology(&tree)).or_insert(distinct_trees.len());
            match distinct_trees.get_mut(distinct_index) {
                Some(existing) => existing.weight += weight,
                None => distinct_trees.push(TiedTree { tree, weight }),
            }
        }
        Ok(distinct_trees)
    }

    fn collect_weights(&self) -> Vec<f64> {
        match self {
            Self::Exhaustive { enumeration, root_indices } => {
                root_indices.iter().map(|&root_index| enumeration.subtrees()[root_index].weight).collect()
            }
            Self::Heuristic(trees) => vec![1.0; trees.len()],
        }
    }

    fn build_tree(&self, index: usize) -> CellTree {
        match self {
            Self::Exhaustive { enumeration, root_indices } => enumeration.build_tree(root_indices[index]),
            Self::Heuristic(trees) => trees[index].clone(),
        }
    }
}

/// Computes a canonical encoding, which is equal for two trees if and only if their topologies are.
///
/// It lists the ancestors of each cell in turn, up to the first that was already listed. An ancestor's label
/// is the index at which it first appears.
fn encode_topology(tree: &CellTree) -> Vec<u32> {
    let mut labels = vec![NONE; tree.node_count()];
    let mut encoding = Vec::with_capacity(tree.node_count());
    for cell in 0..tree.cell_count {
        let mut node = cell;
        while let Some(parent_label) = labels.get_mut(tree.parents[node] as usize) {
            if *parent_label != NONE {
                encoding.push(*parent_label);
                break;
            }
            *parent_label = encoding.len() as u32;
            encoding.push(*parent_label);
            node = tree.parents[node] as usize;
        }
    }
    encoding
}
