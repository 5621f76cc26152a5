//! All accuracy scores of an estimated tree, as one table row.

use super::pair::TreePair;
use crate::Result;

/// The column name of each score.
pub const SCORE_NAMES: [&str; 11] = [
    "cells",
    "only_estimated",
    "only_truth",
    "rf",
    "rf_normalized",
    "unrooted_rf_normalized",
    "triplets",
    "triplets_normalized",
    "relationship_accuracy",
    "dream_rf",
    "dream_triplet",
];

/// Two random binary trees disagree on two thirds of all triplets; this is the reciprocal.
const DREAM_TRIPLET_SCALE: f64 = 1.5;

/// One value per score, in the order of [`SCORE_NAMES`].
pub type ComparisonScores = [f64; SCORE_NAMES.len()];

impl TreePair {
    /// Scores the first tree as an estimate of the second. A normalized score is NaN if there are too few
    /// leaves to define it. The last two scores are those of the DREAM challenge (Gong et al. 2021).
    pub fn compute_scores(&self) -> ComparisonScores {
        let leaf_count = self.leaf_count();
        let require_leaves =
            |min_leaf_count: usize, score: f64| if leaf_count < min_leaf_count { f64::NAN } else { score };
        let rooted_distance = self.compute_robinson_foulds(true);
        let unshared_clade_count = rooted_distance.unshared_count as f64;
        let triplet_distance = self.compute_triplet_distance() as f64;
        let triplet_fraction = triplet_distance / self.triplet_count() as f64;
        [
            leaf_count as f64,
            self.unshared_counts[0] as f64,
            self.unshared_counts[1] as f64,
            unshared_clade_count,
            require_leaves(3, rooted_distance.normalized()),
            require_leaves(4, self.compute_robinson_foulds(false).normalized()),
            triplet_distance,
            require_leaves(3, triplet_fraction),
            require_leaves(2, self.compute_relationship_accuracy()),
            require_leaves(
                4,
                (unshared_clade_count / 2.0 / compute_expected_yule_distance(leaf_count)).min(1.0),
            ),
            require_leaves(4, (DREAM_TRIPLET_SCALE * triplet_fraction).min(1.0)),
        ]
    }
}

/// Computes the expected number of clades of one random Yule tree that are absent from another.
fn compute_expected_yule_distance(leaf_count: usize) -> f64 {
    let clade_sizes = (2..leaf_count).map(|size| size as f64);
    let leaf_count = leaf_count as f64;
    let mut binomial_coefficient = leaf_count;
    let mut unshared_count = leaf_count - 2.0;
    for size in clade_sizes {
        binomial_coefficient *= (leaf_count - size + 1.0) / size;
        let expected_clade_count = 2.0 * leaf_count / (size * (size + 1.0));
        unshared_count -= expected_clade_count.powi(2) / binomial_coefficient;
    }
    unshared_count
}

/// Computes the weighted mean of each score, from pairs of scores and their weight.
pub fn compute_mean_scores(
    weighted_scores: impl Iterator<Item = Result<(ComparisonScores, f64)>>,
) -> Result<ComparisonScores> {
    let mut sums = [0.0; SCORE_NAMES.len()];
    let mut total_weight = 0.0;
    for result in weighted_scores {
        let (scores, weight) = result?;
        for (sum, score) in sums.iter_mut().zip(scores) {
            *sum += weight * score;
        }
        total_weight += weight;
    }
    Ok(sums.map(|sum| sum / total_weight))
}
