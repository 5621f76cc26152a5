//! Estimation of the batch model, by Gibbs sampling of the parameters and of the trees of a subsample.
//!
//! Each prior is centered on the parameter's initial value, and the estimate is the mean over the iterations.

mod joint_sampler;
mod subsamples;
mod time_parameters;

use rayon::prelude::*;

use self::joint_sampler::JointSampler;
use self::subsamples::select_subsamples;
use super::chain::{Chain, ChainData};
use super::sampler::build_starting_tree;
use super::settings::is_grown_stepwise;
use super::stepwise_addition::{GrowingChain, plan_stages};
use crate::random::create_generator;
use crate::recording::Batch;
use crate::site_model::{BatchModel, EncodedColony, EstimationSettings, ParameterSampler, ParameterTable};
use crate::{ColonyProgress, ProgressMonitor, Result};

/// The burn-in, as pairs of the divisor of each large subsample's size and a number of iterations. The parameters
/// approach their values while the trees are small, and iterations are cheap.
const BURN_IN_PHASES: [(usize, usize); 3] = [(4, 24), (2, 12), (1, 8)];
const SAMPLING_ITERATIONS: usize = 36;
/// A batch of at least this many colonies or cells takes so long to reconstruct that its estimation can take
/// [`LONG_RUN_FACTOR`] times the iterations.
const MIN_COLONIES_FOR_LONG_RUN: usize = 16;
const MIN_CELLS_FOR_LONG_RUN: usize = 300_000;
const LONG_RUN_FACTOR: usize = 3;
/// The random stream of each colony's chain. Those of its posterior count up from 0.
const ESTIMATION_STREAM: u64 = u64::MAX;

/// Estimates the parameters of `initial_model` that `settings` leaves free, from the leading colonies of `batch`.
///
/// The whole estimation counts as one colony of progress.
pub fn estimate_model(
    batch: &Batch,
    initial_model: &BatchModel,
    settings: &EstimationSettings,
    seed: u64,
    monitor: &ProgressMonitor,
) -> Result<BatchModel> {
    let progress = &ColonyProgress::new(monitor);
    let subsamples = select_subsamples(batch, initial_model, seed);
    if subsamples.is_empty() {
        return Ok(initial_model.clone());
    }
    let encoded_colonies: Vec<_> =
        subsamples.par_iter().map(|subsample| EncodedColony::new(&subsample.colony)).collect();
    let chains = (encoded_colonies.par_iter().zip(&subsamples))
        .map(|(cells, subsample)| {
            start_chain(ChainData { cells, subsample_fraction: subsample.fraction }, initial_model, progress)
        })
        .collect::<Result<_>>()?;
    let parameter_sampler =
        ParameterSampler::new(initial_model, settings, create_generator(seed, ESTIMATION_STREAM));
    let mut sampler = JointSampler::new(chains, parameter_sampler);

    let is_long =
        batch.len() >= MIN_COLONIES_FOR_LONG_RUN || batch.row_offsets[batch.len()] >= MIN_CELLS_FOR_LONG_RUN;
    let factor = if is_long { LONG_RUN_FACTOR } else { 1 };
    let phases = BURN_IN_PHASES.map(|(divisor, count)| (divisor, count, true));
    let phases = phases.into_iter().chain([(1, SAMPLING_ITERATIONS, false)]);
    let total_work: f64 =
        phases.clone().map(|(divisor, count, _)| (factor * count) as f64 / divisor as f64).sum();
    let mut work = 0.0;
    let mut draws = Vec::new();
    for (divisor, iteration_count, is_burn_in) in phases {
        sampler.grow_trees(divisor, progress)?;
        for _ in 0..factor * iteration_count {
            sampler.run_iteration(progress)?;
            draws.extend((!is_burn_in).then(|| sampler.model().clone()));
            work += 1.0 / divisor as f64;
            progress.report_progress(work / total_work)?;
        }
    }
    Ok(average_models(&draws))
}

fn start_chain<'a>(
    data: ChainData<'a>,
    model: &BatchModel,
    progress: &ColonyProgress,
) -> Result<GrowingChain<'a>> {
    let colony = data.cells.colony();
    let rng = create_generator(colony.seed, ESTIMATION_STREAM);
    if !is_grown_stepwise(colony) {
        let mut tree = build_starting_tree(colony, 0, model, progress)?;
        tree.heights
            .iter_mut()
            .for_each(|height| *height = data.rescale_height(*height, colony.cell_count()));
        return Ok(Chain::new(data, tree, model, rng)?.into());
    }
    let cells = Vec::from_iter(0..colony.cell_count() as u32);
    GrowingChain::new(data, &cells, plan_stages(colony.cell_count(), 0)[0].cell_count, model, rng, progress)
}

fn average_models(draws: &[BatchModel]) -> BatchModel {
    // Deviations from the first draw are averaged, so that a fixed value is returned exactly.
    let compute_mean = |get_value: &dyn Fn(&BatchModel) -> f64| {
        let first = get_value(&draws[0]);
        first + draws.iter().map(|draw| get_value(draw) - first).sum::<f64>() / draws.len() as f64
    };
    let mut mean = draws[0].clone();
    mean.parameters = ParameterTable::from_fn(|parameter| compute_mean(&|draw| draw.parameters[parameter]));
    for (site_index, site) in mean.sites.iter_mut().enumerate() {
        site.rate = compute_mean(&|draw| draw.sites[site_index].rate);
        for (index, (_, frequency)) in site.outcome_frequencies.iter_mut().enumerate() {
            *frequency = compute_mean(&|draw| draw.sites[site_index].outcome_frequencies[index].1);
        }
        for (index, (_, frequency)) in site.misread_frequencies.iter_mut().enumerate() {
            *frequency = compute_mean(&|draw| draw.sites[site_index].misread_frequencies[index].1);
        }
    }
    mean
}
