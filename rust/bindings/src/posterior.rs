//! The posterior over trees, and the registries of its site models and parameters.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod posterior {
    use std::collections::BTreeMap;
    use std::num::NonZeroUsize;
    use std::sync::Arc;

    use cellkin_core::posterior::{self, ColonyPosterior, SamplerOptions, SamplerStatistics, TreeDraws};
    use cellkin_core::site_model::{
        self, BatchModel, EmissionTable, EstimationSettings, Parameter, ParameterTable, SiteModelKind,
        SiteParameters, StateFrequencies,
    };
    use cellkin_core::{ColonyProgress, Result, likelihood, tree_search};
    use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray4, PyUntypedArrayMethods};
    use pyo3::prelude::*;
    use pyo3::pybacked::PyBackedBytes;
    use rayon::prelude::*;

    use crate::error::IntoPyResult;
    use crate::estimates::{EstimateArrays, collect_colony_results};
    use crate::job::PyJob;
    use crate::posterior_tables::{ColonyTables, PosteriorTables, split_colony_estimate};
    use crate::recording::PyBatch;
    use crate::subproblems::PyScheduler;
    #[pymodule_export]
    use crate::subproblems::PySubproblemWorker;
    use crate::tree::PyForest;

    #[pymodule_export]
    const MAX_EXACT_GENERATIONS: u32 = tree_search::MAX_ENUMERATED_GENERATIONS;
    #[pymodule_export]
    const MAX_INTEGRATIONS: usize = site_model::MAX_INTEGRATIONS;
    #[pymodule_export]
    const MAX_STORED_DRAWS: usize = posterior::MAX_STORED_DRAWS;
    #[pymodule_export]
    const MAX_TRANSCRIPTS: usize = site_model::MAX_TRANSCRIPTS;
    #[pymodule_export]
    const MAX_UNPARTITIONED_CELLS: usize = posterior::MAX_UNPARTITIONED_CELLS;
    #[pymodule_export]
    const DEFAULT_MAX_DISAGREEMENT: f64 = posterior::DEFAULT_MAX_DISAGREEMENT;

    type Array<'py, T> = Bound<'py, PyArray1<T>>;

    #[derive(IntoPyObject)]
    struct ParameterSpecDict {
        name: &'static str,
        scope: &'static str,
        default: f64,
        lower_bound: f64,
        upper_bound: f64,
        neutral: Option<f64>,
        prior: String,
        prior_scale: f64,
        description: &'static str,
    }

    /// Returns the declaration of each parameter, in the order of `model.json`.
    #[pyfunction]
    fn get_parameter_specs() -> Vec<ParameterSpecDict> {
        let convert_spec = |spec: site_model::ParameterSpec| ParameterSpecDict {
            name: spec.name,
            scope: spec.scope,
            default: spec.default,
            lower_bound: spec.lower_bound,
            upper_bound: spec.upper_bound,
            neutral: spec.neutral,
            prior: format!("{:?}", spec.prior),
            prior_scale: spec.prior_scale,
            description: spec.description,
        };
        Parameter::ALL.iter().map(|parameter| convert_spec(parameter.spec())).collect()
    }

    /// Returns the name of each recorder model.
    #[pyfunction]
    fn get_site_model_names() -> Vec<&'static str> {
        SiteModelKind::ALL.iter().map(|kind| kind.name()).collect()
    }

    /// Returns `(total, colocalized)` as the likelihood uses them, with each total at most `MAX_TRANSCRIPTS`.
    #[pyfunction]
    fn rescale_counts<'py>(
        total: PyReadonlyArray1<'py, u32>,
        colocalized: PyReadonlyArray1<'py, u32>,
    ) -> PyResult<(Array<'py, i64>, Array<'py, i64>)> {
        let pairs = total.as_slice()?.iter().zip(colocalized.as_slice()?);
        let rescaled = pairs.map(|(&total, &colocalized)| site_model::rescale_counts(total, colocalized));
        let (totals, colocalized_counts) =
            rescaled.map(|(total, colocalized)| (total as i64, colocalized as i64)).unzip();
        Ok((PyArray1::from_vec(total.py(), totals), PyArray1::from_vec(total.py(), colocalized_counts)))
    }

    /// The fields of `cellkin.site_models.Site`: attributes on input, and dictionary keys on output.
    #[derive(FromPyObject, IntoPyObject)]
    struct PySite {
        rate: f64,
        integrations: usize,
        outcomes: StateFrequencies,
        misread_calls: StateFrequencies,
    }

    /// A dictionary that describes a [`BatchModel`].
    #[derive(FromPyObject)]
    #[pyo3(from_item_all)]
    pub(crate) struct ModelDict<'py> {
        site_model: String,
        parameters: BTreeMap<String, f64>,
        sites: Vec<PySite>,
        emissions: Option<PyReadonlyArray4<'py, f32>>,
    }

    impl ModelDict<'_> {
        pub(crate) fn into_validated_model(self, batch: &PyBatch) -> PyResult<BatchModel> {
            let named_values = self.parameters.iter().map(|(name, &value)| (name.as_str(), value));
            let convert_site = |site: PySite| SiteParameters {
                rate: site.rate,
                integration_count: site.integrations,
                outcome_frequencies: site.outcomes,
                misread_frequencies: site.misread_calls,
            };
            let emissions = match &self.emissions {
                Some(array) => {
                    EmissionTable::from_array(array.as_slice()?, array.shape()).into_py_result()?
                }
                None => EmissionTable::default(),
            };
            let model = BatchModel {
                site_model: self.site_model,
                parameters: ParameterTable::from_named_values(named_values).into_py_result()?,
                sites: self.sites.into_iter().map(convert_site).collect(),
                emissions,
            };
            site_model::validate_model(&model, &batch.0).into_py_result()?;
            Ok(model)
        }
    }

    /// The attributes of `cellkin.SamplerSettings`.
    #[derive(FromPyObject)]
    struct PySamplerSettings {
        chain_count: Option<NonZeroUsize>,
        burn_in_sweeps: Option<usize>,
        sampling_sweeps: Option<NonZeroUsize>,
        thinning_interval: Option<NonZeroUsize>,
        max_disagreement: Option<f64>,
    }

    fn convert_sampler_settings(settings: Option<PySamplerSettings>) -> SamplerOptions {
        settings.map_or_else(SamplerOptions::default, |settings| SamplerOptions {
            chain_count: settings.chain_count,
            burn_in_sweeps: settings.burn_in_sweeps,
            sampling_sweeps: settings.sampling_sweeps,
            thinning_interval: settings.thinning_interval,
            max_disagreement: settings.max_disagreement,
        })
    }

    /// A dictionary of everything besides the data that determines the posterior of each colony.
    #[derive(FromPyObject)]
    #[pyo3(from_item_all)]
    struct PosteriorDict<'py> {
        model: ModelDict<'py>,
        sampler: Option<PySamplerSettings>,
        /// One tree per colony.
        topologies: Option<PyRef<'py, PyForest>>,
        seed: u64,
    }

    impl PosteriorDict<'_> {
        /// Applies `process_colony` to the index and the posterior of each colony, in parallel.
        fn map_colonies<T: Send>(
            self,
            py: Python<'_>,
            batch: &PyBatch,
            job: &PyJob,
            process_colony: impl Fn(usize, ColonyPosterior, &ColonyProgress) -> Result<T> + Send + Sync,
        ) -> PyResult<Vec<Result<T>>> {
            let model = &self.model.into_validated_model(batch)?;
            let options = convert_sampler_settings(self.sampler);
            let topologies = self.topologies.as_ref().map_or(&[][..], |forest| &forest.0);
            let seed = self.seed;
            let python_scheduler =
                job.scheduler.as_ref().map(|object| PyScheduler::new(object.bind(py).clone())).transpose()?;
            let scheduler = python_scheduler.as_ref().map(|scheduler| scheduler as &dyn posterior::Scheduler);
            let results = job.run(py, |monitor| {
                batch.0.map_colonies(seed, monitor, |colony, progress| {
                    let index = batch.0.row_offsets.partition_point(|&row| row <= colony.row_indices[0]) - 1;
                    let topology = topologies.get(index).map(Arc::as_ref);
                    process_colony(
                        index,
                        ColonyPosterior { colony, model, options, topology, scheduler },
                        progress,
                    )
                })
            });
            python_scheduler.map_or(Ok(()), PyScheduler::raise_exception)?;
            results
        }
    }

    /// Encodes the only colony of `batch` for the subproblems of its `posterior`.
    #[pyfunction]
    fn create_subproblem_worker(
        py: Python<'_>,
        batch: &PyBatch,
        posterior: PosteriorDict,
        job: &PyJob,
    ) -> PyResult<PySubproblemWorker> {
        let (model, seed) = (posterior.model.into_validated_model(batch)?, posterior.seed);
        job.run(py, |_| posterior::SubproblemWorker::new(batch.0.extract_colony(0, seed), model))
            .map(PySubproblemWorker)
    }

    /// Finds the summary tree of each colony, and encodes at most `max_stored_draws` of its draws.
    #[pyfunction]
    fn estimate_trees<'py>(
        py: Python<'py>,
        batch: &PyBatch,
        posterior: PosteriorDict,
        is_binary: bool,
        max_stored_draws: usize,
        job: &PyJob,
    ) -> PyResult<(EstimateArrays<'py>, PosteriorTables<'py>)> {
        let results = posterior.map_colonies(py, batch, job, |_, posterior, progress| {
            split_colony_estimate(
                posterior.colony,
                posterior.estimate_tree(is_binary, max_stored_draws, progress)?,
            )
        })?;
        let (estimates, tables): (Vec<_>, Vec<_>) = results
            .into_iter()
            .map(|result| match result {
                Ok((estimate, tables)) => (Ok(estimate), tables),
                Err(error) => (Err(error), ColonyTables::default()),
            })
            .unzip();
        Ok((EstimateArrays::from_results(py, estimates), PosteriorTables::from_colonies(py, &tables)))
    }

    #[derive(IntoPyObject)]
    struct SamplerStatisticsDict<'py> {
        disagreement: f64,
        has_converged: bool,
        sweep_count: usize,
        acceptance_rates: BTreeMap<&'static str, f64>,
        /// One array per chain.
        log_likelihoods: Vec<Array<'py, f64>>,
    }

    fn convert_statistics(py: Python<'_>, statistics: SamplerStatistics) -> SamplerStatisticsDict<'_> {
        let moves = statistics.moves;
        let move_counts = [
            ("regraft", moves.regraft),
            ("swap", moves.swap),
            ("outlier", moves.outlier),
            ("division_count", moves.division_count),
        ];
        SamplerStatisticsDict {
            disagreement: statistics.disagreement,
            has_converged: statistics.has_converged,
            sweep_count: statistics.sweep_count,
            acceptance_rates: move_counts.map(|(name, counts)| (name, counts.acceptance_rate())).into(),
            log_likelihoods: statistics
                .log_likelihood_traces
                .into_iter()
                .map(|trace| PyArray1::from_vec(py, trace))
                .collect(),
        }
    }

    #[derive(IntoPyObject)]
    struct TreeDrawsDict<'py> {
        /// The number of distinct trees of each colony.
        tree_counts: Array<'py, i64>,
        forest: PyForest,
        weights: Array<'py, f64>,
        /// One per colony; `None` if its trees were enumerated or stored.
        statistics: Vec<Option<SamplerStatisticsDict<'py>>>,
    }

    /// Draws `draw_count` trees from the posterior of each colony. `encoded_draws` holds the stored draws by
    /// colony index.
    #[pyfunction]
    fn sample_trees<'py>(
        py: Python<'py>,
        batch: &PyBatch,
        posterior: PosteriorDict,
        draw_count: usize,
        encoded_draws: BTreeMap<usize, PyBackedBytes>,
        job: &PyJob,
    ) -> PyResult<TreeDrawsDict<'py>> {
        let results = posterior.map_colonies(py, batch, job, |index, posterior, progress| {
            let bytes = encoded_draws.get(&index).map_or(&[][..], |bytes| bytes);
            let TreeDraws { trees, statistics } = posterior.sample_trees(draw_count, bytes, progress)?;
            Ok((
                trees.into_iter().map(|draw| (Arc::new(draw.tree), draw.weight)).collect::<Vec<_>>(),
                statistics,
            ))
        })?;
        let colonies = collect_colony_results(&batch.0, results).into_py_result()?;
        let (colony_trees, statistics): (Vec<_>, Vec<_>) = colonies.into_iter().unzip();
        let tree_counts = PyArray1::from_iter(py, colony_trees.iter().map(|trees| trees.len() as i64));
        let (trees, weights) = colony_trees.into_iter().flatten().unzip();
        Ok(TreeDrawsDict {
            tree_counts,
            forest: PyForest(trees),
            weights: PyArray1::from_vec(py, weights),
            statistics: statistics
                .into_iter()
                .map(|colony| colony.map(|colony| convert_statistics(py, colony)))
                .collect(),
        })
    }

    /// Sums the log marginal likelihoods of the colonies whose trees can be enumerated.
    #[pyfunction]
    fn compute_log_evidence(py: Python<'_>, batch: &PyBatch, model: ModelDict, job: &PyJob) -> PyResult<f64> {
        let model = model.into_validated_model(batch)?;
        let terms = job.run(py, |monitor| {
            batch.0.map_colonies(0, monitor, |colony, _| posterior::compute_log_evidence(colony, &model))
        })?;
        Ok(terms.into_iter().flatten().flatten().sum())
    }

    #[derive(IntoPyObject)]
    struct ModelEstimateDict {
        parameters: BTreeMap<&'static str, f64>,
        sites: Vec<PySite>,
    }

    /// Estimates the parameters that are not in `fixed_names`.
    #[pyfunction]
    fn estimate_model(
        py: Python<'_>,
        batch: &PyBatch,
        initial_model: ModelDict,
        fixed_names: Vec<String>,
        has_shared_alphabet: bool,
        seed: u64,
        job: &PyJob,
    ) -> PyResult<ModelEstimateDict> {
        let initial_model = initial_model.into_validated_model(batch)?;
        let mut is_fixed = ParameterTable::from_fn(|_| false);
        for name in &fixed_names {
            is_fixed[Parameter::from_name(name).into_py_result()?] = true;
        }
        let settings = EstimationSettings { is_fixed, has_shared_alphabet };
        let model = job.run(py, |monitor| {
            posterior::estimate_model(&batch.0, &initial_model, &settings, seed, monitor)
        })?;
        let convert_site = |site: SiteParameters| PySite {
            rate: site.rate,
            integrations: site.integration_count,
            outcomes: site.outcome_frequencies,
            misread_calls: site.misread_frequencies,
        };
        Ok(ModelEstimateDict {
            parameters: Parameter::ALL
                .iter()
                .map(|&parameter| (parameter.spec().name, model.parameters[parameter]))
                .collect(),
            sites: model.sites.into_iter().map(convert_site).collect(),
        })
    }

    #[derive(IntoPyObject)]
    struct AncestralStatesDict<'py> {
        /// The number of rows of each colony. The other fields have one entry per row.
        row_counts: Array<'py, i64>,
        nodes: Array<'py, u32>,
        site_indices: Array<'py, u32>,
        states: Array<'py, i32>,
        probabilities: Array<'py, f32>,
    }

    /// Infers the most probable state of each site in each ancestor. `trees` holds one tree per colony.
    #[pyfunction]
    fn infer_ancestral_states<'py>(
        py: Python<'py>,
        batch: &PyBatch,
        model: ModelDict,
        trees: &PyForest,
        is_timed: bool,
        job: &PyJob,
    ) -> PyResult<AncestralStatesDict<'py>> {
        let model = model.into_validated_model(batch)?;
        let colonies = job.run(py, |monitor| {
            let infer_colony_states = |(index, tree): (usize, &Arc<_>)| {
                let colony = batch.0.extract_colony(index, 0);
                likelihood::infer_ancestral_states(
                    &colony,
                    tree,
                    is_timed,
                    &model,
                    &ColonyProgress::new(monitor),
                )
            };
            let results =
                trees.0.par_iter().take(batch.0.len()).enumerate().map(infer_colony_states).collect();
            collect_colony_results(&batch.0, results)
        })?;
        let rows = colonies.iter().flatten();
        Ok(AncestralStatesDict {
            row_counts: PyArray1::from_iter(py, colonies.iter().map(|rows| rows.len() as i64)),
            nodes: PyArray1::from_iter(py, rows.clone().map(|row| row.node)),
            site_indices: PyArray1::from_iter(py, rows.clone().map(|row| row.site_index)),
            states: PyArray1::from_iter(py, rows.clone().map(|row| row.state)),
            probabilities: PyArray1::from_iter(py, rows.map(|row| row.probability)),
        })
    }
}
