//! Tree moves that take constant time, because they are conditional on the trait's state in every node.
//!
//! A *region* is a connected set of nodes whose arrangement only the tree prior and the trait constrain: a
//! polytomy, or the divisions between which the recorder made no edit. A regraft keeps the height of the pruned
//! subtree's parent, and proposes a branch of the same region that crosses that height. Half of the proposals
//! are branches in the subtree's own state, so that a rare state finds its relatives among thousands of cells.

use std::cmp::Reverse;

use rand::RngExt;

use super::history::History;
use super::process::sample_index;
use crate::random::RandomGenerator;
use crate::tree::{BinaryTree, NONE};

/// The probability of a tree apart from the trait, as a product over branches. Heights are `(parent, child)`.
pub(crate) trait BranchModel {
    fn origin_height(&self) -> u8;

    /// Whether the internal `node`, which is not the root, is in the region of its parent.
    fn is_movable(&self, node: u32) -> bool;

    /// The factor of the branch from `parent`, or [`NONE`], to `node`, up to a constant of `node`.
    fn compute_weight(&self, parent: u32, node: u32, heights: (u8, u8)) -> f64;

    /// The index of the trait's transition matrix.
    fn count_steps(&self, heights: (u8, u8)) -> u8;
}

/// Proposes a regraft and a new height for each internal node. `history` has the states of `preorder`.
pub(crate) fn rearrange_tree(
    tree: &mut BinaryTree,
    preorder: &[u32],
    model: &impl BranchModel,
    history: &History,
    rng: &mut RandomGenerator,
) {
    let mut states = vec![0; tree.node_count()];
    let mut is_movable = vec![false; tree.node_count()];
    for (&node, &state) in preorder.iter().zip(&history.states) {
        states[node as usize] = state;
        is_movable[node as usize] = !tree.is_leaf(node) && node != tree.root && model.is_movable(node);
    }
    // The order of the moves must not depend on the arrangement that they change.
    let mut is_internal = vec![false; tree.node_count()];
    preorder.iter().for_each(|&node| is_internal[node as usize] = !tree.is_leaf(node));
    let internal_nodes = (0..tree.node_count() as u32).filter(|&node| is_internal[node as usize]);
    let state_count = history.state_count;
    let mut branches = CrossingBranches::new(tree.node_count(), state_count);
    let mut sampler = LocalSampler { tree, model, history, state_count, states, is_movable, rng };
    let mut region_nodes = Vec::new();
    for node in internal_nodes.clone() {
        if !sampler.is_movable[node as usize] {
            sampler.rearrange_region(node, &mut region_nodes, &mut branches);
        }
    }
    internal_nodes.for_each(|node| sampler.update_height(node));
}

/// The branches of a region that cross the current height, by the state at their bottom.
struct CrossingBranches {
    nodes_by_state: Vec<Vec<u32>>,
    /// For each node, its index in its list, or [`NONE`].
    indices: Vec<u32>,
    count: usize,
}

impl CrossingBranches {
    fn new(node_count: usize, state_count: usize) -> Self {
        Self { nodes_by_state: vec![Vec::new(); state_count], indices: vec![NONE; node_count], count: 0 }
    }

    fn insert(&mut self, node: u32, state: usize) {
        self.indices[node as usize] = self.nodes_by_state[state].len() as u32;
        self.nodes_by_state[state].push(node);
        self.count += 1;
    }

    fn remove(&mut self, node: u32, state: usize) {
        let index = self.indices[node as usize];
        if index != NONE {
            let nodes = &mut self.nodes_by_state[state];
            self.indices[nodes[nodes.len() - 1] as usize] = index;
            nodes.swap_remove(index as usize);
            self.indices[node as usize] = NONE;
            self.count -= 1;
        }
    }

    /// Draws from an equal mixture of all branches and those in `preferred_state`.
    fn propose(&self, preferred_state: usize, rng: &mut RandomGenerator) -> u32 {
        let preferred_nodes = &self.nodes_by_state[preferred_state];
        if !preferred_nodes.is_empty() && rng.random() {
            return preferred_nodes[rng.random_range(0..preferred_nodes.len())];
        }
        let mut all_nodes = self.nodes_by_state.iter().flat_map(|nodes| nodes.iter().copied());
        all_nodes.nth(rng.random_range(0..self.count)).unwrap_or(NONE)
    }

    /// The probability that [`Self::propose`] draws a given branch in `state`, up to a constant.
    fn compute_proposal_weight(&self, state: usize, preferred_state: usize) -> f64 {
        if state == preferred_state {
            1.0 + self.count as f64 / self.nodes_by_state[state].len() as f64
        } else {
            1.0
        }
    }
}

/// The position of a node with two children: its height, and the node, height and state above it.
#[derive(Clone, Copy)]
struct Junction {
    node: u32,
    height: u8,
    parent: u32,
    top_height: u8,
    top_state: usize,
    children: [u32; 2],
}

struct LocalSampler<'a, M> {
    tree: &'a mut BinaryTree,
    model: &'a M,
    history: &'a History,
    state_count: usize,
    states: Vec<u8>,
    is_movable: Vec<bool>,
    rng: &'a mut RandomGenerator,
}

impl<'a, M: BranchModel> LocalSampler<'a, M> {
    fn get_height(&self, node: u32) -> u8 {
        self.tree.heights[node as usize]
    }

    fn get_state(&self, node: u32) -> usize {
        self.states[node as usize].into()
    }

    fn get_matrix(&self, heights: (u8, u8)) -> &'a [f64] {
        &self.history.matrices[usize::from(self.model.count_steps(heights)) * self.state_count.pow(2)..]
    }

    fn get_junction(&self, node: u32) -> Junction {
        let (top_height, height) = self.tree.get_branch_heights(node, self.model.origin_height());
        let parent = self.tree.parents[node as usize];
        let top_state =
            self.states.get(parent as usize).map_or(self.history.founder_state, |&state| state.into());
        Junction { node, height, parent, top_height, top_state, children: self.tree.children[node as usize] }
    }

    /// The probability of the trait on the three branches of `junction`, for each state of its node.
    fn iter_state_weights(&self, junction: Junction) -> impl Iterator<Item = f64> + Clone + use<'a, M> {
        let state_count = self.state_count;
        let top_row =
            &self.get_matrix((junction.top_height, junction.height))[junction.top_state * state_count..];
        let [left_column, right_column] = (junction.children).map(|child| {
            &self.get_matrix((junction.height, self.get_height(child)))[self.get_state(child)..]
        });
        (0..state_count).map(move |state| {
            top_row[state] * left_column[state * state_count] * right_column[state * state_count]
        })
    }

    /// The weight of the three branches of `junction`, with the state of its node summed out.
    fn compute_junction_weight(&self, junction: Junction) -> f64 {
        let [left, right] = (junction.children).map(|child| {
            self.model.compute_weight(junction.node, child, (junction.height, self.get_height(child)))
        });
        let top =
            self.model.compute_weight(junction.parent, junction.node, (junction.top_height, junction.height));
        top * left * right * self.iter_state_weights(junction).sum::<f64>()
    }

    /// The factor by which `junction` changes the weight of the tree without its first child.
    fn compute_attachment_weight(&self, junction: Junction) -> f64 {
        let sister = junction.children[1];
        let heights = (junction.top_height, self.get_height(sister));
        let probability =
            self.get_matrix(heights)[junction.top_state * self.state_count + self.get_state(sister)];
        self.compute_junction_weight(junction)
            / (self.model.compute_weight(junction.parent, sister, heights) * probability)
    }

    fn resample_state(&mut self, junction: Junction) {
        self.states[junction.node as usize] = sample_index(self.iter_state_weights(junction), self.rng) as u8;
    }

    /// Visits the heights of the region of `root` from the top. `nodes` is a buffer, and `branches` is empty.
    fn rearrange_region(&mut self, root: u32, nodes: &mut Vec<u32>, branches: &mut CrossingBranches) {
        nodes.clear();
        nodes.push(root);
        let mut index = 0;
        while let Some(&node) = nodes.get(index) {
            if node == root || self.is_movable[node as usize] {
                nodes.extend(self.tree.children[node as usize]);
            }
            index += 1;
        }
        if nodes.len() == 3 {
            return;
        }
        let mut keys: Vec<_> = nodes.iter().map(|&node| (Reverse(self.get_height(node)), node)).collect();
        keys.sort_unstable();
        for level in keys.chunk_by(|first, second| first.0 == second.0) {
            let level_nodes = level.iter().map(|&(_, node)| node);
            level_nodes.clone().for_each(|node| branches.remove(node, self.get_state(node)));
            for node in level_nodes.clone() {
                if self.is_movable[node as usize] {
                    self.regraft_child(node, branches);
                }
            }
            for node in level_nodes.filter(|&node| node == root || self.is_movable[node as usize]) {
                for child in self.tree.children[node as usize] {
                    if self.get_height(child) < self.get_height(node) {
                        branches.insert(child, self.get_state(child));
                    }
                }
            }
        }
    }

    /// Proposes to move `node` with one of its children to another of `branches`.
    fn regraft_child(&mut self, node: u32, branches: &mut CrossingBranches) {
        let mut current = self.get_junction(node);
        if self.rng.random() {
            current.children.reverse();
        }
        let [child, sister] = current.children;
        // No proposal could return to a branch that does not cross this height.
        if current.top_height == current.height || self.get_height(sister) == current.height {
            return;
        }
        branches.insert(sister, self.get_state(sister));
        let mut target = branches.propose(self.get_state(child), self.rng);
        if target != sister {
            let Junction { parent, top_height, top_state, .. } = self.get_junction(target);
            let proposed = Junction { parent, top_height, top_state, children: [child, target], ..current };
            let [current_weight, proposed_weight] = [current, proposed].map(|junction| {
                self.compute_attachment_weight(junction)
                    / branches
                        .compute_proposal_weight(self.get_state(junction.children[1]), self.get_state(child))
            });
            if self.rng.random::<f64>() * current_weight < proposed_weight {
                self.tree.prune_subtree(child);
                self.tree.regraft_subtree(child, target, current.height);
                self.resample_state(proposed);
            } else {
                target = sister;
            }
        }
        branches.remove(target, self.get_state(target));
    }

    fn update_height(&mut self, node: u32) {
        let current = self.get_junction(node);
        let min_height = current.children.map(|child| self.get_height(child)).into_iter().fold(1, u8::max);
        let height = self.rng.random_range(min_height..=current.top_height.max(min_height));
        let proposed = Junction { height, ..current };
        if height != current.height
            && self.rng.random::<f64>() * self.compute_junction_weight(current)
                < self.compute_junction_weight(proposed)
        {
            self.tree.heights[node as usize] = height;
            self.resample_state(proposed);
        }
    }
}
