//! Posterior means over histories, for the cells and nodes of a colony's point estimate.

use super::history::{History, TraitTree};
use crate::tree::{NONE, Tree};

/// The number of equal intervals between the founder and the deepest cell, in which transitions are counted.
pub const TIME_BIN_COUNT: usize = 10;

/// Sums over the retained histories of one colony.
#[derive(Debug, Clone, Default)]
pub(super) struct HistorySums {
    /// Nodes of the point estimate by states: the state of the most recent common ancestor of its cells.
    pub node_states: Vec<f32>,
    /// For each cell, the transitions per branch in the subtree of an ancestor, averaged over its ancestors.
    pub plasticities: Vec<f64>,
    /// For each cell, the transitions between the founder and it.
    pub path_counts: Vec<f64>,
}

impl HistorySums {
    pub fn new(point_estimate: &Tree, state_count: usize) -> Self {
        let cell_count = point_estimate.leaves().count();
        Self {
            node_states: vec![0.0; point_estimate.node_count() * state_count],
            plasticities: vec![0.0; cell_count],
            path_counts: vec![0.0; cell_count],
        }
    }

    /// Adds one history on `tree`. If `is_point_estimate`, it has the same nodes as `point_estimate`.
    pub fn add_history(
        &mut self,
        point_estimate: &Tree,
        is_point_estimate: bool,
        tree: &TraitTree,
        history: &History,
    ) {
        let mut cell_leaves = vec![NONE; self.plasticities.len()];
        for (&cell, node) in tree.cells.iter().zip(0..).filter(|&(&cell, _)| cell != NONE) {
            cell_leaves[cell as usize] = node;
        }
        let nodes = if is_point_estimate {
            (0..tree.parents.len() as u32).collect()
        } else {
            find_clade_ancestors(point_estimate, &cell_leaves, &tree.parents)
        };
        let state_count = self.node_states.len() / nodes.len();
        for (sums, node) in self.node_states.chunks_exact_mut(state_count).zip(nodes) {
            if let Some(&state) = history.states.get(node as usize) {
                sums[usize::from(state)] += 1.0;
            }
        }
        let paths = summarize_paths(tree, history);
        for (cell, &leaf) in cell_leaves.iter().enumerate() {
            let path = paths.get(leaf as usize);
            self.plasticities[cell] +=
                path.map_or(f64::NAN, |path| path.score_sum / f64::from(path.ancestor_count.max(1)));
            self.path_counts[cell] += path.map_or(f64::NAN, |path| path.transition_count.into());
        }
    }
}

/// For each node of `point_estimate`, finds the most recent common ancestor of its cells in another tree, or
/// [`NONE`]. That tree has `parents` in preorder, and the leaf `cell_leaves[cell]` for each cell.
pub(super) fn find_clade_ancestors(point_estimate: &Tree, cell_leaves: &[u32], parents: &[u32]) -> Vec<u32> {
    let mut ancestors = vec![NONE; point_estimate.node_count()];
    point_estimate.leaves().zip(cell_leaves).for_each(|(node, &leaf)| ancestors[node] = leaf);
    for (node, &parent) in point_estimate.parents().iter().enumerate().skip(1).rev() {
        let mut earlier = ancestors[node].min(ancestors[parent as usize]);
        let mut later = ancestors[node].max(ancestors[parent as usize]);
        while later != NONE && earlier != later {
            let ancestor = parents[later as usize];
            (earlier, later) = (earlier.min(ancestor), earlier.max(ancestor));
        }
        ancestors[parent as usize] = earlier;
    }
    ancestors
}

/// The path from the founder to a node.
#[derive(Clone, Copy, Default)]
struct PathSummary {
    transition_count: u32,
    ancestor_count: u32,
    /// The transitions per branch in the subtree of each ancestor, summed over the ancestors.
    score_sum: f64,
}

fn summarize_paths(tree: &TraitTree, history: &History) -> Vec<PathSummary> {
    let node_count = tree.parents.len();
    let mut paths = vec![PathSummary::default(); node_count];
    history.events.iter().for_each(|event| paths[event.node].transition_count += 1);
    let mut subtree_transition_counts = vec![0; node_count];
    let mut subtree_branch_counts = vec![0u32; node_count];
    for node in (1..node_count).rev() {
        let parent = tree.parents[node] as usize;
        subtree_transition_counts[parent] += subtree_transition_counts[node] + paths[node].transition_count;
        subtree_branch_counts[parent] += subtree_branch_counts[node] + 1;
    }
    for node in 1..node_count {
        let parent = tree.parents[node] as usize;
        let score = f64::from(subtree_transition_counts[parent]) / f64::from(subtree_branch_counts[parent]);
        paths[node] = PathSummary {
            transition_count: paths[parent].transition_count + paths[node].transition_count,
            ancestor_count: paths[parent].ancestor_count + 1,
            score_sum: paths[parent].score_sum + score,
        };
    }
    paths
}

/// Returns the time of each event, as a fraction of the distance from the founder to the deepest cell.
pub(super) fn compute_event_times(tree: &TraitTree, history: &History) -> Vec<f64> {
    let mut depths: Vec<f64> = Vec::with_capacity(tree.parents.len());
    for (node, &parent) in tree.parents.iter().enumerate() {
        depths.push(depths.get(parent as usize).unwrap_or(&0.0) + tree.get_length(node));
    }
    let max_depth = depths.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let events = history.events.iter();
    events
        .map(|event| (depths[event.node] - tree.get_length(event.node) + event.transition.offset) / max_depth)
        .collect()
}
