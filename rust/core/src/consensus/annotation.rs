//! Supports and node times of a timed summary tree.

use super::clades::CladeFrequencies;
use super::node_ages::estimate_node_ages;
use super::transfer::compute_transfer_supports;
use crate::tree::{CellTree, NONE, compute_clade_hashes, round_for_output};
use crate::{ColonyProgress, Result};

/// The statistics of an internal node that a [`CellTree`] has no field for.
#[derive(Debug, Clone, Copy)]
pub struct NodeAnnotation {
    /// 1 minus the expected transfer distance of the clade over its upper bound. NaN for the root.
    pub transfer_support: f64,
    /// The lower and upper bound of the 95% credible interval of the node's time, from 0 to 1.
    pub time_interval: [f64; 2],
}

/// A tree with supports, and with branch lengths as fractions of the experiment.
#[derive(Debug, Clone)]
pub struct AnnotatedTree {
    /// The tree.
    pub tree: CellTree,
    /// Entry `i` describes node `tree.cell_count + i`.
    pub annotations: Vec<NodeAnnotation>,
}

/// Sets the supports of `tree` from `support_sample`, and its times from `time_sample`, whose founder is at
/// `origin_height`.
pub fn annotate_tree(
    mut tree: CellTree,
    support_sample: &CladeFrequencies,
    time_sample: &CladeFrequencies,
    origin_height: u8,
    progress: &ColonyProgress,
) -> Result<AnnotatedTree> {
    let clade_hashes = compute_clade_hashes(&tree);
    let transfer_supports = compute_transfer_supports(&tree, support_sample, progress)?;
    let ages = estimate_node_ages(&tree, time_sample, progress)?;
    let convert_to_time = |age: f64| round_for_output((1.0 - age / f64::from(origin_height)).max(0.0));
    for (node, age) in ages.iter().enumerate() {
        let parent = tree.parents[node];
        let parent_time = ages.get(parent as usize).map_or(0.0, |age| convert_to_time(age.estimate));
        tree.branch_lengths[node] = round_for_output(convert_to_time(age.estimate) - parent_time);
        tree.supports[node] = if node < tree.cell_count || parent == NONE {
            f64::NAN
        } else {
            round_for_output(support_sample.get_probability(clade_hashes[node]))
        };
    }
    let annotate_node = |node: usize| NodeAnnotation {
        transfer_support: round_for_output(transfer_supports[node]),
        time_interval: [ages[node].upper, ages[node].lower].map(convert_to_time),
    };
    let annotations = (tree.cell_count..tree.node_count()).map(annotate_node).collect();
    Ok(AnnotatedTree { tree, annotations })
}
