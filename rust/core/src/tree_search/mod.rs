//! Searches of tree space that do not depend on the objective function.
//!
//! Small colonies are searched exhaustively through a [`TopologyEnumeration`]. Larger synchronous colonies
//! are searched by hill climbing on a [`LeafAssignment`].

mod balanced_levels;
mod enumeration;
mod exchange;
mod state_matrix;
#[cfg(test)]
pub(crate) mod testing;

pub use balanced_levels::{BalancedSubtree, get_balanced_levels};
pub use enumeration::{EnumeratedSubtree, MAX_ENUMERATED_GENERATIONS, TopologyEnumeration};
pub use exchange::{ExchangeObjective, LeafAssignment, MAX_EXCHANGE_GENERATIONS, SWAP_NEIGHBORHOOD_SIZE};
pub use state_matrix::StateMatrix;

/// Scores that differ by less than this are tied. Each objective scales its scores accordingly.
pub const SCORE_TOLERANCE: f64 = 1e-7;
