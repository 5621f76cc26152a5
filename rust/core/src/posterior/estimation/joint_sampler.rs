//! One iteration of the estimation: each colony's tree is updated, and then each parameter given the trees.

use rayon::prelude::*;

use super::time_parameters::update_time_parameters;
use crate::posterior::chain::Chain;
use crate::posterior::moves::rates::{
    compute_branch_multiplier_counts, compute_colony_multiplier_counts, count_colony_edits,
};
use crate::posterior::stepwise_addition::GrowingChain;
use crate::site_model::{
    BatchModel, EventCounts, Parameter, ParameterSampler, PartitionedModel,
    compute_gamma_poisson_log_likelihood,
};
use crate::{ColonyProgress, Result};

const MIN_EXPOSURE: f64 = 1e-12;

/// One chain per colony, and the batch-level parameters that they share.
pub(super) struct JointSampler<'a> {
    /// Never empty.
    chains: Vec<GrowingChain<'a>>,
    sampler: ParameterSampler<'a>,
    iteration_count: usize,
}

impl<'a> JointSampler<'a> {
    pub fn new(chains: Vec<GrowingChain<'a>>, sampler: ParameterSampler<'a>) -> Self {
        Self { chains, sampler, iteration_count: 0 }
    }

    pub fn model(&self) -> &BatchModel {
        &self.sampler.model
    }

    /// Adds cells until each tree has at least its final size over `divisor`.
    pub fn grow_trees(&mut self, divisor: usize, progress: &ColonyProgress) -> Result<()> {
        self.chains.par_iter_mut().try_for_each(|chain| {
            let cell_count = chain.state().tree.cell_count().div_ceil(divisor);
            chain.grow(cell_count, &self.sampler.model, progress)
        })
    }

    pub fn run_iteration(&mut self, progress: &ColonyProgress) -> Result<()> {
        self.chains
            .par_iter_mut()
            .try_for_each(|chain| chain.update_tree(&self.sampler.model, true, progress))?;
        let mapped_exposures: Vec<f64> =
            self.chains.iter().map(|chain| compute_total_exposure(chain)).collect();
        self.update_rate_spreads();
        self.chains
            .par_iter_mut()
            .for_each(|chain| chain.update_rate_multipliers(&self.sampler.model.parameters));
        update_time_parameters(&mut self.chains, &mut self.sampler, self.iteration_count);
        self.iteration_count += 1;
        self.chains.par_iter_mut().for_each(|chain| chain.update_colony_parameters(&self.sampler.model));
        self.update_edit_rates(&mapped_exposures);
        if !self.is_synchronous() {
            self.update_division_distribution();
        }
        let site_models: Vec<_> = self.chains.iter().map(|chain| chain.site_model()).collect();
        PartitionedModel::sample_batch_parameters(&site_models, &mut self.sampler);
        Ok(())
    }

    fn is_synchronous(&self) -> bool {
        self.chains[0].state().grid.is_synchronous()
    }

    /// Updates the spreads of the branch and colony rate multipliers, with the multipliers summed out.
    fn update_rate_spreads(&mut self) {
        let mut branch_counts = Vec::new();
        let mut colony_counts = Vec::new();
        for chain in &self.chains {
            let branches = &chain.mapping().branches;
            branch_counts.extend(
                (0..branches.len())
                    .map(|node| compute_branch_multiplier_counts(chain.state(), branches, node)),
            );
            colony_counts.push(compute_colony_multiplier_counts(chain.state(), branches));
        }
        for (parameter, counts) in
            [(Parameter::CellSpread, branch_counts), (Parameter::ColonySpread, colony_counts)]
        {
            self.sampler.update_log_normal_parameter(parameter, |spread| {
                compute_gamma_poisson_log_likelihood(&counts, 1.0, spread)
            });
        }
    }

    /// `mapped_exposures` are the total exposures of the colonies when their mappings were sampled. The columns'
    /// exposures are rescaled by the change since then in the heights and rate multipliers.
    fn update_edit_rates(&mut self, mapped_exposures: &[f64]) {
        let colonies = self.chains.iter().zip(mapped_exposures).map(|(chain, mapped_exposure)| {
            let factor = compute_total_exposure(chain) / mapped_exposure.max(MIN_EXPOSURE);
            let rescale_exposure =
                move |counts: &EventCounts| EventCounts { exposure: counts.exposure * factor, ..*counts };
            (chain.site_model(), chain.mapping().columns.iter().map(rescale_exposure))
        });
        PartitionedModel::sample_batch_rates(colonies, &mut self.sampler);
    }

    /// Sets the mean and standard deviation of the colonies' log division counts, shrunk toward their initial values.
    fn update_division_distribution(&mut self) {
        let initial = &self.sampler.initial_model.parameters;
        let log_counts: Vec<f64> =
            self.chains.iter().map(|chain| libm::log(chain.state().time_model.division_count)).collect();
        let colony_count = log_counts.len() as f64;

        let prior_weight = Parameter::Divisions.spec().prior_scale;
        let log_sum =
            log_counts.iter().sum::<f64>() + prior_weight * libm::log(initial[Parameter::Divisions]);
        self.sampler.set_if_free(Parameter::Divisions, libm::exp(log_sum / (colony_count + prior_weight)));

        let log_mean = libm::log(self.sampler.model.parameters[Parameter::Divisions]);
        let sum_of_squares: f64 = log_counts.iter().map(|log_count| (log_count - log_mean).powi(2)).sum();
        let prior_weight = Parameter::DivisionsSpread.spec().prior_scale;
        let degrees_of_freedom = colony_count - 1.0 + prior_weight;
        let variance = (sum_of_squares + prior_weight * initial[Parameter::DivisionsSpread].powi(2))
            / degrees_of_freedom;
        self.sampler.set_if_free(Parameter::DivisionsSpread, variance.sqrt());
    }
}

/// The expected number of edits in a chain's mapping, under its current state.
fn compute_total_exposure(chain: &Chain) -> f64 {
    count_colony_edits(chain.state(), &chain.mapping().branches).exposure
}
