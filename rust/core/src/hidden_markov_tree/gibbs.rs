//! Gibbs sampling of a trait's rates, its history in each colony and, if they are uncertain, the trees.

use std::sync::Arc;

use rayon::prelude::*;

use super::draws::{ColonyTrace, TraitDraws, combine_traces};
use super::history::{History, TraitTree};
use super::process::TraitProcess;
use super::rates::ProcessSampler;
use super::schedule::{GibbsSettings, RunSchedule};
use super::summary::HistorySums;
use super::trait_data::ColonyTrait;
use crate::random::{RandomGenerator, create_generator};
use crate::{Error, ProgressMonitor, Result};

/// Updating the histories and rates is much cheaper than updating a tree with its readout, so it is repeated.
const HISTORY_UPDATES_PER_TREE_UPDATE: usize = 4;
/// The time of those repeated updates, relative to that of one update of the tree. It scales the progress.
const RELATIVE_HISTORY_WORK: f64 = 0.1;
/// The sweeps before the trait is attached, and the trees that are kept from the last ones of all runs.
const UNINFORMED_SWEEP_COUNT: usize = 12;
const UNINFORMED_DRAW_COUNT: usize = 8;

/// The first tree of a large colony scatters the states among identical cells, and the high rates that this
/// implies fall slowly. So the first part of the burn-in keeps the rates at this fraction of their usual start.
const SORTING_RATE_FACTOR: f64 = 0.01;
const BURN_IN_SWEEPS_PER_SORTING_SWEEP: usize = 2;

/// The tree of one colony in one run.
pub(crate) trait TreeSampler: Send + Sync {
    /// Whether the tree is always the colony's point estimate.
    const IS_FIXED: bool = false;
    /// Whether the tree also depends on a readout. Only then are the two `update_` methods called.
    const HAS_READOUT: bool = false;

    fn tree(&self) -> &TraitTree;

    /// Updates the tree with the trait's states summed out, after growing it to `cell_count` cells. Without a
    /// `process`, the trait is ignored.
    fn update_topology(
        &mut self,
        _process: Option<&TraitProcess>,
        _cell_count: usize,
        _is_burn_in: bool,
    ) -> Result<()> {
        Ok(())
    }

    /// Updates the branch lengths, given the states of `history`.
    fn update_lengths(&mut self, _history: Option<&History>) {}

    /// Applies cheap moves, given the states of `history`. Those no longer match the tree afterward.
    fn rearrange(&mut self, _history: &History, _rng: &mut RandomGenerator) {}
}

struct ColonyState<'a, S> {
    colony: ColonyTrait<'a>,
    sampler: S,
    initial_cell_count: usize,
    history: History,
    rng: RandomGenerator,
    trace: ColonyTrace,
}

impl<S: TreeSampler> ColonyState<'_, S> {
    /// The number of cells of the tree if it is updated with its readout in `sweep`.
    fn plan_tree_update(&self, schedule: &RunSchedule, sweep: usize) -> Option<usize> {
        schedule.plan_tree_update(sweep, self.initial_cell_count, self.colony.observations.len())
    }

    /// The work of `sweep`, in updates of one cell with its readout. Sweep 0 stands for the uninformed ones.
    fn estimate_work(&self, schedule: &RunSchedule, sweep: usize) -> f64 {
        let cell_count = self.colony.observations.len() as f64;
        match (S::HAS_READOUT, sweep) {
            (false, 0) => 0.0,
            (false, _) => cell_count,
            (true, 0) => (UNINFORMED_SWEEP_COUNT * self.initial_cell_count) as f64,
            (true, _) => {
                self.plan_tree_update(schedule, sweep).map_or(RELATIVE_HISTORY_WORK * cell_count, |count| {
                    (1.0 + RELATIVE_HISTORY_WORK) * count as f64
                })
            }
        }
    }

    fn run_uninformed_sweeps(&mut self, draw_count: usize) -> Result<()> {
        let is_complete = self.initial_cell_count == self.colony.observations.len();
        for remaining_count in (0..UNINFORMED_SWEEP_COUNT).rev() {
            self.sampler.update_topology(None, self.initial_cell_count, true)?;
            self.sampler.update_lengths(None);
            if is_complete && remaining_count < draw_count {
                self.trace.uninformed_trees.push(self.sampler.tree().clone());
            }
        }
        Ok(())
    }

    fn update_tree(&mut self, process: &TraitProcess, schedule: &RunSchedule, sweep: usize) -> Result<()> {
        if let Some(cell_count) = self.plan_tree_update(schedule, sweep) {
            self.sampler.update_topology(Some(process), cell_count, schedule.is_burn_in(sweep))?;
            self.history.set_process(self.sampler.tree(), process);
            self.history.sample_states(self.sampler.tree(), &self.colony, process, &mut self.rng);
            self.sampler.update_lengths(Some(&self.history));
        }
        Ok(())
    }

    fn update_history(&mut self, process: &TraitProcess) {
        self.history.set_process(self.sampler.tree(), process);
        if !self.history.states.is_empty() {
            self.sampler.rearrange(&self.history, &mut self.rng);
        }
        self.history.sample_states(self.sampler.tree(), &self.colony, process, &mut self.rng);
        self.history.sample_events(self.sampler.tree(), process, &mut self.rng);
    }

    fn record_draw(&mut self, process: &Arc<TraitProcess>, schedule: &RunSchedule, sweep: usize) {
        let tree = self.sampler.tree();
        self.trace.transition_counts.push(self.history.events.len() as u32);
        if !schedule.settings.returns_trees {
            self.trace.sums.add_history(self.colony.point_estimate, S::IS_FIXED, tree, &self.history);
        } else if self.plan_tree_update(schedule, sweep).is_some() {
            self.trace.trees.push((tree.clone(), process.clone()));
        }
    }
}

/// Runs the sampler. `create_sampler(colony_index, run_index)` starts the tree of a colony.
pub(crate) fn run_gibbs_sampler<S: TreeSampler>(
    colonies: &[ColonyTrait],
    is_discrete: bool,
    settings: GibbsSettings,
    monitor: &ProgressMonitor,
    create_sampler: impl Fn(usize, usize) -> Result<S> + Sync,
) -> Result<TraitDraws> {
    let GibbsSettings { burn_in_sweeps, draw_count, thinning_interval, cells_per_sweep, .. } = settings;
    if [colonies.len(), burn_in_sweeps, draw_count, thinning_interval, cells_per_sweep].contains(&0) {
        return Err(Error::InvalidInput(format!(
            "the sampler needs a colony and positive counts; got {settings:?}"
        )));
    }
    let schedule = RunSchedule::new(settings, colonies.len());
    let start_run = |run_index: usize| {
        let create_state = |(index, colony): (usize, &_)| {
            let colony: ColonyTrait = *colony;
            let sampler = create_sampler(index, run_index)?;
            Ok(ColonyState {
                colony,
                initial_cell_count: sampler.tree().parents.len().div_ceil(2),
                sampler,
                history: History::default(),
                rng: create_generator(colony.seed, run_index as u64),
                trace: ColonyTrace {
                    sums: HistorySums::new(colony.point_estimate, colony.data.state_count),
                    ..ColonyTrace::default()
                },
            })
        };
        let mut states: Vec<_> = colonies.par_iter().enumerate().map(create_state).collect::<Result<_>>()?;
        let draws = run_sweeps(&mut states, is_discrete, &schedule, run_index, monitor)?;
        Ok((draws, states.into_iter().map(|state| state.trace).collect()))
    };
    let (runs, traces): (Vec<TraitDraws>, Vec<Vec<ColonyTrace>>) =
        (0..schedule.run_count).into_par_iter().map(start_run).collect::<Result<_>>()?;
    let combine_colony = |(index, colony): (usize, &ColonyTrait)| {
        monitor.check_cancelled()?;
        combine_traces(&Vec::from_iter(traces.iter().map(|run_traces| &run_traces[index])), colony)
    };
    Ok(TraitDraws {
        run_count: schedule.run_count,
        rates: runs.iter().flat_map(|run| &run.rates).copied().collect(),
        timed_counts: runs.iter().flat_map(|run| &run.timed_counts).copied().collect(),
        first_times: runs.iter().flat_map(|run| &run.first_times).copied().collect(),
        founder_counts: runs.iter().flat_map(|run| &run.founder_counts).copied().collect(),
        colonies: colonies.par_iter().enumerate().map(combine_colony).collect::<Result<_>>()?,
    })
}

/// Performs one run, and returns the draws that its colonies share.
fn run_sweeps<S: TreeSampler>(
    states: &mut [ColonyState<S>],
    is_discrete: bool,
    schedule: &RunSchedule,
    run_index: usize,
    monitor: &ProgressMonitor,
) -> Result<TraitDraws> {
    let sum_work = |state: &ColonyState<S>| -> f64 {
        (0..=schedule.sweep_count()).map(|sweep| state.estimate_work(schedule, sweep)).sum()
    };
    let total_work = schedule.run_count as f64 * states.iter().map(sum_work).sum::<f64>();
    let colonies_per_work = states.len() as f64 / total_work;
    let report_sweep = |state: &ColonyState<S>, sweep: usize| {
        monitor.add_completed_colonies(colonies_per_work * state.estimate_work(schedule, sweep));
    };
    if S::HAS_READOUT {
        states.par_iter_mut().try_for_each(|state| {
            state.run_uninformed_sweeps(UNINFORMED_DRAW_COUNT / schedule.run_count)?;
            report_sweep(state, 0);
            Ok(())
        })?;
    }
    let trees: Vec<_> = states.iter().map(|state| state.sampler.tree()).collect();
    let rng = create_generator(schedule.settings.seed, run_index as u64);
    let mut process_sampler = ProcessSampler::new(states[0].colony.data, &trees, is_discrete, rng);
    let has_large_colony =
        states.iter().any(|state| state.initial_cell_count < state.colony.observations.len());
    let (sorting_sweep_count, rate_factor) = if S::HAS_READOUT && has_large_colony {
        (schedule.settings.burn_in_sweeps / BURN_IN_SWEEPS_PER_SORTING_SWEEP, SORTING_RATE_FACTOR)
    } else {
        (0, 1.0)
    };
    let mut process = Arc::new(process_sampler.create_initial_process(rate_factor));
    let mut draws = TraitDraws::default();
    for sweep in 1..=schedule.sweep_count() {
        if S::HAS_READOUT {
            states.par_iter_mut().try_for_each(|state| state.update_tree(&process, schedule, sweep))?;
        }
        for _ in 0..if S::HAS_READOUT { HISTORY_UPDATES_PER_TREE_UPDATE } else { 1 } {
            monitor.check_cancelled()?;
            states.par_iter_mut().for_each(|state| state.update_history(&process));
            let histories = states.iter().map(|state| &state.history);
            if sweep > sorting_sweep_count {
                process = Arc::new(process_sampler.sample_process(&process, histories));
            }
            if !schedule.is_burn_in(sweep) {
                draws.rates.extend(&process.rates);
            }
        }
        if schedule.has_draw(sweep) {
            states.par_iter_mut().for_each(|state| state.record_draw(&process, schedule, sweep));
            let histories = states.iter().map(|state| (state.sampler.tree(), &state.history));
            draws.record_events(histories, process.state_count);
        }
        states.iter().for_each(|state| report_sweep(state, sweep));
    }
    Ok(draws)
}
