//! Camin-Sokal parsimony with any number of edit states per site: an edit is never reverted or overwritten.
//!
//! A subtree has an edit if all its observed cells have it. A partial is a list of bit planes with one bit
//! per site: whether the subtree is observed, whether it has an edit, and then the binary digits of the
//! edit's state.

mod branch_and_bound;
mod similarity;

pub use similarity::find_nearest_references;

use super::model::ParsimonyModel;
use super::search::SearchableModel;
use crate::recording::{MISSING, UNEDITED};

const OBSERVED_PLANE: usize = 0;
const EDITED_PLANE: usize = 1;
const FIRST_DIGIT_PLANE: usize = 2;

/// The number of low bits of a state that hold its weight under `CostModel::WeightedIrreversible`.
const EDIT_WEIGHT_BITS: usize = 4;
/// The largest weight that [`encode_weighted_edit`] accepts.
pub const MAX_EDIT_WEIGHT: u32 = (1 << EDIT_WEIGHT_BITS) - 1;

/// Encodes an edit for `CostModel::WeightedIrreversible`. `weight` is at least 1, and `index` distinguishes
/// the edits of one site and weight.
pub fn encode_weighted_edit(index: u32, weight: u32) -> i32 {
    (index << EDIT_WEIGHT_BITS | weight) as i32
}

/// An edit costs 1 if `WEIGHT_BITS` is 0, and otherwise the value of that many low bits of its state.
pub(super) struct IrreversibleModel<const WEIGHT_BITS: usize = 0> {
    plane_count: usize,
}

pub(super) type WeightedIrreversibleModel = IrreversibleModel<EDIT_WEIGHT_BITS>;

impl<const WEIGHT_BITS: usize> IrreversibleModel<WEIGHT_BITS> {
    pub fn new(max_state: i32) -> Self {
        let digit_count = (i32::BITS - max_state.leading_zeros()) as usize;
        // The regraft search has specializations for 4 and 8 digits.
        let digit_count = if let 3..8 = digit_count { digit_count.next_multiple_of(4) } else { digit_count };
        Self { plane_count: FIRST_DIGIT_PLANE + digit_count.max(WEIGHT_BITS) }
    }

    /// Adds the costs of the edits that `partial` has at the sites of `site_mask`.
    #[inline(always)]
    fn count_edits(partial: &[u64], site_mask: u64) -> i32 {
        if WEIGHT_BITS == 0 {
            return (partial[EDITED_PLANE] & site_mask).count_ones() as i32;
        }
        let mut cost = 0;
        for (digit, plane) in partial[FIRST_DIGIT_PLANE..][..WEIGHT_BITS].iter().enumerate() {
            cost += (plane & site_mask).count_ones() << digit;
        }
        cost as i32
    }
}

/// Computes the mask of the sites at which both partials are observed and have different states.
#[inline(always)]
fn compute_conflict_mask(left: &[u64], right: &[u64]) -> u64 {
    let digits = left[FIRST_DIGIT_PLANE..].iter().zip(&right[FIRST_DIGIT_PLANE..]);
    digits.fold(0, |mask, (left, right)| mask | (left ^ right)) & left[OBSERVED_PLANE] & right[OBSERVED_PLANE]
}

impl<const WEIGHT_BITS: usize> SearchableModel for IrreversibleModel<WEIGHT_BITS> {
    type RegraftSearch = branch_and_bound::BranchAndBoundSearch;
}

impl<const WEIGHT_BITS: usize> ParsimonyModel for IrreversibleModel<WEIGHT_BITS> {
    type Word = u64;

    const SITES_PER_BLOCK: usize = u64::BITS as usize;
    const HAS_FOUNDER: bool = true;

    fn words_per_block(&self) -> usize {
        self.plane_count
    }

    fn write_leaf_partial(&self, states: &[i32], partial: &mut [u64]) {
        #[inline(always)]
        fn build_mask(states: &[i32], predicate: impl Fn(i32) -> bool) -> u64 {
            states.iter().rfold(0, |mask, &state| mask << 1 | u64::from(predicate(state)))
        }
        partial[OBSERVED_PLANE] = build_mask(states, |state| state != MISSING);
        partial[EDITED_PLANE] = build_mask(states, |state| state > UNEDITED);
        for digit in 0..self.plane_count - FIRST_DIGIT_PLANE {
            partial[FIRST_DIGIT_PLANE + digit] =
                partial[EDITED_PLANE] & build_mask(states, |state| state >> digit & 1 == 1);
        }
    }

    #[inline]
    fn combine_pair(&self, left: &[u64], right: &[u64], parent: &mut [u64]) -> f64 {
        let conflict_mask = compute_conflict_mask(left, right);
        for ((parent, left), right) in parent.iter_mut().zip(left).zip(right) {
            *parent = (left | right) & !conflict_mask;
        }
        parent[OBSERVED_PLANE] |= conflict_mask;
        f64::from(Self::count_edits(left, conflict_mask) + Self::count_edits(right, conflict_mask))
    }

    fn combine_children(&self, children: &[&mut [u64]], _site_count: usize, parent: &mut [u64]) -> f64 {
        parent.fill(0);
        for child in children {
            let conflict_mask = compute_conflict_mask(parent, child);
            parent
                .iter_mut()
                .zip(child.iter())
                .for_each(|(parent, child)| *parent = (*parent | child) & !conflict_mask);
            parent[OBSERVED_PLANE] |= conflict_mask;
        }
        children.iter().map(|child| f64::from(Self::count_edits(child, !parent[EDITED_PLANE]))).sum()
    }

    fn count_root_edits(&self, root: &[u64]) -> f64 {
        Self::count_edits(root, u64::MAX).into()
    }

    fn get_transition_cost(&self, parent_state: i32, child_state: i32) -> f64 {
        let weight = if WEIGHT_BITS == 0 { 1 } else { child_state % (1 << WEIGHT_BITS) };
        if parent_state == child_state { 0.0 } else { weight.into() }
    }

    fn find_optimal_state(&self, site_index: usize, parent_state: Option<i32>, children: &[&[u64]]) -> i32 {
        let get_bit = |plane: &u64| (plane >> site_index & 1) as i32;
        let mut child_states =
            children.iter().filter(|child| get_bit(&child[OBSERVED_PLANE]) == 1).map(|child| {
                child[FIRST_DIGIT_PLANE..].iter().rfold(0, |state, plane| state << 1 | get_bit(plane))
            });
        // An edit is delayed to a child unless at least two children are observed and all of those have it.
        match (parent_state.unwrap_or(UNEDITED), child_states.next(), child_states.next()) {
            (UNEDITED, Some(first), Some(second))
                if first == second && child_states.all(|state| state == first) =>
            {
                first
            }
            (parent_state, ..) => parent_state,
        }
    }
}
