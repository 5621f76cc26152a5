//! One Markov chain over a colony's trees, or over one region of them. A synchronous tree is the case of one grid
//! step per generation.
//!
//! A sweep has two phases. [`Chain::update_tree`] changes the topology with the hidden states summed out,
//! and samples a stochastic mapping. [`Chain::update_parameters`] samples all heights, rates and
//! colony-level parameters given that mapping.

use rand::RngExt;

use super::diagnostics::MoveStatistics;
use super::genealogy::Genealogy;
use super::identical_cells::IdenticalLeaves;
use super::moves::cell_status::{compute_update_probability, update_cell_status};
use super::moves::graft_search::GraftSearch;
use super::moves::height_posterior::{HeightPosterior, HeightRange};
use super::moves::node_heights::{step_division_count, update_node_heights};
use super::moves::rates::{
    compute_colony_multiplier_counts, sample_colony_multiplier, update_branch_multipliers,
};
use super::moves::rearrangement::rearrange_unedited_regions;
use super::moves::regraft::{insert_leaf, regraft_subtree};
use super::moves::swap::swap_subtrees;
use super::state::{ChainState, TimeGrid, TraitWeights};
use crate::hidden_markov_tree::History;
use crate::likelihood::{StochasticMapping, TreeLikelihood};
use crate::random::RandomGenerator;
use crate::site_model::{
    BatchModel, EncodedColony, Parameter, ParameterTable, PartitionedModel, TraitPartition,
};
use crate::tree::compute_min_generations;
use crate::tree_prior::compute_origin_height;
use crate::{ColonyProgress, Result};

/// The number of nodes between checks for cancellation.
const CANCELLATION_CHECK_INTERVAL: usize = 256;
/// The number of sweeps per update of the division count, in which the heights may also move by any distance.
const DIVISION_UPDATE_INTERVAL: usize = 4;
/// After burn-in, the order of the moves follows the tree only in a tree of more leaves than this, and only once
/// in [`REORDERING_INTERVAL`] sweeps. A sweep whose order depends on the state is not exactly invariant.
const MAX_SMALL_TREE_LEAVES: usize = 64;
const REORDERING_INTERVAL: usize = 8;

/// The cells that a chain samples.
#[derive(Clone, Copy)]
pub(super) struct ChainData<'a> {
    pub cells: &'a EncodedColony<'a>,
    /// Their fraction of the whole colony, in (0, 1].
    pub subsample_fraction: f64,
}

impl ChainData<'_> {
    fn count_colony_cells(&self) -> usize {
        (self.cells.colony().cell_count() as f64 / self.subsample_fraction).round() as usize
    }

    /// A subsample has the time grid of the whole colony.
    fn compute_origin_height(&self) -> u8 {
        compute_origin_height(self.count_colony_cells(), self.cells.colony().generation_count)
    }

    /// Converts a height from the grid of a colony of `cell_count` cells to that of the chain.
    pub fn rescale_height(&self, height: u8, cell_count: usize) -> u8 {
        let source_origin_height = compute_origin_height(cell_count, self.cells.colony().generation_count);
        (u32::from(height) * u32::from(self.compute_origin_height()) / u32::from(source_origin_height)) as u8
    }

    /// The state of a new chain, in which the tree has all of the cells.
    pub fn build_initial_state(&self, genealogy: Genealogy, parameters: &ParameterTable) -> ChainState {
        let grid = TimeGrid {
            origin_height: self.compute_origin_height(),
            generation_count: self.cells.colony().generation_count,
            subsample_fraction: self.subsample_fraction,
        };
        let division_count =
            grid.compute_initial_division_count(parameters, self.count_colony_cells() as f64);
        ChainState::new(genealogy, grid, grid.build_time_model(parameters, division_count))
    }
}

/// A [`ChainState`] and its likelihood, which the methods keep consistent.
pub(super) struct Chain<'a> {
    state: ChainState,
    likelihood: TreeLikelihood<'a>,
    /// Whether the state has changed without an update of `likelihood`.
    is_likelihood_stale: bool,
    /// The state of each column at the top of the root's branch.
    root_states: Vec<u32>,
    mapping: StochasticMapping,
    /// The nodes that a sweep moves, in order. During stepwise addition, the others are not yet in the tree.
    active_nodes: Vec<u32>,
    search: GraftSearch,
    rng: RandomGenerator,
    sweep_count: usize,
    move_statistics: MoveStatistics,
    /// After the latest topology moves.
    log_likelihood: f64,
}

impl<'a> Chain<'a> {
    /// A chain over the whole tree of `data`.
    pub fn new(
        data: ChainData<'a>,
        genealogy: impl Into<Genealogy>,
        model: &BatchModel,
        rng: RandomGenerator,
    ) -> Result<Self> {
        let state = data.build_initial_state(genealogy.into(), &model.parameters);
        let likelihood =
            TreeLikelihood::new(PartitionedModel::new(data.cells, model)?, state.tree.node_count());
        let root_states = likelihood.site_model().collect_root_states();
        Ok(Self::from_parts(state, likelihood, root_states, rng))
    }

    /// A chain whose `likelihood` has the boundary conditions of a region. Its partials may be out of date.
    pub fn from_parts(
        state: ChainState,
        likelihood: TreeLikelihood<'a>,
        root_states: Vec<u32>,
        rng: RandomGenerator,
    ) -> Self {
        Self {
            active_nodes: state.tree.compute_preorder(),
            state,
            search: GraftSearch::new(&likelihood),
            likelihood,
            is_likelihood_stale: true,
            root_states,
            mapping: StochasticMapping::default(),
            rng,
            sweep_count: 0,
            move_statistics: MoveStatistics::default(),
            log_likelihood: f64::NAN,
        }
    }

    /// The state, and its up-to-date likelihood.
    pub fn into_parts(mut self, model: &BatchModel) -> (ChainState, TreeLikelihood<'a>) {
        self.refresh_likelihood(model);
        (self.state, self.likelihood)
    }

    pub fn state(&self) -> &ChainState {
        &self.state
    }

    pub fn site_model(&self) -> &PartitionedModel<'a> {
        self.likelihood.site_model()
    }

    /// The mapping from the latest [`Self::update_tree`].
    pub fn mapping(&self) -> &StochasticMapping {
        &self.mapping
    }

    /// The proposals since the end of burn-in.
    pub fn move_statistics(&self) -> MoveStatistics {
        self.move_statistics
    }

    /// The log-likelihood at the end of the latest [`Self::update_tree`] after burn-in.
    pub fn log_likelihood(&self) -> f64 {
        self.log_likelihood
    }

    pub fn active_cell_count(&self) -> usize {
        self.active_nodes.len().div_ceil(2)
    }

    /// If `is_burn_in`, regrafts skip their reversibility check, and no statistics are kept.
    pub fn run_sweep(
        &mut self,
        model: &BatchModel,
        is_burn_in: bool,
        progress: &ColonyProgress,
    ) -> Result<()> {
        self.update_tree(model, is_burn_in, progress)?;
        self.rearrange();
        self.update_parameters(model);
        if is_burn_in {
            self.move_statistics = MoveStatistics::default();
        }
        Ok(())
    }

    /// A sweep of a region, which leaves the colony-level parameters unchanged.
    pub fn run_region_sweep(
        &mut self,
        model: &BatchModel,
        is_burn_in: bool,
        range: HeightRange,
        progress: &ColonyProgress,
    ) -> Result<()> {
        self.update_tree(model, is_burn_in, progress)?;
        self.rearrange();
        update_node_heights(&mut self.state, &self.mapping.branches, range, &mut self.rng);
        update_branch_multipliers(&mut self.state, &self.mapping.branches, &model.parameters, &mut self.rng);
        self.is_likelihood_stale = true;
        Ok(())
    }

    /// Applies the topology and cell status moves at each active node, and then samples a stochastic mapping.
    /// `model` may differ from that of the previous call only after [`Self::update_parameters`].
    pub fn update_tree(
        &mut self,
        model: &BatchModel,
        is_burn_in: bool,
        progress: &ColonyProgress,
    ) -> Result<()> {
        self.refresh_likelihood(model);
        // In preorder, consecutive moves read the same partials.
        if is_burn_in
            || (self.active_cell_count() > MAX_SMALL_TREE_LEAVES
                && self.sweep_count.is_multiple_of(REORDERING_INTERVAL))
        {
            self.active_nodes = self.state.tree.compute_preorder();
        }
        let Self { state, likelihood, search, rng, move_statistics, .. } = self;
        // A full synchronous tree has no free position for a regraft.
        let can_regraft = state
            .grid
            .generation_count
            .is_none_or(|count| compute_min_generations(state.tree.cell_count() + 1) <= count);
        let status_update_probability =
            compute_update_probability(likelihood.site_model(), &model.parameters, is_burn_in);
        for (index, &node) in self.active_nodes.iter().enumerate() {
            if index.is_multiple_of(CANCELLATION_CHECK_INTERVAL) {
                progress.check_cancelled()?;
            }
            if !state.tree.is_leaf(node) {
                move_statistics.swap += swap_subtrees(state, likelihood, node, rng);
            } else if rng.random::<f64>() < status_update_probability
                && let Some(has_changed) = update_cell_status(state, likelihood, node, rng)
            {
                move_statistics.outlier.record_proposal(has_changed);
            }
            if can_regraft && node != state.tree.root {
                let has_moved = regraft_subtree(state, likelihood, search, node, is_burn_in, rng);
                move_statistics.regraft.record_proposal(has_moved);
            }
        }
        if !is_burn_in {
            self.log_likelihood = likelihood.compute_log_likelihood(state);
        }
        self.mapping = likelihood.sample_stochastic_mapping(state, &self.root_states, rng, |_, _| ());
        self.sweep_count += 1;
        Ok(())
    }

    /// Samples the node heights, rate multipliers and colony-level parameters, given the mapping.
    pub fn update_parameters(&mut self, model: &BatchModel) {
        // The first sweep is one of these, because the heights of a starting tree are only approximate.
        let Self { state, mapping, rng, .. } = self;
        if self.sweep_count % DIVISION_UPDATE_INTERVAL == 1 {
            let posterior =
                HeightPosterior::over_all_heights(state, &mapping.branches, state.time_model.clone());
            self.sample_heights(posterior, Some(&model.parameters));
        } else {
            update_node_heights(state, &mapping.branches, HeightRange::Nearby, rng);
        }
        self.update_rate_multipliers(&model.parameters);
        self.update_colony_parameters(model);
    }

    /// Samples the heights from `posterior`, which must be that of the current tree and mapping. Given the
    /// `parameters` of that posterior, it first updates the division count.
    pub fn sample_heights(&mut self, mut posterior: HeightPosterior, parameters: Option<&ParameterTable>) {
        let Self { state, mapping, rng, .. } = self;
        if let Some(parameters) = parameters
            && !state.grid.is_synchronous()
            && parameters[Parameter::DivisionsSpread] > 0.0
        {
            let proposal = step_division_count(state, &mapping.branches, &posterior, parameters, rng);
            self.move_statistics.division_count.record_proposal(proposal.is_some());
            posterior = proposal.unwrap_or(posterior);
        }
        posterior.sample_heights(state, rng);
        self.is_likelihood_stale = true;
    }

    /// Samples the rate multipliers, given the mapping.
    pub fn update_rate_multipliers(&mut self, parameters: &ParameterTable) {
        let Self { state, mapping, rng, .. } = self;
        update_branch_multipliers(state, &mapping.branches, parameters, rng);
        let counts = compute_colony_multiplier_counts(state, &mapping.branches);
        state.colony_rate_multiplier = sample_colony_multiplier(counts, parameters, rng);
        self.is_likelihood_stale = true;
    }

    /// Samples the site model's colony-level parameters, given the mapping.
    pub fn update_colony_parameters(&mut self, model: &BatchModel) {
        self.likelihood.site_model_mut().sample_colony_parameters(model, &mut self.rng);
        self.is_likelihood_stale = true;
    }

    /// The distribution of the heights under `parameters` and `division_count`, given the topology and the mapping.
    /// `None` if the time grid cannot represent that count.
    pub fn compute_height_posterior(
        &self,
        parameters: &ParameterTable,
        division_count: f64,
    ) -> Option<HeightPosterior> {
        let grid = &self.state.grid;
        grid.can_represent(division_count).then(|| {
            let time_model = grid.build_time_model(parameters, division_count);
            HeightPosterior::over_all_heights(&self.state, &self.mapping.branches, time_model)
        })
    }

    /// Sets the fraction of the whole colony that the tree holds once [`Self::insert_leaves`] has returned.
    pub fn set_subsample_fraction(&mut self, subsample_fraction: f64, parameters: &ParameterTable) {
        let ChainState { grid, time_model, .. } = &mut self.state;
        grid.subsample_fraction = subsample_fraction;
        time_model.prior = grid.build_prior(parameters, time_model.division_count);
    }

    /// Grafts the detached `leaves` at positions that are sampled by their likelihood.
    pub fn insert_leaves(
        &mut self,
        leaves: impl IntoIterator<Item = u32>,
        model: &BatchModel,
        progress: &ColonyProgress,
    ) -> Result<()> {
        self.refresh_likelihood(model);
        let Self { state, likelihood, search, rng, .. } = self;
        // Cells with identical readouts may differ in their trait.
        let mut identical_leaves = (likelihood.site_model().trait_partition().is_none())
            .then(|| IdenticalLeaves::new(likelihood.site_model().colony(), state));
        for leaf in leaves {
            progress.check_cancelled()?;
            let cell = state.nodes[leaf as usize].cell;
            let neighbor = identical_leaves.as_ref().and_then(|leaves| leaves.choose_leaf(cell, rng));
            insert_leaf(state, likelihood, search, leaf, neighbor, rng);
            identical_leaves.iter_mut().for_each(|leaves| leaves.add_leaf(leaf, cell));
        }
        self.active_nodes = self.state.tree.compute_preorder();
        Ok(())
    }

    /// Adds a trait to the likelihood, or replaces it.
    pub fn set_trait_partition(&mut self, partition: TraitPartition) {
        let is_new = self.site_model().trait_partition().is_none();
        self.likelihood.set_trait_partition(partition);
        if is_new {
            self.search = GraftSearch::new(&self.likelihood);
        }
        self.is_likelihood_stale = true;
    }

    /// Sets the trait's states on the current tree, for the next [`Self::update_parameters`].
    pub fn set_trait_weights(&mut self, weights: TraitWeights) {
        self.state.trait_weights = Some(weights);
    }

    /// Rearranges the regions without edits, given the mapping and a trait's `history`, whose nodes are in `preorder`.
    pub fn rearrange_with_trait(&mut self, preorder: &[u32], history: &History, rng: &mut RandomGenerator) {
        rearrange_unedited_regions(&mut self.state, &self.mapping.branches, preorder, history, rng);
        self.is_likelihood_stale = true;
    }

    /// The same without a trait. In a small tree, regrafts already reach every branch.
    fn rearrange(&mut self) {
        if self.active_cell_count() > MAX_SMALL_TREE_LEAVES && !self.state.grid.is_synchronous() {
            let history = &History::from_single_state(self.active_nodes.len());
            rearrange_unedited_regions(
                &mut self.state,
                &self.mapping.branches,
                &self.active_nodes,
                history,
                &mut self.rng,
            );
        }
    }

    fn refresh_likelihood(&mut self, model: &BatchModel) {
        if std::mem::take(&mut self.is_likelihood_stale) {
            self.likelihood.recompute_all_partials(&self.state, model);
        }
    }
}
