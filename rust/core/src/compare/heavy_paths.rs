//! The heavy-path decomposition of a tree, for the triplet distance.

use std::ops::Range;

use super::leaf_depths::{INITIAL_STACK_CAPACITY, LeafDepthEncoding};
use crate::tree::NONE;

/// A clade, as the leaf positions `start..end`.
#[derive(Debug, Clone, Copy)]
pub struct CladeInterval {
    pub start: u32,
    pub end: u32,
    /// The index of the next larger clade in the output of [`list_clades`]; [`NONE`] for the root.
    pub parent: u32,
}

impl CladeInterval {
    pub fn leaf_count(&self) -> u32 {
        self.end - self.start
    }
}

/// Lists the distinct clades in postorder, including the single leaves and the root.
pub fn list_clades(encoding: &LeafDepthEncoding) -> Vec<CladeInterval> {
    let mut clades: Vec<CladeInterval> = Vec::with_capacity(2 * encoding.leaf_count());
    // The clades that have no parent yet, each with the depth of its MRCA with the next leaf.
    let mut stack: Vec<(usize, u32)> = Vec::with_capacity(encoding.leaf_count().min(INITIAL_STACK_CAPACITY));
    for (position, leaf) in (0..).zip(&encoding.leaves) {
        clades.push(CladeInterval { start: position, end: position + 1, parent: NONE });
        while let Some(&(_, parent_depth)) = stack.last().filter(|(_, depth)| *depth > leaf.mrca_depth) {
            let parent = clades.len() as u32;
            let mut first_child = clades.len() - 1;
            clades[first_child].parent = parent;
            while let Some((child, _)) = stack.pop_if(|(_, depth)| *depth == parent_depth) {
                clades[child].parent = parent;
                first_child = child;
            }
            clades.push(CladeInterval { start: clades[first_child].start, end: position + 1, parent: NONE });
        }
        stack.push((clades.len() - 1, leaf.mrca_depth));
    }
    clades
}

/// A tree whose leaves are *ranked* so that the largest (heavy) child of each node comes first.
///
/// Every rank except 0 is then the start of exactly one light clade. The light children of one node form a
/// *level*, which ends where the node's clade ends.
pub struct HeavyPaths {
    /// The rank of each leaf position.
    pub leaf_ranks: Vec<u32>,
    /// For each rank, the end of the light clade that starts there.
    pub clade_ends: Vec<u32>,
    /// For each rank, the end of the level of that light clade.
    pub level_ends: Vec<u32>,
}

/// The assignment of ranks to the children of one node.
#[derive(Clone, Default)]
struct RankAssignment {
    heavy_child: usize,
    heavy_leaf_count: u32,
    /// The first rank of the node's clade.
    start: u32,
    /// The offset from `start` of the next light child.
    next_light_offset: u32,
}

impl HeavyPaths {
    pub fn from_encoding(encoding: &LeafDepthEncoding) -> Self {
        let clades = list_clades(encoding);
        let non_root_clades = &clades[..clades.len() - 1];
        let mut assignments = vec![RankAssignment::default(); clades.len()];
        for (index, clade) in non_root_clades.iter().enumerate() {
            let parent = &mut assignments[clade.parent as usize];
            let leaf_count = clade.leaf_count();
            if leaf_count > parent.heavy_leaf_count {
                *parent = RankAssignment {
                    heavy_child: index,
                    heavy_leaf_count: leaf_count,
                    start: 0,
                    next_light_offset: leaf_count,
                };
            }
        }
        let mut leaf_ranks = vec![0; encoding.leaf_count()];
        let mut clade_ends = vec![0; encoding.leaf_count()];
        let mut level_ends = vec![0; encoding.leaf_count()];
        for (index, clade) in non_root_clades.iter().enumerate().rev() {
            let parent = &mut assignments[clade.parent as usize];
            let mut start = parent.start;
            if parent.heavy_child != index {
                start += parent.next_light_offset;
                parent.next_light_offset += clade.leaf_count();
                clade_ends[start as usize] = start + clade.leaf_count();
                level_ends[start as usize] = parent.start + clades[clade.parent as usize].leaf_count();
            }
            assignments[index].start = start;
            if clade.leaf_count() == 1 {
                leaf_ranks[clade.start as usize] = start;
            }
        }
        Self { leaf_ranks, clade_ends, level_ends }
    }
}

/// Finds the segment boundary nearest to the midpoint of `ranks`, or `None` if they are a single segment.
/// `segment_ends[start]` is the end of the segment that begins at `start`.
pub fn find_middle_boundary(segment_ends: &[u32], ranks: &Range<u32>) -> Option<u32> {
    let midpoint = ranks.start.midpoint(ranks.end);
    let mut boundary = Some(segment_ends[ranks.start as usize]).filter(|&end| end < ranks.end)?;
    while let next_boundary = segment_ends[boundary as usize]
        && next_boundary < ranks.end
        && next_boundary.abs_diff(midpoint) < boundary.abs_diff(midpoint)
    {
        boundary = next_boundary;
    }
    Some(boundary)
}
