//! The observations of a discrete trait, for all colonies and for one.

use std::sync::Arc;

use crate::random::hash_name;
use crate::tree::Tree;
use crate::{Error, NameList, Result};

const MAX_STATE_COUNT: usize = 32;

/// A discrete trait of the cells of a batch, and the constraints on its process.
#[derive(Debug, Clone, Copy)]
pub struct TraitData<'a> {
    /// The number of states, at most 32.
    pub state_count: usize,
    /// A row-major matrix of likelihoods, observations by states.
    pub emissions: &'a [f64],
    /// The row of `emissions` of each leaf of the point estimates, one colony after another.
    pub observations: &'a [u32],
    /// Row-major: whether each transition is possible.
    pub is_allowed: &'a [bool],
    /// The state of every founder, or `None` to estimate their distribution.
    pub founder_state: Option<usize>,
}

/// The trait of one colony.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ColonyTrait<'a> {
    pub point_estimate: &'a Tree,
    /// One per leaf of `point_estimate`.
    pub observations: &'a [u32],
    pub(super) data: &'a TraitData<'a>,
    pub(super) seed: u64,
}

impl<'a> ColonyTrait<'a> {
    /// Validates `data`, and divides it among the colonies.
    pub fn split_data(
        data: &'a TraitData<'a>,
        point_estimates: &'a [Arc<Tree>],
        colony_names: &NameList,
        seed: u64,
    ) -> Result<Vec<Self>> {
        let state_count = data.state_count;
        let cell_count: usize = point_estimates.iter().map(|tree| tree.leaves().count()).sum();
        if !(1..=MAX_STATE_COUNT).contains(&state_count)
            || data.is_allowed.len() != state_count * state_count
            || data.founder_state.is_some_and(|state| state >= state_count)
            || data.observations.iter().any(|&row| (row as usize + 1) * state_count > data.emissions.len())
            || data.observations.len() != cell_count
            || colony_names.len() != point_estimates.len()
        {
            return Err(Error::InvalidInput(format!(
                "the trait must have 1 to {MAX_STATE_COUNT} states and one valid observation per leaf; got \
                 {state_count} states and {} observations for {cell_count} leaves",
                data.observations.len()
            )));
        }
        let mut remaining_observations = data.observations;
        let create_colony = |(index, tree): (usize, &'a Arc<Tree>)| {
            let observations;
            (observations, remaining_observations) = remaining_observations.split_at(tree.leaves().count());
            Self { point_estimate: tree, observations, data, seed: hash_name(seed, &colony_names[index]) }
        };
        Ok(point_estimates.iter().enumerate().map(create_colony).collect())
    }

    /// The likelihood of each state, given the observation of `cell`.
    #[inline]
    pub fn get_likelihoods(&self, cell: usize) -> &'a [f64] {
        &self.data.emissions[self.observations[cell] as usize * self.data.state_count..]
            [..self.data.state_count]
    }
}
