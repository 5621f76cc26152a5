//! Arithmetic that is generic over floating-point precision.

use std::ops::{Add, Div, Mul, Sub};

/// A floating-point type: `f64` for small matrices, and `f32` where memory and bandwidth are the limit.
pub trait Real:
    Copy
    + Send
    + Sync
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The machine epsilon of the type.
    const EPSILON: f64;

    /// Rounds `value` to the nearest value of the type.
    fn from_f64(value: f64) -> Self;

    /// Converts to `f64` exactly.
    fn to_f64(self) -> f64;
}

macro_rules! implement_real {
    ($float:ty) => {
        impl Real for $float {
            const EPSILON: f64 = <$float>::EPSILON as f64;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    };
}
implement_real!(f32);
implement_real!(f64);
