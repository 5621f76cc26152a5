import numpy as np
import pytest

import cellkin as ck
from cellkin.simulate import Edits, NoiseLevels, Scratchpads, Synchronous, Variation, compose


@pytest.mark.parametrize("collapse", [0.1, 0.9])
@pytest.mark.parametrize("stochastic", [True, False])
@pytest.mark.parametrize("variation", [Variation(), Variation(0.15, 0.2), Variation(1, 0.7)])
def test_scratchpads_mean_collapse_probability_equals_parameter(collapse, stochastic, variation):
    recorder = Scratchpads(
        barcodes=40, collapse=collapse, grna=variation, cas9=variation, stochastic=stochastic
    )
    states = compose(Synchronous(1), recorder, colonies=20_000).recording.states
    # If the site pool is refilled during one cell's draws, that cell can receive a scratchpad twice.
    tolerance = 0.1 if collapse > 0.5 and not stochastic else 0.006
    assert states.mean() == pytest.approx(collapse, abs=tolerance)


def test_default_variation_gives_published_range_of_collapse_probabilities():
    levels = NoiseLevels()
    recorder = Scratchpads(barcodes=3000, grna=levels.grna, cas9=levels.cas9)
    probabilities = compose(Synchronous(1), recorder, colonies=1000).recording.states.mean(1)
    assert np.quantile(probabilities, [0.025, 0.975]) == pytest.approx([0.05, 0.2], rel=0.15)


def test_edits_on_fixed_tree_follow_rates_and_outcome_frequencies():
    tree = ck.Tree.from_newick("((a:1,b:1):0.5,c:12);")
    recorder = Edits(sites=2, rate=[0.05, 0.3], outcomes=[3, 1])
    recording = compose(tree, recorder, colonies=20_000).recording
    states = {cell: recording.states[np.array(recording.cells) == cell] for cell in "abc"}
    is_unedited = {cell: cell_states == 0 for cell, cell_states in states.items()}
    no_edit_probabilities = np.array([0.95, 0.7])
    assert is_unedited["a"].mean(0) == pytest.approx(no_edit_probabilities**1.5, abs=0.01)
    assert (is_unedited["a"] & is_unedited["b"]).mean(0) == pytest.approx(
        no_edit_probabilities**2.5, abs=0.01
    )
    assert is_unedited["c"].mean(0) == pytest.approx(no_edit_probabilities**12, abs=0.01)
    assert (states["c"][~is_unedited["c"]] == 1).mean() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sites": 3, "rate": [0.1, 0.2]}, r"one per site \(sites=3\); got 2 values"),
        ({"outcomes": [0, 0]}, "outcomes must have at least one positive frequency"),
    ],
)
def test_edits_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ck.InputError, match=message):
        Edits(**arguments)
