//! The process of a target that is edited at most once, to one of several outcomes. State 0 is unedited.

use super::call_matrix::UNEDITED_CALL;
use super::process::{BranchColumn, BranchHistory, Process};
use crate::random::{RandomGenerator, sample_categorical};

/// A process with one row per state. With two rows, it is an irreversible binary character.
pub(super) struct ExplicitOutcomes;

impl<const ROWS: usize> Process<ROWS> for ExplicitOutcomes {
    const CAN_EMBED_BINARY_CHARACTER: bool = true;

    #[inline(always)]
    fn propagate_to_parent(
        mut inside: [f32; ROWS],
        no_edit_probability: f32,
        frequencies: [f32; ROWS],
    ) -> [f32; ROWS] {
        let mut edited = frequencies[1] * inside[1];
        for row in 2..ROWS {
            edited += frequencies[row] * inside[row];
        }
        inside[0] = no_edit_probability * inside[0] + (1.0 - no_edit_probability) * edited;
        inside
    }

    #[inline(always)]
    fn propagate_to_child(
        mut outside: [f32; ROWS],
        no_edit_probability: f32,
        frequencies: [f32; ROWS],
    ) -> [f32; ROWS] {
        let edited = (1.0 - no_edit_probability) * outside[0];
        for row in 1..ROWS {
            outside[row] += edited * frequencies[row];
        }
        outside[0] *= no_edit_probability;
        outside
    }

    #[inline(always)]
    fn is_absorbing(state: u32) -> bool {
        state != UNEDITED_CALL
    }

    #[inline(always)]
    fn sample_branch(_: u32, branch: BranchColumn<ROWS>, rng: &mut RandomGenerator) -> BranchHistory {
        let BranchColumn { inside, frequencies, no_edit_probability, .. } = branch;
        let mut weights = [no_edit_probability * inside[0]; ROWS];
        for row in 1..ROWS {
            weights[row] = (1.0 - no_edit_probability) * frequencies[row] * inside[row];
        }
        let child_state = sample_categorical(rng, &weights).map_or(UNEDITED_CALL, |(row, _)| row as u32);
        sample_single_target_history(child_state, branch.expected_edit_count, rng)
    }
}

#[inline(always)]
pub(super) fn sample_single_target_history(
    child_state: u32,
    expected_edit_count: f32,
    rng: &mut RandomGenerator,
) -> BranchHistory {
    let edit_count = u32::from(child_state != UNEDITED_CALL);
    BranchHistory::from_independent_targets(child_state, 1, edit_count, expected_edit_count, rng)
}
