//! Partitions of the cells into clades, and the most typical partition among the draws.

use std::collections::BinaryHeap;

use rayon::prelude::*;

use super::{ColonyDraws, Draw, LengthKind};
use crate::tree::{ChildLists, NONE};

/// The number of draws whose partitions are compared with all others.
const MAX_CANDIDATE_COUNT: usize = 16;
/// A node this close before the time of a cut is at that time.
const TIME_TOLERANCE: f64 = 1e-9;

/// Where to cut a tree.
#[derive(Debug, Clone, Copy)]
pub enum Cut {
    /// One clade per lineage at this fraction of the tree's height.
    Time(f64),
    /// This many clades, or one per cell if there are fewer cells.
    Count(usize),
}

/// The clade of each cell, and its support.
#[derive(Debug)]
pub struct Partition {
    /// The clade of each cell, numbered from 0 by decreasing size.
    pub clades: Vec<u32>,
    /// For each cell, the mean over draws of the Jaccard index between its clade and its clade in the draw.
    pub supports: Vec<f64>,
}

/// Cuts every draw, and returns the partition with the highest total support.
pub fn assign_clades(colony: &ColonyDraws, cut: Cut) -> Partition {
    let cut_draw = |draw: &Draw| {
        let hashes = draw.hash_clades(&colony.cell_hashes);
        let mut groups = match cut {
            Cut::Time(time) => cut_at_time(draw, time),
            Cut::Count(count) => cut_at_count(draw, count, &hashes),
        };
        for (node, parent) in draw.branches() {
            groups[node] = groups[parent].min(groups[node]);
        }
        Grouping::new(&draw.gather_cells(&groups), &hashes)
    };
    let groupings: Vec<_> = colony.draws.par_iter().map(cut_draw).collect();
    let score_candidate = |candidate: &Grouping| {
        let mut supports = vec![0.0; colony.cell_count()];
        groupings.iter().for_each(|other| candidate.add_jaccard_indices(other, &mut supports));
        supports.iter_mut().for_each(|support| *support /= groupings.len() as f64);
        // An integer total does not depend on the order of the cells.
        let score: u64 = supports.iter().map(|support| (support * 1e9) as u64).sum();
        (score, Partition { clades: candidate.clades.clone(), supports })
    };
    let candidates = groupings.par_iter().step_by(groupings.len().div_ceil(MAX_CANDIDATE_COUNT));
    candidates.map(score_candidate).max_by_key(|&(score, _)| score).expect("a colony has a draw").1
}

/// Marks each node at or after `time`, and each leaf, with its own index. A cell takes the mark nearest the root.
fn cut_at_time(draw: &Draw, time: f64) -> Vec<u32> {
    let is_marked =
        |node: u32, node_time: f64| node_time + TIME_TOLERANCE >= time || draw.tree.is_leaf(node as usize);
    (0..)
        .zip(draw.compute_times())
        .map(|(node, time)| if is_marked(node, time) { node } else { NONE })
        .collect()
}

/// Splits the earliest clade, or without times the largest, until there are `count` groups. If a polytomy has
/// too many children, the smallest form one group.
fn cut_at_count(draw: &Draw, count: usize, hashes: &[u64]) -> Vec<u32> {
    let times = draw.compute_times();
    let sizes = draw.tree.compute_clade_sizes();
    let child_lists = ChildLists::from_parents(draw.tree.parents());
    let create_entry = |node: u32| {
        let index = node as usize;
        let earliness = if draw.length_kind == LengthKind::Time { !times[index].to_bits() } else { 0 };
        (earliness, sizes[index], hashes[index], node)
    };
    let mut groups = vec![NONE; times.len()];
    groups[0] = 0;
    let mut group_count = 1;
    let mut queue = BinaryHeap::from([create_entry(0)]);
    while group_count < count
        && let Some((.., node)) = queue.pop()
    {
        let mut children = child_lists.get(node as usize).to_vec();
        if children.is_empty() {
            continue;
        }
        children.sort_unstable_by_key(|&child| (!sizes[child as usize], hashes[child as usize]));
        let last_rank = (children.len() - 1).min(count - group_count);
        groups[node as usize] = NONE;
        for (rank, &child) in children.iter().enumerate() {
            groups[child as usize] = children[rank.min(last_rank)];
            queue.push(create_entry(child));
        }
        group_count += last_rank;
    }
    groups
}

/// A partition, with the cells of each clade.
struct Grouping {
    clades: Vec<u32>,
    /// The children of node `c` are the cells of clade `c`.
    members: ChildLists,
    clade_count: usize,
}

impl Grouping {
    /// Numbers the groups, each of which is identified by a node, by decreasing size.
    fn new(cell_groups: &[u32], node_hashes: &[u64]) -> Self {
        let mut sizes = vec![0u32; node_hashes.len()];
        cell_groups.iter().for_each(|&group| sizes[group as usize] += 1);
        let mut groups: Vec<usize> = (0..sizes.len()).filter(|&group| sizes[group] > 0).collect();
        groups.sort_unstable_by_key(|&group| (!sizes[group], node_hashes[group]));
        let mut ranks = vec![NONE; sizes.len()];
        groups.iter().zip(0..).for_each(|(&group, rank)| ranks[group] = rank);
        let clades: Vec<u32> = cell_groups.iter().map(|&group| ranks[group as usize]).collect();
        Self { members: ChildLists::from_parents(&clades), clades, clade_count: groups.len() }
    }

    fn add_jaccard_indices(&self, other: &Self, totals: &mut [f64]) {
        let mut overlaps = vec![0; other.clade_count];
        let get_other_clade = |cell: u32| other.clades[cell as usize] as usize;
        for cells in (0..self.clade_count).map(|clade| self.members.get(clade)) {
            cells.iter().for_each(|&cell| overlaps[get_other_clade(cell)] += 1);
            for &cell in cells {
                let overlap = overlaps[get_other_clade(cell)];
                let union = cells.len() + other.members.get(get_other_clade(cell)).len() - overlap;
                totals[cell as usize] += overlap as f64 / union as f64;
            }
            cells.iter().for_each(|&cell| overlaps[get_other_clade(cell)] = 0);
        }
    }
}
