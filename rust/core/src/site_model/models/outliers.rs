//! Heritable outliers: lineages in which most calls are misreads.
//!
//! The one column has the states ordinary (0) and outlier. Its tip data are the chain's cell statuses,
//! and a doublet is missing data.

use crate::random::RandomGenerator;
use crate::site_model::interface::{CellStatus, RateSource, SiteModel, Tip};
use crate::site_model::outcome_processes::ExplicitOutcomes;
use crate::site_model::parameters::Parameter;
use crate::site_model::partial::ColumnsMut;
use crate::site_model::process::ProcessSelector;
use crate::site_model::readout_errors::ReadoutErrors;

/// The partition of a colony's outlier condition.
#[derive(Debug, Clone)]
pub(in crate::site_model) struct OutlierModel;

impl SiteModel for OutlierModel {
    fn column_count(&self) -> usize {
        1
    }

    fn select_process<S: ProcessSelector>(&self) -> S {
        S::from_process::<2, ExplicitOutcomes>()
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn get_rate_source(&self, _: usize) -> RateSource {
        RateSource::Shared(Parameter::OutlierOnset)
    }

    fn write_tip_partial(&self, tip: Tip, errors: &ReadoutErrors, mut partial: ColumnsMut) {
        if tip.status != CellStatus::Doublet {
            let is_outlier = tip.status == CellStatus::Outlier;
            partial.write_loss_likelihoods(0, is_outlier, errors.outlier_probability().unwrap_or(0.0));
        }
    }

    fn record_tip(&mut self, tip: Tip, states: &[u32], errors: &mut ReadoutErrors, _: &mut RandomGenerator) {
        if states == [0] && tip.status != CellStatus::Doublet {
            errors.record_cell(tip.status == CellStatus::Outlier);
        }
    }
}
