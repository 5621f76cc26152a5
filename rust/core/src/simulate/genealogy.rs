//! Branching processes that generate the genealogy of a colony.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rand::RngExt;
use rand_distr::Exp1;

use super::gamma_factor::GammaFactor;
use crate::random::RandomGenerator;
use crate::tree::{NONE, Tree};
use crate::{Error, NameList, ProgressMonitor, Result};

/// The largest accepted difference between a sparse tree's depth and its target depth, in edits per leaf.
const DEPTH_TOLERANCE: f64 = 0.25;
const MAX_ATTEMPT_COUNT: usize = 100_000;
const MAX_NODE_COUNT: usize = 100_000_000;
/// A lineage grows at most 4 times faster or slower than the founder.
const MAX_LOG_GROWTH_RATE: f64 = 2.0 * std::f64::consts::LN_2;

/// The source of each colony's genealogy.
pub enum GenealogyModel {
    /// A complete binary tree with unit branch lengths and no stem.
    Synchronous {
        /// The number of divisions between the founder and each leaf.
        generation_count: u32,
    },
    /// An age-dependent branching process.
    CellCycles(CellCycleModel),
    /// A tree of edit events.
    Sparse(SparseTreeModel),
    /// Colony `i` follows tree `i % trees.len()`. A branch without a length has length 1.
    Fixed(Vec<Arc<Tree>>),
}

/// A Bellman-Harris process with gamma-distributed cell cycles of mean 1, conditioned on survival.
pub struct CellCycleModel {
    /// The gamma shape of the cell cycle length.
    pub shape: f64,
    /// The probability that a cycle ends in death instead of division.
    pub death_probability: f64,
    /// The standard deviation of the heritable change in a cell's log growth rate at its birth.
    pub growth_sd: f64,
    /// The process stops at this time, in mean cell cycles.
    pub duration: Option<f64>,
    /// The process stops at the first event after this many cells are alive.
    pub max_cell_count: Option<usize>,
}

/// A Yule process in which one child of every branching receives one new edit.
pub struct SparseTreeModel {
    /// The number of leaves at which the process stops.
    pub leaf_count: usize,
    /// Branchings per lineage per generation.
    pub branching_rate: f64,
    /// If set, trees are rejected unless their mean number of edits per leaf is within 0.25 of this value.
    pub target_depth: Option<f64>,
}

/// A genealogy before sampling. Each node is the lifetime of one cell, and parents precede their children.
#[derive(Default)]
pub(super) struct FullGenealogy<'a> {
    pub parents: Vec<u32>,
    pub branch_lengths: Vec<f64>,
    /// The nodes that are alive at the end of the experiment.
    pub extant_nodes: Vec<u32>,
    /// Whether each node receives an edit, if the genealogy rather than the recorder determines that.
    pub has_edit: Option<Vec<bool>>,
    /// The node names of a fixed tree.
    pub node_names: Option<&'a NameList>,
}

impl GenealogyModel {
    /// Conditions on survival and on the target depth by rejection sampling.
    pub(super) fn simulate_genealogy(
        &self,
        colony_index: usize,
        rng: &mut RandomGenerator,
        monitor: &ProgressMonitor,
    ) -> Result<FullGenealogy<'_>> {
        for _ in 0..MAX_ATTEMPT_COUNT {
            monitor.check_cancelled()?;
            let attempt = match self {
                Self::Synchronous { generation_count } => {
                    Some(FullGenealogy::new_synchronous(*generation_count))
                }
                Self::CellCycles(model) => model.try_simulate(rng, monitor)?,
                Self::Sparse(model) => model.try_simulate(rng),
                Self::Fixed(trees) => Some(FullGenealogy::from_tree(&trees[colony_index % trees.len()])),
            };
            if let Some(genealogy) = attempt {
                return Ok(genealogy);
            }
        }
        Err(Error::InvalidInput(format!(
            "all {MAX_ATTEMPT_COUNT} simulated genealogies went extinct or missed the target depth; \
             reduce death, or set depth closer to its mean"
        )))
    }
}

impl<'a> FullGenealogy<'a> {
    fn new_synchronous(generation_count: u32) -> Self {
        let leaf_count = 1u32 << generation_count;
        let node_count = 2 * leaf_count - 1;
        let mut branch_lengths = vec![1.0; node_count as usize];
        branch_lengths[0] = f64::NAN;
        Self {
            parents: [NONE].into_iter().chain((0..node_count - 1).map(|node| node / 2)).collect(),
            branch_lengths,
            extant_nodes: (leaf_count - 1..node_count).collect(),
            ..Self::default()
        }
    }

    fn from_tree(tree: &'a Tree) -> Self {
        let fill_missing_length =
            |(node, &length): (usize, &f64)| if length.is_nan() && node > 0 { 1.0 } else { length };
        Self {
            parents: tree.parents().to_vec(),
            branch_lengths: tree.branch_lengths().iter().enumerate().map(fill_missing_length).collect(),
            extant_nodes: tree.leaves().map(|leaf| leaf as u32).collect(),
            has_edit: None,
            node_names: Some(tree.names()),
        }
    }

    /// `end_times` holds each node's time of division or death. Extant nodes end at `sampling_time`.
    fn from_end_times(
        parents: Vec<u32>,
        mut end_times: Vec<f64>,
        extant_nodes: Vec<u32>,
        sampling_time: f64,
    ) -> Self {
        extant_nodes.iter().for_each(|&node| end_times[node as usize] = sampling_time);
        (1..parents.len()).rev().for_each(|node| end_times[node] -= end_times[parents[node] as usize]);
        Self { parents, branch_lengths: end_times, extant_nodes, ..Self::default() }
    }
}

/// The end of a cell's cycle, ordered by time and then by node. The bits of nonnegative floats sort as the
/// floats do, so one integer comparison orders two events without a branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CycleEndEvent(u128);

impl CycleEndEvent {
    fn new(time: f64, node: usize) -> Self {
        Self(u128::from(time.to_bits()) << u64::BITS | node as u128)
    }

    fn time(self) -> f64 {
        f64::from_bits((self.0 >> u64::BITS) as u64)
    }

    fn node(self) -> u32 {
        self.0 as u32
    }
}

impl CellCycleModel {
    /// Returns `None` if the colony goes extinct.
    fn try_simulate(
        &self,
        rng: &mut RandomGenerator,
        monitor: &ProgressMonitor,
    ) -> Result<Option<FullGenealogy<'static>>> {
        let duration = self.duration.unwrap_or(f64::INFINITY);
        let max_cell_count = self.max_cell_count.unwrap_or(usize::MAX);
        let cycle_length = GammaFactor::from_shape(self.shape);
        // Indexed by node, and empty if growth rates do not vary.
        let mut log_growth_rates: Vec<f64> = Vec::new();
        let mut schedule_cycle_end =
            |node: usize, parent: u32, birth_time: f64, rng: &mut RandomGenerator| {
                let mut cycle_duration = cycle_length.sample(rng);
                if self.growth_sd > 0.0 {
                    let log_rate = log_growth_rates.get(parent as usize).map_or(0.0, |inherited| {
                        let change = self.growth_sd * rng.sample::<f64, _>(rand_distr::StandardNormal);
                        (inherited + change).clamp(-MAX_LOG_GROWTH_RATE, MAX_LOG_GROWTH_RATE)
                    });
                    log_growth_rates.push(log_rate);
                    cycle_duration *= libm::exp(-log_rate);
                }
                Reverse(CycleEndEvent::new(birth_time + cycle_duration, node))
            };
        let mut event_queue = BinaryHeap::from([schedule_cycle_end(0, NONE, 0.0, rng)]);
        let mut parents = vec![NONE];
        let mut end_times = vec![f64::NAN];
        while let Some(&Reverse(event)) = event_queue.peek() {
            let time = event.time();
            let node = event.node();
            if time >= duration || event_queue.len() >= max_cell_count {
                let extant_nodes = event_queue.into_iter().map(|Reverse(event)| event.node()).collect();
                let sampling_time = time.min(duration);
                return Ok(Some(FullGenealogy::from_end_times(
                    parents,
                    end_times,
                    extant_nodes,
                    sampling_time,
                )));
            }
            if parents.len() > MAX_NODE_COUNT {
                return Err(Error::LimitExceeded(format!(
                    "a simulated genealogy exceeded {MAX_NODE_COUNT} nodes; reduce duration, cells or death"
                )));
            }
            monitor.check_cancelled()?;
            end_times[node as usize] = time;
            if self.death_probability > 0.0 && rng.random::<f64>() < self.death_probability {
                event_queue.pop();
                continue;
            }
            let first_child_event = schedule_cycle_end(parents.len(), node, time, rng);
            let second_child_event = schedule_cycle_end(parents.len() + 1, node, time, rng);
            // Replacing the top of the heap is cheaper than a pop and a push.
            if let Some(mut parent_event) = event_queue.peek_mut() {
                *parent_event = first_child_event;
            }
            event_queue.push(second_child_event);
            parents.extend([node; 2]);
            end_times.extend([f64::NAN; 2]);
        }
        Ok(None)
    }
}

impl SparseTreeModel {
    /// Returns `None` if the tree misses the target depth.
    fn try_simulate(&self, rng: &mut RandomGenerator) -> Option<FullGenealogy<'static>> {
        let node_count = 2 * self.leaf_count - 1;
        let mut parents = vec![NONE; node_count];
        let mut end_times = vec![f64::NAN; node_count];
        // The current node and the number of edits of each lineage.
        let mut extant_nodes = vec![0u32; self.leaf_count];
        let mut edit_counts = vec![0u32; self.leaf_count];
        let sample_waiting_time = |lineage_count: usize, rng: &mut RandomGenerator| {
            rng.sample::<f64, _>(Exp1) / (lineage_count as f64 * self.branching_rate)
        };
        let mut time = sample_waiting_time(1, rng);
        for lineage_count in 1..self.leaf_count {
            let lineage_index = rng.random_range(0..lineage_count as u32) as usize;
            let parent = extant_nodes[lineage_index];
            let unedited_child = 2 * lineage_count - 1;
            let edited_child = 2 * lineage_count;
            end_times[parent as usize] = time;
            parents[unedited_child] = parent;
            parents[edited_child] = parent;
            extant_nodes[lineage_index] = unedited_child as u32;
            extant_nodes[lineage_count] = edited_child as u32;
            edit_counts[lineage_count] = edit_counts[lineage_index] + 1;
            time += sample_waiting_time(lineage_count + 1, rng);
        }
        let is_accepted = self.target_depth.is_none_or(|target_depth| {
            let total_edit_count: f64 = edit_counts.iter().copied().map(f64::from).sum();
            (total_edit_count / self.leaf_count as f64 - target_depth).abs() <= DEPTH_TOLERANCE
        });
        is_accepted.then(|| FullGenealogy {
            has_edit: Some((0..node_count).map(|node| node > 0 && node % 2 == 0).collect()),
            ..FullGenealogy::from_end_times(parents, end_times, extant_nodes, time)
        })
    }
}
