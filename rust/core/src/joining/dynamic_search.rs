//! The pair search and the matrix update of neighbor joining, for large matrices.
//!
//! The pair to join minimizes `d(i, j) - u(i) - u(j)`, where the *divergence* `u(i)` is the sum of row `i`
//! divided by `row_count - 2`. As in dynamic neighbor joining (Clausen 2023), each row has a lower bound, and
//! is scanned only if that bound could improve on the best pair. Here the bound is on `d(i, j) - u(j)` alone,
//! and each join lowers it by the largest increase of any `u`. This is valid for non-metric matrices too, and
//! stays tight across a block of tied rows.

use crate::distance::TriangularMatrix;
use crate::simd::{LANE_COUNT, Real, multiversioned};

/// The state of neighbor joining on a matrix of at least four rows.
pub struct DynamicSearch<'a, T> {
    distances: &'a mut TriangularMatrix<T>,
    /// The number of leading rows that are still active.
    row_count: usize,
    row_sums: Vec<f64>,
    divergences: Vec<T>,
    /// For each row `i`, a lower bound on `d(i, j) - u(j)` over all `j < i`.
    lower_bounds: Vec<f64>,
    /// Buffers for the full rows of the two joined nodes, their parent and the last node.
    scratch_rows: [Vec<T>; 4],
}

impl<'a, T: Real> DynamicSearch<'a, T> {
    pub fn new(distances: &'a mut TriangularMatrix<T>) -> Self {
        let row_count = distances.row_count();
        let row_sums = compute_row_sums(distances);
        Self {
            divergences: row_sums.iter().map(|sum| T::from_f64(sum / (row_count - 2) as f64)).collect(),
            lower_bounds: vec![f64::NEG_INFINITY; row_count],
            scratch_rows: std::array::from_fn(|_| vec![T::from_f64(0.0); row_count]),
            distances,
            row_count,
            row_sums,
        }
    }

    /// Finds the pair of rows to join, the lower row first.
    pub fn find_best_pair(&mut self) -> (usize, usize) {
        find_best_pair(self)
    }

    pub fn get_distance(&self, pair: (usize, usize)) -> f64 {
        self.distances[pair].to_f64()
    }

    pub fn get_row_sums(&self, (low, high): (usize, usize)) -> [f64; 2] {
        [self.row_sums[low], self.row_sums[high]]
    }

    /// Replaces the lower row of `pair` by the parent, and the higher row by the last row.
    pub fn join_pair(&mut self, pair: (usize, usize)) {
        join_pair(self, pair);
    }
}

#[inline(always)]
fn select_min<T: PartialOrd>(first: T, second: T) -> T {
    if second < first { second } else { first }
}

/// Reduces `compute_term(left[i], right[i])` in a fixed number of lanes, so that the result is the same for
/// every instruction set.
#[inline(always)]
fn reduce_pairs<Left: Copy, Right: Copy, T: Copy>(
    left: &[Left],
    right: &[Right],
    identity: T,
    compute_term: impl Fn(Left, Right) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let (left_blocks, left_tail) = left.as_chunks::<LANE_COUNT>();
    let (right_blocks, right_tail) = right[..left.len()].as_chunks::<LANE_COUNT>();
    let mut lanes = [identity; LANE_COUNT];
    for (left, right) in left_blocks.iter().zip(right_blocks) {
        for lane in 0..LANE_COUNT {
            lanes[lane] = combine(lanes[lane], compute_term(left[lane], right[lane]));
        }
    }
    let tail_terms = left_tail.iter().zip(right_tail).map(|(&left, &right)| compute_term(left, right));
    lanes.into_iter().fold(tail_terms.fold(identity, &combine), combine)
}

#[inline(always)]
fn compute_sum<T: Real>(values: &[T]) -> f64 {
    reduce_pairs(values, values, 0.0, |value, _| value.to_f64(), |sum, value| sum + value)
}

#[inline(always)]
fn compute_min_difference<T: Real>(left: &[T], right: &[T]) -> T {
    reduce_pairs(left, right, T::from_f64(f64::INFINITY), |left, right| left - right, select_min)
}

/// Finds the first `i >= start` for which `is_match(left[i], right[i])`, testing one block of lanes at a time.
#[inline(always)]
fn find_first_match<Left: Copy, Right: Copy>(
    left: &[Left],
    right: &[Right],
    start: usize,
    is_match: impl Fn(Left, Right) -> bool,
) -> Option<usize> {
    let (left_blocks, _) = left[start..].as_chunks::<LANE_COUNT>();
    let (right_blocks, _) = right[start..].as_chunks::<LANE_COUNT>();
    let skipped_blocks = left_blocks.iter().zip(right_blocks).take_while(|(left, right)| {
        !(0..LANE_COUNT).fold(false, |has_match, lane| has_match | is_match(left[lane], right[lane]))
    });
    (start + skipped_blocks.count() * LANE_COUNT..left.len())
        .find(|&index| is_match(left[index], right[index]))
}

multiversioned!(
    fn compute_row_sums<T: Real>(distances: &TriangularMatrix<T>) -> Vec<f64> {
        let mut row_sums = vec![0.0; distances.row_count()];
        for row in 1..distances.row_count() {
            row_sums[row] = compute_sum(distances.row(row));
            row_sums.iter_mut().zip(distances.row(row)).for_each(|(sum, distance)| *sum += distance.to_f64());
        }
        row_sums
    }
);

multiversioned!(
    fn find_best_pair<T: Real>(search: &mut DynamicSearch<'_, T>) -> (usize, usize) {
        let bounds = &mut search.lower_bounds[..search.row_count];
        let divergences = &search.divergences[..search.row_count];
        let to_criterion = |bound: f64, divergence: T| bound - divergence.to_f64();
        bounds[0] = f64::INFINITY;
        // Scanning the row with the lowest bound first prunes most of the others.
        let min_bound = reduce_pairs(bounds, divergences, f64::INFINITY, to_criterion, select_min);
        let mut next_row = find_first_match(bounds, divergences, 1, |bound, divergence| {
            to_criterion(bound, divergence) <= min_bound
        });
        let mut min_criterion = f64::INFINITY;
        let mut best_row = 1;
        let mut scan_start = 1;
        while let Some(row) = next_row {
            bounds[row] = compute_min_difference(search.distances.row(row), divergences).to_f64();
            let criterion = to_criterion(bounds[row], divergences[row]);
            if criterion < min_criterion {
                min_criterion = criterion;
                best_row = row;
            }
            // An improvement within the rounding error counts as a tie.
            let threshold = min_criterion - min_criterion.abs() * T::EPSILON;
            next_row = find_first_match(bounds, divergences, scan_start, |bound, divergence| {
                to_criterion(bound, divergence) < threshold
            });
            scan_start = next_row.map_or(scan_start, |row| row + 1);
        }
        let row_minimum = T::from_f64(bounds[best_row]);
        let is_minimum = |distance: T, divergence: T| distance - divergence <= row_minimum;
        let best_column = find_first_match(search.distances.row(best_row), divergences, 0, is_minimum);
        (best_column.unwrap_or(0), best_row)
    }
);

multiversioned!(
    fn join_pair<T: Real>(search: &mut DynamicSearch<'_, T>, pair: (usize, usize)) {
        let (low, high) = pair;
        let row_count = search.row_count;
        let last = row_count - 1;
        let [low_row, high_row, parent_row, last_row] =
            search.scratch_rows.each_mut().map(|row| &mut row[..row_count]);
        let pair_distance = search.distances[pair];
        let compute_parent_distance = |low_distance: T, high_distance: T| {
            (low_distance + high_distance - pair_distance) * T::from_f64(0.5)
        };
        low_row[..low].copy_from_slice(search.distances.row(low));
        high_row[..high].copy_from_slice(search.distances.row(high));
        last_row[..last].copy_from_slice(search.distances.row(last));

        // The rest of each row is stored as a column, with one cache miss per entry: read and write it in one pass.
        let values = &mut search.distances.values[..];
        let row_offset = TriangularMatrix::<T>::row_offset;
        for row in low + 1..high {
            low_row[row] = values[row_offset(row) + low];
            values[row_offset(row) + low] = compute_parent_distance(low_row[row], high_row[row]);
        }
        for row in high + 1..row_count {
            let entries = &mut values[row_offset(row)..][..=high];
            let low_distance = entries[low];
            let high_distance = entries[high];
            low_row[row] = low_distance;
            high_row[row] = high_distance;
            entries[low] = compute_parent_distance(low_distance, high_distance);
            entries[high] = last_row[row];
        }

        let row_sums = &mut search.row_sums[..row_count];
        let divergences = &mut search.divergences[..row_count];
        low_row[high] = low_row[last];
        high_row[high] = high_row[last];
        row_sums[high] = row_sums[last];
        divergences[high] = divergences[last];
        for row in 0..last {
            let low_distance = low_row[row];
            let high_distance = high_row[row];
            parent_row[row] = compute_parent_distance(low_distance, high_distance);
            row_sums[row] += parent_row[row].to_f64() - low_distance.to_f64() - high_distance.to_f64();
        }
        parent_row[low] = T::from_f64(0.0);
        row_sums[low] = compute_sum(&parent_row[..last]);
        let old_divergences = low_row;
        old_divergences.copy_from_slice(divergences);
        let scale = 1.0 / (last - 2) as f64;
        divergences
            .iter_mut()
            .zip(&*row_sums)
            .for_each(|(divergence, sum)| *divergence = T::from_f64(sum * scale));
        old_divergences[low] = T::from_f64(f64::INFINITY);
        let bound_shift = compute_min_difference(&old_divergences[..last], divergences).to_f64();

        values[row_offset(low)..][..low].copy_from_slice(&parent_row[..low]);
        let bounds = &mut search.lower_bounds[..row_count];
        bounds.iter_mut().for_each(|bound| *bound += bound_shift);
        let mut update_bounds = |new_row: usize, distances: &[T]| {
            for (bound, &distance) in bounds[new_row + 1..].iter_mut().zip(&distances[new_row + 1..]) {
                *bound = select_min(*bound, (distance - divergences[new_row]).to_f64());
            }
            bounds[new_row] = compute_min_difference(&distances[..new_row], divergences).to_f64();
        };
        update_bounds(low, parent_row);
        if high < last {
            last_row[low] = parent_row[high];
            values[row_offset(high)..][..high].copy_from_slice(&last_row[..high]);
            update_bounds(high, last_row);
        }
        search.row_count = last;
    }
);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::RngExt;

    use super::*;
    use crate::random::create_generator;
    use crate::tree::testing::create_seeded_config;

    /// Applies one join to a full matrix, with the same row order as [`DynamicSearch::join_pair`].
    fn join_reference_rows(matrix: &mut Vec<Vec<f64>>, (low, high): (usize, usize)) {
        let pair_distance = matrix[low][high];
        let parent_row: Vec<f64> =
            matrix.iter().map(|row| (row[low] + row[high] - pair_distance) / 2.0).collect();
        for (row, &distance) in matrix.iter_mut().zip(&parent_row) {
            row[low] = distance;
        }
        matrix[low] = parent_row;
        matrix.swap_remove(high);
        for row in matrix {
            row.swap_remove(high);
        }
    }

    proptest! {
        #![proptest_config(create_seeded_config(100))]

        /// Ties allow many trees, so each step is checked against every pair.
        #[test]
        fn find_best_pair_minimizes_criterion_in_every_step(
            row_count in 5..90usize,
            level_count in prop::sample::select(vec![1, 2, 5, 100_000]),
            seed: u64,
        ) {
            let mut generator = create_generator(seed, 0);
            let sample_distance = |_, _| generator.random_range(0..level_count) as f32 / level_count as f32;
            let mut distances = TriangularMatrix::from_fn(row_count, sample_distance);
            let get_entry = |row, column| if row == column { 0.0 } else { distances[(row, column)].into() };
            let mut reference: Vec<Vec<f64>> =
                (0..row_count).map(|row| (0..row_count).map(|column| get_entry(row, column)).collect()).collect();
            let mut search = DynamicSearch::new(&mut distances);
            for row_count in (5..=row_count).rev() {
                let divergences: Vec<f64> =
                    reference.iter().map(|row| row.iter().sum::<f64>() / (row_count - 2) as f64).collect();
                let compute_criterion =
                    |(low, high): (usize, usize)| reference[low][high] - divergences[low] - divergences[high];
                let pairs = (0..row_count).flat_map(|high| (0..high).map(move |low| (low, high)));
                let min_criterion = pairs.map(compute_criterion).fold(f64::INFINITY, f64::min);
                let pair = search.find_best_pair();
                prop_assert!(compute_criterion(pair) <= min_criterion + 2e-6);
                search.join_pair(pair);
                join_reference_rows(&mut reference, pair);
            }
        }
    }
}
