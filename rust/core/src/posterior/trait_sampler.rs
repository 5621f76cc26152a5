//! Joint sampling of the trees and of a discrete trait, which is one more partition of each chain.
//!
//! The chain of a large colony starts with a few hundred cells, and inserts the others given their trait. A
//! start that ignored it would scatter the states among identical cells, and imply far too high rates.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::chain::{Chain, ChainData};
use super::constraint::{build_constrained_genealogy, match_topology};
use super::sampler::build_starting_tree;
use super::settings::MAX_DISTANCE_START_CELLS;
use super::state::TraitWeights;
use super::stepwise_addition::{plan_stages, run_stepwise_addition};
use crate::hidden_markov_tree::{
    ColonyTrait, GibbsSettings, History, TraitData, TraitDraws, TraitProcess, TraitTree, TreeSampler,
    run_gibbs_sampler,
};
use crate::random::{RandomGenerator, create_generator};
use crate::recording::{Batch, Colony};
use crate::site_model::{BatchModel, EncodedColony, StepMatrices, TraitPartition};
use crate::tree::{NONE, Tree};
use crate::{ColonyProgress, Error, ProgressMonitor, Result, memory};

/// An estimate of the memory of the chains of two runs.
const BYTES_PER_CELL: usize = 8000;

/// The trees that a reconstruction already has, one per colony.
#[derive(Debug, Clone, Copy)]
pub struct KnownTrees<'a> {
    /// The trees whose leaf order is that of the trait's observations.
    pub point_estimates: &'a [Arc<Tree>],
    /// If given, the trees whose clades every draw keeps.
    pub topologies: Option<&'a [Arc<Tree>]>,
}

/// For each cell of `colony`, finds its index among the leaves of the point estimate.
fn find_trait_cells(colony: &Colony, colony_trait: &ColonyTrait) -> Result<Vec<u32>> {
    let indices: FxHashMap<&str, u32> = colony_trait.point_estimate.leaf_names().zip(0..).collect();
    let trait_cells: Option<Vec<u32>> =
        colony.cell_names.iter().map(|name| indices.get(name).copied()).collect();
    trait_cells.filter(|cells| cells.len() == colony_trait.observations.len()).ok_or_else(|| {
        Error::InvalidInput(
            "a tree and its colony's recording have different cells; reconstruct it again".into(),
        )
    })
}

/// What all chains of one colony share.
#[derive(Clone, Copy)]
struct ColonyInputs<'a> {
    data: ChainData<'a>,
    /// For each cell of `data`, its index among the leaves of the point estimate.
    trait_cells: &'a [u32],
    model: &'a BatchModel,
    progress: &'a ColonyProgress<'a>,
}

/// A chain whose likelihood includes the trait.
struct TraitChain<'a> {
    chain: Chain<'a>,
    inputs: ColonyInputs<'a>,
    run_index: usize,
    /// The cells that are not yet in the tree, in random order.
    pending_cells: Vec<u32>,
    /// The clades to impose when the tree has all cells.
    pending_topology: Option<&'a Tree>,
    tip_likelihoods: Arc<[f32]>,
    matrices: Option<StepMatrices>,
    /// The current tree, and the chain's index of each of its nodes.
    tree: TraitTree,
    preorder: Vec<u32>,
}

impl<'a> TraitChain<'a> {
    fn new(
        inputs: ColonyInputs<'a>,
        colony_trait: &ColonyTrait,
        topology: Option<&'a Tree>,
        run_index: usize,
    ) -> Result<Self> {
        let ColonyInputs { data, trait_cells, model, progress } = inputs;
        let colony = data.cells.colony();
        let chain = if colony.generation_count.is_none() && colony.cell_count() > MAX_DISTANCE_START_CELLS {
            let first_stage = &plan_stages(colony.cell_count(), 0)[..1];
            run_stepwise_addition(data, model, first_stage, run_index as u64, progress, |_| Ok(()))?
        } else {
            let tree = build_starting_tree(colony, run_index, model, progress)?;
            Chain::new(data, tree, model, create_generator(colony.seed, run_index as u64))?
        };
        let mut is_pending = vec![true; chain.state().tree.node_count()];
        chain.state().tree.compute_preorder().iter().for_each(|&node| is_pending[node as usize] = false);
        let origin_height = chain.state().grid.origin_height;
        let steps_per_unit = if colony.generation_count.is_some() { 1.0 } else { f64::from(origin_height) };
        let lengths = (0..=origin_height).map(|step_count| f64::from(step_count) / steps_per_unit).collect();
        let likelihoods = trait_cells.iter().flat_map(|&cell| colony_trait.get_likelihoods(cell as usize));
        let mut trait_chain = Self {
            chain,
            inputs,
            run_index,
            pending_cells: (0..colony.cell_count() as u32)
                .filter(|&cell| is_pending[cell as usize])
                .collect(),
            pending_topology: topology,
            tip_likelihoods: likelihoods.map(|&likelihood| likelihood as f32).collect(),
            matrices: None,
            tree: TraitTree { lengths, ..TraitTree::default() },
            preorder: Vec::new(),
        };
        trait_chain.copy_tree();
        Ok(trait_chain)
    }

    fn copy_tree(&mut self) {
        let state = self.chain.state();
        self.preorder = self.tree.copy_binary_tree(
            &state.tree,
            |node| self.inputs.trait_cells.get(node as usize).copied().unwrap_or(NONE),
            |node| state.count_steps(state.get_branch_heights(node)),
        );
    }

    fn attach_trait(&mut self, process: Option<&TraitProcess>) {
        let Some(process) = process else { return };
        let matrices = StepMatrices::new(process.state_count, &process.compute_matrices(&self.tree.lengths));
        self.matrices = Some(matrices.clone());
        self.chain.set_trait_partition(TraitPartition {
            matrices,
            founder_distribution: process.founder_distribution.iter().map(|&value| value as f32).collect(),
            tip_likelihoods: self.tip_likelihoods.clone(),
        });
    }

    /// Restarts the chain within the clades of `topology`, whose polytomies it resolves as the current tree does.
    fn impose_topology(&mut self, topology: &Tree) -> Result<()> {
        let ColonyInputs { data, model, .. } = self.inputs;
        let colony = data.cells.colony();
        let topology = match_topology(topology, colony)?;
        let genealogy = build_constrained_genealogy(
            &topology,
            &self.chain.state().tree,
            self.chain.state().grid.origin_height,
        );
        let rng = create_generator(colony.seed, !(self.run_index as u64));
        self.chain = Chain::new(data, genealogy, model, rng)?;
        Ok(())
    }
}

impl TreeSampler for TraitChain<'_> {
    const HAS_READOUT: bool = true;

    fn tree(&self) -> &TraitTree {
        &self.tree
    }

    fn update_topology(
        &mut self,
        process: Option<&TraitProcess>,
        cell_count: usize,
        is_burn_in: bool,
    ) -> Result<()> {
        let ColonyInputs { trait_cells, model, progress, .. } = self.inputs;
        self.attach_trait(process);
        let new_cells = self.pending_cells.split_off(trait_cells.len() - cell_count);
        if !new_cells.is_empty() {
            self.chain
                .set_subsample_fraction(cell_count as f64 / trait_cells.len() as f64, &model.parameters);
            self.chain.insert_leaves(new_cells, model, progress)?;
        }
        if let Some(topology) = self.pending_topology.take_if(|_| self.pending_cells.is_empty()) {
            self.impose_topology(topology)?;
            self.attach_trait(process);
        }
        self.chain.update_tree(model, is_burn_in, progress)?;
        self.copy_tree();
        Ok(())
    }

    fn update_lengths(&mut self, history: Option<&History>) {
        if let Some((history, matrices)) = history.zip(self.matrices.take()) {
            let mut branch_states = vec![(0, 0); self.chain.state().tree.node_count()];
            for (index, &node) in self.preorder.iter().enumerate() {
                branch_states[node as usize] = history.get_branch_states(&self.tree, index);
            }
            self.chain.set_trait_weights(TraitWeights { matrices, branch_states: branch_states.into() });
        }
        self.chain.update_parameters(self.inputs.model);
        self.copy_tree();
    }

    fn rearrange(&mut self, history: &History, rng: &mut RandomGenerator) {
        self.chain.rearrange_with_trait(&self.preorder, history, rng);
        self.copy_tree();
    }
}

/// Samples the trees of `batch` together with the trait's histories and rates.
///
/// The rates are per generation if `batch` has generation counts, and otherwise per experiment.
pub fn sample_trees_with_trait(
    batch: &Batch,
    model: &BatchModel,
    known_trees: KnownTrees,
    data: &TraitData,
    settings: GibbsSettings,
    monitor: &ProgressMonitor,
) -> Result<TraitDraws> {
    let colony_traits =
        ColonyTrait::split_data(data, known_trees.point_estimates, &batch.colony_names, settings.seed)?;
    memory::check_available(
        BYTES_PER_CELL * data.observations.len(),
        &format!("sampling the trees of {} cells with a trait", data.observations.len()),
        "raise the memory limit, or pass trust_trees",
    )?;
    let colonies: Vec<_> = (0..colony_traits.len())
        .into_par_iter()
        .map(|index| batch.extract_colony(index, settings.seed))
        .collect();
    let trait_cells: Vec<_> = (colonies.par_iter().zip(&colony_traits))
        .map(|(colony, colony_trait)| find_trait_cells(colony, colony_trait))
        .collect::<Result<_>>()?;
    let encoded_colonies: Vec<_> = colonies.par_iter().map(EncodedColony::new).collect();
    let progress = &ColonyProgress::new(monitor);
    let is_discrete = batch.generation_counts.is_some();
    run_gibbs_sampler(&colony_traits, is_discrete, settings, monitor, |index, run_index| {
        let data = ChainData { cells: &encoded_colonies[index], subsample_fraction: 1.0 };
        let inputs = ColonyInputs { data, trait_cells: &trait_cells[index], model, progress };
        let topology = known_trees.topologies.and_then(|topologies| topologies.get(index));
        TraitChain::new(inputs, &colony_traits[index], topology.map(Arc::as_ref), run_index)
    })
}
