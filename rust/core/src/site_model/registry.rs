//! The list of site models, and the enum that dispatches to them.

use super::batch_model::BatchModel;
use super::calls::EncodedColony;
use super::interface::{DecodedState, RateSource, RecorderModel, SiteModel, Tip};
use super::models::characters::{CharacterModel, DeletionModel};
use super::models::counts::CountModel;
use super::models::outliers::OutlierModel;
use super::models::silencing::SilencingModel;
use super::models::tapes::TapeModel;
use super::parameter_sampler::ParameterSampler;
use super::partial::{Columns, ColumnsMut};
use super::process::ProcessSelector;
use super::readout_errors::ReadoutErrors;
use super::statistics::ColonyVariables;
use crate::random::RandomGenerator;
use crate::recording::Batch;
use crate::{Error, Result};

/// Declares [`SiteModelKind`] for the recorder models, and `AnySiteModel` for all models.
macro_rules! declare_site_models {
    (
        recorders { $($(#[$doc:meta])* $recorder:ident($recorder_type:ident),)* }
        auxiliary { $($auxiliary:ident($auxiliary_type:ty),)* }
    ) => {
        /// A model of the recorder's own sites.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum SiteModelKind {
            $($(#[$doc])* $recorder),*
        }

        impl SiteModelKind {
            /// All recorder models.
            pub const ALL: &[Self] = &[$(Self::$recorder),*];

            /// The value of `site_model` in `model.json`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$recorder => $recorder_type::NAME),* }
            }

            pub(super) const fn can_have_outliers(self) -> bool {
                match self { $(Self::$recorder => $recorder_type::CAN_HAVE_OUTLIERS),* }
            }

            fn validate_batch(self, model: &BatchModel, batch: &Batch) -> Result<()> {
                match self { $(Self::$recorder => $recorder_type::validate_batch(model, batch)),* }
            }

            pub(super) fn create_partition<'a>(
                self,
                data: &'a EncodedColony<'a>,
                model: &BatchModel,
            ) -> Result<AnySiteModel<'a>> {
                match self {
                    $(Self::$recorder => $recorder_type::from_colony(data, model).map(AnySiteModel::$recorder)),*
                }
            }
        }

        /// The model of one partition.
        #[derive(Debug, Clone)]
        pub(super) enum AnySiteModel<'a> {
            $($recorder($recorder_type<'a>),)*
            $($auxiliary($auxiliary_type),)*
        }

        macro_rules! dispatch {
            ($any:expr, $model:ident => $call:expr) => {
                match $any {
                    $(AnySiteModel::$recorder($model) => $call,)*
                    $(AnySiteModel::$auxiliary($model) => $call,)*
                }
            };
        }

        /// Runs [`SiteModel::sample_batch_parameters`] for each auxiliary model.
        pub(super) fn sample_auxiliary_parameters(partitions: &[&AnySiteModel], sampler: &mut ParameterSampler) {
            $(sample_model_parameters!($auxiliary, partitions, sampler);)*
        }

        /// Runs [`SiteModel::sample_batch_parameters`] for each recorder model.
        pub(super) fn sample_recorder_parameters(partitions: &[&AnySiteModel], sampler: &mut ParameterSampler) {
            $(sample_model_parameters!($recorder, partitions, sampler);)*
        }
    };
}

macro_rules! sample_model_parameters {
    ($variant:ident, $partitions:expr, $sampler:expr) => {{
        let models = $partitions.iter().filter_map(|partition| match partition {
            AnySiteModel::$variant(model) => Some(model),
            _ => None,
        });
        SiteModel::sample_batch_parameters(&models.collect::<Vec<_>>(), $sampler)
    }};
}

declare_site_models! {
    recorders {
        /// MEMOIR barcodes, read out as transcript counts.
        Counts(CountModel),
        /// Independent sites that are edited once, read out as calls or scores.
        Characters(CharacterModel),
        /// The same, with deletions that span neighboring sites and overwrite their edits.
        Deletions(DeletionModel),
        /// Tapes whose sites are edited in order (DNA Typewriter).
        Tapes(TapeModel),
    }
    auxiliary {
        Silencing(SilencingModel<'a>),
        Outliers(OutlierModel),
    }
}

impl SiteModelKind {
    /// The recorder model with this name. An unknown name is an error.
    pub fn from_name(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|kind| kind.name()).collect();
            Error::InvalidInput(format!("unknown site_model {name:?}; use one of {}", names.join(", ")))
        })
    }
}

/// Checks that `model` names a known site model, and describes every site of `batch`.
pub fn validate_model(model: &BatchModel, batch: &Batch) -> Result<()> {
    if model.sites.len() != batch.site_count {
        return Err(Error::InvalidInput(format!(
            "the model has {} sites, but the recording has {}",
            model.sites.len(),
            batch.site_count
        )));
    }
    SiteModelKind::from_name(&model.site_model)?.validate_batch(model, batch)
}

impl SiteModel for AnySiteModel<'_> {
    fn column_count(&self) -> usize {
        dispatch!(self, model => model.column_count())
    }

    fn select_process<S: ProcessSelector>(&self) -> S {
        dispatch!(self, model => model.select_process())
    }

    fn is_binary(&self) -> bool {
        dispatch!(self, model => model.is_binary())
    }

    fn get_rate_source(&self, column: usize) -> RateSource {
        dispatch!(self, model => model.get_rate_source(column))
    }

    fn get_root_state(&self, column: usize) -> u32 {
        dispatch!(self, model => model.get_root_state(column))
    }

    fn apply_batch_model(&mut self, batch_model: &BatchModel, frequencies: ColumnsMut) {
        dispatch!(self, model => model.apply_batch_model(batch_model, frequencies));
    }

    fn write_tip_partial(&self, tip: Tip, errors: &ReadoutErrors, partial: ColumnsMut) {
        dispatch!(self, model => model.write_tip_partial(tip, errors, partial));
    }

    fn reset_statistics(&mut self) {
        dispatch!(self, model => model.reset_statistics());
    }

    fn record_edit(&mut self, column: usize, state: u32) {
        dispatch!(self, model => model.record_edit(column, state));
    }

    fn record_tip(
        &mut self,
        tip: Tip,
        states: &[u32],
        errors: &mut ReadoutErrors,
        rng: &mut RandomGenerator,
    ) {
        dispatch!(self, model => model.record_tip(tip, states, errors, rng));
    }

    fn list_colony_variables<'m>(&'m mut self, variables: &mut ColonyVariables<'m>) {
        dispatch!(self, model => model.list_colony_variables(variables));
    }

    fn sample_colony_parameters(&mut self, batch_model: &BatchModel, rng: &mut RandomGenerator) {
        dispatch!(self, model => model.sample_colony_parameters(batch_model, rng));
    }

    fn decode_states(&self, marginals: Columns, states: &mut Vec<DecodedState>) {
        dispatch!(self, model => model.decode_states(marginals, states));
    }
}
