//! A discrete cell trait as a partition of the likelihood.
//!
//! Unlike a recorded site, a trait has a general transition matrix, and evolves in real time, without the
//! rate multipliers or the fade of the recorder. A branch therefore selects its matrix by its number of grid
//! steps. The trait's values follow those of the column groups in a [`Partial`].

use std::sync::Arc;

use super::partial::Partial;
use crate::simd::{LANE_COUNT, extract_exponent, fast_ln};

/// The lower bound on probabilities that keeps the product of three messages within `f32`.
const MIN_PROBABILITY: f32 = 1e-9;
const MAX_PARTIAL: f32 = 1e15;

/// A partial at the far end of a branch, and the number of grid steps of that branch.
pub(crate) type TraitBranch<'a> = (&'a Partial, u8);

/// The transition matrix of each number of grid steps.
#[derive(Debug, Clone)]
pub(crate) struct StepMatrices {
    state_count: usize,
    /// Steps by parent states by child states.
    probabilities: Arc<[f32]>,
}

impl StepMatrices {
    pub fn new(state_count: usize, probabilities: &[f64]) -> Self {
        let bounded = probabilities.iter().map(|&probability| (probability as f32).max(MIN_PROBABILITY));
        Self { state_count, probabilities: bounded.collect() }
    }

    #[inline(always)]
    pub fn get_probability(&self, step_count: usize, (parent_state, child_state): (usize, usize)) -> f32 {
        self.probabilities[(step_count * self.state_count + parent_state) * self.state_count + child_state]
    }
}

/// The trait of one colony, under one process.
#[derive(Debug, Clone)]
pub(crate) struct TraitPartition {
    pub matrices: StepMatrices,
    pub founder_distribution: Vec<f32>,
    /// Cells by states.
    pub tip_likelihoods: Arc<[f32]>,
}

/// Calls a method with the smallest array length that holds the states.
macro_rules! dispatch_on_state_count {
    ($partition:ident.$method:ident($($argument:expr),*)) => {
        match $partition.matrices.state_count {
            ..=2 => $partition.$method::<2>($($argument),*),
            3..=8 => $partition.$method::<8>($($argument),*),
            _ => $partition.$method::<32>($($argument),*),
        }
    };
}

impl TraitPartition {
    /// The number of vectors that the trait takes at the end of a partial.
    #[inline(always)]
    pub(super) fn vector_count(&self) -> usize {
        self.matrices.state_count.div_ceil(LANE_COUNT)
    }

    pub(super) fn write_tip_partial(&self, cell: usize, partial: &mut Partial) {
        self.write_values(&self.tip_likelihoods[cell * self.matrices.state_count..], 1.0, partial);
    }

    /// Writes the inside partial of the parent of two nodes, and returns the binary exponent of its scale.
    pub fn compute_parent_partial(&self, left: TraitBranch, right: TraitBranch, parent: &mut Partial) -> i32 {
        dispatch_on_state_count!(self.write_parent_partial(left, right, parent))
    }

    /// Writes the outside partials above two sisters, scaled so that the current tree has likelihood 1.
    pub fn compute_outside_partials(&self, branches: [TraitBranch; 3], children: &mut [Partial; 2]) {
        dispatch_on_state_count!(self.write_outside_partials(branches, children))
    }

    /// The log-likelihood from the outside, left and right partials around one node.
    pub fn compute_log_likelihood(&self, branches: [TraitBranch; 3]) -> f32 {
        dispatch_on_state_count!(self.sum_log_likelihood(branches))
    }

    #[inline(always)]
    pub(super) fn write_values(&self, values: &[f32], factor: f32, partial: &mut Partial) {
        let vectors = partial.vectors_mut();
        let first_vector = vectors.len() - self.vector_count();
        for (state, value) in values[..self.matrices.state_count].iter().enumerate() {
            vectors[first_vector + state / LANE_COUNT].0[state % LANE_COUNT] =
                (value * factor).clamp(1.0 / MAX_PARTIAL, MAX_PARTIAL);
        }
    }

    /// Propagates an inside partial to the top of its branch, or an outside partial to the bottom.
    #[inline(always)]
    fn propagate<const N: usize>(&self, (partial, step_count): TraitBranch, is_outside: bool) -> [f32; N] {
        let state_count = self.matrices.state_count.min(N);
        let vectors = &partial.vectors()[partial.vectors().len() - self.vector_count()..];
        let get_value = |state: usize| vectors[state / LANE_COUNT].0[state % LANE_COUNT];
        let matrix = &self.matrices.probabilities[usize::from(step_count) * state_count * state_count..];
        let mut message = [0.0; N];
        for parent_state in 0..state_count {
            for (child_state, probability) in
                matrix[parent_state * state_count..][..state_count].iter().enumerate()
            {
                if is_outside {
                    message[child_state] += probability * get_value(parent_state);
                } else {
                    message[parent_state] += probability * get_value(child_state);
                }
            }
        }
        message
    }

    fn write_parent_partial<const N: usize>(
        &self,
        left: TraitBranch,
        right: TraitBranch,
        parent: &mut Partial,
    ) -> i32 {
        let inside = multiply_values(self.propagate::<N>(left, false), self.propagate(right, false));
        let (exponent, inverse_scale) = extract_exponent(sum_values(inside));
        self.write_values(&inside, inverse_scale, parent);
        exponent
    }

    fn write_outside_partials<const N: usize>(
        &self,
        [outside, left, right]: [TraitBranch; 3],
        children: &mut [Partial; 2],
    ) {
        let outside = self.propagate::<N>(outside, true);
        let left = self.propagate(left, false);
        let left_outside = multiply_values(outside, self.propagate(right, false));
        let inverse_likelihood = 1.0 / sum_values(multiply_values(left_outside, left));
        self.write_values(&left_outside, inverse_likelihood, &mut children[0]);
        self.write_values(&multiply_values(outside, left), inverse_likelihood, &mut children[1]);
    }

    fn sum_log_likelihood<const N: usize>(&self, [outside, left, right]: [TraitBranch; 3]) -> f32 {
        let inside = multiply_values(self.propagate::<N>(left, false), self.propagate(right, false));
        fast_ln(sum_values(multiply_values(self.propagate(outside, true), inside)))
    }
}

#[inline(always)]
fn multiply_values<const N: usize>(left: [f32; N], right: [f32; N]) -> [f32; N] {
    std::array::from_fn(|state| left[state] * right[state])
}

/// The sum, which is never 0.
#[inline(always)]
fn sum_values<const N: usize>(values: [f32; N]) -> f32 {
    values.iter().fold(1.0 / (MAX_PARTIAL * MAX_PARTIAL), |sum, value| sum + value)
}
