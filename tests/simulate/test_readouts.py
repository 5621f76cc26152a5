import pytest

import cellkin as ck
from cellkin.simulate import Dropout, Edits, Scratchpads, SmFish, Synchronous, compose


@pytest.mark.parametrize(
    ("recorder", "readout", "expected_joint_probability"),
    [
        pytest.param(Edits(sites=6, silencing=0.2), None, 0.36, id="silencing"),
        pytest.param(Edits(sites=6), Dropout(0.36), 0.36**2, id="dropout"),
    ],
)
def test_missing_cassettes_are_heritable_only_under_silencing(recorder, readout, expected_joint_probability):
    tree = ck.Tree.from_newick("((a:0,b:0):2);")
    states = compose(tree, recorder, readout, colonies=10_000).recording.states
    # The axes are colony, cell, cassette and site.
    is_missing = (states == -1).reshape(-1, 2, 2, 3)
    assert (is_missing.all(-1) == is_missing.any(-1)).all()
    assert is_missing.mean() == pytest.approx(0.36, abs=0.012)
    assert is_missing.all(1).mean() == pytest.approx(expected_joint_probability, abs=0.012)


def test_dropout_misread_changes_expected_fraction_of_calls():
    true_states = compose(Synchronous(), Edits(), colonies=200).recording.states
    called_states = compose(Synchronous(), Edits(), Dropout(0, 0.1), colonies=200).recording.states
    assert (true_states != called_states).mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("integrations", [1, 4])
@pytest.mark.parametrize("mean", [5.4, 200])
def test_smfish_moments_match_parameters_for_any_integration_count(integrations, mean):
    readout = SmFish(mean=mean, shape=2, between=0)
    counts = compose(Synchronous(), Scratchpads(integrations=integrations), readout, colonies=1500).recording
    rounding_variance = integrations / 6
    assert counts.total.mean() == pytest.approx(mean, rel=0.01)
    assert counts.total.var() == pytest.approx(mean**2 / 2 + rounding_variance, rel=0.03)
    intact_probability = 0.9**3
    expected_colocalization = 0.87 * intact_probability + 0.05 * (1 - intact_probability)
    assert counts.colocalized.sum() / counts.total.sum() == pytest.approx(expected_colocalization, abs=0.008)


def test_smfish_rejects_lists_of_unequal_length():
    with pytest.raises(ck.InputError, match="must have equal lengths.*got 2, 3 and 1"):
        SmFish(mean=[1, 2], shape=[1, 2, 3])
