//! Distances between trees. Leaves are matched by name, and branch lengths are ignored.
//!
//! The *position* of a leaf is its index among the leaves of its tree, from left to right.

mod heavy_paths;
mod leaf_depths;
mod leaf_index;
mod pair;
mod relationships;
mod robinson_foulds;
mod robinson_foulds_matrix;
mod scores;
#[cfg(test)]
mod tests;
mod triplets;

pub use pair::TreePair;
pub use robinson_foulds::RobinsonFouldsDistance;
pub use robinson_foulds_matrix::compute_robinson_foulds_matrix;
pub use scores::{ComparisonScores, SCORE_NAMES, compute_mean_scores};
