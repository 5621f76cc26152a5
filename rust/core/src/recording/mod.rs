//! Readouts of cells: a batch of colonies in flat arrays, and single colonies extracted from it.

mod annotations;
mod batch;
mod colony;
mod groups;
mod readout;

pub use annotations::{Annotations, CandidateState};
pub use batch::{Batch, ReadoutBlock};
pub use colony::Colony;
pub use groups::CellGroups;
pub use readout::{MISSING, Readout, StateLikelihoods, UNEDITED};
