"""Application of the requested methods to one gene in one set of colonies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from cellkin._util.progress import ProgressCallback
from cellkin.errors import InputError
from cellkin.stats.ratios import Intervals
from cellkin.switching import notes
from cellkin.switching.dataset import SwitchingDataset
from cellkin.switching.ensemble import TreeEnsemble, build_ensemble
from cellkin.switching.goodness_of_fit import FitCheck, check_fit
from cellkin.switching.intervals import (
    RateEstimates,
    estimate_division_rates,
    estimate_rates,
    include_alternative_fit,
    summarize_rate_draws,
)
from cellkin.switching.kinship import DEFAULT_DEGREE, describe_degree
from cellkin.switching.likelihood import StateProbabilities, SwitchingModel, scale_emissions
from cellkin.switching.models import ModelComparison, check_growth_is_estimable, compare_models, resolve_model
from cellkin.switching.pair_analysis import PairAnalysis, PairEstimate
from cellkin.switching.settings import SwitchingSettings
from cellkin.tree.traits import DiscreteTrait

# By default, the resample count times the cell count is about this budget, within this range of counts.
_RESAMPLED_CELL_BUDGET = 1e7
_DEFAULT_RESAMPLE_COUNT_RANGE = (200, 1000)
# The fraction of the progress that is attributed to sampling trees, if any are sampled.
_SAMPLING_PROGRESS_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True, eq=False)
class LikelihoodAnalysis:
    """The output of the likelihood method. `heritability_p_value` tests that states ignore the trees."""

    comparison: ModelComparison
    rates: RateEstimates
    division_rates: Intervals | None
    probabilities: StateProbabilities
    heritability_p_value: float
    check: FitCheck | None

    @property
    def is_rejected(self) -> bool:
        """Whether the fit cannot reproduce the observed state frequencies, and so gives no rates."""
        return self.check is not None and not self.check.reproduces_frequencies


@dataclass(frozen=True, kw_only=True, eq=False)
class DatasetAnalysis:
    """The output of each method that was run on `dataset`. `reported_pairs` gives the rates, if set."""

    dataset: SwitchingDataset
    notes: tuple[str, ...]
    likelihood: LikelihoodAnalysis | None = None
    pairs: PairAnalysis | None = None
    pair_estimates: Sequence[PairEstimate] = ()
    reported_pairs: PairEstimate | None = None


def analyze_dataset(
    dataset: SwitchingDataset,
    settings: SwitchingSettings,
    ensemble: TreeEnsemble | None,
    progress: ProgressCallback | None,
) -> DatasetAnalysis:
    """Estimate the rates by the methods that `settings` selects, on `ensemble` or else on new draws."""
    if (note := notes.describe_missing_states(dataset, settings)) is not None:
        return DatasetAnalysis(dataset=dataset, notes=(note,))
    model = resolve_model(dataset, settings)
    is_sampled = dataset.lineage.is_sampled.any()
    sampling_fraction = _SAMPLING_PROGRESS_FRACTION if is_sampled and ensemble is None else 0.0
    if ensemble is None:
        trait = DiscreteTrait(
            emissions=scale_emissions(dataset.compute_emission_pmf()),
            observations=dataset.value_indices,
            is_allowed=model.is_allowed,
            founder_state=model.founders if isinstance(model.founders, int) else None,
        )
        sampling_progress = scale_progress(progress, 0.0, sampling_fraction)
        ensemble = build_ensemble(
            dataset.lineage, trait, threads=settings.threads, seed=settings.seed, progress=sampling_progress
        )
    analysis = DatasetAnalysis(dataset=dataset, notes=tuple(notes.diagnose_mixture(dataset)))
    # The pairs of uncertain trees are averaged over the posterior that the fitted model gives.
    if settings.method == "likelihood" or settings.all_methods or is_sampled:
        fit_progress = scale_progress(progress, sampling_fraction, 1.0)
        likelihood = _run_likelihood_method(dataset, ensemble, model, settings, fit_progress)
        fit_notes = [
            *notes.diagnose_fit_check(dataset, likelihood.check),
            *notes.diagnose_heritability(likelihood.heritability_p_value),
            *notes.diagnose_models(dataset, likelihood.comparison, settings),
            *notes.diagnose_founder_ambiguity(likelihood.rates),
            *notes.diagnose_tree_sample(ensemble, likelihood.rates, likelihood.probabilities),
        ]
        analysis = replace(analysis, likelihood=likelihood, notes=(*analysis.notes, *fit_notes))
    if settings.method != "likelihood" or settings.all_methods:
        analysis = _add_pair_analysis(analysis, ensemble, settings)
    return analysis


def scale_progress(progress: ProgressCallback | None, start: float, end: float) -> ProgressCallback | None:
    """Map the completed fraction of one stage to the range from `start` to `end`."""
    return None if progress is None else lambda fraction: progress(start + (end - start) * fraction)


def _run_likelihood_method(
    dataset: SwitchingDataset,
    ensemble: TreeEnsemble,
    model: SwitchingModel,
    settings: SwitchingSettings,
    progress: ProgressCallback | None,
) -> LikelihoodAnalysis:
    if model.has_growth:
        check_growth_is_estimable(ensemble)
    comparison = compare_models(dataset, ensemble, model, settings)
    fit = comparison.tests[comparison.reported_name].fit
    probabilities = fit.likelihood.compute_state_probabilities(fit.maximum.point)
    # If few trees carry the weight, the likelihood omits the variation among trees, which the draws include.
    is_sum_inadequate = ensemble.has_few_trees or probabilities.efficiencies.min() < notes.MIN_EFFICIENCY
    if ensemble.rate_draws is not None and is_sum_inadequate and not model.has_growth:
        rates = summarize_rate_draws(fit, ensemble.rate_draws, settings.level)
    else:
        rates = estimate_rates(fit, settings.level, progress)
        if (name := comparison.alternative_name) is not None:
            rates = include_alternative_fit(rates, comparison.tests[name].fit, settings.level) or rates
    if rates.fit is not fit:
        fit = rates.fit
        probabilities = fit.likelihood.compute_state_probabilities(fit.maximum.point)
    is_brief = not settings.uses_profiles
    return LikelihoodAnalysis(
        comparison=comparison,
        rates=rates,
        division_rates=estimate_division_rates(fit, settings.level),
        probabilities=probabilities,
        heritability_p_value=_test_heritability(dataset, rates),
        # With unequal growth the trees depend on the states, so states cannot be simulated on fixed trees.
        check=None
        if model.has_growth
        else check_fit(fit, level=settings.level, seed=settings.seed, is_brief=is_brief),
    )


def _test_heritability(dataset: SwitchingDataset, rates: RateEstimates) -> float:
    """Compare the fit with a model in which the states of all cells are independent."""
    likelihood = rates.fit.likelihood
    proportions = dataset.value_counts.proportions if dataset.mixture is None else dataset.mixture.weights
    is_seen = likelihood.frequencies > 0
    independent = likelihood.frequencies[is_seen] @ np.log(
        (proportions @ dataset.compute_emission_pmf())[is_seen]
    )
    degrees_of_freedom = max(likelihood.model.parameter_count - (dataset.state_count - 1), 1)
    return float(chdtrc(degrees_of_freedom, max(2 * (rates.fit.maximum.value - independent), 0)))


def _add_pair_analysis(
    analysis: DatasetAnalysis, ensemble: TreeEnsemble, settings: SwitchingSettings
) -> DatasetAnalysis:
    dataset = analysis.dataset
    trees = ensemble.uninformed_trees
    if analysis.likelihood is not None and dataset.lineage.is_sampled.any():
        fit = analysis.likelihood.rates.fit
        trees = ensemble.draw_trees(fit.likelihood.build_arrays(fit.maximum.point))
    default_count = np.clip(
        _RESAMPLED_CELL_BUDGET / (trees.cell_indices >= 0).sum(), *_DEFAULT_RESAMPLE_COUNT_RANGE
    )
    pairs = PairAnalysis(
        dataset,
        trees,
        ensemble.uninformed_trees,
        level=settings.level,
        resample_count=settings.resample_count or int(default_count),
        seed=settings.seed,
    )
    estimates = pairs.estimate_rates()
    reported = None
    if settings.method != "likelihood":
        reported = _select_pair_estimate(estimates, settings.method, settings.degree)
    pair_notes = notes.diagnose_pair_estimates(dataset, pairs, estimates, reported)
    return replace(
        analysis,
        pairs=pairs,
        pair_estimates=estimates,
        reported_pairs=reported,
        notes=(*analysis.notes, *pair_notes),
    )


def _select_pair_estimate(estimates: Sequence[PairEstimate], method: str, degree: int | None) -> PairEstimate:
    """Select the estimate of `degree`: by default the highest up to `DEFAULT_DEGREE`, or else the lowest."""
    estimates_by_degree = {estimate.degree: estimate for estimate in estimates if estimate.method == method}
    if not estimates_by_degree:
        requirement = (
            "two adjacent degrees of relatives, such as sisters and first cousins"
            if method == "decay"
            else "relatives at equal depth, with no polytomy between them"
        )
        raise InputError(
            f"method={method!r} requires {requirement}, which the trees lack; use method='likelihood'"
        )
    if degree is None:
        close_degrees = [available for available in estimates_by_degree if available <= DEFAULT_DEGREE]
        degree = max(close_degrees, default=min(estimates_by_degree))
    if degree not in estimates_by_degree:
        choices = ", ".join(
            f"{available} ({describe_degree(available)})" for available in estimates_by_degree
        )
        raise InputError(
            f"degree must be one of {choices} for method={method!r} on these trees; got {degree}"
        )
    return estimates_by_degree[degree]
