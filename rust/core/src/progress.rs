//! Progress reporting and cancellation of long computations.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::error::{Error, Result};

/// Progress is counted in integer ticks, so that threads can add to it atomically.
const TICKS_PER_COLONY: f64 = 1e6;

/// State shared by a computation and its caller: a cancellation flag, and the amount of completed work.
#[derive(Debug, Default)]
pub struct ProgressMonitor {
    is_cancelled: AtomicBool,
    completed_ticks: AtomicU64,
}

impl ProgressMonitor {
    /// Makes every later call of [`Self::check_cancelled`] fail.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Fails with [`Error::Interrupted`] after cancellation. Call it several times per second, so that Ctrl-C
    /// takes effect promptly.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Adds completed work, in colonies. `colony_count` may be fractional.
    pub fn add_completed_colonies(&self, colony_count: f64) {
        self.completed_ticks.fetch_add((colony_count * TICKS_PER_COLONY) as u64, Relaxed);
    }

    /// The completed work, in colonies.
    pub fn completed_colony_count(&self) -> f64 {
        self.completed_ticks.load(Relaxed) as f64 / TICKS_PER_COLONY
    }
}

/// Reports the progress of one colony to a [`ProgressMonitor`].
#[derive(Debug)]
pub struct ColonyProgress<'a> {
    monitor: &'a ProgressMonitor,
    reported_ticks: AtomicU64,
}

impl<'a> ColonyProgress<'a> {
    /// Starts a colony with no completed work.
    pub fn new(monitor: &'a ProgressMonitor) -> Self {
        Self { monitor, reported_ticks: AtomicU64::new(0) }
    }

    /// Reports that `fraction` of the colony's work is complete, and checks for cancellation. Progress never
    /// decreases: a `fraction` below an earlier one is ignored.
    pub fn report_progress(&self, fraction: f64) -> Result<()> {
        let ticks = (fraction.min(1.0) * TICKS_PER_COLONY) as u64;
        let previous_ticks = self.reported_ticks.fetch_max(ticks, Relaxed);
        self.monitor.completed_ticks.fetch_add(ticks.saturating_sub(previous_ticks), Relaxed);
        self.monitor.check_cancelled()
    }

    /// Fails with [`Error::Interrupted`] if the monitor has been cancelled.
    pub fn check_cancelled(&self) -> Result<()> {
        self.monitor.check_cancelled()
    }
}
