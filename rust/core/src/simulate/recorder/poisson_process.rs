//! Rare events at many targets (sites or cassettes) on many branches.

use rand::RngExt;
use rand_distr::Exp1;

use crate::random::RandomGenerator;

/// Above this many expected events per target, one draw per target is cheaper than one per event.
const MAX_EVENTWISE_SCALED_LENGTH: f64 = 1.0;

/// The superposition of the Poisson processes of all targets, continued from one branch to the next, so that
/// the cost is proportional to the number of events.
pub(super) struct PoissonProcess {
    target_count: usize,
    /// The cumulative intensity that remains until the next event.
    residual_intensity: f64,
}

impl PoissonProcess {
    pub fn new(target_count: usize, rng: &mut RandomGenerator) -> Self {
        Self { target_count, residual_intensity: rng.sample(Exp1) }
    }

    /// Calls `apply_event` at least once for a target with probability `1 - exp(-scaled_length * rate)`,
    /// where `rate` is `get_relative_rate(target)`. Rates are in [0, 1], and are applied by thinning.
    #[inline(always)]
    pub fn simulate_branch(
        &mut self,
        scaled_length: f64,
        get_relative_rate: impl Fn(usize) -> f64,
        rng: &mut RandomGenerator,
        mut apply_event: impl FnMut(usize, &mut RandomGenerator),
    ) {
        if scaled_length > MAX_EVENTWISE_SCALED_LENGTH {
            for target in 0..self.target_count {
                if rng.sample::<f64, _>(Exp1) < scaled_length * get_relative_rate(target) {
                    apply_event(target, rng);
                }
            }
            return;
        }
        self.residual_intensity -= scaled_length * self.target_count as f64;
        while self.residual_intensity < 0.0 {
            let target = rng.random_range(0..self.target_count as u32) as usize;
            let relative_rate = get_relative_rate(target);
            if relative_rate >= 1.0 || rng.random::<f64>() < relative_rate {
                apply_event(target, rng);
            }
            self.residual_intensity += rng.sample::<f64, _>(Exp1);
        }
    }
}
