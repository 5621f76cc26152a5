//! A table with one column per height, from which consecutive heights are read as one vector.

use std::ops::{Index, IndexMut};

use crate::simd::LANE_COUNT;

/// The values of [`LANE_COUNT`] consecutive heights.
pub type HeightWindow = [f32; LANE_COUNT];

/// Indexed by `(row, height)`. Each row is padded with zeros, so a window may extend past either end.
#[derive(Debug, Clone)]
pub(super) struct HeightTable {
    stride: usize,
    values: Box<[f32]>,
}

impl HeightTable {
    pub fn new(row_count: usize, height_count: usize) -> Self {
        let stride = height_count + LANE_COUNT;
        Self { stride, values: vec![0.0; row_count * stride + LANE_COUNT].into() }
    }

    /// The window that starts at `first_height`, which must be above `-LANE_COUNT` and at most the last height.
    #[inline(always)]
    pub fn get_window(&self, row: usize, first_height: isize) -> &HeightWindow {
        let start = (row * self.stride + LANE_COUNT).wrapping_add_signed(first_height);
        &self.values[start..start + LANE_COUNT].as_chunks().0[0]
    }

    #[inline(always)]
    pub fn get_window_mut(&mut self, row: usize, first_height: usize) -> &mut HeightWindow {
        let start = row * self.stride + LANE_COUNT + first_height;
        &mut self.values[start..start + LANE_COUNT].as_chunks_mut().0[0]
    }
}

impl Index<(usize, usize)> for HeightTable {
    type Output = f32;

    #[inline(always)]
    fn index(&self, (row, height): (usize, usize)) -> &f32 {
        &self.values[row * self.stride + LANE_COUNT + height]
    }
}

impl IndexMut<(usize, usize)> for HeightTable {
    #[inline(always)]
    fn index_mut(&mut self, (row, height): (usize, usize)) -> &mut f32 {
        &mut self.values[row * self.stride + LANE_COUNT + height]
    }
}
