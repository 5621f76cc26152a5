//! The steps of average-linkage clustering that UPGMA and pairing share.
//!
//! A cluster is identified by its row of the distance matrix. Lists of rows are in ascending order.

use std::hint::select_unpredictable;

use crate::distance::TriangularMatrix;
use crate::simd::Real;

/// A stack of rows, each the nearest neighbor of the previous one (Murtagh 1983).
pub struct NearestNeighborChain(Vec<usize>);

impl NearestNeighborChain {
    pub fn with_capacity(row_count: usize) -> Self {
        Self(Vec::with_capacity(row_count))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Finds two reciprocal nearest neighbors among `rows`, the lower row first. Ties go to the lower row.
    pub fn find_reciprocal_pair<T: Real>(
        &mut self,
        distances: &TriangularMatrix<T>,
        rows: &[usize],
    ) -> (usize, usize) {
        let select_nearer = |best: (T, usize), candidate: (T, usize)| {
            select_unpredictable(candidate.0 < best.0, candidate, best)
        };
        let mut row = self.0.pop().unwrap_or(rows[0]);
        loop {
            let (lower_rows, remaining_rows) = rows.split_at(rows.partition_point(|&other| other < row));
            let row_entries = distances.row(row);
            let column_entries = &distances.values[row..];
            let lower_candidates = lower_rows.iter().map(|&other| (row_entries[other], other));
            let higher_candidates = remaining_rows[1..]
                .iter()
                .map(|&other| (column_entries[TriangularMatrix::<T>::row_offset(other)], other));
            let (min_distance, nearest) = lower_candidates
                .chain(higher_candidates)
                .fold((T::from_f64(f64::INFINITY), row), select_nearer);
            if let Some(previous) = self.0.pop_if(|previous| distances[(row, *previous)] <= min_distance) {
                return (row.min(previous), row.max(previous));
            }
            self.0.push(row);
            row = nearest;
        }
    }
}

#[inline]
pub fn remove_row(rows: &mut Vec<usize>, row: usize) {
    rows.remove(rows.partition_point(|&other| other < row));
}

/// Merges cluster `high` into cluster `low`, whose distances to `rows` become the size-weighted means.
#[inline]
pub fn merge_clusters<T: Real>(
    distances: &mut TriangularMatrix<T>,
    cluster_sizes: &mut [u32],
    (low, high): (usize, usize),
    rows: &[usize],
) {
    let high_weight =
        T::from_f64(f64::from(cluster_sizes[high]) / f64::from(cluster_sizes[low] + cluster_sizes[high]));
    for &other in rows.iter().filter(|&&other| other != low && other != high) {
        let low_distance = distances[(low, other)];
        let high_distance = distances[(high, other)];
        // In this form the mean of equal distances is exact, which preserves ties.
        distances[(low, other)] = low_distance + (high_distance - low_distance) * high_weight;
    }
    cluster_sizes[low] += cluster_sizes[high];
}
