import pytest

import cellkin as ck
from cellkin.simulate import colonies
from cellkin.simulate.memoir import parse_noise_sources


def test_colonies_with_collapse_noise_only_has_error_free_counts():
    counts = colonies(300, noise="collapse").recording
    assert set(counts.total.ravel()) == {5, 6}
    assert ((counts.colocalized == 0) | (counts.colocalized == counts.total)).all()


@pytest.mark.parametrize("source", ["integrations", "smfish"])
def test_colonies_with_readout_noise_has_partial_colocalization(source):
    counts = colonies(300, noise=["collapse", source]).recording
    assert ((counts.colocalized > 0) & (counts.colocalized < counts.total)).any()


def test_colonies_with_rate_noise_has_more_variable_depth():
    depth_sds = {
        noise: colonies(300, barcodes=200, noise=noise).colonies["depth"].std()
        for noise in ("none", "collapse", "collapse+grna", "collapse+cas9")
    }
    assert depth_sds["collapse"] > 1.5 * depth_sds["none"]
    assert depth_sds["collapse+grna"] > 2 * depth_sds["collapse"]
    assert depth_sds["collapse+cas9"] > 2 * depth_sds["collapse"]


def test_colonies_without_noise_marks_every_clade():
    assert (colonies(50, noise="none").colonies["marked_clades"] == 1).all()


def test_parse_noise_sources_ignores_case_and_whitespace():
    assert parse_noise_sources(" All - gRNA-cas9") == {"collapse", "expression", "integrations", "smfish"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 1, "collapse": 1.5}, "collapse must be"),
        ({"n": 1, "missing": 8}, r"missing must be less than the number of cells per colony \(8\); got 8"),
        ({"n": 0}, "^n must be"),
        ({"n": 10**7}, "above the limit of 20,000,000"),
        ({"n": 1, "generations": 40}, "generations must be"),
        ({"n": 1000, "generations": 10, "barcodes": 5000}, "entries"),
        ({"n": 1, "noise": "all-unknown"}, "each term of noise must be"),
    ],
)
def test_colonies_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ck.InputError, match=message):
        colonies(**arguments)
