//! Vectors that are laid out for SIMD registers.

use serde::{Deserialize, Serialize};

/// The number of values in [`Lanes`], which is the same on every CPU.
pub const LANE_COUNT: usize = 16;

/// A vector of `f32` values that fills one cache line.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[repr(align(64))]
pub struct Lanes(pub [f32; LANE_COUNT]);

impl Lanes {
    /// Creates a vector with `value` in every lane.
    #[inline(always)]
    pub const fn splat(value: f32) -> Self {
        Self([value; LANE_COUNT])
    }

    /// Replaces each lane by `operation(self[lane], other[lane])`.
    #[inline(always)]
    pub fn combine_with(&mut self, other: &Self, operation: impl Fn(f32, f32) -> f32) {
        for lane in 0..LANE_COUNT {
            self.0[lane] = operation(self.0[lane], other.0[lane]);
        }
    }

    /// Computes the maximum over the lanes. They must be nonnegative, because their bits are compared.
    #[inline(always)]
    pub fn reduce_max(&self) -> f32 {
        f32::from_bits(self.0.iter().fold(0, |max_bits, value| max_bits.max(value.to_bits())))
    }
}
