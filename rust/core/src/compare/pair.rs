//! Matches the leaves of two trees by name.

use std::mem::replace;

use rayon::prelude::*;

use super::leaf_depths::LeafDepthEncoding;
use super::leaf_index::LeafIndex;
use crate::tree::{NONE, Tree};
use crate::{Error, Result};

/// Two trees, restricted to their shared leaves.
#[derive(Debug, Clone)]
pub struct TreePair {
    pub(super) encodings: [LeafDepthEncoding; 2],
    /// For each leaf position in the second tree, the position of that leaf in the first.
    pub(super) first_positions: Vec<u32>,
    /// The number of leaves that were removed from each tree.
    pub(super) unshared_counts: [usize; 2],
}

impl TreePair {
    /// From this many nodes, leaves are matched in parallel, provided that the caller runs in a thread pool.
    pub const MIN_PARALLEL_NODE_COUNT: usize = 20_000;

    /// Matches two trees. Fails unless they have the same set of distinct leaf names.
    pub fn new(first: &Tree, second: &Tree) -> Result<Self> {
        let pair = Self::from_shared_leaves(first, second)?;
        match pair.unshared_counts {
            [0, 0] => Ok(pair),
            _ => Err(build_leaf_mismatch_error([first, second], ["the first tree", "the second tree"])),
        }
    }

    /// Matches two trees, ignoring the leaves that only one has. Fails if a tree has duplicate leaf names.
    pub fn from_shared_leaves(first: &Tree, second: &Tree) -> Result<Self> {
        let is_parallel =
            first.node_count() >= Self::MIN_PARALLEL_NODE_COUNT && rayon::current_thread_index().is_some();
        let index_first = || {
            let (encoding, leaf_nodes) = LeafDepthEncoding::encode_tree(first);
            (encoding, LeafIndex::new(first, leaf_nodes))
        };
        let encode_second = || LeafDepthEncoding::encode_tree(second);
        let ((first_encoding, leaf_index), (second_encoding, second_leaf_nodes)) = if is_parallel {
            rayon::join(index_first, encode_second)
        } else {
            (index_first(), encode_second())
        };
        let leaf_index = leaf_index?;
        let find_position =
            |&node: &u32| leaf_index.get_position(&second.names()[node as usize]).unwrap_or(NONE);
        let first_positions: Vec<u32> = if is_parallel {
            second_leaf_nodes.par_iter().map(find_position).collect()
        } else {
            second_leaf_nodes.iter().map(find_position).collect()
        };
        let mut is_matched = vec![false; first_encoding.leaf_count()];
        let is_injective = first_positions
            .iter()
            .all(|&position| position != NONE && !replace(&mut is_matched[position as usize], true));
        if !is_injective {
            // Only in this case can the second tree have a duplicate name, which building its index detects.
            LeafIndex::new(second, second_leaf_nodes)?;
        }
        Ok(Self::from_encodings([first_encoding, second_encoding], first_positions))
    }

    /// Removes the unshared leaves. `first_positions` is [`NONE`] for a leaf that only the second tree has.
    fn from_encodings(mut encodings: [LeafDepthEncoding; 2], mut first_positions: Vec<u32>) -> Self {
        let shared_count = first_positions.iter().filter(|&&position| position != NONE).count();
        let unshared_counts = encodings.each_ref().map(|encoding| encoding.leaf_count() - shared_count);
        if unshared_counts != [0, 0] {
            let [first, second] = &mut encodings;
            second.retain_leaves(|position| first_positions[position] != NONE);
            first_positions.retain(|&position| position != NONE);
            let mut new_positions = vec![NONE; first.leaf_count()];
            for &position in &first_positions {
                new_positions[position as usize] = 0;
            }
            first.retain_leaves(|position| new_positions[position] != NONE);
            for (new_position, rank) in
                new_positions.iter_mut().filter(|position| **position != NONE).zip(0..)
            {
                *new_position = rank;
            }
            for position in &mut first_positions {
                *position = new_positions[*position as usize];
            }
        }
        Self { encodings, first_positions, unshared_counts }
    }

    /// The number of shared leaves.
    pub fn leaf_count(&self) -> usize {
        self.first_positions.len()
    }
}

/// Builds an error that describes how the leaves of two `trees` differ, referring to them by their `labels`.
#[cold]
pub(super) fn build_leaf_mismatch_error(trees: [&Tree; 2], labels: [&str; 2]) -> Error {
    let mut differences = Vec::new();
    for (this, other) in [(0, 1), (1, 0)] {
        let other_leaves = match trees[other].build_leaf_index() {
            Ok(leaves) => leaves,
            Err(error) => return Error::InvalidInput(format!("{}: {error}", labels[other])),
        };
        let mut unshared_names = trees[this].leaf_names().filter(|name| !other_leaves.contains_key(name));
        if let Some(name) = unshared_names.next() {
            differences.push(match unshared_names.count() {
                0 => format!("only {} has {name:?}", labels[this]),
                remaining_count => format!("only {} has {name:?} and {remaining_count} more", labels[this]),
            });
        }
    }
    Error::InvalidInput(format!(
        "the leaves differ: {}; restrict the trees to the same leaves with Tree.subset",
        differences.join(", ")
    ))
}
