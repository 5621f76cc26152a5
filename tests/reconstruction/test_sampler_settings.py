"""`SamplerSettings`, through `reconstruct` and the command line."""

import pytest

import cellkin as ck
from cellkin.reconstruction.sampler_settings import SamplerSettings

# Only one site is informative, so the posterior is diffuse and the chains never agree exactly.
TABLE = "cell,r1,r2\na,1,1\nb,1,2\nc,1,3\nd,0,4\ne,0,5\nf,0,6\n"


@pytest.fixture(scope="module")
def readout_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "clone.csv"
    path.write_text(TABLE)
    return path


@pytest.fixture(scope="module")
def default_result(readout_path):
    return ck.reconstruct(ck.read_recording(readout_path))


def rerun(result, **settings):
    return ck.reconstruct(result.recording, model=result.model, sampler=SamplerSettings(**settings))


@pytest.mark.parametrize("settings", [{}, {"max_disagreement": 0.05}])
def test_reconstruct_with_default_sampler_settings_is_unchanged(default_result, settings):
    result = rerun(default_result, **settings)
    assert result.trees.to_newick() == default_result.trees.to_newick()
    assert result.colonies.equals(default_result.colonies)


def test_reconstruct_extends_chains_until_max_disagreement_is_met(default_result):
    lengths = {"burn_in_sweeps": 7, "sampling_sweeps": 20}
    converged_row = rerun(default_result, max_disagreement=1, **lengths).colonies.iloc[0]
    unconverged_row = rerun(default_result, max_disagreement=0, **lengths).colonies.iloc[0]
    assert converged_row["converged"]
    assert converged_row["sweeps"] == 7 + 20
    assert not unconverged_row["converged"]
    assert unconverged_row["sweeps"] == 7 + 20 * 2**3


@pytest.mark.parametrize("settings", [{"chain_count": 2}, {"thinning_interval": 10}])
def test_reconstruct_with_fewer_retained_trees_changes_asdsf(default_result, settings):
    asdsf = rerun(default_result, **settings).colonies["chain_disagreement"].item()
    assert asdsf != default_result.colonies["chain_disagreement"].item()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chain_count": 1}, "chain_count must be an integer from 2 to 64; got 1"),
        ({"burn_in_sweeps": -1}, "burn_in_sweeps must be"),
        ({"sampling_sweeps": 0}, "sampling_sweeps must be"),
        ({"thinning_interval": 1.5}, "thinning_interval must be"),
        ({"max_disagreement": 2}, "max_disagreement must be"),
        ({"sampling_sweeps": 5, "thinning_interval": 6}, r"at most sampling_sweeps \(5\).*got 6"),
    ],
)
def test_sampler_settings_rejects_invalid_values(settings, message):
    with pytest.raises(ck.InputError, match=message):
        SamplerSettings(**settings)


def test_reconstruct_rejects_sampler_of_wrong_type_or_for_other_method(default_result):
    with pytest.raises(ck.InputError, match="sampler must be SamplerSettings; got dict"):
        ck.reconstruct(default_result.recording, sampler={"chain_count": 2})
    with pytest.raises(ck.InputError, match="sampler does not apply to method 'nj'"):
        ck.reconstruct(default_result.recording, method="nj", sampler=SamplerSettings())


def test_command_applies_stores_and_reports_sampler_options(
    run_cellkin, readout_path, default_result, tmp_path
):
    options = ["--chains", 3, "--burn-in", 7, "--sweeps", 20, "--thinning", 2, "--max-disagreement", 0]
    assert (
        "(chain_disagreement >= 0 in"
        in run_cellkin("reconstruct", readout_path, *options, "--out", "out").stdout
    )
    expected = rerun(
        default_result,
        chain_count=3,
        burn_in_sweeps=7,
        sampling_sweeps=20,
        thinning_interval=2,
        max_disagreement=0,
    )
    actual = ck.load(tmp_path / "out")
    assert actual.settings.sampler == expected.settings.sampler
    assert actual.trees.to_newick() == expected.trees.to_newick()
