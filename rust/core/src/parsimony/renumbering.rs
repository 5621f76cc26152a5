//! Consecutive numbering of the edit states at each site.

use rustc_hash::FxHashMap;

use crate::recording::UNEDITED;
use crate::tree_search::StateMatrix;

/// A state matrix in which the edits of each site are numbered 1, 2, ... in their original order.
pub(super) struct RenumberedMatrix {
    pub matrix: StateMatrix<'static>,
    /// For each site, the original state of each new state.
    original_states: Vec<Vec<i32>>,
}

impl RenumberedMatrix {
    pub fn new(matrix: &StateMatrix) -> Self {
        let iter_entries = || matrix.states.iter().copied().zip((0..matrix.site_count).cycle());
        let mut new_states = FxHashMap::default();
        new_states.extend(iter_entries().filter(|&(state, _)| state > UNEDITED).map(|entry| (entry, 0)));
        let mut edits: Vec<_> = new_states.iter_mut().collect();
        edits.sort_unstable();
        let mut original_states = vec![vec![UNEDITED]; matrix.site_count];
        for (&(state, site_index), new_state) in edits {
            *new_state = original_states[site_index].len() as i32;
            original_states[site_index].push(state);
        }
        let states = iter_entries()
            .map(
                |(state, site_index)| if state > UNEDITED { new_states[&(state, site_index)] } else { state },
            )
            .collect();
        Self { matrix: StateMatrix { states, ..*matrix }, original_states }
    }

    /// Maps a row-major table of new states, with one column per site, back to the original states.
    pub fn restore_states(&self, states: &mut [i32]) {
        for (state, original_states) in states.iter_mut().zip(self.original_states.iter().cycle()) {
            *state = original_states.get(*state as usize).copied().unwrap_or(UNEDITED);
        }
    }
}
