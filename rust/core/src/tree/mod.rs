//! Rooted trees in flat arrays, and the operations on them that do not depend on a recording.
//!
//! - [`Tree`] is immutable, named and in preorder. It is the type that Python sees.
//! - [`CellTree`] is the unnamed tree of any degree that reconstruction methods build.
//! - [`BinaryTree`] is the mutable tree on which searches and samplers prune and regraft.
//!
//! No function recurses over nodes, so the depth of a tree is not limited by the stack.

mod binary_tree;
mod cell_tree;
mod child_lists;
mod clade_hash;
mod editing;
mod estimate;
mod generations;
mod mrca;
pub mod newick;
mod preorder_tree;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

pub use binary_tree::BinaryTree;
pub use cell_tree::CellTree;
pub use child_lists::ChildLists;
pub use clade_hash::{CladeHasher, compute_clade_hashes, hash_cell, hash_cell_128, hash_clade};
pub use editing::{
    clamp_negative_lengths, collapse_short_branches, expand_groups, resolve_polytomies, root_on_last_leaf,
};
pub use estimate::{Estimate, round_for_output};
pub use generations::{MAX_GENERATION_COUNT, check_capacity, compute_min_generations, fit_to_generations};
pub use preorder_tree::Tree;
pub(crate) use preorder_tree::build_duplicate_leaf_error;

/// The null index: the parent of a root, or any other absent node or cell.
pub const NONE: u32 = u32::MAX;
