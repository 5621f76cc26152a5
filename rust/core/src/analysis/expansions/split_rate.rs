//! The evidence that the lineages of a clade split faster than their contemporaries.
//!
//! If lineages are exchangeable, each split happens in a uniformly chosen one. The alternative multiplies the
//! rate of one clade by a constant, as in a proportional hazards model, so only the order of the splits matters
//! and a distorted clock does not. The likelihood ratio uses the clade's mean fraction of the lineages, which
//! takes constant time per clade. By Jensen's inequality, it is at most Cox's partial likelihood ratio.

use std::f64::consts::TAU;

use super::chronology::{Chronology, TIME_TOLERANCE};
use crate::analysis::{Draw, LengthKind};

/// The largest fraction of the splits that may be in polytomies or on branches of length 0.
const MAX_UNTIMED_SPLIT_FRACTION: f64 = 0.05;
/// A single cell is ignored if it branches off while there are fewer lineages per cell than this. That is rare
/// under the null model, but it is where doublets and unreadable cells attach.
const MIN_SINGLE_CELL_LINEAGE_FRACTION: f64 = 0.1;
/// The log rate ratio exceeds that of this minimum by a Gamma(2) variable of this scale. The minimum keeps small
/// errors in the times of a large tree from counting as expansions.
const MIN_RATE_RATIO: f64 = 1.2;
const LOG_RATE_RATIO_SCALE: f64 = 0.45;

/// Tests whether the tree is ultrametric, and gives nearly every split its own time.
pub fn has_split_times(draw: &Draw, times: &[f64]) -> bool {
    if draw.length_kind != LengthKind::Time || draw.tree.leaves().any(|leaf| times[leaf] < 1.0) {
        return false;
    }
    // In preorder, the second child of a node does not directly follow it.
    let mut is_split = vec![false; times.len()];
    draw.branches().for_each(|(node, parent)| is_split[parent] |= node != parent + 1);
    let is_timed =
        |&(node, parent): &(usize, usize)| is_split[node] && times[node] - times[parent] >= TIME_TOLERANCE;
    let timed_count = 1 + draw.branches().filter(is_timed).count();
    timed_count as f64 >= (1.0 - MAX_UNTIMED_SPLIT_FRACTION) * (draw.tree.leaves().count() - 1) as f64
}

/// For each node, the splits after it.
pub struct SplitCounts {
    /// Their number in the whole tree.
    totals: Vec<u32>,
    /// Their number in the node's clade.
    observed: Vec<u32>,
    /// The expectation of `observed` under the null model, given the lineages alive before each split.
    expected: Vec<f64>,
}

impl SplitCounts {
    /// Counts the splits of the tree without the nodes whose entry in `sizes` is 0.
    pub fn new(draw: &Draw, sizes: &[u32], chronology: &Chronology) -> Self {
        let node_count = sizes.len();
        // For each node, the number of children with one cell, and with more.
        let mut child_counts = vec![[0u32; 2]; node_count];
        for (node, parent) in draw.branches() {
            child_counts[parent][usize::from(sizes[node] > 1)] += u32::from(sizes[node] > 0);
        }
        let mut splits = vec![0; node_count];
        let mut counts_single_cells = vec![false; node_count];
        // The cumulative split count, and its Nelson-Aalen estimate per lineage, up to and including each node.
        let mut totals = vec![0; node_count];
        let mut hazards = vec![f64::INFINITY; node_count];
        let mut total = 0;
        let mut hazard = 0.0;
        let mut lineage_count = 1;
        let mut is_late = false;
        for group in chronology.groups() {
            let nodes = group.iter().map(|&node| node as usize).filter(|&node| sizes[node] > 1);
            let weight = 1.0 / f64::from(lineage_count.max(1));
            is_late |= f64::from(lineage_count) >= MIN_SINGLE_CELL_LINEAGE_FRACTION * f64::from(sizes[0]);
            for node in nodes.clone() {
                let child_count = child_counts[node][1] + u32::from(is_late) * child_counts[node][0];
                counts_single_cells[node] = is_late;
                splits[node] = child_count.saturating_sub(1);
                lineage_count += child_count as i32 - 1;
                total += splits[node];
                hazard += weight * f64::from(splits[node]);
            }
            for node in nodes {
                totals[node] = total;
                hazards[node] = hazard;
            }
        }
        let mut observed = vec![0; node_count];
        let mut expected = vec![0.0; node_count];
        for (node, parent) in draw.branches().rev() {
            // A lineage of one cell lasts until the end.
            if sizes[node] > 1 || (sizes[node] == 1 && counts_single_cells[parent]) {
                observed[parent] += observed[node] + splits[node];
                expected[parent] += expected[node] + hazards[node].min(hazard) - hazards[parent];
            }
        }
        totals.iter_mut().for_each(|count| *count = total - *count);
        Self { totals, observed, expected }
    }

    /// Computes the log Bayes factor of the clade of `node`, by Laplace's approximation.
    pub fn compute_log_bayes_factor(&self, node: usize) -> f64 {
        let total = f64::from(self.totals[node]);
        let observed = f64::from(self.observed[node]).min(total);
        let fraction = self.expected[node] / total;
        // Half a split is added to each side, so that the estimate is finite.
        let [inside, outside] = [observed + 0.5, total - observed + 0.5];
        let ratio = inside / outside * (1.0 - fraction) / fraction;
        if !(ratio > MIN_RATE_RATIO && ratio.is_finite()) {
            return f64::NEG_INFINITY;
        }
        let log_likelihood_ratio =
            observed * libm::log(ratio) - total * libm::log1p((ratio - 1.0) * fraction);
        let excess = libm::log(ratio / MIN_RATE_RATIO) / LOG_RATE_RATIO_SCALE;
        let log_prior = libm::log(excess / LOG_RATE_RATIO_SCALE) - excess;
        log_likelihood_ratio + log_prior + libm::log(TAU * (inside.recip() + outside.recip())) / 2.0
    }
}
