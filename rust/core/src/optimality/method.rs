//! The choice of search for a colony, and the conversion of its result to an estimate.

use super::initial_tree::build_initial_tree;
use super::optimal_trees::{OptimalTrees, TiedTree};
use crate::bootstrap::SiteBootstrap;
use crate::distance::DistanceMetric;
use crate::joining::{JoiningMethod, JoiningSettings};
use crate::least_squares::LeastSquaresObjective;
use crate::memory::check_cell_capacity;
use crate::parsimony::ParsimonyCriterion;
use crate::random::create_generator;
use crate::recording::{CellGroups, Colony, Readout};
use crate::tree::{
    CellTree, Estimate, collapse_short_branches, expand_groups, fit_to_generations, resolve_polytomies,
};
use crate::tree_search::{LeafAssignment, MAX_EXCHANGE_GENERATIONS, StateMatrix, TopologyEnumeration};
use crate::{ColonyProgress, Error, Result};

/// A search ends after this many rounds of plateau moves that do not improve the score. A bootstrap replicate
/// uses 0.
const MAX_ROUNDS_WITHOUT_IMPROVEMENT: usize = 4;
/// The approximate peak memory of an asynchronous search: its trees, and its partials and copy of the states.
const BYTES_PER_CELL: usize = 300;
const BYTES_PER_ENTRY: usize = 6;
/// The random stream of a colony's seed that the SPR search uses.
const SPR_STREAM: u64 = 0;

/// A reconstruction method that minimizes a score.
#[derive(Debug, Clone)]
pub enum OptimalityMethod {
    /// Maximum parsimony.
    Parsimony {
        /// The costs of state changes.
        criterion: Box<ParsimonyCriterion>,
        /// Whether asynchronous trees are fully resolved. Otherwise internal branches of zero cost are
        /// collapsed.
        is_binary: bool,
    },
    /// The least-squares fit of a synchronous tree to Hamming distances.
    LeastSquares,
}

impl OptimalityMethod {
    /// Estimates one optimal tree with bootstrap support. [`SiteBootstrap::new`] interprets
    /// `replicate_count`.
    pub fn estimate_tree(
        &self,
        colony: &Colony,
        replicate_count: Option<u32>,
        progress: &ColonyProgress,
    ) -> Result<Estimate> {
        let search = ColonySearch::new(self, colony, progress);
        let result = search.find_optimal_trees(MAX_ROUNDS_WITHOUT_IMPROVEMENT)?;
        let tree = search.finalize_tree(result.trees.choose_tree(colony.seed), &result, self.is_binary())?;
        let tie_count = match (&result.trees, colony.generation_count) {
            (OptimalTrees::Exhaustive { root_indices, .. }, Some(_)) => root_indices.len(),
            _ => search.collect_distinct_trees(&result)?.len(),
        };
        let statistics = vec![
            (self.score_name(), search.compute_score(&tree)?),
            ("ties", tie_count as f64),
            ("exhaustive", matches!(result.trees, OptimalTrees::Exhaustive { .. }).into()),
        ];
        let estimate_replicate = |replicate: &Colony| {
            let search = ColonySearch::new(self, replicate, progress);
            let result = search.find_optimal_trees(0)?;
            search.finalize_tree(result.trees.choose_tree(replicate.seed), &result, false)
        };
        let estimate = SiteBootstrap::new(colony, replicate_count, colony.generation_count)
            .estimate_from_colonies(tree, progress, estimate_replicate)?;
        Ok(Estimate { statistics, ..estimate })
    }

    /// Finds the distinct optimal trees: all of them if the search is exhaustive, and otherwise those that it
    /// visits.
    pub fn find_tied_trees(&self, colony: &Colony, progress: &ColonyProgress) -> Result<Vec<TiedTree>> {
        let search = ColonySearch::new(self, colony, progress);
        search.collect_distinct_trees(&search.find_optimal_trees(MAX_ROUNDS_WITHOUT_IMPROVEMENT)?)
    }

    /// Finds the root indices of the optimal topologies of `enumeration`.
    pub(super) fn search_exhaustively(
        &self,
        matrix: &StateMatrix,
        enumeration: &TopologyEnumeration,
    ) -> Result<Vec<usize>> {
        match self {
            Self::Parsimony { criterion, .. } => criterion.search_exhaustively(matrix, enumeration),
            Self::LeastSquares => Ok(LeastSquaresObjective::new(matrix)?.search_exhaustively(enumeration)),
        }
    }

    fn is_binary(&self) -> bool {
        matches!(self, Self::Parsimony { is_binary: true, .. })
    }

    /// The name of the score's column in `colonies.csv`.
    fn score_name(&self) -> &'static str {
        match self {
            Self::Parsimony { .. } => "parsimony",
            Self::LeastSquares => "squared_error",
        }
    }
}

struct SearchResult {
    trees: OptimalTrees,
    /// For an asynchronous search, the groups of identical cells that are the leaves of `trees`.
    leaf_groups: Option<CellGroups>,
}

/// One method applied to one colony or bootstrap replicate.
struct ColonySearch<'a> {
    method: &'a OptimalityMethod,
    colony: &'a Colony,
    matrix: StateMatrix<'a>,
    progress: &'a ColonyProgress<'a>,
}

impl<'a> ColonySearch<'a> {
    fn new(method: &'a OptimalityMethod, colony: &'a Colony, progress: &'a ColonyProgress<'a>) -> Self {
        Self { method, colony, matrix: StateMatrix::from_colony(colony), progress }
    }

    fn find_optimal_trees(&self, plateau_round_count: usize) -> Result<SearchResult> {
        let trees = match (self.colony.generation_count, self.method) {
            (Some(generation_count @ ..=MAX_EXCHANGE_GENERATIONS), _) => {
                self.search_synchronous_trees(generation_count, plateau_round_count)?
            }
            (Some(generation_count), OptimalityMethod::Parsimony { criterion, .. }) => {
                let result = self.search_asynchronous_trees(criterion, plateau_round_count)?;
                let distinct_trees = self.collect_distinct_trees(&result)?;
                OptimalTrees::Heuristic(vec![fit_to_generations(&distinct_trees[0].tree, generation_count)?])
            }
            (None, OptimalityMethod::Parsimony { criterion, .. }) => {
                return self.search_asynchronous_trees(criterion, plateau_round_count);
            }
            (generation_count, OptimalityMethod::LeastSquares) => {
                return Err(Error::InvalidInput(format!(
                    "least-squares requires generations from 0 to {MAX_EXCHANGE_GENERATIONS}, got {}; \
                     choose another method",
                    generation_count.map_or("none".into(), |count| count.to_string())
                )));
            }
        };
        Ok(SearchResult { trees, leaf_groups: None })
    }

    fn search_synchronous_trees(
        &self,
        generation_count: u32,
        plateau_round_count: usize,
    ) -> Result<OptimalTrees> {
        let Self { method, colony, ref matrix, progress } = *self;
        if let Some(enumeration) = TopologyEnumeration::get(matrix.cell_count, Some(generation_count)) {
            let root_indices = method.search_exhaustively(matrix, enumeration)?;
            return Ok(OptimalTrees::Exhaustive { enumeration, root_indices });
        }
        let metric = DistanceMetric::from_name(None, &colony.readout)?;
        let pairing = JoiningSettings { method: JoiningMethod::Pairing, metric, is_binary: true };
        let initial_tree = pairing.build_tree(colony, Some(generation_count), progress)?;
        let assignment = LeafAssignment::from_tree(&initial_tree, generation_count);
        let trees = match method {
            OptimalityMethod::Parsimony { criterion, .. } => {
                criterion.search_by_exchange(matrix, assignment, plateau_round_count, progress)?
            }
            OptimalityMethod::LeastSquares => assignment.minimize_objective(
                &mut LeastSquaresObjective::new(matrix)?,
                plateau_round_count,
                progress,
            )?,
        };
        Ok(OptimalTrees::Heuristic(trees))
    }

    fn search_asynchronous_trees(
        &self,
        criterion: &ParsimonyCriterion,
        plateau_round_count: usize,
    ) -> Result<SearchResult> {
        let bytes_per_cell = BYTES_PER_CELL + BYTES_PER_ENTRY * self.matrix.site_count;
        check_cell_capacity(self.matrix.cell_count, bytes_per_cell, "parsimony")?;
        let all_cells: Vec<usize> = (0..self.matrix.cell_count).collect();
        let groups = CellGroups::from_identical_cells(&self.build_character_colony(&all_cells));
        let representatives: Vec<usize> =
            groups.representatives().iter().map(|&cell| cell as usize).collect();
        let colony = self.build_character_colony(&representatives);
        let matrix = StateMatrix::from_colony(&colony);
        let trees = if let Some(enumeration) = TopologyEnumeration::get(matrix.cell_count, None) {
            OptimalTrees::Exhaustive {
                enumeration,
                root_indices: criterion.search_exhaustively(&matrix, enumeration)?,
            }
        } else {
            criterion.check_search_size(&matrix)?;
            let initial_tree = build_initial_tree(&colony, self.progress)?;
            let generator = &mut create_generator(colony.seed, SPR_STREAM);
            let trees = criterion.search_by_spr(
                &matrix,
                &initial_tree,
                plateau_round_count,
                generator,
                self.progress,
            )?;
            OptimalTrees::Heuristic(trees)
        };
        Ok(SearchResult { trees, leaf_groups: Some(groups) })
    }

    /// Builds a colony of the cells at `cell_indices`, whose readout is their rows of the state matrix.
    fn build_character_colony(&self, cell_indices: &[usize]) -> Colony {
        let colony = self.colony;
        let states = self.matrix.select_cells(cell_indices).states.into_owned();
        Colony {
            cell_names: cell_indices.iter().map(|&cell| &colony.cell_names[cell]).collect(),
            row_indices: cell_indices.iter().map(|&cell| colony.row_indices[cell]).collect(),
            site_indices: colony.site_indices.clone(),
            readout: Readout::Characters { states, evidence: None },
            annotations: colony.annotations.clone(),
            ..*colony
        }
    }

    /// Expands the leaf groups of an asynchronous tree of `result`, and sets each branch length to its cost.
    /// An internal branch of zero cost has no support in the data, and is collapsed unless `is_binary`.
    fn finalize_tree(&self, tree: CellTree, result: &SearchResult, is_binary: bool) -> Result<CellTree> {
        let (Some(groups), OptimalityMethod::Parsimony { criterion, .. }) =
            (&result.leaf_groups, self.method)
        else {
            return Ok(tree);
        };
        let mut tree = expand_groups(tree, groups.group_indices());
        tree.branch_lengths = criterion.compute_branch_costs(&self.matrix, &tree, self.progress)?;
        Ok(if is_binary { resolve_polytomies(tree) } else { collapse_short_branches(tree, 0.0) })
    }

    fn collect_distinct_trees(&self, result: &SearchResult) -> Result<Vec<TiedTree>> {
        result.trees.collect_distinct(|tree| self.finalize_tree(tree, result, self.method.is_binary()))
    }

    fn compute_score(&self, tree: &CellTree) -> Result<f64> {
        match self.method {
            OptimalityMethod::Parsimony { criterion, .. } => {
                criterion.compute_score(&self.matrix, tree, self.progress)
            }
            OptimalityMethod::LeastSquares => {
                let assignment =
                    LeafAssignment::from_tree(tree, self.colony.generation_count.unwrap_or_default());
                Ok(LeastSquaresObjective::new(&self.matrix)?.compute_score(&assignment))
            }
        }
    }
}
