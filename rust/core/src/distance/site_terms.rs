//! Cached per-site terms, from which bootstrap distances follow without comparing the cells again.

use super::profiles::{DistanceProfiles, impute_undefined_distances};
use super::triangular_matrix::TriangularMatrix;
use crate::recording::Readout;
use crate::simd::{LANE_COUNT, multiversioned};

/// The maximum of pairs times sites for a count readout, at which the terms take 64 MB.
const MAX_BARCODE_TERM_COUNT: usize = 1 << 23;
/// Characters are compared so fast that their terms are worth caching only while they fit in the CPU cache.
const MAX_HAMMING_TERM_COUNT: usize = 1 << 20;

type Triangle = TriangularMatrix<f32>;

/// The contribution of each site to the sum and to the weight of each pair of rows.
pub struct SiteDistanceTerms {
    /// The number of rows without the founder.
    cell_count: usize,
    row_count: usize,
    /// The number of pairs, padded to a multiple of [`LANE_COUNT`].
    stride: usize,
    /// For each site, `stride` terms followed by `stride` weights.
    terms: Vec<f32>,
}

impl SiteDistanceTerms {
    /// Whether the terms of this many rows and sites are few enough to cache.
    pub fn is_within_size_limit(readout: &Readout, row_count: usize, site_count: usize) -> bool {
        let max_term_count = match readout {
            Readout::Counts { .. } => MAX_BARCODE_TERM_COUNT,
            Readout::Characters { .. } => MAX_HAMMING_TERM_COUNT,
        };
        Triangle::row_offset(row_count + 1) * site_count <= max_term_count
    }

    /// Computes the terms of `profiles`. If `has_founder` is true, the founder is an extra last row.
    pub fn new(profiles: &DistanceProfiles, has_founder: bool) -> Self {
        let row_count = profiles.row_count + usize::from(has_founder);
        let stride = Triangle::row_offset(row_count).next_multiple_of(LANE_COUNT);
        let mut terms = vec![0.0; profiles.site_count * 2 * stride];
        for site in 0..profiles.site_count {
            let (sums, weights) = terms[site * 2 * stride..].split_at_mut(stride);
            for row in 1..row_count {
                let pairs = Triangle::row_offset(row)..Triangle::row_offset(row + 1);
                profiles.accumulate_terms(row, site..site + 1, &mut sums[pairs.clone()], &mut weights[pairs]);
            }
        }
        Self { cell_count: profiles.row_count, row_count, stride, terms }
    }

    /// Computes the distances in which each site counts `site_counts[site]` times. Row `i` of the result is
    /// row `row_order[i]` of the profiles, and the founder stays last.
    pub fn compute_triangle(&self, site_counts: &[u32], row_order: &[u32]) -> Triangle {
        let mut accumulators = vec![0.0; 2 * self.stride];
        let has_undefined = compute_weighted_means(self, site_counts, &mut accumulators);
        let get_source_row = |row: usize| row_order.get(row).map_or(row, |&source_row| source_row as usize);
        let mut distances = Triangle::from_fn(self.row_count, |row, column| {
            accumulators[Triangle::entry_offset(get_source_row(row), get_source_row(column))]
        });
        if has_undefined {
            impute_undefined_distances(&mut distances.rows_mut().collect::<Vec<_>>(), self.cell_count);
        }
        distances
    }
}

multiversioned!(
    /// Writes the distances to the first half of the zeroed `accumulators`, and returns whether any is NaN.
    fn compute_weighted_means(
        cache: &SiteDistanceTerms,
        site_counts: &[u32],
        accumulators: &mut [f32],
    ) -> bool {
        for (site, &count) in site_counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let terms = &cache.terms[site * accumulators.len()..];
            accumulators
                .iter_mut()
                .zip(terms)
                .for_each(|(accumulator, term)| *accumulator += count as f32 * term);
        }
        let (sums, weights) = accumulators.split_at_mut(cache.stride);
        sums.iter_mut().zip(&*weights).for_each(|(sum, weight)| *sum /= weight);
        let pair_count = Triangle::row_offset(cache.row_count);
        weights[..pair_count].iter().fold(false, |has_undefined, &weight| has_undefined | (weight == 0.0))
    }
);
