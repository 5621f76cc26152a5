//! The distribution of a barcode's true colocalized fraction, given its counts (Frieda et al. 2017,
//! supplementary methods 1).

use std::array::from_fn;

/// The measured fraction is clipped to this distance from 0 and 1, to allow for imaging errors.
const MIN_FRACTION: f64 = 0.04;
/// The support is truncated where the log density is this far below its value at the measured fraction.
const MAX_LOG_DENSITY_DROP: f64 = 15.0;
/// The search for each truncation point starts this many half standard deviations from the measured fraction.
const MIN_TAIL_STEP_COUNT: i32 = 10;
const INTERVAL_COUNT: usize = 32;

/// The binomial distribution of the fraction `X`, made continuous with gamma functions and normalized.
///
/// It is tabulated on its own subinterval of [0, 1], so the accuracy does not depend on the total count.
#[derive(Debug, Clone)]
pub struct FractionDistribution {
    lower_bound: f64,
    interval_width: f64,
    mean: f64,
    /// The probability mass at each grid point.
    quadrature_weights: [f32; INTERVAL_COUNT + 1],
    /// The polynomial coefficients of `E max(x - X, 0)`, the integral of the CDF, in units of `interval_width`:
    /// a cubic on each interval, and a line beyond the last.
    cdf_integral_spline: [[f32; 4]; INTERVAL_COUNT + 1],
}

impl FractionDistribution {
    pub fn from_counts(total: u32, colocalized: u32) -> Self {
        let total = f64::from(total.max(1));
        let fraction = (f64::from(colocalized) / total).clamp(MIN_FRACTION, 1.0 - MIN_FRACTION);
        let log_odds = libm::log(fraction / (1.0 - fraction));
        let compute_log_density = |x: f64| {
            x * total * log_odds - libm::lgamma(x * total + 1.0) - libm::lgamma((1.0 - x) * total + 1.0)
        };
        let peak_log_density = compute_log_density(fraction);
        let find_truncation_point = |limit: f64| {
            let step = (fraction * (1.0 - fraction) / total).sqrt().copysign(limit - fraction) / 2.0;
            let mut points =
                (MIN_TAIL_STEP_COUNT..).map(|count| (fraction + f64::from(count) * step).clamp(0.0, 1.0));
            points
                .find(|&x| x == limit || compute_log_density(x) < peak_log_density - MAX_LOG_DENSITY_DROP)
                .unwrap_or(limit)
        };
        let lower_bound = find_truncation_point(0.0);
        let interval_width = (find_truncation_point(1.0) - lower_bound) / INTERVAL_COUNT as f64;
        // The unnormalized density at the ends and the midpoints of the intervals.
        let densities: [f64; 2 * INTERVAL_COUNT + 1] = from_fn(|index| {
            libm::exp(
                compute_log_density(lower_bound + index as f64 * interval_width / 2.0) - peak_log_density,
            )
        });

        // Simpson's rule on each interval gives the unnormalized CDF and its integral.
        let mut cdf = [0.0; INTERVAL_COUNT + 1];
        let mut cdf_integral = [0.0; INTERVAL_COUNT + 1];
        for interval in 0..INTERVAL_COUNT {
            let [left, middle, right] = from_fn(|offset| densities[2 * interval + offset]);
            cdf[interval + 1] = cdf[interval] + (left + 4.0 * middle + right) / 6.0;
            cdf_integral[interval + 1] = cdf_integral[interval] + cdf[interval] + (left + 2.0 * middle) / 6.0;
        }
        let normalizer = cdf[INTERVAL_COUNT];
        let compute_hermite_coefficients = |interval: usize| {
            if interval == INTERVAL_COUNT {
                return [cdf_integral[interval], normalizer, 0.0, 0.0];
            }
            let increment = cdf_integral[interval + 1] - cdf_integral[interval];
            let left_slope = cdf[interval];
            let right_slope = cdf[interval + 1];
            [
                cdf_integral[interval],
                left_slope,
                3.0 * increment - 2.0 * left_slope - right_slope,
                left_slope + right_slope - 2.0 * increment,
            ]
        };
        let masses: [f64; INTERVAL_COUNT + 1] =
            from_fn(|point| densities[2 * point] * get_gregory_weight(point.min(INTERVAL_COUNT - point)));
        let total_mass: f64 = masses.iter().sum();
        Self {
            lower_bound,
            interval_width,
            mean: lower_bound
                + interval_width * (INTERVAL_COUNT as f64 - cdf_integral[INTERVAL_COUNT] / normalizer),
            quadrature_weights: masses.map(|mass| (mass / total_mass) as f32),
            cdf_integral_spline: from_fn(|interval| {
                compute_hermite_coefficients(interval).map(|coefficient| (coefficient / normalizer) as f32)
            }),
        }
    }

    /// Computes `E|X - Y|` for independent `X` and `Y`, as `2 E max(X - Y, 0) - E(X - Y)`.
    pub fn compute_expected_difference(&self, other: &Self) -> f32 {
        // Integrate over the narrower distribution, on whose scale the wider one is smooth.
        let is_narrower = (self.interval_width, self.mean) < (other.interval_width, other.mean);
        let (narrow, wide) = if is_narrower { (self, other) } else { (other, self) };
        // The narrow grid, in the coordinates of the wide grid.
        let grid_start = (narrow.lower_bound - wide.lower_bound) / wide.interval_width;
        let grid_step = narrow.interval_width / wide.interval_width;
        let mean_difference = narrow.mean - wide.mean;
        if grid_start >= INTERVAL_COUNT as f64 || grid_start + grid_step * INTERVAL_COUNT as f64 <= 0.0 {
            return mean_difference.abs() as f32;
        }
        let mut expected_excess = 0.0;
        for (point, weight) in narrow.quadrature_weights.iter().enumerate() {
            let x = (grid_start as f32 + point as f32 * grid_step as f32).max(0.0);
            let interval = (x as u32).min(INTERVAL_COUNT as u32);
            let offset = x - interval as f32;
            let [constant, linear, quadratic, cubic] = wide.cdf_integral_spline[interval as usize];
            expected_excess +=
                weight * (constant + offset * (linear + offset * (quadratic + offset * cubic)));
        }
        (2.0 * f64::from(expected_excess) * wide.interval_width - mean_difference) as f32
    }
}

/// Returns the weight of the trapezoidal rule with Gregory's end corrections, which keep it accurate for a
/// density that is truncated at 0 or 1.
fn get_gregory_weight(distance_from_end: usize) -> f64 {
    const NUMERATORS: [f64; 6] = [19087.0, 84199.0, 37738.0, 75242.0, 55031.0, 61343.0];
    const DENOMINATOR: f64 = 60480.0;
    NUMERATORS.get(distance_from_end).map_or(1.0, |numerator| numerator / DENOMINATOR)
}
