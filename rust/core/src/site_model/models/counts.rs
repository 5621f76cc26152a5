//! MEMOIR barcodes (Frieda et al. 2017), read out as transcript counts.
//!
//! A column is a barcode, and its state is the number of its integrations whose scratchpad is intact.

use crate::random::{RandomGenerator, sample_categorical};
use crate::recording::{Batch, Readout};
use crate::site_model::batch_model::{BatchModel, EmissionTable};
use crate::site_model::calls::EncodedColony;
use crate::site_model::interface::{
    DecodedState, RateSource, RecorderModel, SiteModel, Tip, find_most_probable_row,
};
use crate::site_model::parameters::MAX_INTEGRATIONS;
use crate::site_model::partial::{Columns, ColumnsMut};
use crate::site_model::process::{BranchColumn, BranchHistory, Process, ProcessSelector};
use crate::site_model::readout_errors::ReadoutErrors;
use crate::{Error, Result};

/// The partition of a colony's barcodes.
#[derive(Debug, Clone)]
pub(in crate::site_model) struct CountModel<'a> {
    site_indices: &'a [usize],
    /// Cells by barcodes.
    total: &'a [u32],
    /// Cells by barcodes.
    colocalized: &'a [u32],
    /// One per barcode.
    integration_counts: Vec<usize>,
    emissions: EmissionTable,
}

impl<'a> RecorderModel<'a> for CountModel<'a> {
    const NAME: &'static str = "counts";
    const CAN_HAVE_OUTLIERS: bool = false;

    fn validate_batch(model: &BatchModel, batch: &Batch) -> Result<()> {
        if !batch.has_counts() {
            return Err(build_readout_error());
        }
        let max_count = model.emissions.max_integration_count();
        match model.sites.iter().find(|site| !(1..=max_count).contains(&site.integration_count)) {
            Some(site) => Err(Error::InvalidInput(format!(
                "a barcode has {} integrations, but the emission table covers 1 to {max_count}",
                site.integration_count
            ))),
            None => Ok(()),
        }
    }

    fn from_colony(data: &'a EncodedColony<'a>, model: &BatchModel) -> Result<Self> {
        let Readout::Counts { total, colocalized } = &data.colony().readout else {
            return Err(build_readout_error());
        };
        let site_indices = &data.colony().site_indices;
        let integration_counts =
            site_indices.iter().map(|&site| model.sites[site].integration_count).collect();
        Ok(Self { site_indices, total, colocalized, integration_counts, emissions: model.emissions.clone() })
    }
}

fn build_readout_error() -> Error {
    Error::InvalidInput(
        "site_model is \"counts\", but the recording holds characters; estimate a new model".into(),
    )
}

impl SiteModel for CountModel<'_> {
    fn column_count(&self) -> usize {
        self.site_indices.len()
    }

    fn select_process<S: ProcessSelector>(&self) -> S {
        match self.integration_counts.iter().max() {
            None | Some(..=1) => S::from_process::<2, IntegrationCollapse>(),
            Some(2) => S::from_process::<3, IntegrationCollapse>(),
            Some(_) => S::from_process::<{ MAX_INTEGRATIONS + 1 }, IntegrationCollapse>(),
        }
    }

    fn get_rate_source(&self, column: usize) -> RateSource {
        RateSource::Site(self.site_indices[column])
    }

    fn get_root_state(&self, column: usize) -> u32 {
        self.integration_counts[column] as u32
    }

    fn write_tip_partial(&self, tip: Tip, _: &ReadoutErrors, mut partial: ColumnsMut) {
        let first_entry = tip.cell * self.column_count();
        let counts = self.total[first_entry..].iter().zip(&self.colocalized[first_entry..]);
        for (column, (&integration_count, (&total, &colocalized))) in
            self.integration_counts.iter().zip(counts).enumerate()
        {
            let likelihoods = self.emissions.get_likelihoods(integration_count, total, colocalized);
            partial.fill_column(column, |intact_count| likelihoods.get(intact_count).copied().unwrap_or(0.0));
        }
    }

    /// The decoded state is the number of collapsed integrations.
    fn decode_states(&self, marginals: Columns, states: &mut Vec<DecodedState>) {
        for (column, &site_index) in self.site_indices.iter().enumerate() {
            let (intact_count, probability) =
                find_most_probable_row(&marginals, column, marginals.row_count());
            let state = self.integration_counts[column] as i32 - intact_count as i32;
            states.push(DecodedState { site_index, state, probability });
        }
    }
}

/// A pure-death process: each intact integration collapses independently. Row `i` has `i` intact ones.
struct IntegrationCollapse;

impl<const ROWS: usize> Process<ROWS> for IntegrationCollapse {
    #[inline(always)]
    fn propagate_to_parent(mut inside: [f32; ROWS], no_edit_probability: f32, _: [f32; ROWS]) -> [f32; ROWS] {
        // Each pass convolves with one more Bernoulli trial, which builds the binomial distribution.
        for pass in 1..ROWS {
            for row in (1..ROWS).rev() {
                if row >= pass {
                    inside[row] =
                        no_edit_probability * inside[row] + (1.0 - no_edit_probability) * inside[row - 1];
                }
            }
        }
        inside
    }

    #[inline(always)]
    fn propagate_to_child(mut outside: [f32; ROWS], no_edit_probability: f32, _: [f32; ROWS]) -> [f32; ROWS] {
        for pass in (1..ROWS).rev() {
            for row in 1..ROWS {
                if row >= pass {
                    outside[row - 1] += (1.0 - no_edit_probability) * outside[row];
                    outside[row] *= no_edit_probability;
                }
            }
        }
        outside
    }

    #[inline(always)]
    fn is_absorbing(intact_count: u32) -> bool {
        intact_count == 0
    }

    #[inline(always)]
    fn sample_branch(
        intact_count: u32,
        branch: BranchColumn<ROWS>,
        rng: &mut RandomGenerator,
    ) -> BranchHistory {
        let child_state = sample_intact_count(intact_count, &branch, rng);
        let edit_count = intact_count - child_state;
        BranchHistory::from_independent_targets(
            child_state,
            intact_count,
            edit_count,
            branch.expected_edit_count,
            rng,
        )
    }
}

/// Samples how many of `parent_count` intact integrations are still intact at the bottom of the branch.
#[inline(always)]
fn sample_intact_count<const ROWS: usize>(
    parent_count: u32,
    branch: &BranchColumn<ROWS>,
    rng: &mut RandomGenerator,
) -> u32 {
    let survival = branch.no_edit_probability;
    let mut weights = [0.0; ROWS];
    let mut binomial_probability = (0..parent_count).fold(1.0, |product, _| product * survival);
    for count in (0..=parent_count as usize).rev() {
        weights[count] = binomial_probability * branch.inside[count];
        binomial_probability *=
            (1.0 - survival) / survival * count as f32 / (parent_count as usize - count + 1) as f32;
    }
    sample_categorical(rng, &weights).map_or(parent_count, |(count, _)| count as u32)
}
