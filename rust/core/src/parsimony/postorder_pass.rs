//! The leaves-to-root pass over a fixed tree, one block of sites at a time.
//!
//! The pass is a stack machine, so only the partials of nodes whose parent is pending are in memory.

use super::model::ParsimonyModel;
use super::partials::allocate_partials;
use crate::Result;
use crate::tree_search::StateMatrix;

/// An instruction that leaves one partial on top of the stack.
#[derive(Clone, Copy)]
pub(super) enum PostorderStep {
    /// Pushes the partial of a row of the state matrix.
    Leaf { row_index: u32 },
    /// Pushes the partial of the parent of two rows.
    Cherry { left_row_index: u32, right_row_index: u32 },
    /// Replaces the top `child_count` partials by that of their parent.
    Internal { child_count: u32 },
}

pub(super) struct PostorderPass<'a, M: ParsimonyModel> {
    model: &'a M,
    steps: Vec<PostorderStep>,
    /// Storage for the maximum stack depth, plus one partial for the output of a step.
    stack_words: Vec<M::Word>,
}

impl<'a, M: ParsimonyModel> PostorderPass<'a, M> {
    /// Compiles one step per node, in postorder. If `fuses_cherries`, two sister leaves and their parent
    /// become one step.
    pub fn new(
        model: &'a M,
        node_steps: impl ExactSizeIterator<Item = PostorderStep>,
        fuses_cherries: bool,
    ) -> Result<Self> {
        use PostorderStep::{Cherry, Internal, Leaf};

        let mut steps = Vec::with_capacity(node_steps.len());
        let mut depth = 0;
        let mut max_depth = 0;
        for mut step in node_steps {
            let child_count = if let Internal { child_count } = step { child_count as usize } else { 0 };
            depth = depth + 1 - child_count;
            max_depth = depth.max(max_depth);
            if fuses_cherries
                && child_count == 2
                && let [.., Leaf { row_index: left_row_index }, Leaf { row_index: right_row_index }] =
                    steps[..]
            {
                steps.truncate(steps.len() - 2);
                step = Cherry { left_row_index, right_row_index };
            }
            steps.push(step);
        }
        Ok(Self {
            model,
            steps,
            stack_words: allocate_partials::<M>(max_depth + 1, model.words_per_block())?,
        })
    }

    /// Computes the score of the block that starts at `first_site`, and passes the partial of each step to
    /// `visit_partial`.
    pub fn score_block(
        &mut self,
        matrix: &StateMatrix,
        first_site: usize,
        mut visit_partial: impl FnMut(&[M::Word]),
    ) -> f64 {
        let model = self.model;
        let site_count = M::SITES_PER_BLOCK.min(matrix.site_count - first_site);
        let get_states = |row_index: u32| &matrix.get_row(row_index as usize)[first_site..][..site_count];
        let reduce_stack = |stack: &mut [&mut [M::Word]], child_count: usize| {
            let (children, unused) = stack.split_at_mut(child_count);
            let cost = model.combine_children(children, site_count, unused[0]);
            stack.swap(0, child_count);
            cost
        };
        let mut stack: Vec<_> = self.stack_words.chunks_exact_mut(model.words_per_block()).collect();
        let mut depth = 0;
        let mut score = 0.0;
        for &step in &self.steps {
            match step {
                PostorderStep::Leaf { row_index } => {
                    model.write_leaf_partial(get_states(row_index), stack[depth])
                }
                PostorderStep::Cherry { left_row_index, right_row_index } => {
                    let left_states = get_states(left_row_index);
                    let right_states = get_states(right_row_index);
                    score +=
                        model.combine_cherry(left_states, right_states, stack[depth]).unwrap_or_else(|| {
                            model.write_leaf_partial(left_states, stack[depth]);
                            model.write_leaf_partial(right_states, stack[depth + 1]);
                            reduce_stack(&mut stack[depth..], 2)
                        });
                }
                PostorderStep::Internal { child_count } => {
                    depth -= child_count as usize;
                    score += reduce_stack(&mut stack[depth..], child_count as usize);
                }
            }
            visit_partial(stack[depth]);
            depth += 1;
        }
        score + if M::HAS_FOUNDER { model.count_root_edits(stack[0]) } else { 0.0 }
    }
}
