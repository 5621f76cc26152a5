use proptest::prelude::*;

use super::{ScaledTree, TreeLikelihood};
use crate::random::create_generator;
use crate::recording::{Colony, MISSING, Readout};
use crate::site_model::{
    BatchModel, EmissionTable, EncodedColony, Parameter, ParameterTable, PartitionedModel, SiteParameters,
    Tip,
};
use crate::tree::BinaryTree;

const SITE_COUNT: usize = 18;
const TREE_CELL_COUNT: usize = 4;
const OUTCOME_COUNT: i32 = 10;
const TOLERANCE: f64 = 5e-3;

/// The tree ((0, 1), (2, 3)), with internal nodes 4, 5 and 6.
struct Quartet {
    tree: BinaryTree,
    lengths: [f32; 7],
}

impl Quartet {
    fn new(lengths: [f32; 7]) -> Self {
        let mut tree = BinaryTree::new(TREE_CELL_COUNT);
        let cherries = [tree.add_parent([0, 1], 1), tree.add_parent([2, 3], 1)];
        tree.add_parent(cherries, 2);
        Self { tree, lengths }
    }

    fn build_likelihood<'a>(
        &self,
        site_model: PartitionedModel<'a>,
        model: &BatchModel,
    ) -> TreeLikelihood<'a> {
        let mut likelihood = TreeLikelihood::new(site_model, self.tree.node_count());
        likelihood.recompute_all_partials(self, model);
        likelihood
    }
}

impl ScaledTree for Quartet {
    fn tree(&self) -> &BinaryTree {
        &self.tree
    }

    fn scaled_branch_length(&self, node: u32) -> f32 {
        self.lengths[node as usize]
    }

    fn get_tip(&self, cell: u32) -> Option<Tip> {
        Some(Tip::from_cell(cell as usize))
    }
}

fn build_colony(states: Vec<i32>) -> Colony {
    let cell_count = states.len() / SITE_COUNT;
    let names: Vec<String> = (0..cell_count).map(|cell| cell.to_string()).collect();
    Colony {
        cell_names: names.iter().map(String::as_str).collect(),
        row_indices: (0..cell_count).collect(),
        site_indices: (0..SITE_COUNT).collect(),
        readout: Readout::Characters { states, evidence: None },
        generation_count: None,
        annotations: Default::default(),
        seed: 0,
    }
}

fn build_model(misread_probability: f64) -> BatchModel {
    let mut parameters = ParameterTable::from_fn(|parameter| parameter.spec().default);
    parameters[Parameter::Misread] = misread_probability;
    let outcome_frequencies = (1..=OUTCOME_COUNT).map(|state| (state, f64::from(state) / 60.0)).collect();
    let site = SiteParameters {
        rate: 1.0,
        integration_count: 1,
        outcome_frequencies,
        misread_frequencies: Vec::new(),
    };
    BatchModel {
        site_model: "characters".into(),
        parameters,
        sites: vec![site; SITE_COUNT],
        emissions: EmissionTable::default(),
    }
}

fn generate_states() -> impl Strategy<Value = Vec<i32>> {
    prop::collection::vec(MISSING..4, TREE_CELL_COUNT * SITE_COUNT)
}

fn generate_quartet_lengths() -> impl Strategy<Value = [f32; 7]> {
    prop::array::uniform7(0.05f32..2.0)
}

#[test]
fn embedded_binary_partitions_of_large_tree_match_separate_groups() {
    struct Caterpillar(BinaryTree);
    impl ScaledTree for Caterpillar {
        fn tree(&self) -> &BinaryTree {
            &self.0
        }

        fn scaled_branch_length(&self, _: u32) -> f32 {
            0.01
        }

        fn get_tip(&self, cell: u32) -> Option<Tip> {
            Some(Tip::from_cell(cell as usize))
        }
    }
    let cell_count = 500;
    let mut tree = BinaryTree::new(cell_count);
    (1..cell_count as u32).for_each(|cell| _ = tree.add_parent([tree.root, cell], 1));
    let caterpillar = Caterpillar(tree);
    let states = (0..cell_count * SITE_COUNT).map(|entry| if entry % 7 == 0 { MISSING } else { 1 });
    let (colony, model) = (build_colony(states.collect()), build_model(0.01));
    let data = EncodedColony::new(&colony);
    let embedded = PartitionedModel::new(&data, &model).unwrap();
    let [embedded, separate] = [embedded.clone(), embedded.into_reversed(&model)].map(|site_model| {
        let mut likelihood = TreeLikelihood::new(site_model, caterpillar.0.node_count());
        likelihood.recompute_all_partials(&caterpillar, &model);
        likelihood.compute_log_likelihood(&caterpillar)
    });
    assert!((embedded - separate).abs() < 0.1, "{embedded} {separate}");
}

proptest! {
    #[test]
    fn lumped_outcomes_without_misreads_match_explicit_outcomes(
        states in prop::collection::vec(0..4, TREE_CELL_COUNT * SITE_COUNT),
        lengths in generate_quartet_lengths(),
    ) {
        let model = build_model(0.0);
        let quartet = Quartet::new(lengths);
        // Cells outside the tree that show every outcome select the lumped process.
        let extra_states = (1..=OUTCOME_COUNT).flat_map(|state| [state; SITE_COUNT]);
        let colonies = [build_colony(states.clone()), build_colony(states.into_iter().chain(extra_states).collect())];
        let [explicit, lumped] = colonies.map(|colony| {
            let data = EncodedColony::new(&colony);
            PartitionedModel::new(&data, &model)
                .map(|site_model| quartet.build_likelihood(site_model, &model).compute_log_likelihood(&quartet))
        });
        prop_assert!((explicit? - lumped?).abs() < TOLERANCE);
    }

    #[test]
    fn local_log_likelihood_changes_as_the_total_does(states in generate_states(), lengths in generate_quartet_lengths()) {
        let model = build_model(0.05);
        let quartet = Quartet::new(lengths);
        let colony = build_colony(states);
        let data = EncodedColony::new(&colony);
        let mut likelihood = quartet.build_likelihood(PartitionedModel::new(&data, &model)?, &model);
        let clade = likelihood.prepare_clade(&quartet, 4);
        let outside = likelihood.get_outside_partial(clade).clone();
        let local_before = likelihood.compute_local_log_likelihood(&quartet, 4, &outside);
        let total_before = likelihood.compute_log_likelihood(&quartet);

        let mut changed = Quartet::new(lengths);
        changed.lengths[0] *= 3.0;
        let local_change = likelihood.compute_local_log_likelihood(&changed, 4, &outside) - local_before;
        likelihood.invalidate_clade(&changed.tree, clade, 4, 4);
        let total_change = likelihood.compute_log_likelihood(&changed) - total_before;
        prop_assert!((f64::from(local_change) - total_change).abs() < TOLERANCE);
    }

    #[test]
    fn separate_column_groups_match_embedded_binary_partitions(states in generate_states(), lengths in generate_quartet_lengths()) {
        let model = build_model(0.05);
        let quartet = Quartet::new(lengths);
        let colony = build_colony(states);
        let data = EncodedColony::new(&colony);
        let embedded = PartitionedModel::new(&data, &model)?;
        let separate = embedded.clone().into_reversed(&model);
        prop_assert_eq!([embedded.groups().len(), separate.groups().len()], [1, 2]);
        let root_states = separate.collect_root_states();
        let mut embedded = quartet.build_likelihood(embedded, &model);
        let mut separate = quartet.build_likelihood(separate, &model);
        let difference = embedded.compute_log_likelihood(&quartet) - separate.compute_log_likelihood(&quartet);
        prop_assert!(difference.abs() < TOLERANCE);

        let mapping = separate.sample_stochastic_mapping(&quartet, &root_states, &mut create_generator(0, 0), |_, _| ());
        prop_assert_eq!(mapping.columns.len(), root_states.len());
        prop_assert!(mapping.columns.iter().all(|column| column.exposure > 0.0));
    }

    #[test]
    fn proposal_is_rolled_back_unless_committed(states in generate_states(), lengths in generate_quartet_lengths()) {
        let model = build_model(0.05);
        let quartet = Quartet::new(lengths);
        let mut swapped = Quartet::new(lengths);
        swapped.tree.swap_subtrees(1, 2);
        let colony = build_colony(states);
        let data = EncodedColony::new(&colony);
        let site_model = PartitionedModel::new(&data, &model)?;
        for (should_commit, result) in [(false, &quartet), (true, &swapped)] {
            let mut likelihood = quartet.build_likelihood(site_model.clone(), &model);
            let clade = likelihood.prepare_clade(&quartet, 6);
            let mut proposal = likelihood.begin_proposal();
            proposal.update_path(&swapped, 1, 6);
            proposal.update_path(&swapped, 2, 6);
            if should_commit { proposal.commit() } else { drop(proposal) }
            likelihood.invalidate_clade(&result.tree, clade, 6, 6);
            let expected = result.build_likelihood(site_model.clone(), &model).compute_log_likelihood(result);
            prop_assert_eq!(likelihood.compute_log_likelihood(result), expected);
        }
    }
}
