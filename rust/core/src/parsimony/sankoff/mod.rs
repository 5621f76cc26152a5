//! Sankoff parsimony, for any cost matrix.
//!
//! A partial has one entry per state of the subtree's parent: the cost of the subtree and its branch, minus
//! the minimum cost of the subtree.

mod kernels;
mod regraft;

use std::collections::{BTreeMap, BTreeSet};

use self::kernels::{SiteCosts, TiledCostMatrix, gather_rows, propagate_costs};
use super::model::{ParsimonyModel, find_min_cost_state};
use super::search::SearchableModel;
use crate::recording::MISSING;
use crate::simd::Real;

/// With more states, a lookup table of all cherries costs more time than it saves.
const MAX_CHERRY_TABLE_STATES: usize = 24;

/// In a search, finite costs are scaled to below 2 to this power.
const MAX_SEARCH_COST_EXPONENT: i32 = 4;
/// A change that costs 2 to this power times another is effectively forbidden.
const FORBIDDEN_COST_RATIO_BITS: i32 = 12;
/// Replaces infinite costs in a search, which must be able to rank infeasible trees.
const FORBIDDEN_CHANGE_PENALTY: f64 = (1 << (MAX_SEARCH_COST_EXPONENT + FORBIDDEN_COST_RATIO_BITS)) as f64;
/// Entries of a partial up to this value are rounding errors of 0.
const MAX_ROUNDING_ERROR: f64 = 1e-12;

/// A cost matrix and its lookup tables, for blocks of `N` sites in the floating-point type `T`.
#[derive(Debug, Clone)]
pub struct SankoffModel<T = f64, const N: usize = 8> {
    state_count: usize,
    /// Row-major matrix with one row per parent state and one column per child state.
    transition_costs: Vec<f64>,
    /// The partial of a leaf, with one row for a missing state and then one row per state.
    leaf_table: Vec<T>,
    /// The partial and then the cost of a cherry, with one row per pair of leaf states. It is empty if
    /// `state_count` exceeds [`MAX_CHERRY_TABLE_STATES`].
    cherry_table: Vec<T>,
    child_to_parent: TiledCostMatrix<T>,
    parent_to_child: TiledCostMatrix<T>,
}

impl SankoffModel {
    /// Makes the costs finite, and scales them so that the smallest exceeds the score tolerance.
    ///
    /// A large ratio between consecutive costs, as when 1e9 represents a forbidden change, is reduced to
    /// `2^FORBIDDEN_COST_RATIO_BITS`. The scale factors are powers of two, which cause no rounding.
    pub(super) fn rescale_for_search(&self) -> Self {
        let get_exponent = |cost: f64| libm::frexp(cost).1;
        let is_scalable = |cost: &f64| *cost > 0.0 && cost.is_finite();
        let exponents: BTreeSet<i32> =
            self.transition_costs.iter().copied().filter(is_scalable).map(get_exponent).collect();
        let mut shifts = BTreeMap::new();
        for &exponent in exponents.iter().rev() {
            let shift = match shifts.first_key_value() {
                None => MAX_SEARCH_COST_EXPONENT - exponent,
                Some((&larger_exponent, &larger_shift)) => {
                    larger_shift + i32::max(larger_exponent - exponent - FORBIDDEN_COST_RATIO_BITS, 0)
                }
            };
            shifts.insert(exponent, shift);
        }
        let rescale_cost = |cost: &f64| {
            if is_scalable(cost) {
                libm::ldexp(*cost, shifts[&get_exponent(*cost)])
            } else {
                cost.min(FORBIDDEN_CHANGE_PENALTY)
            }
        };
        Self::new(self.transition_costs.iter().map(rescale_cost).collect())
    }

    /// Converts to `f32`, which doubles the sites per block, if that is exact for a tree of `node_count`
    /// nodes.
    pub(super) fn to_single_precision(&self, node_count: usize) -> Option<SankoffModel<f32, 16>> {
        let has_integer_costs = self.transition_costs.iter().all(|&cost| cost == cost.floor());
        let max_cost =
            self.transition_costs.iter().copied().filter(|cost| cost.is_finite()).fold(0.0, f64::max);
        let has_exact_sums = max_cost * node_count as f64 <= f64::from(1 << f32::MANTISSA_DIGITS);
        (has_integer_costs && has_exact_sums).then(|| SankoffModel::new(self.transition_costs.clone()))
    }
}

impl<T: Real, const N: usize> SankoffModel<T, N> {
    /// `transition_costs` is a square row-major matrix with one row per parent state.
    pub(super) fn new(transition_costs: Vec<f64>) -> Self {
        let state_count = transition_costs.len().isqrt();
        let get_cost = |parent_state: usize, child_state: usize| {
            transition_costs[parent_state * state_count + child_state]
        };
        let missing_row =
            transition_costs.chunks(state_count).map(|row| row.iter().copied().fold(f64::INFINITY, f64::min));
        let observed_rows =
            (0..transition_costs.len()).map(|index| get_cost(index % state_count, index / state_count));
        let mut model = Self {
            state_count,
            leaf_table: missing_row.chain(observed_rows).map(T::from_f64).collect(),
            cherry_table: Vec::new(),
            child_to_parent: TiledCostMatrix::new(state_count, get_cost),
            parent_to_child: TiledCostMatrix::new(state_count, |child_state, parent_state| {
                get_cost(parent_state, child_state)
            }),
            transition_costs,
        };
        if state_count <= MAX_CHERRY_TABLE_STATES {
            model.cherry_table = model.build_cherry_table();
        }
        model
    }

    fn build_cherry_table(&self) -> Vec<T> {
        let iter_states = || MISSING..self.state_count as i32;
        let (left_states, right_states): (Vec<i32>, Vec<i32>) =
            iter_states().flat_map(|left| iter_states().map(move |right| (left, right))).unzip();
        let [mut left, mut right, mut parent] =
            std::array::from_fn(|_| vec![SiteCosts::default(); self.state_count]);
        let mut table = Vec::with_capacity(left_states.len() * (self.state_count + 1));
        for (left_states, right_states) in left_states.chunks(N).zip(right_states.chunks(N)) {
            self.write_leaf_partial(left_states, &mut left);
            self.write_leaf_partial(right_states, &mut right);
            let cherry_costs = propagate_costs(&self.child_to_parent, &left, &right, &mut parent);
            for lane in 0..left_states.len() {
                table.extend(parent.iter().chain([&cherry_costs]).map(|costs| costs.0[lane]));
            }
        }
        table
    }
}

impl<T: Real, const N: usize> SearchableModel for SankoffModel<T, N> {
    type RegraftSearch = regraft::SankoffRegraftSearch<T, N>;
}

impl<T: Real, const N: usize> ParsimonyModel for SankoffModel<T, N> {
    type Word = SiteCosts<T, N>;

    const SITES_PER_BLOCK: usize = N;

    fn words_per_block(&self) -> usize {
        self.state_count
    }

    fn write_leaf_partial(&self, states: &[i32], partial: &mut [Self::Word]) {
        let mut row_offsets = [0; N];
        for (offset, state) in row_offsets.iter_mut().zip(states) {
            *offset = (state - MISSING) as usize * self.state_count;
        }
        gather_rows(&self.leaf_table, row_offsets, partial);
    }

    fn combine_cherry(
        &self,
        left_states: &[i32],
        right_states: &[i32],
        parent: &mut [Self::Word],
    ) -> Option<f64> {
        // Both the number of leaf states, including the missing state, and the length of a row.
        let stride = self.state_count + 1;
        let mut row_offsets = [0; N];
        let mut cost = 0.0;
        for ((offset, left), right) in row_offsets.iter_mut().zip(left_states).zip(right_states) {
            *offset = ((left - MISSING) as usize * stride + (right - MISSING) as usize) * stride;
            cost += self.cherry_table.get(*offset + self.state_count)?.to_f64();
        }
        gather_rows(&self.cherry_table, row_offsets, parent);
        Some(cost)
    }

    fn combine_pair(&self, left: &[Self::Word], right: &[Self::Word], parent: &mut [Self::Word]) -> f64 {
        propagate_costs(&self.child_to_parent, left, right, parent).sum_sites(N)
    }

    fn combine_children(
        &self,
        children: &[&mut [Self::Word]],
        site_count: usize,
        parent: &mut [Self::Word],
    ) -> f64 {
        if let [left, right] = children {
            return propagate_costs(&self.child_to_parent, left, right, parent).sum_sites(site_count);
        }
        let sum_other_children = |state: usize| {
            children[1..].iter().fold(SiteCosts::default(), |sum, child| sum.add_costs(child[state]))
        };
        let other_children: Vec<_> = (0..self.state_count).map(sum_other_children).collect();
        propagate_costs(&self.child_to_parent, children[0], &other_children, parent).sum_sites(site_count)
    }

    fn count_root_edits(&self, root: &[Self::Word]) -> f64 {
        root[0].0.iter().filter(|cost| cost.to_f64() > MAX_ROUNDING_ERROR).count() as f64
    }

    fn get_transition_cost(&self, parent_state: i32, child_state: i32) -> f64 {
        self.transition_costs[parent_state as usize * self.state_count + child_state as usize]
    }

    fn find_optimal_state(
        &self,
        site_index: usize,
        parent_state: Option<i32>,
        children: &[&[Self::Word]],
    ) -> i32 {
        find_min_cost_state(self, self.state_count, parent_state, |state| {
            children.iter().map(|child| child[state].0[site_index].to_f64()).sum()
        })
    }
}
