//! Statistics of an MCMC run.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The proposals of one kind of move.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct MoveCounts {
    proposed_count: u64,
    accepted_count: u64,
}

impl MoveCounts {
    #[inline]
    pub(super) fn record_proposal(&mut self, is_accepted: bool) {
        self.proposed_count += 1;
        self.accepted_count += u64::from(is_accepted);
    }

    /// The fraction of the proposals that were accepted, or NaN if there were none.
    pub fn acceptance_rate(self) -> f64 {
        self.accepted_count as f64 / self.proposed_count as f64
    }
}

impl AddAssign for MoveCounts {
    fn add_assign(&mut self, other: Self) {
        self.proposed_count += other.proposed_count;
        self.accepted_count += other.accepted_count;
    }
}

/// The proposals of each kind of move.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct MoveStatistics {
    /// Subtree prune and regraft. It is a Gibbs step, and counts as accepted if the topology changes.
    pub regraft: MoveCounts,
    /// The exchange of two subtrees.
    pub swap: MoveCounts,
    /// The Gibbs step on whether a cell is an outlier or a doublet. It counts as accepted if that changes.
    pub outlier: MoveCounts,
    /// The random walk on the colony's division count.
    pub division_count: MoveCounts,
}

impl AddAssign for MoveStatistics {
    fn add_assign(&mut self, other: Self) {
        self.regraft += other.regraft;
        self.swap += other.swap;
        self.outlier += other.outlier;
        self.division_count += other.division_count;
    }
}

/// The diagnostics of one colony's chains.
#[derive(Debug, Clone)]
pub struct SamplerStatistics {
    /// How much the chains disagree, as docs/posterior.md defines it.
    pub disagreement: f64,
    /// Whether `disagreement` is below the threshold.
    pub has_converged: bool,
    /// The sweeps of each chain over all of its cells, burn-in included.
    pub sweep_count: usize,
    /// Summed over chains, after burn-in.
    pub moves: MoveStatistics,
    /// For each chain, the log-likelihood after the tree moves of each sweep that gave a retained tree.
    pub log_likelihood_traces: Vec<Vec<f64>>,
    /// For each cell, the probabilities that it is a doublet and an outlier.
    pub cell_probabilities: Vec<[f32; 2]>,
}

impl SamplerStatistics {
    /// The values that become columns of `colonies.csv`.
    pub(super) fn to_table_columns(&self) -> Vec<(&'static str, f64)> {
        vec![
            ("converged", f64::from(self.has_converged)),
            ("chain_disagreement", self.disagreement),
            ("sweeps", self.sweep_count as f64),
        ]
    }
}
