//! Sampling of the cells that are measured. Row order and generated names are independent of the tree.

use rand::RngExt;
use rand::seq::SliceRandom;

use super::genealogy::FullGenealogy;
use crate::NameList;
use crate::random::RandomGenerator;
use crate::tree::{NONE, Tree};

const CELL_NAME_PREFIX: &str = "cell";
/// The buffer capacity that is reserved per generated name, in bytes.
const EXPECTED_NAME_LENGTH: usize = 10;

/// Uniform loss of extant cells. At least one cell of each colony is retained.
#[derive(Debug, Clone, Copy)]
pub struct CellLossModel {
    /// The number of cells that are removed from every colony.
    pub missing_count: usize,
    /// The probability that each remaining cell is lost.
    pub loss_probability: f64,
}

pub(super) struct SampledCells {
    /// The sampled cells and all their ancestors, including nodes with a single child.
    pub tree: Tree,
    /// The leaf of `tree` for each row of the readout.
    pub row_leaves: Vec<u32>,
    /// [`FullGenealogy::has_edit`], indexed by the nodes of `tree`.
    pub has_edit: Option<Vec<bool>>,
}

impl CellLossModel {
    pub(super) fn sample_cells(self, genealogy: &FullGenealogy, rng: &mut RandomGenerator) -> SampledCells {
        let mut sampled_nodes = genealogy.extant_nodes.clone();
        sampled_nodes.shuffle(rng);
        let mut cell_count = sampled_nodes.len().saturating_sub(self.missing_count);
        if self.loss_probability > 0.0 {
            cell_count = (0..cell_count).filter(|_| rng.random::<f64>() >= self.loss_probability).count();
        }
        sampled_nodes.truncate(cell_count.max(1));
        SampledCells::from_genealogy(genealogy, &sampled_nodes)
    }
}

impl SampledCells {
    fn from_genealogy(genealogy: &FullGenealogy, sampled_nodes: &[u32]) -> Self {
        // A fixed tree is already in preorder, so without cell loss it needs no renumbering.
        if let Some(names) = genealogy.node_names
            && sampled_nodes.len() == genealogy.extant_nodes.len()
        {
            let tree = Tree::from_preorder(
                genealogy.parents.clone(),
                genealogy.branch_lengths.clone(),
                names.clone(),
            );
            return Self { tree, row_leaves: sampled_nodes.to_vec(), has_edit: None };
        }
        let InducedPreorder { new_indices, old_indices } =
            InducedPreorder::from_leaves(&genealogy.parents, sampled_nodes);
        let iter_old_nodes = || old_indices.iter().map(|&node| node as usize);
        let row_leaves: Vec<u32> = sampled_nodes.iter().map(|&node| new_indices[node as usize]).collect();
        let names = match genealogy.node_names {
            Some(names) => iter_old_nodes().map(|node| &names[node]).collect(),
            None => generate_node_names(&row_leaves, old_indices.len()),
        };
        let parents = iter_old_nodes()
            .map(|node| new_indices.get(genealogy.parents[node] as usize).copied().unwrap_or(NONE))
            .collect();
        let branch_lengths = iter_old_nodes().map(|node| genealogy.branch_lengths[node]).collect();
        let has_edit =
            genealogy.has_edit.as_ref().map(|has_edit| iter_old_nodes().map(|node| has_edit[node]).collect());
        Self { tree: Tree::from_preorder(parents, branch_lengths, names), row_leaves, has_edit }
    }

    pub fn cell_count(&self) -> usize {
        self.row_leaves.len()
    }

    /// Returns the cell names in row order.
    pub fn collect_cell_names(&self) -> NameList {
        self.row_leaves.iter().map(|&leaf| &self.tree.names()[leaf as usize]).collect()
    }
}

/// The preorder numbering of the subtree that consists of some leaves and all their ancestors.
struct InducedPreorder {
    /// The preorder index of each node of the full tree, or `NONE` if the node is not in the subtree.
    new_indices: Vec<u32>,
    /// The inverse of `new_indices`.
    old_indices: Vec<u32>,
}

impl InducedPreorder {
    fn from_leaves(parents: &[u32], leaves: &[u32]) -> Self {
        let mut descendant_counts = vec![0u32; parents.len()];
        let mut new_indices = vec![NONE; parents.len()];
        leaves.iter().for_each(|&leaf| new_indices[leaf as usize] = 0);
        // The upward pass stores the total size of the subtrees of each node and of its later siblings.
        for node in (1..parents.len()).rev() {
            if new_indices[node] != NONE {
                let parent = parents[node] as usize;
                descendant_counts[parent] += descendant_counts[node] + 1;
                new_indices[node] = descendant_counts[parent];
                new_indices[parent] = 0;
            }
        }
        // The downward pass subtracts that size from the end of the parent's index range.
        let mut old_indices = vec![0; descendant_counts[0] as usize + 1];
        for node in 1..parents.len() {
            if new_indices[node] != NONE {
                let parent = parents[node] as usize;
                new_indices[node] = new_indices[parent] + 1 + descendant_counts[parent] - new_indices[node];
                old_indices[new_indices[node] as usize] = node as u32;
            }
        }
        Self { new_indices, old_indices }
    }
}

/// Names the leaf of row 0 "cell1", and so on. Internal nodes have empty names.
fn generate_node_names(row_leaves: &[u32], node_count: usize) -> NameList {
    let mut cell_numbers = vec![0u32; node_count];
    row_leaves.iter().zip(1..).for_each(|(&leaf, cell_number)| cell_numbers[leaf as usize] = cell_number);
    let mut names = NameList::with_capacity(node_count, EXPECTED_NAME_LENGTH * row_leaves.len());
    let mut digit_buffer = itoa::Buffer::new();
    for cell_number in cell_numbers {
        match cell_number {
            0 => names.push(""),
            _ => names.push_parts([CELL_NAME_PREFIX, digit_buffer.format(cell_number)]),
        }
    }
    names
}
