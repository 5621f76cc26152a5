//! The time grid of a tree: the edit clock, and the prior weight of each branch.
//!
//! A *height* is a number of grid steps before the end of the experiment. Cells are at height 0, and the
//! founder is at the *origin height*. The prior of a tree is the product of its branch weights, each of
//! which sums over the divisions on that branch that left no sampled descendant.

mod branch_weights;
mod clock;
mod cycle_length;
mod height_table;

pub use branch_weights::{BranchingProcess, MAX_GROWTH_CLASSES, TimePoint, TreePrior};
pub use clock::{EditClock, compute_origin_height, compute_remaining_fraction};
pub use height_table::HeightWindow;
