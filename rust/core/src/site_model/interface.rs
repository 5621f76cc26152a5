//! The traits that a site model implements.

use super::batch_model::BatchModel;
use super::calls::EncodedColony;
use super::parameter_sampler::ParameterSampler;
use super::parameters::Parameter;
use super::partial::{Columns, ColumnsMut};
use super::process::ProcessSelector;
pub(super) use super::readout_errors::CellStatus;
use super::readout_errors::ReadoutErrors;
use super::statistics::ColonyVariables;
use crate::Result;
use crate::random::RandomGenerator;
use crate::recording::Batch;

/// A cell, with the latent variables that its readout depends on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tip {
    pub cell: usize,
    pub status: CellStatus,
}

impl Tip {
    /// The tip of an ordinary cell.
    pub fn from_cell(cell: usize) -> Self {
        Self { cell, status: CellStatus::Ordinary }
    }
}

/// A change of state on a branch of a stochastic mapping.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Edit {
    /// The column, numbered over all partitions.
    pub column: usize,
    /// The state at the bottom of the branch.
    pub state: u32,
}

/// The batch-level parameter that is the edit rate of a column.
#[derive(Debug, Clone, Copy)]
pub(super) enum RateSource {
    /// The rate of the batch's site with this index.
    Site(usize),
    /// One of [`Parameter::SHARED_RATES`].
    Shared(Parameter),
}

/// The most probable state of one site in an ancestor.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DecodedState {
    /// The index of the site in the batch.
    pub site_index: usize,
    pub state: i32,
    pub probability: f32,
}

/// The model of one partition in one colony.
///
/// A value holds the partition's data, its colony-level parameters, and the sufficient statistics of the
/// latest stochastic mapping. Columns are numbered from 0 within the partition. A state is a row of the
/// partition's process, unless the process defines it otherwise.
pub(super) trait SiteModel {
    fn column_count(&self) -> usize;

    /// Calls [`ProcessSelector::from_process`] with the process that the columns follow.
    fn select_process<S: ProcessSelector>(&self) -> S;

    /// Whether each column is an irreversible binary character, which another process can embed.
    fn is_binary(&self) -> bool {
        false
    }

    fn get_rate_source(&self, column: usize) -> RateSource;

    /// The state at the start of the experiment.
    fn get_root_state(&self, _column: usize) -> u32 {
        0
    }

    /// Reads the batch-level parameters, and writes the per-row `frequencies` that the process receives.
    /// Each column of `frequencies` is initially 1 in row 1 and 0 elsewhere.
    fn apply_batch_model(&mut self, _model: &BatchModel, _frequencies: ColumnsMut) {}

    /// Writes the likelihood of a cell's readout for each state. `partial` initially holds missing data.
    fn write_tip_partial(&self, tip: Tip, errors: &ReadoutErrors, partial: ColumnsMut);

    /// Clears the sufficient statistics before a stochastic mapping.
    fn reset_statistics(&mut self) {}

    /// Records that a branch of the stochastic mapping changed `column` to `state`.
    fn record_edit(&mut self, _column: usize, _state: u32) {}

    /// Samples and records a cell's readout errors, given its true `states` in the stochastic mapping.
    fn record_tip(
        &mut self,
        _tip: Tip,
        _states: &[u32],
        _errors: &mut ReadoutErrors,
        _rng: &mut RandomGenerator,
    ) {
    }

    /// Adds the colony-level parameters and the sufficient statistics to `variables`, in a fixed order.
    fn list_colony_variables<'m>(&'m mut self, _variables: &mut ColonyVariables<'m>) {}

    /// Samples the colony-level parameters, given the sufficient statistics.
    fn sample_colony_parameters(&mut self, _model: &BatchModel, _rng: &mut RandomGenerator) {}

    /// Samples the batch-level parameters other than rates, given this model's partition in each colony that has one.
    fn sample_batch_parameters(_partitions: &[&Self], _sampler: &mut ParameterSampler) {}

    /// Appends the most probable state of each recorded site, given an ancestor's unnormalized `marginals`.
    fn decode_states(&self, _marginals: Columns, _states: &mut Vec<DecodedState>) {}
}

/// A site model of the recorder's own sites, which a [`BatchModel`] selects by name.
pub(super) trait RecorderModel<'a>: SiteModel + Sized {
    /// The value of `site_model` in `model.json`.
    const NAME: &'static str;
    /// Whether cells can be outliers or doublets.
    const CAN_HAVE_OUTLIERS: bool;

    /// Checks that `model` can describe the readout of `batch`.
    fn validate_batch(model: &BatchModel, batch: &Batch) -> Result<()>;

    fn from_colony(data: &'a EncodedColony<'a>, model: &BatchModel) -> Result<Self>;
}

/// The first of the leading `row_count` rows that has the largest weight in `column`, and its probability.
pub(super) fn find_most_probable_row(weights: &Columns, column: usize, row_count: usize) -> (usize, f32) {
    let get_weight = |row: usize| weights[(row, column)];
    let best_row =
        (0..row_count).fold(0, |best, row| if get_weight(row) > get_weight(best) { row } else { best });
    (best_row, get_weight(best_row) / (0..row_count).map(get_weight).sum::<f32>())
}
