"""The sampler's settings and statistics, and the checks of the model at the binding."""

from dataclasses import replace

import numpy as np
import pytest

import cellkin as ck
from cellkin import _core
from cellkin._util.resources import create_job
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.posterior import run_sampler
from cellkin.reconstruction.sampler_settings import SamplerSettings
from cellkin.recording import to_core_batch
from cellkin.site_models.model import to_core_model
from cellkin.site_models.site import Site
from tests.reference import posterior as reference
from tests.reference.posterior_cases import build_characters, generate_character_colony


@pytest.fixture(scope="module")
def case():
    return generate_character_colony(10, "fraction", np.random.default_rng(0), outcome_count=3)


def compute_statistics(recording, model, *, draws=1, generations=None, **options):
    settings = ReconstructionSettings("posterior", 0, model=model, sampler=SamplerSettings(**options))
    [statistics] = run_sampler(
        recording, generations, settings, create_job(1), draws=draws
    ).statistics.values()
    return statistics


def test_default_settings_of_small_colony_give_four_chains_of_56_trees(case):
    statistics = compute_statistics(case.recording, case.model)
    assert statistics.log_likelihoods.shape == (4, 56)
    assert statistics.has_converged == (statistics.disagreement < _core.posterior.DEFAULT_MAX_DISAGREEMENT)


@pytest.mark.parametrize(("max_disagreement", "expected_sweep_count"), [(1, 5 + 12), (0, 5 + 8 * 12)])
def test_run_doubles_up_to_three_times_until_disagreement_is_below_threshold(
    case, max_disagreement, expected_sweep_count
):
    options = {"chain_count": 3, "burn_in_sweeps": 5, "sampling_sweeps": 12, "thinning_interval": 4}
    statistics = compute_statistics(case.recording, case.model, max_disagreement=max_disagreement, **options)
    assert statistics.sweep_count == expected_sweep_count
    assert statistics.has_converged == bool(max_disagreement)
    assert statistics.log_likelihoods.shape == (3, 3)


def test_requested_draws_lengthen_short_run(case):
    statistics = compute_statistics(
        case.recording, case.model, draws=240, sampling_sweeps=4, thinning_interval=2, max_disagreement=1
    )
    assert statistics.log_likelihoods.shape == (4, 60)


def test_settings_apply_to_large_colony():
    recording = ck.Characters(np.random.default_rng(0).integers(0, 4, (650, 8)))
    model = reference.build_model("characters", "fraction", {})
    options = {"chain_count": 2, "burn_in_sweeps": 0, "sampling_sweeps": 2, "thinning_interval": 2}
    statistics = compute_statistics(recording, model, max_disagreement=1, **options)
    assert statistics.sweep_count == 2
    assert statistics.log_likelihoods.shape == (2, 1)


def test_acceptance_rates_are_nan_only_for_disabled_moves(case):
    rates = compute_statistics(case.recording, case.model).acceptance_rates
    assert {name for name, rate in rates.items() if np.isnan(rate)} == {"outlier", "division_count"}
    model = replace(
        case.model, parameters={**case.model.parameters, "outliers": 0.1, "divisions_spread": 0.2}
    )
    assert all(0 < rate < 1 for rate in compute_statistics(case.recording, model).acceptance_rates.values())


def test_log_likelihood_trace_matches_reference_likelihood():
    calls = np.array([[1, 0, 2], [1, 2, 0]])
    sites = reference.sample_sites(["s0", "s1", "s2"], 2, np.random.default_rng(0))
    model = reference.build_model("characters", "generations", sites, silencing=0, dropout=0)
    components = [
        reference.build_cassette_component(model, [site], calls[:, [column]])
        for column, site in enumerate(sites.values())
    ]
    likelihood = reference.TreeLikelihood(model, 5, components)
    expected = [
        np.log(likelihood.compute_message((height, 0, 1), 5)[likelihood.root_states]).sum()
        for height in range(1, 5)
    ]
    trace = compute_statistics(
        build_characters(calls), model, generations=np.array([4], np.uint32)
    ).log_likelihoods
    assert np.abs(trace.reshape(-1, 1) - expected).min(axis=1).max() < 0.005
    assert np.ptp(trace) > 0.1


def test_enumerated_colony_has_no_statistics():
    model = reference.build_model("characters", "generations", {})
    settings = ReconstructionSettings("posterior", 0, model=model)
    draws = run_sampler(ck.Characters([[1], [0]]), np.array([1], np.uint32), settings, create_job(1), draws=5)
    assert len(draws.samples) == 1
    assert draws.statistics == {}


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda model: model["parameters"].pop("fade"), 'no value for the parameter "fade"'),
        (lambda model: model["parameters"].update(fading=1), 'unknown model parameter "fading"'),
        (lambda model: model.update(site_model="other"), 'unknown site_model "other"'),
        (lambda model: model.update(site_model="counts"), "recording holds characters"),
        (lambda model: model["sites"].append(Site(1)), "model has 5 sites"),
        (
            lambda model: model.update(emissions=np.zeros((1, 2, 3, 4), np.float32)),
            "emission table has shape",
        ),
    ],
)
def test_binding_rejects_inconsistent_model(case, corrupt_model, message):
    model = to_core_model(case.model, case.recording, None)
    corrupt_model(model)
    with pytest.raises(ck.InputError, match=message):
        _core.posterior.compute_log_evidence(to_core_batch(case.recording, None), model, create_job(1))


def test_binding_rejects_unknown_fixed_parameter(case):
    model = to_core_model(case.model, case.recording, None)
    with pytest.raises(ck.InputError, match='unknown model parameter "rat"'):
        _core.posterior.estimate_model(
            to_core_batch(case.recording, None), model, ["rat"], False, 0, create_job(1)
        )


def test_rescale_counts_caps_total_and_rounds_colocalized_count():
    total, colocalized = _core.posterior.rescale_counts(
        *np.array([[0, 63, 126, 1000], [0, 10, 21, 1000]], np.uint32)
    )
    assert total.tolist() == [0, 63, 63, 63]
    assert colocalized.tolist() == [0, 10, 11, 63]
