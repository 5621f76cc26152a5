//! Kernels of the analyses that follow a reconstruction. Each runs in linear or log-linear time per tree.
//!
//! A fixed tree is a colony with one draw, so no kernel distinguishes it from a posterior sample.

pub mod autocorrelation;
pub mod clades;
pub mod coupling;
pub mod distances;
mod draws;
pub mod expansions;
pub mod fitness;
pub mod growth;
pub mod neighbors;

pub use draws::{ColonyDraws, Draw, LengthKind, map_draws};
