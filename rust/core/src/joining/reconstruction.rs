//! Reconstructs the tree of a colony from the distances between its cells.

use super::neighbor_joining::run_neighbor_joining;
use super::pairing::run_pairing;
use super::upgma::run_upgma;
use crate::bootstrap::SiteBootstrap;
use crate::distance::{DistanceMetric, DistanceProfiles, SiteDistanceTerms, TriangularMatrix};
use crate::recording::{CellGroups, Colony};
use crate::tree::{
    CellTree, Estimate, clamp_negative_lengths, collapse_short_branches, compute_min_generations,
    expand_groups, fit_to_generations, resolve_polytomies, root_on_last_leaf,
};
use crate::{ColonyProgress, Result};

/// Branch lengths up to this value are rounding errors of single-precision distances.
const ZERO_LENGTH_TOLERANCE: f64 = 1e-6;

/// An agglomerative reconstruction algorithm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoiningMethod {
    /// Neighbor joining, rooted with the unedited founder as the outgroup.
    NeighborJoining,
    /// Average linkage, in which every cell has the same weight.
    Upgma,
    /// Greedy pairing in each generation. The default is the minimum number of generations for the cells.
    Pairing,
}

/// The options of a distance-based reconstruction.
#[derive(Debug, Clone, Copy)]
pub struct JoiningSettings {
    /// The algorithm.
    pub method: JoiningMethod,
    /// The distance between cells.
    pub metric: DistanceMetric,
    /// Whether to resolve polytomies, instead of collapsing branches of length 0.
    pub is_binary: bool,
}

/// Builds the binary neighbor-joining tree of `colony` with its default metric, ignoring its generation count.
/// The root's branch length is its distance from the unedited founder.
pub fn build_neighbor_joining_tree(colony: &Colony, progress: &ColonyProgress) -> Result<CellTree> {
    let metric = DistanceMetric::from_name(None, &colony.readout)?;
    let settings = JoiningSettings { method: JoiningMethod::NeighborJoining, metric, is_binary: true };
    settings.build_tree(colony, None, progress)
}

impl JoiningSettings {
    /// Builds the tree of `colony` with bootstrap support. See [`SiteBootstrap::new`] for `replicate_count`.
    pub fn estimate_tree(
        &self,
        colony: &Colony,
        replicate_count: Option<u32>,
        progress: &ColonyProgress,
    ) -> Result<Estimate> {
        let generation_count = colony.generation_count.or_else(|| {
            (self.method == JoiningMethod::Pairing).then(|| compute_min_generations(colony.cell_count()))
        });
        let tree = self.build_tree(colony, generation_count, progress)?;
        let bootstrap = SiteBootstrap::new(colony, replicate_count, generation_count);
        if !bootstrap.is_resampling() {
            return Ok(bootstrap.estimate_without_resampling(tree));
        }
        // Resolving the polytomies of replicates would give support to clades for which there is no evidence.
        let replicate_settings = Self { is_binary: false, ..*self };
        let groups = self.group_cells(colony);
        if !SiteDistanceTerms::is_within_size_limit(
            &colony.readout,
            groups.group_count(),
            colony.site_count(),
        ) {
            return bootstrap.estimate_from_colonies(tree, progress, |replicate| {
                replicate_settings.build_tree(replicate, generation_count, progress)
            });
        }
        let terms = SiteDistanceTerms::new(
            &DistanceProfiles::from_groups(colony, &groups, self.metric)?,
            self.has_outgroup(),
        );
        bootstrap.estimate_from_site_counts(tree, progress, |site_counts, cell_order| {
            let (groups, group_order) = groups.reorder_cells(cell_order);
            let distances = terms.compute_triangle(site_counts, &group_order);
            replicate_settings.join_groups(distances, &groups, generation_count, progress)
        })
    }

    /// Builds the tree of `colony` without support. It is synchronous if `generation_count` is given.
    pub fn build_tree(
        &self,
        colony: &Colony,
        generation_count: Option<u32>,
        progress: &ColonyProgress,
    ) -> Result<CellTree> {
        let groups = self.group_cells(colony);
        let distances = DistanceProfiles::from_groups(colony, &groups, self.metric)?
            .compute_triangle(self.has_outgroup(), progress)?;
        self.join_groups(distances, &groups, generation_count, progress)
    }

    fn has_outgroup(&self) -> bool {
        self.method == JoiningMethod::NeighborJoining
    }

    fn group_cells(&self, colony: &Colony) -> CellGroups {
        match self.method {
            JoiningMethod::Pairing => CellGroups::from_singletons(colony.cell_count()),
            JoiningMethod::NeighborJoining | JoiningMethod::Upgma => CellGroups::from_identical_cells(colony),
        }
    }

    /// Builds the tree of the cells from the `distances` between their `groups`.
    fn join_groups(
        &self,
        distances: TriangularMatrix<f32>,
        groups: &CellGroups,
        generation_count: Option<u32>,
        progress: &ColonyProgress,
    ) -> Result<CellTree> {
        let group_tree = match self.method {
            JoiningMethod::NeighborJoining => root_on_last_leaf(run_neighbor_joining(distances, progress)?),
            JoiningMethod::Upgma => run_upgma(distances, groups.compute_sizes(), progress)?,
            JoiningMethod::Pairing => {
                let generation_count =
                    generation_count.unwrap_or_else(|| compute_min_generations(distances.row_count()));
                return run_pairing(distances, generation_count, progress);
            }
        };
        let tree = expand_groups(group_tree, groups.group_indices());
        match generation_count {
            Some(generation_count) => fit_to_generations(&tree, generation_count),
            None if self.is_binary => Ok(clamp_negative_lengths(resolve_polytomies(tree))),
            // Collapse before clamping: a length of 0 is a tie, but a negative branch may unite many identical cells.
            None => Ok(clamp_negative_lengths(collapse_short_branches(tree, ZERO_LENGTH_TOLERANCE))),
        }
    }
}
