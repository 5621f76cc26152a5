//! The clades of the medoid tree of a sample.
//!
//! A few unstable cells make each large clade rare in the sample, so clade frequencies cannot rank the large
//! clades. They are taken from the tree that agrees most with the others on rooted triplets.

use std::cmp::Reverse;

use super::clades::CladeFrequencies;
use super::triplet_sample::TripletSample;

const MAX_MEDOID_CANDIDATES: usize = 48;
/// Clades with a smaller fraction of the colony's cells resolve too few triplets to be in the backbone.
const MIN_CLADE_FRACTION: f64 = 0.02;

/// The cells of each clade of the medoid tree.
pub(super) struct MedoidClades {
    /// The backbone.
    pub large: Vec<Vec<u32>>,
    pub small: Vec<Vec<u32>>,
}

/// Builds the clades of the medoid tree, adjusted so that they split neither one of `identical_groups`
/// nor a small one of `majority_clades`. Each such set is moved as a unit to the location of its first cell.
pub(super) fn build_medoid_clades(
    clades: &CladeFrequencies,
    identical_groups: &[Vec<u32>],
    majority_clades: &[&[u32]],
) -> MedoidClades {
    let is_large = |cells: &[u32]| cells.len() as f64 >= MIN_CLADE_FRACTION * clades.cell_count() as f64;
    let small_clades = majority_clades.iter().copied().filter(|cells| !is_large(cells));
    let mut units: Vec<&[u32]> = identical_groups.iter().map(Vec::as_slice).chain(small_clades).collect();
    units.sort_by_key(|cells| Reverse(cells.len()));
    // For the first cell of each maximal unit, that unit. It is empty for every other cell.
    let mut units_by_first_cell = vec![&[][..]; clades.cell_count()];
    let mut is_assigned = vec![false; clades.cell_count()];
    for unit in units {
        if !is_assigned[unit[0] as usize] {
            units_by_first_cell[unit[0] as usize] = unit;
            unit.iter().for_each(|&cell| is_assigned[cell as usize] = true);
        }
    }
    let layout = &clades.layouts[find_medoid_tree(clades)];
    let adjust_clade = |node: usize| -> Vec<u32> {
        layout
            .get_clade_cells(node as u32)
            .iter()
            .flat_map(|&cell| units_by_first_cell[cell as usize])
            .copied()
            .collect()
    };
    let internal_nodes = clades.cell_count()..clades.trees[0].node_count();
    let (large, small) = internal_nodes.map(adjust_clade).partition(|cells| is_large(cells));
    MedoidClades { large, small }
}

/// Finds the index of the tree, in an evenly spaced subsample, that agrees most with the others on random
/// triplets.
fn find_medoid_tree(clades: &CladeFrequencies) -> usize {
    let triplets = TripletSample::new(&Vec::from_iter(0..clades.cell_count() as u32));
    let resolve_triplets = |index: usize| triplets.resolve(&clades.trees[index], &clades.layouts[index]);
    let thinning_interval = clades.trees.len().div_ceil(MAX_MEDOID_CANDIDATES);
    let resolutions: Vec<_> =
        (0..clades.trees.len()).step_by(thinning_interval).map(resolve_triplets).collect();
    let count_agreements = |&candidate_index: &usize| -> usize {
        let candidate = &resolutions[candidate_index];
        resolutions
            .iter()
            .map(|other| candidate.iter().zip(other).filter(|(left, right)| left == right).count())
            .sum()
    };
    (0..resolutions.len()).max_by_key(count_agreements).unwrap_or(0) * thinning_interval
}
