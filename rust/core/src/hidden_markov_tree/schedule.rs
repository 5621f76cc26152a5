//! The sweeps of a run of the Gibbs sampler, and those in which the tree of each colony is updated.

/// Fewer colonies cannot keep two threads busy, so they get two independent runs.
const MIN_COLONIES_FOR_SINGLE_RUN: usize = 4;
/// The factor by which a tree that lacks some cells grows in one sweep.
const GROWTH_FACTOR: f64 = 1.5;
/// Every tree is updated at least this often after the burn-in of a run.
const MIN_TREE_UPDATE_COUNT: usize = 2;

/// The length of a run, and what it returns.
#[derive(Debug, Clone, Copy)]
pub struct GibbsSettings {
    /// Sweeps before the first draw.
    pub burn_in_sweeps: usize,
    /// The number of draws, summed over runs. It is rounded up to a multiple of the run count.
    pub draw_count: usize,
    /// Sweeps per draw.
    pub thinning_interval: usize,
    /// The tree of a colony with `k` times this many cells is updated for only every `k`-th draw.
    pub cells_per_sweep: usize,
    /// Whether to return weighted trees instead of summaries of the histories.
    pub returns_trees: bool,
    /// The seed of the histories and rates.
    pub seed: u64,
}

/// The sweeps of one run, which are numbered from 1.
#[derive(Clone, Copy)]
pub(super) struct RunSchedule {
    pub settings: GibbsSettings,
    pub run_count: usize,
}

impl RunSchedule {
    pub fn new(settings: GibbsSettings, colony_count: usize) -> Self {
        Self { settings, run_count: if colony_count < MIN_COLONIES_FOR_SINGLE_RUN { 2 } else { 1 } }
    }

    fn draw_count(&self) -> usize {
        self.settings.draw_count.div_ceil(self.run_count)
    }

    pub fn sweep_count(&self) -> usize {
        self.settings.burn_in_sweeps + self.draw_count() * self.settings.thinning_interval
    }

    pub fn is_burn_in(&self, sweep: usize) -> bool {
        sweep <= self.settings.burn_in_sweeps
    }

    pub fn has_draw(&self, sweep: usize) -> bool {
        !self.is_burn_in(sweep)
            && (sweep - self.settings.burn_in_sweeps).is_multiple_of(self.settings.thinning_interval)
    }

    /// The number of cells that a tree has when it is updated in `sweep`, or `None` if it is not updated.
    ///
    /// A tree that starts with fewer than its `cell_count` cells grows geometrically during the burn-in, so
    /// that the rates and the early divisions converge while sweeps are cheap.
    pub fn plan_tree_update(
        &self,
        sweep: usize,
        initial_cell_count: usize,
        cell_count: usize,
    ) -> Option<usize> {
        let GibbsSettings { burn_in_sweeps, thinning_interval, cells_per_sweep, .. } = self.settings;
        let max_stride = (self.draw_count() / MIN_TREE_UPDATE_COUNT).max(1);
        let stride = cell_count.div_ceil(cells_per_sweep).min(max_stride);
        if !self.is_burn_in(sweep) {
            let draw_number = (sweep - burn_in_sweeps).div_ceil(thinning_interval);
            return draw_number.is_multiple_of(stride).then_some(cell_count);
        }
        let remaining_growth_sweeps = (burn_in_sweeps - burn_in_sweeps / 2 / stride).saturating_sub(sweep);
        let planned_count = cell_count as f64 / GROWTH_FACTOR.powi(remaining_growth_sweeps as i32);
        Some(initial_cell_count.max(planned_count as usize))
    }
}
