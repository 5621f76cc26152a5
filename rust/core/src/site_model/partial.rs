//! Partial likelihood buffers, and views of one partition's columns in them.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::simd::{LANE_COUNT, Lanes};

/// The partial likelihoods of all columns at one point of a tree.
///
/// An *inside* partial is the likelihood of the cells below the point, for each state at the point.
/// An *outside* partial is the joint probability of each state and of all other cells. Columns are
/// stored in blocks of [`LANE_COUNT`], and each block has one vector per row of its process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Partial {
    vectors: Box<[Lanes]>,
}

impl Partial {
    pub(super) fn from_vectors(vectors: Vec<Lanes>) -> Self {
        Self { vectors: vectors.into() }
    }

    #[inline(always)]
    pub fn vectors(&self) -> &[Lanes] {
        &self.vectors
    }

    #[inline(always)]
    pub fn vectors_mut(&mut self) -> &mut [Lanes] {
        &mut self.vectors
    }

    /// Overwrites this partial with another of the same model.
    #[inline]
    pub fn copy_from(&mut self, source: &Self) {
        self.vectors.copy_from_slice(&source.vectors);
    }
}

/// The location of a partition's columns in a [`Partial`].
#[derive(Debug, Clone, Copy)]
pub(super) struct ColumnLayout {
    /// The index of the first vector of the partition's column group.
    pub first_vector: usize,
    pub row_count: usize,
    /// The index of the partition's first column within its group.
    pub first_column: usize,
}

/// One partition's columns of a [`Partial`], indexed by `(row, column)`.
pub(super) struct ColumnView<Vectors> {
    vectors: Vectors,
    layout: ColumnLayout,
}

pub(super) type Columns<'a> = ColumnView<&'a [Lanes]>;
pub(super) type ColumnsMut<'a> = ColumnView<&'a mut [Lanes]>;

impl<Vectors> ColumnView<Vectors> {
    #[inline(always)]
    pub fn new(vectors: Vectors, layout: ColumnLayout) -> Self {
        Self { vectors, layout }
    }

    #[inline(always)]
    pub fn row_count(&self) -> usize {
        self.layout.row_count
    }

    /// The vector index and the lane of an entry.
    #[inline(always)]
    fn locate_entry(&self, (row, column): (usize, usize)) -> (usize, usize) {
        let column = self.layout.first_column + column;
        (self.layout.first_vector + column / LANE_COUNT * self.layout.row_count + row, column % LANE_COUNT)
    }
}

impl ColumnsMut<'_> {
    /// Sets each row of a column to `get_value(row)`.
    #[inline(always)]
    pub fn fill_column(&mut self, column: usize, get_value: impl Fn(usize) -> f32) {
        let (vector_index, lane) = self.locate_entry((0, column));
        for (row, vector) in self.vectors[vector_index..][..self.layout.row_count].iter_mut().enumerate() {
            vector.0[lane] = get_value(row);
        }
    }

    /// Writes the tip partial of a heritable loss. A cell that has the loss always shows it, and any other
    /// cell shows it with `false_positive_probability`.
    #[inline(always)]
    pub fn write_loss_likelihoods(&mut self, column: usize, is_shown: bool, false_positive_probability: f32) {
        self[(0, column)] =
            if is_shown { false_positive_probability } else { 1.0 - false_positive_probability };
        self[(1, column)] = f32::from(is_shown);
    }
}

impl<Vectors: Deref<Target = [Lanes]>> Index<(usize, usize)> for ColumnView<Vectors> {
    type Output = f32;

    #[inline(always)]
    fn index(&self, entry: (usize, usize)) -> &f32 {
        let (vector_index, lane) = self.locate_entry(entry);
        &self.vectors[vector_index].0[lane]
    }
}

impl<Vectors: DerefMut<Target = [Lanes]>> IndexMut<(usize, usize)> for ColumnView<Vectors> {
    #[inline(always)]
    fn index_mut(&mut self, entry: (usize, usize)) -> &mut f32 {
        let (vector_index, lane) = self.locate_entry(entry);
        &mut self.vectors[vector_index].0[lane]
    }
}
