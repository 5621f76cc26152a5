//! Groups of cells with identical readouts, which a method can treat as one leaf.

use std::hash::Hash;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::colony::Colony;
use super::readout::Readout;

const UNASSIGNED: u32 = u32::MAX;
/// A large colony may have few distinct cells, so capacity is reserved for at most this many groups.
const MAX_INITIAL_CAPACITY: usize = 1024;

/// A partition of a colony's cells. The groups are numbered in the order of their first cells.
#[derive(Debug, Clone)]
pub struct CellGroups {
    group_indices: Vec<u32>,
    representatives: Vec<u32>,
}

impl CellGroups {
    /// Groups the cells whose readouts are identical. A cell with no observed site forms its own group.
    pub fn from_identical_cells(colony: &Colony) -> Self {
        let site_count = colony.site_count();
        let get_entries = |cell: usize| cell * site_count..(cell + 1) * site_count;
        let is_unobserved = |cell: usize| !get_entries(cell).any(|entry| colony.readout.is_observed(entry));
        match &colony.readout {
            Readout::Counts { total, colocalized } => {
                Self::from_keys(colony.cell_count(), is_unobserved, |cell| {
                    (&total[get_entries(cell)], &colocalized[get_entries(cell)])
                })
            }
            Readout::Characters { states, .. } => {
                Self::from_keys(colony.cell_count(), is_unobserved, |cell| &states[get_entries(cell)])
            }
        }
    }

    /// Splits the groups so that their cells also have the same ambiguous entries.
    pub fn split_by_candidate_states(self, colony: &Colony) -> Self {
        if colony.annotations.candidate_states.is_empty() {
            return self;
        }
        let get_key = |cell: usize| {
            let candidates = colony.annotations.get_candidate_states(colony.row_indices[cell]).iter();
            let entries: Vec<_> =
                candidates.map(|candidate| (candidate.site_index, candidate.state)).collect();
            (self.group_indices[cell], entries)
        };
        Self::from_keys(colony.cell_count(), |_| false, get_key)
    }

    /// Puts all cells in one group.
    pub fn from_single_group(cell_count: usize) -> Self {
        Self::from_keys(cell_count, |_| false, |_| ())
    }

    /// Puts each cell in its own group.
    pub fn from_singletons(cell_count: usize) -> Self {
        Self {
            group_indices: (0..cell_count as u32).collect(),
            representatives: (0..cell_count as u32).collect(),
        }
    }

    fn from_keys<Key: Hash + Eq>(
        cell_count: usize,
        is_singleton: impl Fn(usize) -> bool,
        get_key: impl Fn(usize) -> Key,
    ) -> Self {
        let capacity = cell_count.min(MAX_INITIAL_CAPACITY);
        let mut groups_by_key = FxHashMap::with_capacity_and_hasher(capacity, FxBuildHasher);
        let mut representatives = Vec::with_capacity(capacity);
        let assign_group = |cell: usize| {
            let new_group = representatives.len() as u32;
            let group = if is_singleton(cell) {
                new_group
            } else {
                *groups_by_key.entry(get_key(cell)).or_insert(new_group)
            };
            if group == new_group {
                representatives.push(cell as u32);
            }
            group
        };
        Self { group_indices: (0..cell_count).map(assign_group).collect(), representatives }
    }

    /// The number of groups.
    pub fn group_count(&self) -> usize {
        self.representatives.len()
    }

    /// The group of each cell.
    pub fn group_indices(&self) -> &[u32] {
        &self.group_indices
    }

    /// The first cell of each group.
    pub fn representatives(&self) -> &[u32] {
        &self.representatives
    }

    /// Counts the cells of each group.
    pub fn compute_sizes(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.group_count()];
        for &group in &self.group_indices {
            sizes[group as usize] += 1;
        }
        sizes
    }

    /// Renumbers the cells so that `cell_order[i]` becomes cell `i`. Returns the new partition, and the
    /// previous index of each of its groups.
    pub fn reorder_cells(&self, cell_order: &[u32]) -> (Self, Vec<u32>) {
        let mut representatives = Vec::with_capacity(self.group_count());
        let mut old_groups = Vec::with_capacity(self.group_count());
        let mut new_groups = vec![UNASSIGNED; self.group_count()];
        let assign_group = |(new_cell, &old_cell): (usize, &u32)| {
            let old_group = self.group_indices[old_cell as usize];
            let new_group = &mut new_groups[old_group as usize];
            if *new_group == UNASSIGNED {
                *new_group = representatives.len() as u32;
                representatives.push(new_cell as u32);
                old_groups.push(old_group);
            }
            *new_group
        };
        let group_indices = cell_order.iter().enumerate().map(assign_group).collect();
        (Self { group_indices, representatives }, old_groups)
    }
}
