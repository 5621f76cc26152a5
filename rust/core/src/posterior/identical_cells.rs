//! The placement of a new cell next to an identical one.
//!
//! Identical cells form a region of the tree in which every position is equally likely, so a search of bounded size
//! could not find a rare edit inside it. Stepwise addition therefore adds the distinct cells first.

use rand::seq::{IndexedRandom, SliceRandom};
use rustc_hash::{FxHashMap, FxHashSet};

use super::genealogy::Genealogy;
use crate::random::RandomGenerator;
use crate::site_model::EncodedColony;
use crate::tree::NONE;

/// Orders the indices of `cells` at random, except that one of each group of identical cells comes last.
pub(super) fn shuffle_for_addition(
    cells: &[u32],
    colony: &EncodedColony,
    rng: &mut RandomGenerator,
) -> Vec<u32> {
    let mut indices = Vec::from_iter(0..cells.len() as u32);
    indices.shuffle(rng);
    let mut seen_groups = FxHashSet::default();
    let (distinct, mut repeated): (Vec<u32>, Vec<u32>) = indices
        .into_iter()
        .partition(|&index| seen_groups.insert(colony.get_group(cells[index as usize]).index));
    repeated.extend(distinct.into_iter().rev());
    repeated
}

/// The leaves of a tree whose cells have identical ones in the colony, by group.
pub(super) struct IdenticalLeaves<'a> {
    colony: &'a EncodedColony<'a>,
    leaves_by_group: FxHashMap<u32, Vec<u32>>,
}

impl<'a> IdenticalLeaves<'a> {
    pub fn new(colony: &'a EncodedColony<'a>, genealogy: &Genealogy) -> Self {
        let mut leaves = Self { colony, leaves_by_group: FxHashMap::default() };
        for node in genealogy.tree.compute_preorder() {
            leaves.add_leaf(node, genealogy.nodes[node as usize].cell);
        }
        leaves
    }

    pub fn add_leaf(&mut self, leaf: u32, cell: u32) {
        if cell != NONE
            && let group = self.colony.get_group(cell)
            && group.cell_count > 1
        {
            self.leaves_by_group.entry(group.index).or_default().push(leaf);
        }
    }

    /// A random leaf whose cell is identical to `cell`.
    pub fn choose_leaf(&self, cell: u32, rng: &mut RandomGenerator) -> Option<u32> {
        self.leaves_by_group.get(&self.colony.get_group(cell).index)?.choose(rng).copied()
    }
}
