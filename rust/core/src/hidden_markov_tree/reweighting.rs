//! Importance weights that remove the trait's influence from trees that were sampled together with it.
//!
//! Tree `j` was drawn from `p(tree | readout) p(trait | tree, process j) / Z(j)`, so the trees together are a
//! sample of the mixture over `j`. Dividing by that mixture gives a weighted sample of `p(tree | readout)`
//! that is concentrated where the trait's likelihood is high. The constants `Z` solve the self-consistent
//! equations of the multistate Bennett acceptance ratio (Shirts and Chodera 2008).

use rayon::prelude::*;

use super::history::TraitTree;
use super::process::TraitProcess;
use super::trait_data::ColonyTrait;

const MAX_ITERATIONS: usize = 200;
const RELATIVE_TOLERANCE: f64 = 1e-3;
const MIN_WEIGHT: f64 = 1e-250;

/// Computes the weight of each of `trees`, which have the same table of lengths. The weights sum to 1.
pub(super) fn compute_tree_weights(
    trees: &[&TraitTree],
    processes: &[&TraitProcess],
    colony: &ColonyTrait,
) -> Vec<f64> {
    let compute_log_likelihoods = |process: &&TraitProcess| -> Vec<f64> {
        let matrices = process.compute_matrices(&trees[0].lengths);
        let mut partials = Vec::new();
        let founders = &process.founder_distribution;
        trees.iter().map(|tree| tree.compute_partials(colony, founders, &matrices, &mut partials)).collect()
    };
    // Processes by trees. Each tree's likelihoods are then divided by their maximum.
    let mut likelihoods: Vec<Vec<f64>> = processes.par_iter().map(compute_log_likelihoods).collect();
    let log_scales: Vec<f64> = (0..trees.len())
        .map(|tree| likelihoods.iter().map(|row| row[tree]).fold(f64::MIN, f64::max))
        .collect();
    for row in &mut likelihoods {
        row.iter_mut()
            .zip(&log_scales)
            .for_each(|(entry, scale)| *entry = libm::exp(*entry - scale).max(MIN_WEIGHT));
    }
    let mut mixture_densities = vec![1.0; trees.len()];
    for _ in 0..MAX_ITERATIONS {
        let mut next_densities = vec![0.0; trees.len()];
        for row in &likelihoods {
            let normalizer: f64 =
                row.iter().zip(&mixture_densities).map(|(entry, density)| entry / density).sum();
            next_densities.iter_mut().zip(row).for_each(|(density, entry)| *density += entry / normalizer);
        }
        let has_converged = (next_densities.iter().zip(&mixture_densities))
            .all(|(next, previous)| (next / previous - 1.0).abs() < RELATIVE_TOLERANCE);
        mixture_densities = next_densities;
        if has_converged {
            break;
        }
    }
    let log_weights =
        mixture_densities.iter().zip(&log_scales).map(|(&density, scale)| -libm::log(density) - scale);
    let max_log_weight = log_weights.clone().fold(f64::MIN, f64::max);
    let weights = log_weights.map(|log_weight| libm::exp(log_weight - max_log_weight).max(MIN_WEIGHT));
    let total_weight: f64 = weights.clone().sum();
    weights.map(|weight| weight / total_weight).collect()
}
