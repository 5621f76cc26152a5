//! The output of a reconstruction method.

use super::cell_tree::CellTree;

/// The point estimate of one colony's tree.
#[derive(Debug, Clone)]
pub struct Estimate {
    /// The estimated tree, with the support of its clades if the method computes it.
    pub tree: CellTree,
    /// The method's confidence in the tree, in [0, 1], or NaN if it was not computed.
    pub confidence: f64,
    /// Method-specific statistics by name. Each becomes a column of `colonies.csv`.
    pub statistics: Vec<(&'static str, f64)>,
}

/// Rounds a probability or a time to four decimal places. Further digits would be Monte Carlo error.
pub fn round_for_output(value: f64) -> f64 {
    const SCALE: f64 = 1e4;
    (value * SCALE).round() / SCALE
}
