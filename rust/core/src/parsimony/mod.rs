//! Maximum parsimony: scores, ancestral states and tree search.
//!
//! A [`CostModel`] selects one of three implementations of `ParsimonyModel`: Camin-Sokal (`irreversible`),
//! `fitch` or `sankoff`. [`FixedTopology`] evaluates a given tree, and [`ParsimonyCriterion`] searches for
//! the most parsimonious trees.

mod best_first;
mod costs;
mod criterion;
mod exchange;
mod fitch;
mod fixed_topology;
mod guided_search;
mod irreversible;
mod model;
mod partials;
mod postorder_pass;
mod renumbering;
mod sankoff;
mod scored_tree;
mod search;
#[cfg(test)]
mod tests;

pub use costs::CostModel;
pub use criterion::ParsimonyCriterion;
pub use fixed_topology::FixedTopology;
pub use guided_search::GuidedObjective;
pub use irreversible::{MAX_EDIT_WEIGHT, encode_weighted_edit, find_nearest_references};
