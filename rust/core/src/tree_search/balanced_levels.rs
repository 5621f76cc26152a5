//! The enumeration of complete synchronous trees, indexed by height for level-by-level dynamic programming.

use std::sync::OnceLock;

use super::enumeration::{MAX_ENUMERATED_GENERATIONS, TopologyEnumeration};

/// A complete binary subtree in one level of [`get_balanced_levels`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BalancedSubtree {
    /// Bit `i` is set if the subtree contains cell `i`.
    pub cell_mask: u8,
    /// Indices of the children in the level below, in ascending order. Undefined for a leaf.
    pub children: [u16; 2],
}

/// Gets the subtrees of all balanced topologies of `2^generation_count` cells, as one level per height.
///
/// Level 0 holds the cells in order, and the last level holds the topologies. Each other level is in
/// colexicographic order of `children`.
///
/// # Panics
///
/// If `generation_count` exceeds [`MAX_ENUMERATED_GENERATIONS`].
pub fn get_balanced_levels(generation_count: u32) -> &'static [Vec<BalancedSubtree>] {
    static CACHE: [OnceLock<Vec<Vec<BalancedSubtree>>>; MAX_ENUMERATED_GENERATIONS as usize + 1] =
        [const { OnceLock::new() }; _];
    CACHE[generation_count as usize].get_or_init(|| group_by_height(generation_count))
}

fn group_by_height(generation_count: u32) -> Vec<Vec<BalancedSubtree>> {
    let cell_count = 1 << generation_count;
    let enumeration = TopologyEnumeration::new(cell_count, Some(generation_count));
    let leaves = (0..cell_count).map(|cell| BalancedSubtree { cell_mask: 1 << cell, children: [0; 2] });
    let mut levels = vec![leaves.collect()];
    // For each subtree of the enumeration, its index within its level. A cell's two indices are equal.
    let mut level_indices: Vec<u16> = (0..enumeration.subtrees().len() as u16).collect();
    for height in 1..=generation_count {
        let mut level = Vec::new();
        for (index, subtree) in enumeration.iter_internal_subtrees() {
            if subtree.height == height {
                let mut children = subtree.children.map(|child| level_indices[child]);
                children.sort_unstable();
                level.push((index, BalancedSubtree { cell_mask: subtree.cell_mask as u8, children }));
            }
        }
        level.sort_unstable_by_key(|(_, subtree)| (subtree.children[1], subtree.children[0]));
        for (&(index, _), level_index) in level.iter().zip(0..) {
            level_indices[index] = level_index;
        }
        levels.push(level.into_iter().map(|(_, subtree)| subtree).collect());
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_lists_disjoint_pairs_of_lower_level_in_colexicographic_order() {
        for generation_count in 0..=MAX_ENUMERATED_GENERATIONS {
            let levels = get_balanced_levels(generation_count);
            assert_eq!(levels.len(), generation_count as usize + 1);
            for [lower_level, level] in levels.array_windows() {
                let get_mask = |index: u16| lower_level[usize::from(index)].cell_mask;
                let expected: Vec<BalancedSubtree> = (0..lower_level.len() as u16)
                    .flat_map(|right| (0..right).map(move |left| [left, right]))
                    .filter(|&[left, right]| get_mask(left) & get_mask(right) == 0)
                    .map(|children| BalancedSubtree {
                        cell_mask: children.map(get_mask).iter().sum(),
                        children,
                    })
                    .collect();
                assert_eq!(level, &expected);
            }
        }
    }
}
