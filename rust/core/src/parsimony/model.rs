//! The interface between the cost models and the algorithms that use them.

/// Relative margin by which one state must cost less than another to be preferred. It only absorbs rounding.
const ROUNDING_MARGIN: f64 = 1e-12;

/// A rule for the cost of state changes.
///
/// Sites are processed in *blocks*. The *partial* of a node at one block is a few words that summarize its
/// subtree: the Fitch state sets or the Sankoff cost vectors, for example.
pub(super) trait ParsimonyModel: Sized {
    type Word: Copy + Default + PartialEq;

    const SITES_PER_BLOCK: usize;
    /// Whether the root descends from an unedited founder. Otherwise its state is unconstrained.
    const HAS_FOUNDER: bool = false;

    /// Length of a partial at one block.
    fn words_per_block(&self) -> usize;

    /// Writes the partial of a leaf. Sites past the end of `states` are missing.
    fn write_leaf_partial(&self, states: &[i32], partial: &mut [Self::Word]);

    /// Equivalent to [`Self::combine_pair`] on two leaves, which is about a third of a typical tree's
    /// internal nodes. Returns `None` if the model has no faster method for that case.
    fn combine_cherry(
        &self,
        _left_states: &[i32],
        _right_states: &[i32],
        _parent: &mut [Self::Word],
    ) -> Option<f64> {
        None
    }

    /// Writes the partial of the parent of two nodes, and returns the cost that the parent adds to the score.
    fn combine_pair(&self, left: &[Self::Word], right: &[Self::Word], parent: &mut [Self::Word]) -> f64;

    /// Generalizes [`Self::combine_pair`] to any number of children. The cost is that of the first
    /// `site_count` sites.
    fn combine_children(
        &self,
        children: &[&mut [Self::Word]],
        site_count: usize,
        parent: &mut [Self::Word],
    ) -> f64;

    /// Counts the sites at which the unedited state is not optimal for the root.
    fn count_root_edits(&self, root: &[Self::Word]) -> f64;

    /// Gets the cost of a branch from `parent_state` to `child_state`.
    fn get_transition_cost(&self, parent_state: i32, child_state: i32) -> f64;

    /// Finds an optimal state of a node at one site of a block, preferring `parent_state` in a tie.
    fn find_optimal_state(
        &self,
        site_index: usize,
        parent_state: Option<i32>,
        children: &[&[Self::Word]],
    ) -> i32;
}

/// Finds the state in `0..state_count` that minimizes the cost of a node's subtree plus that of its branch.
pub(super) fn find_min_cost_state(
    model: &impl ParsimonyModel,
    state_count: usize,
    parent_state: Option<i32>,
    compute_subtree_cost: impl Fn(usize) -> f64,
) -> i32 {
    let compute_cost = |state: i32| {
        let branch_cost =
            parent_state.map_or(0.0, |parent_state| model.get_transition_cost(parent_state, state));
        compute_subtree_cost(state as usize) + branch_cost
    };
    let mut best_state = parent_state.unwrap_or(0);
    let mut min_cost = compute_cost(best_state);
    for state in 0..state_count as i32 {
        let cost = compute_cost(state);
        if cost < min_cost * (1.0 - ROUNDING_MARGIN) {
            best_state = state;
            min_cost = cost;
        }
    }
    best_state
}
