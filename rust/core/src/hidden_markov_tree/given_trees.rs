//! A trait's histories on trees that the user gives: with their branch lengths, or as topologies.

use std::sync::Arc;

use rand::RngExt;
use rand::seq::SliceRandom;

use super::draws::TraitDraws;
use super::gibbs::{TreeSampler, run_gibbs_sampler};
use super::history::{History, TraitTree};
use super::rearrangement::{BranchModel, rearrange_tree};
use super::schedule::GibbsSettings;
use super::trait_data::{ColonyTrait, TraitData};
use crate::random::{RandomGenerator, create_generator};
use crate::tree::{BinaryTree, ChildLists, NONE, Tree};
use crate::{Error, NameList, ProgressMonitor, Result};

/// The number of grid steps between the cells of a topology and its founder.
const ORIGIN_HEIGHT: u8 = 127;

impl TreeSampler for TraitTree {
    const IS_FIXED: bool = true;

    fn tree(&self) -> &TraitTree {
        self
    }
}

/// Samples the trait's histories on `trees`, which are treated as true.
///
/// `branch_lengths` has one entry per node, and that of a root is its distance from the founder. If
/// `is_discrete`, they count generations.
pub fn sample_on_fixed_trees(
    trees: &[Arc<Tree>],
    colony_names: &NameList,
    branch_lengths: &[f64],
    is_discrete: bool,
    data: &TraitData,
    settings: GibbsSettings,
    monitor: &ProgressMonitor,
) -> Result<TraitDraws> {
    let colonies = ColonyTrait::split_data(data, trees, colony_names, settings.seed)?;
    let mut offsets = vec![0];
    trees.iter().for_each(|tree| offsets.push(offsets[offsets.len() - 1] + tree.node_count()));
    if offsets[trees.len()] != branch_lengths.len()
        || branch_lengths.iter().any(|length| !(0.0..f64::MAX).contains(length))
    {
        return Err(Error::InvalidInput("each node needs a finite branch length of at least 0".into()));
    }
    run_gibbs_sampler(&colonies, is_discrete, settings, monitor, |index, _| {
        Ok(TraitTree::from_tree(
            &trees[index],
            &branch_lengths[offsets[index]..offsets[index + 1]],
            is_discrete,
        ))
    })
}

/// Samples the trait's histories together with the node times of `trees` and the resolution of their
/// polytomies, under a Yule process. The rates are per experiment.
pub fn sample_on_topologies(
    trees: &[Arc<Tree>],
    colony_names: &NameList,
    data: &TraitData,
    settings: GibbsSettings,
    monitor: &ProgressMonitor,
) -> Result<TraitDraws> {
    let colonies = ColonyTrait::split_data(data, trees, colony_names, settings.seed)?;
    run_gibbs_sampler(&colonies, false, settings, monitor, |index, run_index| {
        let colony = &colonies[index];
        Ok(TopologySampler::new(colony, &mut create_generator(colony.seed, !(run_index as u64))))
    })
}

/// The Yule process whose expected size is that of the colony, conditional on the given clades.
struct YuleModel {
    /// For each node, whether it only resolves a polytomy.
    is_inserted: Vec<bool>,
    /// By the number of steps of a branch.
    branch_weights: Vec<f64>,
}

impl BranchModel for YuleModel {
    fn origin_height(&self) -> u8 {
        ORIGIN_HEIGHT
    }

    fn is_movable(&self, node: u32) -> bool {
        self.is_inserted[node as usize]
    }

    fn compute_weight(&self, _parent: u32, _node: u32, heights: (u8, u8)) -> f64 {
        self.branch_weights[usize::from(self.count_steps(heights))]
    }

    fn count_steps(&self, (parent_height, height): (u8, u8)) -> u8 {
        parent_height - height
    }
}

struct TopologySampler {
    binary_tree: BinaryTree,
    model: YuleModel,
    /// A copy of `binary_tree`, and the index there of each of its nodes.
    tree: TraitTree,
    preorder: Vec<u32>,
}

impl TopologySampler {
    fn new(colony: &ColonyTrait, rng: &mut RandomGenerator) -> Self {
        let (mut binary_tree, is_inserted) = resolve_by_observation(colony, rng);
        let division_rate = libm::log(binary_tree.cell_count().max(2) as f64);
        sample_yule_heights(&mut binary_tree, division_rate, rng);
        let lengths: Arc<[f64]> =
            (0..=ORIGIN_HEIGHT).map(|step_count| f64::from(step_count) / f64::from(ORIGIN_HEIGHT)).collect();
        let mut branch_weights: Vec<_> =
            lengths.iter().map(|length| libm::exp(-division_rate * length)).collect();
        // Within one step, a child divides after its parent in half of the cases.
        branch_weights[0] /= 2.0;
        let mut sampler = Self {
            binary_tree,
            model: YuleModel { is_inserted, branch_weights },
            tree: TraitTree { lengths, ..TraitTree::default() },
            preorder: Vec::new(),
        };
        sampler.copy_tree();
        sampler
    }

    fn copy_tree(&mut self) {
        let tree = &self.binary_tree;
        self.preorder = self.tree.copy_binary_tree(
            tree,
            |node| if tree.is_leaf(node) { node } else { NONE },
            |node| self.model.count_steps(tree.get_branch_heights(node, ORIGIN_HEIGHT)),
        );
    }
}

impl TreeSampler for TopologySampler {
    fn tree(&self) -> &TraitTree {
        &self.tree
    }

    fn rearrange(&mut self, history: &History, rng: &mut RandomGenerator) {
        rearrange_tree(&mut self.binary_tree, &self.preorder, &self.model, history, rng);
        self.copy_tree();
    }
}

/// Resolves each polytomy at random, except that children with the same prevailing observation form a clade.
/// A start with scattered observations would imply high rates, under which nothing draws them together.
/// Returns the tree without heights, and whether each node was inserted.
fn resolve_by_observation(colony: &ColonyTrait, rng: &mut RandomGenerator) -> (BinaryTree, Vec<bool>) {
    let topology = colony.point_estimate;
    let child_lists = ChildLists::from_parents(topology.parents());
    let mut tree = BinaryTree::new(colony.observations.len());
    let mut is_inserted = vec![true; 2 * colony.observations.len()];
    // For each node of `topology`: its prevailing observation, and its node in `tree`.
    let mut subtrees = vec![(0, NONE); topology.node_count()];
    for (cell, leaf) in topology.leaves().enumerate() {
        subtrees[leaf] = (colony.observations[cell], cell as u32);
    }
    for node in (0..topology.node_count()).rev().filter(|&node| !topology.is_leaf(node)) {
        let mut children: Vec<_> =
            child_lists.get(node).iter().map(|&child| subtrees[child as usize]).collect();
        children.shuffle(rng);
        children.sort_by_key(|&(observation, _)| observation);
        let groups = children.chunk_by(|first, second| first.0 == second.0);
        let observation = groups.clone().max_by_key(|group| group.len()).map_or(0, |group| group[0].0);
        let clades =
            groups.map(|group| join_at_random(&mut tree, group.iter().map(|child| child.1).collect(), rng));
        let clades = clades.collect();
        let root = join_at_random(&mut tree, clades, rng);
        is_inserted[root as usize] = false;
        subtrees[node] = (observation, root);
    }
    (tree, is_inserted)
}

/// Joins random pairs of `subtrees`, and returns the one that remains.
fn join_at_random(tree: &mut BinaryTree, mut subtrees: Vec<u32>, rng: &mut RandomGenerator) -> u32 {
    while subtrees.len() > 1 {
        let children = [(); 2].map(|()| subtrees.swap_remove(rng.random_range(0..subtrees.len())));
        subtrees.push(tree.add_parent(children, 0));
    }
    subtrees[0]
}

/// Samples the heights given the topology. They are the order statistics of a truncated exponential
/// distribution, so a node's quantile is the largest of one uniform value per division in its subtree.
fn sample_yule_heights(tree: &mut BinaryTree, division_rate: f64, rng: &mut RandomGenerator) {
    // Parents were added after their children.
    let internal_nodes = tree.cell_count()..tree.node_count();
    let mut division_counts = vec![0.0; tree.node_count()];
    for node in internal_nodes.clone() {
        division_counts[node] =
            tree.children[node].iter().fold(1.0, |sum, &child| sum + division_counts[child as usize]);
    }
    let mut quantiles = vec![1.0; tree.node_count()];
    for node in internal_nodes.rev() {
        let parent_quantile = quantiles.get(tree.parents[node] as usize).unwrap_or(&1.0);
        quantiles[node] = parent_quantile * libm::pow(rng.random(), 1.0 / division_counts[node]);
        let height = -libm::log1p(quantiles[node] * libm::expm1(-division_rate)) / division_rate;
        tree.heights[node] = ((height * f64::from(ORIGIN_HEIGHT)).ceil() as u8).clamp(1, ORIGIN_HEIGHT);
    }
}
