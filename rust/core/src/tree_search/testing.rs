//! The conformance check that the tests of every [`ExchangeObjective`] share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::{ExchangeObjective, LeafAssignment, StateMatrix};
use crate::random::RandomGenerator;
use crate::tree::NONE;

/// Number of leaves of the assignments that [`check_exchanges`] creates.
pub const LEAF_COUNT: usize = 16;
const EXCHANGES_PER_HEIGHT: usize = 8;

pub fn create_proptest_config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(60)
    }
}

/// Generates matrices with missing entries, and with either a few sites or about one 64-site block.
pub fn generate_matrices() -> impl Strategy<Value = StateMatrix<'static>> {
    (2..13usize, prop_oneof![0..6usize, 60..70usize]).prop_flat_map(|(cell_count, site_count)| {
        let state = prop::sample::select(&[-1, -1, 0, 1, 1, 1, 2, 3][..]);
        prop::collection::vec(state, cell_count * site_count).prop_map(move |states| StateMatrix {
            cell_count,
            site_count,
            states: states.into(),
        })
    })
}

pub fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 0.01, "expected {expected}, got {actual}");
}

/// Asserts that `objective` reports the same changes in score as `compute_score`, over random exchanges.
pub fn check_exchanges(
    objective: &mut impl ExchangeObjective,
    cell_count: usize,
    generator: &mut RandomGenerator,
    compute_score: impl Fn(&LeafAssignment) -> f64,
) {
    let mut assignment = LeafAssignment { leaf_cells: (0..cell_count as u32).collect() };
    assignment.leaf_cells.resize(LEAF_COUNT, NONE);
    assignment.leaf_cells.shuffle(generator);
    for height in 0..assignment.generation_count() - 1 {
        objective.prepare_height(&assignment, height);
        for _ in 0..EXCHANGES_PER_HEIGHT {
            let positions = [0, 1].map(|_| generator.random_range(0..LEAF_COUNT >> height));
            if positions[0] == positions[1] {
                continue;
            }
            let mut proposal = assignment.clone();
            proposal.exchange_subtrees(height, positions);
            let is_acceptable = |score_change| {
                assert_close(score_change, compute_score(&proposal) - compute_score(&assignment));
                score_change < 0.0
            };
            if objective.try_exchange(&assignment, height, positions, is_acceptable) {
                assignment = proposal;
            }
        }
    }
}
