//! The least-squares criterion for synchronous trees of Frieda et al. (2017).
//!
//! The score is the sum over pairs of cells of (H - T)^2, where H is their Hamming distance and T is the
//! number of generations since their most recent common ancestor. H and T are each normalized to sum to 1. A
//! pair with no jointly observed site is omitted from all three sums.

use std::ops::{Add, Sub};

use crate::Result;
use crate::memory::allocate_filled;
use crate::recording::MISSING;
use crate::tree_search::{
    ExchangeObjective, LeafAssignment, SWAP_NEIGHBORHOOD_SIZE, StateMatrix, TopologyEnumeration,
};

/// Sums over a set of cell pairs.
#[derive(Debug, Clone, Copy, Default)]
struct PairSums {
    pair_count: f64,
    /// The sum of H.
    distance_sum: f64,
}

impl PairSums {
    /// Computes the sums of the single pair with these rows of states.
    fn from_rows(first_row: &[i32], second_row: &[i32]) -> Self {
        let mut observed_count = 0u32;
        let mut mismatch_count = 0u32;
        for (&first, &second) in first_row.iter().zip(second_row) {
            let is_observed = (first != MISSING) & (second != MISSING);
            observed_count += u32::from(is_observed);
            mismatch_count += u32::from(is_observed & (first != second));
        }
        Self {
            pair_count: observed_count.min(1).into(),
            distance_sum: f64::from(mismatch_count) / f64::from(observed_count.max(1)),
        }
    }
}

impl Add for PairSums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            pair_count: self.pair_count + other.pair_count,
            distance_sum: self.distance_sum + other.distance_sum,
        }
    }
}

impl Sub for PairSums {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            pair_count: self.pair_count - other.pair_count,
            distance_sum: self.distance_sum - other.distance_sum,
        }
    }
}

/// The sums over cell pairs through which the score depends on the tree.
#[derive(Debug, Clone, Copy, Default)]
struct TreeMoments {
    /// The sum of T.
    time_sum: f64,
    /// The sum of T^2.
    squared_time_sum: f64,
    /// The sum of H T.
    cross_product_sum: f64,
}

impl TreeMoments {
    /// Adds pairs whose most recent common ancestor is at `mrca_height`.
    fn add_pairs(self, pairs: PairSums, mrca_height: u32) -> Self {
        let time = f64::from(mrca_height);
        self + Self {
            time_sum: pairs.pair_count * time,
            squared_time_sum: pairs.pair_count * time * time,
            cross_product_sum: pairs.distance_sum * time,
        }
    }
}

impl Add for TreeMoments {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            time_sum: self.time_sum + other.time_sum,
            squared_time_sum: self.squared_time_sum + other.squared_time_sum,
            cross_product_sum: self.cross_product_sum + other.cross_product_sum,
        }
    }
}

/// The Hamming distances of one colony, and the state of a search for the tree that fits them best.
pub struct LeastSquaresObjective {
    cell_count: usize,
    /// Symmetric row-major matrix with one entry per pair of cells.
    pairs: Vec<PairSums>,
    all_pairs: PairSums,
    /// The sum of H^2.
    squared_distance_sum: f64,
    /// The moments of the current tree of a search.
    current_moments: TreeMoments,
    /// For each subtree of the height being exchanged, the pairs between it and each subtree of its
    /// neighborhood.
    neighborhood_pairs: Vec<[PairSums; SWAP_NEIGHBORHOOD_SIZE]>,
}

impl LeastSquaresObjective {
    /// Computes the Hamming distance of every pair of rows of `matrix`.
    pub fn new(matrix: &StateMatrix) -> Result<Self> {
        let cell_count = matrix.cell_count;
        let mut pairs = allocate_filled(
            PairSums::default(),
            cell_count * cell_count,
            "least-squares",
            "use method=\"pairing\"",
        )?;
        let mut all_pairs = PairSums::default();
        let mut squared_distance_sum = 0.0;
        for first in 0..cell_count {
            for second in 0..first {
                let pair = PairSums::from_rows(matrix.get_row(first), matrix.get_row(second));
                pairs[first * cell_count + second] = pair;
                pairs[second * cell_count + first] = pair;
                all_pairs = all_pairs + pair;
                squared_distance_sum += pair.distance_sum * pair.distance_sum;
            }
        }
        Ok(Self {
            cell_count,
            pairs,
            all_pairs,
            squared_distance_sum,
            current_moments: TreeMoments::default(),
            neighborhood_pairs: Vec::new(),
        })
    }

    /// Computes the score of a synchronous tree.
    pub fn compute_score(&self, assignment: &LeafAssignment) -> f64 {
        self.score_moments(self.compute_moments(assignment))
    }

    /// Scores every topology of the synchronous `enumeration`, and returns the root indices of the best.
    pub fn search_exhaustively(&self, enumeration: &TopologyEnumeration) -> Vec<usize> {
        let pairs_within = self.sum_pairs_within_subsets();
        let subtrees = enumeration.subtrees();
        let mut moments = vec![TreeMoments::default(); subtrees.len()];
        for (index, subtree) in enumeration.iter_internal_subtrees() {
            let [left, right] = subtree.children;
            let pairs_between = pairs_within[subtree.cell_mask]
                - pairs_within[subtrees[left].cell_mask]
                - pairs_within[subtrees[right].cell_mask];
            moments[index] = (moments[left] + moments[right]).add_pairs(pairs_between, subtree.height);
        }
        enumeration.find_optimal_roots(|root| self.score_moments(moments[root]) * self.search_scale())
    }

    /// The factor by which searches multiply the score, so that one pair can change it by about 1.
    fn search_scale(&self) -> f64 {
        self.all_pairs.pair_count * self.all_pairs.pair_count
    }

    /// If no two cells differ, H cannot be normalized, and every tree scores 0.
    fn score_moments(&self, moments: TreeMoments) -> f64 {
        let TreeMoments { time_sum, squared_time_sum, cross_product_sum } = moments;
        let distance_sum = self.all_pairs.distance_sum;
        if distance_sum == 0.0 {
            return 0.0;
        }
        let score = self.squared_distance_sum / (distance_sum * distance_sum)
            - 2.0 * cross_product_sum / (distance_sum * time_sum)
            + squared_time_sum / (time_sum * time_sum);
        score.max(0.0)
    }

    /// Sums the pairs within every subset of the cells. The result is indexed by cell mask.
    fn sum_pairs_within_subsets(&self) -> Vec<PairSums> {
        let mut sums = vec![PairSums::default(); 1 << self.cell_count];
        for mask in (1..sums.len()).filter(|mask| !mask.is_power_of_two()) {
            // Inclusion-exclusion: a pair lacks the first cell, lacks the second, or consists of those two.
            let first = mask.trailing_zeros() as usize;
            let without_first = mask ^ 1 << first;
            let second = without_first.trailing_zeros() as usize;
            sums[mask] = sums[without_first] + sums[mask ^ 1 << second] - sums[without_first ^ 1 << second]
                + self.pairs[first * self.cell_count + second];
        }
        sums
    }

    /// Sums the pairs that have one cell in each of two subtrees.
    fn sum_pairs_between(
        &self,
        assignment: &LeafAssignment,
        height: u32,
        [first, second]: [usize; 2],
    ) -> PairSums {
        let other_cells = assignment.iter_cells(height, second);
        let iter_pairs =
            |cell: usize| other_cells.clone().map(move |other| self.pairs[cell * self.cell_count + other]);
        assignment.iter_cells(height, first).flat_map(iter_pairs).fold(PairSums::default(), Add::add)
    }

    fn compute_moments(&self, assignment: &LeafAssignment) -> TreeMoments {
        let mut moments = TreeMoments::default();
        for height in 0..assignment.generation_count() {
            for left in (0..assignment.count_subtrees(height)).step_by(2) {
                moments = moments
                    .add_pairs(self.sum_pairs_between(assignment, height, [left, left + 1]), height + 1);
            }
        }
        moments
    }
}

impl ExchangeObjective for LeastSquaresObjective {
    fn prepare_height(&mut self, assignment: &LeafAssignment, height: u32) {
        if height == 0 {
            self.current_moments = self.compute_moments(assignment);
        }
        let subtree_count = assignment.count_subtrees(height);
        let mut neighborhood_pairs = vec![[PairSums::default(); SWAP_NEIGHBORHOOD_SIZE]; subtree_count];
        for position in 0..subtree_count {
            for neighbor in position - position % SWAP_NEIGHBORHOOD_SIZE..position {
                let pairs = self.sum_pairs_between(assignment, height, [position, neighbor]);
                neighborhood_pairs[position][neighbor % SWAP_NEIGHBORHOOD_SIZE] = pairs;
                neighborhood_pairs[neighbor][position % SWAP_NEIGHBORHOOD_SIZE] = pairs;
            }
        }
        self.neighborhood_pairs = neighborhood_pairs;
    }

    fn try_exchange(
        &mut self,
        _assignment: &LeafAssignment,
        height: u32,
        [first, second]: [usize; 2],
        is_acceptable: impl Fn(f64) -> bool,
    ) -> bool {
        // T changes only between an exchanged subtree and the clades that branch off its path to their MRCA.
        let path_length = (first ^ second).ilog2();
        let mut moments = self.current_moments;
        for [outgoing, incoming] in [[first, second], [second, first]] {
            for level in 0..path_length {
                let clade_start = (((outgoing % SWAP_NEIGHBORHOOD_SIZE) >> level) ^ 1) << level;
                let [outgoing_pairs, incoming_pairs] = [outgoing, incoming].map(|position| {
                    let clade_pairs = &self.neighborhood_pairs[position][clade_start..][..1 << level];
                    clade_pairs.iter().copied().fold(PairSums::default(), Add::add)
                });
                moments = moments
                    .add_pairs(incoming_pairs - outgoing_pairs, height + level + 1)
                    .add_pairs(outgoing_pairs - incoming_pairs, height + path_length + 1);
            }
        }
        let score_change = self.score_moments(moments) - self.score_moments(self.current_moments);
        let is_accepted = is_acceptable(score_change * self.search_scale());
        if is_accepted {
            self.current_moments = moments;
            self.neighborhood_pairs.swap(first, second);
            let neighborhood_start = first - first % SWAP_NEIGHBORHOOD_SIZE;
            for pairs in self.neighborhood_pairs[neighborhood_start..].iter_mut().take(SWAP_NEIGHBORHOOD_SIZE)
            {
                pairs.swap(first % SWAP_NEIGHBORHOOD_SIZE, second % SWAP_NEIGHBORHOOD_SIZE);
            }
        }
        is_accepted
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::LeastSquaresObjective;
    use crate::random::create_generator;
    use crate::tree_search::testing::{check_exchanges, create_proptest_config, generate_matrices};

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn exchange_score_change_matches_full_rescoring(matrix in generate_matrices(), seed: u64) {
            let reference = LeastSquaresObjective::new(&matrix).unwrap();
            let mut objective = LeastSquaresObjective::new(&matrix).unwrap();
            check_exchanges(&mut objective, matrix.cell_count, &mut create_generator(seed, 0), |assignment| {
                reference.compute_score(assignment) * reference.search_scale()
            });
        }
    }
}
