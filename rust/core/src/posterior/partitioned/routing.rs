//! The approximate positions of new cells on a skeleton.

use rayon::prelude::*;

use crate::likelihood::{ScaledTree, TreeLikelihood};
use crate::posterior::moves::graft_search::{Graft, GraftPosition, GraftSearch, SearchRegion};
use crate::posterior::moves::regraft::MAX_INSERTION_VISITS;
use crate::posterior::state::ChainState;
use crate::random::create_generator;
use crate::site_model::Tip;
use crate::tree_prior::TimePoint;
use crate::{ColonyProgress, Result};

/// The number of cells that share a random stream and a thread.
const CELLS_PER_BATCH: usize = 256;
/// The prior weight of all positions inside a clade, per cell of that clade.
const PRIOR_WEIGHT_PER_CELL: f32 = 0.5;

/// Samples a position for each of `cells`, independently of the others. The branch above a collapsed clade also
/// stands for the positions inside it. `sizes` holds the cell count of each node, and `likelihood` must be up to date.
pub(super) fn route_cells(
    state: &ChainState,
    likelihood: &TreeLikelihood,
    sizes: &[u32],
    cells: &[u32],
    seed: u64,
    progress: &ColonyProgress,
) -> Result<Vec<GraftPosition>> {
    let root = state.tree.root;
    let region = SearchRegion {
        root,
        outside: likelihood.site_model().root_distribution(),
        min_leaf_count: 0,
        max_visit_count: MAX_INSERTION_VISITS,
    };
    let route_batch = |(index, cells): (usize, &[u32])| {
        progress.check_cancelled()?;
        let mut rng = create_generator(seed, index as u64);
        let mut search = GraftSearch::new(likelihood);
        let mut partial = likelihood.allocate_partial();
        let route_cell = |&cell: &u32| {
            likelihood.site_model().write_tip_partial(Tip::from_cell(cell as usize), &mut partial);
            let graft = Graft {
                partial: &partial,
                point: TimePoint { height: 0, class: 0 },
                rate_multiplier: 1.0,
                parent_rate_multiplier: 1.0,
                parent_polytomy: 0,
                original_position: None,
            };
            search.candidates.clear();
            search.collect_candidates(state, likelihood, graft, region, &mut rng);
            for candidate in &mut search.candidates {
                let sister = candidate.position.sister;
                if state.tree.is_leaf(sister) && state.get_tip(sister).is_none() {
                    candidate.prior_weight += PRIOR_WEIGHT_PER_CELL * sizes[sister as usize] as f32;
                }
            }
            let above_root = GraftPosition { sister: root, point: state.root_parent };
            search.sample_candidate(&mut rng).map_or(above_root, |index| search.candidates[index].position)
        };
        Ok(cells.iter().map(route_cell).collect::<Vec<_>>())
    };
    let batches: Vec<_> =
        cells.par_chunks(CELLS_PER_BATCH).enumerate().map(route_batch).collect::<Result<_>>()?;
    Ok(batches.concat())
}
