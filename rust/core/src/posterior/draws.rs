//! The compact encoding in which a run stores a colony's posterior draws. docs/summary-tree.md specifies it.
//!
//! The draws are ordered so that every prefix is spread evenly over the chains and their sweeps. A size
//! limit can therefore truncate them without changing the result of a request for fewer draws.

use crate::tree::BinaryTree;
use crate::{Error, NameList, Result};

/// A run stores at most this many draws per colony. A request for more reruns the chains.
pub const MAX_STORED_DRAWS: usize = 200;
const FORMAT_VERSION: u32 = 2;
const HEADER_FIELD_WIDTH: usize = 4;
/// The height that marks a leaf. Internal nodes are higher.
const LEAF_HEIGHT: u8 = 0;

/// Draws of the trees of a colony.
pub(super) struct DrawSequence {
    pub trees: Vec<BinaryTree>,
    /// Whether `trees` holds every tree that the chains retained.
    pub is_complete: bool,
    pub origin_height: u8,
    /// The names of the leaves.
    pub cell_names: NameList,
}

/// Encodes at most `max_draw_count` of `trees`.
pub(super) fn encode_draws(
    trees: &[BinaryTree],
    max_draw_count: usize,
    origin_height: u8,
    cell_names: &NameList,
) -> Vec<u8> {
    let draw_count = trees.len().min(max_draw_count);
    let mut bytes = Vec::new();
    if draw_count == 0 {
        return bytes;
    }
    let header = [
        FORMAT_VERSION,
        origin_height.into(),
        cell_names.len() as u32,
        trees.len() as u32,
        draw_count as u32,
    ];
    bytes.extend(header.into_iter().flat_map(u32::to_le_bytes));
    let width = compute_index_width(cell_names.len());
    let mut name_ranks = vec![0; cell_names.len()];
    for (cell, rank) in sort_by_name(cell_names).into_iter().zip(0..) {
        name_ranks[cell] = rank;
    }
    for rank in name_ranks {
        write_index(&mut bytes, rank, width);
    }
    for index in iter_bit_reversed(trees.len()).take(draw_count) {
        bytes.append(&mut encode_tree(&trees[index]));
    }
    bytes
}

/// Encodes one draw.
pub(super) fn encode_tree(tree: &BinaryTree) -> Vec<u8> {
    let width = compute_index_width(tree.cell_count());
    let mut bytes = Vec::with_capacity(tree.node_count() + width * tree.cell_count());
    for node in tree.compute_preorder().into_iter().rev() {
        if tree.is_leaf(node) {
            bytes.push(LEAF_HEIGHT);
            write_index(&mut bytes, node, width);
        } else {
            bytes.push(tree.heights[node as usize].max(LEAF_HEIGHT + 1));
        }
    }
    bytes
}

fn write_index(bytes: &mut Vec<u8>, index: u32, width: usize) {
    bytes.extend_from_slice(&index.to_le_bytes()[..width]);
}

/// Decodes one draw. Its internal nodes are numbered in postorder.
pub(super) fn decode_tree(bytes: &[u8], cell_count: usize, origin_height: u8) -> Result<BinaryTree> {
    Decoder { bytes }
        .read_tree(cell_count, compute_index_width(cell_count), origin_height)
        .ok_or_else(build_corruption_error)
}

/// Decodes at most `max_draw_count` draws of the colony with `cell_names`, which may be in any order.
pub(super) fn decode_draws(
    bytes: &[u8],
    max_draw_count: usize,
    cell_names: &NameList,
) -> Result<DrawSequence> {
    Decoder { bytes }.read_sequence(max_draw_count, cell_names).ok_or_else(build_corruption_error)
}

fn build_corruption_error() -> Error {
    Error::InvalidInput(
        "the stored posterior draws are corrupt, or belong to other cells; reconstruct the colony again"
            .into(),
    )
}

/// Its methods return `None` if the bytes are invalid.
struct Decoder<'a> {
    bytes: &'a [u8],
}

impl Decoder<'_> {
    fn read_integer(&mut self, width: usize) -> Option<usize> {
        let digits = self.bytes.split_off(..width)?;
        Some(digits.iter().rfold(0, |value, &digit| value << u8::BITS | usize::from(digit)))
    }

    fn read_sequence(&mut self, max_draw_count: usize, cell_names: &NameList) -> Option<DrawSequence> {
        let [version, origin_height, cell_count, retained_count, stored_count] =
            [(); _].map(|()| self.read_integer(HEADER_FIELD_WIDTH));
        if version? != FORMAT_VERSION as usize || cell_count? != cell_names.len() || stored_count? == 0 {
            return None;
        }
        let origin_height = u8::try_from(origin_height?).ok()?;
        let width = compute_index_width(cell_names.len());
        let sorted_cells = sort_by_name(cell_names);
        let read_name = |_| sorted_cells.get(self.read_integer(width)?).map(|&cell| &cell_names[cell]);
        let cell_names: NameList = (0..cell_count?).map(read_name).collect::<Option<_>>()?;
        let trees: Vec<_> = (0..stored_count?.min(max_draw_count))
            .map(|_| self.read_tree(cell_names.len(), width, origin_height))
            .collect::<Option<_>>()?;
        Some(DrawSequence { is_complete: trees.len() == retained_count?, trees, origin_height, cell_names })
    }

    fn read_tree(&mut self, cell_count: usize, width: usize, origin_height: u8) -> Option<BinaryTree> {
        let mut tree = BinaryTree::new(cell_count);
        let mut is_cell_used = vec![false; cell_count];
        let mut stack = Vec::new();
        for _ in 0..2 * cell_count - 1 {
            let height = self.read_integer(1)? as u8;
            let node = if height == LEAF_HEIGHT {
                let cell = self.read_integer(width)?;
                (!std::mem::replace(is_cell_used.get_mut(cell)?, true)).then_some(cell as u32)?
            } else {
                let children: [u32; 2] = [stack.pop()?, stack.pop()?];
                let min_height = children.map(|child| tree.heights[child as usize]).into_iter().max()?;
                (min_height..=origin_height).contains(&height).then(|| tree.add_parent(children, height))?
            };
            stack.push(node);
        }
        Some(tree)
    }
}

/// The number of bytes of an index below `count`.
fn compute_index_width(count: usize) -> usize {
    (count.max(2) - 1).ilog(256) as usize + 1
}

fn sort_by_name(cell_names: &NameList) -> Vec<usize> {
    let mut cells = Vec::from_iter(0..cell_names.len());
    cells.sort_unstable_by_key(|&cell| &cell_names[cell]);
    cells
}

/// Iterates over `0..count` from the end in bit-reversed order, so that each prefix is evenly spaced.
fn iter_bit_reversed(count: usize) -> impl Iterator<Item = usize> {
    let capacity = count.next_power_of_two();
    let offsets =
        (0..capacity).map(move |index| index.reverse_bits().unbounded_shr(usize::BITS - capacity.ilog2()));
    offsets.filter_map(move |offset| (count - 1).checked_sub(offset))
}
