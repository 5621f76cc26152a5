//! The history of a trait on one tree: the state of each node, and each transition with its time.

use std::sync::Arc;

use super::block::Interner;
use super::process::{TraitProcess, Transition, sample_index};
use super::trait_data::ColonyTrait;
use crate::Result;
use crate::random::RandomGenerator;
use crate::tree::{BinaryTree, NONE, Tree};

/// Continuous lengths keep this many bits of their mantissa, so that a large tree needs few matrices.
const LENGTH_MANTISSA_BITS: u32 = 8;
/// The product of scale factors moves to the log scale when it falls below this value.
const MIN_SCALE_PRODUCT: f64 = 1e-200;

/// A tree in preorder, whose root has a branch from the founder.
#[derive(Debug, Clone, Default)]
pub(crate) struct TraitTree {
    pub parents: Vec<u32>,
    /// For each node, the index of its cell among the leaves of the point estimate, or [`NONE`].
    pub cells: Vec<u32>,
    /// For each node, the index in `lengths` of the length of the branch above it.
    pub length_indices: Vec<u32>,
    pub lengths: Arc<[f64]>,
}

impl TraitTree {
    /// Converts `tree`, whose branches have `branch_lengths`.
    pub(super) fn from_tree(tree: &Tree, branch_lengths: &[f64], is_discrete: bool) -> Self {
        let dropped_bit_count = f64::MANTISSA_DIGITS - 1 - LENGTH_MANTISSA_BITS;
        let round_length = |length: f64| {
            let rounded = (length.to_bits() + (1 << (dropped_bit_count - 1))) >> dropped_bit_count;
            if is_discrete { length.to_bits() } else { rounded << dropped_bit_count }
        };
        let mut interner = Interner::default();
        let length_indices =
            branch_lengths.iter().map(|&length| interner.intern(round_length(length))).collect();
        let mut cells = vec![NONE; tree.node_count()];
        tree.leaves().zip(0..).for_each(|(leaf, cell)| cells[leaf] = cell);
        let lengths = interner.values.into_iter().map(f64::from_bits).collect();
        Self { parents: tree.parents().to_vec(), cells, length_indices, lengths }
    }

    /// Copies the part of `tree` below its root, and returns the index in `tree` of each node. `get_cell` and
    /// `count_steps` give the entries of `cells` and `length_indices` for a node of `tree`.
    pub fn copy_binary_tree(
        &mut self,
        tree: &BinaryTree,
        get_cell: impl Fn(u32) -> u32,
        count_steps: impl Fn(u32) -> u8,
    ) -> Vec<u32> {
        let mut preorder = Vec::with_capacity(self.parents.len());
        self.parents.clear();
        let mut stack = vec![(tree.root, NONE)];
        while let Some((node, parent_index)) = stack.pop() {
            if !tree.is_leaf(node) {
                stack.extend(tree.children[node as usize].map(|child| (child, preorder.len() as u32)));
            }
            preorder.push(node);
            self.parents.push(parent_index);
        }
        self.cells = preorder.iter().map(|&node| get_cell(node)).collect();
        self.length_indices = preorder.iter().map(|&node| count_steps(node).into()).collect();
        preorder
    }

    pub(super) fn get_length(&self, node: usize) -> f64 {
        self.lengths[self.length_indices[node] as usize]
    }

    /// Converts to a [`Tree`] whose leaves have `cell_names`.
    pub(super) fn to_tree(&self, cell_names: &[&str]) -> Result<Tree> {
        let node_count = self.parents.len();
        let lengths: Vec<f64> = (0..node_count).map(|node| self.get_length(node)).collect();
        let get_name = |node: usize| cell_names.get(self.cells[node] as usize).copied().unwrap_or("");
        Ok(Tree::from_parents(&self.parents, &lengths, &vec![f64::NAN; node_count], get_name)?.0)
    }

    /// Writes the scaled inside partial of each node, and returns the log-likelihood.
    pub(super) fn compute_partials(
        &self,
        colony: &ColonyTrait,
        founder_distribution: &[f64],
        matrices: &[f64],
        partials: &mut Vec<f64>,
    ) -> f64 {
        let state_count = founder_distribution.len();
        partials.clear();
        partials.resize(self.parents.len() * state_count, 1.0);
        let mut founder_weights = founder_distribution.to_vec();
        let mut log_likelihood = 0.0;
        let mut scale_product = 1.0;
        for node in (0..self.parents.len()).rev() {
            let (earlier_partials, later_partials) = partials.split_at_mut(node * state_count);
            let partial = &mut later_partials[..state_count];
            if self.cells[node] != NONE {
                partial.copy_from_slice(colony.get_likelihoods(self.cells[node] as usize));
            }
            let parent_partial = match self.parents[node] {
                NONE => &mut founder_weights[..],
                parent => &mut earlier_partials[parent as usize * state_count..][..state_count],
            };
            let matrix = &matrices[self.length_indices[node] as usize * state_count * state_count..];
            let mut total = 0.0;
            for (entry, row) in parent_partial.iter_mut().zip(matrix.chunks_exact(state_count)) {
                *entry *= row.iter().zip(&*partial).map(|(left, right)| left * right).sum::<f64>();
                total += *entry;
            }
            // The lower bound lets a state recover in a polytomy whose first children all exclude it.
            parent_partial.iter_mut().for_each(|entry| *entry = (*entry / total).max(MIN_SCALE_PRODUCT));
            scale_product *= total;
            if scale_product < MIN_SCALE_PRODUCT {
                log_likelihood += libm::log(std::mem::replace(&mut scale_product, 1.0));
            }
        }
        log_likelihood + libm::log(scale_product)
    }
}

/// A transition on the branch above `node`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Event {
    pub node: usize,
    pub transition: Transition,
}

/// One draw of a trait's history, and the buffers that sampling it needs.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub(super) state_count: usize,
    pub founder_state: usize,
    /// One per node.
    pub states: Vec<u8>,
    pub(super) events: Vec<Event>,
    /// The total length of the branches that is spent in each state.
    pub exposures: Vec<f64>,
    /// The transition matrix of each length, from the latest [`Self::set_process`].
    pub(super) matrices: Vec<f64>,
    partials: Vec<f64>,
}

impl History {
    /// The history of a trait that has one state, and therefore says nothing of the tree.
    pub fn from_single_state(node_count: usize) -> Self {
        let matrices = vec![1.0; usize::from(u8::MAX) + 1];
        Self { state_count: 1, states: vec![0; node_count], matrices, ..Self::default() }
    }

    /// The states at the top and the bottom of the branch above `node`.
    pub fn get_branch_states(&self, tree: &TraitTree, node: usize) -> (usize, usize) {
        let parent_state = self.states.get(tree.parents[node] as usize);
        (parent_state.map_or(self.founder_state, |&state| state.into()), self.states[node].into())
    }

    /// Computes the matrices that sampling under `process` needs.
    pub(super) fn set_process(&mut self, tree: &TraitTree, process: &TraitProcess) {
        self.state_count = process.state_count;
        self.matrices = process.compute_matrices(&tree.lengths);
    }

    /// Samples the states of the founder and of all nodes.
    pub(super) fn sample_states(
        &mut self,
        tree: &TraitTree,
        colony: &ColonyTrait,
        process: &TraitProcess,
        rng: &mut RandomGenerator,
    ) {
        let state_count = process.state_count;
        tree.compute_partials(colony, &process.founder_distribution, &self.matrices, &mut self.partials);
        let compute_weights = |node: usize, top_state: usize| {
            let row_index = tree.length_indices[node] as usize * state_count + top_state;
            let row = &self.matrices[row_index * state_count..][..state_count];
            row.iter().zip(&self.partials[node * state_count..]).map(|(left, right)| left * right)
        };
        let priors = process.founder_distribution.iter().enumerate();
        self.founder_state =
            sample_index(priors.map(|(state, prior)| prior * compute_weights(0, state).sum::<f64>()), rng);
        self.states.clear();
        for (node, &parent) in tree.parents.iter().enumerate() {
            let top_state =
                self.states.get(parent as usize).map_or(self.founder_state, |&state| state.into());
            self.states.push(sample_index(compute_weights(node, top_state), rng) as u8);
        }
    }

    /// Samples the transitions on every branch, given the latest [`Self::sample_states`].
    pub(super) fn sample_events(
        &mut self,
        tree: &TraitTree,
        process: &TraitProcess,
        rng: &mut RandomGenerator,
    ) {
        let state_count = process.state_count;
        self.events.clear();
        self.exposures = vec![0.0; state_count];
        let mut transitions = Vec::new();
        for node in 0..tree.parents.len() {
            let (top_state, bottom_state) = self.get_branch_states(tree, node);
            let length = tree.get_length(node);
            let row_index = tree.length_indices[node] as usize * state_count + top_state;
            let probability = self.matrices[row_index * state_count + bottom_state];
            process.sample_path((top_state, bottom_state), length, probability, rng, &mut transitions);
            let mut offset = 0.0;
            for transition in transitions.drain(..) {
                self.exposures[transition.source] += transition.offset - offset;
                offset = transition.offset;
                self.events.push(Event { node, transition });
            }
            self.exposures[bottom_state] += length - offset;
        }
    }
}
