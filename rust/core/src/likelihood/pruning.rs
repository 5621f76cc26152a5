//! The SIMD kernels of the pruning algorithm. Each is compiled once per process, and handles one column group.

use std::f32::consts::LN_2;
use std::marker::PhantomData;

use crate::simd::{
    FIXED_POINT_SCALE, LANE_COUNT, Lanes, extract_exponent, fast_max, fast_min, fixed_point_ln,
    multiversioned,
};
use crate::site_model::{ColumnGroup, Partial, PartitionedModel, Process, ProcessSelector, TraitBranch};

/// Partials stay between this value and its reciprocal, so that their products stay within `f32`.
pub(crate) const MIN_PARTIAL: f32 = 1e-15;
/// Added to a likelihood before it is inverted or its logarithm is taken.
pub(crate) const MIN_LIKELIHOOD: f32 = MIN_PARTIAL * MIN_PARTIAL;
/// The smallest expected edit count of a branch. Below it, the edit probability would round to 0.
const MIN_EXPECTED_EDIT_COUNT: f32 = 2e-6;
/// The product of this many mantissas fits in an `f32`.
const MAX_MULTIPLIED_BLOCKS: usize = 100;

/// A partial at the far end of a branch, and the scaled length of that branch.
#[derive(Clone, Copy)]
pub(crate) struct Branch<'a> {
    pub partial: &'a Partial,
    /// The length in the unit of time that the columns' rates multiply.
    pub scaled_length: f32,
    /// The length in steps of the time grid, which only a trait uses.
    step_count: u8,
}

impl<'a> Branch<'a> {
    #[inline(always)]
    pub fn new(partial: &'a Partial, scaled_length: f32) -> Self {
        Self { partial, scaled_length, step_count: 0 }
    }

    #[inline(always)]
    pub fn with_step_count(self, step_count: u8) -> Self {
        Self { step_count, ..self }
    }

    #[inline(always)]
    fn to_trait_branch(self) -> TraitBranch<'a> {
        (self.partial, self.step_count)
    }
}

/// The kernels of one process.
struct Kernels {
    compute_parent_partial: fn(&ColumnGroup, Branch, Branch, &mut Partial) -> i32,
    compute_outside_partials: fn(&ColumnGroup, Branch, Branch, Branch, &mut [Partial; 2]),
    compute_log_likelihood: fn(&ColumnGroup, Branch, Branch, Branch) -> f32,
}

impl ProcessSelector for Kernels {
    fn from_process<const ROWS: usize, P: Process<ROWS>>() -> Self {
        Self {
            compute_parent_partial: compute_parent_partial::<ROWS, P>,
            compute_outside_partials: compute_outside_partials::<ROWS, P>,
            compute_log_likelihood: compute_log_likelihood::<ROWS, P>,
        }
    }
}

/// A colony's site model, with the kernels of each of its column groups.
pub(crate) struct Pruner<'a> {
    model: PartitionedModel<'a>,
    kernels: Vec<Kernels>,
}

impl<'a> Pruner<'a> {
    pub fn new(model: PartitionedModel<'a>) -> Self {
        Self { kernels: model.select_processes(), model }
    }

    #[inline]
    pub fn model(&self) -> &PartitionedModel<'a> {
        &self.model
    }

    pub(super) fn model_mut(&mut self) -> &mut PartitionedModel<'a> {
        &mut self.model
    }

    /// Writes the inside partial of the parent of two nodes, and returns the log of its scale factor.
    #[inline]
    pub fn compute_parent_partial(&self, left: Branch, right: Branch, parent: &mut Partial) -> f32 {
        let mut exponent: i32 = self
            .sum_over_groups(|kernels, group| (kernels.compute_parent_partial)(group, left, right, parent));
        if let Some(partition) = self.model.trait_partition() {
            exponent +=
                partition.compute_parent_partial(left.to_trait_branch(), right.to_trait_branch(), parent);
        }
        exponent as f32 * LN_2
    }

    /// From the outside partial above a node, writes those above its children. They are scaled so that
    /// the current tree has likelihood 1.
    #[inline]
    pub fn compute_outside_partials(
        &self,
        outside: Branch,
        left: Branch,
        right: Branch,
        children: &mut [Partial; 2],
    ) {
        for (kernels, group) in self.kernels.iter().zip(self.model.groups()) {
            (kernels.compute_outside_partials)(group, outside, left, right, children);
        }
        if let Some(partition) = self.model.trait_partition() {
            partition.compute_outside_partials([outside, left, right].map(Branch::to_trait_branch), children);
        }
    }

    /// The log-likelihood of a tree from the three partials around one node, without their scale factors.
    #[inline]
    pub fn compute_log_likelihood(&self, outside: Branch, left: Branch, right: Branch) -> f32 {
        let site_term: f32 = self
            .sum_over_groups(|kernels, group| (kernels.compute_log_likelihood)(group, outside, left, right));
        let trait_term = self.model.trait_partition().map_or(0.0, |partition| {
            partition.compute_log_likelihood([outside, left, right].map(Branch::to_trait_branch))
        });
        site_term + trait_term
    }

    #[inline(always)]
    fn sum_over_groups<T: std::iter::Sum>(
        &self,
        mut run_kernel: impl FnMut(&Kernels, &ColumnGroup) -> T,
    ) -> T {
        // Most models have one group, and a kernel on one block is short enough for a loop to show.
        if let ([kernels], [group]) = (self.kernels.as_slice(), self.model.groups()) {
            return run_kernel(kernels, group);
        }
        self.kernels.iter().zip(self.model.groups()).map(|(kernels, group)| run_kernel(kernels, group)).sum()
    }
}

/// Approximates `exp(-x)` for `x = rate * scaled_length` by the 8th power of a reciprocal Taylor polynomial, which
/// takes half the instructions of [`crate::simd::fast_exp`]. The relative error is below `x^4 / 12,000`.
#[inline(always)]
pub(super) fn compute_no_edit_probability(rate: f32, scaled_length: f32) -> f32 {
    let x = fast_max(rate * scaled_length, MIN_EXPECTED_EDIT_COUNT);
    let root = 1.0 + x * (1.0 / 8.0 + x * (1.0 / 128.0 + x * (1.0 / 3072.0)));
    let square = root * root;
    let fourth_power = square * square;
    1.0 / (fourth_power * fourth_power)
}

/// The blocks of a group's columns in `partial`.
#[inline(always)]
pub(super) fn get_blocks<'a, const ROWS: usize>(
    partial: &'a Partial,
    group: &ColumnGroup,
) -> &'a [[Lanes; ROWS]] {
    partial.vectors()[group.first_vector..].as_chunks().0
}

#[inline(always)]
fn get_blocks_mut<'a, const ROWS: usize>(
    partial: &'a mut Partial,
    group: &ColumnGroup,
) -> &'a mut [[Lanes; ROWS]] {
    partial.vectors_mut()[group.first_vector..].as_chunks_mut().0
}

#[inline(always)]
pub(super) fn read_column<const ROWS: usize>(block: &[Lanes; ROWS], lane: usize) -> [f32; ROWS] {
    let mut column = [0.0; ROWS];
    for row in 0..ROWS {
        column[row] = block[row].0[lane];
    }
    column
}

/// The sum of the first `row_count` rows, which is never 0.
#[inline(always)]
fn sum_rows<const ROWS: usize>(column: [f32; ROWS], row_count: usize) -> f32 {
    column[..row_count].iter().fold(MIN_LIKELIHOOD, |sum, value| sum + value)
}

/// Writes `column`, with its first `scaled_row_count` rows multiplied by `factor` and clamped.
#[inline(always)]
fn write_scaled_column<const ROWS: usize>(
    block: &mut [Lanes; ROWS],
    lane: usize,
    column: [f32; ROWS],
    scaled_row_count: usize,
    factor: f32,
) {
    for row in 0..ROWS {
        block[row].0[lane] = if row < scaled_row_count {
            fast_min(fast_max(column[row] * factor, MIN_PARTIAL), 1.0 / MIN_PARTIAL)
        } else {
            column[row]
        };
    }
}

/// One block of a [`Branch`].
#[derive(Clone, Copy)]
struct BranchBlock<'a, const ROWS: usize> {
    rows: &'a [Lanes; ROWS],
    scaled_length: f32,
}

impl<'a, const ROWS: usize> BranchBlock<'a, ROWS> {
    #[inline(always)]
    fn new(branch: Branch<'a>, group: &ColumnGroup, block_index: usize) -> Self {
        Self { rows: &get_blocks(branch.partial, group)[block_index], scaled_length: branch.scaled_length }
    }
}

/// The inputs of a kernel for one block of columns.
struct NodeBlock<'a, const ROWS: usize, P> {
    rates: &'a Lanes,
    frequencies: &'a [Lanes; ROWS],
    children: [BranchBlock<'a, ROWS>; 2],
    process: PhantomData<P>,
}

impl<'a, const ROWS: usize, P: Process<ROWS>> NodeBlock<'a, ROWS, P> {
    #[inline(always)]
    fn new(group: &'a ColumnGroup, left: Branch<'a>, right: Branch<'a>, block_index: usize) -> Self {
        Self {
            rates: &group.rates[block_index],
            frequencies: &group.frequencies.as_chunks().0[block_index],
            children: [
                BranchBlock::new(left, group, block_index),
                BranchBlock::new(right, group, block_index),
            ],
            process: PhantomData,
        }
    }

    #[inline(always)]
    fn propagate_child(&self, side: usize, lane: usize) -> [f32; ROWS] {
        let child = self.children[side];
        let no_edit_probability = compute_no_edit_probability(self.rates.0[lane], child.scaled_length);
        P::propagate_to_parent(
            read_column(child.rows, lane),
            no_edit_probability,
            read_column(self.frequencies, lane),
        )
    }

    #[inline(always)]
    fn propagate_outside(&self, outside: BranchBlock<ROWS>, lane: usize) -> [f32; ROWS] {
        let no_edit_probability = compute_no_edit_probability(self.rates.0[lane], outside.scaled_length);
        P::propagate_to_child(
            read_column(outside.rows, lane),
            no_edit_probability,
            read_column(self.frequencies, lane),
        )
    }

    /// Returns the sum of the binary exponents of the columns' scale factors.
    #[inline(always)]
    fn write_parent_partial(&self, parent: &mut [Lanes; ROWS]) -> i32 {
        let mut exponent_sum = 0i32;
        for lane in 0..LANE_COUNT {
            let inside = P::multiply_partials(self.propagate_child(0, lane), self.propagate_child(1, lane));
            let (exponent, inverse_scale) = extract_exponent(sum_rows(inside, P::INSIDE_ROW_COUNT));
            write_scaled_column(parent, lane, inside, P::INSIDE_ROW_COUNT, inverse_scale);
            exponent_sum = exponent_sum.wrapping_add(exponent);
        }
        exponent_sum
    }

    #[inline(always)]
    fn write_outside_partials(
        &self,
        outside: BranchBlock<ROWS>,
        left_output: &mut [Lanes; ROWS],
        right_output: &mut [Lanes; ROWS],
    ) {
        for lane in 0..LANE_COUNT {
            let outside = self.propagate_outside(outside, lane);
            let left = self.propagate_child(0, lane);
            let right = self.propagate_child(1, lane);
            let left_outside = P::condition_on_subtree(outside, right);
            let right_outside = P::condition_on_subtree(outside, left);
            let inverse_likelihood = 1.0 / (P::compute_joint_likelihood(left_outside, left) + MIN_LIKELIHOOD);
            write_scaled_column(left_output, lane, left_outside, P::OUTSIDE_ROW_COUNT, inverse_likelihood);
            write_scaled_column(right_output, lane, right_outside, P::OUTSIDE_ROW_COUNT, inverse_likelihood);
        }
    }

    /// Multiplies the likelihood of each column into the lane of a product, which is kept as a mantissa and a
    /// binary exponent so that it needs only one logarithm.
    #[inline(always)]
    fn multiply_likelihoods(
        &self,
        outside: BranchBlock<ROWS>,
        mantissas: &mut Lanes,
        exponents: &mut [i32; LANE_COUNT],
    ) {
        for lane in 0..LANE_COUNT {
            let inside = P::multiply_partials(self.propagate_child(0, lane), self.propagate_child(1, lane));
            let likelihood =
                P::compute_joint_likelihood(self.propagate_outside(outside, lane), inside) + MIN_LIKELIHOOD;
            let (exponent, inverse_scale) = extract_exponent(likelihood);
            mantissas.0[lane] *= likelihood * inverse_scale;
            exponents[lane] = exponents[lane].wrapping_add(exponent);
        }
    }
}

multiversioned!(
    fn compute_parent_partial<const ROWS: usize, P: Process<ROWS>>(
        group: &ColumnGroup,
        left: Branch,
        right: Branch,
        parent: &mut Partial,
    ) -> i32 {
        let mut exponent_sum = 0;
        for (block_index, output) in (0..group.rates.len()).zip(get_blocks_mut(parent, group)) {
            exponent_sum +=
                NodeBlock::<ROWS, P>::new(group, left, right, block_index).write_parent_partial(output);
        }
        exponent_sum
    }
);

multiversioned!(
    fn compute_outside_partials<const ROWS: usize, P: Process<ROWS>>(
        group: &ColumnGroup,
        outside: Branch,
        left: Branch,
        right: Branch,
        children: &mut [Partial; 2],
    ) {
        let [left_output, right_output] = children;
        let outputs = get_blocks_mut(left_output, group).iter_mut().zip(get_blocks_mut(right_output, group));
        for (block_index, (left_output, right_output)) in (0..group.rates.len()).zip(outputs) {
            let outside = BranchBlock::new(outside, group, block_index);
            NodeBlock::<ROWS, P>::new(group, left, right, block_index).write_outside_partials(
                outside,
                left_output,
                right_output,
            );
        }
    }
);

multiversioned!(
    fn compute_log_likelihood<const ROWS: usize, P: Process<ROWS>>(
        group: &ColumnGroup,
        outside: Branch,
        left: Branch,
        right: Branch,
    ) -> f32 {
        let mut log_likelihood = 0.0;
        for first_block in (0..group.rates.len()).step_by(MAX_MULTIPLIED_BLOCKS) {
            let mut mantissas = Lanes::splat(1.0);
            let mut exponents = [0; LANE_COUNT];
            for block_index in first_block..group.rates.len().min(first_block + MAX_MULTIPLIED_BLOCKS) {
                let outside = BranchBlock::new(outside, group, block_index);
                NodeBlock::<ROWS, P>::new(group, left, right, block_index).multiply_likelihoods(
                    outside,
                    &mut mantissas,
                    &mut exponents,
                );
            }
            // Integer addition is associative, so these sums can be vectorized. They cannot overflow, and the
            // overflow check of a debug build would prevent that.
            let log_mantissa =
                mantissas.0.iter().fold(0i32, |sum, &mantissa| sum.wrapping_add(fixed_point_ln(mantissa)));
            let exponent = exponents.iter().fold(0i32, |sum, &exponent| sum.wrapping_add(exponent));
            log_likelihood += log_mantissa as f32 / FIXED_POINT_SCALE + exponent as f32 * LN_2;
        }
        log_likelihood
    }
);
