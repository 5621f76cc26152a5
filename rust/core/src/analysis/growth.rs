//! The sufficient statistics of lineages-through-time curves.

use super::Draw;

/// An event that is this close below a bin edge, in bin widths, is on the edge.
const EDGE_TOLERANCE: f64 = 1e-6;

/// Bins the changes in the number of lineages by time. A node with `c` children is `c - 1` splits.
///
/// Returns three rows: the number of splits in each bin, the number of leaves that end in it before time 1, and
/// the branch length that these events add between themselves and the end of the bin.
pub fn bin_splits(draw: &Draw, bin_count: usize) -> Vec<f64> {
    let times = draw.compute_times();
    let mut statistics = vec![0.0; 3 * bin_count];
    let mut add_event = |row: usize, time: f64, lineage_change: f64| {
        let bin = ((time * bin_count as f64 + EDGE_TOLERANCE) as usize).min(bin_count - 1);
        statistics[row * bin_count + bin] += 1.0;
        statistics[2 * bin_count + bin] += lineage_change * ((bin + 1) as f64 / bin_count as f64 - time);
    };
    for (node, parent) in draw.branches() {
        // In preorder, the first child of a node directly follows it.
        if node != parent + 1 {
            add_event(0, times[parent], 1.0);
        }
        if draw.tree.is_leaf(node) && times[node] < 1.0 {
            add_event(1, times[node], -1.0);
        }
    }
    statistics
}
