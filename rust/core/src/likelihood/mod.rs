//! The likelihood of a tree under a site model, by Felsenstein's pruning algorithm.
//!
//! `pruning` has the three kernels from which every other computation is built. `tree_likelihood` caches
//! their results for one tree, `stochastic_mapping` samples the edits on it, and `ancestral_states`
//! computes marginal states on a fixed tree.

mod ancestral_states;
mod fixed_tree;
mod pruning;
mod stochastic_mapping;
#[cfg(test)]
mod tests;
mod tree_likelihood;

pub use ancestral_states::{AncestralState, infer_ancestral_states};
pub(crate) use fixed_tree::compute_tree_log_likelihood;
pub(crate) use pruning::{Branch, MIN_LIKELIHOOD, MIN_PARTIAL, Pruner};
pub(crate) use stochastic_mapping::{BranchStatistics, StochasticMapping};
pub(crate) use tree_likelihood::{CollapsedClade, ScaledTree, TreeLikelihood};
