//! The binary summary of timed trees that minimizes the expected Robinson-Foulds plus triplet loss.

use super::clades::CladeFrequencies;
use super::greedy_builder::GreedyConsensusBuilder;
use super::loss::compute_triplet_weight;
use super::medoid::build_medoid_clades;
use super::triplets::{MAX_MASK_CELLS, TripletProbabilities, iter_mask_cells};
use crate::recording::CellGroups;
use crate::tree::{CellTree, hash_clade, resolve_polytomies};
use crate::{ColonyProgress, Result};

/// Less probable clades are not candidates for the greedy consensus.
const MIN_CANDIDATE_PROBABILITY: f64 = 0.02;
/// Clades in more than half of the trees are pairwise compatible.
const MIN_MAJORITY_PROBABILITY: f64 = 0.501;

/// Builds a binary tree whose leaves are the groups of `identical_cells`.
///
/// Up to 64 cells, dynamic programming finds the
/// best tree that sampled clades can form. A larger tree is a greedy consensus, which is completed with the
/// clades of the medoid tree. Above `backbone_threshold` cells, the large clades of the medoid tree take
/// precedence over all but the majority clades.
pub fn build_binary_consensus(
    clades: &CladeFrequencies,
    identical_cells: &CellGroups,
    backbone_threshold: usize,
    progress: &ColonyProgress,
) -> Result<CellTree> {
    if identical_cells.group_count() == 1 {
        return Ok(CellTree::new(1));
    }
    let group_indices = identical_cells.group_indices();
    let mut groups = vec![Vec::new(); identical_cells.group_count()];
    for (&group_index, cell) in group_indices.iter().zip(0..) {
        groups[group_index as usize].push(cell);
    }
    // The groups whose first cell is one of `cells`.
    let select_groups = |cells: &[u32]| -> Vec<u32> {
        let is_first_cell = |&&cell: &&u32| groups[group_indices[cell as usize] as usize][0] == cell;
        cells.iter().filter(is_first_cell).map(|&cell| group_indices[cell as usize]).collect()
    };
    let mut builder = GreedyConsensusBuilder::new(groups.len());
    let mut add_clade =
        |cells: &[u32]| progress.check_cancelled().map(|()| builder.add_clade(&select_groups(cells)));
    if clades.cell_count() <= MAX_MASK_CELLS {
        let triplet_weight = compute_triplet_weight(clades.cell_count());
        for mask in TripletProbabilities::new(clades).find_optimal_clades(clades, &groups, triplet_weight) {
            add_clade(&iter_mask_cells(mask).map(|cell| cell as u32).collect::<Vec<_>>())?;
        }
    } else {
        let has_whole_groups = |cells: &&[u32]| {
            let selected_groups = select_groups(cells);
            let members = selected_groups.iter().flat_map(|&group| &groups[group as usize]);
            hash_clade(members.copied()) == hash_clade(cells.iter().copied())
        };
        let majority_clades: Vec<&[u32]> =
            clades.iter_by_probability(MIN_MAJORITY_PROBABILITY).filter(has_whole_groups).collect();
        majority_clades.iter().try_for_each(|cells| add_clade(cells))?;
        let medoid_clades = build_medoid_clades(clades, &groups, &majority_clades);
        if clades.cell_count() > backbone_threshold {
            medoid_clades.large.iter().try_for_each(|cells| add_clade(cells))?;
        }
        clades
            .iter_by_probability(MIN_CANDIDATE_PROBABILITY)
            .filter(has_whole_groups)
            .try_for_each(&mut add_clade)?;
        medoid_clades.large.iter().chain(&medoid_clades.small).try_for_each(|cells| add_clade(cells))?;
    }
    Ok(resolve_polytomies(builder.into_tree()))
}
