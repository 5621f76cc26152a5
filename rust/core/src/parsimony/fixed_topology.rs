//! The small parsimony problem: the score and ancestral states of a given tree, whose polytomies are hard.

use super::costs::{CostModel, ModelTask};
use super::model::ParsimonyModel;
use super::partials::allocate_partials;
use super::postorder_pass::{PostorderPass, PostorderStep};
use super::search::SearchableModel;
use crate::memory::allocate_filled;
use crate::recording::{MISSING, UNEDITED};
use crate::tree::{CellTree, ChildLists, NONE, Tree};
use crate::tree_search::StateMatrix;
use crate::{ColonyProgress, Error, NameList, Result};

/// A tree whose leaves are matched to the rows of a [`StateMatrix`].
pub struct FixedTopology {
    children: ChildLists,
    preorder: Vec<u32>,
    /// The matrix row of each node; [`NONE`] at an internal node.
    row_indices: Vec<u32>,
}

/// The states of one node at consecutive sites, in one most parsimonious reconstruction. In a tie, each change
/// is as late as possible (DELTRAN).
pub(crate) struct BranchStates<'a> {
    pub node: usize,
    pub first_site: usize,
    pub states: &'a [i32],
    /// `None` above an unconstrained root.
    pub parent_states: Option<&'a [i32]>,
}

impl FixedTopology {
    /// Matches the leaves of `tree` to `cell_names`. The two sets of names must be equal.
    pub fn new(tree: &Tree, cell_names: &NameList) -> Result<Self> {
        let mut unmatched_leaves = tree.build_leaf_index()?;
        let mut row_indices = vec![NONE; tree.node_count()];
        for (cell_name, row_index) in cell_names.iter().zip(0..) {
            let Some(leaf) = unmatched_leaves.remove(cell_name) else {
                return Err(Error::InvalidInput(format!(
                    "tree has no leaf named {cell_name:?}; remove that cell from characters"
                )));
            };
            row_indices[leaf as usize] = row_index;
        }
        if let Some(leaf_name) = unmatched_leaves.keys().min() {
            return Err(Error::InvalidInput(format!(
                "characters has no cell named {leaf_name:?}; remove that leaf with tree.subset"
            )));
        }
        Ok(Self {
            children: ChildLists::from_parents(tree.parents()),
            preorder: (0..tree.node_count() as u32).collect(),
            row_indices,
        })
    }

    pub(crate) fn from_cell_tree(tree: &CellTree) -> Self {
        let children = ChildLists::from_parents(&tree.parents);
        let mut row_indices: Vec<u32> = (0..tree.node_count() as u32).collect();
        row_indices[tree.cell_count..].fill(NONE);
        Self { preorder: children.compute_preorder(tree.find_root()), children, row_indices }
    }

    /// Computes the parsimony score, which is infinite if `costs` forbids every assignment of ancestral
    /// states.
    pub fn compute_score(
        &self,
        matrix: &StateMatrix,
        costs: &CostModel,
        progress: &ColonyProgress,
    ) -> Result<f64> {
        let task = ScoreTask { topology: self, progress };
        if let CostModel::Matrix(model) = costs
            && let Some(model) = model.to_single_precision(self.preorder.len())
            && (matrix.find_max_state() as usize) < model.words_per_block()
        {
            return task.run(&model, matrix);
        }
        costs.run_task(matrix, task)
    }

    /// Reconstructs most parsimonious states, as a row-major table with one row per node and one column per
    /// site. Missing states of leaves are imputed.
    pub fn reconstruct_ancestral_states(
        &self,
        matrix: &StateMatrix,
        costs: &CostModel,
        progress: &ColonyProgress,
    ) -> Result<Vec<i32>> {
        let site_count = matrix.site_count;
        let entry_count = self.preorder.len() * site_count;
        let mut states =
            allocate_filled(UNEDITED, entry_count, "the table of ancestral states", "use fewer sites")?;
        let branch_costs = self.trace_history(matrix, costs, progress, &mut |branch| {
            states[branch.node * site_count + branch.first_site..][..branch.states.len()]
                .copy_from_slice(branch.states);
        })?;
        if branch_costs.contains(&f64::INFINITY) {
            return Err(Error::InvalidInput(
                "costs forbids every assignment of ancestral states on tree; \
                 make fewer entries of costs infinite"
                    .into(),
            ));
        }
        if let Some(renumbered) = costs.renumber_states(matrix) {
            renumbered.restore_states(&mut states);
        }
        Ok(states)
    }

    /// Passes the states of every node to `visit_branch`, and returns the cost of the branch above each node.
    /// The states are renumbered if [`CostModel::renumber_states`] applies.
    pub(crate) fn trace_history(
        &self,
        matrix: &StateMatrix,
        costs: &CostModel,
        progress: &ColonyProgress,
        visit_branch: &mut dyn FnMut(BranchStates),
    ) -> Result<Vec<f64>> {
        costs.run_task(matrix, TracebackTask { topology: self, progress, visit_branch })
    }

    fn iter_postorder(&self) -> impl ExactSizeIterator<Item = usize> {
        self.preorder.iter().rev().map(|&node| node as usize)
    }

    fn iter_steps(&self) -> impl ExactSizeIterator<Item = PostorderStep> {
        self.iter_postorder().map(|node| match self.children.get(node).len() as u32 {
            0 => PostorderStep::Leaf { row_index: self.row_indices[node] },
            child_count => PostorderStep::Internal { child_count },
        })
    }
}

struct ScoreTask<'a> {
    topology: &'a FixedTopology,
    progress: &'a ColonyProgress<'a>,
}

impl ModelTask for ScoreTask<'_> {
    type Output = f64;

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<f64> {
        let mut pass = PostorderPass::new(model, self.topology.iter_steps(), true)?;
        let mut score = 0.0;
        for first_site in (0..matrix.site_count).step_by(M::SITES_PER_BLOCK) {
            self.progress.check_cancelled()?;
            score += pass.score_block(matrix, first_site, |_| {});
        }
        Ok(score)
    }
}

struct TracebackTask<'a> {
    topology: &'a FixedTopology,
    progress: &'a ColonyProgress<'a>,
    visit_branch: &'a mut dyn FnMut(BranchStates),
}

impl ModelTask for TracebackTask<'_> {
    type Output = Vec<f64>;

    fn run<M: SearchableModel>(self, model: &M, matrix: &StateMatrix) -> Result<Vec<f64>> {
        let Self { topology, progress, visit_branch } = self;
        let node_count = topology.preorder.len();
        let word_count = model.words_per_block();
        let mut branch_costs = vec![0.0; node_count];
        let mut pass = PostorderPass::new(model, topology.iter_steps(), false)?;
        let mut partials = allocate_partials::<M>(node_count, word_count)?;
        for first_site in (0..matrix.site_count).step_by(M::SITES_PER_BLOCK) {
            let site_count = M::SITES_PER_BLOCK.min(matrix.site_count - first_site);
            let mut postorder = topology.iter_postorder();
            pass.score_block(matrix, first_site, |partial| {
                let node = postorder.next().unwrap_or_default();
                partials[node * word_count..][..word_count].copy_from_slice(partial);
            });
            let get_partial = |&node: &u32| &partials[node as usize * word_count..][..word_count];
            let mut child_partials = Vec::new();
            // One row for the founder, and one per node on the path from the root to the current node.
            let mut path_states = vec![UNEDITED; site_count];
            let mut stack = vec![(topology.preorder[0] as usize, 0)];
            while let Some((node, depth)) = stack.pop() {
                progress.check_cancelled()?;
                let children = topology.children.get(node);
                stack.extend(children.iter().map(|&child| (child as usize, depth + 1)));
                child_partials.clear();
                child_partials.extend(children.iter().map(get_partial));
                path_states.resize((depth + 2) * site_count, UNEDITED);
                let (parent_states, states) = path_states[depth * site_count..].split_at_mut(site_count);
                let parent_states = (depth > 0 || M::HAS_FOUNDER).then_some(&*parent_states);
                let row_index = topology.row_indices[node];
                let row = (row_index != NONE).then(|| &matrix.get_row(row_index as usize)[first_site..]);
                for (site, state) in states.iter_mut().enumerate() {
                    let parent_state = parent_states.map(|states| states[site]);
                    let observed_state = row.map(|row| row[site]).filter(|&state| state != MISSING);
                    *state = observed_state
                        .unwrap_or_else(|| model.find_optimal_state(site, parent_state, &child_partials));
                    branch_costs[node] += parent_state
                        .map_or(0.0, |parent_state| model.get_transition_cost(parent_state, *state));
                }
                visit_branch(BranchStates { node, first_site, states, parent_states });
            }
        }
        Ok(branch_costs)
    }
}
