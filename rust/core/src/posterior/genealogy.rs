//! A timed tree with the latent variables of its nodes, and the copying of a connected part of it.

use serde::{Deserialize, Serialize};

use crate::site_model::CellStatus;
use crate::tree::{BinaryTree, NONE};
use crate::tree_prior::TimePoint;

/// What a chain knows of one node, apart from its position and height.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct NodeVariables {
    /// The cell of the colony, or [`NONE`] for an ancestor. A leaf that is an ancestor is a collapsed clade.
    pub cell: u32,
    /// The node of the constraint that this one resolves. Without a constraint, it is 0 for every node.
    pub polytomy: u32,
    /// The edit rate on the branch above the node, relative to the colony.
    pub rate_multiplier: f32,
    pub growth_class: u8,
    pub status: CellStatus,
    /// The probabilities of a doublet and of an outlier, from the latest update of `status`.
    pub status_probabilities: [f32; 2],
}

/// A tree, and the variables of each node. A leaf that is not yet in the tree has its own detached parent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Genealogy {
    pub tree: BinaryTree,
    pub nodes: Vec<NodeVariables>,
}

/// A connected part of a [`Genealogy`], with its own node indices.
pub(super) struct Region {
    pub genealogy: Genealogy,
    pub placement: RegionPlacement,
}

/// The location of a [`Region`] in its source.
pub(super) struct RegionPlacement {
    /// The index in the source of each node.
    pub source_nodes: Vec<u32>,
    /// The node of the source that was the region's root when it was copied.
    pub source_root: u32,
}

impl From<BinaryTree> for Genealogy {
    /// Leaf `i` is cell `i`.
    fn from(tree: BinaryTree) -> Self {
        Self::new(0..tree.cell_count() as u32, tree)
    }
}

impl Genealogy {
    /// The leaves of `tree` are the `cells`.
    pub fn new(cells: impl Iterator<Item = u32>, tree: BinaryTree) -> Self {
        let create_node = |cell| NodeVariables {
            cell,
            polytomy: 0,
            rate_multiplier: 1.0,
            growth_class: 0,
            status: CellStatus::Ordinary,
            status_probabilities: [0.0; 2],
        };
        let nodes = cells.chain(std::iter::repeat(NONE)).take(tree.node_count()).map(create_node).collect();
        Self { tree, nodes }
    }

    #[inline(always)]
    pub fn get_point(&self, node: u32) -> TimePoint {
        TimePoint { height: self.tree.heights[node as usize], class: self.nodes[node as usize].growth_class }
    }

    /// Attaches the pruned `node` to the branch above `sister`, with their parent at `point`.
    #[inline]
    pub fn graft_subtree(&mut self, node: u32, sister: u32, point: TimePoint) {
        self.tree.regraft_subtree(node, sister, point.height);
        self.nodes[self.tree.parents[node as usize] as usize].growth_class = point.class;
    }

    /// Copies the clade of `root` down to the nodes for which `is_collapsed` holds, and the `detached_leaves`,
    /// which become the first leaves of the copy.
    pub fn copy_region(
        &self,
        root: u32,
        is_collapsed: impl Fn(u32) -> bool,
        detached_leaves: &[u32],
    ) -> Region {
        let is_leaf = |node: u32| self.tree.is_leaf(node) || is_collapsed(node);
        let mut preorder = Vec::new();
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            preorder.push((node, is_leaf(node)));
            if !is_leaf(node) {
                stack.extend(self.tree.children[node as usize]);
            }
        }
        let mut source_nodes = detached_leaves.to_vec();
        source_nodes.extend(preorder.iter().rev().filter(|(_, is_leaf)| *is_leaf).map(|&(node, _)| node));
        let mut tree = BinaryTree::new(source_nodes.len());
        for (leaf, &source_leaf) in (0..).zip(detached_leaves) {
            tree.add_parent([leaf, leaf], 0);
            source_nodes.push(self.tree.parents[source_leaf as usize]);
        }
        let mut leaves = detached_leaves.len() as u32..;
        for &(node, is_leaf) in preorder.iter().rev() {
            let height = self.tree.heights[node as usize];
            tree.root = if is_leaf {
                leaves.next().unwrap_or(NONE)
            } else {
                source_nodes.push(node);
                let children = [(); 2].map(|()| stack.pop().unwrap_or(NONE));
                tree.add_parent(children, height)
            };
            tree.heights[tree.root as usize] = height;
            stack.push(tree.root);
        }
        let nodes = source_nodes.iter().map(|&node| self.nodes[node as usize]).collect();
        Region {
            genealogy: Self { tree, nodes },
            placement: RegionPlacement { source_nodes, source_root: root },
        }
    }

    /// Overwrites the nodes at `placement` with those of `region`, which must have no detached leaves.
    pub fn replace_region(&mut self, region: &Self, placement: &RegionPlacement) {
        let get_source_node = |node: u32| placement.source_nodes[node as usize];
        self.tree.replace_node(placement.source_root, get_source_node(region.tree.root));
        for (node, &source_node) in placement.source_nodes.iter().enumerate() {
            self.nodes[source_node as usize] = region.nodes[node];
            self.tree.heights[source_node as usize] = region.tree.heights[node];
            if !region.tree.is_leaf(node as u32) {
                let children = region.tree.children[node].map(get_source_node);
                self.tree.children[source_node as usize] = children;
                children.into_iter().for_each(|child| self.tree.parents[child as usize] = source_node);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::consensus::CladeLayout;
    use crate::random::create_generator;

    #[test]
    fn replace_region_after_graft_in_copy_matches_graft_in_source() {
        for seed in 0..200 {
            let rng = &mut create_generator(seed, 0);
            let cell_count = rng.random_range(2..20);
            let mut tree = BinaryTree::new(cell_count as usize + 1);
            tree.add_parent([cell_count; 2], 0);
            let mut roots = Vec::from_iter(0..cell_count);
            for height in 1..cell_count as u8 {
                let children = [(); 2].map(|()| roots.swap_remove(rng.random_range(0..roots.len())));
                roots.push(tree.add_parent(children, height));
            }
            let mut actual = Genealogy::from(tree);
            let mut expected = actual.clone();
            let preorder = actual.tree.compute_preorder();
            let root = preorder[rng.random_range(0..preorder.len())];
            let Region { genealogy: mut copy, placement } =
                actual.copy_region(root, |node| node != root && node.is_multiple_of(3), &[cell_count]);
            let copied_nodes = copy.tree.compute_preorder();
            let sister = copied_nodes[rng.random_range(0..copied_nodes.len())];
            let point = TimePoint { height: 99, class: 1 };
            copy.graft_subtree(0, sister, point);
            actual.replace_region(&copy, &placement);
            expected.graft_subtree(cell_count, placement.source_nodes[sister as usize], point);
            let [actual, expected] = [actual, expected].map(|genealogy| {
                let points: Vec<_> = (0..=2 * cell_count).map(|node| genealogy.get_point(node)).collect();
                (CladeLayout::new(&genealogy.tree).clade_hashes, points, genealogy.tree.parents)
            });
            assert_eq!(actual, expected, "seed {seed}");
        }
    }
}
