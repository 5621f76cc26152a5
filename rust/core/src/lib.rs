//! The algorithms of cellkin, independent of Python.
//!
//! The modules form layers, and each may use only lower ones. `tests/layers.rs` lists and enforces them.

#![warn(missing_docs)]

pub mod analysis;
pub mod bootstrap;
pub mod compare;
pub mod consensus;
pub mod distance;
mod error;
pub mod hidden_markov_tree;
pub mod joining;
pub mod least_squares;
pub mod likelihood;
mod memory;
mod names;
pub mod optimality;
pub mod parsimony;
pub mod posterior;
mod progress;
pub mod random;
pub mod recording;
pub mod simd;
pub mod simulate;
pub mod site_model;
pub mod tree;
pub mod tree_prior;
pub mod tree_search;

pub use error::{Error, Result};
pub use names::NameList;
pub use progress::{ColonyProgress, ProgressMonitor};
