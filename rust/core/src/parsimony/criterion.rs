//! Parsimony as an optimality criterion: the three tree searches, and the evaluation of their results.

use super::costs::{CostModel, ModelTask};
use super::exchange::ParsimonyObjective;
use super::fixed_topology::FixedTopology;
use super::partials::{MAX_TABLE_BYTES, PartialTable, count_words_per_node};
use super::scored_tree::ScoredTree;
use super::search::{SearchableModel, minimize_score};
use crate::random::RandomGenerator;
use crate::tree::CellTree;
use crate::tree_search::{LeafAssignment, StateMatrix, TopologyEnumeration};
use crate::{ColonyProgress, Error, Result};

/// A cost model that is prepared for tree search.
#[derive(Debug, Clone)]
pub struct ParsimonyCriterion {
    /// Determines the reported scores and branch lengths.
    costs: CostModel,
    /// Determines the topology: `costs`, rescaled to a finite range.
    search_costs: CostModel,
}

impl ParsimonyCriterion {
    /// Prepares `costs` for tree search.
    pub fn new(costs: CostModel) -> Self {
        Self { search_costs: costs.rescale_for_search(), costs }
    }

    /// Scores every topology of `enumeration`, and returns the root indices of the most parsimonious.
    pub fn search_exhaustively(
        &self,
        matrix: &StateMatrix,
        enumeration: &TopologyEnumeration,
    ) -> Result<Vec<usize>> {
        self.search_costs.run_task(matrix, ExhaustiveSearchTask { enumeration })
    }

    /// Fails if the partials of an SPR search of `matrix` would exceed their size limit.
    pub fn check_search_size(&self, matrix: &StateMatrix) -> Result<()> {
        self.search_costs.run_task(matrix, SizeCheckTask)
    }

    /// Searches from the binary `initial_tree` by NNI and SPR, until `plateau_round_count` consecutive rounds
    /// fail to improve the score. Returns the equally parsimonious trees of those rounds, which may include
    /// duplicates.
    pub fn search_by_spr(
        &self,
        matrix: &StateMatrix,
        initial_tree: &CellTree,
        plateau_round_count: usize,
        generator: &mut RandomGenerator,
        progress: &ColonyProgress,
    ) -> Result<Vec<CellTree>> {
        self.search_costs
            .run_task(matrix, SprSearchTask { initial_tree, plateau_round_count, generator, progress })
    }

    /// Searches synchronous trees from `assignment`, as [`LeafAssignment::minimize_objective`] describes.
    pub fn search_by_exchange(
        &self,
        matrix: &StateMatrix,
        assignment: LeafAssignment,
        plateau_round_count: usize,
        progress: &ColonyProgress,
    ) -> Result<Vec<CellTree>> {
        self.search_costs.run_task(matrix, ExchangeSearchTask { assignment, plateau_round_count, progress })
    }

    /// Computes the parsimony score of a search result. An infinite score is an error.
    pub fn compute_score(
        &self,
        matrix: &StateMatrix,
        tree: &CellTree,
        progress: &ColonyProgress,
    ) -> Result<f64> {
        let score = FixedTopology::from_cell_tree(tree).compute_score(matrix, &self.costs, progress)?;
        if score.is_finite() { Ok(score) } else { Err(build_infeasibility_error()) }
    }

    /// Computes the cost of the branch above each node of a search result. An infinite cost is an error.
    pub fn compute_branch_costs(
        &self,
        matrix: &StateMatrix,
        tree: &CellTree,
        progress: &ColonyProgress,
    ) -> Result<Vec<f64>> {
        let costs =
            FixedTopology::from_cell_tree(tree).trace_history(matrix, &self.costs, progress, &mut |_| {})?;
        if costs.contains(&f64::INFINITY) { Err(build_infeasibility_error()) } else { Ok(costs) }
    }
}

fn build_infeasibility_error() -> Error {
    Error::InvalidInput(
        "the search found no tree with a finite score under costs; make fewer entries of costs infinite"
            .into(),
    )
}

struct ExhaustiveSearchTask<'a> {
    enumeration: &'a TopologyEnumeration,
}

impl ModelTask for ExhaustiveSearchTask<'_> {
    type Output = Vec<usize>;

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<Vec<usize>> {
        let Self { enumeration } = self;
        let subtree_count = enumeration.subtrees().len();
        let mut partials = PartialTable::new(model, matrix, subtree_count)?;
        partials.set_leaf(enumeration.empty_leaf_index(), &[]);
        let mut scores = vec![0.0; subtree_count];
        for (index, subtree) in enumeration.iter_internal_subtrees() {
            let [left, right] = subtree.children;
            scores[index] = scores[left] + scores[right] + partials.update_partial(index, subtree.children);
        }
        // Equal leaf depths already determine the root of a synchronous tree.
        let has_root_cost = M::HAS_FOUNDER || !enumeration.is_synchronous();
        Ok(enumeration.find_optimal_roots(|root| {
            scores[root] + if has_root_cost { partials.compute_root_cost(root) } else { 0.0 }
        }))
    }
}

struct SizeCheckTask;

impl ModelTask for SizeCheckTask {
    type Output = ();

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<()> {
        let bytes_per_cell = 2 * count_words_per_node(model, matrix.site_count) * size_of::<M::Word>();
        let max_cell_count = MAX_TABLE_BYTES / bytes_per_cell;
        if matrix.cell_count <= max_cell_count {
            return Ok(());
        }
        Err(Error::LimitExceeded(format!(
            "parsimony accepts at most {max_cell_count} distinct cells with these sites and costs, for {} GB of \
             partial scores; got {}; use fewer cells, sites or states, or the default costs",
            MAX_TABLE_BYTES >> 30,
            matrix.cell_count
        )))
    }
}

struct SprSearchTask<'a> {
    initial_tree: &'a CellTree,
    plateau_round_count: usize,
    generator: &'a mut RandomGenerator,
    progress: &'a ColonyProgress<'a>,
}

impl ModelTask for SprSearchTask<'_> {
    type Output = Vec<CellTree>;

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<Vec<CellTree>> {
        let tree = ScoredTree::new(model, matrix, self.initial_tree)?;
        minimize_score(tree, self.plateau_round_count, self.generator, self.progress)
    }
}

struct ExchangeSearchTask<'a> {
    assignment: LeafAssignment,
    plateau_round_count: usize,
    progress: &'a ColonyProgress<'a>,
}

impl ModelTask for ExchangeSearchTask<'_> {
    type Output = Vec<CellTree>;

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<Vec<CellTree>> {
        let mut objective = ParsimonyObjective::new(model, matrix, self.assignment.leaf_cells.len())?;
        self.assignment.minimize_objective(&mut objective, self.plateau_round_count, self.progress)
    }
}
