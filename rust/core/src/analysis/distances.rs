//! Path lengths between cells, and per-cell statistics of branch lengths.

use super::Draw;

/// Returns, for each pair of cells, the path length between them and the depth of their MRCA.
pub fn compute_pair_distances(draw: &Draw, pairs: &[[u32; 2]]) -> Vec<f64> {
    let depths = draw.compute_depths();
    let cell_nodes = draw.find_cell_nodes();
    let measure_pair = |pair: &[u32; 2]| {
        let [first, second] = pair.map(|cell| cell_nodes[cell as usize] as usize);
        let mrca_depth = depths[draw.tree.find_mrca(first, second) as usize];
        [depths[first] + depths[second] - 2.0 * mrca_depth, mrca_depth]
    };
    pairs.iter().flat_map(measure_pair).collect()
}

/// Computes each cell's mean path length to the other cells, which is 0 if there is none.
pub fn compute_mean_distances(draw: &Draw) -> Vec<f64> {
    let depths = draw.compute_depths();
    let sizes = draw.tree.compute_clade_sizes();
    let cell_count = f64::from(sizes[0]);
    let mut totals = vec![0.0; depths.len()];
    totals[0] = draw.tree.leaves().map(|leaf| depths[leaf] - depths[0]).sum();
    for (node, parent) in draw.branches() {
        let length = depths[node] - depths[parent];
        totals[node] = totals[parent] + length * (cell_count - 2.0 * f64::from(sizes[node]));
    }
    totals.iter_mut().for_each(|total| *total /= (cell_count - 1.0).max(1.0));
    draw.gather_cells(&totals)
}

/// Computes each cell's local branching index (Neher et al. 2014): the length of the tree around the cell,
/// discounted exponentially over `relative_scale` times the mean distance between cells.
pub fn compute_local_branching_index(draw: &Draw, relative_scale: f64) -> Vec<f64> {
    let mean_distances = compute_mean_distances(draw);
    let mean_distance = mean_distances.iter().sum::<f64>() / mean_distances.len() as f64;
    let scale = (relative_scale * mean_distance).max(f64::MIN_POSITIVE);
    let depths = draw.compute_depths();
    let mut discounts = vec![0.0; depths.len()];
    let mut below = vec![0.0; depths.len()];
    let propagate = |discount: f64, length: f64| scale * (1.0 - discount) + discount * length;
    for (node, parent) in draw.branches().rev() {
        discounts[node] = libm::exp((depths[parent] - depths[node]) / scale);
        below[parent] += propagate(discounts[node], below[node]);
    }
    let mut above = vec![0.0; depths.len()];
    for (node, parent) in draw.branches() {
        let siblings = below[parent] - propagate(discounts[node], below[node]);
        above[node] = propagate(discounts[node], above[parent] + siblings);
    }
    draw.gather_cells(&above)
}
