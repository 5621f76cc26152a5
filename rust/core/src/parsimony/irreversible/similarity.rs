//! A fast measure of how recently two cells share an ancestor.

use super::{EDITED_PLANE, IrreversibleModel, compute_conflict_mask};
use crate::Result;
use crate::parsimony::partials::PartialTable;
use crate::simd::multiversioned;
use crate::tree_search::StateMatrix;

/// The similarity of two cells is this much per shared edit, minus 1 per edit that the other cell lacks.
const SHARED_EDIT_SIMILARITY: i32 = 2;

/// Finds the row of `references` that is most similar to each row of `matrix` in `cells`. A tie goes to the
/// first.
pub fn find_nearest_references(
    matrix: &StateMatrix,
    cells: &[usize],
    references: &[usize],
) -> Result<Vec<usize>> {
    let states = cells.iter().chain(references).flat_map(|&cell| matrix.get_row(cell));
    let model = IrreversibleModel::new(states.copied().fold(0, i32::max));
    let query_index = references.len();
    let mut partials = PartialTable::new(&model, &matrix.select_cells(references), query_index + 1)?;
    let find_reference = |&cell: &usize| {
        partials.set_leaf(query_index, matrix.get_row(cell));
        find_most_similar(&partials, query_index)
    };
    Ok(cells.iter().map(find_reference).collect())
}

multiversioned!(
    /// Finds the partial before `query_index` that is most similar to the one at `query_index`.
    fn find_most_similar(partials: &PartialTable<IrreversibleModel>, query_index: usize) -> usize {
        let count_sites = |mask: u64| mask.count_ones() as i32;
        let mut best_index = 0;
        let mut max_similarity = i32::MIN;
        for index in 0..query_index {
            let mut similarity = 0;
            for block in partials.iter_blocks() {
                let query = &partials.get(query_index)[block.clone()];
                let reference = &partials.get(index)[block];
                let conflicts = compute_conflict_mask(query, reference);
                let shared_edits = query[EDITED_PLANE] & reference[EDITED_PLANE] & !conflicts;
                similarity += SHARED_EDIT_SIMILARITY * count_sites(shared_edits)
                    - count_sites(query[EDITED_PLANE] & conflicts)
                    - count_sites(reference[EDITED_PLANE] & conflicts);
            }
            if similarity > max_similarity {
                max_similarity = similarity;
                best_index = index;
            }
        }
        best_index
    }
);
