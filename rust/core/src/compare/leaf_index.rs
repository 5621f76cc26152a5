//! A compact hash table from leaf names to positions.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

use crate::Result;
use crate::tree::{Tree, build_duplicate_leaf_error};

/// Names of up to this many bytes are stored in their keys, so comparing them reads no text.
const MAX_INLINE_LENGTH: usize = 7;
/// The bit that marks a key as the hash of a longer name.
const HASHED_KEY_FLAG: u64 = 1 << 63;

/// Finds the position of a leaf by its name. The table stores only positions, so that it fits in the CPU cache.
pub struct LeafIndex<'a> {
    leaves: LeafKeys<'a>,
    positions: HashTable<u32>,
}

/// The node and the key of each leaf position.
struct LeafKeys<'a> {
    tree: &'a Tree,
    nodes: Vec<u32>,
    keys: Vec<u64>,
}

impl LeafKeys<'_> {
    #[inline]
    fn get_name(&self, position: u32) -> &str {
        &self.tree.names()[self.nodes[position as usize] as usize]
    }

    /// Whether the leaf at `position` has `name`, whose key is `key`.
    #[inline]
    fn has_name(&self, position: u32, key: u64, name: &str) -> bool {
        self.keys[position as usize] == key && (key < HASHED_KEY_FLAG || self.get_name(position) == name)
    }
}

impl<'a> LeafIndex<'a> {
    /// Indexes the `leaf_nodes` of `tree`. Fails if two have the same name.
    pub fn new(tree: &'a Tree, leaf_nodes: Vec<u32>) -> Result<Self> {
        let keys = leaf_nodes.iter().map(|&node| compute_key(&tree.names()[node as usize])).collect();
        let mut positions = HashTable::with_capacity(leaf_nodes.len());
        let leaves = LeafKeys { tree, nodes: leaf_nodes, keys };
        let hash_position = |&position: &u32| FxBuildHasher.hash_one(leaves.keys[position as usize]);
        for (position, &key) in (0..).zip(&leaves.keys) {
            let has_same_name = |&other: &u32| leaves.has_name(other, key, leaves.get_name(position));
            match positions.entry(hash_position(&position), has_same_name, hash_position) {
                Entry::Vacant(entry) => drop(entry.insert(position)),
                Entry::Occupied(_) => return Err(build_duplicate_leaf_error(leaves.get_name(position))),
            }
        }
        Ok(Self { leaves, positions })
    }

    #[inline]
    pub fn get_position(&self, name: &str) -> Option<u32> {
        let key = compute_key(name);
        self.positions
            .find(FxBuildHasher.hash_one(key), |&position| self.leaves.has_name(position, key, name))
            .copied()
    }
}

/// Packs a short name after a leading 1 bit, which encodes its length, and hashes a long name.
#[inline]
fn compute_key(name: &str) -> u64 {
    if name.len() <= MAX_INLINE_LENGTH {
        name.bytes().fold(1, |key, byte| key << u8::BITS | u64::from(byte))
    } else {
        FxBuildHasher.hash_one(name) | HASHED_KEY_FLAG
    }
}
