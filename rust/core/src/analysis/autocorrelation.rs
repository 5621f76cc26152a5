//! Quadratic forms of sparse features on a graph of cells, in time proportional to their nonzero entries.

use rayon::prelude::*;

use crate::{ProgressMonitor, Result};

/// A feature is constant in a colony if its variance is below this fraction of its squared mean.
const MIN_RELATIVE_VARIANCE: f64 = 1e-24;

/// A sparse matrix in compressed row or column layout.
#[derive(Debug, Clone, Copy)]
pub struct CompressedMatrix<'a> {
    /// Row or column `i` has the entries `offsets[i]..offsets[i + 1]`.
    pub offsets: &'a [i64],
    /// The other index of each entry.
    pub indices: &'a [i32],
    /// The value of each entry.
    pub values: &'a [f64],
}

impl CompressedMatrix<'_> {
    fn entries(&self, index: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let range = self.offsets[index] as usize..self.offsets[index + 1] as usize;
        self.indices[range.clone()].iter().zip(&self.values[range]).map(|(&i, &value)| (i as usize, value))
    }

    fn len(&self) -> usize {
        self.offsets.len() - 1
    }
}

/// For each row of the strict upper triangle of a symmetric matrix, sums the products of the weights over the
/// triangles whose lowest vertex it is.
pub fn sum_triangles(upper: CompressedMatrix, monitor: &ProgressMonitor) -> Result<Vec<f64>> {
    let sum_row = |dense: &mut Vec<f64>, row: usize| {
        monitor.check_cancelled()?;
        upper.entries(row).for_each(|(column, weight)| dense[column] = weight);
        let total =
            upper.entries(row).map(|(column, weight)| weight * multiply_row(upper, column, dense)).sum();
        upper.entries(row).for_each(|(column, _)| dense[column] = 0.0);
        Ok(total)
    };
    (0..upper.len()).into_par_iter().map_init(|| vec![0.0; upper.len()], sum_row).collect()
}

fn multiply_row(matrix: CompressedMatrix, row: usize, vector: &[f64]) -> f64 {
    matrix.entries(row).map(|(column, weight)| weight * vector[column]).sum()
}

/// A symmetric graph with no edge between colonies, whose cells are consecutive.
#[derive(Debug)]
pub struct CellGraph<'a> {
    /// The strict upper triangle of the weights.
    pub upper: CompressedMatrix<'a>,
    /// The total weight at each cell.
    pub degrees: &'a [f64],
    /// Colony `c` has the cells `colony_offsets[c]..colony_offsets[c + 1]`.
    pub colony_offsets: &'a [i64],
    /// For each colony, the sum of its weights, and then the coefficients of the first three cumulants under
    /// permutation, in the central power sums `p2`; `p2^2, p4`; and `p2^3, p2 p4, p3^2, p6`.
    pub coefficients: &'a [[f64; 8]],
}

/// Computes, for each column of `features` centered within colonies and scaled by a constant: the sum of
/// squares, the sum over edges of the weighted products, and the first three cumulants of that sum.
///
/// `row_cells` has the cell of each row of `features`, or -1. The result is NaN for a non-finite feature.
pub fn compute_quadratic_forms(
    graph: &CellGraph,
    features: CompressedMatrix,
    row_cells: &[i32],
    monitor: &ProgressMonitor,
) -> Result<Vec<[f64; 5]>> {
    let cell_count = graph.degrees.len();
    let create_buffers = || (vec![0.0; cell_count], vec![0u64; cell_count.div_ceil(64)], Vec::new());
    let process_feature = |(dense, bits, cells): &mut (Vec<f64>, Vec<u64>, Vec<usize>), feature: usize| {
        monitor.check_cancelled()?;
        let mut max_magnitude = f64::MIN_POSITIVE;
        for (row, value) in features.entries(feature) {
            if let Ok(cell) = usize::try_from(row_cells[row]) {
                dense[cell] += value;
                bits[cell / 64] |= u64::from(value != 0.0) << (cell % 64);
                max_magnitude = max_magnitude.max(value.abs());
            }
        }
        // Ascending cells are grouped by colony, and read the graph sequentially.
        cells.clear();
        for (index, word) in bits.iter_mut().enumerate() {
            while *word != 0 {
                cells.push(64 * index + word.trailing_zeros() as usize);
                *word &= *word - 1;
            }
        }
        cells.iter().for_each(|&cell| dense[cell] /= max_magnitude);
        let mut totals = [0.0; 5];
        let mut remaining = &cells[..];
        while let Some(&first) = remaining.first() {
            let colony = graph.colony_offsets.partition_point(|&offset| offset as usize <= first) - 1;
            let end = graph.colony_offsets[colony + 1] as usize;
            let (colony_cells, rest) = remaining.split_at(remaining.partition_point(|&cell| cell < end));
            let terms = compute_colony_terms(graph, colony, colony_cells, dense);
            totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
            remaining = rest;
        }
        cells.iter().for_each(|&cell| dense[cell] = 0.0);
        Ok(totals)
    };
    (0..features.len()).into_par_iter().map_init(create_buffers, process_feature).collect()
}

/// Computes one colony's terms of [`compute_quadratic_forms`], where `values` is nonzero at `cells` only.
fn compute_colony_terms(graph: &CellGraph, colony: usize, cells: &[usize], values: &mut [f64]) -> [f64; 5] {
    let cell_count = (graph.colony_offsets[colony + 1] - graph.colony_offsets[colony]) as f64;
    let zero_count = cell_count - cells.len() as f64;
    let original_mean = cells.iter().map(|&cell| values[cell]).sum::<f64>() / cell_count;
    if zero_count == 0.0 {
        // Centering in place avoids cancellation when the mean is large.
        cells.iter().for_each(|&cell| values[cell] -= original_mean);
    }
    let mean = cells.iter().map(|&cell| values[cell]).sum::<f64>() / cell_count;
    let compute_powers = |x: f64| [x * x, x * x * x, (x * x) * (x * x), (x * x * x) * (x * x * x)];
    let mut power_sums = compute_powers(-mean).map(|power| zero_count * power);
    let mut form = 0.0;
    for &cell in cells {
        let powers = compute_powers(values[cell] - mean);
        power_sums.iter_mut().zip(powers).for_each(|(sum, power)| *sum += power);
        form += values[cell] * (multiply_row(graph.upper, cell, values) - mean * graph.degrees[cell]);
    }
    let [p2, p3, p4, p6] = power_sums;
    if p2 <= MIN_RELATIVE_VARIANCE * cell_count * original_mean * original_mean {
        return [0.0; 5];
    }
    let [total_weight, c1, c22, c4, c222, c24, c33, c6] = graph.coefficients[colony];
    [
        p2,
        form + mean * mean * total_weight,
        c1 * p2,
        c22 * p2 * p2 + c4 * p4,
        c222 * p2 * p2 * p2 + c24 * p2 * p4 + c33 * p3 * p3 + c6 * p6,
    ]
}
