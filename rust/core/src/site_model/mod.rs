//! Site models: how the recorder's hidden states evolve along a branch, and how they are read out.
//!
//! The likelihood is a product over independent *columns*. A column is usually one site, but a model
//! of dependent sites uses one column per cassette. A *partition* is a run of columns under one
//! `SiteModel`, and the `PartitionedModel` of a colony lists its partitions: the recorder's sites,
//! cassette silencing, and heritable outliers.
//!
//! Parameters exist at two levels. The [`BatchModel`] is estimated once and shared by all colonies.
//! Colony-level parameters, such as the dropout probability of each cassette, belong to a partition
//! and are sampled together with the tree.
//!
//! To add a recorder model:
//!
//! 1. Add a file to `models` that implements `SiteModel` and `RecorderModel`, and `Process` if it
//!    needs a new state space.
//! 2. Add one line to `declare_site_models!` in `registry.rs`, and its parameters to `parameters.rs`.
//! 3. Add a `SiteModelSpec` subclass to the Python package `cellkin.site_models`.
//! 4. Add its reference implementation to the cases of the conformance tests.

mod batch_model;
mod call_matrix;
mod calls;
mod deletion_alleles;
mod interface;
mod lumped_outcomes;
mod models;
mod outcome_frequencies;
mod outcome_processes;
mod parameter_sampler;
mod parameters;
mod partial;
mod partitions;
mod process;
mod readout_errors;
mod registry;
mod statistics;
mod tape_process;
mod trait_partition;

pub use batch_model::{
    BatchModel, EmissionTable, MAX_TRANSCRIPTS, SiteParameters, StateFrequencies, rescale_counts,
};
pub use calls::count_deletion_evidence;
pub(crate) use calls::{EncodedColony, group_indistinguishable_cells};
pub use deletion_alleles::DeletionEvidence;
pub(crate) use interface::{Edit, Tip};
pub use parameter_sampler::EstimationSettings;
pub(crate) use parameter_sampler::ParameterSampler;
pub use parameters::{MAX_INTEGRATIONS, Parameter, ParameterSpec, ParameterTable, PriorFamily};
pub(crate) use partial::Partial;
pub(crate) use partitions::{ColumnGroup, PartitionedModel};
pub(crate) use process::{BranchColumn, Process, ProcessSelector};
pub(crate) use readout_errors::CellStatus;
pub use registry::{SiteModelKind, validate_model};
pub(crate) use statistics::{EventCounts, compute_gamma_poisson_log_likelihood};
pub(crate) use trait_partition::{StepMatrices, TraitBranch, TraitPartition};
