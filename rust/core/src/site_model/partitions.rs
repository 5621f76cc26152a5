//! The partitions of one colony, and the layout of their columns in a partial.

use std::ops::Range;

use super::batch_model::BatchModel;
use super::calls::EncodedColony;
use super::interface::{CellStatus, DecodedState, Edit, RateSource, SiteModel, Tip};
use super::models::outliers::OutlierModel;
use super::models::silencing::SilencingModel;
use super::parameter_sampler::ParameterSampler;
use super::parameters::{Parameter, ParameterTable};
use super::partial::{ColumnLayout, ColumnView, Partial};
use super::process::{Process, ProcessSelector};
use super::readout_errors::ReadoutErrors;
use super::registry::{AnySiteModel, SiteModelKind, sample_auxiliary_parameters, sample_recorder_parameters};
use super::statistics::{ColonyVariables, EventCounts};
use super::trait_partition::TraitPartition;
use crate::Result;
use crate::random::RandomGenerator;
use crate::simd::{LANE_COUNT, Lanes};

/// Consecutive columns that follow one process, and that one kernel call therefore handles.
///
/// A group is one partition, followed by the binary partitions if its process can embed them in at most one more
/// block. That saves a kernel call and a mostly empty block. More of them are faster in a group of their own.
#[derive(Debug, Clone)]
pub(crate) struct ColumnGroup {
    /// The group's columns, numbered over all partitions.
    pub columns: Range<usize>,
    /// The index of the group's first vector in a [`Partial`].
    pub first_vector: usize,
    /// The edit rate of each column, one vector per block. Unused lanes have rate 0.
    pub rates: Vec<Lanes>,
    /// The process's frequencies, one vector per row of each block.
    pub frequencies: Vec<Lanes>,
    /// The index of the partition that defines the process.
    partition_index: usize,
}

#[derive(Debug, Clone)]
struct Partition<'a> {
    model: AnySiteModel<'a>,
    /// The partition's columns, numbered over all partitions.
    columns: Range<usize>,
    group_index: usize,
    layout: ColumnLayout,
}

/// The constants of a process that determine the layout of its group.
struct ProcessShape {
    row_count: usize,
    get_missing_data_value: fn(usize) -> f32,
    can_embed_binary_character: bool,
}

impl ProcessSelector for ProcessShape {
    fn from_process<const ROWS: usize, P: Process<ROWS>>() -> Self {
        Self {
            row_count: ROWS,
            get_missing_data_value: |row| P::MISSING_DATA_PARTIAL[row],
            can_embed_binary_character: P::CAN_EMBED_BINARY_CHARACTER,
        }
    }
}

/// The complete site model of one colony.
#[derive(Debug, Clone)]
pub(crate) struct PartitionedModel<'a> {
    colony: &'a EncodedColony<'a>,
    partitions: Vec<Partition<'a>>,
    groups: Vec<ColumnGroup>,
    errors: ReadoutErrors,
    root_distribution: Partial,
    missing_data_partial: Partial,
    trait_partition: Option<TraitPartition>,
}

impl<'a> PartitionedModel<'a> {
    /// Creates the recorder's partition, then silencing if any entry is missing, then outliers if enabled.
    pub fn new(data: &'a EncodedColony<'a>, model: &BatchModel) -> Result<Self> {
        let kind = SiteModelKind::from_name(&model.site_model)?;
        let errors = ReadoutErrors::new(&model.parameters, kind.can_have_outliers());
        let recorder = kind.create_partition(data, model)?;
        let silencing =
            (data.cassette_count() > 0).then(|| AnySiteModel::Silencing(SilencingModel::new(data, model)));
        let outliers = errors.outlier_probability().map(|_| AnySiteModel::Outliers(OutlierModel));
        Ok(Self::from_site_models(
            data,
            [recorder].into_iter().chain(silencing).chain(outliers),
            errors,
            model,
        ))
    }

    fn from_site_models(
        colony: &'a EncodedColony<'a>,
        site_models: impl Iterator<Item = AnySiteModel<'a>> + Clone,
        errors: ReadoutErrors,
        batch_model: &BatchModel,
    ) -> Self {
        let mut partitions: Vec<Partition> = Vec::new();
        let mut groups: Vec<ColumnGroup> = Vec::with_capacity(1);
        let mut root_vectors = Vec::new();
        let mut missing_data_vectors = Vec::new();
        let mut site_models = site_models.peekable();
        let mut column_count = 0;
        while let Some(host) = site_models.next() {
            let shape: ProcessShape = host.select_process();
            let first_column = column_count;
            let first_vector = root_vectors.len();
            let partition_index = partitions.len();
            let spare_column_count = host.column_count().next_multiple_of(LANE_COUNT) - host.column_count();
            let guest_column_count: usize = site_models.clone().map(|model| model.column_count()).sum();
            let can_embed = shape.can_embed_binary_character
                && (host.is_binary() || guest_column_count <= spare_column_count + LANE_COUNT);
            let guests = std::iter::from_fn(|| site_models.next_if(|model| can_embed && model.is_binary()));
            for model in [host].into_iter().chain(guests) {
                let columns = column_count..column_count + model.column_count();
                let layout = ColumnLayout {
                    first_vector,
                    row_count: shape.row_count,
                    first_column: column_count - first_column,
                };
                column_count = columns.end;
                partitions.push(Partition { model, columns, group_index: groups.len(), layout });
            }
            let block_count = (column_count - first_column).div_ceil(LANE_COUNT);
            let rows = (0..block_count * shape.row_count).map(|vector_index| vector_index % shape.row_count);
            let build_indicator =
                |index: usize| rows.clone().map(move |row| Lanes::splat(f32::from(row == index)));
            root_vectors.extend(build_indicator(0));
            missing_data_vectors
                .extend(rows.clone().map(|row| Lanes::splat((shape.get_missing_data_value)(row))));
            groups.push(ColumnGroup {
                columns: first_column..column_count,
                first_vector,
                rates: vec![Lanes::splat(0.0); block_count],
                frequencies: build_indicator(1).collect(),
                partition_index,
            });
        }
        for (index, partition) in partitions.iter().enumerate() {
            // The spare rows of an embedded column would otherwise dominate its scale factor.
            if groups[partition.group_index].partition_index != index {
                let mut missing_data = ColumnView::new(missing_data_vectors.as_mut_slice(), partition.layout);
                (0..partition.columns.len())
                    .for_each(|column| missing_data.fill_column(column, |row| f32::from(row < 2)));
            }
            let mut root_distribution = ColumnView::new(root_vectors.as_mut_slice(), partition.layout);
            for column in 0..partition.columns.len() {
                root_distribution[(0, column)] = 0.0;
                root_distribution[(partition.model.get_root_state(column) as usize, column)] = 1.0;
            }
        }
        let mut model = Self {
            colony,
            partitions,
            groups,
            errors,
            root_distribution: Partial::from_vectors(root_vectors),
            missing_data_partial: Partial::from_vectors(missing_data_vectors),
            trait_partition: None,
        };
        model.apply_batch_model(batch_model);
        model
    }

    pub fn colony(&self) -> &'a EncodedColony<'a> {
        self.colony
    }

    #[inline]
    pub fn groups(&self) -> &[ColumnGroup] {
        &self.groups
    }

    /// Builds one `S` for the process of each group.
    pub fn select_processes<S: ProcessSelector>(&self) -> Vec<S> {
        self.groups
            .iter()
            .map(|group| self.partitions[group.partition_index].model.select_process())
            .collect()
    }

    /// The outside partial at the start of the experiment.
    #[inline]
    pub fn root_distribution(&self) -> &Partial {
        &self.root_distribution
    }

    /// The inside partial of an empty set of cells.
    #[inline]
    pub fn missing_data_partial(&self) -> &Partial {
        &self.missing_data_partial
    }

    #[inline]
    pub fn trait_partition(&self) -> Option<&TraitPartition> {
        self.trait_partition.as_ref()
    }

    /// Adds or replaces the trait. Adding it lengthens the partials, so they must be allocated again.
    pub fn set_trait_partition(&mut self, partition: TraitPartition) {
        if self.trait_partition.is_none() {
            let padding = vec![Lanes::splat(1.0); partition.vector_count()];
            for partial in [&mut self.root_distribution, &mut self.missing_data_partial] {
                *partial = Partial::from_vectors([partial.vectors(), &padding].concat());
            }
        }
        partition.write_values(&partition.founder_distribution, 1.0, &mut self.root_distribution);
        self.trait_partition = Some(partition);
    }

    /// The factor of the posterior for a cell's `status` that its tip partial does not contain. It is 0 if the
    /// model excludes that status.
    pub fn get_status_weight(&self, status: CellStatus) -> f32 {
        self.errors.get_status_weight(status)
    }

    /// The state of each column at the start of the experiment.
    pub fn collect_root_states(&self) -> Vec<u32> {
        let models = self.partitions.iter().map(|partition| &partition.model);
        models
            .flat_map(|model| (0..model.column_count()).map(|column| model.get_root_state(column)))
            .collect()
    }

    /// Updates the rates and frequencies from `model` and from the current colony-level parameters.
    pub fn apply_batch_model(&mut self, model: &BatchModel) {
        self.errors.apply_batch_parameters(&model.parameters);
        for partition in &mut self.partitions {
            let group = &mut self.groups[partition.group_index];
            let group_layout = ColumnLayout { first_vector: 0, ..partition.layout };
            let mut rates =
                ColumnView::new(group.rates.as_mut_slice(), ColumnLayout { row_count: 1, ..group_layout });
            for column in 0..partition.columns.len() {
                rates[(0, column)] = match partition.model.get_rate_source(column) {
                    RateSource::Site(site_index) => model.sites[site_index].rate,
                    RateSource::Shared(parameter) => model.parameters[parameter],
                } as f32;
            }
            partition.model.apply_batch_model(model, ColumnView::new(&mut group.frequencies, group_layout));
        }
    }

    /// Overwrites `partial` with the inside partial of a cell.
    pub fn write_tip_partial(&self, tip: Tip, partial: &mut Partial) {
        partial.copy_from(&self.missing_data_partial);
        if let Some(partition) = &self.trait_partition {
            partition.write_tip_partial(tip.cell, partial);
        }
        for partition in &self.partitions {
            partition.model.write_tip_partial(
                tip,
                &self.errors,
                ColumnView::new(partial.vectors_mut(), partition.layout),
            );
        }
    }

    /// Clears the sufficient statistics before a stochastic mapping.
    pub fn reset_statistics(&mut self) {
        self.errors.reset_statistics();
        self.partitions.iter_mut().for_each(|partition| partition.model.reset_statistics());
    }

    /// Records the edits of a stochastic mapping.
    pub fn record_edits(&mut self, edits: &[Edit]) {
        for Partition { model, columns, .. } in &mut self.partitions {
            for edit in edits.iter().filter(|edit| columns.contains(&edit.column)) {
                model.record_edit(edit.column - columns.start, edit.state);
            }
        }
    }

    /// Samples and records a cell's readout errors, given the true state of each column.
    pub fn record_tip(&mut self, tip: Tip, states: &[u32], rng: &mut RandomGenerator) {
        self.errors.record_status(tip.status);
        for partition in &mut self.partitions {
            partition.model.record_tip(tip, &states[partition.columns.clone()], &mut self.errors, rng);
        }
    }

    /// The colony-level parameters, and the statistics of the latest stochastic mapping, in a fixed order.
    pub fn list_colony_variables(&mut self) -> ColonyVariables<'_> {
        let mut variables = ColonyVariables::default();
        self.errors.list_colony_variables(&mut variables);
        self.partitions
            .iter_mut()
            .for_each(|partition| partition.model.list_colony_variables(&mut variables));
        variables
    }

    /// Samples the colony-level parameters, given the latest stochastic mapping. The rates and frequencies
    /// of the groups change only with the next [`Self::apply_batch_model`].
    pub fn sample_colony_parameters(&mut self, model: &BatchModel, rng: &mut RandomGenerator) {
        for partition in &mut self.partitions {
            partition.model.sample_colony_parameters(model, rng);
        }
        self.errors.sample_colony_parameters(&model.parameters, rng);
    }

    /// Appends the most probable state of each recorded site, given an ancestor's unnormalized `marginals`.
    pub fn decode_states(&self, marginals: &Partial, states: &mut Vec<DecodedState>) {
        for partition in &self.partitions {
            partition.model.decode_states(ColumnView::new(marginals.vectors(), partition.layout), states);
        }
    }

    /// Samples the batch-level edit rates, given each colony's model and the counts of each of its columns.
    pub fn sample_batch_rates<'m>(
        colonies: impl Iterator<Item = (&'m Self, impl Iterator<Item = EventCounts>)>,
        sampler: &mut ParameterSampler,
    ) where
        'a: 'm,
    {
        let mut site_totals = vec![EventCounts::default(); sampler.model.sites.len()];
        let mut shared_totals = ParameterTable::from_fn(|_| EventCounts::default());
        for (colony, mut column_counts) in colonies {
            for partition in &colony.partitions {
                for (column, counts) in (0..partition.columns.len()).zip(&mut column_counts) {
                    match partition.model.get_rate_source(column) {
                        RateSource::Site(site_index) => site_totals[site_index] += counts,
                        RateSource::Shared(parameter) => shared_totals[parameter] += counts,
                    }
                }
            }
        }
        for parameter in Parameter::SHARED_RATES {
            sampler.update_shared_rate(parameter, shared_totals[parameter]);
        }
        sampler.update_site_rates(&site_totals);
    }

    /// Samples the batch-level parameters other than rates, given the latest stochastic mapping of each colony.
    pub fn sample_batch_parameters(colonies: &[&Self], sampler: &mut ParameterSampler) {
        let errors: Vec<_> = colonies.iter().map(|colony| &colony.errors).collect();
        let partitions = colonies.iter().flat_map(|colony| &colony.partitions);
        let site_models: Vec<_> = partitions.map(|partition| &partition.model).collect();
        ReadoutErrors::sample_batch_parameters(&errors, sampler);
        sample_auxiliary_parameters(&site_models, sampler);
        ReadoutErrors::sample_outlier_misread_probability(&errors, sampler);
        sample_recorder_parameters(&site_models, sampler);
    }

    /// The same model with its partitions in reverse order, so that the binary ones form a group of their own.
    #[cfg(test)]
    pub fn into_reversed(self, model: &BatchModel) -> Self {
        Self::from_site_models(
            self.colony,
            self.partitions.into_iter().rev().map(|partition| partition.model),
            self.errors,
            model,
        )
    }
}
