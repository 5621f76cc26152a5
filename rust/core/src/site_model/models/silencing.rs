//! Missing cassettes: heritable silencing, and dropout in single cells.
//!
//! Whether a site is missing does not depend on its edit, so the pattern of missing cassettes is
//! independent evidence about the tree. A column is a cassette, with the states active (0) and silenced.

use crate::random::RandomGenerator;
use crate::site_model::batch_model::BatchModel;
use crate::site_model::calls::EncodedColony;
use crate::site_model::interface::{RateSource, SiteModel, Tip};
use crate::site_model::outcome_processes::ExplicitOutcomes;
use crate::site_model::parameter_sampler::ParameterSampler;
use crate::site_model::parameters::Parameter;
use crate::site_model::partial::ColumnsMut;
use crate::site_model::process::ProcessSelector;
use crate::site_model::readout_errors::ReadoutErrors;
use crate::site_model::statistics::{ColonyVariables, TrialCounts};

/// The partition of a colony's cassettes.
#[derive(Debug, Clone)]
pub(in crate::site_model) struct SilencingModel<'a> {
    data: &'a EncodedColony<'a>,
    /// One per cassette.
    dropout_probabilities: Vec<f32>,
    /// For each cassette, the dropouts among the cells in which it is active.
    dropout_counts: Vec<TrialCounts>,
}

impl<'a> SilencingModel<'a> {
    pub fn new(data: &'a EncodedColony<'a>, model: &BatchModel) -> Self {
        Self {
            data,
            dropout_probabilities: vec![model.parameters[Parameter::Dropout] as f32; data.cassette_count()],
            dropout_counts: vec![TrialCounts::default(); data.cassette_count()],
        }
    }
}

impl SiteModel for SilencingModel<'_> {
    fn column_count(&self) -> usize {
        self.data.cassette_count()
    }

    fn select_process<S: ProcessSelector>(&self) -> S {
        S::from_process::<2, ExplicitOutcomes>()
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn get_rate_source(&self, _: usize) -> RateSource {
        RateSource::Shared(Parameter::Silencing)
    }

    fn write_tip_partial(&self, tip: Tip, _: &ReadoutErrors, mut partial: ColumnsMut) {
        let cassettes = self.data.get_missing_cassettes(tip.cell).iter().zip(&self.dropout_probabilities);
        for (column, (&is_missing, &dropout_probability)) in cassettes.enumerate() {
            partial.write_loss_likelihoods(column, is_missing, dropout_probability);
        }
    }

    fn reset_statistics(&mut self) {
        self.dropout_counts.fill(TrialCounts::default());
    }

    fn record_tip(&mut self, tip: Tip, states: &[u32], _: &mut ReadoutErrors, _: &mut RandomGenerator) {
        let cassettes = states.iter().zip(self.data.get_missing_cassettes(tip.cell));
        for (counts, (&state, &is_missing)) in self.dropout_counts.iter_mut().zip(cassettes) {
            if state == 0 {
                counts.record_trial(is_missing);
            }
        }
    }

    fn list_colony_variables<'m>(&'m mut self, variables: &mut ColonyVariables<'m>) {
        variables.parameters.extend(&mut self.dropout_probabilities);
        variables.counts.extend(self.dropout_counts.iter_mut().flat_map(TrialCounts::as_mut_array));
    }

    fn sample_colony_parameters(&mut self, model: &BatchModel, rng: &mut RandomGenerator) {
        let mean = model.parameters[Parameter::Dropout];
        let spread = model.parameters[Parameter::DropoutSpread];
        for (probability, counts) in self.dropout_probabilities.iter_mut().zip(&self.dropout_counts) {
            *probability = counts.sample_probability(mean, spread, rng);
        }
    }

    fn sample_batch_parameters(partitions: &[&Self], sampler: &mut ParameterSampler) {
        let cassettes: Vec<_> =
            partitions.iter().flat_map(|partition| &partition.dropout_counts).copied().collect();
        sampler.update_error_probability(Parameter::Dropout, Parameter::DropoutSpread, &cassettes);
    }
}
