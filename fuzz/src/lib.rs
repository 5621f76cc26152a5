//! The property that the fuzz targets share.

use cellkin_core::compare::TreePair;
use cellkin_core::tree::{Tree, newick};

fn convert_to_bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Checks that the writer's output parses to the same tree in both dialects.
pub fn assert_round_trip(tree: &Tree) {
    let mut text = String::new();
    newick::write_tree(tree, None, &mut text);
    let parsed = newick::parse_tree(&text).expect("the writer's output is valid Newick");
    let stored = newick::parse_stored_trees(&text).expect("the writer's output is valid Newick");
    assert_eq!(stored.len(), 1);
    assert_eq!(stored[0].names(), parsed.names());
    assert_eq!(tree.parents(), parsed.parents());
    assert_eq!(tree.names(), parsed.names());
    assert_eq!(convert_to_bits(tree.branch_lengths()), convert_to_bits(parsed.branch_lengths()));
    assert_eq!(convert_to_bits(tree.supports()), convert_to_bits(parsed.supports()));
    if let Ok(pair) = TreePair::new(tree, &parsed) {
        assert_eq!(pair.compute_robinson_foulds(false).unshared_count, 0);
        assert_eq!(pair.compute_triplet_distance(), 0);
    }
}
