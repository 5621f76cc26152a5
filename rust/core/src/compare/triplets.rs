//! The exact triplet distance in O(n log n) time, for trees of any degree.
//!
//! Give a pair of leaves and a third leaf the weight +1 if the third is the outgroup in the second tree, -1 if
//! the second tree leaves the three unresolved, and 0 otherwise. The number of triplets on which the trees agree
//! is the number that the second tree leaves unresolved, plus the sum of the weights over the triplets that the
//! first tree resolves, with the third leaf as its outgroup.
//!
//! The first tree is decomposed into [`HeavyPaths`], and each triplet is counted on the path that contains its
//! MRCA. The levels of a path are bisected recursively while the second tree is contracted to the leaves of
//! each half, following Brodal and Mampentzidis. The recursion depth is O(log n).
//!
//! In a contracted tree, *explicit* leaves are stored as nodes, and *implicit* leaves only as counts.

use std::ops::Range;

use super::heavy_paths::{HeavyPaths, find_middle_boundary, list_clades};
use super::pair::TreePair;

/// The initial capacity for all contracted trees, as a multiple of the second tree's node count.
const NODE_CAPACITY_FACTOR: usize = 4;
const INITIAL_STACK_CAPACITY: usize = 16;

impl TreePair {
    /// Counts the sets of three leaves whose topologies differ. Unresolved differs from resolved.
    pub fn compute_triplet_distance(&self) -> u128 {
        if self.leaf_count() < 3 {
            return 0;
        }
        let paths = HeavyPaths::from_encoding(&self.encodings[0]);
        let second_clades = list_clades(&self.encodings[1]);
        let mut nodes = Vec::with_capacity(NODE_CAPACITY_FACTOR * second_clades.len());
        nodes.extend(second_clades.iter().map(|clade| ContractedNode {
            leaf_rank: paths.leaf_ranks[self.first_positions[clade.start as usize] as usize],
            ..ContractedNode::default()
        }));
        for clade in &second_clades[..second_clades.len() - 1] {
            nodes[clade.parent as usize].child_count += 1;
        }
        let mut counter = TripletCounter {
            paths: &paths,
            nodes,
            stack: Vec::with_capacity(INITIAL_STACK_CAPACITY),
            total_weight: 0,
        };
        let unresolved_count = counter.count_unresolved_triplets();
        counter.process_clade(0..second_clades.len(), 0..self.leaf_count() as u32);
        (self.triplet_count() as i128 - unresolved_count - counter.total_weight) as u128
    }

    /// The number of sets of three shared leaves.
    pub(super) fn triplet_count(&self) -> u128 {
        let leaf_count = self.leaf_count() as u128;
        leaf_count * leaf_count.saturating_sub(1) * leaf_count.saturating_sub(2) / 6
    }
}

/// A node of a contraction of the second tree.
#[derive(Clone, Copy, Default)]
struct ContractedNode {
    child_count: u32,
    /// The rank in the first tree, if the node is a leaf.
    leaf_rank: u32,
    /// The number of implicit leaves that are attached to the branch above the node.
    branch_implicit_count: u32,
    /// The implicit leaves of the children that were removed.
    removed_children: ImplicitMoments,
}

/// The sum and the sum of squares of the implicit leaf counts of some children of a node.
#[derive(Clone, Copy, Default)]
struct ImplicitMoments {
    sum: i64,
    sum_of_squares: i64,
}

impl ImplicitMoments {
    fn add_child(&mut self, implicit_count: i64) {
        self.sum += implicit_count;
        self.sum_of_squares += implicit_count * implicit_count;
    }

    /// Sums the weights of the implicit pairs in the other children, with each explicit leaf of `child` as third.
    fn compute_weight(self, child: &LeafCounts) -> i128 {
        let other_count = self.sum - child.implicit;
        let weight_per_leaf =
            self.sum_of_squares - child.implicit * child.implicit - other_count * (other_count + 1) / 2;
        i128::from(weight_per_leaf) * i128::from(child.explicit)
    }
}

/// The leaves under a node and on the branch above it.
#[derive(Clone, Copy, Default)]
struct LeafCounts {
    explicit: i64,
    implicit: i64,
}

/// What a contraction does with the explicit leaves that it removes.
#[derive(Clone, Copy, PartialEq)]
enum RemovalMode {
    Discard,
    /// Adds them to the implicit leaves.
    AddImplicit,
    /// Makes them the only implicit leaves.
    ReplaceImplicit,
}

/// A range of [`TripletCounter::nodes`] that holds one contracted tree, in postorder.
type ContractedTree = Range<usize>;

struct TripletCounter<'a> {
    paths: &'a HeavyPaths,
    /// A stack of contracted trees, one per level of recursion.
    nodes: Vec<ContractedNode>,
    /// The subtrees that have no parent yet, during a postorder traversal.
    stack: Vec<LeafCounts>,
    total_weight: i128,
}

impl TripletCounter<'_> {
    /// Adds the weights of all triplets within the clade `ranks`.
    fn process_clade(&mut self, tree: ContractedTree, ranks: Range<u32>) {
        if ranks.len() >= 3 {
            let level_ranks = ranks.start + 1..ranks.end;
            let (contracted, _) = self.contract_tree(tree, &level_ranks, RemovalMode::ReplaceImplicit);
            self.process_levels(contracted, level_ranks);
        }
    }

    /// `ranks` are consecutive levels of one heavy path, and the implicit leaves are all leaves below them.
    fn process_levels(&mut self, tree: ContractedTree, ranks: Range<u32>) {
        let Some(boundary) = find_middle_boundary(&self.paths.level_ends, &ranks) else {
            self.total_weight += self.sum_over_nodes(tree.clone(), |children, moments| {
                children.iter().map(|child| moments.compute_weight(child)).sum()
            });
            return self.process_siblings(tree, ranks);
        };
        for (half, mode) in
            [(ranks.start..boundary, RemovalMode::Discard), (boundary..ranks.end, RemovalMode::AddImplicit)]
        {
            let (contracted, spliced_weight) = self.contract_tree(tree.clone(), &half, mode);
            self.total_weight += spliced_weight;
            self.process_levels(contracted, half);
            self.nodes.truncate(tree.end);
        }
    }

    /// `ranks` are light clades of one level, and the implicit leaves are all other leaves under their parent.
    fn process_siblings(&mut self, tree: ContractedTree, ranks: Range<u32>) {
        if ranks.len() < 2 {
            return;
        }
        let Some(boundary) = find_middle_boundary(&self.paths.clade_ends, &ranks) else {
            self.add_explicit_pair_weights(tree.clone());
            return self.process_clade(tree, ranks);
        };
        for half in [ranks.start..boundary, boundary..ranks.end] {
            let (contracted, _) = self.contract_tree(tree.clone(), &half, RemovalMode::AddImplicit);
            self.process_siblings(contracted, half);
            self.nodes.truncate(tree.end);
        }
    }

    /// Adds the weight of each pair of explicit leaves, with each implicit leaf as the third.
    fn add_explicit_pair_weights(&mut self, tree: ContractedTree) {
        let correction = self.sum_over_nodes(tree, |children, moments| {
            let explicit_count: i64 = children.iter().map(|child| child.explicit).sum();
            let count_crossing_pairs =
                |child: &LeafCounts| i128::from(child.explicit * (explicit_count - child.explicit));
            children
                .iter()
                .map(|child| count_crossing_pairs(child) * i128::from(child.implicit - moments.sum))
                .sum()
        });
        let LeafCounts { explicit, implicit } = self.stack[0];
        self.total_weight += correction + i128::from(explicit * (explicit - 1) / 2) * i128::from(implicit);
    }

    /// Counts the unresolved triplets of the second tree, which must be the only tree in `nodes`.
    fn count_unresolved_triplets(&mut self) -> i128 {
        self.sum_over_nodes(0..self.nodes.len(), |children, _| {
            let mut leaf_count = 0;
            let mut pair_count = 0;
            let mut triplet_count = 0;
            for child in children {
                triplet_count += i128::from(pair_count) * i128::from(child.explicit);
                pair_count += leaf_count * child.explicit;
                leaf_count += child.explicit;
            }
            triplet_count
        })
    }

    /// Sums `compute_term(children, moments)` over the internal nodes, and leaves the root's counts on the stack.
    fn sum_over_nodes(
        &mut self,
        tree: ContractedTree,
        compute_term: impl Fn(&[LeafCounts], ImplicitMoments) -> i128,
    ) -> i128 {
        let mut sum = 0;
        self.stack.clear();
        for node in &self.nodes[tree] {
            let mut explicit = i64::from(node.child_count == 0);
            let mut moments = node.removed_children;
            if node.child_count > 0 {
                let first_child = self.stack.len() - node.child_count as usize;
                for child in &self.stack[first_child..] {
                    explicit += child.explicit;
                    moments.add_child(child.implicit);
                }
                sum += compute_term(&self.stack[first_child..], moments);
                self.stack.truncate(first_child);
            }
            self.stack
                .push(LeafCounts { explicit, implicit: moments.sum + i64::from(node.branch_implicit_count) });
        }
        sum
    }

    /// Appends the contraction of `tree` to the leaves with `retained_ranks`.
    ///
    /// Also returns the weight of the implicit pairs at the unary nodes that were spliced out, with each
    /// retained leaf below such a node as the third.
    fn contract_tree(
        &mut self,
        tree: ContractedTree,
        retained_ranks: &Range<u32>,
        mode: RemovalMode,
    ) -> (ContractedTree, i128) {
        let start = self.nodes.len();
        let mut spliced_weight = 0;
        self.stack.clear();
        for index in tree {
            let mut node = self.nodes[index];
            if mode == RemovalMode::ReplaceImplicit {
                node.branch_implicit_count = 0;
                node.removed_children = ImplicitMoments::default();
            }
            let branch_count = i64::from(node.branch_implicit_count);
            if node.child_count == 0 {
                let is_retained = retained_ranks.contains(&node.leaf_rank);
                self.nodes.extend(is_retained.then_some(node));
                let implicit = branch_count + i64::from(!is_retained && mode != RemovalMode::Discard);
                self.stack.push(LeafCounts { explicit: is_retained.into(), implicit });
                continue;
            }
            let first_child = self.stack.len() - node.child_count as usize;
            let mut retained = LeafCounts::default();
            node.child_count = 0;
            for child in self.stack.drain(first_child..) {
                if child.explicit == 0 {
                    node.removed_children.add_child(child.implicit);
                } else {
                    node.child_count += 1;
                    retained.explicit += child.explicit;
                    retained.implicit += child.implicit;
                }
            }
            if node.child_count > 1 {
                self.nodes.push(node);
            } else if node.child_count == 1
                && let Some(child) = self.nodes.last_mut()
            {
                spliced_weight +=
                    node.removed_children.compute_weight(&LeafCounts { implicit: 0, ..retained });
                child.branch_implicit_count += (node.removed_children.sum + branch_count) as u32;
            }
            retained.implicit += node.removed_children.sum + branch_count;
            self.stack.push(retained);
        }
        (start..self.nodes.len(), spliced_weight)
    }
}
