//! Computes distance matrices, one row at a time, for any metric.

use std::ops::Range;

use rayon::prelude::*;

use super::barcode::BarcodeProfiles;
use super::hamming::HammingProfiles;
use super::metric::DistanceMetric;
use super::triangular_matrix::{TriangularMatrix, check_row_count};
use crate::recording::{CellGroups, Colony, Readout};
use crate::simd::{Real, multiversioned};
use crate::{ColonyProgress, Result};

/// With fewer rows, the overhead of parallelism exceeds its benefit.
const MIN_PARALLEL_ROW_COUNT: usize = 128;
const MAX_ROWS_PER_TASK: usize = 32;
/// The side length of the tiles in which a triangle is transposed, so that each cache line is loaded once.
const TILE_SIZE: usize = 32;

/// Selected rows of a readout, encoded for fast comparison. Row `row_count` is the unedited founder.
pub struct DistanceProfiles {
    pub(super) row_count: usize,
    pub(super) site_count: usize,
    encoding: ProfileEncoding,
}

enum ProfileEncoding {
    Barcode(BarcodeProfiles),
    Hamming(HammingProfiles),
}

impl DistanceProfiles {
    /// Encodes the given `rows` of `readout`, which has `site_count` columns.
    pub fn new(readout: &Readout, site_count: usize, rows: &[u32], metric: DistanceMetric) -> Result<Self> {
        check_row_count(rows.len())?;
        let encoding = match readout {
            Readout::Counts { total, colocalized } => {
                ProfileEncoding::Barcode(BarcodeProfiles::new(total, colocalized, site_count, rows))
            }
            Readout::Characters { states, .. } => {
                let is_weighted = metric == DistanceMetric::WeightedHamming;
                ProfileEncoding::Hamming(HammingProfiles::new(states, site_count, rows, is_weighted))
            }
        };
        Ok(Self { row_count: rows.len(), site_count, encoding })
    }

    /// Encodes one row per group of the colony's cells.
    pub fn from_groups(colony: &Colony, groups: &CellGroups, metric: DistanceMetric) -> Result<Self> {
        Self::new(&colony.readout, colony.site_count(), groups.representatives(), metric)
    }

    /// Computes the distances between the rows. If `has_founder` is true, the founder is an extra last row.
    pub fn compute_triangle(
        &self,
        has_founder: bool,
        progress: &ColonyProgress,
    ) -> Result<TriangularMatrix<f32>> {
        let mut distances = TriangularMatrix::from_zeros(self.row_count + usize::from(has_founder))?;
        self.fill_rows(&mut distances.rows_mut().collect::<Vec<_>>(), progress)?;
        Ok(distances)
    }

    /// Writes the symmetric distance matrix to `output`, which must have `row_count * row_count` entries.
    pub fn write_square_matrix(&self, output: &mut [f64], progress: &ColonyProgress) -> Result<()> {
        let row_count = self.row_count;
        if let ProfileEncoding::Hamming(_) = self.encoding {
            // Computing each Hamming distance twice is faster than transposing a triangle.
            return self.fill_rows(&mut output.chunks_mut(row_count).collect::<Vec<_>>(), progress);
        }
        output.iter_mut().step_by(row_count + 1).for_each(|diagonal| *diagonal = 0.0);
        let (mut lower_rows, mut upper_rows): (Vec<_>, Vec<_>) =
            output.chunks_mut(row_count).enumerate().map(|(row, values)| values.split_at_mut(row)).unzip();
        self.fill_rows(&mut lower_rows, progress)?;
        upper_rows.par_chunks_mut(TILE_SIZE).enumerate().for_each(|(band_index, band)| {
            let first_row = band_index * TILE_SIZE;
            for first_column in (first_row..row_count).step_by(TILE_SIZE) {
                for (row, upper_row) in (first_row..).zip(band.iter_mut()) {
                    let columns = first_column.max(row + 1)..row_count.min(first_column + TILE_SIZE);
                    let entries = &mut upper_row[columns.start - row..columns.end - row];
                    for (entry, lower_row) in entries.iter_mut().zip(&lower_rows[columns]) {
                        *entry = lower_row[row];
                    }
                }
            }
        });
        Ok(())
    }

    /// Fills each `matrix[row]` with the distances from `row` to the first `matrix[row].len()` rows.
    fn fill_rows<T: Real>(&self, matrix: &mut [&mut [T]], progress: &ColonyProgress) -> Result<()> {
        let create_scratch = || vec![0.0; 2 * self.row_count];
        let fill_row = |scratch: &mut Vec<f32>, (row, distances): (usize, &mut &mut [T])| {
            progress.check_cancelled()?;
            let accumulators = &mut scratch[..2 * distances.len()];
            accumulators.fill(0.0);
            let (sums, weights) = accumulators.split_at_mut(distances.len());
            self.accumulate_terms(row, 0..self.site_count, sums, weights);
            // The diagonal is 0 even for a cell with no observed site.
            if let Some(diagonal_weight) = weights.get_mut(row) {
                *diagonal_weight = 1.0;
            }
            Ok(divide_by_weights(sums, weights, distances))
        };
        let has_undefined = if self.row_count < MIN_PARALLEL_ROW_COUNT {
            let mut scratch = create_scratch();
            let mut rows = matrix.iter_mut().enumerate();
            rows.try_fold(false, |has_undefined, row| Ok(has_undefined | fill_row(&mut scratch, row)?))?
        } else {
            let rows = matrix.par_iter_mut().enumerate().with_max_len(MAX_ROWS_PER_TASK);
            rows.map_init(create_scratch, fill_row).try_reduce(|| false, |left, right| Ok(left | right))?
        };
        if has_undefined {
            impute_undefined_distances(matrix, self.row_count);
        }
        Ok(())
    }

    /// Adds the terms and the weights of `sites`, for the pairs of `row` and each of the first `sums.len()` rows.
    pub(super) fn accumulate_terms(
        &self,
        row: usize,
        sites: Range<usize>,
        sums: &mut [f32],
        weights: &mut [f32],
    ) {
        match &self.encoding {
            ProfileEncoding::Barcode(profiles) => profiles.accumulate_terms(row, sites, sums, weights),
            ProfileEncoding::Hamming(profiles) => profiles.accumulate_terms(row, sites, sums, weights),
        }
    }
}

multiversioned!(
    /// Returns whether any distance is undefined (NaN) because its cells share no observed site.
    fn divide_by_weights<T: Real>(sums: &[f32], weights: &[f32], distances: &mut [T]) -> bool {
        let mut has_undefined = false;
        for ((distance, &sum), &weight) in distances.iter_mut().zip(sums).zip(weights) {
            *distance = T::from_f64(sum.into()) / T::from_f64(weight.into());
            has_undefined |= weight == 0.0;
        }
        has_undefined
    }
);

/// Replaces each NaN by the mean positive distance in the first `cell_count` rows, or by 1 if there is none.
pub(super) fn impute_undefined_distances<T: Real>(matrix: &mut [&mut [T]], cell_count: usize) {
    let distances = matrix[..cell_count].iter().flat_map(|row| row.iter()).map(|distance| distance.to_f64());
    let (sum, count) = distances
        .filter(|&distance| distance > 0.0)
        .fold((0.0, 0.0), |(sum, count), distance| (sum + distance, count + 1.0));
    let mean = T::from_f64(if count > 0.0 { sum / count } else { 1.0 });
    for distance in matrix.iter_mut().flat_map(|row| row.iter_mut()) {
        *distance = if distance.to_f64().is_nan() { mean } else { *distance };
    }
}
