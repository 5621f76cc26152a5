//! Storage of the partials of many nodes.

use std::ops::Range;

use super::model::ParsimonyModel;
use crate::memory::allocate_filled;
use crate::tree_search::{SCORE_TOLERANCE, StateMatrix};
use crate::{Error, Result};

pub(super) const MAX_TABLE_BYTES: usize = 4 << 30;

/// Cost in a search of each edit of an unconstrained root, in units of [`SCORE_TOLERANCE`]. Among equally
/// parsimonious trees it favors those rooted nearest to an unedited founder.
const FREE_ROOT_TOLERANCES_PER_EDIT: f64 = 10.0;

/// Allocates `partial_count` partials of `word_count` words each, up to [`MAX_TABLE_BYTES`].
pub(super) fn allocate_partials<M: ParsimonyModel>(
    partial_count: usize,
    word_count: usize,
) -> Result<Vec<M::Word>> {
    let hint = "use fewer cells or states, or the default costs";
    let byte_count = partial_count.saturating_mul(word_count * size_of::<M::Word>());
    if byte_count > MAX_TABLE_BYTES {
        return Err(Error::LimitExceeded(format!(
            "parsimony needs {} GB for its partial scores, but the limit is {} GB; {hint}",
            byte_count.div_ceil(1 << 30),
            MAX_TABLE_BYTES >> 30
        )));
    }
    allocate_filled(M::Word::default(), partial_count * word_count, "parsimony", hint)
}

/// Computes the length of a partial that covers `site_count` sites.
pub(super) fn count_words_per_node<M: ParsimonyModel>(model: &M, site_count: usize) -> usize {
    site_count.div_ceil(M::SITES_PER_BLOCK).max(1) * model.words_per_block()
}

/// Iterates over the range of each block within a node's partial. Unlike `chunks`, this needs no division.
#[inline]
pub(super) fn iter_blocks(
    words_per_node: usize,
    words_per_block: usize,
) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(Some(0..words_per_block), move |block| {
        (block.end < words_per_node).then(|| block.end..block.end + words_per_block)
    })
}

/// One partial per node, each covering all sites.
pub(super) struct PartialTable<'a, M: ParsimonyModel> {
    pub model: &'a M,
    pub words_per_node: usize,
    words: Vec<M::Word>,
}

impl<'a, M: ParsimonyModel> PartialTable<'a, M> {
    /// Allocates `node_count` partials, and initializes the first ones from the rows of `matrix`.
    pub fn new(model: &'a M, matrix: &StateMatrix, node_count: usize) -> Result<Self> {
        let words_per_node = count_words_per_node(model, matrix.site_count);
        let mut table =
            Self { model, words_per_node, words: allocate_partials::<M>(node_count, words_per_node)? };
        for cell in 0..matrix.cell_count {
            table.set_leaf(cell, matrix.get_row(cell));
        }
        Ok(table)
    }

    #[inline]
    pub fn get(&self, node: usize) -> &[M::Word] {
        &self.words[node * self.words_per_node..][..self.words_per_node]
    }

    /// Gets `word_count` words of the partial of `node`, from `offset`.
    #[inline(always)]
    pub fn get_block(&self, node: usize, offset: usize, word_count: usize) -> &[M::Word] {
        &self.words[node * self.words_per_node + offset..][..word_count]
    }

    /// Iterates over the range of each block within a node's partial.
    #[inline]
    pub fn iter_blocks(&self) -> impl Iterator<Item = Range<usize>> + use<M> {
        iter_blocks(self.words_per_node, self.model.words_per_block())
    }

    /// Sets the partial of `node` to that of a leaf. Sites past the end of `states` are missing.
    pub fn set_leaf(&mut self, node: usize, states: &[i32]) {
        let mut state_blocks = states.chunks(M::SITES_PER_BLOCK);
        let partial = &mut self.words[node * self.words_per_node..][..self.words_per_node];
        for block in partial.chunks_exact_mut(self.model.words_per_block()) {
            self.model.write_leaf_partial(state_blocks.next().unwrap_or_default(), block);
        }
    }

    /// Computes the partial of `node` from those of `children`, and returns the cost that it adds to the
    /// score.
    #[inline]
    pub fn update_partial(&mut self, node: usize, children: [usize; 2]) -> f64 {
        let blocks = self.iter_blocks();
        let stride = self.words_per_node;
        let (preceding, remaining) = self.words.split_at_mut(node * stride);
        let (parent, following) = remaining.split_at_mut(stride);
        let get_partial = |child: usize| {
            if child < node {
                &preceding[child * stride..]
            } else {
                &following[(child - node - 1) * stride..]
            }
        };
        let left = get_partial(children[0]);
        let right = get_partial(children[1]);
        let mut cost = 0.0;
        for block in blocks {
            cost += self.model.combine_pair(&left[block.clone()], &right[block.clone()], &mut parent[block]);
        }
        cost
    }

    pub fn copy_partial(&mut self, source: usize, destination: usize) {
        let stride = self.words_per_node;
        self.words.copy_within(source * stride..(source + 1) * stride, destination * stride);
    }

    pub fn swap_partials(&mut self, first: usize, second: usize) {
        let stride = self.words_per_node;
        for offset in 0..stride {
            self.words.swap(first * stride + offset, second * stride + offset);
        }
    }

    /// Computes the cost that a search assigns to the edits of `root`.
    pub fn compute_root_cost(&self, root: usize) -> f64 {
        let edit_count: f64 =
            self.iter_blocks().map(|block| self.model.count_root_edits(&self.get(root)[block])).sum();
        if M::HAS_FOUNDER { edit_count } else { edit_count * FREE_ROOT_TOLERANCES_PER_EDIT * SCORE_TOLERANCE }
    }
}
