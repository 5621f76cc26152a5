//! Runs a colony's chains: their starting trees, burn-in, thinning and convergence checks.

use rayon::prelude::*;

use super::chain::{Chain, ChainData};
use super::constraint::build_constrained_genealogy;
use super::initial_trees::{assign_heights, build_distance_tree};
use super::memory_estimate::check_memory;
use super::partitioned::{Scheduler, sample_by_subproblems};
use super::settings::{MAX_DISTANCE_START_CELLS, SamplerSettings, is_grown_stepwise};
use super::stepwise_addition::{count_stage_work, plan_stages, run_stepwise_addition};
use super::trace::{ChainTrace, PosteriorSample, SweepProgress, combine_traces};
use crate::joining::JoiningMethod;
use crate::random::create_generator;
use crate::recording::Colony;
use crate::site_model::{BatchModel, EncodedColony, Parameter};
use crate::tree::{BinaryTree, CellTree, fit_to_generations};
use crate::{ColonyProgress, Result};

/// The heights of a given topology start from the sizes of its clades, and need this many sweeps.
const MIN_CONSTRAINED_BURN_IN_SWEEPS: usize = 16;

/// The chains of one colony.
#[derive(Clone, Copy)]
pub(super) struct ColonySampler<'a> {
    pub cells: &'a EncodedColony<'a>,
    pub model: &'a BatchModel,
    pub settings: SamplerSettings,
    pub scheduler: Option<&'a dyn Scheduler>,
    pub progress: &'a ColonyProgress<'a>,
}

impl<'a> ColonySampler<'a> {
    fn data(&self) -> ChainData<'a> {
        ChainData { cells: self.cells, subsample_fraction: 1.0 }
    }

    pub fn sample_posterior(&self) -> Result<PosteriorSample> {
        let Self { model, settings, progress, .. } = *self;
        let colony = self.cells.colony();
        check_memory(colony, self.cells, model, &settings)?;
        if settings.is_partitioned(colony) {
            return sample_by_subproblems(self.data(), None, model, &settings, self.scheduler, progress);
        }
        if is_grown_stepwise(colony) {
            let stages = plan_stages(colony.cell_count(), 0);
            return self.run_chains(count_stage_work(&stages), |index, work| {
                run_stepwise_addition(self.data(), model, &stages, index as u64, progress, |chain| {
                    chain.run_sweep(model, true, progress)?;
                    work.add_work(chain.active_cell_count())
                })
            });
        }
        self.run_chains(0, |index, _| {
            let tree = build_starting_tree(colony, index, model, progress)?;
            Chain::new(self.data(), tree, model, create_generator(colony.seed, index as u64))
        })
    }

    /// Samples trees that have every clade of `topology`. Each chain starts from the resolution of its
    /// polytomies that one tree of `guide` suggests.
    pub fn sample_constrained_posterior(
        &self,
        topology: &CellTree,
        guide: &PosteriorSample,
    ) -> Result<PosteriorSample> {
        let colony = self.cells.colony();
        let burn_in_sweeps = self.settings.burn_in_sweeps.max(MIN_CONSTRAINED_BURN_IN_SWEEPS);
        let settings = SamplerSettings { burn_in_sweeps, ..self.settings };
        let build_genealogy = |index: usize| {
            let tree = &guide.trees[(index + 1) * guide.trees.len() / settings.chain_count - 1];
            build_constrained_genealogy(topology, tree, guide.origin_height)
        };
        if settings.is_partitioned(colony) {
            let Self { model, scheduler, progress, .. } = *self;
            return sample_by_subproblems(
                self.data(),
                Some(&build_genealogy),
                model,
                &settings,
                scheduler,
                progress,
            );
        }
        Self { settings, ..*self }.run_chains(0, |index, _| {
            let rng = create_generator(colony.seed, (settings.chain_count + index) as u64);
            Chain::new(self.data(), build_genealogy(index), self.model, rng)
        })
    }

    /// Doubles the run until the chains agree, or `settings.max_doubling_count` is reached. `create_chain`
    /// performs `setup_work`.
    fn run_chains(
        &self,
        setup_work: usize,
        create_chain: impl Fn(usize, &SweepProgress) -> Result<Chain<'a>> + Sync,
    ) -> Result<PosteriorSample> {
        let Self { model, ref settings, progress, .. } = *self;
        let colony = self.cells.colony();
        let mut sweeps = 0..settings.burn_in_sweeps + settings.sampling_sweeps;
        let work = &SweepProgress::new(
            progress,
            settings.chain_count * (setup_work + sweeps.end * colony.cell_count()),
        );
        let mut chains: Vec<(Chain, ChainTrace)> = (0..settings.chain_count)
            .into_par_iter()
            .map(|index| Ok((create_chain(index, work)?, ChainTrace::default())))
            .collect::<Result<_>>()?;
        let mut thinning_interval = settings.thinning_interval;
        loop {
            chains.par_iter_mut().try_for_each(|(chain, trace)| {
                sweeps.clone().try_for_each(|sweep| {
                    let is_burn_in = sweep < settings.burn_in_sweeps;
                    chain.run_sweep(model, is_burn_in, progress)?;
                    if !is_burn_in && (sweep + 1 - settings.burn_in_sweeps).is_multiple_of(thinning_interval)
                    {
                        trace.record_state(chain.state(), chain.log_likelihood());
                    }
                    trace.moves = chain.move_statistics();
                    work.add_work(colony.cell_count())
                })
            })?;
            let traces: Vec<_> = chains.iter().map(|(_, trace)| trace).collect();
            let sample = combine_traces(&traces, colony, settings, sweeps.end, progress)?;
            if sample.statistics.has_converged || sweeps.end == settings.max_sweep_count() {
                return Ok(sample);
            }
            sweeps = sweeps.end..2 * sweeps.end - settings.burn_in_sweeps;
            thinning_interval *= 2;
            chains.iter_mut().for_each(|(_, trace)| trace.discard_alternate_trees());
        }
    }
}

/// The starting tree of chain `index`. Even and odd chains use different methods, so that chains that do not mix
/// cannot appear to have converged.
pub(super) fn build_starting_tree(
    colony: &Colony,
    index: usize,
    model: &BatchModel,
    progress: &ColonyProgress,
) -> Result<BinaryTree> {
    match colony.generation_count {
        Some(count) if colony.cell_count() > MAX_DISTANCE_START_CELLS => {
            build_large_synchronous_tree(colony, count, model, index as u64, progress)
        }
        _ if index.is_multiple_of(2) => build_distance_tree(JoiningMethod::NeighborJoining, colony, progress),
        Some(_) => build_distance_tree(JoiningMethod::Pairing, colony, progress),
        None => build_distance_tree(JoiningMethod::Upgma, colony, progress),
    }
}

/// A synchronous tree has few free positions for a regraft. So this builds a timed tree with regular cell
/// cycles by stepwise addition, and then fits it to `generation_count`.
fn build_large_synchronous_tree(
    colony: &Colony,
    generation_count: u32,
    model: &BatchModel,
    stream: u64,
    progress: &ColonyProgress,
) -> Result<BinaryTree> {
    let colony = &Colony { generation_count: None, ..colony.clone() };
    let model = &convert_to_timed_model(model, generation_count, colony.cell_count());
    let data = ChainData { cells: &EncodedColony::new(colony), subsample_fraction: 1.0 };
    let settings = SamplerSettings::from_colony_size(colony);
    let stages = plan_stages(colony.cell_count(), settings.burn_in_sweeps);
    let chain = run_stepwise_addition(data, model, &stages, stream, progress, |chain| {
        chain.run_sweep(model, true, progress)
    })?;
    let state = chain.state();
    let mut timed_tree = state.tree.to_timed_tree(state.grid.origin_height);
    timed_tree.branch_lengths[state.tree.root as usize] = 0.0;
    Ok(assign_heights(&fit_to_generations(&timed_tree, generation_count)?, Some(generation_count)))
}

/// Converts rates per generation to rates per experiment, and sets a nearly synchronous branching process.
fn convert_to_timed_model(model: &BatchModel, generation_count: u32, cell_count: usize) -> BatchModel {
    let mut model = model.clone();
    let generation_count = f64::from(generation_count);
    let duration = generation_count + model.parameters[Parameter::Stem];
    for parameter in [Parameter::Rate].into_iter().chain(Parameter::SHARED_RATES) {
        model.parameters[parameter] *= duration;
    }
    model.sites.iter_mut().for_each(|site| site.rate *= duration);
    // The experiment ends halfway through the last cycle.
    model.parameters[Parameter::Divisions] = generation_count + 0.5;
    model.parameters[Parameter::CycleSpread] = 0.0;
    model.parameters[Parameter::Death] = 0.0;
    model.parameters[Parameter::Sampled] = cell_count as f64 / libm::exp2(generation_count);
    model
}
