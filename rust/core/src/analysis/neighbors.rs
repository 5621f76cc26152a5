//! The nearest relatives of each cell, by best-first search.
//!
//! Ties are common: in an ultrametric tree, all cells of a sister clade are equally near. Each query breaks
//! them with its own pseudorandom rotation of the tied children, so that no cell becomes everyone's neighbor.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{ColonyDraws, Draw};
use crate::tree::{ChildLists, NONE};
use crate::{ProgressMonitor, Result};

const CELLS_PER_TASK: usize = 2048;

/// Rows of a sparse cells-by-cells matrix.
#[derive(Debug, Default)]
pub struct NeighborRows {
    /// The number of entries in each row.
    pub counts: Vec<u32>,
    /// The cell index of each neighbor, ascending within a row.
    pub neighbors: Vec<u32>,
    /// The fraction of the draws in which the cell is a neighbor.
    pub probabilities: Vec<f64>,
    /// The mean path length in those draws.
    pub distances: Vec<f64>,
}

/// Finds the `neighbor_count` nearest included cells of each included cell, in every draw.
///
/// Returns consecutive blocks of rows, with `first_cell` added to the cell indices.
pub fn find_neighbors(
    colony: &ColonyDraws,
    is_included: &[bool],
    neighbor_count: usize,
    first_cell: u32,
    monitor: &ProgressMonitor,
) -> Result<Vec<NeighborRows>> {
    let indices: Vec<_> = colony
        .draws
        .par_iter()
        .map(|draw| SearchIndex::new(draw, &colony.cell_hashes, is_included))
        .collect();
    let search_block = |block: usize| {
        monitor.check_cancelled()?;
        let mut rows = NeighborRows::default();
        let mut queue = BinaryHeap::new();
        let mut found = Vec::new();
        let cells = colony.cell_hashes.iter().enumerate().skip(block * CELLS_PER_TASK).take(CELLS_PER_TASK);
        for (cell, &cell_hash) in cells {
            found.clear();
            if is_included[cell] {
                for (index, stream) in indices.iter().zip(0..) {
                    index.search(cell, mix_hashes(cell_hash, stream), neighbor_count, &mut queue, &mut found);
                }
            }
            found.sort_by_key(|&(neighbor, _)| neighbor);
            let start = rows.neighbors.len();
            for hits in found.chunk_by(|first, second| first.0 == second.0) {
                rows.neighbors.push(first_cell + hits[0].0);
                rows.probabilities.push(hits.len() as f64 / indices.len() as f64);
                rows.distances.push(hits.iter().map(|hit| hit.1).sum::<f64>() / hits.len() as f64);
            }
            rows.counts.push((rows.neighbors.len() - start) as u32);
        }
        Ok(rows)
    };
    (0..colony.cell_count().div_ceil(CELLS_PER_TASK)).into_par_iter().map(search_block).collect()
}

fn mix_hashes(first: u64, second: u64) -> u64 {
    xxh3_64_with_seed(&first.to_le_bytes(), second)
}

/// The children of `parent` from `position` on, except `excluded`, which a query reaches through `mrca`.
#[derive(Debug, Clone, Copy)]
struct Candidate {
    /// The distance to the nearest of their cells, minus the time of the query.
    key: f64,
    /// Among ties, the smaller `parent` comes first, so that a descent reaches a leaf without interruption.
    rank: (Reverse<u32>, u64),
    mrca: u32,
    parent: u32,
    position: u32,
    excluded: u32,
    child: u32,
}

impl Ord for Candidate {
    /// The greatest is the nearest. Among ties, the latest common ancestor wins.
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.total_cmp(&self.key).then((self.mrca, self.rank).cmp(&(other.mrca, other.rank)))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

struct SearchIndex<'a> {
    draw: &'a Draw,
    depths: Vec<f64>,
    times: Vec<f64>,
    cell_nodes: Vec<u32>,
    clade_sizes: Vec<u32>,
    clade_hashes: Vec<u64>,
    /// The time of the earliest included leaf below each node, or infinity.
    min_leaf_times: Vec<f64>,
    child_offsets: Vec<u32>,
    /// Each node's children in order of `min_leaf_times`, each with the range of the children tied with it.
    children: Vec<(u32, Range<u32>)>,
}

impl<'a> SearchIndex<'a> {
    fn new(draw: &'a Draw, cell_hashes: &[u64], is_included: &[bool]) -> Self {
        let times = draw.compute_times();
        let mut min_leaf_times = vec![f64::INFINITY; times.len()];
        for leaf in draw.tree.leaves().filter(|&leaf| is_included[draw.cells[leaf] as usize]) {
            min_leaf_times[leaf] = times[leaf];
        }
        for (node, parent) in draw.branches().rev() {
            min_leaf_times[parent] = min_leaf_times[parent].min(min_leaf_times[node]);
        }
        let clade_hashes = draw.hash_clades(cell_hashes);
        let child_lists = ChildLists::from_parents(draw.tree.parents());
        let get_time = |&node: &u32| min_leaf_times[node as usize];
        let mut children = Vec::with_capacity(times.len());
        let mut siblings = Vec::new();
        for node in 0..times.len() {
            child_lists.get(node).clone_into(&mut siblings);
            // The bits of nonnegative floats sort as the floats do.
            siblings.sort_unstable_by_key(|child| (get_time(child).to_bits(), clade_hashes[*child as usize]));
            for tied in siblings.chunk_by(|first, second| get_time(first) == get_time(second)) {
                let range = children.len() as u32..(children.len() + tied.len()) as u32;
                children.extend(tied.iter().map(|&child| (child, range.clone())));
            }
        }
        Self {
            draw,
            depths: draw.compute_depths(),
            times,
            cell_nodes: draw.find_cell_nodes(),
            clade_sizes: draw.tree.compute_clade_sizes(),
            clade_hashes,
            min_leaf_times,
            child_offsets: child_lists.offsets().to_vec(),
            children,
        }
    }

    /// Finds the next child of `parent` from `position` that is not `excluded` and has an included cell.
    fn find_candidate(
        &self,
        query_hash: u64,
        mrca: u32,
        parent: u32,
        position: u32,
        excluded: u32,
    ) -> Option<Candidate> {
        let hash = mix_hashes(query_hash, self.clade_hashes[parent as usize]);
        let rank = (Reverse(self.clade_sizes[parent as usize]), hash);
        let rotation = (hash >> 33) as u32;
        (position..self.child_offsets[parent as usize + 1])
            .map(|position| {
                let tied = &self.children[position as usize].1;
                let rotated = tied.start + (position - tied.start + rotation) % (tied.end - tied.start);
                (position, self.children[rotated as usize].0)
            })
            .find(|&(_, child)| child != excluded)
            .map(|(position, child)| {
                let key = self.min_leaf_times[child as usize] - 2.0 * self.times[mrca as usize];
                Candidate { key, rank, mrca, parent, position, excluded, child }
            })
            .filter(|candidate| candidate.key.is_finite())
    }

    /// Appends the `neighbor_count` nearest cells of `cell` and their distances to `found`.
    fn search(
        &self,
        cell: usize,
        query_hash: u64,
        neighbor_count: usize,
        queue: &mut BinaryHeap<Candidate>,
        found: &mut Vec<(u32, f64)>,
    ) {
        let find_first = |mrca: u32, parent: u32, excluded: u32| {
            self.find_candidate(query_hash, mrca, parent, self.child_offsets[parent as usize], excluded)
        };
        let leaf = self.cell_nodes[cell];
        let mut top = leaf;
        let end = found.len() + neighbor_count;
        queue.clear();
        while found.len() < end {
            let ancestor = self.draw.tree.parents()[top as usize];
            if let Some(&time) = self.times.get(ancestor as usize)
                && queue.peek().is_none_or(|next| self.min_leaf_times[0].max(time) - 2.0 * time < next.key)
            {
                queue.extend(find_first(ancestor, ancestor, top));
                top = ancestor;
                continue;
            }
            let Some(Candidate { mrca, parent, position, excluded, child, .. }) = queue.pop() else { break };
            queue.extend(self.find_candidate(query_hash, mrca, parent, position + 1, excluded));
            match self.draw.cells[child as usize] {
                NONE => queue.extend(find_first(mrca, child, NONE)),
                neighbor => {
                    let [first, second, shared] = [leaf, child, mrca].map(|node| self.depths[node as usize]);
                    found.push((neighbor, first + second - 2.0 * shared));
                }
            }
        }
    }
}
