//! UPGMA in quadratic time, by the nearest-neighbor chain algorithm.

use super::average_linkage::{NearestNeighborChain, merge_clusters, remove_row};
use crate::distance::TriangularMatrix;
use crate::simd::Real;
use crate::tree::CellTree;
use crate::{ColonyProgress, Result};

#[derive(Clone, Copy)]
struct ClusterRoot {
    node: u32,
    height: f64,
}

/// Builds the ultrametric tree of rows that represent `cluster_sizes` cells each. The height of a node is half
/// the average distance between its two clusters.
pub fn run_upgma<T: Real>(
    mut distances: TriangularMatrix<T>,
    mut cluster_sizes: Vec<u32>,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    let row_count = distances.row_count();
    let mut tree = CellTree::new(row_count);
    let mut active_rows: Vec<usize> = (0..row_count).collect();
    let mut roots: Vec<ClusterRoot> =
        (0..row_count as u32).map(|node| ClusterRoot { node, height: 0.0 }).collect();
    let mut chain = NearestNeighborChain::with_capacity(row_count);
    while active_rows.len() > 1 {
        progress.check_cancelled()?;
        let (low, high) = chain.find_reciprocal_pair(&distances, &active_rows);
        let height = (distances[(low, high)].to_f64() / 2.0).max(roots[low].height).max(roots[high].height);
        let node =
            tree.add_parent([roots[low], roots[high]].map(|child| (child.node, height - child.height)));
        roots[low] = ClusterRoot { node, height };
        remove_row(&mut active_rows, high);
        merge_clusters(&mut distances, &mut cluster_sizes, (low, high), &active_rows);
    }
    Ok(tree)
}
