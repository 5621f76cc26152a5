//! The error probabilities that apply to whole cells, and so to every partition of a colony.
//!
//! A *misread* is a call that is independent of the true state. An *outlier* is a cell in which most
//! calls are misreads. In a *doublet*, the calls that come from the second cell take the place of misreads.

use serde::{Deserialize, Serialize};

use super::call_matrix::is_definite;
use super::parameter_sampler::ParameterSampler;
use super::parameters::{Parameter, ParameterTable};
use super::statistics::{ColonyVariables, TrialCounts};
use crate::random::{RandomGenerator, sample_beta};

/// The probability that a call of a doublet comes from its second cell.
const SECOND_CELL_PROBABILITY: f32 = 0.5;

/// The latent condition of a cell that determines the errors of its readout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CellStatus {
    Ordinary,
    /// Most calls are misreads.
    Outlier,
    /// Two cells of the colony were read as one, and each call comes from either.
    Doublet,
}

impl CellStatus {
    pub const ALL: [Self; 3] = [Self::Ordinary, Self::Outlier, Self::Doublet];
}

/// The colony-level misread, outlier and doublet probabilities, and their sufficient statistics.
#[derive(Debug, Clone)]
pub(super) struct ReadoutErrors {
    /// Indexed by [`CellStatus`].
    misread_probabilities: [f32; 3],
    /// Indexed by [`CellStatus`].
    misread_counts: [TrialCounts; 3],
    /// The probability that a cell is an outlier without inheriting it. `None` if the model has no outliers.
    outlier_probability: Option<f32>,
    /// Outliers among the single cells that did not inherit the condition.
    outlier_counts: TrialCounts,
    /// `None` if the model has no doublets.
    doublet_probability: Option<f32>,
    doublet_counts: TrialCounts,
}

impl ReadoutErrors {
    pub fn new(parameters: &ParameterTable, can_have_outliers: bool) -> Self {
        let get_probability = |parameter: Parameter| {
            (can_have_outliers && parameters[parameter] > 0.0).then_some(parameters[parameter] as f32)
        };
        let [misread, outlier_misread] =
            [Parameter::Misread, Parameter::OutlierMisread].map(|parameter| parameters[parameter] as f32);
        Self {
            misread_probabilities: [misread, outlier_misread, SECOND_CELL_PROBABILITY],
            misread_counts: Default::default(),
            outlier_probability: get_probability(Parameter::Outliers),
            outlier_counts: TrialCounts::default(),
            doublet_probability: get_probability(Parameter::Doublets),
            doublet_counts: TrialCounts::default(),
        }
    }

    #[inline]
    pub fn get_misread_probability(&self, status: CellStatus) -> f32 {
        self.misread_probabilities[status as usize]
    }

    #[inline]
    pub fn outlier_probability(&self) -> Option<f32> {
        self.outlier_probability
    }

    /// The prior probability of `status`, apart from the factor that the partition of outliers contributes.
    pub fn get_status_weight(&self, status: CellStatus) -> f32 {
        let doublet_probability = self.doublet_probability.unwrap_or(0.0);
        match status {
            CellStatus::Doublet => doublet_probability,
            CellStatus::Outlier if self.outlier_probability.is_none() => 0.0,
            CellStatus::Ordinary | CellStatus::Outlier => 1.0 - doublet_probability,
        }
    }

    pub fn apply_batch_parameters(&mut self, parameters: &ParameterTable) {
        self.misread_probabilities[1] = parameters[Parameter::OutlierMisread] as f32;
    }

    pub fn reset_statistics(&mut self) {
        self.misread_counts = Default::default();
        self.outlier_counts = TrialCounts::default();
        self.doublet_counts = TrialCounts::default();
    }

    #[inline]
    pub fn record_call(&mut self, status: CellStatus, is_misread: bool) {
        self.misread_counts[status as usize].record_trial(is_misread);
    }

    #[inline]
    pub fn record_status(&mut self, status: CellStatus) {
        self.doublet_counts.record_trial(status == CellStatus::Doublet);
    }

    /// Records a single cell that did not inherit the outlier condition.
    #[inline]
    pub fn record_cell(&mut self, is_outlier: bool) {
        self.outlier_counts.record_trial(is_outlier);
    }

    pub fn list_colony_variables<'m>(&'m mut self, variables: &mut ColonyVariables<'m>) {
        variables.parameters.push(&mut self.misread_probabilities[0]);
        variables.parameters.extend(self.outlier_probability.iter_mut().chain(&mut self.doublet_probability));
        let counts =
            self.misread_counts.iter_mut().chain([&mut self.outlier_counts, &mut self.doublet_counts]);
        variables.counts.extend(counts.flat_map(TrialCounts::as_mut_array));
    }

    pub fn sample_colony_parameters(&mut self, parameters: &ParameterTable, rng: &mut RandomGenerator) {
        let mut sample_probability = |counts: TrialCounts, mean, spread| {
            counts.sample_probability(parameters[mean], parameters[spread], rng)
        };
        self.misread_probabilities[0] =
            sample_probability(self.misread_counts[0], Parameter::Misread, Parameter::MisreadSpread);
        if let Some(probability) = &mut self.outlier_probability {
            *probability =
                sample_probability(self.outlier_counts, Parameter::Outliers, Parameter::OutlierSpread);
        }
        if let Some(probability) = &mut self.doublet_probability {
            *probability =
                sample_probability(self.doublet_counts, Parameter::Doublets, Parameter::DoubletSpread);
        }
    }

    /// Updates the distributions of the misread, outlier and doublet probabilities between `colonies`.
    pub fn sample_batch_parameters(colonies: &[&Self], sampler: &mut ParameterSampler) {
        let misreads: Vec<_> = colonies.iter().map(|errors| errors.misread_counts[0]).collect();
        sampler.update_error_probability(Parameter::Misread, Parameter::MisreadSpread, &misreads);
        let outliers: Vec<_> = colonies.iter().map(|errors| errors.outlier_counts).collect();
        sampler.update_error_probability(Parameter::Outliers, Parameter::OutlierSpread, &outliers);
        if colonies.iter().any(|errors| errors.doublet_probability.is_some()) {
            let doublets: Vec<_> = colonies.iter().map(|errors| errors.doublet_counts).collect();
            sampler.update_error_probability(Parameter::Doublets, Parameter::DoubletSpread, &doublets);
        }
    }

    /// Samples the misread probability of outliers. Its prior is strong, because outliers with few
    /// misreads could not be distinguished from ordinary cells.
    pub fn sample_outlier_misread_probability(colonies: &[&Self], sampler: &mut ParameterSampler) {
        let counts = colonies.iter().map(|errors| errors.misread_counts[1]);
        let misread_count: f64 = counts.clone().map(|counts| f64::from(counts.positive_count)).sum();
        let correct_count: f64 = counts.map(|counts| f64::from(counts.negative_count)).sum();
        let prior_call_count = Parameter::OutlierMisread.spec().prior_scale;
        let prior_misread_count =
            sampler.initial_model.parameters[Parameter::OutlierMisread] * prior_call_count;
        let probability = sample_beta(
            &mut sampler.rng,
            prior_misread_count + misread_count,
            prior_call_count - prior_misread_count + correct_count,
        );
        sampler.set_if_free(Parameter::OutlierMisread, probability);
    }
}

/// The probability that an observed entry of a colony is ambiguous, which may be higher in doublets.
#[derive(Debug, Clone)]
pub(super) struct AmbiguityRates {
    /// For single cells, and for doublets.
    probabilities: [f32; 2],
    counts: [TrialCounts; 2],
}

impl AmbiguityRates {
    /// The shapes of the beta priors of single cells and of doublets.
    const PRIOR_SHAPES: [(f64, f64); 2] = [(0.5, 5.0), (2.0, 4.0)];
    const PROBABILITY_BOUNDS: (f64, f64) = (1e-6, 0.99);

    /// `None` if no entry is ambiguous.
    pub fn new(ambiguous_count: usize, entry_count: usize) -> Option<Self> {
        let (alpha, beta) = Self::PRIOR_SHAPES[1];
        (ambiguous_count > 0).then(|| Self {
            probabilities: [
                ambiguous_count as f32 / (entry_count + 1) as f32,
                (alpha / (alpha + beta)) as f32,
            ],
            counts: Default::default(),
        })
    }

    /// The probability that an observed entry is as definite or as ambiguous as `call`.
    #[inline]
    pub fn get_likelihood(&self, status: CellStatus, call: u32) -> f32 {
        let probability = self.probabilities[usize::from(status == CellStatus::Doublet)];
        if is_definite(call) { 1.0 - probability } else { probability }
    }

    pub fn reset_statistics(&mut self) {
        self.counts = Default::default();
    }

    #[inline]
    pub fn record_call(&mut self, status: CellStatus, call: u32) {
        self.counts[usize::from(status == CellStatus::Doublet)].record_trial(!is_definite(call));
    }

    pub fn list_colony_variables<'m>(&'m mut self, variables: &mut ColonyVariables<'m>) {
        variables.parameters.extend(&mut self.probabilities);
        variables.counts.extend(self.counts.iter_mut().flat_map(TrialCounts::as_mut_array));
    }

    pub fn sample_probabilities(&mut self, rng: &mut RandomGenerator) {
        for (index, (alpha, beta)) in Self::PRIOR_SHAPES.into_iter().enumerate() {
            let TrialCounts { positive_count, negative_count } = self.counts[index];
            let probability =
                sample_beta(rng, alpha + f64::from(positive_count), beta + f64::from(negative_count));
            self.probabilities[index] =
                probability.clamp(Self::PROBABILITY_BOUNDS.0, Self::PROBABILITY_BOUNDS.1) as f32;
        }
    }
}
