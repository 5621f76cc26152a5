//! Distance-based tree reconstruction: neighbor joining, UPGMA and pairing.

mod average_linkage;
mod dynamic_search;
pub mod matrix;
mod neighbor_joining;
mod pairing;
mod reconstruction;
mod upgma;

pub use reconstruction::{JoiningMethod, JoiningSettings, build_neighbor_joining_tree};
