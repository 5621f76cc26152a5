//! The Robinson-Foulds distance in linear time, by Day's algorithm.
//!
//! With the leaves numbered by their positions in the first tree, each of its clades is an interval. A clade
//! of the second tree is therefore looked up by its minimum and maximum leaf.

use std::ops::Range;

use super::pair::TreePair;
use crate::tree::NONE;

/// The symmetric difference between the clades, or the splits, of two trees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RobinsonFouldsDistance {
    /// The number of clades that are in exactly one tree.
    pub unshared_count: usize,
    /// The number of clades of the first tree plus that of the second.
    pub total_count: usize,
}

impl RobinsonFouldsDistance {
    /// The distance as a fraction of its maximum, or 0 if neither tree has a nontrivial clade.
    pub fn normalized(self) -> f64 {
        self.unshared_count as f64 / self.total_count.max(1) as f64
    }
}

/// Day's cluster table. The largest clade that starts at a position is stored under its start. Every other
/// clade is stored under its end, which is unique among them.
struct ClusterTable {
    end_by_start: Vec<u32>,
    start_by_end: Vec<u32>,
}

impl ClusterTable {
    fn new(leaf_count: usize) -> Self {
        Self { end_by_start: vec![0; leaf_count + 1], start_by_end: vec![NONE; leaf_count + 1] }
    }

    /// Clades must be inserted in postorder.
    fn insert_clade(&mut self, clade: Range<u32>) {
        let nested_end = std::mem::replace(&mut self.end_by_start[clade.start as usize], clade.end);
        self.start_by_end[nested_end as usize] = clade.start;
    }

    /// Whether a set of `leaf_count` leaves with this bounding interval is a clade.
    fn contains_clade(&self, BoundingInterval { start, end }: BoundingInterval, leaf_count: usize) -> bool {
        (end - start) as usize == leaf_count
            && (self.end_by_start[start as usize] == end || self.start_by_end[end as usize] == start)
    }
}

/// The smallest interval of positions in the first tree that contains a set of leaves.
#[derive(Clone, Copy)]
struct BoundingInterval {
    start: u32,
    end: u32,
}

impl BoundingInterval {
    const EMPTY: Self = Self { start: NONE, end: 0 };

    fn from_position(position: u32) -> Self {
        Self { start: position, end: position + 1 }
    }

    fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// The bounding intervals of the leaves on each side of a boundary between positions of the second tree.
#[derive(Clone, Copy)]
struct BoundaryIntervals {
    prefix: BoundingInterval,
    suffix: BoundingInterval,
}

impl TreePair {
    /// Compares the clades of the trees if `is_rooted`, and otherwise their splits.
    pub fn compute_robinson_foulds(&self, is_rooted: bool) -> RobinsonFouldsDistance {
        let [first, second] = &self.encodings;
        let mut table = ClusterTable::new(self.leaf_count());
        let first_count =
            first.fold_clades(is_rooted, |_| (), |(), ()| (), |clade, ()| table.insert_clade(clade));
        let boundaries = (!is_rooted).then(|| self.compute_boundary_intervals());
        let mut shared_count = 0;
        let count_if_shared = |clade: Range<u32>, interval| {
            let is_complement_shared = |boundaries: &Vec<BoundaryIntervals>| {
                let complement =
                    boundaries[clade.start as usize].prefix.union(boundaries[clade.end as usize].suffix);
                table.contains_clade(complement, self.leaf_count() - clade.len())
            };
            let is_shared = table.contains_clade(interval, clade.len())
                || boundaries.as_ref().is_some_and(is_complement_shared);
            shared_count += usize::from(is_shared);
        };
        let get_interval = |position: usize| BoundingInterval::from_position(self.first_positions[position]);
        let second_count =
            second.fold_clades(is_rooted, get_interval, BoundingInterval::union, count_if_shared);
        let total_count = first_count + second_count;
        RobinsonFouldsDistance { unshared_count: total_count - 2 * shared_count, total_count }
    }

    fn compute_boundary_intervals(&self) -> Vec<BoundaryIntervals> {
        let leaf_count = self.leaf_count();
        let get_interval = |position: usize| BoundingInterval::from_position(self.first_positions[position]);
        let empty = BoundaryIntervals { prefix: BoundingInterval::EMPTY, suffix: BoundingInterval::EMPTY };
        let mut boundaries = vec![empty; leaf_count + 1];
        for (forward, backward) in (0..leaf_count).zip((0..leaf_count).rev()) {
            boundaries[forward + 1].prefix = boundaries[forward].prefix.union(get_interval(forward));
            boundaries[backward].suffix = boundaries[backward + 1].suffix.union(get_interval(backward));
        }
        boundaries
    }
}
