//! Builds trees from a distance matrix that the caller supplies. The matrix is validated while it is copied.

use rayon::prelude::*;

use super::neighbor_joining::run_neighbor_joining;
use super::upgma::run_upgma;
use crate::distance::TriangularMatrix;
use crate::random::order_by_name_hash;
use crate::simd::{Real, multiversioned};
use crate::tree::{CellTree, Tree, clamp_negative_lengths};
use crate::{ColonyProgress, Error, NameList, Result};

/// Matrices of up to this many rows are joined in double precision, and larger ones in single precision.
const MAX_DOUBLE_PRECISION_ROW_COUNT: usize = 512;
/// Sums of larger distances could overflow single precision.
const MAX_DISTANCE: f64 = 1e30;
/// The relative tolerance of symmetry, and the absolute tolerance of the zero diagonal.
const TOLERANCE: f64 = 1e-6;
/// The number of rows that are read together, so that each of their columns fills whole cache lines.
const BAND_HEIGHT: usize = 16;

/// The algorithm that builds a tree from a matrix.
#[derive(Debug, Clone, Copy)]
pub enum JoiningCriterion {
    /// Neighbor joining. The tree is unrooted, and negative branch lengths are set to 0.
    NeighborJoining,
    /// Average linkage. The tree is rooted and ultrametric.
    Upgma,
}

impl JoiningCriterion {
    fn join_rows<T: Real>(
        self,
        distances: TriangularMatrix<T>,
        progress: &ColonyProgress,
    ) -> Result<CellTree> {
        let row_count = distances.row_count();
        match self {
            Self::NeighborJoining => run_neighbor_joining(distances, progress).map(clamp_negative_lengths),
            Self::Upgma => run_upgma(distances, vec![1; row_count], progress),
        }
    }
}

/// The row names of one or more matrices, and the seeded order of the rows that breaks ties.
pub struct MatrixLeaves<'a> {
    names: &'a NameList,
    /// The input row of each row of the copied matrix.
    row_order: Vec<usize>,
    ordered_names: NameList,
}

impl<'a> MatrixLeaves<'a> {
    /// Orders the rows by a hash of `names` and `seed`.
    pub fn new(names: &'a NameList, seed: u64) -> Self {
        let row_order = order_by_name_hash(seed, names, 0..names.len());
        Self { names, ordered_names: row_order.iter().map(|&row| &names[row]).collect(), row_order }
    }

    /// Whether [`Self::build_tree`] is single-threaded, and too fast to be worth dispatching to a thread pool.
    pub fn is_small(&self) -> bool {
        self.row_order.len() <= MAX_DOUBLE_PRECISION_ROW_COUNT
    }

    /// Builds the tree of `values`: a row-major square matrix, or a condensed one as from SciPy's `pdist`.
    pub fn build_tree<V: Real>(
        &self,
        values: &[V],
        criterion: JoiningCriterion,
        progress: &ColonyProgress,
    ) -> Result<Tree> {
        let row_count = self.row_order.len();
        let is_square = values.len() == row_count * row_count;
        if row_count == 0 || (!is_square && values.len() != row_count * (row_count - 1) / 2) {
            return Err(Error::InvalidInput(format!(
                "matrix has {} entries, but there are {row_count} names; give one row per name",
                values.len()
            )));
        }
        let matrix = InputMatrix { values, row_count, is_square };
        let tree = if self.is_small() {
            self.copy_small_matrix(&matrix).map(|distances| criterion.join_rows(distances, progress))
        } else {
            self.copy_large_matrix(&matrix, progress)?
                .map(|distances| criterion.join_rows(distances, progress))
        };
        tree.ok_or_else(|| self.build_validation_error(&matrix))??.to_tree(&self.ordered_names)
    }

    /// Copies the symmetrized `matrix` in the seeded order, or returns `None` if it is invalid.
    fn copy_small_matrix<V: Real>(&self, matrix: &InputMatrix<V>) -> Option<TriangularMatrix<f64>> {
        let mut is_valid = matrix.has_zero_diagonal();
        let distances = TriangularMatrix::from_fn(matrix.row_count, |row, column| {
            let entry = matrix.get_entry(self.row_order[row], self.row_order[column]);
            let transposed = matrix.get_entry(self.row_order[column], self.row_order[row]);
            is_valid &= is_symmetric_distance(entry, transposed);
            (entry + transposed) / 2.0
        });
        is_valid.then_some(distances)
    }

    /// Copies the upper triangle of `matrix` in the seeded order, or returns `None` if it is invalid.
    fn copy_large_matrix<V: Real>(
        &self,
        matrix: &InputMatrix<V>,
        progress: &ColonyProgress,
    ) -> Result<Option<TriangularMatrix<f32>>> {
        let mut distances = TriangularMatrix::from_zeros(matrix.row_count)?;
        let mut targets: Vec<RowTarget> = (self.row_order.iter().zip(distances.rows_mut()))
            .map(|(&input_row, output)| RowTarget { input_row, output })
            .collect();
        targets.sort_unstable_by_key(|target| target.input_row);
        let create_band = || vec![V::from_f64(0.0); BAND_HEIGHT * matrix.row_count];
        let validities = targets.par_chunks_mut(BAND_HEIGHT).map_init(create_band, |band, targets| {
            progress.check_cancelled().is_ok() && copy_band(matrix, &self.row_order, band, targets)
        });
        let is_valid = matrix.has_zero_diagonal() && validities.all(|is_valid| is_valid);
        progress.check_cancelled()?;
        Ok(is_valid.then_some(distances))
    }

    /// Builds an error that names the first invalid entry of `matrix`.
    fn build_validation_error<V: Real>(&self, matrix: &InputMatrix<V>) -> Error {
        let describe_entry = |(row, column): (usize, usize)| {
            let entry = matrix.get_entry(row, column);
            let transposed = matrix.get_entry(column, row);
            let problem = if row == column && matrix.is_diagonal_zero(row) {
                return None;
            } else if !is_valid_distance(entry) {
                format!("is {entry:?}; give a number from 0 to {MAX_DISTANCE:e}")
            } else if row == column {
                format!("is {entry:?}; give distances, not similarities, and set the diagonal to 0")
            } else if is_valid_distance(transposed) && !is_symmetric_distance(entry, transposed) {
                format!("is {entry:?} but {transposed:?} the other way; make the matrix symmetric")
            } else {
                return None;
            };
            Some(format!("the distance from {:?} to {:?} {problem}", &self.names[row], &self.names[column]))
        };
        let mut entries =
            (0..matrix.row_count).flat_map(|row| (0..matrix.row_count).map(move |column| (row, column)));
        let message = entries.find_map(describe_entry);
        Error::InvalidInput(
            message.unwrap_or_else(|| {
                "matrix changed while it was read; do not modify it during the call".into()
            }),
        )
    }
}

/// A row of the input matrix, and the row of the triangle to which it is copied.
struct RowTarget<'a> {
    input_row: usize,
    output: &'a mut [f32],
}

multiversioned!(
    /// Copies consecutive input rows to their `targets`, with the columns in `column_order`, and returns whether
    /// they are valid. `band` is a buffer for [`BAND_HEIGHT`] full rows.
    fn copy_band<V: Real>(
        matrix: &InputMatrix<'_, V>,
        column_order: &[usize],
        band: &mut [V],
        targets: &mut [RowTarget<'_>],
    ) -> bool {
        let row_count = matrix.row_count;
        let first_row = targets[0].input_row;
        let end_row = first_row + targets.len();
        // A condensed matrix has only the upper triangle, so the part left of the diagonal is read transposed.
        let get_column = |column: usize, start_row: usize| {
            &matrix.get_upper_row(column)[start_row - column - 1..][..end_row - start_row]
        };
        let mut tile = [[V::from_f64(0.0); BAND_HEIGHT]; BAND_HEIGHT];
        let tiled_column_count = if targets.len() == BAND_HEIGHT { first_row } else { 0 };
        for first_column in (0..tiled_column_count).step_by(BAND_HEIGHT) {
            (first_column..)
                .zip(&mut tile)
                .for_each(|(column, values)| values.copy_from_slice(get_column(column, first_row)));
            for (row, full_row) in band.chunks_exact_mut(row_count).take(BAND_HEIGHT).enumerate() {
                let entries = &mut full_row[first_column..first_column + BAND_HEIGHT];
                entries.iter_mut().zip(&tile).for_each(|(entry, column)| *entry = column[row]);
            }
        }
        for column in tiled_column_count..end_row - 1 {
            let start_row = first_row.max(column + 1);
            for (row, &value) in (start_row - first_row..).zip(get_column(column, start_row)) {
                band[row * row_count + column] = value;
            }
        }
        let mut is_valid = true;
        for (target, full_row) in targets.iter_mut().zip(band.chunks_exact_mut(row_count)) {
            let row = target.input_row;
            full_row[row + 1..].copy_from_slice(matrix.get_upper_row(row));
            let lower_row = if matrix.is_square { &matrix.values[row * row_count..] } else { &*full_row };
            for (entry, transposed) in full_row[..row].iter().zip(lower_row) {
                is_valid &= is_symmetric_distance(entry.to_f64(), transposed.to_f64());
            }
            for (output, &column) in target.output.iter_mut().zip(column_order) {
                *output = full_row[column].to_f64() as f32;
            }
        }
        is_valid
    }
);

#[inline(always)]
fn is_valid_distance(value: f64) -> bool {
    (0.0..=MAX_DISTANCE).contains(&value)
}

/// Whether `entry` is a valid distance that equals `transposed` within the tolerance.
#[inline(always)]
fn is_symmetric_distance(entry: f64, transposed: f64) -> bool {
    is_valid_distance(entry) & ((entry - transposed).abs() <= TOLERANCE * entry)
}

/// A borrowed matrix, either square or condensed.
struct InputMatrix<'a, V> {
    values: &'a [V],
    row_count: usize,
    is_square: bool,
}

impl<V: Real> InputMatrix<'_, V> {
    /// Returns the entries of `row` to the right of the diagonal.
    #[inline]
    fn get_upper_row(&self, row: usize) -> &[V] {
        let omitted_count = if self.is_square { 0 } else { (row + 1) * (row + 2) / 2 };
        &self.values[row * self.row_count + row + 1 - omitted_count..][..self.row_count - row - 1]
    }

    #[inline]
    fn get_entry(&self, row: usize, column: usize) -> f64 {
        if self.is_square {
            self.values[row * self.row_count + column].to_f64()
        } else if row == column {
            0.0
        } else {
            self.get_upper_row(row.min(column))[row.abs_diff(column) - 1].to_f64()
        }
    }

    fn is_diagonal_zero(&self, row: usize) -> bool {
        self.get_entry(row, row).abs() <= TOLERANCE
    }

    fn has_zero_diagonal(&self) -> bool {
        (0..self.row_count).all(|row| self.is_diagonal_zero(row))
    }
}
