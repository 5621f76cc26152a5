//! The interface through which a caller distributes the subproblems of one colony, and checkpoints its chains.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::subproblem::SubproblemSolver;
use crate::recording::Colony;
use crate::site_model::{BatchModel, EncodedColony, PartitionedModel};
use crate::{ColonyProgress, Error, Result};

/// The caller's services for one colony. They do not affect its result.
pub trait Scheduler: Sync {
    /// Whether subproblems go to [`Self::solve_subproblems`], or else to the threads of this process.
    fn has_workers(&self) -> bool;

    /// Applies [`SubproblemWorker::solve`] to each of `subproblems`, and passes its index and its solution to
    /// `receive_solution`, in any order.
    fn solve_subproblems(
        &self,
        subproblems: Vec<Vec<u8>>,
        receive_solution: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()>;

    /// The latest checkpoint that was saved under `name`, for the same colony and settings.
    fn load_checkpoint(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// Whether [`Self::save_checkpoint`] should be called now.
    fn is_checkpoint_due(&self) -> Result<bool>;

    /// Replaces the checkpoint `name` atomically.
    fn save_checkpoint(&self, name: &str, bytes: Vec<u8>) -> Result<()>;
}

self_cell::self_cell!(
    struct OwnedCells {
        owner: Colony,
        #[covariant]
        dependent: EncodedColony,
    }
);

self_cell::self_cell!(
    struct OwnedSiteModel {
        owner: OwnedCells,
        #[covariant]
        dependent: PartitionedModel,
    }
);

/// Solves the subproblems of one colony in another process. It encodes the colony once.
pub struct SubproblemWorker {
    site_model: OwnedSiteModel,
    model: BatchModel,
}

impl SubproblemWorker {
    /// `colony` and `model` must equal those of the process that creates the subproblems.
    pub fn new(colony: Colony, model: BatchModel) -> Result<Self> {
        let cells = OwnedCells::new(colony, |colony| EncodedColony::new(colony));
        let site_model =
            OwnedSiteModel::try_new(cells, |cells| PartitionedModel::new(cells.borrow_dependent(), &model))?;
        Ok(Self { site_model, model })
    }

    /// Samples one serialized subproblem, and serializes the result.
    pub fn solve(&self, subproblem: &[u8], progress: &ColonyProgress) -> Result<Vec<u8>> {
        let solver = SubproblemSolver { site_model: self.site_model.borrow_dependent(), model: &self.model };
        serialize(&solver.solve(deserialize(subproblem)?, progress)?)
    }
}

pub(super) fn serialize(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_vec(value)
        .map_err(|error| Error::LimitExceeded(format!("cannot serialize the sampler's state: {error}")))
}

pub(super) fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes_exact(bytes).map_err(|_| {
        Error::InvalidInput(
            "the sampler's checkpoint or a worker's message is corrupt, or comes from another version of cellkin; \
             install one version on every worker, and run again with --overwrite"
                .into(),
        )
    })
}
