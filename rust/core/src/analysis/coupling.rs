//! The shared ancestry of labeled cells, summed over all pairs in one pass per tree.

use rand::RngExt;
use rayon::prelude::*;

use super::{ColonyDraws, Draw, map_draws};
use crate::random::create_generator;
use crate::tree::NONE;
use crate::{ProgressMonitor, Result};

/// The addition of a node's label counts to its parent's.
struct Merge {
    /// The parent's number of ancestors, which indexes a stack of counts.
    parent_level: u32,
    /// The node's cell, or [`NONE`].
    cell: u32,
    /// The shared ancestry of two cells whose MRCA is the parent.
    weight: f64,
}

fn list_merges(draw: &Draw, size_exponent: f64) -> Vec<Merge> {
    let times = draw.compute_times();
    let sizes = draw.tree.compute_clade_sizes();
    let levels = draw.tree.compute_depths();
    let mut weights = vec![0.0; times.len()];
    for (node, parent) in draw.branches().filter(|&(node, _)| sizes[node] > 1) {
        let discount = libm::pow(f64::from(sizes[node]) / f64::from(sizes[0]), -size_exponent);
        weights[node] = weights[parent] + (times[node] - times[parent]) * discount;
    }
    let create_merge = |(node, parent): (usize, usize)| Merge {
        parent_level: levels[parent],
        cell: draw.cells[node],
        weight: weights[parent],
    };
    draw.branches().rev().map(create_merge).collect()
}

/// Sums the shared ancestry over the pairs of cells with each pair of labels, divided by the colony's number
/// of labeled cells, and averaged over draws. A pair of cells adds to `[a, b]` or to `[b, a]`, not to both.
///
/// The shared ancestry is the length of the common path from the root, as a fraction of the tree's height,
/// with each branch divided by the fraction of the cells below it to the power `size_exponent`.
///
/// `labels` has an index below `label_count` or [`NONE`] for each cell of each colony. Returns one matrix for
/// `labels`, and one for each of `permutation_count` permutations of them within colonies.
pub fn sum_shared_ancestry(
    colonies: &[ColonyDraws],
    labels: &[&[u32]],
    label_count: usize,
    permutation_count: usize,
    size_exponent: f64,
    monitor: &ProgressMonitor,
) -> Result<Vec<Vec<f64>>> {
    let merges = map_draws(colonies, monitor, |_, draw| list_merges(draw, size_exponent))?;
    let list_labeled_cells = |(colony, labels): (&ColonyDraws, &&[u32])| {
        let mut cells: Vec<usize> = (0..labels.len()).filter(|&cell| labels[cell] != NONE).collect();
        cells.sort_unstable_by_key(|&cell| colony.cell_hashes[cell]);
        cells
    };
    let labeled_cells: Vec<_> = colonies.iter().zip(labels).map(list_labeled_cells).collect();
    let max_level = merges.iter().flatten().flatten().map(|merge| merge.parent_level).max().unwrap_or(0);
    let sum_permutation = |stack: &mut Vec<f64>, permutation: usize| {
        let mut sums = vec![0.0; label_count * label_count];
        for (index, cells) in labeled_cells.iter().enumerate().filter(|(_, cells)| cells.len() > 1) {
            let mut labels = labels[index].to_vec();
            if permutation > 0 {
                let seed = cells.iter().fold(0, |seed, &cell| seed ^ colonies[index].cell_hashes[cell]);
                let mut generator = create_generator(seed, permutation as u64);
                for end in 1..cells.len() {
                    labels.swap(cells[end], cells[generator.random_range(0..=end as u32) as usize]);
                }
            }
            let scale = 1.0 / (cells.len() * merges[index].len()) as f64;
            for draw_merges in &merges[index] {
                monitor.check_cancelled()?;
                accumulate_pairs(draw_merges, &labels, label_count, scale, stack, &mut sums);
            }
        }
        Ok(sums)
    };
    let create_stack = || vec![0.0; (max_level as usize + 2) * label_count];
    (0..permutation_count + 1).into_par_iter().map_init(create_stack, sum_permutation).collect()
}

/// Adds the pairs of one tree to `sums`. `stack` is zero before and after.
fn accumulate_pairs(
    merges: &[Merge],
    labels: &[u32],
    label_count: usize,
    scale: f64,
    stack: &mut [f64],
    sums: &mut [f64],
) {
    for merge in merges {
        let (parent_counts, rest) =
            stack[merge.parent_level as usize * label_count..].split_at_mut(label_count);
        let counts = &mut rest[..label_count];
        let mut add_row = |label: usize, count: f64| {
            let weight = scale * merge.weight * count;
            let row = sums[label * label_count..].iter_mut().zip(&*parent_counts);
            row.for_each(|(sum, other_count)| *sum += weight * other_count);
        };
        match labels.get(merge.cell as usize) {
            Some(&NONE) => {}
            Some(&label) => {
                add_row(label as usize, 1.0);
                parent_counts[label as usize] += 1.0;
            }
            None => {
                let present = counts.iter().enumerate().filter(|&(_, &count)| count > 0.0);
                present.for_each(|(label, &count)| add_row(label, count));
                parent_counts
                    .iter_mut()
                    .zip(counts)
                    .for_each(|(total, count)| *total += std::mem::take(count));
            }
        }
    }
    stack[..label_count].fill(0.0);
}
