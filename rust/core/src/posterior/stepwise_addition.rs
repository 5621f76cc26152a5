//! Stepwise addition, which starts the chains of all but small colonies. docs/large-colonies.md gives the method.
//!
//! Each chain builds a backbone tree of a few random cells, and doubles it until it has all cells. The early
//! divisions converge while sweeps are cheap, and no two chains share a starting tree.

use std::ops::{Deref, DerefMut};

use super::chain::{Chain, ChainData};
use super::genealogy::Genealogy;
use super::identical_cells::shuffle_for_addition;
use super::initial_trees::build_distance_tree;
use super::settings::MAX_BACKBONE_CELLS;
use crate::joining::JoiningMethod;
use crate::random::{RandomGenerator, create_generator};
use crate::site_model::BatchModel;
use crate::tree::{BinaryTree, NONE};
use crate::{ColonyProgress, Result};

/// The sweeps at half of the cells. Each earlier stage has [`SWEEP_GROWTH_FACTOR`] times as many, up to a limit.
const LAST_STAGE_SWEEPS: f64 = 3.0;
const SWEEP_GROWTH_FACTOR: f64 = 1.4;
const MAX_STAGE_SWEEPS: usize = 30;

/// A size that the tree grows to, and the number of burn-in sweeps at that size.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub cell_count: usize,
    pub sweep_count: usize,
}

/// The stages in order. Each has half the cells of the next one.
pub(super) fn plan_stages(cell_count: usize, final_sweep_count: usize) -> Vec<Stage> {
    let mut stages = vec![Stage { cell_count, sweep_count: final_sweep_count }];
    let mut sweep_count = LAST_STAGE_SWEEPS;
    while stages[0].cell_count > MAX_BACKBONE_CELLS {
        let cell_count = stages[0].cell_count.div_ceil(2);
        stages.insert(0, Stage { cell_count, sweep_count: (sweep_count as usize).min(MAX_STAGE_SWEEPS) });
        sweep_count *= SWEEP_GROWTH_FACTOR;
    }
    stages
}

/// The work of `stages`, in cells times sweeps.
pub(super) fn count_stage_work(stages: &[Stage]) -> usize {
    stages.iter().map(|stage| stage.cell_count * stage.sweep_count).sum()
}

/// A chain to which cells are added in random order.
pub(super) struct GrowingChain<'a> {
    chain: Chain<'a>,
    /// The leaves that are not yet in the tree, in reverse order of addition.
    detached_leaves: Vec<u32>,
    /// The fraction of the whole colony that one cell is.
    cell_fraction: f64,
}

impl<'a> Deref for GrowingChain<'a> {
    type Target = Chain<'a>;

    fn deref(&self) -> &Chain<'a> {
        &self.chain
    }
}

impl DerefMut for GrowingChain<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.chain
    }
}

impl<'a> From<Chain<'a>> for GrowingChain<'a> {
    /// A chain that already has all of its cells.
    fn from(chain: Chain<'a>) -> Self {
        let state = chain.state();
        let cell_fraction = state.grid.subsample_fraction / state.tree.cell_count() as f64;
        Self { chain, detached_leaves: Vec::new(), cell_fraction }
    }
}

impl<'a> GrowingChain<'a> {
    /// Starts from the neighbor-joining tree of `backbone_size` random ones of `cells`, which are the leaves.
    pub fn new(
        data: ChainData<'a>,
        cells: &[u32],
        backbone_size: usize,
        model: &BatchModel,
        mut rng: RandomGenerator,
        progress: &ColonyProgress,
    ) -> Result<Self> {
        let colony = data.cells.colony();
        let mut detached_leaves = shuffle_for_addition(cells, data.cells, &mut rng);
        let backbone_leaves = detached_leaves.split_off(cells.len() - backbone_size);
        let backbone_cells: Vec<_> =
            backbone_leaves.iter().map(|&leaf| cells[leaf as usize] as usize).collect();
        let mut backbone = build_distance_tree(
            JoiningMethod::NeighborJoining,
            &colony.select_cells(&backbone_cells),
            progress,
        )?;
        backbone.heights.iter_mut().for_each(|height| *height = data.rescale_height(*height, backbone_size));
        let tree = embed_backbone(&backbone, &backbone_leaves, cells.len());
        let chain = Chain::new(data, Genealogy::new(cells.iter().copied(), tree), model, rng)?;
        Ok(Self {
            chain,
            detached_leaves,
            cell_fraction: data.subsample_fraction / colony.cell_count() as f64,
        })
    }

    /// Adds cells until the tree has at least `cell_count` of them.
    pub fn grow(&mut self, cell_count: usize, model: &BatchModel, progress: &ColonyProgress) -> Result<()> {
        let cell_count = cell_count.max(self.chain.active_cell_count());
        self.chain
            .set_subsample_fraction((self.cell_fraction * cell_count as f64).min(1.0), &model.parameters);
        let remaining_count = self.chain.state().tree.cell_count() - cell_count;
        self.chain.insert_leaves(self.detached_leaves.drain(remaining_count..).rev(), model, progress)
    }

    /// Grows the tree through `stages`. `run_sweep` performs one burn-in sweep.
    pub fn run_stages(
        mut self,
        stages: &[Stage],
        model: &BatchModel,
        progress: &ColonyProgress,
        run_sweep: impl Fn(&mut Chain) -> Result<()>,
    ) -> Result<Chain<'a>> {
        for stage in stages {
            self.grow(stage.cell_count, model, progress)?;
            (0..stage.sweep_count).try_for_each(|_| run_sweep(&mut self.chain))?;
        }
        Ok(self.chain)
    }
}

/// Builds a chain of all cells on the random `stream`. `run_sweep` performs one burn-in sweep.
pub(super) fn run_stepwise_addition<'a>(
    data: ChainData<'a>,
    model: &BatchModel,
    stages: &[Stage],
    stream: u64,
    progress: &ColonyProgress,
    run_sweep: impl Fn(&mut Chain) -> Result<()>,
) -> Result<Chain<'a>> {
    let colony = data.cells.colony();
    let cells = Vec::from_iter(0..colony.cell_count() as u32);
    GrowingChain::new(
        data,
        &cells,
        stages[0].cell_count,
        model,
        create_generator(colony.seed, stream),
        progress,
    )?
    .run_stages(stages, model, progress, run_sweep)
}

/// A tree of `leaf_count` leaves in which `backbone_leaves` form `backbone`, and each other leaf is detached.
pub(super) fn embed_backbone(
    backbone: &BinaryTree,
    backbone_leaves: &[u32],
    leaf_count: usize,
) -> BinaryTree {
    let detached_count = (leaf_count - backbone_leaves.len()) as u32;
    let renumber_node =
        |node: u32| backbone_leaves.get(node as usize).copied().unwrap_or(detached_count + node);
    let mut tree = BinaryTree::new(leaf_count);
    tree.parents.resize(leaf_count + backbone_leaves.len() - 1, NONE);
    for node in backbone_leaves.len()..backbone.node_count() {
        let children = backbone.children[node].map(renumber_node);
        children.into_iter().for_each(|child| tree.parents[child as usize] = renumber_node(node as u32));
        tree.children.push(children);
        tree.heights.push(backbone.heights[node]);
    }
    let root = renumber_node(backbone.root);
    for leaf in 0..leaf_count as u32 {
        if tree.parents[leaf as usize] == NONE && leaf != root {
            tree.add_parent([leaf, leaf], 0);
        }
    }
    tree.root = root;
    tree
}
