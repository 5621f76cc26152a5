//! The joint distribution of all node heights and growth classes, by forward filtering and backward sampling.
//!
//! Given a stochastic mapping, the branches are independent. The heights can therefore be summed out from
//! the leaves to the root, and then sampled from the root to the leaves.

use rand::RngExt;

use crate::likelihood::BranchStatistics;
use crate::posterior::genealogy::NodeVariables;
use crate::posterior::state::{ChainState, TimeModel, TraitWeights};
use crate::random::{RandomGenerator, sample_categorical};
use crate::simd::{LANE_COUNT, Lanes, fast_exp, fast_ln, fast_max, fast_min, multiversioned};
use crate::tree_prior::{MAX_GROWTH_CLASSES, TimePoint};

/// A height is skipped if its weight is below this fraction of the node's largest weight.
const MIN_RELATIVE_WEIGHT: f32 = 1e-6;
/// The smallest normalizing constant of a node.
const MIN_NORMALIZER: f32 = 1e-30;
const MIN_HAZARD: f32 = 1e-20;
/// The product of normalizing constants moves to the log scale when it leaves this range.
const PRODUCT_RANGE: std::ops::Range<f64> = 1e-200..1e200;

/// The heights that a node may take in one update.
#[derive(Clone, Copy)]
pub(in crate::posterior) enum HeightRange {
    All,
    /// One vector of heights, drawn uniformly from those that contain the current height.
    Nearby,
}

/// The candidate heights of the internal nodes, as consecutive blocks of [`LANE_COUNT`].
pub(super) struct HeightWindows {
    /// One per internal node. It may be negative.
    first_heights: Vec<i16>,
    block_count: usize,
}

impl HeightRange {
    pub(super) fn choose_windows(self, state: &ChainState, rng: &mut RandomGenerator) -> HeightWindows {
        let all_heights = HeightWindows::cover_all_heights(state);
        if matches!(self, Self::All) || all_heights.block_count == 1 {
            return all_heights;
        }
        let heights = state.tree.heights[state.tree.cell_count()..].iter();
        let first_heights = heights.map(|&height| i16::from(height) - rng.random_range(0..LANE_COUNT as i16));
        HeightWindows { first_heights: first_heights.collect(), block_count: 1 }
    }
}

impl HeightWindows {
    fn cover_all_heights(state: &ChainState) -> Self {
        let block_count = usize::from(state.root_parent.height).div_ceil(LANE_COUNT);
        Self { first_heights: vec![1; state.tree.cell_count() - 1], block_count }
    }
}

/// The distribution of the heights and growth classes of the internal nodes, given a topology and a mapping.
pub(in crate::posterior) struct HeightPosterior {
    /// The log of the prior times the likelihood, summed over the windows.
    pub log_marginal_likelihood: f64,
    pub time_model: TimeModel,
    windows: HeightWindows,
    /// One per node, with its rate multiplier.
    branches: Vec<BranchLikelihood>,
    /// Internal nodes by classes by blocks: the weight of the node's subtree at each point of its window.
    subtree_weights: Vec<Lanes>,
    preorder: Vec<u32>,
}

impl HeightPosterior {
    pub fn over_all_heights(
        state: &ChainState,
        branches: &[BranchStatistics],
        time_model: TimeModel,
    ) -> Self {
        Self::new(state, branches, HeightWindows::cover_all_heights(state), time_model)
    }

    pub(super) fn new(
        state: &ChainState,
        branches: &[BranchStatistics],
        windows: HeightWindows,
        time_model: TimeModel,
    ) -> Self {
        let TimeModel { prior, clock, .. } = &time_model;
        let length_bounds =
            (clock.min_scaled_branch_length, clock.scaled_branch_length((prior.origin_height, 0)));
        let build_branch = |(&statistics, node): (_, &NodeVariables)| {
            BranchLikelihood::new(
                statistics,
                state.colony_rate_multiplier * node.rate_multiplier,
                length_bounds,
            )
        };
        let branches: Vec<_> = branches.iter().zip(&state.nodes).map(build_branch).collect();
        let max_log_likelihood: f64 =
            branches.iter().map(|branch| f64::from(branch.max_log_likelihood)).sum();
        let vector_count = windows.first_heights.len() * prior.class_count * windows.block_count;
        let mut posterior = Self {
            log_marginal_likelihood: max_log_likelihood - prior.log_survival_probability,
            subtree_weights: vec![Lanes::splat(1.0); vector_count],
            preorder: state.tree.compute_preorder(),
            windows,
            branches,
            time_model,
        };
        if posterior.time_model.prior.class_count == 1 {
            marginalize_heights::<1>(&mut posterior, state);
        } else {
            marginalize_heights::<MAX_GROWTH_CLASSES>(&mut posterior, state);
        }
        posterior
    }

    /// Samples the heights and classes of `state`, and gives it this posterior's time model.
    pub fn sample_heights(self, state: &mut ChainState, rng: &mut RandomGenerator) {
        sample_heights(&self, state, rng);
        state.time_model = self.time_model;
    }
}

/// `length^edit_count * exp(-hazard * length)`, for a scaled length without rate multipliers.
#[derive(Clone, Copy)]
struct BranchLikelihood {
    edit_count: f32,
    hazard: f32,
    /// The maximum over the lengths that the grid allows.
    max_log_likelihood: f32,
}

impl BranchLikelihood {
    fn new(statistics: BranchStatistics, rate_multiplier: f32, (min_length, max_length): (f32, f32)) -> Self {
        let edit_count = statistics.edit_count as f32;
        let hazard = statistics.hazard * rate_multiplier;
        let best_length = (edit_count / hazard.max(MIN_HAZARD)).clamp(min_length, max_length);
        Self {
            edit_count,
            hazard,
            max_log_likelihood: edit_count * fast_ln(best_length) - hazard * best_length,
        }
    }

    /// The likelihood of `length`, relative to the maximum.
    #[inline(always)]
    fn evaluate(self, length: f32, log_length: f32) -> f32 {
        fast_exp(fast_min(self.edit_count * log_length - self.hazard * length - self.max_log_likelihood, 0.0))
    }
}

/// Multiplies each of `weights` by the trait's probability on the branch above `node`, if there is a trait.
#[inline(always)]
fn apply_trait_weights(
    state: &ChainState,
    node: u32,
    weights: &mut Lanes,
    get_heights: impl Fn(isize) -> (isize, isize),
) {
    if let Some(TraitWeights { matrices, branch_states }) = &state.trait_weights {
        for (weight, lane) in weights.0.iter_mut().zip(0..) {
            let (parent_height, height) = get_heights(lane);
            let [parent_height, height] =
                [parent_height, height].map(|height| height.clamp(0, u8::MAX.into()) as u8);
            let step_count = state.count_steps((parent_height, height));
            *weight *= matrices.get_probability(step_count.into(), branch_states[node as usize]);
        }
    }
}

/// The largest height of each node in a synchronous tree, in which each branch takes at least one step.
fn compute_max_heights(state: &ChainState, preorder: &[u32]) -> Vec<u8> {
    let mut max_heights = vec![0u8; state.tree.node_count()];
    for &node in preorder {
        let parent_max_height = max_heights.get(state.tree.parents[node as usize] as usize);
        max_heights[node as usize] = parent_max_height.unwrap_or(&state.root_parent.height).saturating_sub(1);
    }
    max_heights
}

multiversioned!(
    /// Computes `subtree_weights` in postorder, and adds their normalizers to `log_marginal_likelihood`.
    fn marginalize_heights<const CLASSES: usize>(posterior: &mut HeightPosterior, state: &ChainState) {
        let HeightPosterior { time_model: TimeModel { prior, clock, .. }, windows, subtree_weights, .. } =
            posterior;
        let tree = &state.tree;
        let leaf_count = tree.cell_count();
        let block_count = windows.block_count;
        let node_vector_count = CLASSES * block_count;
        let top_height = isize::from(state.root_parent.height);
        let max_heights =
            state.grid.is_synchronous().then(|| compute_max_heights(state, &posterior.preorder));
        // By class and block of the parent: the weight of a subtree and of the branch above it.
        let mut message = vec![Lanes::splat(0.0); node_vector_count];
        let mut points = Vec::new();
        let mut normalizer_product = 1.0f64;
        for &node in posterior.preorder.iter().rev() {
            let current = state.get_point(node);
            points.clear();
            if let Some(index) = (node as usize).checked_sub(leaf_count) {
                let weights = &mut subtree_weights[index * node_vector_count..][..node_vector_count];
                normalizer_product *= f64::from(normalize_weights(weights));
                let first_height = isize::from(windows.first_heights[index]);
                // The current heights are jointly feasible, so they must never be skipped.
                let offset = (isize::from(current.height) - first_height) as usize;
                weights[usize::from(current.class) * block_count + offset / LANE_COUNT].0
                    [offset % LANE_COUNT] += MIN_RELATIVE_WEIGHT;
                for height in first_height.max(1)
                    ..(first_height + (block_count * LANE_COUNT) as isize).min(top_height + 1)
                {
                    let offset = (height - first_height) as usize;
                    let class_weights: [f32; CLASSES] = std::array::from_fn(|class| {
                        weights[class * block_count + offset / LANE_COUNT].0[offset % LANE_COUNT]
                    });
                    if class_weights.iter().sum::<f32>() >= MIN_RELATIVE_WEIGHT {
                        points.push((height as u8, class_weights));
                    }
                }
            } else {
                points.push((
                    current.height,
                    std::array::from_fn(|class| f32::from(class == usize::from(current.class))),
                ));
            }

            let parent_index = (node != tree.root).then(|| tree.parents[node as usize] as usize - leaf_count);
            let parent_first_height =
                parent_index.map_or(top_height, |index| windows.first_heights[index].into());
            let branch = posterior.branches[node as usize];
            for block in 0..block_count {
                let first_height = parent_first_height + (block * LANE_COUNT) as isize;
                let mut sums = [Lanes::splat(0.0); CLASSES];
                let is_below_block = |point: &&(u8, _)| {
                    first_height <= top_height && isize::from(point.0) < first_height + LANE_COUNT as isize
                };
                for &(height, class_weights) in points.iter().take_while(is_below_block) {
                    let parent_times = clock.get_scaled_heights(first_height);
                    let time = clock.get_scaled_height(height);
                    let log_lengths = clock.get_log_lengths(height, first_height);
                    let mut likelihoods = Lanes::splat(0.0);
                    for lane in 0..LANE_COUNT {
                        let length = fast_max(parent_times[lane] - time, clock.min_scaled_branch_length);
                        likelihoods.0[lane] = branch.evaluate(length, log_lengths[lane]);
                    }
                    apply_trait_weights(state, node, &mut likelihoods, |lane| {
                        (first_height + lane, height.into())
                    });
                    for (parent_class, sums) in sums.iter_mut().enumerate() {
                        for (class, weight) in (0..).zip(class_weights) {
                            let weights = prior.get_parent_weights(
                                TimePoint { height, class },
                                parent_class,
                                first_height,
                            );
                            for lane in 0..LANE_COUNT {
                                sums.0[lane] += likelihoods.0[lane] * weights[lane] * weight;
                            }
                        }
                    }
                }
                // The weights of infeasible heights could otherwise make all feasible ones negligible.
                let max_height = match (&max_heights, parent_index) {
                    (Some(max_heights), Some(index)) => max_heights[leaf_count + index].into(),
                    _ => top_height,
                };
                let feasible_count = (max_height + 1 - first_height).clamp(0, LANE_COUNT as isize) as usize;
                for (class, mut sums) in sums.into_iter().enumerate() {
                    sums.0[feasible_count..].fill(0.0);
                    message[class * block_count + block] = sums;
                }
            }
            if let Some(index) = parent_index {
                normalizer_product *= f64::from(normalize_weights(&mut message));
                for (weights, factors) in
                    subtree_weights[index * node_vector_count..].iter_mut().zip(&message)
                {
                    weights.combine_with(factors, |weight, factor| weight * factor);
                }
            } else {
                let weight = message[usize::from(state.root_parent.class) * block_count].0[0];
                normalizer_product *= f64::from(weight.max(MIN_NORMALIZER));
            }
            if node == tree.root || !PRODUCT_RANGE.contains(&normalizer_product) {
                posterior.log_marginal_likelihood +=
                    libm::log(std::mem::replace(&mut normalizer_product, 1.0));
            }
        }
    }
);

/// Divides the weights by their maximum, and returns that maximum.
#[inline(always)]
fn normalize_weights(weights: &mut [Lanes]) -> f32 {
    let mut max_weight = MIN_NORMALIZER;
    for vector in weights.iter() {
        max_weight = fast_max(max_weight, vector.reduce_max());
    }
    for vector in weights {
        vector.combine_with(&Lanes::splat(1.0 / max_weight), |weight, factor| weight * factor);
    }
    max_weight
}

multiversioned!(
    /// Samples the points in preorder. If a node has no feasible point, all of them stay unchanged.
    fn sample_heights(posterior: &HeightPosterior, state: &mut ChainState, rng: &mut RandomGenerator) {
        let HeightPosterior { time_model: TimeModel { prior, clock, .. }, windows, .. } = posterior;
        let previous = state.genealogy.clone();
        let leaf_count = state.tree.cell_count();
        let mut weights = Vec::new();
        for &node in &posterior.preorder {
            let Some(index) = (node as usize).checked_sub(leaf_count) else { continue };
            let parent = state.get_parent_point(node);
            let parent_time = clock.get_scaled_height(parent.height);
            let node_first_height = isize::from(windows.first_heights[index]);
            let height_count = (isize::from(parent.height) + 1 - node_first_height).max(0) as usize;
            weights.clear();
            for block in 0..windows.block_count.min(height_count.div_ceil(LANE_COUNT)) {
                let first_height = node_first_height + (block * LANE_COUNT) as isize;
                let times = clock.get_scaled_heights(first_height);
                let mut likelihoods = Lanes::splat(0.0);
                for lane in 0..LANE_COUNT {
                    let length = fast_max(parent_time - times[lane], clock.min_scaled_branch_length);
                    likelihoods.0[lane] = posterior.branches[node as usize].evaluate(length, fast_ln(length));
                }
                apply_trait_weights(state, node, &mut likelihoods, |lane| {
                    (parent.height.into(), first_height + lane)
                });
                for class in 0..prior.class_count {
                    let mut products = posterior.subtree_weights
                        [(index * prior.class_count + class) * windows.block_count + block];
                    let prior_weights = prior.get_child_weights(parent, class, first_height);
                    for lane in 0..LANE_COUNT {
                        products.0[lane] *= likelihoods.0[lane] * prior_weights[lane];
                    }
                    weights.extend_from_slice(&products.0);
                }
            }
            let Some((entry, _)) = sample_categorical(rng, &weights) else {
                state.genealogy = previous;
                return;
            };
            let (vector, lane) = (entry / LANE_COUNT, entry % LANE_COUNT);
            let offset = vector / prior.class_count * LANE_COUNT + lane;
            state.tree.heights[node as usize] = (node_first_height + offset as isize) as u8;
            state.nodes[node as usize].growth_class = (vector % prior.class_count) as u8;
        }
    }
);
