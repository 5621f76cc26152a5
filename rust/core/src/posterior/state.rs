//! The variables that one Markov chain samples, apart from the site model's colony-level parameters.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::genealogy::Genealogy;
use crate::likelihood::{Branch, ScaledTree};
use crate::site_model::{Parameter, ParameterTable, Partial, StepMatrices, Tip};
use crate::tree::{BinaryTree, NONE};
use crate::tree_prior::{BranchingProcess, EditClock, TimePoint, TreePrior};

/// The time grid cannot represent cell cycles of fewer steps than this.
const MIN_STEPS_PER_CYCLE: f64 = 3.0;
const MIN_DIVISION_COUNT: f64 = 0.5;

/// The tree prior and the clock, under which a chain's node heights were sampled.
#[derive(Clone)]
pub(super) struct TimeModel {
    pub prior: Arc<TreePrior>,
    pub clock: Arc<EditClock>,
    /// The duration of the experiment in mean cell cycles. A synchronous prior does not use it.
    pub division_count: f64,
}

/// The time grid of a chain, and the cells that it samples.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct TimeGrid {
    pub origin_height: u8,
    /// `Some` for a synchronous tree, which has one grid step per generation.
    pub generation_count: Option<u32>,
    /// The fraction of the colony's cells that are in the tree, in (0, 1].
    pub subsample_fraction: f64,
}

impl TimeGrid {
    #[inline]
    pub fn is_synchronous(&self) -> bool {
        self.generation_count.is_some()
    }

    /// The top of the founder's branch.
    pub fn origin(&self) -> TimePoint {
        TimePoint { height: self.origin_height, class: 0 }
    }

    fn max_division_count(&self) -> f64 {
        (f64::from(self.origin_height) / MIN_STEPS_PER_CYCLE).max(MIN_DIVISION_COUNT)
    }

    pub fn can_represent(&self, division_count: f64) -> bool {
        self.is_synchronous() || (MIN_DIVISION_COUNT..=self.max_division_count()).contains(&division_count)
    }

    /// The division count from which the chains of a colony of `cell_count` cells start.
    pub fn compute_initial_division_count(&self, parameters: &ParameterTable, cell_count: f64) -> f64 {
        let mut division_count = parameters[Parameter::Divisions];
        if parameters[Parameter::DivisionsSpread] > 0.0 {
            division_count = division_count.max(libm::log2(cell_count / parameters[Parameter::Sampled]));
        }
        division_count.clamp(MIN_DIVISION_COUNT, self.max_division_count())
    }

    pub fn build_prior(&self, parameters: &ParameterTable, division_count: f64) -> Arc<TreePrior> {
        if self.is_synchronous() {
            return Arc::new(TreePrior::new_synchronous(self.origin_height));
        }
        let process = BranchingProcess {
            division_count,
            cycle_spread: parameters[Parameter::CycleSpread],
            death_probability: parameters[Parameter::Death],
            sampling_probability: parameters[Parameter::Sampled] * self.subsample_fraction,
            class_change_probability: parameters[Parameter::GrowthChange],
            growth_ratio: parameters[Parameter::GrowthRatio],
        };
        Arc::new(TreePrior::from_branching_process(self.origin_height, process))
    }

    pub fn build_time_model(&self, parameters: &ParameterTable, division_count: f64) -> TimeModel {
        let [fade, stem] = [Parameter::Fade, Parameter::Stem].map(|parameter| parameters[parameter]);
        let clock = Arc::new(EditClock::new(fade, stem, self.origin_height, self.is_synchronous()));
        TimeModel { prior: self.build_prior(parameters, division_count), clock, division_count }
    }
}

/// The sampled states of a trait, as a factor of the weight of each branch.
#[derive(Clone)]
pub(super) struct TraitWeights {
    pub matrices: StepMatrices,
    /// The states at the top and the bottom of the branch above each node.
    pub branch_states: Arc<[(usize, usize)]>,
}

/// A point in the state space of a chain. It holds no partial likelihoods.
pub(super) struct ChainState {
    pub genealogy: Genealogy,
    /// The top of the root's branch: the origin, or the parent of the clade that the chain samples.
    pub root_parent: TimePoint,
    pub grid: TimeGrid,
    pub time_model: TimeModel,
    /// The colony's edit rate relative to the batch model.
    pub colony_rate_multiplier: f32,
    /// What the node heights are conditioned on, if the chain has a trait.
    pub trait_weights: Option<TraitWeights>,
}

impl Deref for ChainState {
    type Target = Genealogy;

    #[inline(always)]
    fn deref(&self) -> &Genealogy {
        &self.genealogy
    }
}

impl DerefMut for ChainState {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Genealogy {
        &mut self.genealogy
    }
}

impl ChainState {
    pub fn new(genealogy: Genealogy, grid: TimeGrid, time_model: TimeModel) -> Self {
        Self {
            genealogy,
            root_parent: grid.origin(),
            grid,
            time_model,
            colony_rate_multiplier: 1.0,
            trait_weights: None,
        }
    }

    /// The top of the branch above `node`.
    #[inline(always)]
    pub fn get_parent_point(&self, node: u32) -> TimePoint {
        match self.tree.parents[node as usize] {
            NONE => self.root_parent,
            parent => self.get_point(parent),
        }
    }

    /// The heights of the parent and of `node`.
    #[inline]
    pub fn get_branch_heights(&self, node: u32) -> (u8, u8) {
        self.tree.get_branch_heights(node, self.root_parent.height)
    }

    /// The prior weight of the branch above `node`.
    #[inline]
    pub fn get_branch_weight(&self, node: u32) -> f32 {
        self.time_model.prior.get_branch_weight(self.get_parent_point(node), self.get_point(node))
    }

    /// Whether a topological constraint, if there is one, lets subtrees move between two internal nodes.
    #[inline]
    pub fn is_same_polytomy(&self, first: u32, second: u32) -> bool {
        self.nodes[first as usize].polytomy == self.nodes[second as usize].polytomy
    }

    /// The number of grid steps between two heights in which a trait evolves. A synchronous stem has none.
    #[inline]
    pub fn count_steps(&self, (parent_height, height): (u8, u8)) -> u8 {
        let founder_height = self.grid.origin_height - u8::from(self.grid.is_synchronous());
        parent_height.min(founder_height).saturating_sub(height)
    }

    /// A branch between `heights` that has `rate_multiplier`, with `partial` at one of its ends.
    #[inline(always)]
    pub fn build_branch<'p>(
        &self,
        partial: &'p Partial,
        rate_multiplier: f32,
        heights: (u8, u8),
    ) -> Branch<'p> {
        Branch::new(partial, self.compute_scaled_length(rate_multiplier, heights))
            .with_step_count(self.count_steps(heights))
    }

    #[inline(always)]
    pub fn compute_scaled_length(&self, rate_multiplier: f32, heights: (u8, u8)) -> f32 {
        self.colony_rate_multiplier * rate_multiplier * self.time_model.clock.scaled_branch_length(heights)
    }
}

impl ScaledTree for ChainState {
    #[inline]
    fn tree(&self) -> &BinaryTree {
        &self.tree
    }

    #[inline]
    fn scaled_branch_length(&self, node: u32) -> f32 {
        self.compute_scaled_length(self.nodes[node as usize].rate_multiplier, self.get_branch_heights(node))
    }

    #[inline(always)]
    fn attach_branch<'p>(&self, node: u32, partial: &'p Partial) -> Branch<'p> {
        self.build_branch(partial, self.nodes[node as usize].rate_multiplier, self.get_branch_heights(node))
    }

    #[inline]
    fn get_tip(&self, leaf: u32) -> Option<Tip> {
        let node = &self.nodes[leaf as usize];
        (node.cell != NONE).then_some(Tip { cell: node.cell as usize, status: node.status })
    }
}
