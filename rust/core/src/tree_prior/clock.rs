//! The resolution of the time grid, and the amount of editing between two of its heights.

use super::height_table::{HeightTable, HeightWindow};
use crate::simd::{LANE_COUNT, fast_ln, fast_max, multiversioned};

const STEPS_PER_DIVISION: usize = 8;
/// The smallest and largest number of heights on the grid of a timed tree.
const HEIGHT_COUNT_BOUNDS: (usize, usize) = (32, 128);
/// The length, in grid steps, of a branch between two divisions at the same height.
pub(super) const MIN_BRANCH_STEPS: f32 = 0.25;
/// The smallest scaled branch length of a synchronous tree, in generations.
const MIN_SYNCHRONOUS_BRANCH_LENGTH: f32 = 1e-5;
/// Below this absolute `fade`, the edit rate is treated as constant.
const MIN_ABSOLUTE_FADE: f64 = 1e-6;

/// The height of the founder: one step per generation plus the stem, or about eight steps per division.
pub fn compute_origin_height(cell_count: usize, generation_count: Option<u32>) -> u8 {
    if let Some(generation_count) = generation_count {
        return generation_count as u8 + 1;
    }
    let height_count =
        (STEPS_PER_DIVISION * (cell_count.max(1).ilog2() as usize + 2)).next_multiple_of(LANE_COUNT);
    (height_count.clamp(HEIGHT_COUNT_BOUNDS.0, HEIGHT_COUNT_BOUNDS.1) - 1) as u8
}

/// The fraction of the integrated edit rate that falls in the last `time_fraction` of the experiment, if
/// the rate decays by a factor of `exp(fade)` from start to end.
pub fn compute_remaining_fraction(fade: f64, time_fraction: f64) -> f64 {
    if fade.abs() < MIN_ABSOLUTE_FADE {
        time_fraction
    } else {
        libm::expm1(fade * time_fraction) / libm::expm1(fade)
    }
}

/// Converts heights to *scaled* time, in which the edit rate is constant.
#[derive(Debug, Clone)]
pub struct EditClock {
    /// One row: the scaled time from each height to the end of the experiment.
    scaled_heights: HeightTable,
    /// The log of the scaled length of a branch, by `(child height, parent height)`.
    log_lengths: HeightTable,
    /// The lower bound on the scaled length of a branch.
    pub min_scaled_branch_length: f32,
}

impl EditClock {
    /// The unit of scaled time is a generation if `is_synchronous`, and otherwise the whole experiment.
    /// `stem` is the scaled length of the founder's branch, and applies only if `is_synchronous`.
    pub fn new(fade: f64, stem: f64, origin_height: u8, is_synchronous: bool) -> Self {
        let height_count = usize::from(origin_height) + 1;
        let step_count = usize::from(origin_height) - usize::from(is_synchronous);
        let duration = if is_synchronous { step_count as f64 } else { 1.0 };
        let mut scaled_heights = HeightTable::new(1, height_count);
        for height in 1..=step_count {
            scaled_heights[(0, height)] =
                (duration * compute_remaining_fraction(fade, height as f64 / step_count as f64)) as f32;
        }
        let min_scaled_branch_length = if is_synchronous {
            scaled_heights[(0, step_count + 1)] = (duration + stem) as f32;
            MIN_SYNCHRONOUS_BRANCH_LENGTH
        } else {
            let get_step = |height: usize| scaled_heights[(0, height)] - scaled_heights[(0, height - 1)];
            MIN_BRANCH_STEPS * get_step(1).min(get_step(step_count))
        };
        let log_lengths = HeightTable::new(height_count, height_count);
        let mut clock = Self { scaled_heights, log_lengths, min_scaled_branch_length };
        tabulate_log_lengths(&mut clock, height_count);
        clock
    }

    /// The scaled time from `height` to the end of the experiment.
    #[inline(always)]
    pub fn get_scaled_height(&self, height: u8) -> f32 {
        self.scaled_heights[(0, height.into())]
    }

    /// The same for consecutive heights. It is 0 outside the grid.
    #[inline(always)]
    pub fn get_scaled_heights(&self, first_height: isize) -> &HeightWindow {
        self.scaled_heights.get_window(0, first_height)
    }

    /// The logs of the scaled lengths from `child_height` to consecutive parent heights.
    #[inline(always)]
    pub fn get_log_lengths(&self, child_height: u8, first_parent_height: isize) -> &HeightWindow {
        self.log_lengths.get_window(child_height.into(), first_parent_height)
    }

    /// The scaled length of a branch between two heights.
    #[inline]
    pub fn scaled_branch_length(&self, (parent_height, child_height): (u8, u8)) -> f32 {
        let length = self.get_scaled_height(parent_height) - self.get_scaled_height(child_height);
        fast_max(length, self.min_scaled_branch_length)
    }
}

multiversioned!(
    fn tabulate_log_lengths(clock: &mut EditClock, height_count: usize) {
        for child_height in 0..height_count {
            let child_time = clock.scaled_heights[(0, child_height)];
            for first_height in (child_height..height_count).step_by(LANE_COUNT) {
                let parent_times = *clock.scaled_heights.get_window(0, first_height as isize);
                let logs = clock.log_lengths.get_window_mut(child_height, first_height);
                for lane in 0..LANE_COUNT {
                    let length = fast_max(parent_times[lane] - child_time, clock.min_scaled_branch_length);
                    logs[lane] = fast_ln(length);
                }
            }
        }
    }
);
