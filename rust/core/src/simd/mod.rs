//! Vectorizable arithmetic, and the CPU targets for which kernels are compiled.
//!
//! Kernels are plain loops over a fixed number of lanes, and no multiply-add is fused, so every CPU
//! computes bitwise identical results.

mod lanes;
mod math;
mod real;

pub use lanes::{LANE_COUNT, Lanes};
pub use math::{FIXED_POINT_SCALE, extract_exponent, fast_exp, fast_ln, fast_max, fast_min, fixed_point_ln};
pub use real::Real;

/// Compiles a free function once per CPU target, and selects the best version at run time.
///
/// Invoke it with parentheses, so that rustfmt formats the function. Only the code that is inlined into
/// the function uses the target's instructions.
macro_rules! multiversioned {
    ($($function:tt)*) => {
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512vpopcntdq+popcnt+bmi1",
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+popcnt+bmi1",
            "x86_64+avx2+popcnt+bmi1",
        ))]
        $($function)*
    };
}
pub(crate) use multiversioned;
