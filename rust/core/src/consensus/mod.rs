//! Clade frequencies of a sample of trees, and summary trees that minimize the expected error.
//!
//! [`maximize_expected_accuracy`] summarizes synchronous trees. A summary of timed trees takes three steps:
//! [`build_binary_consensus`], [`collapse_weak_clades`] and [`annotate_tree`].

mod annotation;
mod clades;
mod collapse;
mod disagreement;
mod greedy_builder;
mod loss;
mod medoid;
mod node_ages;
mod relationships;
#[cfg(test)]
mod tests;
mod timed;
mod transfer;
mod traversal;
mod triplet_sample;
mod triplets;

pub use annotation::{AnnotatedTree, NodeAnnotation, annotate_tree};
pub use clades::{CladeFrequencies, CladeLayout};
pub use collapse::{CladeEvidence, collapse_weak_clades};
pub use disagreement::{ExcessDistances, compute_excess_distances};
pub use greedy_builder::refine_tree;
pub use loss::compute_clade_gain;
pub use relationships::maximize_expected_accuracy;
pub use timed::build_binary_consensus;
