//! A hidden Markov model of growth rates along a timed tree.
//!
//! In a birth-death process with sampling, a lineage of age `a` has `F(a)` sampled descendants on average, given
//! that it has any. It splits at the rate `F'/F`, so it does not split between two ages with probability
//! `F(younger) / F(older)`. Each hidden state has its own `F`, and a state may jump at the middle of a branch.

use std::array;

use rayon::prelude::*;

use super::{ColonyDraws, Draw};
use crate::simd::multiversioned;
use crate::{ProgressMonitor, Result};

/// The number of growth rates.
pub const STATE_COUNT: usize = 32;
/// The number of differences between a cell's state and the root's that are distinguished.
pub const OFFSET_COUNT: usize = 24;
/// The index of the difference 0. Differences outside the range count as its ends.
pub const NEUTRAL_OFFSET: usize = 8;

/// Bounds that keep every message positive and normal.
const MIN_MESSAGE: f64 = 1e-100;
const MIN_JUMP_PROBABILITY: f64 = 1e-14;
/// The number of passes whose results are held at once. It is fixed so that threads do not affect rounding.
const PASSES_PER_BATCH: usize = 4;

/// One value per growth rate.
pub type StateVector = [f64; STATE_COUNT];

/// The model of one pass over one draw.
#[derive(Debug)]
pub struct Pass<'a> {
    /// The index of the tree in its colony.
    pub draw_index: usize,
    /// `F` and `F'/F` at equally spaced ages from 0 to 1.
    pub table: &'a [[StateVector; 2]],
    /// The age in `table` at equally spaced times from 0 to 1.
    pub ages: &'a [f64],
    /// The expected number of jumps in a lineage until each of those times.
    pub cumulative_jumps: &'a [f64],
    /// The distribution of the new state after a jump from each state, and then its transpose.
    pub jumps: &'a [[StateVector; STATE_COUNT]; 2],
    /// The quantile of the root's posterior on whose state the pass conditions.
    pub root_quantile: f64,
}

/// Computes the log-likelihood of the pass's tree, with a uniform prior on the state of the root.
pub fn compute_log_likelihood(colony: &ColonyDraws, pass: &Pass) -> f64 {
    run_upward_pass(&Branches::new(&colony.draws[pass.draw_index], pass)).log_likelihood
}

/// Averages each cell's posterior distribution of its state minus the root's over `passes`.
pub fn compute_offset_posteriors(
    colony: &ColonyDraws,
    passes: &[Pass],
    monitor: &ProgressMonitor,
) -> Result<Vec<[f32; OFFSET_COUNT]>> {
    let mut means = vec![[0.0; OFFSET_COUNT]; colony.cell_count()];
    let run_passes = |pass: &Pass| {
        let branches = Branches::new(&colony.draws[pass.draw_index], pass);
        run_downward_pass(&branches, run_upward_pass(&branches).partials, colony.cell_count())
    };
    for batch in passes.chunks(PASSES_PER_BATCH) {
        monitor.check_cancelled()?;
        for posteriors in batch.par_iter().map(run_passes).collect::<Vec<_>>() {
            let pairs = means.as_flattened_mut().iter_mut().zip(posteriors.as_flattened());
            pairs.for_each(|(mean, probability)| *mean += probability / passes.len() as f32);
        }
    }
    Ok(means)
}

fn interpolate(knots: &[f64], time: f64) -> f64 {
    let position = time * (knots.len() - 1) as f64;
    let index = (position as usize).min(knots.len() - 2);
    knots[index] + (position - index as f64) * (knots[index + 1] - knots[index])
}

#[inline(always)]
fn multiply(first: &StateVector, second: &StateVector) -> StateVector {
    array::from_fn(|state| first[state] * second[state])
}

#[inline(always)]
fn divide(first: &StateVector, second: &StateVector) -> StateVector {
    array::from_fn(|state| first[state] / second[state])
}

/// Scales `vector` to a sum of 1, and returns the previous sum.
#[inline(always)]
fn normalize(vector: &mut StateVector) -> f64 {
    let total: f64 = vector.iter().sum();
    let scale = total.recip();
    vector.iter_mut().for_each(|value| *value = (*value * scale).max(MIN_MESSAGE));
    total
}

/// The transition along one branch, given that it has no split.
struct Transition {
    upper_half: StateVector,
    lower_half: StateVector,
    jump_probability: f64,
}

impl Transition {
    /// Computes `last * ((1 - p) v + p v M)` with `v = first * vector`.
    #[inline(always)]
    fn apply(&self, vector: &StateVector, halves: [&StateVector; 2], matrix: &[StateVector]) -> StateVector {
        let vector = multiply(vector, halves[0]);
        let mut result = vector.map(|value| (1.0 - self.jump_probability) * value);
        for (row, value) in matrix.iter().zip(vector) {
            let weight = self.jump_probability * value;
            result.iter_mut().zip(row).for_each(|(sum, entry)| *sum += weight * entry);
        }
        multiply(&result, halves[1])
    }

    #[inline(always)]
    fn propagate_to_parent(&self, partial: &StateVector, pass: &Pass) -> StateVector {
        self.apply(partial, [&self.lower_half, &self.upper_half], &pass.jumps[1])
    }

    #[inline(always)]
    fn propagate_to_child(&self, weights: &StateVector, pass: &Pass) -> StateVector {
        self.apply(weights, [&self.upper_half, &self.lower_half], &pass.jumps[0])
    }
}

/// A tree with the table row and the cumulative jump count of each node.
struct Branches<'a> {
    draw: &'a Draw,
    pass: &'a Pass<'a>,
    rows: Vec<u32>,
    cumulative_jumps: Vec<f64>,
    /// The index of each node's partial. Leaves share the index 0, whose partial is constant.
    slots: Vec<u32>,
    slot_count: usize,
}

impl<'a> Branches<'a> {
    fn new(draw: &'a Draw, pass: &'a Pass) -> Self {
        let times = draw.compute_times();
        let max_row = (pass.table.len() - 1) as f64;
        let find_row = |&time: &f64| (interpolate(pass.ages, time).clamp(0.0, 1.0) * max_row + 0.5) as u32;
        let mut slots = vec![0; times.len()];
        let mut slot_count = 1;
        for node in (0..times.len()).filter(|&node| node == 0 || !draw.tree.is_leaf(node)) {
            slots[node] = slot_count as u32;
            slot_count += 1;
        }
        Self {
            draw,
            pass,
            rows: times.iter().map(find_row).collect(),
            cumulative_jumps: times.iter().map(|&time| interpolate(pass.cumulative_jumps, time)).collect(),
            slots,
            slot_count,
        }
    }

    #[inline(always)]
    fn get_growth(&self, row: u32) -> &StateVector {
        &self.pass.table[row as usize][0]
    }

    #[inline(always)]
    fn compute_transition(&self, node: usize, parent: usize) -> Transition {
        let middle = self.get_growth(self.rows[node].midpoint(self.rows[parent]));
        let jump_count = self.cumulative_jumps[node] - self.cumulative_jumps[parent];
        Transition {
            upper_half: divide(middle, self.get_growth(self.rows[parent])),
            lower_half: divide(self.get_growth(self.rows[node]), middle),
            jump_probability: (jump_count / (1.0 + jump_count)).max(MIN_JUMP_PROBABILITY),
        }
    }
}

struct UpwardPass {
    partials: Vec<StateVector>,
    log_likelihood: f64,
}

multiversioned!(
    fn run_upward_pass(branches: &Branches) -> UpwardPass {
        let pass = branches.pass;
        let mut partials = vec![[1.0; STATE_COUNT]; branches.slot_count];
        let mut child_counts = vec![0u32; branches.slot_count];
        let mut log_likelihood = 0.0;
        for (node, parent) in branches.draw.branches().rev() {
            let transition = branches.compute_transition(node, parent);
            let message = transition.propagate_to_parent(&partials[branches.slots[node] as usize], pass);
            let slot = branches.slots[parent] as usize;
            let mut partial = multiply(&partials[slot], &message);
            child_counts[slot] += 1;
            let row = branches.rows[parent];
            if child_counts[slot] == 2 {
                partial = multiply(&partial, &pass.table[row as usize][1]);
            } else if child_counts[slot] > 2 {
                // The other splits of a polytomy are later by an unknown time, which is integrated out.
                partial = multiply(&partial, &branches.get_growth(row.max(1)).map(|growth| growth - 1.0));
            }
            log_likelihood += libm::log(normalize(&mut partial));
            partials[slot] = partial;
        }
        let stem = divide(branches.get_growth(branches.rows[0]), &pass.table[pass.table.len() - 1][0]);
        partials[1] = multiply(&partials[1], &stem);
        log_likelihood += libm::log(normalize(&mut partials[1]) / STATE_COUNT as f64);
        UpwardPass { partials, log_likelihood }
    }
);

multiversioned!(
    /// Replaces each partial with the node's posterior, and bins those of the cells by offset from the root.
    fn run_downward_pass(
        branches: &Branches,
        partials: Vec<StateVector>,
        cell_count: usize,
    ) -> Vec<[f32; OFFSET_COUNT]> {
        let pass = branches.pass;
        let mut partials = partials;
        let mut cumulative = 0.0;
        let is_at_quantile = |probability: &f64| {
            cumulative += probability;
            cumulative >= pass.root_quantile
        };
        let root_state = partials[1].iter().position(is_at_quantile).unwrap_or(STATE_COUNT - 1);
        partials[1] = array::from_fn(|state| f64::from(state == root_state));
        let mut offsets = vec![[0.0; OFFSET_COUNT]; cell_count];
        // Only a root that is itself a leaf keeps this value.
        offsets[0][NEUTRAL_OFFSET] = f32::from(branches.draw.tree.is_leaf(0));
        for (node, parent) in branches.draw.branches() {
            let transition = branches.compute_transition(node, parent);
            let slot = branches.slots[node] as usize;
            let message = transition.propagate_to_parent(&partials[slot], pass);
            let weights = divide(&partials[branches.slots[parent] as usize], &message);
            let mut posterior = multiply(&transition.propagate_to_child(&weights, pass), &partials[slot]);
            normalize(&mut posterior);
            let Some(cell_offsets) = offsets.get_mut(branches.draw.cells[node] as usize) else {
                partials[slot] = posterior;
                continue;
            };
            for (state, probability) in posterior.into_iter().enumerate() {
                let offset = (state + NEUTRAL_OFFSET).saturating_sub(root_state).min(OFFSET_COUNT - 1);
                cell_offsets[offset] += probability as f32;
            }
        }
        offsets
    }
);
