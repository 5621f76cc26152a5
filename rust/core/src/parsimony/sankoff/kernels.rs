//! The min-plus arithmetic of Sankoff's algorithm, vectorized over sites.

use std::array::from_fn;

use crate::simd::{Real, multiversioned};

/// Number of output states that are computed together. They stay in registers and hide each other's latency.
const TILE_SIZE: usize = 6;

/// One cost for each of `N` sites, aligned to a cache line.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(align(64))]
pub(in crate::parsimony) struct SiteCosts<T, const N: usize>(pub [T; N]);

impl<T: Real, const N: usize> Default for SiteCosts<T, N> {
    fn default() -> Self {
        Self::splat(0.0)
    }
}

impl<T: Real, const N: usize> SiteCosts<T, N> {
    #[inline(always)]
    fn splat(cost: f64) -> Self {
        Self([T::from_f64(cost); N])
    }

    #[inline(always)]
    fn combine_with(mut self, other: Self, operation: impl Fn(T, T) -> T) -> Self {
        for lane in 0..N {
            self.0[lane] = operation(self.0[lane], other.0[lane]);
        }
        self
    }

    #[inline(always)]
    pub fn add_costs(self, other: Self) -> Self {
        self.combine_with(other, |left, right| left + right)
    }

    /// Unlike `f64::min`, this does not handle NaN, which no cost is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.combine_with(other, |left, right| if left < right { left } else { right })
    }

    /// Subtracts `min_costs` where it is finite. Elsewhere `self` is infinite too, and remains so.
    #[inline(always)]
    fn subtract_minimum(self, min_costs: Self) -> Self {
        self.combine_with(min_costs, |cost, min_cost| {
            cost - if min_cost < T::from_f64(f64::INFINITY) { min_cost } else { T::from_f64(0.0) }
        })
    }

    /// Sums the costs of the first `site_count` sites.
    #[inline(always)]
    pub fn sum_sites(self, site_count: usize) -> f64 {
        self.0[..site_count].iter().map(|cost| cost.to_f64()).sum()
    }
}

/// Fills lane `i` of `partial` from the row of `table` that starts at `row_offsets[i]`.
#[inline(always)]
pub(super) fn gather_rows<T: Real, const N: usize>(
    table: &[T],
    row_offsets: [usize; N],
    partial: &mut [SiteCosts<T, N>],
) {
    // More than four rows at a time would not stay in registers.
    for (group_index, offsets) in row_offsets.as_chunks::<4>().0.iter().enumerate() {
        let get_row = |index: usize| &table[offsets[index]..][..partial.len()];
        let rows = [get_row(0), get_row(1), get_row(2), get_row(3)];
        for state in 0..partial.len() {
            let costs = [rows[0][state], rows[1][state], rows[2][state], rows[3][state]];
            partial[state].0[4 * group_index..][..4].copy_from_slice(&costs);
        }
    }
}

/// A cost matrix in the layout of [`propagate_costs`]: for each tile of output states, one entry per input
/// state.
///
/// An extra output state comes first. Its costs are all 0, so propagating to it finds the minimum of the
/// input.
#[derive(Debug, Clone)]
pub(super) struct TiledCostMatrix<T>(Vec<[T; TILE_SIZE]>);

impl<T: Real> TiledCostMatrix<T> {
    /// `get_cost` takes the output state and the input state.
    pub fn new(state_count: usize, get_cost: impl Fn(usize, usize) -> f64) -> Self {
        let get_padded_cost = |row: usize, input_state| {
            if (1..=state_count).contains(&row) { get_cost(row - 1, input_state) } else { 0.0 }
        };
        let build_entry = |index: usize| {
            from_fn(|offset| {
                T::from_f64(get_padded_cost(index / state_count * TILE_SIZE + offset, index % state_count))
            })
        };
        Self((0..(state_count + 1).div_ceil(TILE_SIZE) * state_count).map(build_entry).collect())
    }
}

multiversioned!(
    /// Propagates the sum of two partials along a branch. Returns the minimum of that sum, which is
    /// subtracted from `output`.
    pub(super) fn propagate_costs<T: Real, const N: usize>(
        matrix: &TiledCostMatrix<T>,
        left: &[SiteCosts<T, N>],
        right: &[SiteCosts<T, N>],
        output: &mut [SiteCosts<T, N>],
    ) -> SiteCosts<T, N> {
        let state_count = output.len();
        let mut min_costs = SiteCosts::default();
        for tile_index in 0..(state_count + 1).div_ceil(TILE_SIZE) {
            let mut tile = [SiteCosts::splat(f64::INFINITY); TILE_SIZE];
            let inputs = left[..state_count].iter().zip(right);
            for ((&left, &right), transition_costs) in inputs.zip(&matrix.0[tile_index * state_count..]) {
                let input = left.add_costs(right);
                for (costs, &transition_cost) in tile.iter_mut().zip(transition_costs) {
                    *costs = costs.min(input.add_costs(SiteCosts([transition_cost; N])));
                }
            }
            if tile_index == 0 {
                min_costs = tile[0];
            }
            for (offset, costs) in tile.iter().enumerate() {
                if let Some(output) = output.get_mut((tile_index * TILE_SIZE + offset).wrapping_sub(1)) {
                    *output = costs.subtract_minimum(min_costs);
                }
            }
        }
        min_costs
    }
);

multiversioned!(
    /// Computes the cost of regrafting `subtree` on the branch between `outside` and `inside`. All costs must
    /// be finite.
    pub(super) fn compute_regraft_cost<T: Real, const N: usize>(
        outside: &[SiteCosts<T, N>],
        inside: &[SiteCosts<T, N>],
        subtree: &[SiteCosts<T, N>],
    ) -> f64 {
        let mut costs_without_subtree = SiteCosts::splat(f64::INFINITY);
        let mut costs_with_subtree = SiteCosts::splat(f64::INFINITY);
        for ((&outside, &inside), &subtree) in outside.iter().zip(inside).zip(subtree) {
            let branch_costs = outside.add_costs(inside);
            costs_without_subtree = costs_without_subtree.min(branch_costs);
            costs_with_subtree = costs_with_subtree.min(branch_costs.add_costs(subtree));
        }
        costs_with_subtree.subtract_minimum(costs_without_subtree).sum_sites(N)
    }
);
