//! A topological constraint: the chains keep every clade of a given tree, and resolve only its polytomies.

use super::genealogy::Genealogy;
use super::initial_trees::estimate_clade_height;
use crate::consensus::{CladeFrequencies, refine_tree};
use crate::recording::Colony;
use crate::tree::{BinaryTree, CellTree, NONE, Tree, resolve_polytomies};
use crate::{Error, Result};

/// Resolves the polytomies of `topology` with the compatible clades of `guide`, as the start of a chain.
///
/// Each internal node is labeled with the node of `topology` that it resolves. A regraft reuses the parent of the
/// pruned subtree, and keeps the constraint if and only if that parent stays connected to the nodes of its label.
pub(super) fn build_constrained_genealogy(
    topology: &CellTree,
    guide: &BinaryTree,
    origin_height: u8,
) -> Genealogy {
    let guide_clades = CladeFrequencies::new(std::slice::from_ref(guide));
    let tree = BinaryTree::from_cell_tree(&resolve_polytomies(refine_tree(topology, &guide_clades)));
    let preorder = tree.compute_preorder();
    let mut genealogy = Genealogy::from(tree);
    let Genealogy { tree, nodes } = &mut genealogy;
    let internal_nodes =
        preorder.iter().map(|&node| node as usize).filter(|&node| node >= topology.cell_count);
    for node in internal_nodes.clone() {
        let is_given = node < topology.node_count();
        nodes[node].polytomy =
            if is_given { node as u32 } else { nodes[tree.parents[node] as usize].polytomy };
    }
    let mut sizes = vec![1; tree.node_count()];
    for node in internal_nodes.rev() {
        sizes[node] = tree.children[node].iter().map(|&child| sizes[child as usize]).sum();
        tree.heights[node] = estimate_clade_height(sizes[node], topology.cell_count, origin_height);
    }
    genealogy
}

/// Restricts `topology` to the cells of `colony`, and removes its unary nodes, lengths and supports.
pub(super) fn match_topology(topology: &Tree, colony: &Colony) -> Result<CellTree> {
    let leaves = topology.build_leaf_index()?;
    // For each node of `topology`, the roots so far of the result's subtrees below it.
    let mut subtrees = vec![Vec::new(); topology.node_count()];
    for (name, cell) in colony.cell_names.iter().zip(0..) {
        let Some(&leaf) = leaves.get(name) else {
            let absent_count = colony.cell_names.iter().filter(|name| !leaves.contains_key(name)).count();
            return Err(Error::InvalidInput(format!(
                "topology lacks {absent_count} of the colony's {} cells, such as {name:?}; \
                 add them to the tree, or remove them from the recording",
                colony.cell_count()
            )));
        };
        subtrees[leaf as usize].push(cell);
    }
    let mut tree = CellTree::new(colony.cell_count());
    for (node, &parent) in topology.parents().iter().enumerate().rev() {
        let subtree = match std::mem::take(&mut subtrees[node])[..] {
            [] => continue,
            [only_child] => only_child,
            ref children => tree.add_parent(children.iter().map(|&child| (child, f64::NAN))),
        };
        if parent != NONE {
            subtrees[parent as usize].push(subtree);
        }
    }
    Ok(tree)
}
