//! The length of a cell cycle on the time grid.

/// The fraction of cell cycles whose length is geometric, so that one atypical cycle cannot exclude a tree.
pub(super) const IRREGULAR_CYCLE_FRACTION: f64 = 0.02;
pub(super) const MIN_PROBABILITY: f64 = 1e-12;

/// The distribution of a cell cycle's length, indexed by the number of grid steps.
pub(super) struct CycleLength {
    /// The probability of exactly this length.
    pub pmf: Vec<f64>,
    /// The probability of at least this length.
    pub survival: Vec<f64>,
}

impl CycleLength {
    /// The gamma density is normalized over at least this multiple of its mean.
    const NORMALIZATION_RANGE: f64 = 4.0;
    /// In grid steps. A narrower distribution would favor means that are integer numbers of steps.
    const MIN_STANDARD_DEVIATION: f64 = 0.5;
    /// In grid steps. No cycle is shorter than one step.
    const MIN_MEAN: f64 = 1.5;

    /// A discretized gamma distribution, mixed with a geometric one of the same `mean`.
    pub fn from_gamma(step_count: usize, mean: f64, spread: f64) -> Self {
        let mean = mean.max(Self::MIN_MEAN);
        let shape = spread.max(Self::MIN_STANDARD_DEVIATION / mean).powi(-2);
        let compute_density = |length: usize| {
            let relative_length = length as f64 / mean;
            libm::exp((shape - 1.0) * libm::log(relative_length) - shape * (relative_length - 1.0))
        };
        let max_length = step_count.max((Self::NORMALIZATION_RANGE * mean) as usize);
        let densities: Vec<f64> = (1..=max_length).map(compute_density).collect();
        let scale = (1.0 - IRREGULAR_CYCLE_FRACTION) / densities.iter().sum::<f64>();
        let mut geometric_tail = IRREGULAR_CYCLE_FRACTION;
        let mut pmf = vec![0.0];
        for density in &densities[..step_count] {
            pmf.push(scale * density + geometric_tail / mean);
            geometric_tail -= geometric_tail / mean;
        }
        Self::from_pmf(pmf)
    }

    /// An equal mixture of a whole cycle and the residual of a cycle that is already in progress.
    pub fn build_founder_cycle(&self) -> Self {
        let mean: f64 = self.survival[1..].iter().sum();
        let mut pmf: Vec<f64> = self
            .pmf
            .iter()
            .zip(&self.survival)
            .map(|(mass, survival)| 0.5 * (mass + survival / mean))
            .collect();
        pmf[0] = 0.0;
        Self::from_pmf(pmf)
    }

    fn from_pmf(pmf: Vec<f64>) -> Self {
        let subtract_mass =
            |tail: &mut f64, mass: &f64| Some(std::mem::replace(tail, *tail - mass).max(MIN_PROBABILITY));
        Self { survival: pmf.iter().scan(1.0, subtract_mass).collect(), pmf }
    }
}
