//! Fitch parsimony, in which every change costs 1.
//!
//! A partial has one word per state. Bit `i` of a word is set if that state is in the subtree's state set at
//! site `i`.

mod branch_scan;

use super::model::{ParsimonyModel, find_min_cost_state};
use super::search::SearchableModel;
use crate::recording::MISSING;

const SITES_PER_WORD: usize = u64::BITS as usize;

pub(super) struct FitchModel {
    pub state_count: usize,
}

impl SearchableModel for FitchModel {
    type RegraftSearch = branch_scan::BranchScan;
}

impl ParsimonyModel for FitchModel {
    type Word = u64;

    const SITES_PER_BLOCK: usize = SITES_PER_WORD;

    fn words_per_block(&self) -> usize {
        self.state_count
    }

    fn write_leaf_partial(&self, states: &[i32], partial: &mut [u64]) {
        partial.fill(0);
        let mut missing_mask = u64::MAX;
        for (site_index, &state) in states.iter().enumerate().filter(|(_, state)| **state != MISSING) {
            partial[state as usize] |= 1 << site_index;
            missing_mask ^= 1 << site_index;
        }
        partial.iter_mut().for_each(|word| *word |= missing_mask);
    }

    #[inline]
    fn combine_pair(&self, left: &[u64], right: &[u64], parent: &mut [u64]) -> f64 {
        let disjoint_mask = !left.iter().zip(right).fold(0, |mask, (left, right)| mask | (left & right));
        for ((parent, left), right) in parent.iter_mut().zip(left).zip(right) {
            *parent = (left & right) | (disjoint_mask & (left | right));
        }
        disjoint_mask.count_ones().into()
    }

    /// Applies Hartigan's rule: the optimal states are those in the state sets of the most children, and each
    /// other child needs one change.
    fn combine_children(&self, children: &[&mut [u64]], _site_count: usize, parent: &mut [u64]) -> f64 {
        if let [left, right] = children {
            return self.combine_pair(left, right, parent);
        }
        // For each state and site, the number of children whose state set contains it.
        let mut child_counts = vec![[0u32; SITES_PER_WORD]; self.state_count];
        for child in children {
            for (counts, word) in child_counts.iter_mut().zip(child.iter()) {
                counts.iter_mut().enumerate().for_each(|(site, count)| *count += (word >> site & 1) as u32);
            }
        }
        let max_counts: [u32; SITES_PER_WORD] =
            std::array::from_fn(|site| child_counts.iter().map(|counts| counts[site]).fold(0, u32::max));
        for (word, counts) in parent.iter_mut().zip(&child_counts) {
            *word = (0..SITES_PER_WORD)
                .fold(0, |mask, site| mask | u64::from(counts[site] == max_counts[site]) << site);
        }
        max_counts.iter().map(|&max_count| (children.len() - max_count as usize) as f64).sum()
    }

    fn count_root_edits(&self, root: &[u64]) -> f64 {
        root[0].count_zeros().into()
    }

    fn get_transition_cost(&self, parent_state: i32, child_state: i32) -> f64 {
        (parent_state != child_state).into()
    }

    fn find_optimal_state(&self, site_index: usize, parent_state: Option<i32>, children: &[&[u64]]) -> i32 {
        let count_changes =
            |state: usize| children.iter().filter(|child| child[state] >> site_index & 1 == 0).count() as f64;
        find_min_cost_state(self, self.state_count, parent_state, count_changes)
    }
}
