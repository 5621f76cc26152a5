//! Reconstruction of synchronous colonies after Frieda et al. (2017): the cells are paired greedily as sisters,
//! then the pairs as cousins, and so on.

use super::average_linkage::{NearestNeighborChain, merge_clusters, remove_row};
use crate::distance::TriangularMatrix;
use crate::tree::{CellTree, check_capacity};
use crate::{ColonyProgress, Result};

/// Builds a tree in which every cell is `generation_count` branches below the root. A cluster that remains
/// unpaired in a generation gets a unary parent.
pub fn run_pairing(
    mut distances: TriangularMatrix<f32>,
    generation_count: u32,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    let cell_count = distances.row_count();
    check_capacity(cell_count, generation_count)?;
    let mut tree = CellTree::new(cell_count);
    let mut row_nodes: Vec<u32> = (0..cell_count as u32).collect();
    let mut active_rows: Vec<usize> = (0..cell_count).collect();
    let mut cluster_sizes = vec![1; cell_count];
    let mut chain = NearestNeighborChain::with_capacity(cell_count);
    let mut unpaired_rows = Vec::with_capacity(cell_count);
    let mut pairs = Vec::with_capacity(cell_count / 2);
    for height in 1..=generation_count {
        // Removing reciprocal nearest neighbors in any order gives the same pairs as the greedy matching.
        unpaired_rows.clone_from(&active_rows);
        pairs.clear();
        while unpaired_rows.len() > 1 {
            progress.check_cancelled()?;
            let (low, high) = chain.find_reciprocal_pair(&distances, &unpaired_rows);
            remove_row(&mut unpaired_rows, high);
            remove_row(&mut unpaired_rows, low);
            pairs.push((low, high));
        }
        chain.clear();
        let ancestor_count = compute_expected_ancestor_count(cell_count, generation_count, height);
        let min_pair_count = active_rows.len().saturating_sub(ancestor_count);
        if min_pair_count < pairs.len() {
            pairs.sort_by(|&first, &second| distances[first].total_cmp(&distances[second]));
            let threshold = compute_sister_threshold(&distances, &pairs[..min_pair_count], &active_rows);
            let extra_count = pairs[min_pair_count..].partition_point(|&pair| distances[pair] <= threshold);
            pairs.truncate(min_pair_count + extra_count);
        }
        let first_parent = tree.node_count() as u32;
        for &(low, high) in &pairs {
            row_nodes[low] = tree.add_parent([(row_nodes[low], 1.0), (row_nodes[high], 1.0)]);
            remove_row(&mut active_rows, high);
            merge_clusters(&mut distances, &mut cluster_sizes, (low, high), &active_rows);
        }
        for &row in &active_rows {
            if row_nodes[row] < first_parent {
                row_nodes[row] = tree.add_parent([(row_nodes[row], 1.0)]);
            }
        }
    }
    Ok(tree)
}

/// Computes the expected number of distinct ancestors, `height` generations up, of a uniform sample of
/// `cell_count` leaves of the complete binary tree.
fn compute_expected_ancestor_count(cell_count: usize, generation_count: u32, height: u32) -> usize {
    let leaf_count = libm::scalbn(1.0, generation_count as i32);
    let clade_size = libm::scalbn(1.0, height as i32);
    if cell_count as f64 > leaf_count - clade_size {
        return (leaf_count / clade_size) as usize;
    }
    let log_unsampled_probability: f64 =
        (0..cell_count).map(|cell| libm::log1p(-clade_size / (leaf_count - cell as f64))).sum();
    (-libm::expm1(log_unsampled_probability) * leaf_count / clade_size).round() as usize
}

/// Computes the mean, over `pairs`, of the midpoint between the distance within a pair and the pair's
/// average distance to its nearest other row.
fn compute_sister_threshold(
    distances: &TriangularMatrix<f32>,
    pairs: &[(usize, usize)],
    rows: &[usize],
) -> f32 {
    let compute_midpoint = |&(low, high): &(usize, usize)| {
        let other_rows = rows.iter().filter(|&&other| other != low && other != high);
        let linkages = other_rows.map(|&other| (distances[(low, other)] + distances[(high, other)]) / 2.0);
        (distances[(low, high)] + linkages.fold(f32::INFINITY, f32::min)) / 2.0
    };
    pairs.iter().map(compute_midpoint).sum::<f32>() / pairs.len().max(1) as f32
}
