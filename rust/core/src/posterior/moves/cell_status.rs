//! The Gibbs update of a cell's status: ordinary, outlier or doublet.

use rand::RngExt;

use crate::likelihood::{ScaledTree, TreeLikelihood};
use crate::posterior::state::ChainState;
use crate::random::{RandomGenerator, sample_categorical};
use crate::site_model::{CellStatus, Parameter, ParameterTable, PartitionedModel, Tip};

/// A readout that more cells share is not that of a doublet. In a colony of nearly identical cells, the data could
/// otherwise not bound the fraction of doublets, which would then absorb any misfit of the model.
const MAX_IDENTICAL_DOUBLETS: u32 = 2;
/// The probabilities that the regraft of an ordinary cell also considers one given other status, and the reverse.
const STATUS_CHANGE_PROBABILITIES: (f32, f32) = (0.002, 0.5);
/// A sweep updates this many cells per expected outlier or doublet.
const UPDATES_PER_IRREGULAR_CELL: f64 = 30.0;
/// The smallest probability of an update during burn-in, so that a new cell soon has its status.
const MIN_BURN_IN_UPDATE_PROBABILITY: f64 = 0.3;

/// The probability with which a sweep updates the status of each cell. It may exceed 1.
pub(in crate::posterior) fn compute_update_probability(
    site_model: &PartitionedModel,
    parameters: &ParameterTable,
    is_burn_in: bool,
) -> f64 {
    let expected_fractions = [
        (CellStatus::Outlier, parameters[Parameter::Outliers] + parameters[Parameter::OutlierOnset]),
        (CellStatus::Doublet, parameters[Parameter::Doublets]),
    ];
    let possible =
        expected_fractions.iter().filter(|(status, _)| site_model.get_status_weight(*status) > 0.0);
    let probability = UPDATES_PER_IRREGULAR_CELL * possible.map(|(_, fraction)| fraction).sum::<f64>();
    if is_burn_in && probability > 0.0 {
        probability.max(MIN_BURN_IN_UPDATE_PROBABILITY)
    } else {
        probability
    }
}

fn get_status_weight(site_model: &PartitionedModel, tip: Tip) -> f32 {
    let is_common = || site_model.colony().get_group(tip.cell as u32).cell_count > MAX_IDENTICAL_DOUBLETS;
    if tip.status == CellStatus::Doublet && is_common() {
        0.0
    } else {
        site_model.get_status_weight(tip.status)
    }
}

/// Decides whether the regraft of `node` also considers another status. A misplaced cell would otherwise stay
/// where it is, as a doublet. Returns the cell with that status, and the factor on the weights of its positions.
pub(super) fn propose_status_change(
    state: &ChainState,
    likelihood: &TreeLikelihood,
    node: u32,
    rng: &mut RandomGenerator,
) -> Option<(Tip, f32)> {
    let tip = state.get_tip(node)?;
    let (from_ordinary, to_ordinary) = STATUS_CHANGE_PROBABILITIES;
    let uniform = rng.random::<f32>();
    let (status, selection_ratio) = match tip.status {
        CellStatus::Ordinary if uniform < from_ordinary => (CellStatus::Doublet, to_ordinary / from_ordinary),
        CellStatus::Ordinary if uniform < 2.0 * from_ordinary => {
            (CellStatus::Outlier, to_ordinary / from_ordinary)
        }
        CellStatus::Doublet | CellStatus::Outlier if uniform < to_ordinary => {
            (CellStatus::Ordinary, from_ordinary / to_ordinary)
        }
        _ => return None,
    };
    let proposed_tip = Tip { status, ..tip };
    let [weight, proposed_weight] =
        [tip, proposed_tip].map(|tip| get_status_weight(likelihood.site_model(), tip));
    (weight > 0.0 && proposed_weight > 0.0)
        .then(|| (proposed_tip, selection_ratio * proposed_weight / weight))
}

/// Samples the status of the cell at `leaf`, and returns whether it changed. `None` if the leaf is not a cell.
pub(in crate::posterior) fn update_cell_status(
    state: &mut ChainState,
    likelihood: &mut TreeLikelihood,
    leaf: u32,
    rng: &mut RandomGenerator,
) -> Option<bool> {
    let Tip { cell, status: previous_status } = state.get_tip(leaf)?;
    let clade = likelihood.prepare_clade(state, leaf);
    let log_weights = CellStatus::ALL.map(|status| {
        let prior_weight = get_status_weight(likelihood.site_model(), Tip { cell, status });
        if prior_weight == 0.0 {
            return f32::NEG_INFINITY;
        }
        let mut proposal = likelihood.begin_proposal();
        if status != previous_status {
            state.nodes[leaf as usize].status = status;
            proposal.update_tip_partial(state, leaf);
        }
        libm::logf(prior_weight)
            + proposal.compute_branch_log_likelihood(state, leaf, proposal.get_outside_partial(clade))
    });
    let max_log_weight = log_weights.into_iter().fold(f32::MIN, f32::max);
    let weights = log_weights.map(|log_weight| libm::expf(log_weight - max_log_weight));
    let (index, total_weight) = sample_categorical(rng, &weights).unwrap_or((previous_status as usize, 1.0));
    let node = &mut state.nodes[leaf as usize];
    node.status = CellStatus::ALL[index];
    node.status_probabilities =
        [CellStatus::Doublet, CellStatus::Outlier].map(|status| weights[status as usize] / total_weight);
    let has_changed = node.status != previous_status;
    if has_changed {
        likelihood.update_tip_partial(state, leaf);
        likelihood.invalidate_clade(&state.tree, clade, leaf, leaf);
    }
    Some(has_changed)
}
