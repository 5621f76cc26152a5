//! The likelihood of every balanced tree of a colony.
//!
//! Trees share their subtrees: the 315 trees of 8 cells need the partials of 28 pairs and 210 quartets. All
//! branches below one height have the same length, so each partial is propagated along its branch only once.

use std::f32::consts::LN_2;

use crate::Result;
use crate::likelihood::Pruner;
use crate::likelihood::{MIN_LIKELIHOOD, MIN_PARTIAL};
use crate::recording::Colony;
use crate::simd::{
    FIXED_POINT_SCALE, LANE_COUNT, Lanes, extract_exponent, fast_exp, fast_max, fast_min, fixed_point_ln,
    multiversioned,
};
use crate::site_model::{
    BatchModel, ColumnGroup, EncodedColony, Parameter, Partial, PartitionedModel, Process, ProcessSelector,
    Tip,
};
use crate::tree_prior::EditClock;
use crate::tree_search::BalancedSubtree;

/// Below this, the edit probability of a branch would round to 0.
const MIN_EXPECTED_EDIT_COUNT: f32 = 1e-6;

/// The input of the kernel, apart from its columns.
struct BalancedTrees<'a> {
    levels: &'a [Vec<BalancedSubtree>],
    /// The scaled length of the branch above each level. The last is the stem.
    branch_lengths: Vec<f32>,
    /// One per leaf.
    tips: Vec<Partial>,
    root_distribution: &'a Partial,
}

struct Kernel(fn(&BalancedTrees, &ColumnGroup, &mut [f32]));

impl ProcessSelector for Kernel {
    fn from_process<const ROWS: usize, P: Process<ROWS>>() -> Self {
        Self(add_log_likelihoods::<ROWS, P>)
    }
}

/// Computes the log-likelihood of each tree of the last of `levels`, which has a height of at least 1.
pub(super) fn compute_log_likelihoods(
    colony: &Colony,
    levels: &[Vec<BalancedSubtree>],
    batch_model: &BatchModel,
) -> Result<Vec<f32>> {
    let data = EncodedColony::new(colony);
    let pruner = Pruner::new(PartitionedModel::new(&data, batch_model)?);
    let model = pruner.model();
    let origin_height = levels.len() as u8;
    let parameters = &batch_model.parameters;
    let clock = EditClock::new(parameters[Parameter::Fade], parameters[Parameter::Stem], origin_height, true);
    let mut tips = vec![model.missing_data_partial().clone(); levels[0].len()];
    for (cell, partial) in tips[..colony.cell_count()].iter_mut().enumerate() {
        model.write_tip_partial(Tip::from_cell(cell), partial);
    }
    let trees = BalancedTrees {
        levels,
        branch_lengths: (0..origin_height)
            .map(|height| clock.scaled_branch_length((height + 1, height)))
            .collect(),
        tips,
        root_distribution: model.root_distribution(),
    };
    let mut log_likelihoods = vec![0.0; levels[levels.len() - 1].len()];
    for (kernel, group) in model.select_processes::<Kernel>().iter().zip(model.groups()) {
        (kernel.0)(&trees, group, &mut log_likelihoods);
    }
    Ok(log_likelihoods)
}

/// The values of [`LANE_COUNT`] columns.
#[derive(Clone, Copy)]
struct Block<const ROWS: usize>([Lanes; ROWS]);

impl<const ROWS: usize> Block<ROWS> {
    const ZERO: Self = Self([Lanes::splat(0.0); ROWS]);

    #[inline(always)]
    fn from_vectors(vectors: &[Lanes], block_index: usize) -> Self {
        Self(vectors.as_chunks().0[block_index])
    }

    #[inline(always)]
    fn get_column(&self, lane: usize) -> [f32; ROWS] {
        let mut column = [0.0; ROWS];
        for row in 0..ROWS {
            column[row] = self.0[row].0[lane];
        }
        column
    }

    #[inline(always)]
    fn set_column(&mut self, lane: usize, column: [f32; ROWS]) {
        for row in 0..ROWS {
            self.0[row].0[lane] = column[row];
        }
    }
}

/// One block of columns of a subtree.
#[derive(Clone, Copy)]
struct SubtreeBlock<const ROWS: usize> {
    /// The inside partial at the top of the subtree's branch.
    partial: Block<ROWS>,
    /// The sum of the binary exponents of the scale factors within the subtree.
    exponent: i32,
}

/// The transitions of one block of columns along the branches above one level.
struct BranchBlock<'a, const ROWS: usize> {
    no_edit_probabilities: Lanes,
    frequencies: &'a Block<ROWS>,
}

impl<'a, const ROWS: usize> BranchBlock<'a, ROWS> {
    #[inline(always)]
    fn new(rates: &Lanes, frequencies: &'a Block<ROWS>, scaled_length: f32) -> Self {
        let mut no_edit_probabilities = *rates;
        for value in &mut no_edit_probabilities.0 {
            *value = fast_exp(fast_min(-scaled_length * *value, -MIN_EXPECTED_EDIT_COUNT));
        }
        Self { no_edit_probabilities, frequencies }
    }

    #[inline(always)]
    fn propagate_to_parent<P: Process<ROWS>>(&self, inside: [f32; ROWS], lane: usize) -> [f32; ROWS] {
        P::propagate_to_parent(inside, self.no_edit_probabilities.0[lane], self.frequencies.get_column(lane))
    }

    /// Writes `parent` through a reference, because the compiler does not vectorize a returned block.
    #[inline(always)]
    fn join_subtrees<P: Process<ROWS>>(
        &self,
        left: &SubtreeBlock<ROWS>,
        right: &SubtreeBlock<ROWS>,
        parent: &mut SubtreeBlock<ROWS>,
    ) {
        let mut exponent_sum = left.exponent + right.exponent;
        for lane in 0..LANE_COUNT {
            let mut inside =
                P::multiply_partials(left.partial.get_column(lane), right.partial.get_column(lane));
            let sum = inside[..P::INSIDE_ROW_COUNT].iter().fold(MIN_LIKELIHOOD, |sum, value| sum + value);
            let (exponent, inverse_scale) = extract_exponent(sum);
            for value in &mut inside[..P::INSIDE_ROW_COUNT] {
                *value = fast_max(*value * inverse_scale, MIN_PARTIAL);
            }
            parent.partial.set_column(lane, self.propagate_to_parent::<P>(inside, lane));
            exponent_sum = exponent_sum.wrapping_add(exponent);
        }
        parent.exponent = exponent_sum;
    }
}

/// Computes the log-likelihood of a tree from the outside partial of its root, and the root's children.
#[inline(always)]
fn compute_root_log_likelihood<const ROWS: usize, P: Process<ROWS>>(
    outside: &Block<ROWS>,
    left: &SubtreeBlock<ROWS>,
    right: &SubtreeBlock<ROWS>,
) -> f32 {
    // Integer addition is associative, so this sum can be vectorized.
    let mut sum = 0i32;
    for lane in 0..LANE_COUNT {
        let inside = P::multiply_partials(left.partial.get_column(lane), right.partial.get_column(lane));
        let likelihood = P::compute_joint_likelihood(outside.get_column(lane), inside);
        sum = sum.wrapping_add(fixed_point_ln(likelihood + MIN_LIKELIHOOD));
    }
    sum as f32 / FIXED_POINT_SCALE + (left.exponent + right.exponent) as f32 * LN_2
}

multiversioned!(
    /// Adds the log-likelihood of the columns of `group` to the entry of each tree.
    fn add_log_likelihoods<const ROWS: usize, P: Process<ROWS>>(
        trees: &BalancedTrees,
        group: &ColumnGroup,
        log_likelihoods: &mut [f32],
    ) {
        let root_height = trees.levels.len() - 1;
        // The subtrees of all levels below the root, from the leaves up.
        let mut subtrees = Vec::with_capacity(trees.levels[..root_height].iter().map(Vec::len).sum());
        for (block_index, rates) in group.rates.iter().enumerate() {
            let get_block = |partial: &Partial| {
                Block::<ROWS>::from_vectors(&partial.vectors()[group.first_vector..], block_index)
            };
            let frequencies = &Block::from_vectors(&group.frequencies, block_index);
            subtrees.clear();
            let branch = BranchBlock::new(rates, frequencies, trees.branch_lengths[0]);
            for tip in &trees.tips {
                let mut partial = get_block(tip);
                for lane in 0..LANE_COUNT {
                    partial.set_column(lane, branch.propagate_to_parent::<P>(partial.get_column(lane), lane));
                }
                subtrees.push(SubtreeBlock { partial, exponent: 0 });
            }
            let mut child_offset = 0;
            for height in 1..root_height {
                let branch = BranchBlock::new(rates, frequencies, trees.branch_lengths[height]);
                for subtree in &trees.levels[height] {
                    let [left, right] = subtree.children.map(|child| child_offset + usize::from(child));
                    let mut parent = SubtreeBlock { partial: Block::ZERO, exponent: 0 };
                    branch.join_subtrees::<P>(&subtrees[left], &subtrees[right], &mut parent);
                    subtrees.push(parent);
                }
                child_offset += trees.levels[height - 1].len();
            }
            let stem = BranchBlock::new(rates, frequencies, trees.branch_lengths[root_height]);
            let mut outside = get_block(trees.root_distribution);
            for (lane, no_edit_probability) in stem.no_edit_probabilities.0.into_iter().enumerate() {
                let column = P::propagate_to_child(
                    outside.get_column(lane),
                    no_edit_probability,
                    frequencies.get_column(lane),
                );
                outside.set_column(lane, column);
            }
            for (log_likelihood, tree) in log_likelihoods.iter_mut().zip(&trees.levels[root_height]) {
                let [left, right] = tree.children.map(|child| child_offset + usize::from(child));
                *log_likelihood +=
                    compute_root_log_likelihood::<ROWS, P>(&outside, &subtrees[left], &subtrees[right]);
            }
        }
    }
);
