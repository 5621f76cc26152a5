//! A matrix of calls: the states of a colony, numbered consecutively in each column.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::recording::{MISSING, UNEDITED};

/// The call of an entry that was not observed.
pub(super) const MISSING_CALL: u32 = u32::MAX;
/// The call of an unedited site. Call `k > 0` is the `k`th outcome that the colony shows in the column.
pub(super) const UNEDITED_CALL: u32 = 0;
/// An ambiguous entry has this call plus the index of its set of candidates.
const FIRST_AMBIGUOUS_CALL: u32 = 1 << 31;

/// An entry of a matrix of states, as its flat index, and the states that it may have.
pub(super) type AmbiguousEntry = (usize, Vec<i32>);

/// Whether `call` is a single state, and so neither missing nor ambiguous.
#[inline]
pub(super) fn is_definite(call: u32) -> bool {
    call < FIRST_AMBIGUOUS_CALL
}

/// Whether `call` is a single edit.
#[inline]
pub(super) fn is_edit(call: u32) -> bool {
    call != UNEDITED_CALL && is_definite(call)
}

/// Cells by columns of calls.
#[derive(Debug, Default)]
pub(super) struct CallMatrix {
    /// For each column, the state of each call from 1 upward.
    outcomes: Vec<Vec<i32>>,
    calls: Vec<u32>,
    /// The ascending calls of each ambiguous entry.
    candidate_sets: Vec<Vec<u32>>,
    /// For each column, the number of cells with each definite call.
    call_counts: Vec<Vec<u32>>,
    /// For each column, the number of cells with any definite call.
    definite_counts: Vec<u32>,
}

impl CallMatrix {
    /// Numbers the outcomes of each column from the most to the least common, and breaks ties by the first cell.
    pub fn from_states(states: &[i32], column_count: usize, ambiguous_entries: &[AmbiguousEntry]) -> Self {
        // For each column and edited state, its first entry and its cell count.
        let mut occurrences = vec![FxHashMap::<i32, (usize, u32)>::default(); column_count];
        let candidates = ambiguous_entries
            .iter()
            .flat_map(|(entry, candidates)| candidates.iter().map(move |&state| (*entry, state)));
        for (entry, state) in states.iter().copied().enumerate().chain(candidates) {
            if state > UNEDITED {
                occurrences[entry % column_count].entry(state).or_insert((entry, 0)).1 += 1;
            }
        }
        let rank_outcomes = |occurrences: &FxHashMap<i32, (usize, u32)>| {
            let mut outcomes: Vec<i32> = occurrences.keys().copied().collect();
            outcomes.sort_unstable_by_key(|state| {
                let (first_entry, cell_count) = occurrences[state];
                (Reverse(cell_count), first_entry, *state)
            });
            outcomes
        };
        Self::from_outcomes(states, occurrences.iter().map(rank_outcomes).collect(), ambiguous_entries)
    }

    /// Numbers the `outcomes` of each column in the given order. Any other state counts as unedited.
    pub fn from_outcomes(
        states: &[i32],
        outcomes: Vec<Vec<i32>>,
        ambiguous_entries: &[AmbiguousEntry],
    ) -> Self {
        let column_count = outcomes.len();
        let calls_by_state: Vec<FxHashMap<i32, u32>> =
            outcomes.iter().map(|outcomes| outcomes.iter().copied().zip(1..).collect()).collect();
        let encode_state = |entry: usize, state: i32| match state {
            MISSING => MISSING_CALL,
            UNEDITED => UNEDITED_CALL,
            _ => calls_by_state[entry % column_count].get(&state).copied().unwrap_or(UNEDITED_CALL),
        };
        let mut calls: Vec<u32> =
            states.iter().enumerate().map(|(entry, &state)| encode_state(entry, state)).collect();
        let mut candidate_sets = Vec::with_capacity(ambiguous_entries.len());
        for (entry, candidates) in ambiguous_entries {
            let mut set: Vec<u32> = candidates.iter().map(|&state| encode_state(*entry, state)).collect();
            set.sort_unstable();
            set.dedup();
            calls[*entry] = FIRST_AMBIGUOUS_CALL + candidate_sets.len() as u32;
            candidate_sets.push(set);
        }
        let mut call_counts: Vec<_> = outcomes.iter().map(|outcomes| vec![0; outcomes.len() + 1]).collect();
        for (entry, &call) in calls.iter().enumerate().filter(|(_, call)| is_definite(**call)) {
            call_counts[entry % column_count][call as usize] += 1;
        }
        let definite_counts = call_counts.iter().map(|counts| counts.iter().sum()).collect();
        Self { outcomes, calls, candidate_sets, call_counts, definite_counts }
    }

    #[inline]
    pub fn column_count(&self) -> usize {
        self.outcomes.len()
    }

    /// For each column, the state of each call from 1 upward.
    pub fn outcomes(&self) -> &[Vec<i32>] {
        &self.outcomes
    }

    /// The state that a call encodes, or [`MISSING`] if the call is none of the column's outcomes.
    pub fn decode_call(&self, column: usize, call: usize) -> i32 {
        let Some(outcome_index) = call.checked_sub(1) else { return UNEDITED };
        self.outcomes[column].get(outcome_index).copied().unwrap_or(MISSING)
    }

    /// One call per column.
    #[inline]
    pub fn get_calls(&self, cell: usize) -> &[u32] {
        &self.calls[cell * self.column_count()..][..self.column_count()]
    }

    /// Iterates over the calls of each cell.
    pub fn iter_rows(&self) -> impl Iterator<Item = &[u32]> + Clone {
        self.calls.chunks(self.column_count().max(1))
    }

    /// The definite calls that `call` allows, in ascending order. Empty if it is missing.
    #[inline]
    pub fn get_candidates<'a>(&'a self, call: &'a u32) -> &'a [u32] {
        match *call {
            ..FIRST_AMBIGUOUS_CALL => std::slice::from_ref(call),
            MISSING_CALL => &[],
            ambiguous_call => &self.candidate_sets[(ambiguous_call - FIRST_AMBIGUOUS_CALL) as usize],
        }
    }

    pub fn candidate_sets(&self) -> &[Vec<u32>] {
        &self.candidate_sets
    }

    /// The number of cells that show the definite `call`, and the number that show any definite call.
    #[inline]
    pub fn get_cell_counts(&self, column: usize, call: u32) -> (u32, u32) {
        (self.call_counts[column][call as usize], self.definite_counts[column])
    }
}
