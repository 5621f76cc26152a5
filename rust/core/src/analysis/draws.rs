//! The trees of a colony, with their leaves matched to one numbering of its cells.

use std::sync::Arc;

use rayon::prelude::*;

use crate::random::hash_name;
use crate::tree::{NONE, Tree};
use crate::{Error, ProgressMonitor, Result};

/// A tree is ultrametric if every leaf is within this fraction of its height. It absorbs rounded lengths.
const ULTRAMETRIC_TOLERANCE: f64 = 0.01;

/// What the branch lengths of a tree measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LengthKind {
    /// Some are absent, so each branch has length 1.
    Absent,
    /// They are not times.
    Distance,
    /// They are times.
    Time,
}

impl LengthKind {
    /// Classifies the lengths of `tree`. If `is_timed` is `None`, they are times if the tree is ultrametric.
    pub fn from_tree(tree: &Tree, is_timed: Option<bool>) -> Self {
        let lengths = tree.branch_lengths();
        if lengths[1..].iter().any(|length| !length.is_finite())
            || !lengths.iter().any(|&length| length > 0.0)
        {
            return Self::Absent;
        }
        let is_timed =
            is_timed.unwrap_or_else(|| is_ultrametric(tree, &compute_depths(tree, Self::Distance)));
        if is_timed { Self::Time } else { Self::Distance }
    }
}

fn compute_depths(tree: &Tree, length_kind: LengthKind) -> Vec<f64> {
    if length_kind == LengthKind::Absent {
        return tree.compute_depths().into_iter().map(f64::from).collect();
    }
    // `max` also maps the NaN of an absent stem to 0.
    let mut depths: Vec<f64> = tree.branch_lengths().iter().map(|length| length.max(0.0)).collect();
    for (node, &parent) in tree.parents().iter().enumerate().skip(1) {
        depths[node] += depths[parent as usize];
    }
    depths
}

fn find_maximum(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn is_ultrametric(tree: &Tree, depths: &[f64]) -> bool {
    let min_depth = (1.0 - ULTRAMETRIC_TOLERANCE) * find_maximum(depths);
    tree.leaves().all(|leaf| depths[leaf] >= min_depth)
}

/// One tree of a colony.
#[derive(Debug)]
pub struct Draw {
    pub(super) tree: Arc<Tree>,
    /// The index within the colony of each node's cell; [`NONE`] for an internal node.
    pub(super) cells: Vec<u32>,
    pub(super) length_kind: LengthKind,
}

impl Draw {
    /// Computes each node's distance from the founder, with negative lengths counted as 0.
    pub(super) fn compute_depths(&self) -> Vec<f64> {
        compute_depths(&self.tree, self.length_kind)
    }

    /// Computes the depths as fractions of the largest. The leaves of an ultrametric tree are exactly at 1.
    pub(super) fn compute_times(&self) -> Vec<f64> {
        let mut times = self.compute_depths();
        let height = find_maximum(&times).max(f64::MIN_POSITIVE);
        times.iter_mut().for_each(|time| *time /= height);
        if is_ultrametric(&self.tree, &times) {
            self.tree.leaves().for_each(|leaf| times[leaf] = 1.0);
        }
        times
    }

    /// Computes the depth of the deepest leaf.
    pub fn compute_height(&self) -> f64 {
        find_maximum(&self.compute_depths())
    }

    /// Iterates over `(node, parent)` for every node but the root, with parents first.
    pub(super) fn branches(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.tree.parents().iter().enumerate().skip(1).map(|(node, &parent)| (node, parent as usize))
    }

    /// Selects the `node_values` of the leaves, in the order of the colony's cells.
    pub(super) fn gather_cells<T: Copy + Default>(&self, node_values: &[T]) -> Vec<T> {
        let mut values = vec![T::default(); self.tree.leaves().count()];
        self.tree.leaves().for_each(|leaf| values[self.cells[leaf] as usize] = node_values[leaf]);
        values
    }

    /// Finds the node of each cell.
    pub(super) fn find_cell_nodes(&self) -> Vec<u32> {
        self.gather_cells(&(0..self.cells.len() as u32).collect::<Vec<_>>())
    }

    /// Hashes the set of cells below each node, to break ties independently of the order of children.
    pub(super) fn hash_clades(&self, cell_hashes: &[u64]) -> Vec<u64> {
        let get_hash = |&cell: &u32| cell_hashes.get(cell as usize).copied().unwrap_or(0);
        let mut hashes: Vec<u64> = self.cells.iter().map(get_hash).collect();
        for (node, parent) in self.branches().rev() {
            hashes[parent] = hashes[parent].wrapping_add(hashes[node]);
        }
        hashes
    }
}

/// Equally weighted trees of one colony. Its cells are numbered as the leaves of its point estimate.
#[derive(Debug)]
pub struct ColonyDraws {
    /// The trees.
    pub draws: Vec<Draw>,
    /// A seeded hash of each cell's name.
    pub(super) cell_hashes: Vec<u64>,
}

impl ColonyDraws {
    /// Matches the leaves of `trees` to those of `point_estimate` by name. See [`LengthKind::from_tree`].
    pub fn new(
        point_estimate: &Tree,
        trees: &[Arc<Tree>],
        is_timed: Option<bool>,
        seed: u64,
    ) -> Result<Self> {
        let mut point_cells = vec![NONE; point_estimate.node_count()];
        point_estimate.leaves().zip(0..).for_each(|(leaf, cell)| point_cells[leaf] = cell);
        let cell_hashes: Vec<u64> = point_estimate.leaf_names().map(|name| hash_name(seed, name)).collect();
        let create_draw = |tree: &Arc<Tree>, cells| Draw {
            tree: tree.clone(),
            cells,
            length_kind: LengthKind::from_tree(tree, is_timed),
        };
        if let [tree] = trees
            && std::ptr::eq(&**tree, point_estimate)
        {
            return Ok(Self { draws: vec![create_draw(tree, point_cells)], cell_hashes });
        }
        let leaf_index = point_estimate.build_leaf_index()?;
        let match_leaves = |tree: &Arc<Tree>| {
            let mut cells = vec![NONE; tree.node_count()];
            let mut is_matched = vec![false; cell_hashes.len()];
            for leaf in tree.leaves() {
                cells[leaf] = point_cells[*leaf_index.get(&tree.names()[leaf])? as usize];
                is_matched[cells[leaf] as usize] = true;
            }
            let is_bijection = tree.leaves().count() == is_matched.len() && !is_matched.contains(&false);
            is_bijection.then(|| create_draw(tree, cells))
        };
        let draws = trees.par_iter().map(match_leaves).collect::<Option<_>>().ok_or_else(|| {
            Error::InvalidInput("a sampled tree and the point estimate have different leaves".into())
        })?;
        Ok(Self { draws, cell_hashes })
    }

    /// The number of cells.
    pub fn cell_count(&self) -> usize {
        self.cell_hashes.len()
    }
}

/// Applies `kernel` to each colony's index and each of its draws in parallel. The result is `[colony][draw]`.
pub fn map_draws<T: Send>(
    colonies: &[ColonyDraws],
    monitor: &ProgressMonitor,
    kernel: impl Fn(usize, &Draw) -> T + Sync,
) -> Result<Vec<Vec<T>>> {
    let map_colony = |(index, colony): (usize, &ColonyDraws)| {
        colony.draws.par_iter().map(|draw| monitor.check_cancelled().map(|()| kernel(index, draw))).collect()
    };
    colonies.par_iter().enumerate().map(map_colony).collect()
}
