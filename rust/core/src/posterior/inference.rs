//! The entry points for one colony: its summary tree, draws from its posterior, and its evidence.

use rustc_hash::FxHashMap;

use super::constraint::match_topology;
use super::diagnostics::SamplerStatistics;
use super::doublets::{average_identical_cells, summarize_without_doublets};
use super::draws::{DrawSequence, MAX_STORED_DRAWS, decode_draws, encode_draws};
use super::enumeration::ExactPosterior;
use super::partitioned::Scheduler;
use super::sampler::ColonySampler;
use super::settings::{SamplerOptions, SamplerSettings};
use super::summary::build_summary_topology;
use super::trace::PosteriorSample;
use crate::consensus::{
    AnnotatedTree, CladeFrequencies, CladeLayout, NodeAnnotation, annotate_tree, maximize_expected_accuracy,
    refine_tree,
};
use crate::likelihood::compute_tree_log_likelihood;
use crate::parsimony::{CostModel, FixedTopology};
use crate::random::create_generator;
use crate::recording::{Colony, Readout};
use crate::site_model::{BatchModel, EncodedColony};
use crate::tree::{
    BinaryTree, CellTree, Estimate, Tree, check_capacity, resolve_polytomies, round_for_output,
};
use crate::tree_prior::compute_origin_height;
use crate::tree_search::{MAX_ENUMERATED_GENERATIONS, StateMatrix};
use crate::{ColonyProgress, Error, NameList, Result};

/// Heights must fit in a `u8`, and the weights of the synchronous prior in an `f32`.
const MAX_GENERATIONS: u32 = 30;

/// A distinct tree of a posterior sample.
#[derive(Debug, Clone)]
pub struct WeightedTree {
    /// A binary tree, apart from the unary nodes of a synchronous tree.
    pub tree: Tree,
    /// The fraction of the draws that gave this tree.
    pub weight: f64,
}

/// Draws from the posterior of one colony.
#[derive(Debug, Clone)]
pub struct TreeDraws {
    /// The weights sum to 1.
    pub trees: Vec<WeightedTree>,
    /// `None` if the trees were enumerated or stored.
    pub statistics: Option<SamplerStatistics>,
}

/// The summary tree of one colony, and the other results of its posterior.
#[derive(Debug, Clone)]
pub struct ColonyEstimate {
    /// The confidence of the tree is its expected accuracy.
    pub estimate: Estimate,
    /// Entry `i` describes node `cell_count + i` of a timed tree. Later nodes only resolve a polytomy for a doublet.
    pub annotations: Vec<NodeAnnotation>,
    /// For each cell, the probabilities that it is a doublet and an outlier. Empty if they were not estimated.
    pub cell_probabilities: Vec<[f32; 2]>,
    /// The argument of [`ColonyPosterior::sample_trees`]. Empty if there is nothing to store.
    pub encoded_draws: Vec<u8>,
}

impl ColonyEstimate {
    fn new(estimate: Estimate) -> Self {
        Self { estimate, annotations: Vec::new(), cell_probabilities: Vec::new(), encoded_draws: Vec::new() }
    }
}

/// The posterior distribution of one colony's tree.
#[derive(Clone, Copy)]
pub struct ColonyPosterior<'a> {
    /// The data.
    pub colony: &'a Colony,
    /// The model of the colony's batch.
    pub model: &'a BatchModel,
    /// The MCMC settings.
    pub options: SamplerOptions,
    /// A tree whose clades the summary and the draws of a timed colony must have. Its other leaves are ignored.
    pub topology: Option<&'a Tree>,
    /// Distributes and checkpoints the work of a large colony.
    pub scheduler: Option<&'a dyn Scheduler>,
}

/// The output of a colony's chains.
struct SamplerRun {
    /// The sample without any constraint, from which supports are computed.
    sample: PosteriorSample,
    /// The given topology, and the sample under that constraint.
    constrained: Option<(CellTree, PosteriorSample)>,
}

impl SamplerRun {
    /// The sample from which node times and draws are taken.
    fn draw_sample(&self) -> &PosteriorSample {
        self.constrained.as_ref().map_or(&self.sample, |(_, sample)| sample)
    }

    fn encode_draws(&self, max_draw_count: usize, cell_names: &NameList) -> Vec<u8> {
        let sample = self.draw_sample();
        encode_draws(&sample.trees, max_draw_count, sample.origin_height, cell_names)
    }

    fn summarize_timed_trees(
        &self,
        colony: &Colony,
        is_binary: bool,
        progress: &ColonyProgress,
    ) -> Result<AnnotatedTree> {
        let PosteriorSample { trees, origin_height, statistics } = &self.sample;
        let summary = match &self.constrained {
            Some((topology, sample)) => {
                let constrained_clades = CladeFrequencies::new(&sample.trees);
                let tree = if is_binary {
                    resolve_polytomies(refine_tree(topology, &constrained_clades))
                } else {
                    topology.clone()
                };
                annotate_tree(
                    tree,
                    &CladeFrequencies::new(trees),
                    &constrained_clades,
                    *origin_height,
                    progress,
                )?
            }
            None => summarize_without_doublets(
                colony,
                trees,
                &statistics.cell_probabilities,
                |colony, clades| {
                    let tree = build_summary_topology(colony, clades, is_binary, progress)?;
                    annotate_tree(tree, clades, clades, *origin_height, progress)
                },
            )?,
        };
        Ok(AnnotatedTree {
            tree: if is_binary { resolve_polytomies(summary.tree) } else { summary.tree },
            ..summary
        })
    }
}

impl ColonyPosterior<'_> {
    /// Finds the tree with the smallest expected error, and encodes at most `max_stored_draws` draws.
    ///
    /// If `is_binary`, a timed tree has no polytomies.
    pub fn estimate_tree(
        &self,
        is_binary: bool,
        max_stored_draws: usize,
        progress: &ColonyProgress,
    ) -> Result<ColonyEstimate> {
        let Self { colony, model, .. } = *self;
        let mut result = if let Some(posterior) = enumerate_trees(colony, model)? {
            ColonyEstimate::new(posterior.estimate_tree())
        } else {
            let mut result = self.estimate_tree_by_mcmc(is_binary, max_stored_draws, progress)?;
            let log_likelihood = compute_tree_log_likelihood(colony, &result.estimate.tree, model, progress)?;
            result.estimate.statistics.push(("log_likelihood", round_for_output(log_likelihood)));
            result
        };
        let parsimony_score = FixedTopology::from_cell_tree(&result.estimate.tree).compute_score(
            &StateMatrix::from_colony(colony),
            &CostModel::Irreversible,
            progress,
        )?;
        result.estimate.statistics.push(("parsimony", parsimony_score));
        if let Some(topology) = self.topology {
            let ignored_count = topology.leaves().count().saturating_sub(colony.cell_count());
            result.estimate.statistics.push(("ignored_leaves", ignored_count as f64));
        }
        Ok(result)
    }

    fn estimate_tree_by_mcmc(
        &self,
        is_binary: bool,
        max_stored_draws: usize,
        progress: &ColonyProgress,
    ) -> Result<ColonyEstimate> {
        let colony = self.colony;
        if colony.cell_count() == 1 {
            let tree = convert_to_cell_tree(&BinaryTree::new(1), colony, 1);
            return Ok(ColonyEstimate::new(Estimate { tree, confidence: 1.0, statistics: Vec::new() }));
        }
        let run = self.run_sampler(0, progress)?;
        let statistics = run.sample.statistics.to_table_columns();
        let mut result = if let Some(generation_count) = colony.generation_count {
            let clades = CladeFrequencies::new(&run.sample.trees);
            let (tree, confidence) = maximize_expected_accuracy(&clades, generation_count as u8, progress)?;
            ColonyEstimate::new(Estimate { tree, confidence, statistics })
        } else {
            let AnnotatedTree { tree, annotations } =
                run.summarize_timed_trees(colony, is_binary, progress)?;
            let estimate = Estimate { confidence: compute_expected_clade_accuracy(&tree), tree, statistics };
            ColonyEstimate { annotations, ..ColonyEstimate::new(estimate) }
        };
        if matches!(colony.readout, Readout::Characters { .. }) {
            result.cell_probabilities.clone_from(&run.sample.statistics.cell_probabilities);
        }
        result.encoded_draws = run.encode_draws(max_stored_draws.min(MAX_STORED_DRAWS), &colony.cell_names);
        Ok(result)
    }

    /// Draws `draw_count` trees, and merges the repeated ones.
    ///
    /// Up to [`MAX_STORED_DRAWS`] draws come from the same sample as the summary tree, and repeat its trees if
    /// it has fewer. The chains are not run if `encoded_draws`, which may be empty, holds enough of that sample.
    pub fn sample_trees(
        &self,
        draw_count: usize,
        encoded_draws: &[u8],
        progress: &ColonyProgress,
    ) -> Result<TreeDraws> {
        let Self { colony, model, .. } = *self;
        if let Some(posterior) = enumerate_trees(colony, model)? {
            let origin_height = compute_origin_height(colony.cell_count(), colony.generation_count);
            let draws = posterior.sample_trees(draw_count, &mut create_generator(colony.seed, 0));
            let trees = merge_repeated_trees(draws.iter().map(|(tree, weight)| (tree, *weight)), |tree| {
                convert_to_cell_tree(tree, colony, origin_height).to_tree(&colony.cell_names)
            })?;
            return Ok(TreeDraws { trees, statistics: None });
        }
        let is_default_sample = draw_count <= MAX_STORED_DRAWS;
        if is_default_sample && !encoded_draws.is_empty() {
            let sequence = decode_draws(encoded_draws, draw_count, &colony.cell_names)?;
            if sequence.is_complete || sequence.trees.len() == draw_count {
                return Ok(TreeDraws { trees: self.convert_draws(&sequence, draw_count)?, statistics: None });
            }
        }
        let run = self.run_sampler(if is_default_sample { 0 } else { draw_count }, progress)?;
        // The encoding renumbers the nodes, so new draws pass through it to equal the stored ones.
        let sequence =
            decode_draws(&run.encode_draws(draw_count, &colony.cell_names), draw_count, &colony.cell_names)?;
        let statistics = Some(run.draw_sample().statistics.clone());
        Ok(TreeDraws { trees: self.convert_draws(&sequence, draw_count)?, statistics })
    }

    fn convert_draws(&self, sequence: &DrawSequence, draw_count: usize) -> Result<Vec<WeightedTree>> {
        merge_repeated_trees(sequence.trees.iter().cycle().take(draw_count).map(|tree| (tree, 1.0)), |tree| {
            convert_to_cell_tree(tree, self.colony, sequence.origin_height).to_tree(&sequence.cell_names)
        })
    }

    /// Runs the chains for long enough to retain `min_tree_count` trees.
    fn run_sampler(&self, min_tree_count: usize, progress: &ColonyProgress) -> Result<SamplerRun> {
        let Self { colony, model, scheduler, .. } = *self;
        let topology = self.topology.map(|tree| match_topology(tree, colony)).transpose()?;
        let settings = SamplerSettings::from_options(colony, self.options, min_tree_count);
        let sampler =
            ColonySampler { cells: &EncodedColony::new(colony), model, settings, scheduler, progress };
        let mut sample = sampler.sample_posterior()?;
        average_identical_cells(colony, &mut sample.statistics.cell_probabilities);
        let sample_under_constraint = |topology: CellTree| {
            sampler
                .sample_constrained_posterior(&topology, &sample)
                .map(|constrained_sample| (topology, constrained_sample))
        };
        let constrained = topology.map(sample_under_constraint).transpose()?;
        Ok(SamplerRun { sample, constrained })
    }
}

/// The log marginal likelihood, up to a constant of the readout. `None` if the trees cannot be enumerated.
pub fn compute_log_evidence(colony: &Colony, model: &BatchModel) -> Result<Option<f64>> {
    Ok(enumerate_trees(colony, model)?.map(|posterior| posterior.log_evidence))
}

/// Validates the generation count, and computes the exact posterior if the colony is small enough.
fn enumerate_trees(colony: &Colony, model: &BatchModel) -> Result<Option<ExactPosterior>> {
    let Some(generation_count) = colony.generation_count else { return Ok(None) };
    if generation_count > MAX_GENERATIONS {
        return Err(Error::LimitExceeded(format!(
            "generations must be at most {MAX_GENERATIONS} for the posterior, got {generation_count}"
        )));
    }
    check_capacity(colony.cell_count(), generation_count)?;
    (generation_count <= MAX_ENUMERATED_GENERATIONS)
        .then(|| ExactPosterior::new(colony, generation_count, model))
        .transpose()
}

fn convert_to_cell_tree(tree: &BinaryTree, colony: &Colony, origin_height: u8) -> CellTree {
    match colony.generation_count {
        Some(generation_count) => tree.to_synchronous_tree(generation_count as u8, |_, _| f64::NAN),
        None => tree.to_timed_tree(origin_height),
    }
}

/// Merges the `(tree, weight)` pairs that have the same clades at the same heights, and normalizes the weights.
fn merge_repeated_trees<'a>(
    draws: impl Iterator<Item = (&'a BinaryTree, f64)> + Clone,
    convert_tree: impl Fn(&BinaryTree) -> Result<Tree>,
) -> Result<Vec<WeightedTree>> {
    let total_weight: f64 = draws.clone().map(|(_, weight)| weight).sum();
    let mut distinct_draws = Vec::new();
    let mut draw_indices = FxHashMap::default();
    for (tree, weight) in draws {
        let mut key: Vec<_> =
            CladeLayout::new(tree).clade_hashes.into_iter().zip(tree.heights.iter().copied()).collect();
        key.sort_unstable();
        let draw_index = *draw_indices.entry(key).or_insert_with(|| {
            distinct_draws.push((tree, 0.0));
            distinct_draws.len() - 1
        });
        distinct_draws[draw_index].1 += weight;
    }
    let convert_draw =
        |(tree, weight)| Ok(WeightedTree { tree: convert_tree(tree)?, weight: weight / total_weight });
    distinct_draws.into_iter().map(convert_draw).collect()
}

/// One minus the expected normalized Robinson-Foulds distance from the true, binary tree.
fn compute_expected_clade_accuracy(tree: &CellTree) -> f64 {
    let expected_true_count =
        tree.supports.iter().filter(|support| !support.is_nan()).fold(0.0, |sum, support| sum + support);
    let estimated_clade_count = tree.node_count() - tree.cell_count - 1;
    let max_distance = estimated_clade_count + (tree.cell_count - 2);
    if max_distance == 0 { 1.0 } else { (2.0 * expected_true_count / max_distance as f64).clamp(0.0, 1.0) }
}
