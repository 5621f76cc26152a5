//! Independent sites that are edited once, read out as calls or as per-state scores.
//!
//! A column is a site, and its state is the call that an error-free readout would give. Outcome
//! frequencies come from the batch model if it has them, and otherwise from a Dirichlet process.
//! The model of deletions has one more column for each span of sites that a deletion covers.

use rand::RngExt;

use crate::random::RandomGenerator;
use crate::recording::{Batch, MISSING, Readout, StateLikelihoods, UNEDITED};
use crate::site_model::batch_model::BatchModel;
use crate::site_model::call_matrix::{CallMatrix, MISSING_CALL, UNEDITED_CALL, is_definite, is_edit};
use crate::site_model::calls::EncodedColony;
use crate::site_model::deletion_alleles::Span;
use crate::site_model::interface::{
    CellStatus, DecodedState, RateSource, RecorderModel, SiteModel, Tip, find_most_probable_row,
};
use crate::site_model::lumped_outcomes::{self as lumped, LumpedOutcomes};
use crate::site_model::outcome_frequencies::{
    EDITED_MISREAD_PROBABILITY, StateCounts, look_up_frequencies, pool_frequencies,
    sample_outcome_frequencies, update_diversity,
};
use crate::site_model::outcome_processes::ExplicitOutcomes;
use crate::site_model::parameter_sampler::ParameterSampler;
use crate::site_model::parameters::Parameter;
use crate::site_model::partial::{Columns, ColumnsMut};
use crate::site_model::process::ProcessSelector;
use crate::site_model::readout_errors::{AmbiguityRates, ReadoutErrors};
use crate::site_model::statistics::ColonyVariables;
use crate::{Error, Result};

/// The largest number of observed outcomes of a site for which each has its own row.
const MAX_EXPLICIT_OUTCOMES: usize = 8;
/// The same if the colony has neither scores nor ambiguous entries, which the lumped process cannot represent.
const MAX_EXPLICIT_DEFINITE_OUTCOMES: usize = 4;
/// The observed outcomes, the unedited state, and one row for all unobserved outcomes.
const MAX_ROW_COUNT: usize = MAX_EXPLICIT_OUTCOMES + 2;

pub(in crate::site_model) type CharacterModel<'a> = IndependentColumns<'a, false>;
pub(in crate::site_model) type DeletionModel<'a> = IndependentColumns<'a, true>;

/// The partition of a colony's sites, followed by its spans if `HAS_DELETIONS`.
#[derive(Debug, Clone)]
pub(in crate::site_model) struct IndependentColumns<'a, const HAS_DELETIONS: bool> {
    matrix: &'a CallMatrix,
    site_indices: &'a [usize],
    spans: &'a [Span],
    evidence: Option<&'a StateLikelihoods>,
    /// The largest number of outcomes that the colony shows in one column.
    max_outcome_count: usize,
    /// For each column, the frequency of each observed outcome, and then of all others together.
    outcome_frequencies: Vec<Vec<f32>>,
    /// For each column, the probability of each call given a misread. Empty if the batch model has none.
    misread_frequencies: Vec<Vec<f32>>,
    /// `None` if the colony has no ambiguous entry.
    ambiguity_rates: Option<AmbiguityRates>,
    /// The edits of the stochastic mapping, in the shape of `outcome_frequencies`.
    edit_counts: Vec<Vec<u32>>,
    /// For each column and definite call, the misreads of single cells in the stochastic mapping.
    misread_counts: Vec<Vec<u32>>,
}

impl<'a, const HAS_DELETIONS: bool> RecorderModel<'a> for IndependentColumns<'a, HAS_DELETIONS> {
    const NAME: &'static str = if HAS_DELETIONS { "deletions" } else { "characters" };
    const CAN_HAVE_OUTLIERS: bool = true;

    fn validate_batch(_: &BatchModel, batch: &Batch) -> Result<()> {
        if batch.has_counts() { Err(build_readout_error(Self::NAME)) } else { Ok(()) }
    }

    fn from_colony(data: &'a EncodedColony<'a>, model: &BatchModel) -> Result<Self> {
        let Readout::Characters { evidence, .. } = &data.colony().readout else {
            return Err(build_readout_error(Self::NAME));
        };
        // Scores describe single sites, so they cannot be divided between sites and spans.
        let (matrix, spans) = if HAS_DELETIONS && evidence.is_none() {
            let encoding = data.get_deletion_encoding();
            (&encoding.matrix, encoding.spans.as_slice())
        } else {
            (data.matrix(), [].as_slice())
        };
        let max_outcome_count = matrix.outcomes().iter().map(Vec::len).max().unwrap_or(0);
        if evidence.is_some() && max_outcome_count > MAX_EXPLICIT_OUTCOMES {
            return Err(Error::LimitExceeded(format!(
                "scores may cover at most {MAX_EXPLICIT_OUTCOMES} edited states, got {max_outcome_count}; \
                 omit scores to use the calls alone"
            )));
        }
        let entry_count = data.colony().cell_count() * matrix.column_count();
        let zero_counts: Vec<_> =
            matrix.outcomes().iter().map(|outcomes| vec![0; outcomes.len() + 1]).collect();
        let mut partition = Self {
            matrix,
            site_indices: &data.colony().site_indices,
            spans,
            evidence: evidence.as_ref(),
            max_outcome_count,
            outcome_frequencies: Vec::new(),
            misread_frequencies: vec![Vec::new(); matrix.column_count()],
            ambiguity_rates: AmbiguityRates::new(matrix.candidate_sets().len(), entry_count),
            edit_counts: zero_counts.clone(),
            misread_counts: zero_counts,
        };
        // Until edits are counted on a tree, each observed outcome is assumed to have arisen once.
        for (column, outcomes) in matrix.outcomes().iter().enumerate() {
            let diversity = partition.get_diversity(column, model) as f32;
            let weights = std::iter::repeat_n(1.0, outcomes.len()).chain([diversity]);
            let total_weight = outcomes.len() as f32 + diversity;
            partition.outcome_frequencies.push(weights.map(|weight| weight / total_weight).collect());
        }
        Ok(partition)
    }
}

pub(super) fn build_readout_error(site_model: &str) -> Error {
    Error::InvalidInput(format!(
        "site_model is {site_model:?}, but the recording holds counts; estimate a new model"
    ))
}

impl<const HAS_DELETIONS: bool> SiteModel for IndependentColumns<'_, HAS_DELETIONS> {
    fn column_count(&self) -> usize {
        self.matrix.column_count()
    }

    fn select_process<S: ProcessSelector>(&self) -> S {
        let has_edit_pair = |calls: &Vec<u32>| calls.iter().filter(|&&call| is_edit(call)).count() == 2;
        match self.max_outcome_count {
            ..=2 => S::from_process::<4, ExplicitOutcomes>(),
            3..=MAX_EXPLICIT_DEFINITE_OUTCOMES => S::from_process::<6, ExplicitOutcomes>(),
            _ if !self.is_lumped() => S::from_process::<MAX_ROW_COUNT, ExplicitOutcomes>(),
            _ if self.matrix.candidate_sets().iter().any(has_edit_pair) => {
                S::from_process::<{ lumped::CALL_PAIR_ROW_COUNT }, LumpedOutcomes>()
            }
            _ => S::from_process::<{ lumped::SINGLE_CALL_ROW_COUNT }, LumpedOutcomes>(),
        }
    }

    fn get_rate_source(&self, column: usize) -> RateSource {
        match self.site_indices.get(column) {
            Some(&site_index) => RateSource::Site(site_index),
            None => RateSource::Shared(Parameter::DeletionRate),
        }
    }

    fn apply_batch_model(&mut self, model: &BatchModel, mut frequencies: ColumnsMut) {
        for (site, (&site_index, outcomes)) in
            self.site_indices.iter().zip(self.matrix.outcomes()).enumerate()
        {
            let parameters = &model.sites[site_index];
            if !parameters.outcome_frequencies.is_empty() {
                self.outcome_frequencies[site] =
                    look_up_frequencies(&parameters.outcome_frequencies, outcomes.iter().copied());
            }
            if !parameters.misread_frequencies.is_empty() {
                let states = [UNEDITED].into_iter().chain(outcomes.iter().copied());
                self.misread_frequencies[site] = look_up_frequencies(&parameters.misread_frequencies, states);
            }
        }
        if !self.is_lumped() {
            for (column, column_frequencies) in self.outcome_frequencies.iter().enumerate() {
                for (outcome_index, &frequency) in column_frequencies.iter().enumerate() {
                    frequencies[(outcome_index + 1, column)] = frequency;
                }
            }
        }
    }

    fn write_tip_partial(&self, tip: Tip, errors: &ReadoutErrors, mut partial: ColumnsMut) {
        let misread_probability = errors.get_misread_probability(tip.status);
        for (column, call) in self.matrix.get_calls(tip.cell).iter().enumerate() {
            if let Some(scores) = self.compute_relative_scores(tip.cell, column) {
                let baseline =
                    misread_probability * self.compute_misread_score(tip.status, column, *call, &scores);
                partial.fill_column(column, |row| baseline + (1.0 - misread_probability) * scores[row]);
            } else if *call != MISSING_CALL {
                let factor = self
                    .ambiguity_rates
                    .as_ref()
                    .map_or(1.0, |rates| rates.get_likelihood(tip.status, *call));
                let baseline =
                    factor * misread_probability * self.sum_misread_frequencies(tip.status, column, call);
                let peak = factor * (1.0 - misread_probability);
                let candidates = self.matrix.get_candidates(call);
                if self.is_lumped() {
                    self.write_lumped_column(column, candidates, baseline, peak, &mut partial);
                } else {
                    partial.fill_column(column, |_| baseline);
                    candidates.iter().for_each(|&candidate| partial[(candidate as usize, column)] += peak);
                }
            }
        }
    }

    fn reset_statistics(&mut self) {
        self.edit_counts.iter_mut().chain(&mut self.misread_counts).for_each(|counts| counts.fill(0));
        self.ambiguity_rates.iter_mut().for_each(AmbiguityRates::reset_statistics);
    }

    fn record_edit(&mut self, column: usize, state: u32) {
        if state != MISSING_CALL {
            let counts = &mut self.edit_counts[column];
            let outcome_index = (state as usize).min(counts.len()) - 1;
            counts[outcome_index] += 1;
        }
    }

    fn record_tip(
        &mut self,
        tip: Tip,
        states: &[u32],
        errors: &mut ReadoutErrors,
        rng: &mut RandomGenerator,
    ) {
        let misread_probability = errors.get_misread_probability(tip.status);
        for (column, (&call, &state)) in self.matrix.get_calls(tip.cell).iter().zip(states).enumerate() {
            if call == MISSING_CALL {
                continue;
            }
            if let Some(rates) = &mut self.ambiguity_rates {
                rates.record_call(tip.status, call);
            }
            if tip.status == CellStatus::Doublet || !is_definite(call) {
                continue;
            }
            let (misread_frequency, state_likelihood) = match self.compute_relative_scores(tip.cell, column) {
                Some(scores) => {
                    (self.compute_misread_score(tip.status, column, call, &scores), scores[state as usize])
                }
                None => (self.get_misread_frequency(column, call), f32::from(state == call)),
            };
            let misread_likelihood = misread_probability * misread_frequency;
            let likelihood = misread_likelihood + (1.0 - misread_probability) * state_likelihood;
            let is_misread = rng.random::<f32>() * likelihood < misread_likelihood;
            errors.record_call(tip.status, is_misread);
            self.misread_counts[column][call as usize] += u32::from(is_misread);
        }
    }

    fn list_colony_variables<'m>(&'m mut self, variables: &mut ColonyVariables<'m>) {
        variables.parameters.extend(self.outcome_frequencies.iter_mut().flatten());
        variables.counts.extend(self.edit_counts.iter_mut().chain(&mut self.misread_counts).flatten());
        self.ambiguity_rates.iter_mut().for_each(|rates| rates.list_colony_variables(variables));
    }

    fn sample_colony_parameters(&mut self, model: &BatchModel, rng: &mut RandomGenerator) {
        for (column, (edits, misreads)) in self.edit_counts.iter().zip(&self.misread_counts).enumerate() {
            if self
                .site_indices
                .get(column)
                .is_none_or(|&site| model.sites[site].outcome_frequencies.is_empty())
            {
                // A misread that shows an edit is one more draw from the outcome frequencies.
                let counts = edits
                    .iter()
                    .zip(misreads[1..].iter().chain(&[0]))
                    .map(|(edits, misreads)| edits + misreads);
                let diversity = self.get_diversity(column, model);
                sample_outcome_frequencies(counts, diversity, &mut self.outcome_frequencies[column], rng);
            }
        }
        if let Some(rates) = &mut self.ambiguity_rates {
            rates.sample_probabilities(rng);
        }
    }

    fn sample_batch_parameters(partitions: &[&Self], sampler: &mut ParameterSampler) {
        if partitions.is_empty() {
            return;
        }
        let counts =
            partitions.iter().map(|partition| partition.edit_counts.split_at(partition.site_indices.len()));
        update_diversity(Parameter::Diversity, counts.clone().flat_map(|(sites, _)| sites), sampler);
        update_diversity(Parameter::DeletionDiversity, counts.flat_map(|(_, spans)| spans), sampler);
        if sampler.settings.has_shared_alphabet {
            let mut edit_counts: StateCounts = vec![Default::default(); sampler.model.sites.len()];
            let mut misread_counts = edit_counts.clone();
            partitions
                .iter()
                .for_each(|partition| partition.add_state_counts(&mut edit_counts, &mut misread_counts));
            pool_frequencies(&edit_counts, &misread_counts, sampler);
        }
    }

    /// An edit to an outcome that no cell shows is decoded as [`MISSING`].
    fn decode_states(&self, marginals: Columns, states: &mut Vec<DecodedState>) {
        let first_index = states.len();
        for (site, &site_index) in self.site_indices.iter().enumerate() {
            let (state, probability) = self.decode_column(&marginals, site);
            states.push(DecodedState { site_index, state, probability });
        }
        // A longer deletion can overwrite a shorter one, but not the reverse, so it is applied later.
        let mut spans: Vec<_> = self.spans.iter().zip(self.site_indices.len()..).collect();
        spans.sort_by_key(|(span, _)| span.sites.len());
        for (span, column) in spans {
            let (state, probability) = self.decode_column(&marginals, column);
            if state > UNEDITED {
                let site_states = &mut states[first_index..][span.sites.clone()];
                for (decoded, &state) in site_states.iter_mut().zip(&span.deletions[state as usize - 1]) {
                    *decoded = DecodedState { state, probability, ..*decoded };
                }
            }
        }
    }
}

impl<const HAS_DELETIONS: bool> IndependentColumns<'_, HAS_DELETIONS> {
    /// Whether the columns follow [`LumpedOutcomes`].
    #[inline]
    fn is_lumped(&self) -> bool {
        let is_definite = self.evidence.is_none() && self.ambiguity_rates.is_none();
        self.max_outcome_count
            > if is_definite { MAX_EXPLICIT_DEFINITE_OUTCOMES } else { MAX_EXPLICIT_OUTCOMES }
    }

    fn get_diversity(&self, column: usize, model: &BatchModel) -> f64 {
        let is_site = column < self.site_indices.len();
        model.parameters[if is_site { Parameter::Diversity } else { Parameter::DeletionDiversity }]
    }

    /// Writes a likelihood of `baseline` for every state, plus `peak` for each of the ascending `candidates`.
    #[inline]
    fn write_lumped_column(
        &self,
        column: usize,
        candidates: &[u32],
        baseline: f32,
        peak: f32,
        partial: &mut ColumnsMut,
    ) {
        let edits = candidates.strip_prefix(&[UNEDITED_CALL]).unwrap_or(candidates);
        partial[(lumped::UNEDITED_ROW, column)] =
            baseline + if edits.len() < candidates.len() { peak } else { 0.0 };
        // A peak has at most two calls, so more candidates stand for any edit.
        partial[(lumped::BASELINE_ROW, column)] = baseline + if edits.len() > 2 { peak } else { 0.0 };
        if let &[first @ last] | &[first, last] = edits {
            let frequencies = edits.iter().map(|&call| self.outcome_frequencies[column][call as usize - 1]);
            let last_row = partial.row_count() - 1;
            partial[(lumped::PEAK_ROW, column)] = peak;
            partial[(lumped::FREQUENCY_ROW, column)] = frequencies.sum();
            partial[(lumped::CALL_ROW, column)] = first as f32;
            partial[(last_row, column)] = last as f32;
        }
    }

    /// The most probable state of a column, and its probability.
    fn decode_column(&self, marginals: &Columns, column: usize) -> (i32, f32) {
        if !self.is_lumped() {
            let (row, probability) = find_most_probable_row(marginals, column, marginals.row_count());
            return (self.matrix.decode_call(column, row), probability);
        }
        let (row, probability) = find_most_probable_row(marginals, column, lumped::FREQUENCY_ROW);
        let state = match (row, marginals[(lumped::CALL_ROW, column)] as usize) {
            (lumped::UNEDITED_ROW, _) => UNEDITED,
            (lumped::PEAK_ROW, call @ 1..) => self.matrix.decode_call(column, call),
            _ => MISSING,
        };
        (state, probability)
    }

    /// Adds the edits and misreads of the stochastic mapping to the counts of the batch's sites.
    fn add_state_counts(&self, edit_counts: &mut StateCounts, misread_counts: &mut StateCounts) {
        for (site, &site_index) in self.site_indices.iter().enumerate() {
            for (&state, &count) in self.matrix.outcomes()[site].iter().zip(&self.edit_counts[site]) {
                *edit_counts[site_index].entry(state).or_default() += f64::from(count);
            }
            for (call, &count) in
                self.misread_counts[site].iter().enumerate().filter(|(_, count)| **count > 0)
            {
                *misread_counts[site_index].entry(self.matrix.decode_call(site, call)).or_default() +=
                    f64::from(count);
            }
        }
    }

    /// The probability of the definite `call`, given that a single cell is misread.
    #[inline]
    fn get_misread_frequency(&self, column: usize, call: u32) -> f32 {
        match self.misread_frequencies[column].get(call as usize) {
            Some(&frequency) => frequency,
            None if call == UNEDITED_CALL => 1.0 - EDITED_MISREAD_PROBABILITY,
            None => EDITED_MISREAD_PROBABILITY * self.outcome_frequencies[column][call as usize - 1],
        }
    }

    /// The probability of the definite `call`, given that it does not come from the cell that shows `own_call`.
    /// The second cell of a doublet is one of the colony's other cells, or an unobserved one that counts as one more.
    #[inline]
    fn compute_foreign_frequency(&self, status: CellStatus, column: usize, call: u32, own_call: u32) -> f32 {
        let misread_frequency = self.get_misread_frequency(column, call);
        if status != CellStatus::Doublet {
            return misread_frequency;
        }
        let (call_count, total_count) = self.matrix.get_cell_counts(column, call);
        // One other cell with an edit is not counted, or two sisters could each attribute their edit to the other.
        let other_call_count =
            call_count.saturating_sub(u32::from(call == own_call) + u32::from(is_edit(call)));
        let other_total_count = total_count - u32::from(is_definite(own_call));
        (other_call_count as f32 + misread_frequency) / (other_total_count + 1) as f32
    }

    /// The probability of any candidate of `call`, given that it does not come from the cell itself.
    #[inline]
    fn sum_misread_frequencies(&self, status: CellStatus, column: usize, call: &u32) -> f32 {
        let candidates = self.matrix.get_candidates(call).iter();
        candidates.map(|&candidate| self.compute_foreign_frequency(status, column, candidate, *call)).sum()
    }

    /// The likelihood of an image with these `scores`, given that it does not come from the cell itself.
    fn compute_misread_score(&self, status: CellStatus, site: usize, own_call: u32, scores: &[f32]) -> f32 {
        let calls = 0..=self.matrix.outcomes()[site].len();
        calls
            .map(|call| scores[call] * self.compute_foreign_frequency(status, site, call as u32, own_call))
            .sum()
    }

    /// The likelihood of an entry's image under each call, relative to the largest. `None` without an image.
    #[inline]
    fn compute_relative_scores(&self, cell: usize, site: usize) -> Option<[f32; MAX_ROW_COUNT]> {
        let StateLikelihoods { state_count, log_likelihoods } = self.evidence?;
        let log_scores =
            &log_likelihoods[(cell * self.column_count() + site) * state_count..][..*state_count];
        let max_log_score = log_scores.iter().fold(f32::NEG_INFINITY, |max, &score| max.max(score));
        if !max_log_score.is_finite() || log_scores.iter().any(|score| score.is_nan()) {
            return None;
        }
        Some(std::array::from_fn(|call| {
            log_scores.get(call).map_or(0.0, |score| libm::expf(score - max_log_score))
        }))
    }
}
