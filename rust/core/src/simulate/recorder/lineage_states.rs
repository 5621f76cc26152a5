//! The site states of the current node of a preorder traversal.

use std::ops::Range;

use rand::RngExt;

use crate::random::RandomGenerator;
use crate::recording::{MISSING, UNEDITED};

/// With fewer changes than one in this many sites, writing the changes is faster than copying the vector.
const MIN_SITES_PER_SPARSE_CHANGE: usize = 8;

/// One state vector with an undo log, so that visiting a node costs time in proportion to its changes.
pub(super) struct LineageStates {
    states: Vec<i32>,
    /// The changes on the path from the root, oldest first.
    undo_log: Vec<StateChange>,
}

struct StateChange {
    site: u32,
    previous_state: i32,
}

impl LineageStates {
    pub fn new(site_count: usize) -> Self {
        Self { states: vec![UNEDITED; site_count], undo_log: Vec::new() }
    }

    /// Copies the states into `row`, which must be all unedited.
    #[inline]
    pub fn write_states(&self, row: &mut [i32]) {
        if self.undo_log.len() * MIN_SITES_PER_SPARSE_CHANGE > row.len() {
            row.copy_from_slice(&self.states);
        } else {
            self.undo_log
                .iter()
                .map(|change| change.site as usize)
                .for_each(|site| row[site] = self.states[site]);
        }
    }

    pub fn change_count(&self) -> u32 {
        self.undo_log.len() as u32
    }

    pub fn is_unedited(&self, site: usize) -> bool {
        self.states[site] == UNEDITED
    }

    /// Reverts all but the first `change_count` changes.
    #[inline]
    pub fn roll_back(&mut self, change_count: u32) {
        while self.change_count() > change_count
            && let Some(change) = self.undo_log.pop()
        {
            self.states[change.site as usize] = change.previous_state;
        }
    }

    pub fn set_state(&mut self, site: usize, state: i32) {
        let previous_state = std::mem::replace(&mut self.states[site], state);
        self.undo_log.push(StateChange { site: site as u32, previous_state });
    }

    pub fn silence_sites(&mut self, sites: Range<usize>) {
        for site in sites {
            if self.states[site] != MISSING {
                self.set_state(site, MISSING);
            }
        }
    }

    /// Draws uniformly from the unedited sites by rejection sampling, or returns `None` if there are none.
    pub fn sample_unedited_site(&self, rng: &mut RandomGenerator) -> Option<usize> {
        if !(0..self.states.len()).any(|site| self.is_unedited(site)) {
            return None;
        }
        std::iter::repeat_with(|| rng.random_range(0..self.states.len())).find(|&site| self.is_unedited(site))
    }
}
