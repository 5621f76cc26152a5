//! A continuous trait under Brownian motion, measured with normal noise, from a root with a flat prior.

use rustc_hash::FxHashMap;

use super::summary::find_clade_ancestors;
use crate::tree::{NONE, Tree};

/// The variances of the model.
#[derive(Debug, Clone, Copy)]
pub struct BrownianModel {
    /// The variance per unit of branch length. A branch without a length has length 1.
    pub rate: f64,
    /// The variance of a measurement, which must be positive.
    pub noise: f64,
}

/// The posterior on one tree.
#[derive(Debug, Default)]
pub struct BrownianPosterior {
    /// The sum of the squared standardized contrasts.
    pub squared_contrast_sum: f64,
    /// The sum of the logs of the variances of the contrasts.
    pub log_variance_sum: f64,
    /// For each node of the point estimate, the mean at the most recent common ancestor of its cells.
    pub means: Vec<f64>,
    /// The corresponding variances, which are infinite if no cell is measured.
    pub variances: Vec<f64>,
}

/// Computes the posterior on `tree`. `values` has one entry per leaf of `point_estimate`, NaN if it is not
/// measured. If `tree` is `None`, it is `point_estimate`.
pub fn compute_brownian_posterior(
    point_estimate: &Tree,
    tree: Option<&Tree>,
    values: &[f64],
    model: BrownianModel,
) -> BrownianPosterior {
    let cell_leaves: Vec<u32> = match tree {
        Some(tree) => {
            let leaves: FxHashMap<_, _> =
                tree.leaves().map(|leaf| (&tree.names()[leaf], leaf as u32)).collect();
            point_estimate.leaf_names().map(|name| leaves.get(name).copied().unwrap_or(NONE)).collect()
        }
        None => point_estimate.leaves().map(|leaf| leaf as u32).collect(),
    };
    let nodes = tree.map(|tree| find_clade_ancestors(point_estimate, &cell_leaves, tree.parents()));
    let tree = tree.unwrap_or(point_estimate);
    let get_branch_variance = |node: usize| {
        model.rate * Some(tree.branch_lengths()[node]).filter(|length| !length.is_nan()).unwrap_or(1.0)
    };
    let mut posterior = BrownianPosterior::default();
    let mut means = vec![0.0; tree.node_count()];
    let mut variances = vec![f64::INFINITY; tree.node_count()];
    for (&leaf, &value) in
        cell_leaves.iter().zip(values).filter(|&(&leaf, value)| leaf != NONE && !value.is_nan())
    {
        means[leaf as usize] = value;
        variances[leaf as usize] = model.noise;
    }
    for (node, &parent) in tree.parents().iter().enumerate().skip(1).rev() {
        let parent = parent as usize;
        let variance = variances[node] + get_branch_variance(node);
        if variances[parent].is_infinite() {
            means[parent] = means[node];
            variances[parent] = variance;
        } else if variance.is_finite() {
            let contrast = means[node] - means[parent];
            let contrast_variance = variance + variances[parent];
            posterior.squared_contrast_sum += contrast * contrast / contrast_variance;
            posterior.log_variance_sum += libm::log(contrast_variance);
            means[parent] += contrast * variances[parent] / contrast_variance;
            variances[parent] *= variance / contrast_variance;
        }
    }
    for (node, &parent) in tree.parents().iter().enumerate().skip(1) {
        let branch_variance = get_branch_variance(node);
        let parent_weight = 1.0 / (1.0 + branch_variance / variances[node]);
        means[node] += parent_weight * (means[parent as usize] - means[node]);
        variances[node] = parent_weight * (branch_variance + parent_weight * variances[parent as usize]);
    }
    let select_nodes = |values: Vec<f64>| match &nodes {
        Some(nodes) => {
            nodes.iter().map(|&node| values.get(node as usize).copied().unwrap_or(f64::NAN)).collect()
        }
        None => values,
    };
    BrownianPosterior { means: select_nodes(means), variances: select_nodes(variances), ..posterior }
}
