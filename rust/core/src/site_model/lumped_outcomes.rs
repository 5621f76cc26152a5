//! The process of a target with any number of outcomes, in a fixed number of rows.
//!
//! As a function of the outcome, the likelihood of a set of cells is a constant *baseline*, at which all
//! their calls are misreads, plus a *peak* at each outcome that one of them shows. A partial tracks only the
//! dominant peak. Without misreads at most one peak is nonzero, so the likelihood is then exact.
//!
//! | Row | Inside partial | Outside partial |
//! |---|---|---|
//! | 0 | Unedited | Unedited |
//! | 1 | Baseline | Edited to an outcome that is drawn from the frequencies |
//! | 2 | Peak | Edited to the tracked outcome |
//! | 3 | Frequency of the tracked outcome | The same |
//! | 4 | Call of the tracked outcome (0 for none) | The same |
//! | 5 | Optional: a second call that shares the peak, or the first again | The same |

use super::call_matrix::{MISSING_CALL, UNEDITED_CALL};
use super::outcome_processes::sample_single_target_history;
use super::process::{BranchColumn, BranchHistory, Process};
use crate::random::{RandomGenerator, sample_categorical};
use crate::simd::fast_min;

pub(super) const UNEDITED_ROW: usize = 0;
pub(super) const BASELINE_ROW: usize = 1;
pub(super) const PEAK_ROW: usize = 2;
pub(super) const FREQUENCY_ROW: usize = 3;
pub(super) const CALL_ROW: usize = 4;
/// The row count if a peak has one call.
pub(super) const SINGLE_CALL_ROW_COUNT: usize = 5;
/// The row count if a peak may have two calls, as that of an ambiguous entry does.
pub(super) const CALL_PAIR_ROW_COUNT: usize = 6;

/// The process, for [`SINGLE_CALL_ROW_COUNT`] or [`CALL_PAIR_ROW_COUNT`] rows.
pub(super) struct LumpedOutcomes;

/// The outcomes of a peak, and their total frequency.
#[derive(Clone, Copy)]
struct TrackedOutcomes {
    frequency: f32,
    calls: [f32; 2],
}

impl TrackedOutcomes {
    /// With a single call row, both calls are the same value, and the compiler removes the second comparisons.
    #[inline(always)]
    fn from_column<const ROWS: usize>(column: [f32; ROWS]) -> Self {
        Self { frequency: column[FREQUENCY_ROW], calls: [column[CALL_ROW], column[ROWS - 1]] }
    }

    #[inline(always)]
    fn build_column<const ROWS: usize>(self, unedited: f32, baseline: f32, peak: f32) -> [f32; ROWS] {
        let mut column = [self.calls[1]; ROWS];
        column[UNEDITED_ROW] = unedited;
        column[BASELINE_ROW] = baseline;
        column[PEAK_ROW] = peak;
        column[FREQUENCY_ROW] = self.frequency;
        column[CALL_ROW] = self.calls[0];
        column
    }

    #[inline(always)]
    fn select(is_first: bool, first: Self, second: Self) -> Self {
        let select_value = |first: f32, second: f32| if is_first { first } else { second };
        Self {
            frequency: select_value(first.frequency, second.frequency),
            calls: [
                select_value(first.calls[0], second.calls[0]),
                select_value(first.calls[1], second.calls[1]),
            ],
        }
    }

    /// Whether the two have an outcome in common or either tracks none, and if so their common outcomes.
    #[inline(always)]
    fn intersect(self, other: Self) -> (bool, Self) {
        let [first, second] = self.calls;
        let is_allowed =
            |call: f32| (call == other.calls[0]) | (call == other.calls[1]) | (other.calls[0] == 0.0);
        let common = Self {
            frequency: fast_min(self.frequency, other.frequency),
            calls: [
                if is_allowed(first) { first } else { second },
                if is_allowed(second) { second } else { first },
            ],
        };
        (is_allowed(first) | is_allowed(second) | (first == 0.0), Self::select(first == 0.0, other, common))
    }
}

/// The two peaks of an outside partial that is conditioned on an inside partial.
struct ConditionedPeaks {
    /// The probability of the outcome that the outside partial tracks.
    outside: f32,
    /// The probability of a new edit to the outcome that the inside partial tracks.
    inside: f32,
    is_compatible: bool,
    common: TrackedOutcomes,
}

impl ConditionedPeaks {
    #[inline(always)]
    fn new<const ROWS: usize>(outside: [f32; ROWS], inside: [f32; ROWS]) -> Self {
        let (is_compatible, common) =
            TrackedOutcomes::from_column(outside).intersect(TrackedOutcomes::from_column(inside));
        let is_narrowed = (ROWS == CALL_PAIR_ROW_COUNT) & (common.frequency < outside[FREQUENCY_ROW]);
        let common_fraction = if is_narrowed { common.frequency / outside[FREQUENCY_ROW] } else { 1.0 };
        let common_peak = if is_compatible { inside[PEAK_ROW] * common_fraction } else { 0.0 };
        Self {
            outside: outside[PEAK_ROW] * (inside[BASELINE_ROW] + common_peak),
            inside: outside[BASELINE_ROW] * inside[FREQUENCY_ROW] * inside[PEAK_ROW],
            is_compatible,
            common,
        }
    }
}

impl<const ROWS: usize> Process<ROWS> for LumpedOutcomes {
    const INSIDE_ROW_COUNT: usize = FREQUENCY_ROW;
    const OUTSIDE_ROW_COUNT: usize = FREQUENCY_ROW;
    const MISSING_DATA_PARTIAL: [f32; ROWS] = {
        let mut column = [0.0; ROWS];
        column[UNEDITED_ROW] = 1.0;
        column[BASELINE_ROW] = 1.0;
        column[FREQUENCY_ROW] = 1.0;
        column
    };
    const CAN_EMBED_BINARY_CHARACTER: bool = true;

    #[inline(always)]
    fn propagate_to_parent(mut inside: [f32; ROWS], no_edit_probability: f32, _: [f32; ROWS]) -> [f32; ROWS] {
        let edited = inside[BASELINE_ROW] + inside[FREQUENCY_ROW] * inside[PEAK_ROW];
        inside[UNEDITED_ROW] =
            no_edit_probability * inside[UNEDITED_ROW] + (1.0 - no_edit_probability) * edited;
        inside
    }

    #[inline(always)]
    fn propagate_to_child(mut outside: [f32; ROWS], no_edit_probability: f32, _: [f32; ROWS]) -> [f32; ROWS] {
        outside[BASELINE_ROW] += (1.0 - no_edit_probability) * outside[UNEDITED_ROW];
        outside[UNEDITED_ROW] *= no_edit_probability;
        outside
    }

    #[inline(always)]
    fn multiply_partials(left: [f32; ROWS], right: [f32; ROWS]) -> [f32; ROWS] {
        let left_outcomes = TrackedOutcomes::from_column(left);
        let right_outcomes = TrackedOutcomes::from_column(right);
        let (is_compatible, common) = left_outcomes.intersect(right_outcomes);
        let left_peak = left[PEAK_ROW] * right[BASELINE_ROW];
        let right_peak = right[PEAK_ROW] * left[BASELINE_ROW];
        // A call is the outcome's rank in the colony. Weighting each peak by the inverse rank favors the outcome
        // that an ancestor is more likely to have.
        let is_left_dominant = left_peak * right[CALL_ROW] > right_peak * left[CALL_ROW];
        let dominant_peak = if is_left_dominant { left_peak } else { right_peak };
        let dominant = TrackedOutcomes::select(is_left_dominant, left_outcomes, right_outcomes);
        let common_peak = left[PEAK_ROW] * right[PEAK_ROW] + left_peak + right_peak;
        TrackedOutcomes::select(is_compatible, common, dominant).build_column(
            left[UNEDITED_ROW] * right[UNEDITED_ROW],
            left[BASELINE_ROW] * right[BASELINE_ROW],
            if is_compatible { common_peak } else { dominant_peak },
        )
    }

    #[inline(always)]
    fn condition_on_subtree(outside: [f32; ROWS], inside: [f32; ROWS]) -> [f32; ROWS] {
        let peaks = ConditionedPeaks::new(outside, inside);
        let is_inside_dominant = peaks.inside > peaks.outside;
        let dominant_peak = if is_inside_dominant { peaks.inside } else { peaks.outside };
        let retained =
            TrackedOutcomes::select(peaks.is_compatible, peaks.common, TrackedOutcomes::from_column(outside));
        TrackedOutcomes::select(is_inside_dominant, TrackedOutcomes::from_column(inside), retained)
            .build_column(
                outside[UNEDITED_ROW] * inside[UNEDITED_ROW],
                outside[BASELINE_ROW] * inside[BASELINE_ROW],
                if peaks.is_compatible { peaks.outside + peaks.inside } else { dominant_peak },
            )
    }

    #[inline(always)]
    fn compute_joint_likelihood(outside: [f32; ROWS], inside: [f32; ROWS]) -> f32 {
        let peaks = ConditionedPeaks::new(outside, inside);
        outside[UNEDITED_ROW] * inside[UNEDITED_ROW]
            + outside[BASELINE_ROW] * inside[BASELINE_ROW]
            + peaks.outside
            + peaks.inside
    }

    #[inline(always)]
    fn is_absorbing(state: u32) -> bool {
        state != UNEDITED_CALL
    }

    /// An edit to an outcome that no cell below shows has the state [`MISSING_CALL`]. An edit to one of a pair
    /// of outcomes takes the first.
    #[inline(always)]
    fn sample_branch(_: u32, branch: BranchColumn<ROWS>, rng: &mut RandomGenerator) -> BranchHistory {
        let BranchColumn { inside, no_edit_probability, .. } = branch;
        let weights = [
            no_edit_probability * inside[UNEDITED_ROW],
            (1.0 - no_edit_probability) * inside[BASELINE_ROW],
            (1.0 - no_edit_probability) * inside[FREQUENCY_ROW] * inside[PEAK_ROW],
        ];
        let child_state = match sample_categorical(rng, &weights) {
            None | Some((UNEDITED_ROW, _)) => UNEDITED_CALL,
            Some((PEAK_ROW, _)) if inside[CALL_ROW] > 0.0 => inside[CALL_ROW] as u32,
            Some(_) => MISSING_CALL,
        };
        sample_single_target_history(child_state, branch.expected_edit_count, rng)
    }
}
