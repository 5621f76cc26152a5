//! A representation of a tree's topology with one entry per leaf.

use std::ops::Range;

use crate::tree::Tree;

/// The initial capacity of a stack that grows with the depth of a tree.
pub const INITIAL_STACK_CAPACITY: usize = 64;

/// A topology, encoded as the depths of its leaves and of the MRCAs of adjacent leaves. The root has depth 1.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeafDepthEncoding {
    /// The leaves, from left to right.
    pub leaves: Vec<LeafDepths>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeafDepths {
    pub depth: u32,
    /// The depth of the MRCA of this leaf and the next one; 0 for the last leaf.
    pub mrca_depth: u32,
}

/// A clade whose last leaf has not been visited yet.
struct OpenClade<T> {
    depth: u32,
    start: u32,
    value: T,
}

impl LeafDepthEncoding {
    /// Encodes `tree`, and also returns the node of each leaf position.
    pub fn encode_tree(tree: &Tree) -> (Self, Vec<u32>) {
        let depths = tree.compute_depths();
        // Write every node and advance only at leaves, because a branch here would be unpredictable.
        let mut leaf_nodes = vec![0; tree.node_count()];
        let mut leaf_count = 0;
        for node in 0..tree.node_count() {
            leaf_nodes[leaf_count] = node as u32;
            leaf_count += usize::from(tree.is_leaf(node));
        }
        leaf_nodes.truncate(leaf_count);
        // In preorder, the node after a leaf is a child of the MRCA of that leaf and the next one.
        let encode_leaf = |&node: &u32| LeafDepths {
            depth: depths[node as usize] + 1,
            mrca_depth: depths.get(node as usize + 1).copied().unwrap_or(0),
        };
        (Self { leaves: leaf_nodes.iter().map(encode_leaf).collect() }, leaf_nodes)
    }

    pub fn leaf_count(&self) -> usize {
        self.leaves.len()
    }

    /// Removes the leaves at the positions for which `is_retained` is false. No depth changes.
    pub fn retain_leaves(&mut self, is_retained: impl Fn(usize) -> bool) {
        let mut retained_count = 0;
        for position in 0..self.leaf_count() {
            let leaf = self.leaves[position];
            if is_retained(position) {
                self.leaves[retained_count] = leaf;
                retained_count += 1;
            } else if let Some(previous) = self.leaves[..retained_count].last_mut() {
                previous.mrca_depth = previous.mrca_depth.min(leaf.mrca_depth);
            }
        }
        self.leaves.truncate(retained_count);
    }

    /// Visits each distinct nontrivial clade in postorder, and returns their number.
    ///
    /// `visit_clade` receives the clade's positions, and the values of its leaves reduced with `combine`.
    /// Unless `is_rooted`, a clade represents the split between it and the remaining leaves.
    pub fn fold_clades<T: Copy>(
        &self,
        is_rooted: bool,
        get_leaf_value: impl Fn(usize) -> T,
        combine: impl Fn(T, T) -> T,
        mut visit_clade: impl FnMut(Range<u32>, T),
    ) -> usize {
        let max_clade_size = (self.leaf_count() as u32).saturating_sub(if is_rooted { 1 } else { 2 });
        let duplicate_split = if is_rooted { None } else { self.find_duplicate_split() };
        let mut open_clades: Vec<OpenClade<T>> =
            Vec::with_capacity(self.leaf_count().min(INITIAL_STACK_CAPACITY));
        let mut clade_count = 0;
        for (position, leaf) in self.leaves.iter().enumerate() {
            let mut clade = position as u32..position as u32 + 1;
            let mut value = get_leaf_value(position);
            while let Some(completed) = open_clades.pop_if(|open| open.depth > leaf.mrca_depth) {
                clade.start = completed.start;
                value = combine(completed.value, value);
                if clade.end - clade.start <= max_clade_size && duplicate_split.as_ref() != Some(&clade) {
                    visit_clade(clade.clone(), value);
                    clade_count += 1;
                }
            }
            match open_clades.last_mut() {
                Some(open) if open.depth == leaf.mrca_depth => open.value = combine(open.value, value),
                _ => open_clades.push(OpenClade { depth: leaf.mrca_depth, start: clade.start, value }),
            }
        }
        clade_count
    }

    /// If the MRCA of all leaves has exactly two children, they define the same split. Returns the second.
    fn find_duplicate_split(&self) -> Option<Range<u32>> {
        let (_, leaves) = self.leaves.split_last()?;
        let root_depth = leaves.iter().map(|leaf| leaf.mrca_depth).min()?;
        let mut boundaries = (1..).zip(leaves).filter(|(_, leaf)| leaf.mrca_depth == root_depth);
        let (start, _) = boundaries.next()?;
        boundaries.next().is_none().then_some(start..self.leaf_count() as u32)
    }
}
