//! Clades that outgrew their contemporaries.
//!
//! The null model is any growth in which the lineages alive at one time are exchangeable. A clade can depart from
//! it by its size, which any tree shows, or by the rate at which it keeps splitting, which needs times.

mod chronology;
mod clade_size;
mod split_rate;

use self::chronology::Chronology;
use self::split_rate::SplitCounts;
use super::Draw;

/// The limit on the expansions of one tree, which keeps the time linear in its size.
const MAX_EXPANSION_COUNT: usize = 100;

/// The expansions of one tree.
#[derive(Debug)]
pub struct Expansions {
    /// The posterior probability that each cell is in an expansion.
    pub probabilities: Vec<f64>,
    /// The number, from 1, of each cell's expansion, or 0.
    pub labels: Vec<u8>,
    /// The time of the MRCA of each cell's expansion, or 0.
    pub times: Vec<f64>,
}

/// Finds the most probable expansion, removes it, and repeats while the odds of another exceed 1.
///
/// An expansion and the remaining cells each have at least `min_size` cells.
pub fn detect_expansions(draw: &Draw, min_size: u32, prior_odds: f64) -> Expansions {
    let mut sizes = draw.tree.compute_clade_sizes();
    let node_count = sizes.len();
    let chronology = Chronology::new(draw, &sizes);
    let has_split_times = split_rate::has_split_times(draw, &chronology.times);
    let mut neutral_probabilities = vec![1.0; node_count];
    let mut labels = vec![0; node_count];
    let mut origin_times = vec![0.0; node_count];
    for label in 1..=MAX_EXPANSION_COUNT as u8 {
        let log_odds = compute_log_odds(draw, &sizes, &chronology, has_split_times, min_size, prior_odds);
        let best = (0..node_count).max_by(|&a, &b| log_odds[a].total_cmp(&log_odds[b])).unwrap_or(0);
        let shift = log_odds[best].max(0.0);
        let exponentiate = |&value: &f64| if value.is_finite() { libm::exp(value - shift) } else { 0.0 };
        let mut path_odds: Vec<f64> = log_odds.iter().map(exponentiate).collect();
        let expansion_odds: f64 = path_odds.iter().sum();
        let neutral_odds = libm::exp(-shift);
        for (node, parent) in draw.branches() {
            path_odds[node] += path_odds[parent];
            if sizes[node] > 0 {
                neutral_probabilities[node] *= 1.0 - path_odds[node] / (expansion_odds + neutral_odds);
            }
        }
        if expansion_odds <= neutral_odds {
            break;
        }
        let parents = draw.tree.parents();
        let removed_count = sizes[best];
        let end = (best + 1..node_count).find(|&node| (parents[node] as usize) < best).unwrap_or(node_count);
        for node in best..end {
            if std::mem::take(&mut sizes[node]) > 0 {
                labels[node] = label;
                origin_times[node] = chronology.times[best];
            }
        }
        let mut ancestor = parents[best] as usize;
        while let Some(size) = sizes.get_mut(ancestor) {
            *size -= removed_count;
            ancestor = parents[ancestor] as usize;
        }
    }
    let cell_probabilities = draw.gather_cells(&neutral_probabilities).into_iter();
    Expansions {
        probabilities: cell_probabilities.map(|probability| (1.0 - probability).clamp(0.0, 1.0)).collect(),
        labels: draw.gather_cells(&labels),
        times: draw.gather_cells(&origin_times),
    }
}

/// Computes the log posterior odds of each node's clade against the null model.
fn compute_log_odds(
    draw: &Draw,
    sizes: &[u32],
    chronology: &Chronology,
    has_split_times: bool,
    min_size: u32,
    prior_odds: f64,
) -> Vec<f64> {
    let cell_count = sizes[0];
    let lineage_counts = clade_size::count_lineages(draw, sizes, chronology);
    let split_counts = has_split_times.then(|| SplitCounts::new(draw, sizes, chronology));
    let evaluate_node = |(node, (&size, &lineage_count)): (usize, (&u32, &u32))| {
        if lineage_count < 2 || size < min_size || cell_count - size < min_size {
            return f64::NEG_INFINITY;
        }
        let mut log_factor = clade_size::compute_log_bayes_factor(cell_count, size, lineage_count);
        if let Some(split_counts) = &split_counts {
            log_factor = average_in_log_space(log_factor, split_counts.compute_log_bayes_factor(node));
        }
        // The position is uniform in the logarithm of the lineage count, which is about uniform in time.
        log_factor + libm::log(prior_odds / (f64::from(lineage_count) * libm::log(f64::from(cell_count))))
    };
    sizes.iter().zip(&lineage_counts).enumerate().map(evaluate_node).collect()
}

/// Computes `ln((exp(first) + exp(second)) / 2)`.
fn average_in_log_space(first: f64, second: f64) -> f64 {
    let maximum = first.max(second);
    if maximum == f64::NEG_INFINITY {
        return maximum;
    }
    maximum + libm::log(f64::midpoint(1.0, libm::exp(-(first - second).abs())))
}
