//! Removal of the clades that increase the expected loss of a summary tree.

use super::clades::CladeFrequencies;
use super::loss::{compute_clade_gain, compute_triplet_weight};
use super::transfer::compute_transfer_supports;
use super::traversal::PostorderTraversal;
use super::triplets::{MAX_MASK_CELLS, TripletProbabilities, iter_mask_cells};
use crate::tree::{CellTree, NONE, compute_clade_hashes};
use crate::{ColonyProgress, Result};

/// A clade of at least this probability cannot increase the expected Robinson-Foulds loss.
const BREAK_EVEN_PROBABILITY: f64 = 0.5;
/// A clade of at least this transfer support is kept whatever its probability.
const MIN_RETAINED_TRANSFER_SUPPORT: f64 = 0.9;

/// The evidence for the clades of a summary tree.
#[derive(Clone, Copy)]
pub struct CladeEvidence<'a> {
    /// The sample.
    pub clades: &'a CladeFrequencies<'a>,
    /// For each node, the loss of one more copy of the edits on its branch. NaN counts as 0.
    pub edit_losses: &'a [f64],
}

/// Collapses, in ascending order of probability, each clade whose expected Robinson-Foulds loss exceeds the
/// gain from the triplets that it resolves and from the edits that its children share.
pub fn collapse_weak_clades(
    tree: &CellTree,
    evidence: CladeEvidence,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    let CladeEvidence { clades, edit_losses } = evidence;
    let traversal = PostorderTraversal::new(tree);
    let clade_hashes = compute_clade_hashes(tree);
    let transfer_supports = compute_transfer_supports(tree, clades, progress)?;
    let sizes = traversal.sum_over_clades(tree, |_| 1.0);
    let triplet_weight = compute_triplet_weight(tree.cell_count);
    let triplets = (tree.cell_count <= MAX_MASK_CELLS).then(|| TripletProbabilities::new(clades));
    // The masks are complete only if the tree is small enough to have `triplets`.
    let masks = traversal.sum_over_clades(tree, |cell| 1u64.unbounded_shl(cell));
    let get_probability = |node: usize| clades.get_probability(clade_hashes[node]);
    let is_weak = |&node: &usize| {
        get_probability(node) < BREAK_EVEN_PROBABILITY
            && transfer_supports[node] < MIN_RETAINED_TRANSFER_SUPPORT
    };
    let mut weak_nodes: Vec<usize> = (tree.cell_count..tree.node_count()).filter(is_weak).collect();
    weak_nodes.sort_by(|&first, &second| get_probability(first).total_cmp(&get_probability(second)));

    let mut edit_losses: Vec<f64> = edit_losses.iter().map(|loss| loss.max(0.0)).collect();
    let mut is_collapsed = vec![false; tree.node_count()];
    for node in weak_nodes {
        progress.check_cancelled()?;
        let parent = find_retained_ancestor(tree, node, &is_collapsed) as usize;
        let children = collect_retained_children(&traversal, node, &is_collapsed);
        // The expected number of true triplets with a pair in `descendant` and an outgroup in `parent` but
        // not in `node`.
        let estimate_true_triplets = |&descendant: &usize| match &triplets {
            Some(triplets) => {
                let pair_counts = triplets.count_pairs_by_outgroup(masks[descendant]);
                iter_mask_cells(masks[parent] ^ masks[node]).map(|cell| f64::from(pair_counts[cell])).sum()
            }
            None => {
                // All of the triplets are true if the clade is, and otherwise a third of them.
                let true_fraction = (1.0 + 2.0 * get_probability(node)) / 3.0;
                true_fraction * sizes[descendant] * (sizes[descendant] - 1.0) / 2.0
                    * (sizes[parent] - sizes[node])
            }
        };
        // Pairs within a retained child remain resolved without `node`.
        let resolved_triplet_count =
            estimate_true_triplets(&node) - children.iter().map(estimate_true_triplets).sum::<f64>();
        // Without `node`, each child needs its own copy of the edits.
        let edit_loss = edit_losses[node];
        let gain = compute_clade_gain(get_probability(node))
            + triplet_weight * resolved_triplet_count
            + edit_loss * (children.len() - 1) as f64;
        if gain < 0.0 {
            is_collapsed[node] = true;
            children.into_iter().for_each(|child| edit_losses[child] += edit_loss);
        }
    }
    Ok(remove_collapsed_nodes(tree, &is_collapsed))
}

/// Collects the nearest proper descendants of `node` that are not collapsed.
fn collect_retained_children(
    traversal: &PostorderTraversal,
    node: usize,
    is_collapsed: &[bool],
) -> Vec<usize> {
    let mut children = Vec::new();
    let mut stack = traversal.children.get(node).to_vec();
    while let Some(child) = stack.pop().map(|child| child as usize) {
        if is_collapsed[child] {
            stack.extend(traversal.children.get(child));
        } else {
            children.push(child);
        }
    }
    children
}

/// Finds the nearest proper ancestor of `node` that is not collapsed; [`NONE`] for the root.
fn find_retained_ancestor(tree: &CellTree, node: usize, is_collapsed: &[bool]) -> u32 {
    let mut ancestor = tree.parents[node];
    while ancestor != NONE && is_collapsed[ancestor as usize] {
        ancestor = tree.parents[ancestor as usize];
    }
    ancestor
}

fn remove_collapsed_nodes(tree: &CellTree, is_collapsed: &[bool]) -> CellTree {
    let mut collapsed_tree = CellTree::new(tree.cell_count);
    let mut new_indices: Vec<u32> = (0..tree.cell_count as u32).collect();
    for &is_collapsed in &is_collapsed[tree.cell_count..] {
        new_indices.push(if is_collapsed { NONE } else { collapsed_tree.add_parent([]) });
    }
    for node in (0..tree.node_count()).filter(|&node| !is_collapsed[node]) {
        let parent = new_indices.get(find_retained_ancestor(tree, node, is_collapsed) as usize);
        collapsed_tree.parents[new_indices[node] as usize] = parent.copied().unwrap_or(NONE);
    }
    collapsed_tree
}
