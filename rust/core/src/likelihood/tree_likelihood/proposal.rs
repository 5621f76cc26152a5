//! Tentative updates of the cached partials.

use std::mem::replace;
use std::ops::Deref;

use super::{NodeCache, ScaledTree, TreeLikelihood};

/// A tentative update of a [`TreeLikelihood`]. Dropping it without [`Self::commit`] rolls the update back.
pub(crate) struct Proposal<'p, 'a> {
    pub(super) likelihood: &'p mut TreeLikelihood<'a>,
}

impl Proposal<'_, '_> {
    pub fn update_tip_partial(&mut self, state: &impl ScaledTree, leaf: u32) {
        self.save_node(leaf);
        self.likelihood.update_tip_partial(state, leaf);
    }

    /// Recomputes the nodes strictly between `node` and its `ancestor`, which may be [`NONE`], and returns the
    /// increase in the sum of their log scale factors.
    pub fn update_path(&mut self, state: &impl ScaledTree, node: u32, ancestor: u32) -> f32 {
        let mut increase = 0.0;
        let mut node = state.tree().parents[node as usize];
        while node != ancestor {
            let previous = self.likelihood.nodes[node as usize].log_scale_factor;
            self.save_node(node);
            self.likelihood.update_partial(state, node);
            increase += self.likelihood.nodes[node as usize].log_scale_factor - previous;
            node = state.tree().parents[node as usize];
        }
        increase
    }

    /// Keeps the updated partials.
    pub fn commit(self) {
        let TreeLikelihood { undo_log, free_partials, .. } = self.likelihood;
        free_partials.extend(undo_log.drain(..).map(|(_, saved)| saved.partial));
    }

    /// Moves the entry of `node` to the undo log, and gives the node a buffer with arbitrary contents.
    #[inline]
    fn save_node(&mut self, node: u32) {
        let likelihood = &mut *self.likelihood;
        let buffer = likelihood.free_partials.pop().unwrap_or_else(|| likelihood.allocate_partial());
        let cache = &mut likelihood.nodes[node as usize];
        let partial = replace(&mut cache.partial, buffer);
        likelihood.undo_log.push((node, NodeCache { partial, ..*cache }));
    }
}

impl Drop for Proposal<'_, '_> {
    fn drop(&mut self) {
        let TreeLikelihood { nodes, undo_log, free_partials, .. } = self.likelihood;
        while let Some((node, saved)) = undo_log.pop() {
            free_partials.push(replace(&mut nodes[node as usize], saved).partial);
        }
    }
}

impl<'a> Deref for Proposal<'_, 'a> {
    type Target = TreeLikelihood<'a>;

    fn deref(&self) -> &Self::Target {
        self.likelihood
    }
}
