//! Multiplicative noise.

use rand_distr::{Distribution, Gamma};

use crate::random::RandomGenerator;

/// A gamma distribution with mean 1. With infinite shape it is the constant 1, and draws no random numbers.
#[derive(Debug, Clone, Copy)]
pub(super) struct GammaFactor(Option<Gamma<f64>>);

impl GammaFactor {
    pub fn from_shape(shape: f64) -> Self {
        Self(shape.is_finite().then(|| Gamma::new(shape, shape.recip()).ok()).flatten())
    }

    /// `cv` is the coefficient of variation.
    pub fn from_cv(cv: f64) -> Self {
        Self::from_shape(cv.powi(-2))
    }

    #[inline]
    pub fn sample(&self, rng: &mut RandomGenerator) -> f64 {
        self.0.map_or(1.0, |gamma| gamma.sample(rng))
    }
}
