//! Clade support by resampling sites (Felsenstein 1985), for any reconstruction method.

use std::iter::repeat_n;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::random::create_generator;
use crate::recording::Colony;
use crate::tree::{CellTree, CladeHasher, Estimate, compute_clade_hashes, hash_cell, hash_clade};
use crate::{ColonyProgress, Result};

const DEFAULT_REPLICATE_COUNT: u32 = 1000;
/// Larger colonies have no replicates by default.
const MAX_DEFAULT_CELL_COUNT: usize = 200;
/// The number of replicates that share a random stream and a thread. Each needs one bit of a `u32`.
const REPLICATES_PER_TASK: u32 = 25;
/// Separates the bootstrap's random streams from those that a method derives from the same seed.
const FIRST_STREAM: u64 = 1 << 48;

/// The nonparametric bootstrap of one colony.
///
/// The support of a node is the fraction of replicates that contain its clade. The confidence of a synchronous
/// colony is the mean support of its cousin clades. For any other colony it is the mean support over the
/// `cell_count - 2` clades of a binary tree, in which an unresolved clade counts as 0.
pub struct SiteBootstrap<'a> {
    colony: &'a Colony,
    replicate_count: u32,
    generation_count: Option<u32>,
}

impl<'a> SiteBootstrap<'a> {
    /// Configures the bootstrap. The default `replicate_count` is 1,000 for up to 200 cells, and otherwise 0.
    pub fn new(colony: &'a Colony, replicate_count: Option<u32>, generation_count: Option<u32>) -> Self {
        let default_count =
            if colony.cell_count() <= MAX_DEFAULT_CELL_COUNT { DEFAULT_REPLICATE_COUNT } else { 0 };
        Self { colony, replicate_count: replicate_count.unwrap_or(default_count), generation_count }
    }

    /// Whether replicates were requested, and the colony is large enough to have a nontrivial clade.
    pub(crate) fn is_resampling(&self) -> bool {
        self.replicate_count > 0 && self.colony.cell_count() > 2
    }

    /// Builds the estimate for the case that [`Self::is_resampling`] is false.
    pub(crate) fn estimate_without_resampling(&self, tree: CellTree) -> Estimate {
        let confidence = if self.replicate_count > 0 { 1.0 } else { f64::NAN };
        Estimate { tree, confidence, statistics: Vec::new() }
    }

    /// Computes the support of `tree`, by calling `build_replicate` on each resampled colony.
    ///
    /// The cells of each replicate are shuffled, so that a tie which is broken by position gains no support.
    pub fn estimate_from_colonies(
        &self,
        tree: CellTree,
        progress: &ColonyProgress,
        build_replicate: impl Fn(&Colony) -> Result<CellTree> + Sync,
    ) -> Result<Estimate> {
        self.estimate_from_site_counts(tree, progress, |site_counts, cell_order| {
            let cells: Vec<usize> = cell_order.iter().map(|&cell| cell as usize).collect();
            let sites: Vec<usize> = site_counts
                .iter()
                .enumerate()
                .flat_map(|(site, &count)| repeat_n(site, count as usize))
                .collect();
            build_replicate(&self.colony.select_cells_and_sites(&cells, &sites))
        })
    }

    /// Computes the support of `tree` without copying the readout. `build_replicate` receives the number of
    /// times that each site was drawn, and the colony's index of each of the replicate's cells.
    pub(crate) fn estimate_from_site_counts(
        &self,
        mut tree: CellTree,
        progress: &ColonyProgress,
        build_replicate: impl Fn(&[u32], &[u32]) -> Result<CellTree> + Sync,
    ) -> Result<Estimate> {
        if !self.is_resampling() {
            return Ok(self.estimate_without_resampling(tree));
        }
        let cell_count = tree.cell_count;
        let clade_hashes = compute_clade_hashes(&tree);
        let (cell_hashes, internal_hashes) = clade_hashes.split_at(cell_count);
        let root_hash = hash_clade(0..cell_count as u32);
        let trivial_hashes: FxHashSet<u64> = cell_hashes.iter().copied().chain([root_hash]).collect();
        let mut clade_indices = FxHashMap::default();
        for &hash in internal_hashes.iter().filter(|hash| !trivial_hashes.contains(hash)) {
            let next_index = clade_indices.len();
            clade_indices.entry(hash).or_insert(next_index);
        }
        let frequencies = self.compute_clade_frequencies(&clade_indices, progress, build_replicate)?;
        for (support, hash) in tree.supports[cell_count..].iter_mut().zip(internal_hashes) {
            *support = clade_indices.get(hash).map_or(f64::NAN, |&index| frequencies[index]);
        }
        let confidence = self.compute_cousin_support(&tree).unwrap_or_else(|| {
            frequencies.iter().fold(0.0, |sum, frequency| sum + frequency) / (cell_count - 2) as f64
        });
        Ok(Estimate { tree, confidence, statistics: Vec::new() })
    }

    /// Computes the fraction of replicates that contain each clade. `clade_indices` numbers them by hash.
    fn compute_clade_frequencies(
        &self,
        clade_indices: &FxHashMap<u64, usize>,
        progress: &ColonyProgress,
        build_replicate: impl Fn(&[u32], &[u32]) -> Result<CellTree> + Sync,
    ) -> Result<Vec<f64>> {
        let cell_count = self.colony.cell_count();
        let site_count = self.colony.site_count();
        let clade_count = clade_indices.len();
        let cell_hashes: Vec<u64> = (0..cell_count as u32).map(hash_cell).collect();
        let occurrence_counts: Vec<AtomicU32> = (0..clade_count).map(|_| AtomicU32::new(0)).collect();
        let completed_count = AtomicU32::new(0);
        let task_count =
            if clade_count == 0 { 0 } else { self.replicate_count.div_ceil(REPLICATES_PER_TASK) };
        (0..task_count).into_par_iter().try_for_each(|task_index| {
            let mut generator = create_generator(self.colony.seed, FIRST_STREAM + u64::from(task_index));
            let mut hasher = CladeHasher::default();
            let mut site_counts = vec![0; site_count];
            let mut cell_order: Vec<u32> = (0..cell_count as u32).collect();
            // One bit per replicate, because unary nodes repeat a clade. The last mask collects all other clades.
            let mut replicate_masks = vec![0u32; clade_count + 1];
            let task_size = REPLICATES_PER_TASK.min(self.replicate_count - task_index * REPLICATES_PER_TASK);
            for replicate_index in 0..task_size {
                progress.check_cancelled()?;
                site_counts.fill(0);
                for _ in 0..site_count {
                    site_counts[generator.random_range(0..site_count as u32) as usize] += 1;
                }
                cell_order.shuffle(&mut generator);
                let replicate = build_replicate(&site_counts, &cell_order)?;
                let hashes =
                    hasher.hash_nodes(&replicate, cell_order.iter().map(|&cell| cell_hashes[cell as usize]));
                for hash in &hashes[cell_count..] {
                    replicate_masks[clade_indices.get(hash).copied().unwrap_or(clade_count)] |=
                        1 << replicate_index;
                }
            }
            for (count, mask) in occurrence_counts.iter().zip(replicate_masks) {
                count.fetch_add(mask.count_ones(), Relaxed);
            }
            let completed_count = completed_count.fetch_add(task_size, Relaxed) + task_size;
            progress.report_progress(f64::from(completed_count) / f64::from(self.replicate_count))
        })?;
        let to_frequency = |count: AtomicU32| f64::from(count.into_inner()) / f64::from(self.replicate_count);
        Ok(occurrence_counts.into_iter().map(to_frequency).collect())
    }

    /// Computes the robustness of Frieda et al. (2017): the mean support of the cells' grandparents.
    /// Returns `None` unless the colony is synchronous, with three or more generations.
    fn compute_cousin_support(&self, tree: &CellTree) -> Option<f64> {
        self.generation_count.filter(|&count| count > 2)?;
        let parents = &tree.parents[..tree.cell_count];
        let mut grandparents: Vec<u32> =
            parents.iter().filter_map(|&parent| tree.parents.get(parent as usize)).copied().collect();
        grandparents.sort_unstable();
        grandparents.dedup();
        let supports = grandparents.iter().filter_map(|&node| tree.supports.get(node as usize));
        let (sum, count) = supports
            .filter(|support| !support.is_nan())
            .fold((0.0, 0.0), |(sum, count), support| (sum + support, count + 1.0));
        (count > 0.0).then(|| sum / count)
    }
}
