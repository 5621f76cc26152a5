//! Keeps probable doublets from distorting a summary tree.
//!
//! In the posterior, a doublet alternates between the positions of its two cells, which lowers the support of
//! every clade in between. So it is pruned from the draws before they are summarized. It is then attached to the
//! deepest ancestor whose edits it all has, which estimates the common ancestor of its two cells.

use crate::Result;
use crate::consensus::{AnnotatedTree, CladeFrequencies};
use crate::recording::{Colony, MISSING, Readout, UNEDITED};
use crate::site_model::group_indistinguishable_cells;
use crate::tree::{BinaryTree, CellTree, ChildLists, NONE};

/// A cell is treated as a doublet above this probability. A less certain one has few calls from a second cell,
/// and so a single position. Moving it if it is a singlet would break every clade on its path.
const MIN_DOUBLET_PROBABILITY: f32 = 0.95;
/// With fewer other cells than this, there is no clade to distort.
pub(super) const MIN_SINGLET_COUNT: usize = 4;

/// Replaces each cell's `probabilities` by the mean over identical cells, which differ only by Monte Carlo error.
pub(super) fn average_identical_cells(colony: &Colony, probabilities: &mut [[f32; 2]]) {
    let groups = group_indistinguishable_cells(colony);
    let sizes = groups.compute_sizes();
    let mut sums = vec![[0.0f64; 2]; sizes.len()];
    for (&group, values) in groups.group_indices().iter().zip(&*probabilities) {
        sums[group as usize].iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value));
    }
    for (&group, values) in groups.group_indices().iter().zip(probabilities) {
        *values = sums[group as usize].map(|sum| (sum / f64::from(sizes[group as usize])).min(1.0) as f32);
    }
}

/// Applies `summarize` to the colony and the sampled `trees` without the probable doublets,
/// and attaches those to its result. The first of a cell's `probabilities` is that of a doublet.
pub(super) fn summarize_without_doublets(
    colony: &Colony,
    trees: &[BinaryTree],
    probabilities: &[[f32; 2]],
    summarize: impl FnOnce(&Colony, &CladeFrequencies) -> Result<AnnotatedTree>,
) -> Result<AnnotatedTree> {
    let is_singlet: Vec<bool> =
        probabilities.iter().map(|&[probability, _]| probability <= MIN_DOUBLET_PROBABILITY).collect();
    let (singlets, doublets): (Vec<usize>, Vec<usize>) =
        (0..is_singlet.len()).partition(|&cell| is_singlet[cell]);
    if doublets.is_empty() || singlets.len() < MIN_SINGLET_COUNT {
        return summarize(colony, &CladeFrequencies::new(trees));
    }
    let singlet_colony = colony.select_cells(&singlets);
    let singlet_trees: Vec<_> = trees.iter().map(|tree| prune_doublets(tree, &is_singlet)).collect();
    let summary = summarize(&singlet_colony, &CladeFrequencies::new(&singlet_trees))?;
    let nodes = find_attachment_nodes(&summary.tree, &singlet_colony, &colony.select_cells(&doublets));
    Ok(AnnotatedTree { tree: attach_doublets(&summary.tree, &singlets, &doublets, &nodes), ..summary })
}

/// Renumbers the leaves of the ultrametric `tree` as `singlets`, and adds each of the `doublets` as a child of
/// the corresponding one of `nodes`. The internal nodes keep their order.
fn attach_doublets(tree: &CellTree, singlets: &[usize], doublets: &[usize], nodes: &[u32]) -> CellTree {
    let mut result = CellTree::new(singlets.len() + doublets.len());
    for _ in tree.cell_count..tree.node_count() {
        result.add_parent([]);
    }
    let renumber_parent = |parent: u32| parent.saturating_add(doublets.len() as u32);
    for node in 0..tree.node_count() {
        let new_node = singlets.get(node).copied().unwrap_or(node + doublets.len());
        result.parents[new_node] = renumber_parent(tree.parents[node]);
        result.branch_lengths[new_node] = tree.branch_lengths[node];
        result.supports[new_node] = tree.supports[node];
    }
    let children = ChildLists::from_parents(&tree.parents);
    let get_first_child = |&node: &u32| children.get(node as usize).first().copied();
    for (&cell, node) in doublets.iter().zip(nodes) {
        let path_to_leaf = std::iter::successors(get_first_child(node), get_first_child);
        result.parents[cell] = renumber_parent(*node);
        result.branch_lengths[cell] = path_to_leaf.map(|node| tree.branch_lengths[node as usize]).sum();
    }
    result
}

/// The tree of the cells for which `is_singlet` holds, which keep their order.
pub(super) fn prune_doublets(tree: &BinaryTree, is_singlet: &[bool]) -> BinaryTree {
    let singlets = (0..is_singlet.len()).filter(|&cell| is_singlet[cell]);
    let mut pruned = BinaryTree::new(singlets.clone().count());
    let mut new_nodes = vec![NONE; tree.node_count()];
    singlets.zip(0..).for_each(|(cell, new_node)| new_nodes[cell] = new_node);
    for node in tree.compute_preorder().into_iter().rev().filter(|&node| !tree.is_leaf(node)) {
        new_nodes[node as usize] = match tree.children[node as usize].map(|child| new_nodes[child as usize]) {
            [NONE, child] | [child, NONE] => child,
            children => pruned.add_parent(children, tree.heights[node as usize]),
        };
    }
    pruned
}

/// For each of the `doublets`, the internal node of `tree` to attach it to. The leaves of `tree` are the `singlets`.
fn find_attachment_nodes(tree: &CellTree, singlets: &Colony, doublets: &Colony) -> Vec<u32> {
    let root = tree.find_root();
    let (
        Readout::Characters { states: singlet_states, .. },
        Readout::Characters { states: doublet_states, .. },
    ) = (&singlets.readout, &doublets.readout)
    else {
        return vec![root; doublets.cell_count()];
    };
    let site_count = singlets.site_count();
    let children = ChildLists::from_parents(&tree.parents);
    // For each node and site, the edit that all observed cells below share, or else unedited.
    let mut node_states = singlet_states.clone();
    node_states.resize(tree.node_count() * site_count, MISSING);
    for node in children.compute_preorder(root).into_iter().rev().filter(|&node| node != root) {
        let parent = tree.parents[node as usize] as usize;
        for site in 0..site_count {
            let state = node_states[node as usize * site_count + site];
            let shared = &mut node_states[parent * site_count + site];
            if state != MISSING && state != *shared {
                *shared = if *shared == MISSING { state } else { UNEDITED };
            }
        }
    }
    // The number of a node's edits that a doublet has, or `None` if it lacks one.
    let count_shared_edits = |node: u32, states: &[i32]| {
        let pairs = node_states[node as usize * site_count..].iter().zip(states);
        let mut comparable = pairs.filter(|&(&edit, &state)| edit > UNEDITED && state != MISSING);
        comparable.try_fold(0, |count, (edit, state)| (edit == state).then_some(count + 1))
    };
    let find_attachment_node = |states: &[i32]| {
        let mut best = (count_shared_edits(root, states).unwrap_or(0), root);
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            for &child in
                children.get(node as usize).iter().filter(|&&child| child as usize >= tree.cell_count)
            {
                if let Some(count) = count_shared_edits(child, states) {
                    best = if count > best.0 { (count, child) } else { best };
                    stack.push(child);
                }
            }
        }
        best.1
    };
    doublet_states.chunks(site_count).map(find_attachment_node).collect()
}
