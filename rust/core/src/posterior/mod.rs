//! The posterior distribution of a colony's tree. docs/posterior.md describes the model.
//!
//! `enumeration` sums over all trees of up to three synchronous generations. Other colonies are sampled by
//! MCMC: `sampler` runs several `chain`s, which apply the `moves` to a `ChainState`, and which start from
//! `initial_trees` or by `stepwise_addition`. The chains of a large colony are `partitioned`. `estimation` fits the batch model.
//! `summary` builds the summary tree, and `draws` encodes the sample for storage.

mod chain;
mod constraint;
mod convergence;
mod diagnostics;
mod doublets;
mod draws;
mod enumeration;
mod estimation;
mod genealogy;
mod identical_cells;
mod inference;
mod initial_trees;
mod memory_estimate;
mod moves;
mod partitioned;
mod sampler;
mod settings;
mod state;
mod stepwise_addition;
mod summary;
mod trace;
mod trait_sampler;

pub use diagnostics::{MoveCounts, MoveStatistics, SamplerStatistics};
pub use draws::MAX_STORED_DRAWS;
pub use estimation::estimate_model;
pub use inference::{ColonyEstimate, ColonyPosterior, TreeDraws, WeightedTree, compute_log_evidence};
pub use partitioned::{Scheduler, SubproblemWorker};
pub use settings::{DEFAULT_MAX_DISAGREEMENT, MAX_UNPARTITIONED_CELLS, SamplerOptions};
pub use trait_sampler::{KnownTrees, sample_trees_with_trait};
