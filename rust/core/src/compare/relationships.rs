//! Relationship accuracy. The *relationship* of two leaves is the pair of their branch counts to their MRCA.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::leaf_depths::LeafDepthEncoding;
use super::pair::TreePair;

/// Up to this many leaves, enumerating all pairs is faster than the O(n log n) sweep.
const MAX_ENUMERATED_LEAF_COUNT: usize = 512;

impl TreePair {
    /// Computes the fraction of leaf pairs that have the same relationship in both trees; 1 if there is no pair.
    pub fn compute_relationship_accuracy(&self) -> f64 {
        let leaf_count = self.leaf_count();
        let agreement_count = match leaf_count {
            0 | 1 => return 1.0,
            2..=MAX_ENUMERATED_LEAF_COUNT => self.count_agreements_by_enumeration(),
            _ => self.count_agreements_by_sweep(),
        };
        agreement_count as f64 / (leaf_count * (leaf_count - 1) / 2) as f64
    }

    pub(super) fn count_agreements_by_enumeration(&self) -> u64 {
        let [first, second] = self.encodings.each_ref().map(|encoding| &encoding.leaves);
        // By position in the first tree: the depth of each leaf's MRCA with the current leaf.
        let mut first_mrca_depths = vec![0; first.len()];
        let mut agreement_count = 0;
        for (second_position, first_position) in
            self.first_positions.iter().map(|&position| position as usize).enumerate()
        {
            let mut min_depth = u32::MAX;
            for other in (0..first_position).rev() {
                min_depth = min_depth.min(first[other].mrca_depth);
                first_mrca_depths[other] = min_depth;
            }
            min_depth = u32::MAX;
            for other in first_position + 1..first.len() {
                min_depth = min_depth.min(first[other - 1].mrca_depth);
                first_mrca_depths[other] = min_depth;
            }
            let mut second_mrca_depth = u32::MAX;
            for second_other in second_position + 1..second.len() {
                second_mrca_depth = second_mrca_depth.min(second[second_other - 1].mrca_depth);
                let first_other = self.first_positions[second_other] as usize;
                let first_mrca_depth = first_mrca_depths[first_other];
                agreement_count += u64::from(
                    (first[first_position].depth - first_mrca_depth
                        == second[second_position].depth - second_mrca_depth)
                        & (first[first_other].depth - first_mrca_depth
                            == second[second_other].depth - second_mrca_depth),
                );
            }
        }
        agreement_count
    }

    /// A pair agrees if the depths of both leaves and of their MRCA differ between the trees by the same
    /// *offset*. The sweep merges the leaves of each offset in both trees, from the deepest MRCA to the root, and
    /// counts the pairs that both trees merge at the same depth.
    pub(super) fn count_agreements_by_sweep(&self) -> u64 {
        let [first, second] = &self.encodings;
        let mut depth_offsets = vec![0; self.leaf_count()];
        for (leaf, &position) in second.leaves.iter().zip(&self.first_positions) {
            depth_offsets[position as usize] =
                i64::from(first.leaves[position as usize].depth) - i64::from(leaf.depth);
        }
        let mut events = Vec::with_capacity(2 * self.leaf_count());
        append_merge_events(0, first, 0.., &depth_offsets, &mut events);
        append_merge_events(1, second, self.first_positions.iter().copied(), &depth_offsets, &mut events);
        // Only for the agreeing pairs does the tree that merges last depend on the order of events of equal depth.
        let [count_with_ties, count_without_ties] = [0, 1].map(|leading_tree| {
            events.sort_unstable_by_key(|event| (Reverse(event.depth), event.tree != leading_tree));
            count_pairs_merged_last_by_second(&events, self.leaf_count())
        });
        count_with_ties - count_without_ties
    }
}

/// The merge of two leaves that are adjacent, in one tree, among the leaves with their depth offset.
struct MergeEvent {
    /// The depth of their MRCA, plus the offset if `tree` is the second.
    depth: i64,
    /// 0 for the first tree, and 1 for the second.
    tree: usize,
    /// The positions of the leaves in the first tree.
    leaves: [u32; 2],
}

fn append_merge_events(
    tree: usize,
    encoding: &LeafDepthEncoding,
    first_positions: impl Iterator<Item = u32>,
    depth_offsets: &[i64],
    events: &mut Vec<MergeEvent>,
) {
    let mut previous_leaf_by_offset = FxHashMap::default();
    // A monotonic stack for range minimum queries: each position whose MRCA depth is below all later ones.
    let mut suffix_minima: Vec<(usize, u32)> = Vec::new();
    for (position, (leaf, first_position)) in encoding.leaves.iter().zip(first_positions).enumerate() {
        let offset = depth_offsets[first_position as usize];
        if let Some((previous, previous_first_position)) =
            previous_leaf_by_offset.insert(offset, (position, first_position))
        {
            let (_, mrca_depth) =
                suffix_minima[suffix_minima.partition_point(|&(start, _)| start < previous)];
            let depth = i64::from(mrca_depth) + if tree == 0 { 0 } else { offset };
            events.push(MergeEvent { depth, tree, leaves: [previous_first_position, first_position] });
        }
        while suffix_minima.pop_if(|(_, mrca_depth)| *mrca_depth >= leaf.mrca_depth).is_some() {}
        suffix_minima.push((position, leaf.mrca_depth));
    }
}

/// Counts the pairs of leaves that the second tree merges after the first tree has, by union by size.
fn count_pairs_merged_last_by_second(events: &[MergeEvent], leaf_count: usize) -> u64 {
    // Each entry has one value per tree. The members of a set form a circular linked list.
    let mut sets: Vec<[u32; 2]> = (0..leaf_count as u32).map(|leaf| [leaf; 2]).collect();
    let mut next_members = sets.clone();
    let mut set_sizes = vec![[1u32; 2]; leaf_count];
    let mut intersection_sizes: FxHashMap<[u32; 2], u32> =
        sets.iter().map(|&leaf_sets| (leaf_sets, 1)).collect();
    let mut pair_count = 0;
    for &MergeEvent { tree, leaves, .. } in events {
        let [mut smaller, mut larger] = leaves.map(|leaf| sets[leaf as usize][tree] as usize);
        if set_sizes[smaller][tree] > set_sizes[larger][tree] {
            (smaller, larger) = (larger, smaller);
        }
        let mut member = smaller;
        for _ in 0..set_sizes[smaller][tree] {
            let moved_count = intersection_sizes.remove(&sets[member]);
            sets[member][tree] = larger as u32;
            if let Some(moved_count) = moved_count {
                let target_size = intersection_sizes.entry(sets[member]).or_insert(0);
                pair_count += tree as u64 * u64::from(moved_count) * u64::from(*target_size);
                *target_size += moved_count;
            }
            member = next_members[member][tree] as usize;
        }
        set_sizes[larger][tree] += set_sizes[smaller][tree];
        (next_members[smaller][tree], next_members[larger][tree]) =
            (next_members[larger][tree], next_members[smaller][tree]);
    }
    pair_count
}
