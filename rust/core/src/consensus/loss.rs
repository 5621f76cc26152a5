//! The loss function of a timed summary tree: normalized Robinson-Foulds distance plus triplet distance.
//!
//! Its unit is one false positive or false negative clade.

/// Computes the expected decrease in Robinson-Foulds distance from including a clade of this `probability`.
/// A true clade removes a false negative, and a false clade adds a false positive.
pub fn compute_clade_gain(probability: f64) -> f64 {
    2.0 * probability - 1.0
}

/// Computes the loss per incorrect triplet at which a random tree has equal triplet and Robinson-Foulds losses.
pub(super) fn compute_triplet_weight(cell_count: usize) -> f64 {
    let cell_count = cell_count.max(3) as f64;
    let max_robinson_foulds = 2.0 * (cell_count - 2.0);
    // A random tree resolves two thirds of all triplets incorrectly.
    let expected_triplet_errors = 2.0 / 3.0 * cell_count * (cell_count - 1.0) * (cell_count - 2.0) / 6.0;
    max_robinson_foulds / expected_triplet_errors
}
