//! Irreversible edits and heritable silencing, simulated along a tree.

mod lineage_states;
mod poisson_process;

use std::ops::Range;

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::Exp1;

use self::lineage_states::LineageStates;
use self::poisson_process::PoissonProcess;
use super::gamma_factor::GammaFactor;
use super::sampling::SampledCells;
use crate::random::RandomGenerator;
use crate::recording::UNEDITED;
use crate::tree::Tree;
use crate::{ProgressMonitor, Result};

/// The variation of a gamma-distributed multiplier of the edit rate, such as the Cas9 level.
#[derive(Debug, Clone, Copy)]
pub struct RateVariation {
    /// The coefficient of variation of the cells around their colony's mean.
    pub within_colony_cv: f64,
    /// The coefficient of variation of the colony means.
    pub between_colony_cv: f64,
}

/// Sites that are each edited at most once per lineage. A scratchpad is a site with one outcome.
#[derive(Debug, Clone)]
pub struct RecorderModel {
    /// The edit rate of each site, per unit of branch length.
    pub edit_rates: Vec<f64>,
    /// Site `i` is an integration of barcode `i % barcode_count`.
    pub barcode_count: usize,
    /// The cumulative probabilities of the edited states 1, 2, ...
    pub outcome_cdf: Vec<f64>,
    /// The number of adjacent sites that are silenced, or drop out, together.
    pub cassette_size: usize,
    /// The rate of heritable silencing per cassette, per unit of branch length.
    pub silencing_rate: f64,
    /// The probability that an edit deletes through to another site of its cassette.
    pub deletion_probability: f64,
    /// Whether each cassette is a tape, on which only the first unedited site can be edited.
    pub is_ordered: bool,
    /// Independent multipliers of all edit rates.
    pub rate_variations: Vec<RateVariation>,
    /// If false, each branch receives its expected number of edits, at sites drawn without replacement.
    pub is_stochastic: bool,
}

/// The true states of one colony's sampled cells, and their summary statistics.
pub(super) struct SimulatedEdits {
    /// A row-major matrix, cells by sites.
    pub states: Vec<i32>,
    pub mean_edit_count: f64,
    pub marked_clade_fraction: f64,
}

/// The rule that selects the sites that are edited on each branch.
enum EditSchedule<'a> {
    /// One uniformly chosen unedited site on each branch that the genealogy marks.
    Marked { has_edit: &'a [bool] },
    /// Sites that were assigned in advance, indexed by node.
    Assigned { node_sites: Vec<Vec<u32>> },
    /// An independent Poisson process at each site.
    Poisson,
    /// One Poisson process on each tape, at the rate of its first unedited site.
    Sequential,
}

/// Totals over the path from the root to a node, including the node's own branch.
#[derive(Clone, Copy, Default)]
struct PathTotals {
    /// State changes of any kind, which is the length of the undo log at the node.
    change_count: u32,
    edit_count: u32,
}

impl RecorderModel {
    pub(super) fn site_count(&self) -> usize {
        self.edit_rates.len()
    }

    pub(super) fn cassette_count(&self) -> usize {
        self.site_count().div_ceil(self.cassette_size)
    }

    /// The last cassette may have fewer than `cassette_size` sites.
    pub(super) fn get_cassette_sites(&self, cassette_index: usize) -> Range<usize> {
        let first_site = cassette_index * self.cassette_size;
        first_site..self.site_count().min(first_site + self.cassette_size)
    }

    pub(super) fn sample_outcome(&self, rng: &mut RandomGenerator) -> i32 {
        let thresholds = &self.outcome_cdf[..self.outcome_cdf.len() - 1];
        let uniform: f64 = if thresholds.is_empty() { 0.0 } else { rng.random() };
        thresholds.partition_point(|&threshold| threshold <= uniform) as i32 + 1
    }

    /// Traverses the tree in preorder with one state vector, and copies that vector at each leaf.
    pub(super) fn simulate_edits(
        &self,
        sample: &SampledCells,
        rng: &mut RandomGenerator,
        monitor: &ProgressMonitor,
    ) -> Result<SimulatedEdits> {
        let tree = &sample.tree;
        let site_count = self.site_count();
        let max_rate = self.edit_rates.iter().copied().fold(0.0, f64::max);
        let scaled_lengths = self.sample_scaled_branch_lengths(tree, max_rate, rng);
        let schedule = self.create_edit_schedule(sample, &scaled_lengths, rng);
        let mut leaf_rows = vec![0; tree.node_count()];
        sample.row_leaves.iter().zip(0u32..).for_each(|(&leaf, row)| leaf_rows[leaf as usize] = row);

        let mut states = vec![UNEDITED; sample.cell_count() * site_count];
        let mut lineage = LineageStates::new(site_count);
        let mut edit_process = PoissonProcess::new(site_count, rng);
        let mut silencing_process = PoissonProcess::new(self.cassette_count(), rng);
        let mut path_totals = vec![PathTotals::default(); tree.node_count()];
        for node in 0..tree.node_count() {
            monitor.check_cancelled()?;
            let inherited = path_totals.get(tree.parents()[node] as usize).copied().unwrap_or_default();
            lineage.roll_back(inherited.change_count);
            match &schedule {
                EditSchedule::Marked { has_edit } => {
                    if has_edit[node]
                        && let Some(site) = lineage.sample_unedited_site(rng)
                    {
                        self.apply_edit(&mut lineage, site, rng);
                    }
                }
                EditSchedule::Assigned { node_sites } => {
                    node_sites[node]
                        .iter()
                        .for_each(|&site| self.apply_edit(&mut lineage, site as usize, rng));
                }
                EditSchedule::Sequential => {
                    self.advance_tapes(&mut lineage, scaled_lengths[node] / max_rate, rng)
                }
                EditSchedule::Poisson => edit_process.simulate_branch(
                    scaled_lengths[node],
                    |site| self.edit_rates[site] / max_rate,
                    rng,
                    |site, rng| self.apply_edit(&mut lineage, site, rng),
                ),
            }
            let edit_count = inherited.edit_count + lineage.change_count() - inherited.change_count;
            if self.silencing_rate > 0.0 {
                silencing_process.simulate_branch(
                    self.silencing_rate * tree.branch_lengths()[node].max(0.0),
                    |_| 1.0,
                    rng,
                    |cassette_index, _| lineage.silence_sites(self.get_cassette_sites(cassette_index)),
                );
            }
            path_totals[node] = PathTotals { change_count: lineage.change_count(), edit_count };
            if tree.is_leaf(node) {
                lineage.write_states(&mut states[leaf_rows[node] as usize * site_count..][..site_count]);
            }
        }
        let get_edit_count = |node: usize| path_totals[node].edit_count;
        let total_edit_count: f64 =
            sample.row_leaves.iter().map(|&leaf| f64::from(get_edit_count(leaf as usize))).sum();
        Ok(SimulatedEdits {
            states,
            mean_edit_count: total_edit_count / sample.cell_count() as f64,
            marked_clade_fraction: compute_marked_clade_fraction(tree, get_edit_count),
        })
    }

    /// Applies one edit event at `site`. It has no effect on a site that is already edited or silenced.
    fn apply_edit(&self, lineage: &mut LineageStates, site: usize, rng: &mut RandomGenerator) {
        if !lineage.is_unedited(site) {
            return;
        }
        let cassette = self.get_cassette_sites(site / self.cassette_size);
        let outcome = self.sample_outcome(rng);
        if self.is_ordered {
            let first_unedited = cassette.into_iter().find(|&site| lineage.is_unedited(site));
            lineage.set_state(first_unedited.unwrap_or(site), outcome);
        } else if self.deletion_probability > 0.0
            && cassette.len() > 1
            && rng.random::<f64>() < self.deletion_probability
        {
            self.apply_deletion(lineage, site, outcome, cassette, rng);
        } else {
            lineage.set_state(site, outcome);
        }
    }

    /// Overwrites the sites from `site` to another of its `cassette`, with a state that identifies the span.
    fn apply_deletion(
        &self,
        lineage: &mut LineageStates,
        site: usize,
        outcome: i32,
        cassette: Range<usize>,
        rng: &mut RandomGenerator,
    ) {
        let drawn_site = rng.random_range(cassette.start..cassette.end - 1);
        let (first, last) = if drawn_site < site { (drawn_site, site) } else { (site, drawn_site + 1) };
        let last_position = last - cassette.start;
        let span_index = last_position * (last_position - 1) / 2 + first - cassette.start;
        let state = ((span_index + 1) * self.outcome_cdf.len()) as i32 + outcome;
        (first..=last).for_each(|site| lineage.set_state(site, state));
    }

    /// Writes each tape for `duration`, with an exponential waiting time before each edit.
    fn advance_tapes(&self, lineage: &mut LineageStates, duration: f64, rng: &mut RandomGenerator) {
        for cassette_index in 0..self.cassette_count() {
            let mut time = 0.0;
            for site in self.get_cassette_sites(cassette_index) {
                if !lineage.is_unedited(site) {
                    continue;
                }
                time += rng.sample::<f64, _>(Exp1) / self.edit_rates[site];
                if time < duration {
                    lineage.set_state(site, self.sample_outcome(rng));
                } else {
                    break;
                }
            }
        }
    }

    fn create_edit_schedule<'a>(
        &self,
        sample: &'a SampledCells,
        scaled_lengths: &[f64],
        rng: &mut RandomGenerator,
    ) -> EditSchedule<'a> {
        // Drawn even if the genealogy overrides them, because seeded results depend on these draws.
        let assigned_sites = (!self.is_stochastic)
            .then(|| assign_sites_without_replacement(&sample.tree, scaled_lengths, self.site_count(), rng));
        match (&sample.has_edit, assigned_sites) {
            (Some(has_edit), _) => EditSchedule::Marked { has_edit },
            (None, Some(node_sites)) => EditSchedule::Assigned { node_sites },
            (None, None) if self.is_ordered => EditSchedule::Sequential,
            (None, None) => EditSchedule::Poisson,
        }
    }

    /// Returns the expected number of edit events on each branch, for a site whose edit rate is `rate`.
    fn sample_scaled_branch_lengths(&self, tree: &Tree, rate: f64, rng: &mut RandomGenerator) -> Vec<f64> {
        let variations = self.rate_variations.iter();
        let colony_multiplier: f64 = variations
            .clone()
            .map(|variation| GammaFactor::from_cv(variation.between_colony_cv).sample(rng))
            .product();
        let cell_factors: Vec<GammaFactor> =
            variations.map(|variation| GammaFactor::from_cv(variation.within_colony_cv)).collect();
        if cell_factors.is_empty() {
            return tree.branch_lengths().iter().map(|length| rate * length.max(0.0)).collect();
        }
        let mut sample_cell_rate = || {
            cell_factors.iter().fold(rate * colony_multiplier, |product, factor| product * factor.sample(rng))
        };
        tree.branch_lengths().iter().map(|length| sample_cell_rate() * length.max(0.0)).collect()
    }
}

/// Gives each node its expected number of sites, by systematic sampling from a pool that is refilled when it
/// is empty. Nodes are served in order of depth, because the earliest edits are the most informative.
fn assign_sites_without_replacement(
    tree: &Tree,
    scaled_lengths: &[f64],
    site_count: usize,
    rng: &mut RandomGenerator,
) -> Vec<Vec<u32>> {
    let depths = tree.compute_depths();
    let mut level_order: Vec<usize> = (0..tree.node_count()).collect();
    level_order.sort_by_key(|&node| depths[node]);
    let mut node_sites = vec![Vec::new(); tree.node_count()];
    let mut site_pool = Vec::new();
    let mut pending_edits: f64 = rng.random();
    for node in level_order {
        let edit_probability = -libm::expm1(-scaled_lengths[node]);
        pending_edits += edit_probability * site_count as f64;
        while pending_edits >= 1.0 {
            if site_pool.is_empty() {
                site_pool.extend(0..site_count as u32);
                site_pool.shuffle(rng);
            }
            node_sites[node].extend(site_pool.pop());
            pending_edits -= 1.0;
        }
    }
    node_sites
}

/// Returns the fraction of nontrivial clades that have more edits than the smallest enclosing clade, or NaN
/// if there is no nontrivial clade. A chain of single-child nodes counts as one branch.
fn compute_marked_clade_fraction(tree: &Tree, get_edit_count: impl Fn(usize) -> u32) -> f64 {
    let clade_sizes = tree.compute_clade_sizes();
    let mut enclosing_edit_counts = vec![0; tree.node_count()];
    let mut clade_count = 0u32;
    let mut marked_count = 0u32;
    for node in 1..tree.node_count() {
        let parent = tree.parents()[node] as usize;
        let size = clade_sizes[node];
        enclosing_edit_counts[node] =
            if size < clade_sizes[parent] { get_edit_count(parent) } else { enclosing_edit_counts[parent] };
        // In preorder, `node + 1` is the first child of an internal node.
        let is_nontrivial_clade = 1 < size && size < clade_sizes[0] && clade_sizes[node + 1] < size;
        clade_count += u32::from(is_nontrivial_clade);
        marked_count += u32::from(is_nontrivial_clade && get_edit_count(node) > enclosing_edit_counts[node]);
    }
    f64::from(marked_count) / f64::from(clade_count)
}
