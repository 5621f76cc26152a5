//! The sampling of one clade, given the rest of the tree.

use serde::{Deserialize, Serialize};

use crate::likelihood::{CollapsedClade, TreeLikelihood};
use crate::posterior::chain::Chain;
use crate::posterior::diagnostics::MoveStatistics;
use crate::posterior::genealogy::Genealogy;
use crate::posterior::moves::height_posterior::HeightRange;
use crate::posterior::moves::rates::compute_colony_multiplier_counts;
use crate::posterior::state::{ChainState, TimeGrid};
use crate::random::create_generator;
use crate::site_model::{BatchModel, EventCounts, Partial, PartitionedModel};
use crate::tree::BinaryTree;
use crate::tree_prior::TimePoint;
use crate::{ColonyProgress, Result};

/// The colony-level variables of a chain, which are constant during a round.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SharedVariables {
    pub grid: TimeGrid,
    pub division_count: f64,
    pub colony_rate_multiplier: f32,
    /// Those of the site model, in the order of [`PartitionedModel::list_colony_variables`].
    pub parameters: Vec<f32>,
}

impl SharedVariables {
    pub fn from_chain(state: &ChainState, site_model: &mut PartitionedModel) -> Self {
        Self {
            grid: state.grid,
            division_count: state.time_model.division_count,
            colony_rate_multiplier: state.colony_rate_multiplier,
            parameters: site_model
                .list_colony_variables()
                .parameters
                .into_iter()
                .map(|value| *value)
                .collect(),
        }
    }
}

/// What a clade depends on in the rest of the tree.
#[derive(Serialize, Deserialize)]
pub(super) struct Boundary {
    pub parent: TimePoint,
    pub outside: Partial,
    /// The state of each column at the parent, from which the clade's stochastic mappings start.
    pub states: Vec<u32>,
}

/// The input of one task.
#[derive(Serialize, Deserialize)]
pub(super) struct Subproblem {
    pub genealogy: Genealogy,
    /// The number of leading leaves that are detached, and have to be inserted.
    pub new_cell_count: u32,
    pub boundary: Boundary,
    pub variables: SharedVariables,
    pub sweep_count: usize,
    pub is_burn_in: bool,
    /// The size of the clades that the result collapses.
    pub max_collapsed_cells: u32,
    pub seed: u64,
}

/// The output of one task.
#[derive(Serialize, Deserialize)]
pub(super) struct Solution {
    pub genealogy: Genealogy,
    /// The root, the cell count and the likelihood of each maximal small clade.
    pub collapsed_clades: Vec<(u32, u32, CollapsedClade)>,
    pub statistics: RoundStatistics,
}

/// The sums over the regions of one round, from which the colony-level variables are sampled.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RoundStatistics {
    /// In the order of [`PartitionedModel::list_colony_variables`].
    pub counts: Vec<u32>,
    pub colony_edits: EventCounts,
    pub moves: MoveStatistics,
}

impl RoundStatistics {
    pub fn add(&mut self, other: &Self) {
        self.counts.resize(other.counts.len(), 0);
        self.counts.iter_mut().zip(&other.counts).for_each(|(sum, count)| *sum += count);
        self.colony_edits += other.colony_edits;
        self.moves += other.moves;
    }
}

/// The models of one colony.
pub(super) struct SubproblemSolver<'a> {
    pub site_model: &'a PartitionedModel<'a>,
    pub model: &'a BatchModel,
}

impl<'a> SubproblemSolver<'a> {
    /// The state and the likelihood of a region whose root descends from the origin. The partials are out of date.
    pub fn build_region(
        &self,
        genealogy: Genealogy,
        variables: &SharedVariables,
    ) -> (ChainState, TreeLikelihood<'a>) {
        let SharedVariables { grid, division_count, colony_rate_multiplier, ref parameters } = *variables;
        let mut site_model = self.site_model.clone();
        for (parameter, &value) in site_model.list_colony_variables().parameters.into_iter().zip(parameters) {
            *parameter = value;
        }
        let likelihood = TreeLikelihood::new(site_model, genealogy.tree.node_count());
        let time_model = grid.build_time_model(&self.model.parameters, division_count);
        (ChainState { colony_rate_multiplier, ..ChainState::new(genealogy, grid, time_model) }, likelihood)
    }

    /// Runs the sweeps of a region, and returns its final state and likelihood.
    pub fn sample_region(
        &self,
        mut chain: Chain<'a>,
        sweep_count: usize,
        is_burn_in: bool,
        range: HeightRange,
        progress: &ColonyProgress,
    ) -> Result<(ChainState, TreeLikelihood<'a>, RoundStatistics)> {
        (0..sweep_count).try_for_each(|_| chain.run_region_sweep(self.model, is_burn_in, range, progress))?;
        let colony_edits = compute_colony_multiplier_counts(chain.state(), &chain.mapping().branches);
        let moves = if is_burn_in { MoveStatistics::default() } else { chain.move_statistics() };
        let (state, mut likelihood) = chain.into_parts(self.model);
        let counts = likelihood
            .site_model_mut()
            .list_colony_variables()
            .counts
            .into_iter()
            .map(|count| *count)
            .collect();
        Ok((state, likelihood, RoundStatistics { counts, colony_edits, moves }))
    }

    pub fn solve(&self, subproblem: Subproblem, progress: &ColonyProgress) -> Result<Solution> {
        let Subproblem { genealogy, boundary, sweep_count, is_burn_in, .. } = subproblem;
        let (state, mut likelihood) = self.build_region(genealogy, &subproblem.variables);
        likelihood.set_root_outside_partial(boundary.outside);
        let state = ChainState { root_parent: boundary.parent, ..state };
        let mut chain =
            Chain::from_parts(state, likelihood, boundary.states, create_generator(subproblem.seed, 0));
        chain.insert_leaves(0..subproblem.new_cell_count, self.model, progress)?;
        let (state, likelihood, statistics) =
            self.sample_region(chain, sweep_count, is_burn_in, HeightRange::Nearby, progress)?;
        let get_size = |node| likelihood.get_leaf_count(node);
        let collapsed_clades = find_maximal_clades(&state.tree, get_size, subproblem.max_collapsed_cells)
            .into_iter()
            .filter(|&node| !state.tree.is_leaf(node))
            .map(|node| (node, get_size(node), likelihood.collapse_clade(&state.tree, node)))
            .collect();
        Ok(Solution { genealogy: state.genealogy, collapsed_clades, statistics })
    }
}

/// The roots, in preorder, of the largest clades that are leaves or have at most `max_size` cells.
pub(super) fn find_maximal_clades(
    tree: &BinaryTree,
    get_size: impl Fn(u32) -> u32,
    max_size: u32,
) -> Vec<u32> {
    let mut roots = Vec::new();
    let mut stack = vec![tree.root];
    while let Some(node) = stack.pop() {
        if tree.is_leaf(node) || get_size(node) <= max_size {
            roots.push(node);
        } else {
            stack.extend(tree.children[node as usize]);
        }
    }
    roots
}
