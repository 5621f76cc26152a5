"""Diagnostics that qualify the rates, as the sentences of `Switching.notes`."""

from collections.abc import Iterator, Sequence

import numpy as np

from cellkin._util.formatting import format_colony_count
from cellkin.stats.count_mixture import MAX_OVERLAP
from cellkin.switching import models
from cellkin.switching.dataset import SwitchingDataset
from cellkin.switching.ensemble import TreeEnsemble
from cellkin.switching.goodness_of_fit import FitCheck
from cellkin.switching.intervals import RateEstimates
from cellkin.switching.kinship import DEFAULT_DEGREE, describe_degree
from cellkin.switching.likelihood import StateProbabilities
from cellkin.switching.pair_analysis import MIN_BOOTSTRAP_COLONY_COUNT, PairAnalysis, PairEstimate
from cellkin.switching.settings import SwitchingSettings

MIN_EFFICIENCY = 0.05
_SIGNIFICANCE_LEVEL = 0.01
_HERITABILITY_SIGNIFICANCE_LEVEL = 0.05
_MAX_INEFFICIENT_COLONY_FRACTION = 0.1
# A numeric column with at most this many distinct values may hold state labels.
_MAX_LIKELY_LABEL_COUNT = 8
_NO_SOLUTION_TEMPLATES = {
    "pairs": "The pair frequencies of {} have no valid matrix root: switching is too fast to resolve.",
    "decay": "The decay of the pair frequencies to {} has no valid solution.",
}


def describe_missing_states(dataset: SwitchingDataset, settings: SwitchingSettings) -> str | None:
    """Explain why the data do not support the requested number of states, or return None if they do."""
    fitted_count = dataset.state_count
    requested_count = dataset.requested_state_count
    is_unimodal = dataset.mixture is not None and settings.state_count is None and dataset.mixture.is_unimodal
    if fitted_count >= requested_count and not is_unimodal:
        return None
    if dataset.labels:
        return f"Every cell's {dataset.gene} is {dataset.labels[0]!r}. With one state there are no rates."
    requested = "two" if requested_count == 2 else requested_count
    note = f"The counts of {dataset.gene} show no evidence of {requested} states, so there are no rates."
    if fitted_count == requested_count:
        return f"{note} The best mixture of two is unimodal; to fit it anyway, pass states=2 (--states 2)."
    if fitted_count > 1:
        return f"{note} They support {fitted_count} states."
    if 1 < len(dataset.value_counts.values) <= _MAX_LIKELY_LABEL_COUNT:
        return f"{note} If the numbers are state labels, pass labels=True (--labels)."
    return note


def diagnose_mixture(dataset: SwitchingDataset) -> Iterator[str]:
    """Report states whose counts are poorly separated."""
    if dataset.mixture is not None and (overlap := dataset.mixture.overlap) > MAX_OVERLAP:
        yield (
            f"The count distributions of the states overlap widely ({overlap:.0%} of one state is assigned "
            "to another). A single overdispersed state can give the same fit, so check the histogram."
        )


def diagnose_fit_check(dataset: SwitchingDataset, check: FitCheck | None) -> Iterator[str]:
    """Report the statistics that simulations of the fitted model do not reproduce."""
    if check is None or check.is_reproduced.all():
        return
    index = int(check.is_reproduced.argmin())
    simulated = f"{check.lower[index]:.1%} to {check.upper[index]:.1%}"
    values = f"{check.observed[index]:.1%} observed, {simulated} simulated"
    if check.reproduces_frequencies:
        yield (
            f"The fitted model does not reproduce how often cells of one colony share their state "
            f"({values}). The rates may differ between colonies, or switching may not be a Markov process."
        )
    else:
        yield (
            f"The fitted model does not reproduce the frequency of state {dataset.state_names[index]!r} "
            f"({values}), so there are no rates. Check the options for founders and forbidden transitions, "
            "whether the states divide at different rates, and whether the trees have large polytomies."
        )


def diagnose_heritability(p_value: float) -> Iterator[str]:
    """Report states that are not heritable."""
    if p_value > _HERITABILITY_SIGNIFICANCE_LEVEL:
        yield (
            "Relatives are no more similar than unrelated cells (likelihood ratio test, p > "
            f"{_HERITABILITY_SIGNIFICANCE_LEVEL}), so switching is too fast to resolve, or the trees are "
            "wrong. Only the lower bounds are informative."
        )


def diagnose_models(
    dataset: SwitchingDataset, comparison: models.ModelComparison, settings: SwitchingSettings
) -> Iterator[str]:
    """Report the choice of founders, and each assumption of the reported model that the data reject."""
    rejections = {
        name: f"(p = {test.p_value:.1g})"
        for name, test in comparison.tests.items()
        if test.p_value < _SIGNIFICANCE_LEVEL
    }
    distribution = comparison.tests[models.FREE_MODEL].fit.founder_distribution
    estimate = f"{distribution.max():.0%} {dataset.state_names[distribution.argmax()]!r}"
    if settings.founder_state is not None:
        if rejection := rejections.get(models.KNOWN_MODEL):
            yield f"The data contradict founder_state {rejection}; they give founders that are {estimate}."
    elif settings.founders == "steady" or settings.method == "pairs":
        if rejection := rejections.get(models.STEADY_MODEL):
            yield f"The founders are not in steady state {rejection}, but the rates assume that they are."
    elif comparison.reported_name == models.UNIFORM_MODEL and len(dataset.lineage.trees) == 1:
        yield (
            f"The founder was inferred to be {dataset.state_names[distribution.argmax()]!r}, but one colony "
            "says little about that, or about the direction of early transitions. If the founder's state is "
            "known, pass founder_state."
        )
    elif comparison.reported_name == models.UNIFORM_MODEL:
        state = dataset.state_names[distribution.argmax()]
        yield (
            f"Founders that are all {state!r}, as after a cell sort, fit better than a steady population, so "
            "the rates assume them. To override that, pass founders='steady' or 'free'."
        )
    elif comparison.reported_name == models.FREE_MODEL and settings.founders == "auto":
        yield (
            f"The founders do not fit a steady population (p = {comparison.stationarity_p_value:.1g}), so "
            f"their distribution was estimated: {estimate}. If their state is known, pass founder_state."
        )
    if rejection := rejections.get(models.UNCONSTRAINED_MODEL):
        yield f"A model with the forbidden transitions fits better {rejection}."
    if not settings.state_growth and (rejection := rejections.get(models.GROWTH_MODEL)):
        yield f"The states appear to divide at different rates {rejection}; to model that, pass state_growth."


def diagnose_founder_ambiguity(rates: RateEstimates) -> Iterator[str]:
    """Report intervals that span two models of the founders."""
    if rates.includes_alternative:
        yield (
            "The data fit both a steady population and founders of one state, so the intervals span both. "
            "If you know which applies, pass founders='steady' or founder_state."
        )


def diagnose_tree_sample(
    ensemble: TreeEnsemble, rates: RateEstimates, probabilities: StateProbabilities
) -> Iterator[str]:
    """Report samples of trees that are inadequate."""
    inefficient_count = int((probabilities.efficiencies < MIN_EFFICIENCY).sum())
    if rates.kind == "posterior":
        yield "The rates are posterior medians with credible intervals, sampled together with the trees."
    elif ensemble.has_few_trees:
        yield "The largest colonies have few sampled trees, so the intervals may be too narrow."
    elif inefficient_count > _MAX_INEFFICIENT_COLONY_FRACTION * ensemble.lineage.is_sampled.sum():
        yield (
            f"In {format_colony_count(inefficient_count)}, few of the sampled trees carry the likelihood "
            f"(efficiency below {MIN_EFFICIENCY}), so the intervals may be too narrow."
        )


def diagnose_pair_estimates(
    dataset: SwitchingDataset,
    pairs: PairAnalysis,
    estimates: Sequence[PairEstimate],
    reported: PairEstimate | None,
) -> Iterator[str]:
    """Report failed and inconsistent estimates. `reported` is the one in `Switching.rates`, if any."""
    if pairs.unresolved_fraction:
        yield (
            f"A polytomy hides some relationships of {pairs.unresolved_fraction:.0%} of the cells. The "
            "kinship table and the estimates from pairs omit every pair with a polytomy between its cells."
        )
    for method, template in _NO_SOLUTION_TEMPLATES.items():
        unsolved_relatives = [
            describe_degree(estimate.degree)
            for estimate in estimates
            if estimate.method == method
            and estimate.status == "no solution"
            and (estimate.degree <= DEFAULT_DEGREE or estimate is reported)
        ]
        if unsolved_relatives:
            *leading, last = unsolved_relatives
            yield template.format(f"{', '.join(leading)} and {last}" if leading else last)
    if reported is not None and reported.status == "boundary":
        yield "The solution had a negative probability, which is reported as a boundary estimate of 0."
    if reported is not None and reported.status != "no solution" and np.isnan(reported.unsolved_fraction):
        yield (
            f"There are no intervals, because the bootstrap needs at least {MIN_BOOTSTRAP_COLONY_COUNT} "
            f"colonies with {describe_degree(reported.degree)}."
        )
    if dataset.lineage.is_sampled.any():
        if reported is not None:
            yield (
                f"Method {reported.method!r} uses relationships that are averaged over the posterior, and "
                "its intervals omit the uncertainty of those."
            )
    elif pairs.consistency_p_value < _SIGNIFICANCE_LEVEL:
        yield (
            f"Sisters and cousins give different rates (p = {pairs.consistency_p_value:.1g}). The trees may "
            "be wrong, or switching may not be a Markov process."
        )
