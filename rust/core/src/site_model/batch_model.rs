//! The parameter values that all colonies of a batch share.

use std::sync::Arc;

use super::parameters::{MAX_INTEGRATIONS, ParameterTable};
use crate::{Error, Result};

/// Larger transcript totals are rescaled to this one, so that no barcode outweighs the error model.
pub const MAX_TRANSCRIPTS: usize = 63;

/// `(state, probability)` pairs in order of state. The unlisted states share the remaining probability.
pub type StateFrequencies = Vec<(i32, f64)>;

/// The parameters of one site or barcode.
#[derive(Debug, Clone)]
pub struct SiteParameters {
    /// Edits of an intact target per generation (synchronous trees) or per experiment (timed trees).
    pub rate: f64,
    /// The number of integrations of a barcode; 1 for a character.
    pub integration_count: usize,
    /// The frequency of each edit outcome. Empty if each colony has its own frequencies.
    pub outcome_frequencies: StateFrequencies,
    /// The distribution of the call that a misread produces. Empty if it was not estimated.
    pub misread_frequencies: StateFrequencies,
}

/// The model of a batch of colonies.
#[derive(Debug, Clone)]
pub struct BatchModel {
    /// The name of the recorder's site model.
    pub site_model: String,
    /// The values that apply to all sites.
    pub parameters: ParameterTable,
    /// One entry per site of the batch.
    pub sites: Vec<SiteParameters>,
    /// The likelihoods of transcript counts. Empty for characters.
    pub emissions: EmissionTable,
}

/// Rescales a barcode's `(total, colocalized)` counts so that the total is at most [`MAX_TRANSCRIPTS`].
#[inline]
pub fn rescale_counts(total: u32, colocalized: u32) -> (usize, usize) {
    let colocalized = colocalized.min(total) as usize;
    let total = total as usize;
    if total <= MAX_TRANSCRIPTS {
        return (total, colocalized);
    }
    (MAX_TRANSCRIPTS, (colocalized * MAX_TRANSCRIPTS + total / 2) / total)
}

/// The likelihood of a barcode's rescaled counts, given its number of intact integrations.
#[derive(Debug, Clone, Default)]
pub struct EmissionTable {
    likelihoods: Arc<[f32]>,
}

impl EmissionTable {
    /// The trailing axes: total count, colocalized count, and intact integrations.
    const TRAILING_SHAPE: [usize; 3] = [MAX_TRANSCRIPTS + 1, MAX_TRANSCRIPTS + 1, MAX_INTEGRATIONS + 1];

    /// Copies a row-major array with the axes integration count − 1, total, colocalized and intact count.
    pub fn from_array(likelihoods: &[f32], shape: &[usize]) -> Result<Self> {
        if shape.get(1..) != Some(&Self::TRAILING_SHAPE) || likelihoods.len() != shape.iter().product() {
            return Err(Error::InvalidInput(format!(
                "the emission table has shape {shape:?}; its last three axes must be {:?}",
                Self::TRAILING_SHAPE
            )));
        }
        Ok(Self { likelihoods: likelihoods.into() })
    }

    /// The largest integration count that the table covers.
    pub(super) fn max_integration_count(&self) -> usize {
        (self.likelihoods.len() / Self::TRAILING_SHAPE.iter().product::<usize>()).min(MAX_INTEGRATIONS)
    }

    /// The likelihood of the counts for each number of intact integrations, from 0 to `integration_count`.
    #[inline]
    pub(super) fn get_likelihoods(&self, integration_count: usize, total: u32, colocalized: u32) -> &[f32] {
        let [total_axis, colocalized_axis, state_axis] = Self::TRAILING_SHAPE;
        let (total, colocalized) = rescale_counts(total, colocalized);
        let entry_index = ((integration_count - 1) * total_axis + total) * colocalized_axis + colocalized;
        &self.likelihoods[entry_index * state_axis..][..=integration_count]
    }
}
