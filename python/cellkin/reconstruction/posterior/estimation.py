"""Estimation of the batch model from a sample of colonies. True trees are never used."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellkin import _core
from cellkin.reconstruction.method import ReconstructionSettings, is_enumerated
from cellkin.recording import GenerationCounts, Recording, to_core_batch
from cellkin.site_models.model import Model, get_site_model_spec, get_time_unit, to_core_model
from cellkin.site_models.parameters import PARAMETERS, validate_fixed_parameters
from cellkin.site_models.priors import Priors
from cellkin.site_models.registry import select_site_model
from cellkin.site_models.site import Site
from cellkin.site_models.spec import SiteModelSpec

MAX_ESTIMATION_COLONIES = 1000

# Enumeration cannot integrate over these effects, and on trees that small they rarely change the best one.
_DISABLED_UNDER_ENUMERATION = (
    "colony_spread",
    "cell_spread",
    "misread_spread",
    "dropout_spread",
    "outliers",
    "doublets",
)
# A smaller colony has too few divisions to show that its lineages grow at different rates.
_MIN_GROWTH_CLASS_CELLS = 100
# A single colony has no information about these.
_BETWEEN_COLONY_PARAMETERS = frozenset(
    {"colony_spread", "misread_spread", "outlier_spread", "doublet_spread", "divisions_spread"}
)
# The grid on which the clock of enumerated colonies is estimated, and the number of colonies that it uses.
_STEM_GRID = (0, 0.125, 0.25, 0.5, 1, 2)
_FADE_GRID = (-2, -1, -0.5, 0, 0.5, 1, 2)
_MAX_CLOCK_COLONIES = 200


def estimate_model(
    sample: Recording,
    generations: GenerationCounts,
    settings: ReconstructionSettings,
    job: _core.Job,
    *,
    priors: Priors | None = None,
    fixed: Mapping[str, float] | None = None,
    site_model: str | None = None,
) -> Model:
    """Estimate the model of a batch from a `sample` of at most `MAX_ESTIMATION_COLONIES` of its colonies.

    Steps that need fewer colonies use the leading ones. If `site_model` is None, it is detected.
    """
    spec = select_site_model(sample, site_model, job)
    model = _build_initial_model(spec, sample, generations, priors, fixed)
    if generations is not None and is_enumerated(generations) and spec.estimates_readout_without_trees:
        return _estimate_clock_on_grid(model, sample, generations, job)
    return _estimate_by_mcmc(model, sample, generations, settings.seed, job)


def _build_initial_model(
    spec: SiteModelSpec[Any],
    sample: Recording,
    generations: GenerationCounts,
    priors: Priors | None,
    fixed: Mapping[str, float] | None,
) -> Model:
    """Combine the defaults, the fixed values, and the estimates that need no trees."""
    unit = get_time_unit(generations)
    names = spec.list_parameter_names(unit)
    fixed_values = validate_fixed_parameters(fixed, names)
    if is_enumerated(generations):
        fixed_values = {name: 0.0 for name in _DISABLED_UNDER_ENUMERATION if name in names} | fixed_values
    parameters = {name: PARAMETERS[name].default for name in names} | fixed_values
    if generations is None and sample.sizes.max(initial=0) < _MIN_GROWTH_CLASS_CELLS:
        parameters["growth_change"] = fixed_values.get("growth_change", 0.0)
    if generations is None and len(sample) and "divisions" not in fixed_values:
        parameters["divisions"] = float(np.log2(sample.sizes / parameters["sampled"] + 1).mean())
    fixed_names = tuple(name for name in names if name in fixed_values)

    estimate = spec.estimate_initial_values(sample, parameters, fixed_names, priors)
    sites = dict(zip(sample.sites, estimate.sites, strict=True))
    model = Model(spec.readout, unit, parameters, sites, fixed_names + estimate.fixed, spec.name)
    model = _replace_free_parameters(model, estimate.parameters)
    rates = -np.log1p(-estimate.edited_fractions) / _compute_editing_duration(model, generations)
    return _replace_site_rates(model, rates.tolist())


def _compute_editing_duration(model: Model, generations: GenerationCounts) -> float:
    """Compute the mean time for which a lineage is edited, in the model's unit."""
    if generations is None or not len(generations):
        return 1.0
    return max(float(generations.mean()) + model.parameters["stem"], 1.0)


def _replace_free_parameters(model: Model, values: Mapping[str, float]) -> Model:
    """Set the parameters that `model` has and does not fix to `values`, clipped to their bounds."""
    free_values = {
        name: PARAMETERS[name].clip(value)
        for name, value in values.items()
        if name in model.parameters and name not in model.fixed
    }
    return replace(model, parameters={**model.parameters, **free_values})


def _replace_site_rates(model: Model, rates: list[float]) -> Model:
    """Set the rates of the sites, in order, and ``rate`` to their mean. A fixed ``rate`` overrides them."""
    if "rate" in model.fixed:
        rates = [model.parameters["rate"]] * len(rates)
    sites = {
        name: replace(site, rate=PARAMETERS["rate"].clip(rate))
        for (name, site), rate in zip(model.sites.items(), rates, strict=True)
    }
    mean_rate = float(np.mean(rates)) if rates else model.parameters["rate"]
    return _replace_free_parameters(replace(model, sites=sites), {"rate": mean_rate})


def _estimate_clock_on_grid(
    model: Model, sample: Recording, generations: NDArray[np.uint32], job: _core.Job
) -> Model:
    """Set ``stem`` and ``fade`` to their posterior means on a grid, at a constant total amount of editing."""
    colony_indices = np.arange(min(len(sample), _MAX_CLOCK_COLONIES))
    batch = to_core_batch(sample.take(colony_indices), generations[colony_indices])

    def replace_clock(stem: float, fade: float) -> Model:
        candidate = _replace_free_parameters(model, {"stem": stem, "fade": fade})
        scale = _compute_editing_duration(model, generations) / _compute_editing_duration(
            candidate, generations
        )
        return _replace_site_rates(candidate, [site.rate * scale for site in model.sites.values()])

    grid = np.array(list(product(_STEM_GRID, _FADE_GRID)))
    candidates = (
        to_core_model(replace_clock(stem, fade), sample, generations) for stem, fade in grid.tolist()
    )
    log_posteriors = np.array(
        [_core.posterior.compute_log_evidence(batch, candidate, job) for candidate in candidates]
    )
    # On the grid, fade has a standard normal prior.
    log_posteriors -= grid[:, 1] ** 2 / 2
    stem, fade = np.average(grid, axis=0, weights=np.exp(log_posteriors - log_posteriors.max())).tolist()
    return replace_clock(stem, fade)


def _estimate_by_mcmc(
    model: Model, sample: Recording, generations: GenerationCounts, seed: int, job: _core.Job
) -> Model:
    """Set the free parameters to their posterior means, by sampling them together with the trees."""
    spec = get_site_model_spec(model)
    free_names = (
        set(model.parameters) - set(model.fixed) - spec.find_uninformed_parameters(sample, model.parameters)
    )
    if not model.parameters.get("growth_change"):
        free_names -= {"growth_change", "growth_ratio"}
    if len(sample) == 1:
        free_names -= _BETWEEN_COLONY_PARAMETERS
    estimate = _core.posterior.estimate_model(
        to_core_batch(sample, generations),
        to_core_model(model, sample, generations),
        [name for name in PARAMETERS if name not in free_names],
        spec.has_shared_alphabet(sample),
        seed,
        job,
    )
    estimated_sites = [
        Site(site["rate"], site["integrations"], tuple(site["outcomes"]), tuple(site["misread_calls"]))
        for site in estimate["sites"]
    ]
    sites = dict(
        zip(sample.sites, spec.complete_sites(sample, model.parameters, estimated_sites), strict=True)
    )
    model = _replace_free_parameters(replace(model, sites=sites), estimate["parameters"])
    return _replace_site_rates(model, [site.rate for site in sites.values()])
