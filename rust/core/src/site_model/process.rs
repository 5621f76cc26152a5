//! The Markov process of one column: its state space, and its transitions along a branch.

use rand::RngExt;

use crate::random::RandomGenerator;

/// Bounds on the expected edit count of a branch that keep [`sample_edit_time`] accurate in `f32`.
const EXPECTED_EDIT_COUNT_BOUNDS: (f32, f32) = (1e-6, 15.0);

/// A Markov process whose partial likelihoods take `ROWS` values per column.
///
/// The pruning kernels are compiled once per process, and call the propagation methods for each SIMD
/// lane, so those methods must be inlined and free of data-dependent jumps. `no_edit_probability` is the
/// probability that an intact target is not edited on the branch. `frequencies` are the column's values
/// from `SiteModel::apply_batch_model`.
pub(crate) trait Process<const ROWS: usize> {
    /// The number of leading rows of an inside partial that hold likelihoods, and are therefore rescaled.
    const INSIDE_ROW_COUNT: usize = ROWS;
    /// The number of leading rows of an outside partial that hold probabilities.
    const OUTSIDE_ROW_COUNT: usize = ROWS;
    /// The inside partial of a column without data.
    const MISSING_DATA_PARTIAL: [f32; ROWS] = [1.0; ROWS];
    /// Whether states 0 and 1, with frequency 1 in row 1, form an irreversible binary character. Binary
    /// partitions can then use the spare lanes of this process.
    const CAN_EMBED_BINARY_CHARACTER: bool = false;

    /// Propagates an inside partial from the bottom of a branch to its top.
    fn propagate_to_parent(
        inside: [f32; ROWS],
        no_edit_probability: f32,
        frequencies: [f32; ROWS],
    ) -> [f32; ROWS];

    /// Propagates an outside partial from the top of a branch to its bottom.
    fn propagate_to_child(
        outside: [f32; ROWS],
        no_edit_probability: f32,
        frequencies: [f32; ROWS],
    ) -> [f32; ROWS];

    /// The inside partial of the union of two disjoint sets of cells.
    #[inline(always)]
    fn multiply_partials(mut left: [f32; ROWS], right: [f32; ROWS]) -> [f32; ROWS] {
        for row in 0..ROWS {
            left[row] *= right[row];
        }
        left
    }

    /// An outside partial that also accounts for the cells of an inside partial.
    #[inline(always)]
    fn condition_on_subtree(outside: [f32; ROWS], inside: [f32; ROWS]) -> [f32; ROWS] {
        Self::multiply_partials(outside, inside)
    }

    /// The likelihood of all cells, from the outside and the inside partial of one point.
    #[inline(always)]
    fn compute_joint_likelihood(outside: [f32; ROWS], inside: [f32; ROWS]) -> f32 {
        let joint = Self::condition_on_subtree(outside, inside);
        joint[1..Self::OUTSIDE_ROW_COUNT].iter().fold(joint[0], |sum, value| sum + value)
    }

    /// Whether no further edit can change `state`.
    fn is_absorbing(state: u32) -> bool;

    /// Samples the history of a branch that starts in the non-absorbing `parent_state`, given the cells below.
    fn sample_branch(
        parent_state: u32,
        branch: BranchColumn<ROWS>,
        rng: &mut RandomGenerator,
    ) -> BranchHistory;
}

/// A value that is built for one [`Process`], such as a table of kernels compiled for it.
pub(crate) trait ProcessSelector {
    fn from_process<const ROWS: usize, P: Process<ROWS>>() -> Self;
}

/// One column on one branch.
#[derive(Clone, Copy)]
pub(crate) struct BranchColumn<const ROWS: usize> {
    /// The inside partial at the bottom of the branch.
    pub inside: [f32; ROWS],
    pub frequencies: [f32; ROWS],
    pub no_edit_probability: f32,
    /// The column's rate times the scaled branch length.
    pub expected_edit_count: f32,
}

/// The sampled history of one column on one branch.
pub(crate) struct BranchHistory {
    pub child_state: u32,
    pub edit_count: u32,
    /// The time for which targets were intact, summed over targets, in units of the branch's length.
    pub exposure: f32,
}

impl BranchHistory {
    /// Samples the edit times of a branch on which `edit_count` of `intact_count` independent targets were edited.
    #[inline]
    pub(super) fn from_independent_targets(
        child_state: u32,
        intact_count: u32,
        edit_count: u32,
        expected_edit_count: f32,
        rng: &mut RandomGenerator,
    ) -> Self {
        let edit_times = (0..edit_count).map(|_| sample_edit_time(expected_edit_count, rng));
        Self {
            child_state,
            edit_count,
            exposure: (intact_count - edit_count) as f32 + edit_times.sum::<f32>(),
        }
    }
}

/// Samples the time of an edit, as a fraction of its branch, from a truncated exponential distribution.
fn sample_edit_time(expected_edit_count: f32, rng: &mut RandomGenerator) -> f32 {
    let rate = expected_edit_count.clamp(EXPECTED_EDIT_COUNT_BOUNDS.0, EXPECTED_EDIT_COUNT_BOUNDS.1);
    -libm::log1pf(rng.random::<f32>() * libm::expm1f(-rate)) / rate
}
