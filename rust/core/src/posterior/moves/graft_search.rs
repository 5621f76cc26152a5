//! The search of a clade for the positions at which a pruned subtree or a new cell could be attached.
//!
//! Each branch contributes one height and growth class, sampled from the prior, except that the subtree's
//! original branch contributes the original ones. Which branches are visited does not depend on that branch.

use std::mem::swap;

use rand::RngExt;

use crate::likelihood::TreeLikelihood;
use crate::posterior::state::ChainState;
use crate::random::{RandomGenerator, sample_categorical, sample_categorical_from_logs, sample_exponential};
use crate::simd::{LANE_COUNT, Lanes, fast_exp, fast_ln};
use crate::site_model::Partial;
use crate::tree_prior::{TimePoint, TreePrior};

/// The search does not descend below a branch whose log-likelihood is more than a cutoff under the largest
/// on its path. The cutoff is this value plus an exponential excess, so that every branch can be reached.
const MIN_LOG_LIKELIHOOD_CUTOFF: f32 = 4.0;
const MEAN_CUTOFF_EXCESS: f32 = 2.5;

/// A point on the branch above `sister`.
#[derive(Clone, Copy)]
pub(in crate::posterior) struct GraftPosition {
    pub sister: u32,
    pub point: TimePoint,
}

/// A subtree that is not in the tree, together with its future parent.
#[derive(Clone, Copy)]
pub(in crate::posterior) struct Graft<'p> {
    pub partial: &'p Partial,
    pub point: TimePoint,
    pub rate_multiplier: f32,
    pub parent_rate_multiplier: f32,
    pub parent_polytomy: u32,
    /// Where it was pruned, unless it is new.
    pub original_position: Option<GraftPosition>,
}

/// The branch above `root`, and those in its subtree that have at least `min_leaf_count` leaves below them.
#[derive(Clone, Copy)]
pub(in crate::posterior) struct SearchRegion<'p> {
    pub root: u32,
    /// The outside partial above `root`.
    pub outside: &'p Partial,
    pub min_leaf_count: u32,
    /// The number of branches after which the search ends.
    pub max_visit_count: usize,
}

/// A scored position.
#[derive(Clone, Copy)]
pub(in crate::posterior) struct Candidate {
    pub position: GraftPosition,
    /// Relative to the tree without the graft.
    pub log_likelihood: f32,
    /// Summed over the points of the branch, and relative to the tree without the graft.
    pub prior_weight: f32,
}

/// A branch whose descendants the search has yet to visit.
#[derive(Clone, Copy)]
struct PendingBranch {
    candidate: Candidate,
    /// The largest log-likelihood on the path from the start of the search.
    max_log_likelihood: f32,
}

/// The result of the latest search, and the buffers that searches reuse.
pub(in crate::posterior) struct GraftSearch {
    pub candidates: Vec<Candidate>,
    stack: Vec<PendingBranch>,
    /// Entry `i` is the outside partial of entry `i` of `stack`. Never empty.
    outside_partials: Vec<Partial>,
    child_partials: [Partial; 2],
    weights: Vec<f32>,
}

impl GraftSearch {
    pub fn new(likelihood: &TreeLikelihood) -> Self {
        Self {
            candidates: Vec::new(),
            stack: Vec::new(),
            outside_partials: vec![likelihood.allocate_partial()],
            child_partials: [likelihood.allocate_partial(), likelihood.allocate_partial()],
            weights: Vec::new(),
        }
    }

    /// Adds to `candidates` by a depth-first search.
    pub fn collect_candidates(
        &mut self,
        state: &ChainState,
        likelihood: &TreeLikelihood,
        graft: Graft,
        region: SearchRegion,
        rng: &mut RandomGenerator,
    ) {
        let Self { candidates, stack, outside_partials, child_partials, .. } = self;
        let log_likelihood_cutoff = MIN_LOG_LIKELIHOOD_CUTOFF + MEAN_CUTOFF_EXCESS * sample_exponential(rng);
        let mut first = evaluate_candidate(state, likelihood, graft, region.root, region.outside, rng);
        // Unlike the outside partials below it, that of the region is not scaled to the pruned tree.
        first.log_likelihood -= likelihood.compute_branch_log_likelihood(state, region.root, region.outside);
        stack.clear();
        stack.push(PendingBranch { candidate: first, max_log_likelihood: f32::MIN });
        for _ in 0..region.max_visit_count {
            let Some(PendingBranch { candidate, max_log_likelihood }) = stack.pop() else { break };
            if candidate.prior_weight > 0.0 {
                candidates.push(candidate);
            }
            let node = candidate.position.sister;
            let max_log_likelihood = max_log_likelihood.max(candidate.log_likelihood);
            if !can_descend(state, graft.point, graft.parent_polytomy, node)
                || candidate.log_likelihood < max_log_likelihood - log_likelihood_cutoff
            {
                continue;
            }
            let children = state.tree.children[node as usize];
            let leaf_counts = children.map(|child| likelihood.get_leaf_count(child));
            if leaf_counts[0].max(leaf_counts[1]) < region.min_leaf_count {
                continue;
            }
            let outside = if node == region.root { region.outside } else { &outside_partials[stack.len()] };
            likelihood.compute_child_outside_partials(state, node, outside, child_partials);
            let child_candidates = [0, 1].map(|side| {
                (leaf_counts[side] >= region.min_leaf_count).then(|| {
                    evaluate_candidate(state, likelihood, graft, children[side], &child_partials[side], rng)
                })
            });
            // Where the data are uninformative, the search reaches its limit. Visiting the children in a random
            // order, weighted by their sizes, then spreads the grafts evenly.
            let is_right_first = matches!(child_candidates, [Some(left), Some(right)] if {
                let best = left.log_likelihood.max(right.log_likelihood);
                let left_weight = leaf_counts[0] as f32 * fast_exp(left.log_likelihood - best);
                let right_weight = leaf_counts[1] as f32 * fast_exp(right.log_likelihood - best);
                rng.random::<f32>() * (left_weight + right_weight) < right_weight
            });
            for side in if is_right_first { [0, 1] } else { [1, 0] } {
                if let Some(candidate) = child_candidates[side] {
                    if outside_partials.len() == stack.len() {
                        outside_partials.push(likelihood.allocate_partial());
                    }
                    swap(&mut outside_partials[stack.len()], &mut child_partials[side]);
                    stack.push(PendingBranch { candidate, max_log_likelihood });
                }
            }
        }
    }

    /// Adds a candidate for a subtree at `graft_point`, whose `log_likelihood` is already known.
    pub fn add_candidate(
        &mut self,
        state: &ChainState,
        graft_point: TimePoint,
        position: GraftPosition,
        log_likelihood: f32,
        rng: &mut RandomGenerator,
    ) {
        let (_, prior_weight) = sample_branch_point(state, position.sister, graft_point, rng);
        self.candidates.push(Candidate {
            position,
            log_likelihood,
            prior_weight: prior_weight.max(f32::MIN_POSITIVE),
        });
    }

    /// Samples the index of a candidate by its posterior probability.
    pub fn sample_candidate(&mut self, rng: &mut RandomGenerator) -> Option<usize> {
        self.weights.clear();
        self.weights.extend(
            self.candidates
                .iter()
                .map(|candidate| candidate.log_likelihood + fast_ln(candidate.prior_weight)),
        );
        sample_categorical_from_logs(rng, &mut self.weights)
    }
}

/// Whether a subtree at `point`, whose parent resolves `polytomy`, may be attached below `node`.
#[inline]
pub(super) fn can_descend(state: &ChainState, point: TimePoint, polytomy: u32, node: u32) -> bool {
    !state.tree.is_leaf(node)
        && state.tree.heights[node as usize] >= point.height
        && state.nodes[node as usize].polytomy == polytomy
}

/// Samples a point on the branch above `sister`, whose outside partial is `outside`, and scores the graft there.
#[inline]
fn evaluate_candidate(
    state: &ChainState,
    likelihood: &TreeLikelihood,
    graft: Graft,
    sister: u32,
    outside: &Partial,
    rng: &mut RandomGenerator,
) -> Candidate {
    let (upper, lower) = (state.get_parent_point(sister), state.get_point(sister));
    let (mut point, prior_weight) = sample_branch_point(state, sister, graft.point, rng);
    if let Some(original) = graft.original_position
        && original.sister == sister
    {
        point = original.point;
    }
    let sister_multiplier = state.nodes[sister as usize].rate_multiplier;
    let log_likelihood = likelihood.pruner().compute_log_likelihood(
        state.build_branch(outside, graft.parent_rate_multiplier, (upper.height, point.height)),
        state.build_branch(likelihood.get_partial(sister), sister_multiplier, (point.height, lower.height)),
        state.build_branch(graft.partial, graft.rate_multiplier, (point.height, graft.point.height)),
    );
    Candidate { position: GraftPosition { sister, point }, log_likelihood, prior_weight }
}

/// Samples from the prior a point on the branch above `sister`, and returns it with [`Candidate::prior_weight`].
#[inline]
fn sample_branch_point(
    state: &ChainState,
    sister: u32,
    graft_point: TimePoint,
    rng: &mut RandomGenerator,
) -> (TimePoint, f32) {
    let children = [state.get_point(sister), graft_point];
    let (point, total_weight) =
        sample_junction_point(&state.time_model.prior, state.get_parent_point(sister), children, rng);
    (point, total_weight / state.get_branch_weight(sister).max(f32::MIN_POSITIVE))
}

/// Samples from the prior the point of a node between `parent` and `children`. Also returns the sum of the weights.
#[inline]
fn sample_junction_point(
    prior: &TreePrior,
    parent: TimePoint,
    children: [TimePoint; 2],
    rng: &mut RandomGenerator,
) -> (TimePoint, f32) {
    let min_height = children[0].height.max(children[1].height).max(1);
    let block_count = (usize::from(parent.height) + 1).saturating_sub(min_height.into()).div_ceil(LANE_COUNT);
    let get_factors = |class: usize, block: usize| {
        let first_height = isize::from(min_height) + (block * LANE_COUNT) as isize;
        [
            prior.get_child_weights(parent, class, first_height),
            prior.get_parent_weights(children[0], class, first_height),
            prior.get_parent_weights(children[1], class, first_height),
        ]
    };
    // A lane is sampled first, and then one of the windows that were added to it.
    let mut lane_weights = Lanes::splat(0.0);
    for class in 0..prior.class_count {
        for block in 0..block_count {
            let [upper, left, right] = get_factors(class, block);
            for lane in 0..LANE_COUNT {
                lane_weights.0[lane] += upper[lane] * left[lane] * right[lane];
            }
        }
    }
    let mut point = TimePoint { height: min_height, class: 0 };
    let Some((lane, total_weight)) = sample_categorical(rng, &lane_weights.0) else { return (point, 0.0) };
    let mut remaining_weight = lane_weights.0[lane] * rng.random::<f32>();
    for class in 0..prior.class_count {
        for block in 0..block_count {
            let [upper, left, right] = get_factors(class, block);
            let weight = upper[lane] * left[lane] * right[lane];
            if weight > 0.0 && remaining_weight >= 0.0 {
                point =
                    TimePoint { height: min_height + (block * LANE_COUNT + lane) as u8, class: class as u8 };
                remaining_weight -= weight;
            }
        }
    }
    (point, total_weight)
}
