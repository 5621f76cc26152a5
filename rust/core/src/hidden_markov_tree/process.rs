//! The Markov chain of a discrete trait, by uniformization.
//!
//! A branch has a number of *steps*, each of which follows the step matrix and may keep the state. In
//! continuous time that number has a Poisson distribution. In discrete time it is the branch's length.

use rand::RngExt;

use crate::random::RandomGenerator;

/// The series of a continuous-time matrix ends this many standard deviations, and terms, above its mean.
const SERIES_MARGIN: (f64, usize) = (6.0, 8);
/// Added to transition probabilities, so that data that contradict the process cannot cause a division by 0.
const MIN_PROBABILITY: f64 = 1e-30;

/// A change of state on a branch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Transition {
    pub source: usize,
    pub target: usize,
    /// The distance from the top of the branch.
    pub offset: f64,
}

/// The parameters of a trait's evolution.
#[derive(Debug, Clone)]
pub(crate) struct TraitProcess {
    pub state_count: usize,
    /// Row-major rates, or probabilities per generation, with a zero diagonal.
    pub rates: Vec<f64>,
    pub founder_distribution: Vec<f64>,
    /// The expected number of steps per unit of length; `None` in discrete time.
    step_rate: Option<f64>,
    /// The powers 0, 1, ... of the step matrix.
    powers: Vec<f64>,
}

impl TraitProcess {
    /// Creates a process for branches of at most `max_length`.
    pub(super) fn new(
        rates: Vec<f64>,
        founder_distribution: Vec<f64>,
        is_discrete: bool,
        max_length: f64,
    ) -> Self {
        let state_count = founder_distribution.len();
        let exit_rates: Vec<f64> = rates.chunks_exact(state_count).map(|row| row.iter().sum()).collect();
        let step_rate = (!is_discrete).then(|| exit_rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max));
        let scale = step_rate.unwrap_or(1.0);
        let mut step_matrix: Vec<f64> = rates.iter().map(|rate| rate / scale).collect();
        let mut powers = vec![0.0; rates.len()];
        for (state, exit_rate) in exit_rates.iter().enumerate() {
            step_matrix[state * (state_count + 1)] = (1.0 - exit_rate / scale).max(0.0);
            powers[state * (state_count + 1)] = 1.0;
        }
        let max_step_count = step_rate.map_or(max_length as usize, |rate| count_terms(rate * max_length));
        for previous in (0..max_step_count.max(1)).map(|exponent| exponent * rates.len()) {
            for entry in 0..rates.len() {
                let row = &powers[previous + entry - entry % state_count..][..state_count];
                let column = step_matrix[entry % state_count..].iter().step_by(state_count);
                powers.push(row.iter().zip(column).map(|(left, right)| left * right).sum());
            }
        }
        Self { state_count, rates, founder_distribution, step_rate, powers }
    }

    fn get_power(&self, exponent: usize) -> &[f64] {
        &self.powers[exponent * self.rates.len()..][..self.rates.len()]
    }

    /// Each possible number of steps on a branch, with its probability.
    fn iter_step_counts(&self, length: f64) -> impl Iterator<Item = (usize, f64)> + Clone {
        let mean = self.step_rate.map(|rate| rate * length);
        let step_counts = mean.map_or(length as usize..=length as usize, |mean| 0..=count_terms(mean));
        step_counts.scan(mean.map_or(1.0, |mean| libm::exp(-mean)), move |probability, step_count| {
            let next_probability = *probability * mean.unwrap_or(0.0) / (step_count + 1) as f64;
            Some((step_count, std::mem::replace(probability, next_probability)))
        })
    }

    /// Computes one row-major transition matrix per length.
    pub fn compute_matrices(&self, lengths: &[f64]) -> Vec<f64> {
        let mut matrices = vec![MIN_PROBABILITY; lengths.len() * self.rates.len()];
        for (matrix, &length) in matrices.chunks_exact_mut(self.rates.len()).zip(lengths) {
            for (step_count, probability) in self.iter_step_counts(length) {
                let terms = self.get_power(step_count);
                matrix.iter_mut().zip(terms).for_each(|(sum, term)| *sum += probability * term);
            }
        }
        matrices
    }

    /// Appends the transitions of a branch, given the states at its ends and their transition `probability`.
    pub(super) fn sample_path(
        &self,
        (top_state, bottom_state): (usize, usize),
        length: f64,
        probability: f64,
        rng: &mut RandomGenerator,
        transitions: &mut Vec<Transition>,
    ) {
        let state_count = self.state_count;
        let get_probability = |step_count: usize, source: usize, target: usize| {
            self.get_power(step_count)[source * state_count + target]
        };
        let mut remaining_weight = probability * rng.random::<f64>();
        let selected = self.iter_step_counts(length).find(|&(step_count, weight)| {
            remaining_weight -= weight * get_probability(step_count, top_state, bottom_state);
            remaining_weight < 0.0
        });
        let Some((step_count, _)) = selected else {
            if top_state != bottom_state {
                transitions.push(Transition { source: top_state, target: bottom_state, offset: length });
            }
            return;
        };
        let mut source = top_state;
        let mut offset = 0.0;
        for remaining_count in (0..step_count).rev() {
            // In continuous time, the next step is the earliest of the remaining uniform times.
            offset += match self.step_rate {
                Some(_) => {
                    (length - offset) * (1.0 - libm::pow(rng.random(), 1.0 / (remaining_count + 1) as f64))
                }
                None => 1.0,
            };
            let weights = (0..state_count).map(|target| {
                get_probability(1, source, target) * get_probability(remaining_count, target, bottom_state)
            });
            let target = sample_index(weights, rng);
            if target != source {
                transitions.push(Transition { source, target, offset });
            }
            source = target;
        }
    }
}

fn count_terms(mean: f64) -> usize {
    (mean + SERIES_MARGIN.0 * mean.sqrt()) as usize + SERIES_MARGIN.1
}

/// Draws an index with probability proportional to its weight.
pub(super) fn sample_index(weights: impl Iterator<Item = f64> + Clone, rng: &mut RandomGenerator) -> usize {
    let mut remaining_weight = weights.clone().sum::<f64>() * rng.random::<f64>();
    let mut selected_index = 0;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        selected_index = index;
        remaining_weight -= weight;
        if remaining_weight < 0.0 {
            break;
        }
    }
    selected_index
}
