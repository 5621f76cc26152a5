//! The chains of a colony that is too large to hold every partial likelihood. docs/large-colonies.md gives the method.
//!
//! A chain advances in *rounds*. In each, it samples disjoint clades as independent *subproblems*, which may run
//! on other machines. It then samples the *skeleton*: the tree in which their small clades are collapsed to leaves.
//! The skeleton routes new cells to their clades, and gives the boundary conditions of the next subproblems.

mod chain;
mod routing;
mod scheduler;
mod subproblem;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::chain::{ChainContext, PartitionedChain, Round};
pub use self::scheduler::{Scheduler, SubproblemWorker};
use self::scheduler::{deserialize, serialize};
use self::subproblem::SubproblemSolver;
use super::chain::ChainData;
use super::genealogy::Genealogy;
use super::settings::SamplerSettings;
use super::stepwise_addition::{Stage, count_stage_work, plan_stages};
use super::trace::{ChainTrace, PosteriorSample, SweepProgress, combine_traces};
use crate::random::hash_name;
use crate::site_model::{BatchModel, PartitionedModel};
use crate::{ColonyProgress, Result};

const SWEEPS_PER_BURN_IN_ROUND: usize = 2;

/// Everything from which an interrupted run continues.
#[derive(Serialize, Deserialize)]
struct RunState {
    chains: Vec<(PartitionedChain, ChainTrace)>,
    completed_round_count: usize,
}

/// The rounds of a run. Each sampling round retains one tree.
struct Schedule {
    burn_in_rounds: Vec<Round>,
    sampling_round: Round,
    /// The number of sampling rounds before the first convergence check.
    tree_count: usize,
}

impl Schedule {
    fn new(stages: &[Stage], cell_count: usize, settings: &SamplerSettings) -> Self {
        let split_stage = |stage: &Stage| {
            let Stage { cell_count, sweep_count } = *stage;
            (0..sweep_count.max(1)).step_by(SWEEPS_PER_BURN_IN_ROUND).map(move |sweep| Round {
                cell_count,
                sweep_count: (sweep_count - sweep).min(SWEEPS_PER_BURN_IN_ROUND),
                is_burn_in: true,
            })
        };
        Self {
            burn_in_rounds: stages.iter().flat_map(split_stage).collect(),
            sampling_round: Round { cell_count, sweep_count: settings.thinning_interval, is_burn_in: false },
            tree_count: settings.sampling_sweeps / settings.thinning_interval,
        }
    }

    /// A run that is doubled has half as many rounds again, and each has twice the sweeps.
    fn get_round(&self, index: usize) -> Round {
        let Some(sampling_index) = index.checked_sub(self.burn_in_rounds.len()) else {
            return self.burn_in_rounds[index];
        };
        let doubling_count = self.count_doublings(sampling_index);
        Round { sweep_count: self.sampling_round.sweep_count << doubling_count, ..self.sampling_round }
    }

    fn count_doublings(&self, sampling_index: usize) -> usize {
        sampling_index
            .checked_sub(self.tree_count)
            .map_or(0, |offset| offset / self.tree_count.div_ceil(2) + 1)
    }
}

/// Runs the chains of a colony. They start from `build_genealogy`, or else by stepwise addition.
pub(super) fn sample_by_subproblems(
    data: ChainData,
    build_genealogy: Option<&(dyn Fn(usize) -> Genealogy + Sync)>,
    model: &BatchModel,
    settings: &SamplerSettings,
    scheduler: Option<&dyn Scheduler>,
    progress: &ColonyProgress,
) -> Result<PosteriorSample> {
    let colony = data.cells.colony();
    let cell_count = colony.cell_count();
    let mut stages = plan_stages(cell_count, settings.burn_in_sweeps);
    let mut backbone_stages = Vec::new();
    if build_genealogy.is_some() {
        // A round without sweeps collapses the clades for the first skeleton.
        stages = vec![
            Stage { cell_count, sweep_count: 0 },
            Stage { cell_count, sweep_count: settings.burn_in_sweeps },
        ];
    } else {
        let count = stages.partition_point(|stage| stage.cell_count <= settings.max_unpartitioned_cells());
        backbone_stages.extend(stages.drain(..count.max(1)));
    }
    let schedule = Schedule::new(&stages, cell_count, settings);
    let backbone_work = count_stage_work(&backbone_stages);
    let planned_work = backbone_work + count_stage_work(&stages) + cell_count * settings.sampling_sweeps;
    let work = &SweepProgress::new(progress, settings.chain_count * planned_work);
    let solver = &SubproblemSolver { site_model: &PartitionedModel::new(data.cells, model)?, model };
    let context =
        ChainContext { data, solver, max_subproblem_cells: settings.max_subproblem_cells, scheduler, work };
    let name = if build_genealogy.is_some() { "constrained" } else { "unconstrained" };

    let mut run = match scheduler.map(|scheduler| scheduler.load_checkpoint(name)).transpose()?.flatten() {
        Some(bytes) => {
            let run: RunState = deserialize(&bytes)?;
            let rounds = (0..run.completed_round_count).map(|index| schedule.get_round(index));
            let round_work: usize = rounds.map(|round| round.cell_count * round.sweep_count).sum();
            work.add_work(settings.chain_count * (backbone_work + round_work))?;
            run
        }
        None => {
            let start_chain = |index: usize| {
                let seed = hash_name(colony.seed, &format!("{name} {index}"));
                let chain = match build_genealogy {
                    Some(build) => PartitionedChain::from_genealogy(build(index), seed, &context),
                    None => PartitionedChain::from_backbone(
                        &backbone_stages,
                        schedule.get_round(0),
                        seed,
                        &context,
                    )?,
                };
                Ok((chain, ChainTrace::default()))
            };
            let chains = (0..settings.chain_count).into_par_iter().map(start_chain).collect::<Result<_>>()?;
            RunState { chains, completed_round_count: 0 }
        }
    };
    loop {
        let index = run.completed_round_count;
        let sampling_index = index.saturating_sub(schedule.burn_in_rounds.len());
        let doubling_count = schedule.count_doublings(sampling_index.saturating_sub(1));
        if sampling_index > 0 && schedule.count_doublings(sampling_index) > doubling_count {
            let traces: Vec<_> = run.chains.iter().map(|(_, trace)| trace).collect();
            let sweep_count = settings.burn_in_sweeps + (settings.sampling_sweeps << doubling_count);
            let sample = combine_traces(&traces, colony, settings, sweep_count, progress)?;
            if sample.statistics.has_converged || doubling_count == settings.max_doubling_count as usize {
                return Ok(sample);
            }
            run.chains.iter_mut().for_each(|(_, trace)| trace.discard_alternate_trees());
        }
        let (round, next_round) = (schedule.get_round(index), schedule.get_round(index + 1));
        run.chains
            .par_iter_mut()
            .try_for_each(|(chain, trace)| chain.run_round(round, next_round, trace, &context))?;
        run.completed_round_count += 1;
        if let Some(scheduler) = scheduler
            && scheduler.is_checkpoint_due()?
        {
            scheduler.save_checkpoint(name, serialize(&run)?)?;
        }
    }
}
