//! Simulation of lineage-recording experiments, in four stages: genealogy, cell loss, recorder and readout.
//!
//! The caller validates all parameters. To keep seeded results stable, an effect whose parameter has its
//! neutral value must not consume random numbers that it did not consume before.

mod gamma_factor;
mod genealogy;
mod readout;
mod recorder;
mod sampling;

use std::ops::Range;

use rayon::prelude::*;

pub use genealogy::{CellCycleModel, GenealogyModel, SparseTreeModel};
pub use readout::{BarcodeExpression, CallAnnotations, CallErrorModel, ReadoutModel, SmFishModel};
pub use recorder::{RateVariation, RecorderModel};
pub use sampling::CellLossModel;

use crate::random::{self, RandomGenerator};
use crate::recording::Readout;
use crate::tree::Tree;
use crate::{NameList, ProgressMonitor, Result};

const COLONIES_PER_TASK: usize = 64;

/// The models of all stages of a simulated experiment.
pub struct ExperimentModel {
    /// The process that generates each colony's tree.
    pub genealogy: GenealogyModel,
    /// The loss of cells before the readout.
    pub cell_loss: CellLossModel,
    /// The recorder and its readout, or `None` to simulate trees only.
    pub assay: Option<AssayModel>,
}

/// The stages that turn a tree into a recording.
pub struct AssayModel {
    /// The process that edits sites along the tree.
    pub recorder: RecorderModel,
    /// The measurement of the sampled cells' sites.
    pub readout: ReadoutModel,
}

/// Consecutive simulated colonies. Without an assay, only `trees` and `cell_counts` are filled.
#[derive(Default)]
pub struct SimulatedColonies {
    /// The true tree of each colony.
    pub trees: Vec<Tree>,
    /// The number of sampled cells in each colony.
    pub cell_counts: Vec<u32>,
    /// The mean number of edits per sampled cell in each colony.
    pub mean_edit_counts: Vec<f64>,
    /// The fraction of each colony's nontrivial clades that have an edit on their stem branch.
    pub marked_clade_fractions: Vec<f64>,
    /// The cell name of each row of `readout`.
    pub cell_names: NameList,
    /// The measurements of all colonies, one row per sampled cell.
    pub readout: Option<Readout>,
    /// The doublets and ambiguous calls of `readout`.
    pub annotations: CallAnnotations,
}

/// Each stage has its own random stream, so changing one stage does not change the draws of the others.
#[derive(Clone, Copy)]
enum SimulationStage {
    Genealogy,
    CellLoss,
    Recorder,
    Readout,
}

impl SimulationStage {
    /// Changing this stride changes every seeded result.
    const STREAMS_PER_COLONY: u64 = 4;

    fn create_generator(self, seed: u64, colony_index: usize) -> RandomGenerator {
        random::create_generator(seed, Self::STREAMS_PER_COLONY * colony_index as u64 + self as u64)
    }
}

impl ExperimentModel {
    /// Simulates colonies in parallel. A colony depends only on `seed` and its index, so the results do not
    /// depend on how the indices are split into ranges.
    pub fn simulate_colonies(
        &self,
        colony_indices: Range<usize>,
        seed: u64,
        monitor: &ProgressMonitor,
    ) -> Result<SimulatedColonies> {
        let tasks = colony_indices.into_par_iter().fold_chunks(
            COLONIES_PER_TASK,
            || Ok(SimulatedColonies::default()),
            |colonies: Result<SimulatedColonies>, colony_index| {
                Ok(colonies?.concat(self.simulate_colony(colony_index, seed, monitor)?))
            },
        );
        let chunks: Vec<SimulatedColonies> = tasks.collect::<Result<_>>()?;
        Ok(chunks.into_iter().fold(SimulatedColonies::default(), SimulatedColonies::concat))
    }

    fn simulate_colony(
        &self,
        colony_index: usize,
        seed: u64,
        monitor: &ProgressMonitor,
    ) -> Result<SimulatedColonies> {
        monitor.check_cancelled()?;
        let create_generator = |stage: SimulationStage| stage.create_generator(seed, colony_index);
        // The block frees the full genealogy before the state matrix is allocated.
        let sample = {
            let rng = &mut create_generator(SimulationStage::Genealogy);
            let genealogy = self.genealogy.simulate_genealogy(colony_index, rng, monitor)?;
            self.cell_loss.sample_cells(&genealogy, &mut create_generator(SimulationStage::CellLoss))
        };
        let mut colony =
            SimulatedColonies { cell_counts: vec![sample.cell_count() as u32], ..Default::default() };
        if let Some(AssayModel { recorder, readout }) = &self.assay {
            let rng = &mut create_generator(SimulationStage::Recorder);
            let edits = recorder.simulate_edits(&sample, rng, monitor)?;
            colony.mean_edit_counts.push(edits.mean_edit_count);
            colony.marked_clade_fractions.push(edits.marked_clade_fraction);
            colony.cell_names = sample.collect_cell_names();
            let rng = &mut create_generator(SimulationStage::Readout);
            let (matrices, annotations) = readout.simulate_readout(edits.states, recorder, rng, monitor)?;
            colony.readout = Some(matrices);
            colony.annotations = annotations;
        }
        colony.trees.push(sample.tree);
        Ok(colony)
    }
}

impl SimulatedColonies {
    fn concat(mut self, other: Self) -> Self {
        if self.trees.is_empty() {
            return other;
        }
        self.trees.extend(other.trees);
        self.cell_counts.extend(other.cell_counts);
        self.mean_edit_counts.extend(other.mean_edit_counts);
        self.marked_clade_fractions.extend(other.marked_clade_fractions);
        self.annotations.is_doublet.extend(other.annotations.is_doublet);
        self.annotations.alternative_states.extend(other.annotations.alternative_states);
        other.cell_names.iter().for_each(|name| self.cell_names.push(name));
        match (&mut self.readout, other.readout) {
            (
                Some(Readout::Counts { total, colocalized }),
                Some(Readout::Counts { total: other_total, colocalized: other_colocalized }),
            ) => {
                total.extend(other_total);
                colocalized.extend(other_colocalized);
            }
            (
                Some(Readout::Characters { states, .. }),
                Some(Readout::Characters { states: other_states, .. }),
            ) => states.extend(other_states),
            _ => {}
        }
        self
    }
}
