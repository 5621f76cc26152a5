//! Exact neighbor joining (Saitou and Nei 1987; Studier and Keppler 1988).
//!
//! After each join, the parent occupies the lower row of the pair, and the last row moves to the higher row.

use std::hint::select_unpredictable;

use super::dynamic_search::DynamicSearch;
use crate::distance::TriangularMatrix;
use crate::simd::Real;
use crate::tree::CellTree;
use crate::{ColonyProgress, Result};

/// Up to this many rows, evaluating every pair is faster than maintaining bounds.
const MAX_EXHAUSTIVE_ROW_COUNT: usize = 24;

/// Builds the unrooted tree, represented with three children at its root. Branch lengths may be negative.
pub fn run_neighbor_joining<T: Real>(
    mut distances: TriangularMatrix<T>,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    let row_count = distances.row_count();
    let mut tree = CellTree::new(row_count);
    let mut final_nodes: [u32; MAX_EXHAUSTIVE_ROW_COUNT] = std::array::from_fn(|row| row as u32);
    if row_count > MAX_EXHAUSTIVE_ROW_COUNT {
        let mut search = DynamicSearch::new(&mut distances);
        let mut row_nodes: Vec<u32> = (0..row_count as u32).collect();
        while row_nodes.len() > MAX_EXHAUSTIVE_ROW_COUNT {
            progress.check_cancelled()?;
            let pair = search.find_best_pair();
            join_nodes(&mut tree, &mut row_nodes, pair, search.get_distance(pair), search.get_row_sums(pair));
            row_nodes.pop();
            search.join_pair(pair);
        }
        final_nodes.copy_from_slice(&row_nodes);
    }
    join_exhaustively(&mut distances, &mut final_nodes[..row_count.min(MAX_EXHAUSTIVE_ROW_COUNT)], &mut tree);
    Ok(tree)
}

/// Adds the parent of two rows to `tree`, and updates the node of each row in `row_nodes`.
#[inline]
fn join_nodes(
    tree: &mut CellTree,
    row_nodes: &mut [u32],
    (low, high): (usize, usize),
    distance: f64,
    [low_sum, high_sum]: [f64; 2],
) {
    let divergence_difference = (low_sum - high_sum) / (row_nodes.len() - 2) as f64;
    row_nodes[low] = tree.add_parent([
        (row_nodes[low], (distance + divergence_difference) / 2.0),
        (row_nodes[high], (distance - divergence_difference) / 2.0),
    ]);
    row_nodes[high] = row_nodes[row_nodes.len() - 1];
}

/// Completes `tree` from the first `row_nodes.len()` rows, evaluating the Q criterion of every pair in each step.
fn join_exhaustively<T: Real>(
    distances: &mut TriangularMatrix<T>,
    row_nodes: &mut [u32],
    tree: &mut CellTree,
) {
    /// A pair is encoded as `row * STRIDE + column`, so that one conditional move selects it.
    const STRIDE: usize = MAX_EXHAUSTIVE_ROW_COUNT;
    let mut row_sums = [0.0; MAX_EXHAUSTIVE_ROW_COUNT];
    for row in 1..row_nodes.len() {
        let mut row_sum = 0.0;
        for (column_sum, distance) in row_sums.iter_mut().zip(distances.row(row)) {
            *column_sum += distance.to_f64();
            row_sum += distance.to_f64();
        }
        row_sums[row] = row_sum;
    }
    for row_count in (4..=row_nodes.len()).rev() {
        let mut min_criterion = f64::INFINITY;
        let mut best_pair = STRIDE;
        for row in 1..row_count {
            for (column, (distance, column_sum)) in distances.row(row).iter().zip(&row_sums).enumerate() {
                let criterion = (row_count - 2) as f64 * distance.to_f64() - (column_sum + row_sums[row]);
                best_pair = select_unpredictable(criterion < min_criterion, row * STRIDE + column, best_pair);
                min_criterion = if criterion < min_criterion { criterion } else { min_criterion };
            }
        }
        let low = best_pair % STRIDE;
        let high = best_pair / STRIDE;
        let last = row_count - 1;
        let pair_distance = distances[(high, low)];
        join_nodes(
            tree,
            &mut row_nodes[..row_count],
            (low, high),
            pair_distance.to_f64(),
            [row_sums[low], row_sums[high]],
        );
        row_sums[low] = 0.0;
        for other in (0..row_count).filter(|&other| other != low && other != high) {
            let low_distance = distances[(low, other)];
            let high_distance = distances[(high, other)];
            let parent_distance = (low_distance + high_distance - pair_distance) * T::from_f64(0.5);
            distances[(low, other)] = parent_distance;
            row_sums[other] += parent_distance.to_f64() - low_distance.to_f64() - high_distance.to_f64();
            row_sums[low] += parent_distance.to_f64();
        }
        for other in (0..last).filter(|&other| other != high) {
            distances[(high, other)] = distances[(last, other)];
        }
        row_sums[high] = row_sums[last];
    }
    let get_distance = |first: usize, second: usize| distances[(first, second)].to_f64();
    match *row_nodes {
        [first, second] => _ = tree.add_parent([first, second].map(|node| (node, get_distance(0, 1) / 2.0))),
        [_, _, _, ..] => {
            let build_branch = |[row, first, second]: [usize; 3]| {
                (
                    row_nodes[row],
                    (get_distance(row, first) + get_distance(row, second) - get_distance(first, second))
                        / 2.0,
                )
            };
            tree.add_parent([[0, 1, 2], [1, 0, 2], [2, 0, 1]].map(build_branch));
        }
        _ => {}
    }
}
