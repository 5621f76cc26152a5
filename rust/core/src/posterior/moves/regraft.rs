//! Subtree prune and regraft (SPR), as a Gibbs step over many positions.
//!
//! A local move is a slice sampler on the size of the clade that the subtree and its sister form. It draws a
//! limit of up to [`LOCAL_SIZE_RATIO`] times that size, and searches the positions from which that limit could
//! have been drawn. Its cost is therefore independent of the size of the tree.

use rand::RngExt;

use super::cell_status::propose_status_change;
use super::graft_search::{Graft, GraftPosition, GraftSearch, SearchRegion, can_descend};
use crate::likelihood::{ScaledTree, TreeLikelihood};
use crate::posterior::state::ChainState;
use crate::random::RandomGenerator;
use crate::simd::{fast_exp, fast_ln};

const LOCAL_SIZE_RATIO: f32 = 7.0;
/// The probability that a move searches the whole tree is this value per leaf of the subtree, because a misplaced
/// subtree matters more if it is large, and large ones are few.
const GLOBAL_PROBABILITY_PER_LEAF: f32 = 0.025;
const MIN_BURN_IN_GLOBAL_PROBABILITY: f32 = 0.25;
const MAX_GLOBAL_PROBABILITY: f32 = 0.6;
/// The limits on the branches that a search visits, which matter where the data are uninformative.
const MAX_REGRAFT_VISITS: usize = 96;
const MAX_STATUS_CHANGE_VISITS: usize = 200;
pub(in crate::posterior) const MAX_INSERTION_VISITS: usize = 400;
/// The size of the clade in which a cell is inserted next to an identical one.
const MAX_SURROUNDING_LEAVES: u32 = 8;

/// Prunes the subtree of `node`, which must not be the root, and regrafts it. Returns whether its sister changed.
///
/// If `is_burn_in`, it may also leave a position that the search does not reach, which is not reversible.
pub(in crate::posterior) fn regraft_subtree(
    state: &mut ChainState,
    likelihood: &mut TreeLikelihood,
    search: &mut GraftSearch,
    node: u32,
    is_burn_in: bool,
    rng: &mut RandomGenerator,
) -> bool {
    let parent = state.tree.parents[node as usize];
    let original = GraftPosition { sister: state.tree.get_sister(node), point: state.get_point(parent) };
    let (mut min_size, mut max_size) = (0.0, f32::INFINITY);
    let status_proposal = propose_status_change(state, likelihood, node, rng);
    if status_proposal.is_none()
        && rng.random::<f32>() >= compute_global_probability(state, likelihood, node, is_burn_in)
    {
        let log_ratio = libm::logf(LOCAL_SIZE_RATIO);
        min_size =
            likelihood.get_leaf_count(parent) as f32 * fast_exp(-log_ratio * rng.random::<f32>()).min(1.0);
        max_size = min_size * LOCAL_SIZE_RATIO;
    }
    let is_searched = |&ancestor: &u32| {
        likelihood.get_leaf_count(ancestor) as f32 <= max_size && state.is_same_polytomy(parent, ancestor)
    };
    let root = state.tree.iter_path_to_root(parent).take_while(is_searched).last().unwrap_or(parent);
    let polytomy = state.nodes[parent as usize].polytomy;
    if root == parent && !can_descend(state, state.get_point(node), polytomy, original.sister) {
        return false;
    }

    let clade = likelihood.prepare_clade(state, root);
    let clade_parent = state.tree.parents[root as usize];
    let unpruned_log_likelihood = is_burn_in.then(|| {
        likelihood.compute_branch_log_likelihood(state, root, likelihood.get_outside_partial(clade))
            + likelihood.get_log_scale_factor(parent)
    });
    state.tree.prune_subtree(node);
    let mut proposal = likelihood.begin_proposal();
    let log_scale_increase = proposal.update_path(state, original.sister, clade_parent);
    let region = SearchRegion {
        root: if root == parent { original.sister } else { root },
        outside: proposal.get_outside_partial(clade),
        max_visit_count: if status_proposal.is_some() {
            MAX_STATUS_CHANGE_VISITS
        } else {
            MAX_REGRAFT_VISITS
        },
        min_leaf_count: (min_size.ceil() as u32).saturating_sub(proposal.get_leaf_count(node)),
    };
    let graft = Graft { original_position: Some(original), ..describe_graft(state, &proposal, node) };
    search.candidates.clear();
    search.collect_candidates(state, &proposal, graft, region, rng);
    let mut is_allowed =
        search.candidates.iter().any(|candidate| candidate.position.sister == original.sister);
    if !is_allowed && let Some(log_likelihood) = unpruned_log_likelihood {
        let pruned_log_likelihood =
            proposal.compute_branch_log_likelihood(state, region.root, region.outside) + log_scale_increase;
        search.add_candidate(state, graft.point, original, log_likelihood - pruned_log_likelihood, rng);
        is_allowed = true;
    }
    let same_status_count = search.candidates.len();
    if is_allowed && let Some((tip, weight_ratio)) = status_proposal {
        let mut partial = proposal.allocate_partial();
        proposal.site_model().write_tip_partial(tip, &mut partial);
        search.collect_candidates(
            state,
            &proposal,
            Graft { partial: &partial, original_position: None, ..graft },
            region,
            rng,
        );
        search.candidates[same_status_count..]
            .iter_mut()
            .for_each(|candidate| candidate.log_likelihood += fast_ln(weight_ratio));
    }
    let index = is_allowed.then(|| search.sample_candidate(rng)).flatten();
    let position = index.map_or(original, |index| search.candidates[index].position);
    let new_tip = status_proposal.filter(|_| index >= Some(same_status_count));
    let root = if position.sister == region.root { parent } else { region.root };
    state.graft_subtree(node, position.sister, position.point);
    if position.sister == original.sister && new_tip.is_none() {
        return false;
    }
    proposal.commit();
    if let Some((tip, _)) = new_tip {
        state.nodes[node as usize].status = tip.status;
        likelihood.update_tip_partial(state, node);
    }
    likelihood.invalidate_clade(&state.tree, clade, root, parent);
    position.sister != original.sister
}

/// The probability that the regraft of `node` searches the whole tree. It must not depend on the position of `node`.
fn compute_global_probability(
    state: &ChainState,
    likelihood: &TreeLikelihood,
    node: u32,
    is_burn_in: bool,
) -> f32 {
    let mut probability = GLOBAL_PROBABILITY_PER_LEAF * likelihood.get_leaf_count(node) as f32;
    // A cell that lacks most cassettes fits in many distant positions.
    if let Some(tip) = state.get_tip(node) {
        probability =
            probability.max(likelihood.site_model().colony().compute_missing_fraction(tip.cell).powi(3));
    }
    probability.clamp(if is_burn_in { MIN_BURN_IN_GLOBAL_PROBABILITY } else { 0.0 }, MAX_GLOBAL_PROBABILITY)
}

/// Attaches the detached `leaf` at a position that is sampled from the whole tree. The search also covers the
/// surroundings of `neighbor`, and is then shorter elsewhere.
pub(in crate::posterior) fn insert_leaf(
    state: &mut ChainState,
    likelihood: &mut TreeLikelihood,
    search: &mut GraftSearch,
    leaf: u32,
    neighbor: Option<u32>,
    rng: &mut RandomGenerator,
) {
    let is_small = |&node: &u32| likelihood.get_leaf_count(node) <= MAX_SURROUNDING_LEAVES;
    let surroundings =
        neighbor.and_then(|node| state.tree.iter_path_to_root(node).take_while(is_small).last());
    let max_visit_count = if neighbor.is_some() { MAX_REGRAFT_VISITS } else { MAX_INSERTION_VISITS };
    likelihood.update_tip_partial(state, leaf);
    search.candidates.clear();
    for root in surroundings.into_iter().chain([state.tree.root]) {
        let clade = likelihood.prepare_clade(state, root);
        let region = SearchRegion {
            root,
            outside: likelihood.get_outside_partial(clade),
            min_leaf_count: 0,
            max_visit_count,
        };
        search.collect_candidates(state, likelihood, describe_graft(state, likelihood, leaf), region, rng);
    }
    let above_root = GraftPosition { sister: state.tree.root, point: state.root_parent };
    let position = search.sample_candidate(rng).map_or(above_root, |index| search.candidates[index].position);
    let clade = likelihood.prepare_clade(state, state.tree.root);
    state.graft_subtree(leaf, position.sister, position.point);
    likelihood.invalidate_clade(&state.tree, clade, state.tree.root, state.tree.parents[leaf as usize]);
}

fn describe_graft<'p>(state: &ChainState, likelihood: &'p TreeLikelihood, node: u32) -> Graft<'p> {
    let parent = &state.nodes[state.tree.parents[node as usize] as usize];
    Graft {
        partial: likelihood.get_partial(node),
        point: state.get_point(node),
        rate_multiplier: state.nodes[node as usize].rate_multiplier,
        parent_rate_multiplier: parent.rate_multiplier,
        parent_polytomy: parent.polytomy,
        original_position: None,
    }
}
