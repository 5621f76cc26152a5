//! The evidence that a clade has more cells than the other lineages alive at its origin.
//!
//! If lineages are exchangeable, the `n` cells are divided among the `k + 1` lineages after a split uniformly
//! over all compositions, whatever the rates of birth, death and sampling. That gives the null distribution of
//! the size of the clade that split. The alternative multiplies its expected odds by an unknown factor.

use super::chronology::Chronology;
use crate::analysis::{Draw, LengthKind};

/// A lineage of one cell may be a doublet or an unreadable cell, so it is no evidence against neutrality.
const MIN_LINEAGE_SIZE: u32 = 2;

/// Computes a lower bound on the number of lineages just before each split, and 0 for other nodes.
///
/// A polytomy adds one lineage, since its other splits may be later. Without times, only the splits among a
/// node's ancestors are known to be earlier.
pub fn count_lineages(draw: &Draw, sizes: &[u32], chronology: &Chronology) -> Vec<u32> {
    let mut largest_child_sizes = vec![0; sizes.len()];
    for (node, parent) in draw.branches() {
        largest_child_sizes[parent] = largest_child_sizes[parent].max(sizes[node]);
    }
    let adds_lineage = |node: usize| u32::from(sizes[node] - largest_child_sizes[node] >= MIN_LINEAGE_SIZE);
    let mut counts = vec![1; sizes.len()];
    if draw.length_kind == LengthKind::Time {
        let mut lineage_count = 1;
        for nodes in chronology.groups() {
            nodes.iter().for_each(|&node| counts[node as usize] = lineage_count);
            lineage_count += nodes.iter().map(|&node| adds_lineage(node as usize)).sum::<u32>();
        }
    } else {
        draw.branches().for_each(|(node, parent)| counts[node] = counts[parent] + adds_lineage(parent));
    }
    for (node, count) in counts.iter_mut().enumerate() {
        *count *= u32::from(sizes[node] > largest_child_sizes[node]);
    }
    counts
}

/// Computes the log Bayes factor of a clade of `size` cells that split from one of `lineage_count` lineages.
pub fn compute_log_bayes_factor(cell_count: u32, size: u32, lineage_count: u32) -> f64 {
    let [n, b, k] = [cell_count, size, lineage_count].map(f64::from);
    let odds_ratio = b / (n - b) * (k - 1.0) / 2.0;
    if odds_ratio <= 1.0 || n - b < k - 1.0 {
        return f64::NEG_INFINITY;
    }
    let log_choose = |total: f64, count: f64| {
        libm::lgamma(total + 1.0) - libm::lgamma(count + 1.0) - libm::lgamma(total - count + 1.0)
    };
    let log_null = libm::log(b - 1.0) + log_choose(n - b - 1.0, k - 2.0) - log_choose(n - 1.0, k);
    // The log odds ratio is Gamma(2, 1).
    libm::log(libm::log(odds_ratio) / odds_ratio * n / (b * (n - b))) - log_null
}
