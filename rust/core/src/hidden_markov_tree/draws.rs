//! What the Gibbs sampler records, and the combination of its runs.

use std::sync::Arc;

use super::history::{History, TraitTree};
use super::process::TraitProcess;
use super::reweighting::compute_tree_weights;
use super::summary::{HistorySums, TIME_BIN_COUNT, compute_event_times};
use super::trait_data::ColonyTrait;
use crate::Result;
use crate::tree::Tree;

/// The draws of one colony. Either the trees or the summaries are empty, as [`GibbsSettings`] selects.
#[derive(Debug, Default)]
pub struct ColonyDraws {
    /// One tree per draw that followed an update of the tree. In discrete time its branch lengths count generations.
    pub trees: Vec<Tree>,
    /// The weights that make `trees` a sample of the posterior given the readout alone.
    pub weights: Vec<f64>,
    /// A few trees that were drawn before the trait was attached, or else the point estimate.
    pub uninformed_trees: Vec<Tree>,
    /// The number of transitions in each draw.
    pub transition_counts: Vec<u32>,
    /// Nodes of the point estimate by states: the posterior of the most recent common ancestor of its cells.
    pub node_probabilities: Vec<f32>,
    /// For each cell, the mean over its ancestors of the transitions per branch in their subtrees.
    pub plasticities: Vec<f64>,
    /// For each cell, the mean number of transitions since the founder.
    pub path_counts: Vec<f64>,
}

/// The output of the sampler, with the draws of one run after those of another.
#[derive(Debug, Default)]
pub struct TraitDraws {
    /// The number of independent runs.
    pub run_count: usize,
    /// Updates by source states by target states. Each draw follows several updates.
    pub rates: Vec<f64>,
    /// Draws by source states by target states by [`TIME_BIN_COUNT`].
    pub timed_counts: Vec<u32>,
    /// Draws by source states by target states: the time of the earliest transition, or infinity.
    pub first_times: Vec<f64>,
    /// Draws by states: the number of founders.
    pub founder_counts: Vec<u32>,
    /// One per colony.
    pub colonies: Vec<ColonyDraws>,
}

impl TraitDraws {
    /// Appends one draw, from the history of each colony.
    pub(super) fn record_events<'a>(
        &mut self,
        histories: impl Iterator<Item = (&'a TraitTree, &'a History)>,
        state_count: usize,
    ) {
        let mut timed_counts = vec![0; state_count * state_count * TIME_BIN_COUNT];
        let mut first_times = vec![f64::INFINITY; state_count * state_count];
        let mut founder_counts = vec![0; state_count];
        for (tree, history) in histories {
            founder_counts[history.founder_state] += 1;
            for (event, time) in history.events.iter().zip(compute_event_times(tree, history)) {
                let pair_index = event.transition.source * state_count + event.transition.target;
                let bin_index = ((time * TIME_BIN_COUNT as f64) as usize).min(TIME_BIN_COUNT - 1);
                timed_counts[pair_index * TIME_BIN_COUNT + bin_index] += 1;
                first_times[pair_index] = first_times[pair_index].min(time);
            }
        }
        self.timed_counts.extend(timed_counts);
        self.first_times.extend(first_times);
        self.founder_counts.extend(founder_counts);
    }
}

/// The records of one colony in one run.
#[derive(Default)]
pub(super) struct ColonyTrace {
    /// Each tree, and the process that was drawn with it.
    pub trees: Vec<(TraitTree, Arc<TraitProcess>)>,
    pub uninformed_trees: Vec<TraitTree>,
    pub transition_counts: Vec<u32>,
    pub sums: HistorySums,
}

/// Combines the `traces` of `colony`, one per run.
pub(super) fn combine_traces(traces: &[&ColonyTrace], colony: &ColonyTrait) -> Result<ColonyDraws> {
    let transition_counts: Vec<u32> =
        traces.iter().flat_map(|trace| &trace.transition_counts).copied().collect();
    let (trees, processes): (Vec<_>, Vec<_>) =
        traces.iter().flat_map(|trace| &trace.trees).map(|(tree, process)| (tree, &**process)).unzip();
    if !trees.is_empty() {
        let cell_names: Vec<&str> = colony.point_estimate.leaf_names().collect();
        let mut uninformed_trees: Vec<_> = (traces.iter().flat_map(|trace| &trace.uninformed_trees))
            .map(|tree| tree.to_tree(&cell_names))
            .collect::<Result<_>>()?;
        if uninformed_trees.is_empty() {
            uninformed_trees.push(colony.point_estimate.clone());
        }
        return Ok(ColonyDraws {
            weights: compute_tree_weights(&trees, &processes, colony),
            trees: trees.iter().map(|tree| tree.to_tree(&cell_names)).collect::<Result<_>>()?,
            uninformed_trees,
            transition_counts,
            ..ColonyDraws::default()
        });
    }
    let draw_count = transition_counts.len() as f64;
    let compute_means = |count: usize, get_sum: &dyn Fn(&HistorySums, usize) -> f64| -> Vec<f64> {
        (0..count)
            .map(|index| traces.iter().map(|trace| get_sum(&trace.sums, index)).sum::<f64>() / draw_count)
            .collect()
    };
    let cell_count = colony.observations.len();
    let node_probabilities =
        compute_means(traces[0].sums.node_states.len(), &|sums, index| sums.node_states[index].into());
    Ok(ColonyDraws {
        node_probabilities: node_probabilities.into_iter().map(|probability| probability as f32).collect(),
        plasticities: compute_means(cell_count, &|sums, cell| sums.plasticities[cell]),
        path_counts: compute_means(cell_count, &|sums, cell| sums.path_counts[cell]),
        transition_counts,
        ..ColonyDraws::default()
    })
}
