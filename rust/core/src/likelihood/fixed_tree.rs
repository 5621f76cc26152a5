//! The likelihood of a summary tree with its own branch lengths, and without rate multipliers.

use super::pruning::{Branch, Pruner};
use crate::recording::Colony;
use crate::site_model::{BatchModel, EncodedColony, Parameter, Partial, PartitionedModel, Tip};
use crate::tree::{CellTree, ChildLists};
use crate::tree_prior::{EditClock, compute_origin_height, compute_remaining_fraction};
use crate::{ColonyProgress, Result};

/// Computes the log-likelihood of `tree`, up to a constant that depends only on the readout.
///
/// Branch lengths are generations if the colony is synchronous, and otherwise fractions of the experiment.
pub(crate) fn compute_tree_log_likelihood(
    colony: &Colony,
    tree: &CellTree,
    model: &BatchModel,
    progress: &ColonyProgress,
) -> Result<f64> {
    let data = EncodedColony::new(colony);
    let pruner = Pruner::new(PartitionedModel::new(&data, model)?);
    let missing_data = pruner.model().missing_data_partial();
    let preorder = ChildLists::from_parents(&tree.parents).compute_preorder(tree.find_root());
    let scaled_lengths = compute_scaled_lengths(tree, &preorder, colony, model);
    // The product over the children that have been visited. Only the current node's ancestors have one.
    let mut partials: Vec<Option<Partial>> = vec![None; tree.node_count()];
    let mut log_likelihood = 0.0;
    for node in preorder.into_iter().rev().map(|node| node as usize) {
        progress.check_cancelled()?;
        let partial = partials[node].take().unwrap_or_else(|| {
            let mut tip_partial = missing_data.clone();
            pruner.model().write_tip_partial(Tip::from_cell(node), &mut tip_partial);
            tip_partial
        });
        log_likelihood += f64::from(match partials.get_mut(tree.parents[node] as usize) {
            Some(parent_partial) => {
                let mut product = missing_data.clone();
                let siblings = Branch::new(parent_partial.as_ref().unwrap_or(missing_data), 0.0);
                let branch = Branch::new(&partial, scaled_lengths[node]);
                let log_scale_factor = pruner.compute_parent_partial(branch, siblings, &mut product);
                *parent_partial = Some(product);
                log_scale_factor
            }
            None => pruner.compute_log_likelihood(
                Branch::new(pruner.model().root_distribution(), scaled_lengths[node]),
                Branch::new(&partial, 0.0),
                Branch::new(missing_data, 0.0),
            ),
        });
    }
    Ok(log_likelihood)
}

/// The scaled length of each branch, which is at least that of the sampler's shortest branch.
fn compute_scaled_lengths(
    tree: &CellTree,
    preorder: &[u32],
    colony: &Colony,
    model: &BatchModel,
) -> Vec<f32> {
    let fade = model.parameters[Parameter::Fade];
    let origin_height = compute_origin_height(colony.cell_count(), colony.generation_count);
    let is_synchronous = colony.generation_count.is_some();
    let clock = EditClock::new(fade, model.parameters[Parameter::Stem], origin_height, is_synchronous);
    let duration = colony.generation_count.map_or(1.0, f64::from);
    let scale_age = |age: f64| (duration * compute_remaining_fraction(fade, age / duration)) as f32;
    let mut ages = vec![0.0; tree.node_count()];
    let mut lengths = vec![0.0; tree.node_count()];
    for node in preorder.iter().rev().map(|&node| node as usize) {
        let mut parent_scaled_age = clock.get_scaled_height(origin_height);
        let scaled_age = scale_age(ages[node]);
        let parent_age = ages[node] + tree.branch_lengths[node];
        if let Some(age) = ages.get_mut(tree.parents[node] as usize) {
            *age = parent_age;
            parent_scaled_age = scale_age(parent_age);
        }
        lengths[node] = (parent_scaled_age - scaled_age).max(clock.min_scaled_branch_length);
    }
    lengths
}
