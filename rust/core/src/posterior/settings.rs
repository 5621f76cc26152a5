//! The length of an MCMC run: defaults by colony size, and the user's overrides.

use std::num::NonZeroUsize;

use crate::recording::Colony;

/// The largest number of cells of a timed tree that a chain starts from.
pub(super) const MAX_BACKBONE_CELLS: usize = 64;
/// The same for a synchronous tree, and for a chain with a trait. A larger summary tree has a medoid backbone.
pub(super) const MAX_DISTANCE_START_CELLS: usize = 600;
/// The default convergence threshold.
pub const DEFAULT_MAX_DISAGREEMENT: f64 = 0.05;
/// The largest clade that is sampled as one subproblem.
const MAX_SUBPROBLEM_CELLS: u32 = 2048;
/// A timed colony of more cells than this is sampled by subproblems.
pub const MAX_UNPARTITIONED_CELLS: usize = 2 * MAX_SUBPROBLEM_CELLS as usize;

/// Whether each chain of the colony is built by stepwise addition.
pub(super) fn is_grown_stepwise(colony: &Colony) -> bool {
    colony.generation_count.is_none() && colony.cell_count() > MAX_BACKBONE_CELLS
}

/// The user's sampler settings. `None` selects the default for the colony's size.
#[derive(Debug, Clone, Copy, Default)]
pub struct SamplerOptions {
    /// The number of independent chains. The convergence check requires at least 2.
    pub chain_count: Option<NonZeroUsize>,
    /// Sweeps before the first sample. For a large colony, those after its last cell is added.
    pub burn_in_sweeps: Option<usize>,
    /// Sweeps after burn-in and before the first convergence check.
    pub sampling_sweeps: Option<NonZeroUsize>,
    /// Sweeps per retained tree.
    pub thinning_interval: Option<NonZeroUsize>,
    /// The chains have converged if their disagreement is below this.
    pub max_disagreement: Option<f64>,
}

/// The sampler settings of one colony. [`SamplerOptions`] describes the fields.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct SamplerSettings {
    pub chain_count: usize,
    pub burn_in_sweeps: usize,
    pub sampling_sweeps: usize,
    pub thinning_interval: usize,
    /// How often the sampling sweeps and the thinning interval may double while the chains disagree.
    pub max_doubling_count: u32,
    pub max_disagreement: f64,
    pub max_subproblem_cells: u32,
}

impl SamplerSettings {
    /// Applies `options` to the defaults, and then lengthens the run or thins it less, if that is necessary to
    /// retain `min_tree_count` trees over all chains.
    pub fn from_options(colony: &Colony, options: SamplerOptions, min_tree_count: usize) -> Self {
        let defaults = Self::from_colony_size(colony);
        let chain_count = options.chain_count.map_or(defaults.chain_count, NonZeroUsize::get);
        let min_trees_per_chain = min_tree_count.div_ceil(chain_count).max(1);
        let sampling_sweeps = options
            .sampling_sweeps
            .map_or(defaults.sampling_sweeps, NonZeroUsize::get)
            .max(min_trees_per_chain);
        let thinning_interval =
            options.thinning_interval.map_or(defaults.thinning_interval, NonZeroUsize::get);
        Self {
            chain_count,
            burn_in_sweeps: options.burn_in_sweeps.unwrap_or(defaults.burn_in_sweeps),
            sampling_sweeps,
            thinning_interval: thinning_interval.min(sampling_sweeps / min_trees_per_chain),
            max_disagreement: options.max_disagreement.unwrap_or(defaults.max_disagreement),
            ..defaults
        }
    }

    pub fn from_colony_size(colony: &Colony) -> Self {
        // The chains, the burn-in and sampling sweeps, the thinning interval, and the doublings.
        let (chain_count, burn_in_sweeps, sampling_sweeps, thinning_interval, max_doubling_count) =
            match (colony.generation_count, colony.cell_count()) {
                (None, ..=12) => (4, 8, 56, 1, 3),
                (None, 13..=64) => (4, 30, 300, 1, 2),
                (Some(_), ..=64) => (4, 30, 150, 1, 3),
                (Some(_), 65..=400) => (4, 100, 200, 2, 3),
                (Some(_), 401..=2000) => (2, 150, 150, 2, 1),
                (Some(_), _) => (2, 60, 60, 2, 0),
                // Many sites make a sweep slow, and leave few trees probable.
                (None, 65..=400) if colony.site_count() > 100 => (4, 6, 30, 1, 3),
                (None, 65..=400) => (4, 20, 140, 1, 2),
                (None, 401..=MAX_UNPARTITIONED_CELLS) => (4, 6, 20, 1, 3),
                (None, ..=50_000) => (2, 4, 16, 1, 2),
                (None, _) => (2, 4, 16, 1, 1),
            };
        Self {
            chain_count,
            burn_in_sweeps,
            sampling_sweeps,
            thinning_interval,
            max_doubling_count,
            max_disagreement: DEFAULT_MAX_DISAGREEMENT,
            max_subproblem_cells: MAX_SUBPROBLEM_CELLS,
        }
    }

    /// The largest tree for which a chain holds every partial likelihood.
    pub fn max_unpartitioned_cells(&self) -> usize {
        2 * self.max_subproblem_cells as usize
    }

    pub fn is_partitioned(&self, colony: &Colony) -> bool {
        colony.generation_count.is_none() && colony.cell_count() > self.max_unpartitioned_cells()
    }

    /// The number of sweeps of a chain, burn-in included, if every doubling is used.
    pub fn max_sweep_count(&self) -> usize {
        self.burn_in_sweeps + (self.sampling_sweeps << self.max_doubling_count)
    }
}
