//! Zobrist hashes of clades: the hash of a clade is the XOR of the hashes of its cells.
//!
//! The hash of a parent is thus the XOR of its children's hashes, and the hash of a clade's complement
//! is its XOR with the root's hash. Two given clades collide with probability 2^-64, or 2^-128.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::NONE;
use super::cell_tree::CellTree;

/// Computes the hash of the clade that consists of the cell with index `cell`.
#[inline]
pub fn hash_cell(cell: u32) -> u64 {
    xxh3_64(&cell.to_le_bytes())
}

/// Computes a 128-bit [`hash_cell`], for collections of billions of clades.
#[inline]
pub fn hash_cell_128(cell: u32) -> u128 {
    xxh3_128(&cell.to_le_bytes())
}

/// Computes the hash of the clade that consists of the distinct `cells`.
pub fn hash_clade(cells: impl IntoIterator<Item = u32>) -> u64 {
    cells.into_iter().fold(0, |hash, cell| hash ^ hash_cell(cell))
}

/// Computes the clade hash of every node of `tree`.
pub fn compute_clade_hashes(tree: &CellTree) -> Vec<u64> {
    let mut hasher = CladeHasher::default();
    hasher.hash_nodes(tree, (0..tree.cell_count as u32).map(hash_cell));
    hasher.hashes
}

/// Reusable buffers for hashing the clades of many trees.
#[derive(Debug, Default)]
pub struct CladeHasher {
    hashes: Vec<u64>,
    /// For each node, the number of children whose hashes it does not include yet.
    pending_child_counts: Vec<u32>,
}

impl CladeHasher {
    /// Computes the clade hash of every node of `tree`, given the hash of each of its cells.
    pub fn hash_nodes(&mut self, tree: &CellTree, cell_hashes: impl Iterator<Item = u64>) -> &[u64] {
        self.hashes.clear();
        self.hashes.extend(cell_hashes);
        self.hashes.resize(tree.node_count(), 0);
        self.pending_child_counts.clear();
        self.pending_child_counts.resize(tree.node_count(), 0);
        for &parent in tree.parents.iter().filter(|&&parent| parent != NONE) {
            self.pending_child_counts[parent as usize] += 1;
        }
        for cell in 0..tree.cell_count {
            let mut node = cell;
            while self.pending_child_counts[node] == 0 && tree.parents[node] != NONE {
                let parent = tree.parents[node] as usize;
                self.hashes[parent] ^= self.hashes[node];
                self.pending_child_counts[parent] -= 1;
                node = parent;
            }
        }
        &self.hashes
    }
}
