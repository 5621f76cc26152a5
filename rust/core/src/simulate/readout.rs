//! Measurement error: from the true states of the sampled cells to observed calls or transcript counts.

use rand::RngExt;
use rand_distr::Binomial;

use super::RecorderModel;
use super::gamma_factor::GammaFactor;
use crate::random::RandomGenerator;
use crate::recording::{MISSING, Readout, UNEDITED};
use crate::{ProgressMonitor, Result};

/// Up to this many trials, summing Bernoulli draws is faster than constructing a binomial sampler.
const MAX_BERNOULLI_TRIAL_COUNT: u32 = 24;

/// The measurement of the sampled cells.
#[derive(Debug, Clone)]
pub enum ReadoutModel {
    /// One called state per site.
    Calls(CallErrorModel),
    /// Total and colocalized transcript counts per barcode.
    SmFish(SmFishModel),
}

/// Errors in called states, independent between cells.
#[derive(Debug, Clone, Copy)]
pub struct CallErrorModel {
    /// The probability that a cassette of a cell is missing.
    pub dropout_probability: f64,
    /// The probability that a call is replaced by a random outcome, or by the unedited state if that outcome
    /// is the true one.
    pub misread_probability: f64,
    /// The probability that a cell is a doublet, which shows each cassette of another cell with probability 1/2.
    pub doublet_probability: f64,
    /// The probability that a call lists a random outcome as a second candidate.
    pub ambiguity_probability: f64,
}

/// What a readout adds to its matrices. Each vector is empty if the probability of its effect is 0.
#[derive(Debug, Clone, Default)]
pub struct CallAnnotations {
    /// Whether each cell is a doublet.
    pub is_doublet: Vec<bool>,
    /// The second candidate state of each entry, or [`MISSING`] if it has none.
    pub alternative_states: Vec<i32>,
}

/// Gamma-distributed transcript counts with binomial colocalization.
#[derive(Debug, Clone)]
pub struct SmFishModel {
    /// Barcode `i` has the distribution `expression[i % expression.len()]`.
    pub expression: Vec<BarcodeExpression>,
    /// The probability that a transcript of an intact scratchpad colocalizes.
    pub intact_colocalization: f64,
    /// The probability that a transcript of a collapsed scratchpad colocalizes.
    pub collapsed_colocalization: f64,
    /// Total counts are truncated to this value.
    pub max_count: u32,
}

/// The distribution of a barcode's transcript count, summed over its integrations.
#[derive(Debug, Clone, Copy)]
pub struct BarcodeExpression {
    /// The mean count per cell.
    pub mean: f64,
    /// The gamma shape within a colony. Infinity means no variation.
    pub shape: f64,
    /// The coefficient of variation of the mean between colonies.
    pub between_colony_cv: f64,
}

/// The distribution of one integration's transcript count within one colony.
struct IntegrationExpression {
    mean: f64,
    cell_factor: GammaFactor,
}

impl ReadoutModel {
    /// `states` is the row-major matrix of true states, cells by sites.
    pub(super) fn simulate_readout(
        &self,
        states: Vec<i32>,
        recorder: &RecorderModel,
        rng: &mut RandomGenerator,
        monitor: &ProgressMonitor,
    ) -> Result<(Readout, CallAnnotations)> {
        match self {
            Self::Calls(model) => model.simulate_calls(states, recorder, rng, monitor),
            Self::SmFish(model) => {
                Ok((model.simulate_counts(&states, recorder, rng, monitor)?, CallAnnotations::default()))
            }
        }
    }
}

impl CallErrorModel {
    fn simulate_calls(
        self,
        mut states: Vec<i32>,
        recorder: &RecorderModel,
        rng: &mut RandomGenerator,
        monitor: &ProgressMonitor,
    ) -> Result<(Readout, CallAnnotations)> {
        let is_doublet = self.apply_doublets(&mut states, recorder, rng);
        if self.dropout_probability > 0.0 || self.misread_probability > 0.0 {
            for cell_states in states.chunks_mut(recorder.site_count()) {
                monitor.check_cancelled()?;
                self.apply_misreads(cell_states, recorder, rng);
                self.apply_dropout(cell_states, recorder, rng);
            }
        }
        let alternative_states = self.sample_alternative_states(&states, recorder, rng);
        Ok((
            Readout::Characters { states, evidence: None },
            CallAnnotations { is_doublet, alternative_states },
        ))
    }

    fn apply_doublets(
        self,
        states: &mut [i32],
        recorder: &RecorderModel,
        rng: &mut RandomGenerator,
    ) -> Vec<bool> {
        if self.doublet_probability == 0.0 {
            return Vec::new();
        }
        let site_count = recorder.site_count();
        let cell_count = states.len() / site_count;
        let true_states = states.to_vec();
        let mut is_doublet = vec![false; cell_count];
        for (cell, cell_states) in states.chunks_mut(site_count).enumerate() {
            is_doublet[cell] = cell_count > 1 && rng.random::<f64>() < self.doublet_probability;
            if !is_doublet[cell] {
                continue;
            }
            let partner = (cell + rng.random_range(1..cell_count)) % cell_count;
            let partner_states = &true_states[partner * site_count..][..site_count];
            for cassette_index in 0..recorder.cassette_count() {
                let sites = recorder.get_cassette_sites(cassette_index);
                // A cassette that one of the two cells has silenced is read from the other.
                if cell_states[sites.start] == MISSING
                    || (partner_states[sites.start] != MISSING && rng.random())
                {
                    cell_states[sites.clone()].copy_from_slice(&partner_states[sites]);
                }
            }
        }
        is_doublet
    }

    fn sample_alternative_states(
        self,
        states: &[i32],
        recorder: &RecorderModel,
        rng: &mut RandomGenerator,
    ) -> Vec<i32> {
        if self.ambiguity_probability == 0.0 {
            return Vec::new();
        }
        let sample_alternative = |&state: &i32| {
            let is_ambiguous = state != MISSING && rng.random::<f64>() < self.ambiguity_probability;
            if is_ambiguous { sample_other_state(state, recorder, rng) } else { MISSING }
        };
        states.iter().map(sample_alternative).collect()
    }

    fn apply_misreads(self, cell_states: &mut [i32], recorder: &RecorderModel, rng: &mut RandomGenerator) {
        if self.misread_probability == 0.0 {
            return;
        }
        for state in cell_states.iter_mut().filter(|state| **state != MISSING) {
            if rng.random::<f64>() < self.misread_probability {
                *state = sample_other_state(*state, recorder, rng);
            }
        }
    }

    fn apply_dropout(self, cell_states: &mut [i32], recorder: &RecorderModel, rng: &mut RandomGenerator) {
        for cassette_index in 0..recorder.cassette_count() {
            if rng.random::<f64>() < self.dropout_probability {
                cell_states[recorder.get_cassette_sites(cassette_index)].fill(MISSING);
            }
        }
    }
}

impl SmFishModel {
    fn simulate_counts(
        &self,
        states: &[i32],
        recorder: &RecorderModel,
        rng: &mut RandomGenerator,
        monitor: &ProgressMonitor,
    ) -> Result<Readout> {
        let site_count = recorder.site_count();
        let barcode_count = recorder.barcode_count;
        let colony_expression = self.sample_colony_expression(recorder, rng);
        let mut total = vec![0u32; states.len() / site_count * barcode_count];
        let mut colocalized = total.clone();
        for (row_index, cell_states) in states.chunks(site_count).enumerate() {
            monitor.check_cancelled()?;
            let site_expression = colony_expression.iter().enumerate().cycle();
            for (&state, (barcode_index, expression)) in cell_states.iter().zip(site_expression) {
                let colocalization_probability = match state {
                    MISSING => continue,
                    UNEDITED => self.intact_colocalization,
                    _ => self.collapsed_colocalization,
                };
                let entry_index = row_index * barcode_count + barcode_index;
                let transcript_count = expression.sample_count(rng).min(self.max_count - total[entry_index]);
                total[entry_index] += transcript_count;
                colocalized[entry_index] +=
                    sample_binomial(transcript_count, colocalization_probability, rng);
            }
        }
        Ok(Readout::Counts { total, colocalized })
    }

    /// Draws each barcode's colony mean, and divides its mean and shape equally among its integrations.
    fn sample_colony_expression(
        &self,
        recorder: &RecorderModel,
        rng: &mut RandomGenerator,
    ) -> Vec<IntegrationExpression> {
        let integration_count = (recorder.site_count() / recorder.barcode_count) as f64;
        let sample_expression = |barcode: &BarcodeExpression| {
            let colony_mean = barcode.mean * GammaFactor::from_cv(barcode.between_colony_cv).sample(rng);
            IntegrationExpression {
                mean: colony_mean / integration_count,
                cell_factor: GammaFactor::from_shape(barcode.shape / integration_count),
            }
        };
        self.expression.iter().cycle().take(recorder.barcode_count).map(sample_expression).collect()
    }
}

impl IntegrationExpression {
    /// Stochastic rounding preserves the mean.
    fn sample_count(&self, rng: &mut RandomGenerator) -> u32 {
        (self.mean * self.cell_factor.sample(rng) + rng.random::<f64>()) as u32
    }
}

/// Draws an outcome, and returns the unedited state in its place if it equals `state`.
fn sample_other_state(state: i32, recorder: &RecorderModel, rng: &mut RandomGenerator) -> i32 {
    let outcome = recorder.sample_outcome(rng);
    if outcome == state { UNEDITED } else { outcome }
}

fn sample_binomial(trial_count: u32, probability: f64, rng: &mut RandomGenerator) -> u32 {
    if trial_count <= MAX_BERNOULLI_TRIAL_COUNT {
        return (0..trial_count).map(|_| u32::from(rng.random::<f64>() < probability)).sum();
    }
    Binomial::new(trial_count.into(), probability).map_or(0, |binomial| rng.sample(binomial) as u32)
}
