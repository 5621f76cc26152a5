//! One chain of a large colony: its rounds, and the choice of each round's subproblems.

use std::collections::BTreeMap;

use rand::RngExt;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::routing::route_cells;
use super::scheduler::{Scheduler, deserialize, serialize};
use super::subproblem::{
    Boundary, RoundStatistics, SharedVariables, Solution, Subproblem, SubproblemSolver, find_maximal_clades,
};
use crate::Result;
use crate::likelihood::{CollapsedClade, TreeLikelihood};
use crate::posterior::chain::{Chain, ChainData};
use crate::posterior::genealogy::{Genealogy, Region, RegionPlacement};
use crate::posterior::identical_cells::{IdenticalLeaves, shuffle_for_addition};
use crate::posterior::moves::graft_search::GraftPosition;
use crate::posterior::moves::height_posterior::HeightRange;
use crate::posterior::moves::rates::sample_colony_multiplier;
use crate::posterior::state::ChainState;
use crate::posterior::stepwise_addition::{GrowingChain, Stage, embed_backbone};
use crate::posterior::trace::{ChainTrace, SweepProgress};
use crate::random::{RandomGenerator, create_generator};
use crate::tree::{BinaryTree, NONE};

/// The ratio of the sizes of a subproblem and of the clades that it collapses.
const COLLAPSED_CLADES_PER_SUBPROBLEM: u32 = 32;
/// The cells of a smaller clade stay in the skeleton, because a subproblem has a fixed cost.
const MIN_SUBPROBLEM_CELLS: u32 = 16;

/// One pass over the subproblems and the skeleton.
#[derive(Clone, Copy)]
pub(super) struct Round {
    /// The size that the tree grows to at the start of the round.
    pub cell_count: usize,
    /// The sweeps of each subproblem.
    pub sweep_count: usize,
    pub is_burn_in: bool,
}

/// What the chains of a colony share.
pub(super) struct ChainContext<'a> {
    pub data: ChainData<'a>,
    pub solver: &'a SubproblemSolver<'a>,
    pub max_subproblem_cells: u32,
    pub scheduler: Option<&'a dyn Scheduler>,
    pub work: &'a SweepProgress<'a>,
}

/// A subproblem of the next round, without the copy of its clade.
#[derive(Serialize, Deserialize)]
struct PlannedClade {
    root: u32,
    new_cells: Vec<u32>,
    boundary: Boundary,
}

/// A sampled skeleton with up-to-date partials.
struct Skeleton<'a> {
    state: ChainState,
    likelihood: TreeLikelihood<'a>,
    /// The node of the whole tree of each node.
    source_nodes: Vec<u32>,
    /// The number of cells of each leaf.
    leaf_sizes: Vec<u32>,
}

/// The state of a chain between two rounds.
#[derive(Serialize, Deserialize)]
pub(super) struct PartitionedChain {
    /// Leaf `i` is cell `i`.
    genealogy: Genealogy,
    /// The cells that are neither in the tree nor in `planned_clades`, in reverse order of addition.
    detached_cells: Vec<u32>,
    variables: SharedVariables,
    planned_clades: Vec<PlannedClade>,
    /// The seed of the next round.
    seed: u64,
}

impl PartitionedChain {
    /// Grows a tree of random cells through `stages` in this process, and plans `first_round` on it.
    pub fn from_backbone(
        stages: &[Stage],
        first_round: Round,
        seed: u64,
        context: &ChainContext,
    ) -> Result<Self> {
        let ChainContext { data, solver: &SubproblemSolver { model, .. }, work, .. } = *context;
        let cell_count = data.cells.colony().cell_count();
        let mut rng = create_generator(seed, 0);
        let mut detached_cells =
            shuffle_for_addition(&Vec::from_iter(0..cell_count as u32), data.cells, &mut rng);
        let cells = detached_cells.split_off(cell_count - stages[stages.len() - 1].cell_count);
        let (state, mut likelihood) = GrowingChain::new(
            data,
            &cells,
            stages[0].cell_count,
            model,
            create_generator(seed, 1),
            work.colony,
        )?
        .run_stages(stages, model, work.colony, |chain| {
            chain.run_sweep(model, true, work.colony)?;
            work.add_work(chain.active_cell_count())
        })?
        .into_parts(model);

        let mut genealogy = Genealogy::from(embed_backbone(&state.tree, &cells, cell_count));
        let leaf_sizes = vec![1; cells.len()];
        let ancestors = (cell_count as u32..).take(cells.len() - 1);
        let placement = RegionPlacement {
            source_nodes: cells.into_iter().chain(ancestors).collect(),
            source_root: genealogy.tree.root,
        };
        genealogy.replace_region(&state, &placement);
        let variables = SharedVariables::from_chain(&state, likelihood.site_model_mut());
        let mut chain = Self { genealogy, detached_cells, variables, planned_clades: Vec::new(), seed };
        let skeleton = Skeleton { state, likelihood, source_nodes: placement.source_nodes, leaf_sizes };
        chain.plan_round(skeleton, first_round, context, &mut rng)?;
        Ok(chain)
    }

    /// Starts from a tree of all cells. The first round must have no sweeps, because it lacks outside partials.
    pub fn from_genealogy(genealogy: Genealogy, seed: u64, context: &ChainContext) -> Self {
        let mut site_model = context.solver.site_model.clone();
        let state = context.data.build_initial_state(genealogy, &context.solver.model.parameters);
        let sizes = compute_sizes(&state.tree, vec![1; state.tree.cell_count()]);
        let plan_clade = |root: u32| {
            let outside = site_model.root_distribution().clone();
            let boundary = Boundary { parent: state.get_parent_point(root), outside, states: Vec::new() };
            PlannedClade { root, new_cells: Vec::new(), boundary }
        };
        let planned_clades = select_clades(&state.tree, &sizes, context.max_subproblem_cells)
            .into_iter()
            .map(plan_clade)
            .collect();
        let variables = SharedVariables::from_chain(&state, &mut site_model);
        Self { genealogy: state.genealogy, detached_cells: Vec::new(), variables, planned_clades, seed }
    }

    /// Runs the planned `round`, records its tree unless it is burn-in, and plans `next_round`.
    pub fn run_round(
        &mut self,
        round: Round,
        next_round: Round,
        trace: &mut ChainTrace,
        context: &ChainContext,
    ) -> Result<()> {
        let ChainContext { solver, work, .. } = *context;
        let mut rng = create_generator(self.seed, 0);
        let mut statistics = RoundStatistics::default();
        let mut collapsed_clades: FxHashMap<u32, (u32, CollapsedClade)> = FxHashMap::default();
        let mut solved_cell_count = 0;
        for (placement, solution) in self.solve_subproblems(round, context, &mut rng)? {
            self.genealogy.replace_region(&solution.genealogy, &placement);
            statistics.add(&solution.statistics);
            solved_cell_count += solution.genealogy.tree.cell_count();
            for (node, size, clade) in solution.collapsed_clades {
                collapsed_clades.insert(placement.source_nodes[node as usize], (size, clade));
            }
        }

        let root = self.genealogy.tree.root;
        let Region { genealogy, placement } =
            self.genealogy.copy_region(root, |node| collapsed_clades.contains_key(&node), &[]);
        let mut leaf_sizes = vec![1; genealogy.tree.cell_count()];
        let (state, mut likelihood) = solver.build_region(genealogy, &self.variables);
        for (leaf, leaf_size) in leaf_sizes.iter_mut().enumerate() {
            if let Some((size, clade)) = collapsed_clades.remove(&placement.source_nodes[leaf]) {
                *leaf_size = size;
                likelihood.set_collapsed_clade(leaf as u32, clade);
            }
        }
        let root_states = likelihood.site_model().collect_root_states();
        let chain = Chain::from_parts(state, likelihood, root_states, create_generator(rng.random(), 0));
        let (state, mut likelihood, skeleton_statistics) = solver.sample_region(
            chain,
            round.sweep_count.max(1),
            round.is_burn_in,
            HeightRange::All,
            work.colony,
        )?;
        self.genealogy.replace_region(&state, &placement);
        statistics.add(&skeleton_statistics);
        trace.moves += statistics.moves;
        if !round.is_burn_in {
            trace.record_state(&self.genealogy, likelihood.compute_log_likelihood(&state));
        }
        work.add_work((round.cell_count - solved_cell_count) * round.sweep_count)?;

        let mut site_model = likelihood.site_model().clone();
        for (count, &sum) in site_model.list_colony_variables().counts.into_iter().zip(&statistics.counts) {
            *count = sum;
        }
        site_model.sample_colony_parameters(solver.model, &mut rng);
        self.variables = SharedVariables {
            colony_rate_multiplier: sample_colony_multiplier(
                statistics.colony_edits,
                &solver.model.parameters,
                &mut rng,
            ),
            ..SharedVariables::from_chain(&state, &mut site_model)
        };
        self.plan_round(
            Skeleton { state, likelihood, source_nodes: placement.source_nodes, leaf_sizes },
            next_round,
            context,
            &mut rng,
        )
    }

    fn solve_subproblems(
        &mut self,
        round: Round,
        context: &ChainContext,
        rng: &mut RandomGenerator,
    ) -> Result<Vec<(RegionPlacement, Solution)>> {
        let ChainContext { solver, work, .. } = *context;
        let max_collapsed_cells =
            choose_size(context.max_subproblem_cells / COLLAPSED_CLADES_PER_SUBPROBLEM, rng);
        let seeds: Vec<u64> = self.planned_clades.iter().map(|_| rng.random()).collect();
        let planned_clades = std::mem::take(&mut self.planned_clades);
        let subproblems = planned_clades.into_par_iter().zip(seeds).map(|(clade, seed)| {
            let Region { genealogy, placement } =
                self.genealogy.copy_region(clade.root, |_| false, &clade.new_cells);
            let subproblem = Subproblem {
                genealogy,
                new_cell_count: clade.new_cells.len() as u32,
                boundary: clade.boundary,
                variables: self.variables.clone(),
                sweep_count: round.sweep_count,
                is_burn_in: round.is_burn_in,
                max_collapsed_cells,
                seed,
            };
            (placement, subproblem)
        });
        let report_solution = |solution: Solution| {
            work.add_work(solution.genealogy.tree.cell_count() * round.sweep_count).map(|()| solution)
        };
        let Some(scheduler) = context.scheduler.filter(|scheduler| scheduler.has_workers()) else {
            let solve = |(placement, subproblem)| {
                Ok((placement, report_solution(solver.solve(subproblem, work.colony)?)?))
            };
            return subproblems.with_max_len(1).map(solve).collect();
        };
        let (placements, messages): (Vec<_>, Vec<_>) =
            subproblems.map(|(placement, subproblem)| (placement, serialize(&subproblem))).unzip();
        let mut solutions = BTreeMap::new();
        scheduler.solve_subproblems(messages.into_iter().collect::<Result<_>>()?, &mut |index, bytes| {
            solutions.insert(index, report_solution(deserialize(bytes)?)?);
            Ok(())
        })?;
        Ok(placements.into_iter().zip(solutions.into_values()).collect())
    }

    /// Chooses the clades of `round` and their boundaries, and distributes its new cells.
    fn plan_round(
        &mut self,
        skeleton: Skeleton,
        round: Round,
        context: &ChainContext,
        rng: &mut RandomGenerator,
    ) -> Result<()> {
        let Skeleton { mut state, mut likelihood, source_nodes, leaf_sizes } = skeleton;
        let total_cell_count = self.genealogy.tree.cell_count();
        let mut new_cells = self.detached_cells.split_off(total_cell_count - round.cell_count);
        new_cells.reverse();
        let sizes = compute_sizes(&state.tree, leaf_sizes);
        let max_size = context.max_subproblem_cells / if new_cells.is_empty() { 1 } else { 2 };
        let roots = select_clades(&state.tree, &sizes, choose_size(max_size, rng));
        let mut clade_indices = vec![NONE; state.tree.node_count()];
        for (&root, index) in roots.iter().zip(0..) {
            state
                .tree
                .compute_subtree_preorder(root)
                .into_iter()
                .for_each(|node| clade_indices[node as usize] = index);
        }

        let mut boundary_states = vec![Vec::new(); roots.len()];
        let root_states = likelihood.site_model().collect_root_states();
        likelihood.sample_stochastic_mapping(&state, &root_states, rng, |node, states| {
            let index = clade_indices[node as usize] as usize;
            if roots.get(index) == Some(&node) {
                boundary_states[index] = states.to_vec();
            }
        });
        for (&root, states) in roots.iter().zip(boundary_states) {
            let clade = likelihood.prepare_clade(&state, root);
            let outside = likelihood.get_outside_partial(clade).clone();
            let boundary = Boundary { parent: state.get_parent_point(root), outside, states };
            self.planned_clades.push(PlannedClade {
                root: source_nodes[root as usize],
                new_cells: Vec::new(),
                boundary,
            });
        }

        self.assign_identical_cells(&mut new_cells, context, rng);
        self.variables.grid.subsample_fraction = round.cell_count as f64 / total_cell_count as f64;
        state.time_model.prior =
            self.variables.grid.build_prior(&context.solver.model.parameters, self.variables.division_count);
        let positions =
            route_cells(&state, &likelihood, &sizes, &new_cells, rng.random(), context.work.colony)?;
        for (cell, position) in new_cells.into_iter().zip(positions) {
            match self.planned_clades.get_mut(clade_indices[position.sister as usize] as usize) {
                Some(clade) => clade.new_cells.push(cell),
                None => self.graft_cell(
                    cell,
                    GraftPosition { sister: source_nodes[position.sister as usize], ..position },
                ),
            }
        }
        self.seed = rng.random();
        Ok(())
    }

    /// Moves each of `new_cells` for which a planned clade has an identical cell to that clade.
    fn assign_identical_cells(
        &mut self,
        new_cells: &mut Vec<u32>,
        context: &ChainContext,
        rng: &mut RandomGenerator,
    ) {
        if new_cells.is_empty() {
            return;
        }
        let identical_leaves = IdenticalLeaves::new(context.data.cells, &self.genealogy);
        let clade_indices: FxHashMap<u32, usize> =
            self.planned_clades.iter().map(|clade| clade.root).zip(0..).collect();
        new_cells.retain(|&cell| {
            let index = identical_leaves.choose_leaf(cell, rng).and_then(|leaf| {
                self.genealogy.tree.iter_path_to_root(leaf).find_map(|node| clade_indices.get(&node))
            });
            index.inspect(|&&index| self.planned_clades[index].new_cells.push(cell)).is_none()
        });
    }

    /// Attaches `cell` at `position`, on a branch that the grafts of other cells may have subdivided.
    fn graft_cell(&mut self, cell: u32, position: GraftPosition) {
        let tree = &self.genealogy.tree;
        let ancestors = tree.iter_path_to_root(position.sister).skip(1);
        let sister = ancestors.take_while(|&node| tree.heights[node as usize] < position.point.height).last();
        self.genealogy.graft_subtree(cell, sister.unwrap_or(position.sister), position.point);
    }
}

/// Varying the sizes moves the boundaries between the regions from round to round.
fn choose_size(max_size: u32, rng: &mut RandomGenerator) -> u32 {
    rng.random_range(max_size / 2..=max_size)
}

/// The roots of the subproblems, given the cell count of each node.
fn select_clades(tree: &BinaryTree, sizes: &[u32], max_size: u32) -> Vec<u32> {
    let mut roots = find_maximal_clades(tree, |node| sizes[node as usize], max_size);
    roots.retain(|&root| sizes[root as usize] >= MIN_SUBPROBLEM_CELLS);
    roots
}

/// Extends the cell counts of the leaves to all nodes.
fn compute_sizes(tree: &BinaryTree, mut sizes: Vec<u32>) -> Vec<u32> {
    sizes.resize(tree.node_count(), 0);
    for node in tree.compute_preorder().into_iter().skip(1).rev() {
        sizes[tree.parents[node as usize] as usize] += sizes[node as usize];
    }
    sizes
}
