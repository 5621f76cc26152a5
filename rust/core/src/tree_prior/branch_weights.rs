//! The prior weight of a branch, under synchronous divisions or under a branching process.

use serde::{Deserialize, Serialize};

use super::clock::MIN_BRANCH_STEPS;
use super::cycle_length::{CycleLength, IRREGULAR_CYCLE_FRACTION, MIN_PROBABILITY};
use super::height_table::{HeightTable, HeightWindow};
use crate::simd::{LANE_COUNT, multiversioned};

/// A cell divides at the founder's rate (class 0) or at one other rate (class 1).
pub const MAX_GROWTH_CLASSES: usize = 2;

/// One end of a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimePoint {
    /// The number of grid steps before the end of the experiment.
    pub height: u8,
    /// The growth class of the cell that divides here. It is 0 for a sampled cell, whose class is summed out.
    pub class: u8,
}

/// A two-type Bellman-Harris process: cell cycles have gamma-distributed lengths, and end in death or division.
#[derive(Debug, Clone, Copy)]
pub struct BranchingProcess {
    /// The duration of the experiment divided by the mean cycle length of class 0.
    pub division_count: f64,
    /// The coefficient of variation of the cycle length.
    pub cycle_spread: f64,
    /// The probability that a cycle ends in death.
    pub death_probability: f64,
    /// The probability that a cell alive at the end is sampled.
    pub sampling_probability: f64,
    /// The probability that a daughter's growth class differs from her mother's.
    pub class_change_probability: f64,
    /// The division rate of class 1 relative to class 0.
    pub growth_ratio: f64,
}

/// A prior over trees on the time grid.
#[derive(Debug, Clone)]
pub struct TreePrior {
    /// The height of the founder.
    pub origin_height: u8,
    /// The number of growth classes.
    pub class_count: usize,
    /// The log probability that the colony has at least one sampled cell.
    pub log_survival_probability: f64,
    /// The weights, with one row per pair of classes and child height.
    by_child: HeightTable,
    /// The transpose, with one row per pair of classes and parent height.
    by_parent: HeightTable,
}

impl TreePrior {
    fn from_zeros(origin_height: u8, class_count: usize) -> Self {
        let height_count = usize::from(origin_height) + 1;
        let by_child = HeightTable::new(class_count * class_count * height_count, height_count);
        Self {
            origin_height,
            class_count,
            log_survival_probability: 0.0,
            by_parent: by_child.clone(),
            by_child,
        }
    }

    /// The uniform distribution over assignments of the cells to the 2^G leaves of a balanced tree.
    pub fn new_synchronous(origin_height: u8) -> Self {
        let mut prior = Self::from_zeros(origin_height, 1);
        for parent_height in 1..=usize::from(origin_height) {
            for child_height in 0..parent_height {
                prior.by_child[(child_height, parent_height)] =
                    (1u64 << (parent_height - child_height - 1)) as f32;
            }
        }
        prior.with_transpose()
    }

    /// The distribution of the tree of the sampled cells of `process`.
    pub fn from_branching_process(origin_height: u8, process: BranchingProcess) -> Self {
        let class_count = if process.class_change_probability > 0.0 { MAX_GROWTH_CLASSES } else { 1 };
        let mut prior = Self::from_zeros(origin_height, class_count);
        let extinction_probabilities = prior.write_single_cycle_weights(process);
        add_unobserved_divisions(&mut prior, &extinction_probabilities);
        let step_count = usize::from(origin_height);
        let zero_length_weight =
            IRREGULAR_CYCLE_FRACTION * f64::from(MIN_BRANCH_STEPS) * process.division_count
                / step_count as f64;
        for class in 0..class_count {
            for height in 1..=step_count {
                let row = prior.locate_row(class, class, height);
                prior.by_child[(row, height)] = zero_length_weight as f32;
            }
        }
        let survival_probability = (1.0 - extinction_probabilities[0][step_count]).max(MIN_PROBABILITY);
        Self { log_survival_probability: libm::log(survival_probability), ..prior.with_transpose() }
    }

    /// Writes the weights of the branches that are one cell cycle. Returns, by the class and the height of a
    /// division, the probability that one daughter has no sampled descendant.
    fn write_single_cycle_weights(&mut self, process: BranchingProcess) -> Vec<Vec<f64>> {
        let BranchingProcess { death_probability, sampling_probability, class_change_probability, .. } =
            process;
        let step_count = usize::from(self.origin_height);
        let division_probability = 1.0 - death_probability;
        let build_cycles = |ratio: &f64| {
            let mean = step_count as f64 / (process.division_count * ratio);
            let cycle = CycleLength::from_gamma(step_count, mean, process.cycle_spread);
            [cycle.build_founder_cycle(), cycle]
        };
        let cycles: Vec<_> =
            [1.0, process.growth_ratio][..self.class_count].iter().map(build_cycles).collect();
        let mut extinction_probabilities = vec![vec![0.0; step_count + 1]; self.class_count];
        for birth in 1..=step_count {
            for (class, cycles) in cycles.iter().enumerate() {
                let cycle = &cycles[usize::from(birth < step_count)];
                let extinctions = (1..birth).map(|end| {
                    let daughter: f64 = extinction_probabilities[class][end];
                    cycle.pmf[birth - end] * (death_probability + division_probability * daughter * daughter)
                });
                let extinction =
                    (1.0 - sampling_probability) * cycle.survival[birth] + extinctions.sum::<f64>();
                for (mother_class, probabilities) in extinction_probabilities.iter_mut().enumerate() {
                    let weight = if mother_class == class {
                        1.0 - class_change_probability
                    } else {
                        class_change_probability
                    };
                    probabilities[birth] += weight * extinction;
                    let cell_row = self.locate_row(mother_class, 0, 0);
                    self.by_child[(cell_row, birth)] +=
                        (weight * sampling_probability * cycle.survival[birth]) as f32;
                    let first_row = self.locate_row(mother_class, class, 0);
                    for end in 1..birth {
                        self.by_child[(first_row + end, birth)] =
                            (weight * division_probability * cycle.pmf[birth - end]) as f32;
                    }
                }
            }
        }
        extinction_probabilities
    }

    fn with_transpose(mut self) -> Self {
        let height_count = usize::from(self.origin_height) + 1;
        for first_row in (0..self.class_count * self.class_count).map(|pair| pair * height_count) {
            // Nothing reads the weights of cells from the transpose, and a node may not take their height.
            for child_height in 1..height_count {
                for parent_height in child_height..height_count {
                    self.by_parent[(first_row + parent_height, child_height)] =
                        self.by_child[(first_row + child_height, parent_height)];
                }
            }
        }
        self
    }

    #[inline(always)]
    fn locate_row(&self, parent_class: usize, child_class: usize, height: usize) -> usize {
        (parent_class * self.class_count + child_class) * (usize::from(self.origin_height) + 1) + height
    }

    /// The prior weight of the branch from `parent` to `child`.
    #[inline]
    pub fn get_branch_weight(&self, parent: TimePoint, child: TimePoint) -> f32 {
        let row = self.locate_row(parent.class.into(), child.class.into(), child.height.into());
        self.by_child[(row, parent.height.into())]
    }

    /// The weights of the branches to `child` from parents of `parent_class` at consecutive heights.
    #[inline(always)]
    pub fn get_parent_weights(
        &self,
        child: TimePoint,
        parent_class: usize,
        first_height: isize,
    ) -> &HeightWindow {
        self.by_child
            .get_window(self.locate_row(parent_class, child.class.into(), child.height.into()), first_height)
    }

    /// The weights of the branches from `parent` to internal nodes of `child_class` at consecutive heights.
    #[inline(always)]
    pub fn get_child_weights(
        &self,
        parent: TimePoint,
        child_class: usize,
        first_height: isize,
    ) -> &HeightWindow {
        self.by_parent
            .get_window(self.locate_row(parent.class.into(), child_class, parent.height.into()), first_height)
    }
}

multiversioned!(
    /// Extends the weights of single-cycle branches to any number of cycles. Each cycle but the last ends in
    /// a division at which one daughter has no sampled descendant.
    fn add_unobserved_divisions(prior: &mut TreePrior, extinction_probabilities: &[Vec<f64>]) {
        let height_count = usize::from(prior.origin_height) + 1;
        let single_cycle_weights = prior.by_child.clone();
        for child in 0..prior.class_count * height_count {
            let (child_class, child_height) = (child / height_count, child % height_count);
            for height in child_height + 1..height_count - 1 {
                for (class, probabilities) in extinction_probabilities.iter().enumerate() {
                    let lower_weight =
                        prior.by_child[(prior.locate_row(class, child_class, child_height), height)];
                    let factor = 2.0 * probabilities[height] as f32 * lower_weight;
                    for parent_class in 0..prior.class_count {
                        let source_row = prior.locate_row(parent_class, class, height);
                        let row = prior.locate_row(parent_class, child_class, child_height);
                        // Aligned windows let each load reuse the previous store.
                        for block in height / LANE_COUNT..height_count.div_ceil(LANE_COUNT) {
                            let first_cycles =
                                *single_cycle_weights.get_window(source_row, (block * LANE_COUNT) as isize);
                            let sums = prior.by_child.get_window_mut(row, block * LANE_COUNT);
                            for lane in 0..LANE_COUNT {
                                sums[lane] += first_cycles[lane] * factor;
                            }
                        }
                    }
                }
            }
        }
    }
);
