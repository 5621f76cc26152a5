//! The cells from which the model is estimated.

use crate::posterior::memory_estimate::check_memory;
use crate::posterior::settings::{MAX_UNPARTITIONED_CELLS, SamplerSettings};
use crate::recording::{Batch, Colony};
use crate::site_model::{BatchModel, EncodedColony};
use crate::tree::compute_min_generations;

/// A colony contributes this fraction of its cells, within [`COLONY_CELL_BOUNDS`].
const COLONY_CELL_FRACTION: f64 = 0.04;
const COLONY_CELL_BOUNDS: (usize, usize) = (400, 1500);
/// Those numbers are reduced in proportion for a recorder of more sites than this, but not below
/// [`MIN_CELLS_PER_COLONY`].
const REFERENCE_SITE_COUNT: usize = 100;
const MIN_CELLS_PER_COLONY: usize = 16;
/// Colonies are added until the subsample has this many cells, or [`MAX_ENTRY_COUNT`] entries.
const MAX_CELL_COUNT: usize = 1500;
const MAX_ENTRY_COUNT: usize = 40_000;
/// A first colony of this many times its subsample contributes two, which can run on two threads.
const MIN_SIZE_RATIO_FOR_TWO_SUBSAMPLES: usize = 5;

/// Random cells of one colony.
pub(super) struct ColonySubsample {
    pub colony: Colony,
    /// Their fraction of the whole colony.
    pub fraction: f64,
}

/// Subsamples the leading colonies that have data, and that fit their generation counts and the memory.
pub(super) fn select_subsamples(batch: &Batch, model: &BatchModel, seed: u64) -> Vec<ColonySubsample> {
    let mut subsamples = Vec::new();
    let mut total_cell_count = 0;
    let mut total_entry_count = 0;
    for colony in (0..batch.len()).map(|index| batch.extract_colony(index, seed)) {
        let min_generations = compute_min_generations(colony.cell_count()).max(1);
        if colony.site_count() == 0 || colony.generation_count.is_some_and(|count| count < min_generations) {
            continue;
        }
        let (min_count, max_count) = COLONY_CELL_BOUNDS;
        let nominal_count =
            ((COLONY_CELL_FRACTION * colony.cell_count() as f64) as usize).clamp(min_count, max_count);
        let cell_count = (nominal_count * REFERENCE_SITE_COUNT
            / colony.site_count().max(REFERENCE_SITE_COUNT))
        .max(MIN_CELLS_PER_COLONY)
        .min(colony.cell_count());
        // Such a colony is then refused without a wait for its model.
        if colony.cell_count() > MAX_UNPARTITIONED_CELLS {
            let sample = colony.select_cells(&Vec::from_iter(0..cell_count));
            let settings = SamplerSettings::from_colony_size(&colony);
            if check_memory(&colony, &EncodedColony::new(&sample), model, &settings).is_err() {
                continue;
            }
        }
        let has_two =
            subsamples.is_empty() && colony.cell_count() >= MIN_SIZE_RATIO_FOR_TWO_SUBSAMPLES * cell_count;
        for index in 0..1 + usize::from(has_two) {
            // The cells of a colony are in random order.
            let mut subsample =
                colony.select_cells(&Vec::from_iter(index * cell_count..(index + 1) * cell_count));
            subsample.seed ^= index as u64;
            subsamples.push(ColonySubsample {
                colony: subsample,
                fraction: cell_count as f64 / colony.cell_count() as f64,
            });
            total_cell_count += cell_count;
            total_entry_count += cell_count * colony.site_count();
        }
        if total_cell_count >= MAX_CELL_COUNT || total_entry_count >= MAX_ENTRY_COUNT {
            break;
        }
    }
    subsamples
}
