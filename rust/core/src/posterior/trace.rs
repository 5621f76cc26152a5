//! The trees that chains retain, and their combination into one sample.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::convergence::measure_disagreement;
use super::diagnostics::{MoveStatistics, SamplerStatistics};
use super::draws::{decode_tree, encode_tree};
use super::genealogy::Genealogy;
use super::settings::SamplerSettings;
use crate::recording::Colony;
use crate::tree::BinaryTree;
use crate::tree_prior::compute_origin_height;
use crate::{ColonyProgress, Result};

/// The fraction of a colony's progress that its first run of sweeps accounts for. The rest is the summary tree.
const SWEEP_PROGRESS_FRACTION: f64 = 0.9;

/// The trees that a colony's chains retained.
pub(super) struct PosteriorSample {
    /// The same number from each chain, one chain after another.
    pub trees: Vec<BinaryTree>,
    pub origin_height: u8,
    pub statistics: SamplerStatistics,
}

/// The output of one chain.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ChainTrace {
    encoded_trees: Vec<Vec<u8>>,
    /// One per tree.
    log_likelihoods: Vec<f64>,
    pub moves: MoveStatistics,
    /// For each cell, its probabilities of a doublet and of an outlier, summed over `recorded_count` states.
    probability_sums: Vec<[f32; 2]>,
    recorded_count: u32,
}

impl ChainTrace {
    pub fn record_state(&mut self, genealogy: &Genealogy, log_likelihood: f64) {
        self.encoded_trees.push(encode_tree(&genealogy.tree));
        self.log_likelihoods.push(log_likelihood);
        self.probability_sums.resize(genealogy.tree.cell_count(), [0.0; 2]);
        for (sums, node) in self.probability_sums.iter_mut().zip(&genealogy.nodes) {
            *sums = [0, 1].map(|index| sums[index] + node.status_probabilities[index]);
        }
        self.recorded_count += 1;
    }

    /// Keeps the trees that twice the thinning interval would have retained.
    pub fn discard_alternate_trees(&mut self) {
        self.encoded_trees = self.encoded_trees.drain(..).skip(1).step_by(2).collect();
        self.log_likelihoods = self.log_likelihoods.drain(..).skip(1).step_by(2).collect();
    }
}

/// Combines the `traces` of chains that have each run `sweep_count` sweeps, and checks their convergence.
pub(super) fn combine_traces(
    traces: &[&ChainTrace],
    colony: &Colony,
    settings: &SamplerSettings,
    sweep_count: usize,
    progress: &ColonyProgress,
) -> Result<PosteriorSample> {
    let origin_height = compute_origin_height(colony.cell_count(), colony.generation_count);
    let mut moves = MoveStatistics::default();
    let mut cell_probabilities = vec![[0.0; 2]; colony.cell_count()];
    for trace in traces {
        let divisor = trace.recorded_count as f32 * traces.len() as f32;
        let sums = trace.probability_sums.as_flattened();
        cell_probabilities
            .as_flattened_mut()
            .iter_mut()
            .zip(sums)
            .for_each(|(mean, sum)| *mean += sum / divisor);
        moves += trace.moves;
    }
    let encoded_trees: Vec<_> = traces.iter().flat_map(|trace| &trace.encoded_trees).collect();
    let trees: Vec<_> = encoded_trees
        .par_iter()
        .map(|bytes| {
            progress.check_cancelled().and_then(|()| decode_tree(bytes, colony.cell_count(), origin_height))
        })
        .collect::<Result<_>>()?;
    let disagreement = measure_disagreement(colony, &trees, traces.len(), &cell_probabilities);
    progress.check_cancelled()?;
    let statistics = SamplerStatistics {
        disagreement,
        has_converged: disagreement < settings.max_disagreement,
        sweep_count,
        moves,
        log_likelihood_traces: traces.iter().map(|trace| trace.log_likelihoods.clone()).collect(),
        cell_probabilities,
    };
    Ok(PosteriorSample { trees, origin_height, statistics })
}

/// The progress of a colony's chains, whose work is measured in cells times sweeps.
pub(super) struct SweepProgress<'a> {
    pub colony: &'a ColonyProgress<'a>,
    completed_work: AtomicUsize,
    /// The work up to the first convergence check.
    planned_work: usize,
}

impl<'a> SweepProgress<'a> {
    pub fn new(colony: &'a ColonyProgress<'a>, planned_work: usize) -> Self {
        Self { colony, completed_work: AtomicUsize::new(0), planned_work: planned_work.max(1) }
    }

    /// Reports `work`, and checks for cancellation. Work beyond the plan approaches the end without reaching it.
    pub fn add_work(&self, work: usize) -> Result<()> {
        let fraction =
            (self.completed_work.fetch_add(work, Relaxed) + work) as f64 / self.planned_work as f64;
        let extension = (1.0 - SWEEP_PROGRESS_FRACTION) * (1.0 - 1.0 / fraction.max(1.0));
        self.colony.report_progress(SWEEP_PROGRESS_FRACTION * fraction.min(1.0) + extension)
    }
}
