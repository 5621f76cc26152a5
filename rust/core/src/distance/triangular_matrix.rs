//! Packed storage of a symmetric distance matrix.

use std::ops::{Index, IndexMut};

use crate::memory::allocate_filled;
use crate::simd::Real;
use crate::{Error, Result};

/// The maximum number of cells in a distance matrix, at which it takes 5 GB in single precision.
pub const MAX_ROW_COUNT: usize = 50_000;

const SIZE_HINT: &str = "split the cells into clones";

/// The strict lower triangle of a symmetric matrix, in row-major order.
///
/// Row `i` has the columns `0..i`. An index `(i, j)` may be in either order, but `i` must differ from `j`.
#[derive(Debug, Clone, PartialEq)]
pub struct TriangularMatrix<T> {
    row_count: usize,
    pub(crate) values: Vec<T>,
}

pub(super) fn check_row_count(row_count: usize) -> Result<()> {
    if row_count <= MAX_ROW_COUNT {
        return Ok(());
    }
    Err(Error::LimitExceeded(format!(
        "{row_count} rows are too many for a distance matrix (maximum {MAX_ROW_COUNT}); {SIZE_HINT}"
    )))
}

impl<T: Real> TriangularMatrix<T> {
    /// Allocates a zero matrix of at most [`MAX_ROW_COUNT`] rows, plus one for the founder.
    pub fn from_zeros(row_count: usize) -> Result<Self> {
        check_row_count(row_count.saturating_sub(1))?;
        let values =
            allocate_filled(T::from_f64(0.0), Self::row_offset(row_count), "the distance matrix", SIZE_HINT)?;
        Ok(Self { row_count, values })
    }

    /// Builds a matrix from `get_entry(row, column)`, which is called for each `column < row`.
    pub fn from_fn(row_count: usize, mut get_entry: impl FnMut(usize, usize) -> T) -> Self {
        let mut values = Vec::with_capacity(Self::row_offset(row_count));
        for row in 1..row_count {
            values.extend((0..row).map(|column| get_entry(row, column)));
        }
        Self { row_count, values }
    }

    /// The number of rows, including the empty first row.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The index in `values` at which `row` starts, which is also the number of pairs of `row` items.
    #[inline(always)]
    pub(crate) fn row_offset(row: usize) -> usize {
        row * row.wrapping_sub(1) / 2
    }

    /// The index in `values` of the entry for two different rows.
    #[inline(always)]
    pub(super) fn entry_offset(first: usize, second: usize) -> usize {
        Self::row_offset(first.max(second)) + first.min(second)
    }

    /// The entries of `row` in the columns `0..row`.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[T] {
        &self.values[Self::row_offset(row)..][..row]
    }

    /// The mutable rows, in order.
    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut [T]> {
        let mut remaining = self.values.as_mut_slice();
        (0..self.row_count).map(move |row| remaining.split_off_mut(..row).unwrap_or_default())
    }
}

impl<T: Real> Index<(usize, usize)> for TriangularMatrix<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, (first, second): (usize, usize)) -> &T {
        &self.values[Self::entry_offset(first, second)]
    }
}

impl<T: Real> IndexMut<(usize, usize)> for TriangularMatrix<T> {
    #[inline(always)]
    fn index_mut(&mut self, (first, second): (usize, usize)) -> &mut T {
        &mut self.values[Self::entry_offset(first, second)]
    }
}
