//! Models of a cell trait on lineage trees.
//!
//! `forest` computes the likelihood of a discrete trait, summed over a weighted sample of trees, with its
//! gradient. `gibbs` samples the trait's rates and its complete `history`, on `given_trees` or together
//! with the trees, and `reweighting` converts such trees to a weighted sample for `forest`. `brownian` is the
//! model of a continuous trait.

mod block;
mod brownian;
mod draws;
mod forest;
mod gibbs;
mod given_trees;
mod history;
mod process;
mod pruning;
mod rates;
mod rearrangement;
mod reweighting;
mod schedule;
mod summary;
#[cfg(test)]
mod tests;
mod trait_data;

pub use block::{BranchKey, BranchLengthRule, CandidateTrees};
pub use brownian::{BrownianModel, BrownianPosterior, compute_brownian_posterior};
pub use draws::{ColonyDraws, TraitDraws};
pub use forest::{HiddenMarkovForest, LikelihoodGradient, StateProbabilities, TreeDrawTable};
pub(crate) use gibbs::{TreeSampler, run_gibbs_sampler};
pub use given_trees::{sample_on_fixed_trees, sample_on_topologies};
pub(crate) use history::{History, TraitTree};
pub(crate) use process::TraitProcess;
pub use pruning::HiddenMarkovModel;
pub(crate) use rearrangement::{BranchModel, rearrange_tree};
pub use schedule::GibbsSettings;
pub use summary::TIME_BIN_COUNT;
pub(crate) use trait_data::ColonyTrait;
pub use trait_data::TraitData;
