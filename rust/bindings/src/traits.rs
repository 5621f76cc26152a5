//! `_core.traits`: histories of a discrete trait on fixed or uncertain trees, and continuous ancestral values.

use pyo3::prelude::*;

#[pymodule(submodule)]
pub mod traits {
    use std::sync::Arc;

    use cellkin_core::NameList;
    use cellkin_core::hidden_markov_tree::{
        self, BrownianModel, ColonyDraws, GibbsSettings, TraitData, TraitDraws,
    };
    use cellkin_core::posterior::{self, KnownTrees};
    use numpy::{Element, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use rayon::prelude::*;

    use crate::job::PyJob;
    use crate::posterior::posterior::ModelDict;
    use crate::recording::PyBatch;
    use crate::tree::PyForest;

    type Array<'py, T> = Bound<'py, PyArray1<T>>;

    #[pymodule_export]
    const TIME_BIN_COUNT: usize = hidden_markov_tree::TIME_BIN_COUNT;

    /// The attributes of a `cellkin.tree.traits.DiscreteTrait`.
    #[derive(FromPyObject)]
    struct PyTrait<'py> {
        emissions: PyReadonlyArray2<'py, f64>,
        observations: PyReadonlyArray1<'py, u32>,
        is_allowed: PyReadonlyArray2<'py, bool>,
        founder_state: Option<usize>,
    }

    impl PyTrait<'_> {
        fn to_data(&self) -> PyResult<TraitData<'_>> {
            Ok(TraitData {
                state_count: self.emissions.shape()[1],
                emissions: self.emissions.as_slice()?,
                observations: self.observations.as_slice()?,
                is_allowed: self.is_allowed.as_slice()?,
                founder_state: self.founder_state,
            })
        }
    }

    /// The attributes of a `cellkin.tree.traits.TraitSamplerSettings`.
    #[derive(FromPyObject)]
    struct PySettings {
        burn_in_sweeps: usize,
        draw_count: usize,
        thinning_interval: usize,
        cells_per_sweep: usize,
        returns_trees: bool,
        seed: u64,
    }

    impl PySettings {
        fn to_gibbs_settings(&self) -> GibbsSettings {
            let &Self { burn_in_sweeps, draw_count, thinning_interval, cells_per_sweep, returns_trees, seed } =
                self;
            GibbsSettings {
                burn_in_sweeps,
                draw_count,
                thinning_interval,
                cells_per_sweep,
                returns_trees,
                seed,
            }
        }
    }

    /// The fields of [`TraitDraws`], with those of the colonies concatenated.
    #[derive(IntoPyObject)]
    struct TraitDrawArrays<'py> {
        run_count: usize,
        rates: Array<'py, f64>,
        timed_counts: Array<'py, u32>,
        first_times: Array<'py, f64>,
        founder_counts: Array<'py, u32>,
        weights: Array<'py, f64>,
        transition_counts: Array<'py, u32>,
        node_probabilities: Array<'py, f32>,
        plasticities: Array<'py, f64>,
        path_counts: Array<'py, f64>,
        tree_counts: Array<'py, usize>,
        uninformed_tree_counts: Array<'py, usize>,
        trees: PyForest,
        uninformed_trees: PyForest,
    }

    fn concatenate_field<'py, T: Element + Copy>(
        py: Python<'py>,
        colonies: &[ColonyDraws],
        get_field: fn(&ColonyDraws) -> &Vec<T>,
    ) -> Array<'py, T> {
        PyArray1::from_iter(py, colonies.iter().flat_map(get_field).copied())
    }

    fn convert_draws(py: Python<'_>, draws: TraitDraws) -> TraitDrawArrays<'_> {
        let mut colonies = draws.colonies;
        TraitDrawArrays {
            run_count: draws.run_count,
            rates: PyArray1::from_vec(py, draws.rates),
            timed_counts: PyArray1::from_vec(py, draws.timed_counts),
            first_times: PyArray1::from_vec(py, draws.first_times),
            founder_counts: PyArray1::from_vec(py, draws.founder_counts),
            weights: concatenate_field(py, &colonies, |colony| &colony.weights),
            transition_counts: concatenate_field(py, &colonies, |colony| &colony.transition_counts),
            node_probabilities: concatenate_field(py, &colonies, |colony| &colony.node_probabilities),
            plasticities: concatenate_field(py, &colonies, |colony| &colony.plasticities),
            path_counts: concatenate_field(py, &colonies, |colony| &colony.path_counts),
            tree_counts: PyArray1::from_iter(py, colonies.iter().map(|colony| colony.trees.len())),
            uninformed_tree_counts: PyArray1::from_iter(
                py,
                colonies.iter().map(|colony| colony.uninformed_trees.len()),
            ),
            trees: PyForest(
                colonies.iter_mut().flat_map(|colony| colony.trees.drain(..)).map(Arc::new).collect(),
            ),
            uninformed_trees: PyForest(
                colonies.into_iter().flat_map(|colony| colony.uninformed_trees).map(Arc::new).collect(),
            ),
        }
    }

    /// Samples the trait's histories on `trees`, whose nodes have `branch_lengths`.
    #[pyfunction]
    fn sample_on_fixed_trees<'py>(
        trees: &PyForest,
        colony_names: Vec<String>,
        branch_lengths: PyReadonlyArray1<'py, f64>,
        is_discrete: bool,
        discrete_trait: PyTrait,
        settings: PySettings,
        job: &PyJob,
    ) -> PyResult<TraitDrawArrays<'py>> {
        let py = branch_lengths.py();
        let names: NameList = colony_names.iter().map(String::as_str).collect();
        let lengths = branch_lengths.as_slice()?;
        let data = discrete_trait.to_data()?;
        let settings = settings.to_gibbs_settings();
        let draws = job.run(py, |monitor| {
            hidden_markov_tree::sample_on_fixed_trees(
                &trees.0,
                &names,
                lengths,
                is_discrete,
                &data,
                settings,
                monitor,
            )
        })?;
        Ok(convert_draws(py, draws))
    }

    /// Samples the trait's histories with the node times of `trees` and the resolution of their polytomies.
    #[pyfunction]
    fn sample_on_topologies<'py>(
        trees: &PyForest,
        colony_names: Vec<String>,
        discrete_trait: PyTrait<'py>,
        settings: PySettings,
        job: &PyJob,
    ) -> PyResult<TraitDrawArrays<'py>> {
        let py = discrete_trait.emissions.py();
        let names: NameList = colony_names.iter().map(String::as_str).collect();
        let data = discrete_trait.to_data()?;
        let settings = settings.to_gibbs_settings();
        let draws = job.run(py, |monitor| {
            hidden_markov_tree::sample_on_topologies(&trees.0, &names, &data, settings, monitor)
        })?;
        Ok(convert_draws(py, draws))
    }

    /// Samples the trees of `batch` together with the trait's histories.
    #[pyfunction]
    fn sample_with_trees<'py>(
        batch: &PyBatch,
        model: ModelDict,
        point_estimates: &PyForest,
        topologies: Option<&PyForest>,
        discrete_trait: PyTrait<'py>,
        settings: PySettings,
        job: &PyJob,
    ) -> PyResult<TraitDrawArrays<'py>> {
        let py = discrete_trait.emissions.py();
        let model = model.into_validated_model(batch)?;
        let known_trees = KnownTrees {
            point_estimates: &point_estimates.0,
            topologies: topologies.map(|forest| &forest.0[..]),
        };
        let data = discrete_trait.to_data()?;
        let settings = settings.to_gibbs_settings();
        let draws = job.run(py, |monitor| {
            posterior::sample_trees_with_trait(&batch.0, &model, known_trees, &data, settings, monitor)
        })?;
        Ok(convert_draws(py, draws))
    }

    /// Sums over trees, and their concatenated nodes.
    #[derive(IntoPyObject)]
    struct BrownianArrays<'py> {
        squared_contrast_sum: f64,
        log_variance_sum: f64,
        means: Array<'py, f64>,
        variances: Array<'py, f64>,
    }

    /// Computes the posterior of a Brownian trait on one tree per colony: `trees`, or else `point_estimates`.
    #[pyfunction]
    fn compute_brownian_posterior<'py>(
        point_estimates: &PyForest,
        trees: Option<&PyForest>,
        values: PyReadonlyArray1<'py, f64>,
        rate: f64,
        noise: f64,
        job: &PyJob,
    ) -> PyResult<BrownianArrays<'py>> {
        let py = values.py();
        let mut remaining_values = values.as_slice()?;
        let colonies = point_estimates.0.iter().enumerate().map(|(index, point_estimate)| {
            let tree = trees.and_then(|trees| trees.0.get(index)).map(Arc::as_ref);
            Some((point_estimate, tree, remaining_values.split_off(..point_estimate.leaves().count())?))
        });
        let colonies: Vec<_> = colonies
            .collect::<Option<_>>()
            .ok_or_else(|| PyValueError::new_err("values must have one entry per leaf"))?;
        let model = BrownianModel { rate, noise };
        let posteriors: Vec<_> = job.run(py, |_| {
            let colonies = colonies.into_par_iter();
            Ok(colonies
                .map(|(estimate, tree, values)| {
                    hidden_markov_tree::compute_brownian_posterior(estimate, tree, values, model)
                })
                .collect())
        })?;
        Ok(BrownianArrays {
            squared_contrast_sum: posteriors.iter().map(|posterior| posterior.squared_contrast_sum).sum(),
            log_variance_sum: posteriors.iter().map(|posterior| posterior.log_variance_sum).sum(),
            means: PyArray1::from_iter(py, posteriors.iter().flat_map(|posterior| &posterior.means).copied()),
            variances: PyArray1::from_iter(
                py,
                posteriors.iter().flat_map(|posterior| &posterior.variances).copied(),
            ),
        })
    }
}
