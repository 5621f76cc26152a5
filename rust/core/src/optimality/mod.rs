//! Reconstruction by an optimality criterion: parsimony or least squares.
//!
//! This module chooses the search for a colony, and adds bootstrap support and the handling of ties.

mod initial_tree;
mod method;
mod optimal_trees;
mod tie_scorer;

pub use method::OptimalityMethod;
pub use optimal_trees::TiedTree;
pub use tie_scorer::TieScorer;
