use std::sync::Arc;

use super::*;
use crate::ProgressMonitor;
use crate::tree::newick;

const FOUNDER_MATRIX: [f64; 4] = [2.0 / 7.0, 5.0 / 7.0, 2.0 / 7.0, 5.0 / 7.0];
const BRANCH_MATRIX: [f64; 4] = [0.9, 0.1, 0.04, 0.96];
const EMISSIONS: [f64; 6] = [1.0, 0.2, 0.05, 1.0, 1.0, 1.0];

/// Evaluates the model on one colony, whose trees are given as Newick.
fn compute_colony_gradient(
    samples: &[&str],
    weights: &[f64],
    observations: Vec<u32>,
    point_estimate: &str,
) -> LikelihoodGradient {
    let trees: Vec<_> = samples.iter().map(|text| Arc::new(newick::parse_tree(text).unwrap())).collect();
    let point_estimate = &newick::parse_tree(point_estimate).unwrap();
    let colony = CandidateTrees { point_estimate, trees: &trees, weights, is_reweighted: false };
    let mut forest = HiddenMarkovForest::default();
    forest.add_colonies(&[colony], BranchLengthRule::Constant(1.0), &ProgressMonitor::default()).unwrap();
    let get_matrix =
        |branch: &BranchKey| if branch.length().is_finite() { BRANCH_MATRIX } else { FOUNDER_MATRIX };
    let transitions: Vec<f64> = forest.branches().iter().flat_map(get_matrix).collect();
    let model = HiddenMarkovModel {
        state_count: 2,
        transitions: &transitions,
        emissions: &EMISSIONS,
        observations: &observations,
    };
    forest.compute_gradient(&model).unwrap()
}

#[test]
fn gradient_with_shared_subtrees_equals_weighted_sum_over_trees() {
    let samples = ["(((a,b),c),(d,e));", "((e,d),(c,(b,a)));", "(((a,b),d),(c,e));", "((a,b),c,d,(e));"];
    let weights = [0.1, 0.2, 0.3, 0.4];
    let evaluate = |samples: &[&str], weights: &[f64]| {
        compute_colony_gradient(samples, weights, vec![0, 0, 1, 0, 1], "(a,b,c,d,e);")
    };
    let combined = evaluate(&samples, &weights);
    let separate = [0, 1, 2, 3].map(|index| evaluate(&samples[index..=index], &weights[index..=index]));
    let compute_posterior = |tree: &LikelihoodGradient| (tree.log_likelihood - combined.log_likelihood).exp();
    assert!((separate.iter().map(compute_posterior).sum::<f64>() - 1.0).abs() < 1e-12);
    for (index, actual) in combined.transitions.iter().enumerate() {
        let expected: f64 =
            separate.iter().map(|tree| compute_posterior(tree) * tree.transitions[index]).sum();
        assert!((actual - expected).abs() < 1e-12);
    }
}

#[test]
fn likelihood_of_star_tree_with_sorted_observations_does_not_underflow() {
    let names: Vec<String> = (0..9000).map(|cell| format!("c{cell}")).collect();
    let star_tree = format!("({});", names.join(","));
    let observations = (0..9000).map(|cell| u32::from(cell < 6000)).collect();
    // The term in which the root has state 0 is negligible.
    let expected = FOUNDER_MATRIX[1].ln()
        + 6000.0 * (0.04 * 0.05 + 0.96_f64).ln()
        + 3000.0 * (0.04 + 0.96 * 0.2_f64).ln();
    let actual = compute_colony_gradient(&[&star_tree], &[1.0], observations, &star_tree).log_likelihood;
    assert!((actual - expected).abs() < 1e-6);
}
