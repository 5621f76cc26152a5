//! The cached partials of one binary tree, with lazy and transactional updates.
//!
//! A move works inside one clade. It needs the inside partials of that clade, and the outside partial above it.
//! The ancestors' inside partials are recomputed only when a later move reads them, and the outside partials
//! are kept along the path from the root. A sweep in preorder thus costs a constant time per local move.

mod proposal;

use std::mem::swap;

use serde::{Deserialize, Serialize};

use self::proposal::Proposal;
use super::pruning::{Branch, Pruner};
use super::stochastic_mapping::{MappingSampler, StochasticMapping};
use crate::random::RandomGenerator;
use crate::site_model::{BatchModel, Partial, PartitionedModel, Tip, TraitPartition};
use crate::tree::{BinaryTree, NONE};

/// A tree with the values that its likelihood depends on.
pub(crate) trait ScaledTree {
    fn tree(&self) -> &BinaryTree;

    /// The scaled length of the branch above `node`, including its rate multipliers.
    fn scaled_branch_length(&self, node: u32) -> f32;

    /// The cell at `leaf`, or `None` if the leaf is a [`CollapsedClade`].
    fn get_tip(&self, leaf: u32) -> Option<Tip>;

    /// The branch above `node`, with `partial` at one of its ends.
    #[inline(always)]
    fn attach_branch<'p>(&self, node: u32, partial: &'p Partial) -> Branch<'p> {
        Branch::new(partial, self.scaled_branch_length(node))
    }
}

/// The likelihood of a clade, which can replace its cells in the tree above it.
#[derive(Serialize, Deserialize)]
pub(crate) struct CollapsedClade {
    partial: Partial,
    log_scale_factor: f32,
}

/// What is cached for the subtree of one node.
#[derive(Clone)]
struct NodeCache {
    partial: Partial,
    /// The log of the factor that was divided out of `partial` at this node.
    log_scale_factor: f32,
    leaf_count: u32,
    /// The node's index in the outside path, if that has the node there.
    path_index: u32,
    /// Whether `partial` is out of date. So is then that of every ancestor.
    is_stale: bool,
}

/// A clade whose inside partials and outside partial are up to date.
#[derive(Clone, Copy)]
pub(crate) struct PreparedClade {
    path_index: usize,
}

/// The likelihood of a [`ScaledTree`].
///
/// A move calls [`Self::prepare_clade`], and tries changes inside that clade through a [`Proposal`]. If it keeps
/// one, it calls [`Self::invalidate_clade`].
pub(crate) struct TreeLikelihood<'a> {
    pruner: Pruner<'a>,
    nodes: Vec<NodeCache>,
    /// The outside partial above the root, if the tree is a clade of a larger one.
    root_outside: Option<Partial>,
    /// A path from the root.
    path_nodes: Vec<u32>,
    /// The outside partial at the top of the branch above each of `path_nodes`, and then spare buffers.
    path_partials: Vec<Partial>,
    child_partials: [Partial; 2],
    node_stack: Vec<u32>,
    /// The entries that the open proposal replaced. Empty if no proposal is open.
    undo_log: Vec<(u32, NodeCache)>,
    /// Buffers that proposals reuse.
    free_partials: Vec<Partial>,
}

impl<'a> TreeLikelihood<'a> {
    /// Allocates the buffers. They hold missing data until [`Self::recompute_all_partials`] is called.
    pub fn new(model: PartitionedModel<'a>, node_count: usize) -> Self {
        let partial = model.missing_data_partial().clone();
        let node =
            NodeCache { partial, log_scale_factor: 0.0, leaf_count: 1, path_index: NONE, is_stale: false };
        Self {
            pruner: Pruner::new(model),
            root_outside: None,
            path_nodes: Vec::new(),
            path_partials: vec![node.partial.clone()],
            child_partials: [node.partial.clone(), node.partial.clone()],
            nodes: vec![node; node_count],
            node_stack: Vec::new(),
            undo_log: Vec::new(),
            free_partials: Vec::new(),
        }
    }

    #[inline]
    pub fn pruner(&self) -> &Pruner<'a> {
        &self.pruner
    }

    #[inline]
    pub fn site_model(&self) -> &PartitionedModel<'a> {
        self.pruner.model()
    }

    /// A change of its parameters takes effect with the next [`Self::recompute_all_partials`].
    pub fn site_model_mut(&mut self) -> &mut PartitionedModel<'a> {
        self.pruner.model_mut()
    }

    /// Adds or replaces the trait. The partials are then out of date.
    pub fn set_trait_partition(&mut self, partition: TraitPartition) {
        let is_new = self.site_model().trait_partition().is_none();
        self.pruner.model_mut().set_trait_partition(partition);
        if is_new {
            *self = Self::new(self.site_model().clone(), self.nodes.len());
        }
    }

    /// Makes the tree a clade of a larger one, in which `outside` is the outside partial above it.
    pub fn set_root_outside_partial(&mut self, outside: Partial) {
        self.root_outside = Some(outside);
        self.path_nodes.clear();
    }

    pub fn set_collapsed_clade(&mut self, leaf: u32, clade: CollapsedClade) {
        let cache = &mut self.nodes[leaf as usize];
        cache.partial = clade.partial;
        cache.log_scale_factor = clade.log_scale_factor;
    }

    /// Summarizes the clade of `node`, whose partials must be up to date.
    pub fn collapse_clade(&self, tree: &BinaryTree, node: u32) -> CollapsedClade {
        let subtree = tree.compute_subtree_preorder(node);
        CollapsedClade {
            partial: self.get_partial(node).clone(),
            log_scale_factor: subtree.iter().map(|&node| self.nodes[node as usize].log_scale_factor).sum(),
        }
    }

    /// The number of leaves in the subtree of `node`.
    #[inline]
    pub fn get_leaf_count(&self, node: u32) -> u32 {
        self.nodes[node as usize].leaf_count
    }

    /// The log of the factor that was divided out of the partial of `node`.
    pub fn get_log_scale_factor(&self, node: u32) -> f32 {
        self.nodes[node as usize].log_scale_factor
    }

    /// The inside partial of `node`.
    #[inline]
    pub fn get_partial(&self, node: u32) -> &Partial {
        &self.nodes[node as usize].partial
    }

    pub fn allocate_partial(&self) -> Partial {
        self.site_model().missing_data_partial().clone()
    }

    /// Applies `model` and the colony-level parameters, and recomputes every node that descends from the root.
    pub fn recompute_all_partials(&mut self, state: &impl ScaledTree, model: &BatchModel) {
        self.pruner.model_mut().apply_batch_model(model);
        self.path_nodes.clear();
        for node in state.tree().compute_preorder().into_iter().rev() {
            if state.tree().is_leaf(node) {
                self.update_tip_partial(state, node);
            } else {
                self.update_partial(state, node);
            }
        }
    }

    pub fn update_tip_partial(&mut self, state: &impl ScaledTree, leaf: u32) {
        if let Some(tip) = state.get_tip(leaf) {
            self.pruner.model().write_tip_partial(tip, &mut self.nodes[leaf as usize].partial);
        }
    }

    #[inline]
    fn update_partial(&mut self, state: &impl ScaledTree, node: u32) {
        let [left, right] = state.tree().children[node as usize];
        let Ok([parent, left_cache, right_cache]) =
            self.nodes.get_disjoint_mut([node as usize, left as usize, right as usize])
        else {
            unreachable!("a node and its two children are distinct");
        };
        parent.is_stale = false;
        parent.leaf_count = left_cache.leaf_count + right_cache.leaf_count;
        parent.log_scale_factor = self.pruner.compute_parent_partial(
            state.attach_branch(left, &left_cache.partial),
            state.attach_branch(right, &right_cache.partial),
            &mut parent.partial,
        );
    }

    /// Recomputes the stale partials in the subtree of `root`.
    #[inline]
    fn refresh_subtree(&mut self, state: &impl ScaledTree, root: u32) {
        let mut node = root;
        while self.nodes[root as usize].is_stale {
            let children = state.tree().children[node as usize];
            match children.into_iter().find(|&child| self.nodes[child as usize].is_stale) {
                Some(child) => node = child,
                None => {
                    self.update_partial(state, node);
                    node = state.tree().parents[node as usize];
                }
            }
        }
    }

    /// Updates the inside partials of the clade of `root`, and the outside partial above it.
    pub fn prepare_clade(&mut self, state: &impl ScaledTree, root: u32) -> PreparedClade {
        let tree = state.tree();
        if self.path_nodes.is_empty() {
            let outside = self.root_outside.as_ref().unwrap_or(self.pruner.model().root_distribution());
            self.path_partials[0].copy_from(outside);
            self.push_path_node(tree.root);
        }
        let mut parent = root;
        while self.path_nodes.get(self.nodes[parent as usize].path_index as usize) != Some(&parent) {
            self.node_stack.push(parent);
            parent = tree.parents[parent as usize];
        }
        while let Some(node) = self.node_stack.pop() {
            let parent_index = self.nodes[parent as usize].path_index as usize;
            let children = tree.children[parent as usize];
            children.into_iter().for_each(|child| self.refresh_subtree(state, child));
            let [left, right] =
                children.map(|child| state.attach_branch(child, &self.nodes[child as usize].partial));
            let outside = state.attach_branch(parent, &self.path_partials[parent_index]);
            self.pruner.compute_outside_partials(outside, left, right, &mut self.child_partials);
            if self.path_partials.len() == parent_index + 1 {
                self.path_partials.push(self.allocate_partial());
            }
            swap(
                &mut self.path_partials[parent_index + 1],
                &mut self.child_partials[usize::from(children[1] == node)],
            );
            self.path_nodes.truncate(parent_index + 1);
            self.push_path_node(node);
            parent = node;
        }
        self.refresh_subtree(state, root);
        PreparedClade { path_index: self.nodes[root as usize].path_index as usize }
    }

    fn push_path_node(&mut self, node: u32) {
        self.nodes[node as usize].path_index = self.path_nodes.len() as u32;
        self.path_nodes.push(node);
    }

    /// The outside partial at the top of the branch above `clade`, up to a constant factor.
    #[inline]
    pub fn get_outside_partial(&self, clade: PreparedClade) -> &Partial {
        &self.path_partials[clade.path_index]
    }

    /// Records a change inside `clade`, whose root is now `root`. Only the partials of `changed_node` and of its
    /// ancestors may be out of date. If it is a leaf, its own partial must not be.
    pub fn invalidate_clade(
        &mut self,
        tree: &BinaryTree,
        clade: PreparedClade,
        root: u32,
        changed_node: u32,
    ) {
        self.path_nodes.truncate(clade.path_index);
        self.push_path_node(root);
        let mut is_in_clade = true;
        for node in tree.iter_path_to_root(changed_node) {
            if !is_in_clade && self.nodes[node as usize].is_stale {
                break;
            }
            if !tree.is_leaf(node) {
                let leaf_count =
                    tree.children[node as usize].map(|child| self.get_leaf_count(child)).iter().sum();
                let cache = &mut self.nodes[node as usize];
                cache.leaf_count = leaf_count;
                cache.is_stale = true;
            }
            is_in_clade &= node != root;
        }
    }

    pub fn begin_proposal(&mut self) -> Proposal<'_, 'a> {
        Proposal { likelihood: self }
    }

    #[inline(always)]
    fn get_child_branches(&self, state: &impl ScaledTree, node: u32) -> [Branch<'_>; 2] {
        let [left, right] = state.tree().children[node as usize];
        [
            state.attach_branch(left, self.get_partial(left)),
            state.attach_branch(right, self.get_partial(right)),
        ]
    }

    /// From the `outside` partial above `node`, writes those above its two children. They are scaled so that the
    /// current tree has likelihood 1.
    #[inline]
    pub fn compute_child_outside_partials(
        &self,
        state: &impl ScaledTree,
        node: u32,
        outside: &Partial,
        children: &mut [Partial; 2],
    ) {
        let [left, right] = self.get_child_branches(state, node);
        self.pruner.compute_outside_partials(state.attach_branch(node, outside), left, right, children);
    }

    /// The log-likelihood from the partials around the internal node `node`, without their scale factors.
    pub fn compute_local_log_likelihood(&self, state: &impl ScaledTree, node: u32, outside: &Partial) -> f32 {
        let [left, right] = self.get_child_branches(state, node);
        self.pruner.compute_log_likelihood(state.attach_branch(node, outside), left, right)
    }

    /// The log-likelihood from the partials at both ends of the branch above `node`, without their scale factors.
    pub fn compute_branch_log_likelihood(
        &self,
        state: &impl ScaledTree,
        node: u32,
        outside: &Partial,
    ) -> f32 {
        self.pruner.compute_log_likelihood(
            state.attach_branch(node, outside),
            Branch::new(self.get_partial(node), 0.0),
            Branch::new(self.site_model().missing_data_partial(), 0.0),
        )
    }

    /// The log-likelihood of the tree, up to a constant that depends only on the readout.
    pub fn compute_log_likelihood(&mut self, state: &impl ScaledTree) -> f64 {
        let root = state.tree().root;
        let clade = self.prepare_clade(state, root);
        let log_scale_factor: f64 = self.nodes.iter().map(|node| f64::from(node.log_scale_factor)).sum();
        f64::from(self.compute_branch_log_likelihood(state, root, self.get_outside_partial(clade)))
            + log_scale_factor
    }

    /// Samples the edits on every branch and the readout errors of every cell, given the tree, the data and the
    /// `root_states` above the root. The site model keeps its own sufficient statistics of the sample.
    ///
    /// `visit_branch` receives each node, and the states at the top of its branch.
    pub fn sample_stochastic_mapping(
        &mut self,
        state: &impl ScaledTree,
        root_states: &[u32],
        rng: &mut RandomGenerator,
        mut visit_branch: impl FnMut(u32, &[u32]),
    ) -> StochasticMapping {
        let tree = state.tree();
        self.refresh_subtree(state, tree.root);
        let model = self.pruner.model_mut();
        model.reset_statistics();
        // The column states at the top of each branch in `stack`, one branch after another.
        let mut column_states = root_states.to_vec();
        let mut sampler = MappingSampler::new(model, tree.node_count(), root_states.len());
        let mut stack = vec![tree.root];
        while let Some(node) = stack.pop() {
            let offset = stack.len() * root_states.len();
            visit_branch(node, &column_states[offset..]);
            let branch = Branch::new(&self.nodes[node as usize].partial, state.scaled_branch_length(node));
            sampler.sample_branch(model, node, branch, &mut column_states[offset..], rng);
            if tree.is_leaf(node) {
                if let Some(tip) = state.get_tip(node) {
                    model.record_tip(tip, &column_states[offset..], rng);
                }
                column_states.truncate(offset);
            } else {
                stack.extend(tree.children[node as usize]);
                column_states.extend_from_within(offset..);
            }
        }
        sampler.finish(model)
    }
}
