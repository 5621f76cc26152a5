"""Each argument of each public function gets unusual values in turn. It must work, or raise InputError."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest

import cellkin as ck
from cellkin import cytometry, dilution, plot, simulate, switching
from cellkin.cytometry.experiment import GatingSettings, TubeSource, gate_tubes
from tests.reference.fcs import write_fcs

UNUSUAL_VALUES = [
    None,
    -1,
    0,
    1.5,
    10**30,
    np.nan,
    np.inf,
    "",
    "x",
    b"x",
    [],
    [[]],
    [None],
    {},
    {"x": 1},
    object(),
]
UNUSUAL_VALUES += [np.zeros((0, 3)), np.full((2, 2), np.nan), np.array([1e308, -1e308]), pd.DataFrame()]
# Users receive these, and do not construct them.
RESULT_TYPES = {
    "InputError",
    "Model",
    "Reconstruction",
    "Tree",
    "Trees",
    "Simulation",
    "Switching",
    "Divisions",
    "SimulatedEvents",
    "Clones",
    "Comparison",
    "Design",
    "Distances",
    "EventTable",
    "Explorer",
    "GatingStrategy",
    "GatingSummary",
    "Spillover",
    "FullSize",
    "SparseSize",
    "TreeSamples",
    "TreeSource",
}


def build_analysis_calls():
    tree = ck.Tree.from_newick("((a:1,b:1):2,(c:2,d:2):1):1;")
    table = pd.DataFrame({"cell": list("abcd"), "x": [0, 1, 5, 7], "y": [1, 2, 4, 4], "type": list("ppqq")})
    analysis = ck.analysis
    heritability = analysis.compute_heritability(tree, table)
    return {
        analysis.assign_clades: (tree, {"count": 2}),
        analysis.compute_fate_coupling: (tree, table, {"column": "type", "permutations": 9}),
        analysis.compute_heritability: (tree, table),
        analysis.compute_tree_distances: (tree,),
        analysis.detect_expansions: (tree,),
        analysis.estimate_fitness: (tree,),
        analysis.estimate_growth: (tree,),
        analysis.estimate_spatial_spread: (tree, table),
        analysis.find_tree_neighbors: (tree,),
        plot.clade_tree: (analysis.assign_clades(tree, count=2),),
        plot.coupling_matrix: (analysis.compute_fate_coupling(tree, table, column="type"),),
        plot.expansion_tree: (analysis.detect_expansions(tree),),
        plot.fitness_tree: (analysis.estimate_fitness(tree),),
        plot.growth_curves: (analysis.estimate_growth(tree),),
        plot.heritability_ranking: (heritability,),
        plot.module_matrix: (heritability,),
        plot.spatial_spread: (analysis.estimate_spatial_spread(tree, table),),
    }


def build_valid_calls(directory):
    simulation = simulate.colonies(12, generations=2, barcodes=4)
    simulation.save(directory / "made")
    tree, single_colony = simulation.trees["colony1"], simulation.recording["colony1"]
    characters = simulate.compose(tree, simulate.Edits(sites=3)).recording
    with_positions = characters.with_metadata(pd.DataFrame({"x": range(4), "y": range(4)}))
    sweep = {"barcodes": 3, "generations": 2, "noise": "collapse", "method": "pairing", "colonies": 2}
    design, matrix = ck.design(**sweep), np.asarray(ck.distances(single_colony))
    trees = simulate.grow(simulate.Synchronous(), colonies=12)
    expression = switching.simulate(trees, unit="generations")
    rates = switching.infer(trees, expression, gene="Esrrb", unit="generations", all_methods=True)
    tubes = dilution.simulate([0.5, 0.5], events=600)
    divisions = dilution.fit(tubes.sample, control=tubes.control)
    chased = dilution.chase({7: tubes.sample}, control=tubes.control)
    pd.DataFrame({"GFP": tubes.sample}).to_csv(events := directory / "events.csv", index=False)
    pd.DataFrame({"GFP": tubes.control}).to_csv(directory / "control.csv", index=False)
    (sheet := directory / "sheet.csv").write_text("file,role\nevents.csv,sample\ncontrol.csv,control\n")
    parsimonious = ck.reconstruct(single_colony, method="parsimony", bootstrap=0)
    ck.reconstruct(single_colony, generations=2).model.save(directory / "model.json")
    tdata = ck.to_treedata(simulation)
    stains = np.repeat([[1, 900, 1], [1, 1, 900]], 100, axis=1) + np.linspace(0, 1, 300)
    fcs_file = write_fcs(directory / "a.fcs", {"A": stains[0], "B": stains[1]}, SPILL="2,A,B,1,0,0,1")
    event_table = cytometry.read_fcs(fcs_file)
    (gate_file := directory / "gates.xml").write_text(
        '<Gating-ML><RectangleGate id="G"><dimension min="5"><fcs-dimension name="A"/></dimension>'
        "</RectangleGate></Gating-ML>"
    )
    gating = gate_tubes([TubeSource(fcs_file)], "A", GatingSettings(gates=gate_file)).summary
    return {
        **dict.fromkeys(
            (cytometry.read_fcs, cytometry.list_data_sets, cytometry.read_spillover), (fcs_file,)
        ),
        cytometry.read_gates: (gate_file,),
        cytometry.read_gates(gate_file).compute_masks: (event_table,),
        cytometry.fit_gates: ([event_table],),
        cytometry.compute_spillover: (dict.fromkeys("AB", fcs_file), {}),
        cytometry.Spillover.from_matrix: ([[1]], ["A"]),
        event_table.to_frame: (),
        plot.gates: (gating,),
        **build_analysis_calls(),
        ck.Characters: ([[0, 1], [1, 0]],),
        ck.Characters.from_frame: (characters.to_frame(),),
        ck.Counts: ([[2, 1]], [[1, 1]]),
        ck.Counts.from_frame: (single_colony.to_frame(),),
        ck.Tree.from_newick: ("(a,b);",),
        ck.Tree.from_parents: ([-1, 0], ["a", "b"]),
        ck.Trees.from_mapping: (simulation.trees,),
        tree.subset: (["cell1"],),
        tree.to_newick: (),
        tree.get_children: (0,),
        tree.find_mrca: (["cell1"],),
        tree.find_mrcas: ([0], [1]),
        ck.SamplerSettings: (),
        ck.estimate_priors: (
            ck.Characters.from_frame(pd.DataFrame({"cell": [1], "intBC": "G", "r1": "9:2D"})),
        ),
        simulation.trees.select: (["colony1"],),
        simulation.recording.select: (["colony1"],),
        simulation.recording.take: ([0],),
        single_colony.with_metadata: (with_positions.metadata,),
        characters.with_scores: (np.zeros((4, 3, 51)),),
        simulation.save: (directory / "again", {"overwrite": True}),
        ck.reconstruct(single_colony, generations=2).samples: (),
        ck.reconstruct(single_colony, generations=2).ancestral_states: (),
        ck.ancestral_states: (tree, characters),
        ck.assign_clones: (characters,),
        ck.view: (tree,),
        ck.parsimony_score: (tree, characters),
        ck.compare: (simulation.trees, simulation.trees, {}),
        ck.design: (sweep,),
        ck.distances: (single_colony,),
        **dict.fromkeys(
            (plot.migration_graph, plot.transition_times),
            (ck.analysis.count_transitions(trees, expression, column="true_state", draws=10),),
        ),
        plot.distance_matrix: (tree, single_colony),
        ck.load: (directory / "made",),
        ck.Model.load: (directory / "model.json",),
        ck.neighbor_joining: (matrix,),
        ck.neighbor_joining_batch: ([matrix],),
        ck.upgma: (matrix,),
        ck.tied_trees: (parsimonious,),
        ck.tied_scores: (parsimonious, simulation.trees),
        ck.read_recording: (directory / "made/readout.csv",),
        ck.read_trees: (directory / "made/truth.nwk",),
        ck.reconstruct: (single_colony, {"generations": 2}),
        ck.relationship_accuracy: (tree, tree),
        ck.robinson_foulds: (tree, tree),
        ck.triplet_distance: (tree, tree),
        ck.robinson_foulds_matrix: ([tree, tree],),
        ck.to_treedata: (simulation.trees, simulation.recording),
        ck.recording_from_treedata: (tdata,),
        ck.trees_from_treedata: (tdata,),
        ck.annotate_anndata: (tdata, simulation.recording.metadata.assign(value=1)),
        plot.tree: (tree, characters),
        plot.clade_map: (tree, with_positions),
        plot.transcript_fits: (simulation.recording, simulate.measure_noise(simulation.recording)),
        **dict.fromkeys((plot.accuracy_curves, plot.accuracy_map, plot.error_budget), (design,)),
        **dict.fromkeys(
            (plot.expression_histogram, plot.kinship, plot.state_trees, plot.switching_rates), (rates,)
        ),
        **dict.fromkeys(
            (plot.dilution_histogram, plot.division_proportions, plot.fold_change_bounds), (divisions,)
        ),
        plot.division_rate: (chased,),
        **dict.fromkeys((simulate.Dropout, simulate.Edits, simulate.Ideal, simulate.NoiseLevels), ()),
        **dict.fromkeys(
            (simulate.Scratchpads, simulate.SmFish, simulate.Synchronous, simulate.Variation), ()
        ),
        **dict.fromkeys((simulate.Sparse, simulate.colonies, simulate.sparse_tree), (5,)),
        simulate.CellCycles: ({"cells": 5},),
        simulate.compose: (tree, simulate.Edits()),
        simulate.grow: (tree,),
        simulate.full_equivalent: (50, 3),
        simulate.sparse_equivalent: (0.5, 6),
        simulate.measure_noise: (simulation.recording,),
        switching.infer: (trees, expression, {"gene": "Esrrb", "unit": "generations"}),
        switching.simulate: (trees, {"unit": "generations"}),
        dilution.bulge_cells: ([5, 6],),
        dilution.cell_loss: (2, 3),
        dilution.chase: ({7: tubes.sample}, {"control": tubes.control}),
        dilution.fit: (tubes.sample, {"control": tubes.control}),
        dilution.fit_sheet: (sheet, "GFP"),
        dilution.from_counts: ([50, 50],),
        dilution.from_proportions: ([0.5, 0.5],),
        dilution.from_table: (pd.DataFrame({"divisions": [0, 1], "count": [50, 50]}),),
        dilution.read_columns: (events,),
        dilution.read_events: (events, "GFP"),
        dilution.simulate: ([0.5, 0.5], {"events": 10}),
    }


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    return build_valid_calls(tmp_path_factory.mktemp("calls"))


def test_call_table_covers_every_public_function(calls):
    modules = (ck, cytometry, plot, simulate, switching, dilution)
    public = [getattr(module, name) for module in modules for name in set(module.__all__) - RESULT_TYPES]
    assert [function for function in public if callable(function) and function not in calls] == []


@pytest.mark.parametrize("shard", range(4))
def test_public_functions_accept_unusual_value_or_raise_input_error(calls, shard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failures = {}
    for function, arguments in list(calls.items())[shard::4]:
        *positional, named = arguments if arguments and isinstance(arguments[-1], dict) else (*arguments, {})
        signature = inspect.signature(function)
        valid = dict(zip(signature.parameters, positional, strict=False)) | named
        function(**valid)
        for name in (
            name
            for name, parameter in signature.parameters.items()
            if parameter.kind != parameter.VAR_KEYWORD
        ):
            for value in UNUSUAL_VALUES:
                try:
                    with warnings.catch_warnings(action="ignore"):
                        if signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL:
                            function(*positional, value, **named)
                        else:
                            function(**{**valid, name: value})
                except ck.InputError:
                    pass
                except BaseException as error:
                    failures.setdefault(f"{function.__qualname__}({name})", []).append(
                        f"{value!r:.12}: {error!r:.70}"
                    )
    assert not failures, "\n".join(
        f"{argument} {len(errors)} {errors[0]} | {errors[-1]}" for argument, errors in failures.items()
    )
