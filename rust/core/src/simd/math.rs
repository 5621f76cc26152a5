//! Branch-free approximations of elementary functions, which the compiler can vectorize.

use std::f32::consts::{LN_2, LOG2_E, SQRT_2};

const MANTISSA_BITS: u32 = 23;
const EXPONENT_BIAS: i32 = 127;
/// Adding this to a float leaves the nearest integer in the low bits of the mantissa.
const ROUNDING_OFFSET: f32 = 1.5 * (1 << MANTISSA_BITS) as f32;
const MIN_EXP_ARGUMENT: f32 = -40.0;

/// The value of 1 in the output of [`fixed_point_ln`]. It is the largest scale at which the logarithm of any
/// `f32` can be rounded within the mantissa.
pub const FIXED_POINT_SCALE: f32 = (1 << 15) as f32;

/// Returns the maximum, or `second` if either value is NaN. Unlike `f32::max`, it is one instruction.
#[inline(always)]
pub fn fast_max(first: f32, second: f32) -> f32 {
    if first > second { first } else { second }
}

/// Returns the minimum, or `second` if either value is NaN. Unlike `f32::min`, it is one instruction.
#[inline(always)]
pub fn fast_min(first: f32, second: f32) -> f32 {
    if first < second { first } else { second }
}

/// Approximates `exp(max(x, -40))` for `x <= 0`, with a relative error below 1e-5.
#[inline(always)]
pub fn fast_exp(x: f32) -> f32 {
    let x = fast_max(x, MIN_EXP_ARGUMENT);
    let offset_exponent = x * LOG2_E + ROUNDING_OFFSET;
    let remainder = x - (offset_exponent - ROUNDING_OFFSET) * LN_2;
    let square = remainder * remainder;
    let taylor_series = (1.0 + remainder)
        + square * ((0.5 + remainder * (1.0 / 6.0)) + square * (1.0 / 24.0 + remainder * (1.0 / 120.0)));
    f32::from_bits(taylor_series.to_bits().wrapping_add(offset_exponent.to_bits() << MANTISSA_BITS))
}

/// Approximates the natural logarithm of a positive `x`, by the series of `2 atanh`.
#[inline(always)]
pub fn fast_ln(x: f32) -> f32 {
    let (exponent, scale) = extract_exponent(x * SQRT_2);
    let ratio = (x * scale - 1.0) / (x * scale + 1.0);
    ratio * (2.0 + ratio * ratio * (2.0 / 3.0 + ratio * ratio * (2.0 / 5.0))) + exponent as f32 * LN_2
}

/// Computes [`fast_ln`] in units of 1 / [`FIXED_POINT_SCALE`], so that sums do not depend on their order.
#[inline(always)]
pub fn fixed_point_ln(x: f32) -> i32 {
    (fast_ln(x) * FIXED_POINT_SCALE + ROUNDING_OFFSET).to_bits().wrapping_sub(ROUNDING_OFFSET.to_bits())
        as i32
}

/// Returns the binary exponent `e = floor(log2(x))` of a positive `x`, and `2^-e`.
#[inline(always)]
pub fn extract_exponent(x: f32) -> (i32, f32) {
    let exponent = (x.to_bits() >> MANTISSA_BITS) as i32 - EXPONENT_BIAS;
    (exponent, f32::from_bits(((EXPONENT_BIAS - exponent) as u32) << MANTISSA_BITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_exp_and_fast_ln_match_standard_library() {
        for step in 0..4000 {
            let x = step as f32 * -0.01;
            assert!((fast_exp(x) / x.exp() - 1.0).abs() < 1e-5, "exp {x}");
            assert!((fast_ln(x.exp()) - x).abs() < 1e-5, "ln {x}");
        }
    }
}
