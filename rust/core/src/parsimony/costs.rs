//! The choice of cost model, and static dispatch to its implementation.

use super::fitch::FitchModel;
use super::irreversible::{IrreversibleModel, WeightedIrreversibleModel};
use super::model::ParsimonyModel;
use super::renumbering::RenumberedMatrix;
use super::sankoff::SankoffModel;
use super::search::SearchableModel;
use crate::tree_search::StateMatrix;
use crate::{Error, Result};

/// A Fitch partial has one word per state up to the largest, so states are renumbered if any is this large.
const MIN_RENUMBERED_STATE: i32 = 16;

/// The cost of each change of state.
#[derive(Debug, Clone)]
pub enum CostModel {
    /// Camin-Sokal parsimony: an edit costs 1 and is never reverted or overwritten, and the founder is
    /// unedited.
    Irreversible,
    /// Camin-Sokal parsimony in which each edit costs its weight. The edits of the matrix come from
    /// [`encode_weighted_edit`](super::encode_weighted_edit).
    WeightedIrreversible,
    /// Fitch parsimony: any change costs 1, and the root state is unconstrained.
    Fitch,
    /// Sankoff parsimony: costs come from a matrix, and the root state is unconstrained.
    Matrix(SankoffModel),
}

/// A computation that is generic over the model. It is a trait because a closure cannot be generic.
pub(super) trait ModelTask {
    type Output;

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<Self::Output>;
}

impl CostModel {
    /// Creates a Sankoff model in which `rows[i][j]` is the cost from parent state `i` to child state `j`.
    pub fn from_matrix(rows: &[Vec<f64>]) -> Result<Self> {
        let is_valid = |row: &Vec<f64>| row.len() == rows.len() && row.iter().all(|&cost| cost >= 0.0);
        if rows.is_empty() || !rows.iter().all(is_valid) {
            return Err(Error::InvalidInput(
                "costs must be a nonempty square matrix of nonnegative numbers".into(),
            ));
        }
        Ok(Self::Matrix(SankoffModel::new(rows.concat())))
    }

    /// Rescales the costs to the finite range that a search requires.
    pub(super) fn rescale_for_search(&self) -> Self {
        match self {
            Self::Matrix(model) => Self::Matrix(model.rescale_for_search()),
            unit_costs => unit_costs.clone(),
        }
    }

    /// Runs `task` with this model. It receives the result of [`Self::renumber_states`], if there is one.
    pub(super) fn run_task<T: ModelTask>(&self, matrix: &StateMatrix, task: T) -> Result<T::Output> {
        let max_state = matrix.find_max_state();
        match self {
            Self::Irreversible => task.run(&<IrreversibleModel>::new(max_state), matrix),
            Self::WeightedIrreversible => task.run(&WeightedIrreversibleModel::new(max_state), matrix),
            Self::Fitch => {
                let renumbered = self.renumber_states(matrix);
                let matrix = renumbered.as_ref().map_or(matrix, |renumbered| &renumbered.matrix);
                task.run(&FitchModel { state_count: matrix.find_max_state() as usize + 1 }, matrix)
            }
            Self::Matrix(model) if (max_state as usize) < model.words_per_block() => task.run(model, matrix),
            Self::Matrix(model) => Err(Error::InvalidInput(format!(
                "a cell has state {max_state}, but costs covers only states 0 to {}; \
                 add a row and a column for each state",
                model.words_per_block() - 1
            ))),
        }
    }

    /// Renumbers the states of `matrix` if that shortens this model's partials.
    pub(super) fn renumber_states(&self, matrix: &StateMatrix) -> Option<RenumberedMatrix> {
        (matches!(self, Self::Fitch) && matrix.find_max_state() >= MIN_RENUMBERED_STATE)
            .then(|| RenumberedMatrix::new(matrix))
    }
}
