//! Marginal reconstruction of ancestral states on a fixed tree, which may have polytomies.

use super::pruning::{Branch, Pruner};
use crate::recording::Colony;
use crate::site_model::{BatchModel, EncodedColony, Parameter, PartitionedModel, Tip};
use crate::tree::{ChildLists, Tree};
use crate::tree_prior::compute_remaining_fraction;
use crate::{ColonyProgress, Error, Result};

/// The most probable state of one site in one ancestor.
#[derive(Debug, Clone, Copy)]
pub struct AncestralState {
    /// The ancestor's index in the tree's preorder.
    pub node: u32,
    /// The index of the site in the batch.
    pub site_index: u32,
    /// The number of collapsed integrations, or a character state. -1 is an edit that no cell shows.
    pub state: i32,
    /// The marginal posterior probability of `state`.
    pub probability: f32,
}

/// Infers the state of each of the colony's sites at each internal node, in order of node.
///
/// If `is_timed`, branch lengths are times. Otherwise each branch is one cell cycle.
pub fn infer_ancestral_states(
    colony: &Colony,
    tree: &Tree,
    is_timed: bool,
    model: &BatchModel,
    progress: &ColonyProgress,
) -> Result<Vec<AncestralState>> {
    let data = EncodedColony::new(colony);
    let pruner = Pruner::new(PartitionedModel::new(&data, model)?);
    let missing_data = pruner.model().missing_data_partial();
    let scaled_lengths = compute_scaled_branch_lengths(tree, is_timed, colony.generation_count, model);

    let leaves = tree.build_leaf_index()?;
    let mut inside = vec![missing_data.clone(); tree.node_count()];
    for (cell, name) in colony.cell_names.iter().enumerate() {
        let leaf = leaves.get(name).ok_or_else(|| {
            Error::InvalidInput(format!(
                "the tree has no leaf for cell {name:?}; pass the tree of this recording"
            ))
        })?;
        pruner.model().write_tip_partial(Tip::from_cell(cell), &mut inside[*leaf as usize]);
    }
    // Children are multiplied into their parent from last to first. For each node, this keeps the product
    // of its later siblings.
    let mut later_siblings = inside.clone();
    for node in (1..tree.node_count()).rev() {
        progress.check_cancelled()?;
        let parent = tree.parents()[node] as usize;
        let mut product = missing_data.clone();
        pruner.compute_parent_partial(
            Branch::new(&inside[node], scaled_lengths[node]),
            Branch::new(&inside[parent], 0.0),
            &mut product,
        );
        later_siblings[node] = std::mem::replace(&mut inside[parent], product);
    }

    let compute_outside_partials = |outside: Branch, left: Branch, right: Branch| {
        let mut partials = [missing_data.clone(), missing_data.clone()];
        pruner.compute_outside_partials(outside, left, right, &mut partials);
        partials
    };
    let children = ChildLists::from_parents(tree.parents());
    let mut states = Vec::new();
    let mut node_states = Vec::new();
    let mut stack = vec![(0, pruner.model().root_distribution().clone())];
    while let Some((node, branch_outside)) = stack.pop() {
        progress.check_cancelled()?;
        if tree.is_leaf(node) {
            continue;
        }
        // The outside partial of an empty sibling is the joint probability of each state and of all cells.
        let [mut outside, marginals] = compute_outside_partials(
            Branch::new(&branch_outside, scaled_lengths[node]),
            Branch::new(&inside[node], 0.0),
            Branch::new(missing_data, 0.0),
        );
        pruner.model().decode_states(&marginals, &mut node_states);
        states.extend(node_states.drain(..).map(|decoded| AncestralState {
            node: node as u32,
            site_index: decoded.site_index as u32,
            state: decoded.state,
            probability: decoded.probability,
        }));
        for child in children.get(node).iter().map(|&child| child as usize) {
            let [child_outside, siblings_outside] = compute_outside_partials(
                Branch::new(&outside, 0.0),
                Branch::new(&inside[child], scaled_lengths[child]),
                Branch::new(&later_siblings[child], 0.0),
            );
            stack.push((child, child_outside));
            outside = siblings_outside;
        }
    }
    states.sort_by_key(|state| state.node);
    Ok(states)
}

/// The scaled length of the branch above each node.
fn compute_scaled_branch_lengths(
    tree: &Tree,
    is_timed: bool,
    generation_count: Option<u32>,
    model: &BatchModel,
) -> Vec<f32> {
    let duration = generation_count.map_or(1.0, f64::from);
    let scaled_origin_height = duration + generation_count.map_or(0.0, |_| model.parameters[Parameter::Stem]);
    let scale_age = |age| duration * compute_remaining_fraction(model.parameters[Parameter::Fade], age);
    let ages = compute_relative_ages(tree, is_timed, generation_count.is_none());
    let scaled_heights: Vec<f64> = ages.into_iter().map(scale_age).collect();
    let compute_length = |(&parent, height): (&u32, &f64)| {
        (scaled_heights.get(parent as usize).unwrap_or(&scaled_origin_height) - height) as f32
    };
    tree.parents().iter().zip(&scaled_heights).map(compute_length).collect()
}

/// Each node's distance from its farthest leaf, as a fraction of the founder's.
fn compute_relative_ages(tree: &Tree, is_timed: bool, has_stem: bool) -> Vec<f64> {
    let get_length = |node: usize| if is_timed { tree.branch_lengths()[node].max(0.0) } else { 1.0 };
    let mut ages = vec![0.0f64; tree.node_count()];
    for node in (1..tree.node_count()).rev() {
        let parent = tree.parents()[node] as usize;
        ages[parent] = ages[parent].max(ages[node] + get_length(node));
    }
    let founder_age = (ages[0] + if has_stem { get_length(0) } else { 0.0 }).max(f64::MIN_POSITIVE);
    ages.iter().map(|age| age / founder_age).collect()
}
