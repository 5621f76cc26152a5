"""The choice among switching models, and their comparison by likelihood ratio tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from cellkin._util.formatting import format_list
from cellkin.errors import InputError
from cellkin.switching.dataset import SwitchingDataset
from cellkin.switching.ensemble import TreeEnsemble
from cellkin.switching.fitting import ModelFit, can_profile, fit_model
from cellkin.switching.likelihood import SwitchingLikelihood, SwitchingModel
from cellkin.switching.settings import SwitchingSettings

# Steady founders make the rates more precise, so only strong evidence replaces them with estimated ones.
_FOUNDER_SIGNIFICANCE_LEVEL = 0.01
# Founders of one state are tried if the estimated proportion of that state is at least this value.
_MIN_UNIFORM_PROPORTION = 0.75
STEADY_MODEL = "steady founders"
FREE_MODEL = "estimated founders"
UNIFORM_MODEL = "founders of one state"
KNOWN_MODEL = "known founders"
GROWTH_MODEL = "state-dependent growth"
UNCONSTRAINED_MODEL = "all transitions"


class ModelTest(NamedTuple):
    """A fitted model, and its likelihood ratio test against the model `reference`, if any."""

    fit: ModelFit
    reference: str = ""
    p_value: float = np.nan


@dataclass(frozen=True)
class ModelComparison:
    """The fitted models by name, and the name of the one whose rates are reported."""

    tests: dict[str, ModelTest]
    reported_name: str

    @property
    def stationarity_p_value(self) -> float:
        """The p-value of the hypothesis that the founders have the stationary distribution of the rates."""
        return self.tests[STEADY_MODEL].p_value

    @property
    def alternative_name(self) -> str | None:
        """Of steady founders and founders of one state, the model that the data selected against, if any."""
        if UNIFORM_MODEL not in self.tests:
            return None
        return {STEADY_MODEL: UNIFORM_MODEL, UNIFORM_MODEL: STEADY_MODEL}.get(self.reported_name)

    @property
    def unsteady_fit(self) -> ModelFit:
        """The reported fit or, if that assumes steady founders, the one that estimates them."""
        return self.tests[FREE_MODEL if self.reported_name == STEADY_MODEL else self.reported_name].fit


def resolve_model(dataset: SwitchingDataset, settings: SwitchingSettings) -> SwitchingModel:
    """Convert the options to a model. Its founders are ``"free"`` unless their state is known."""
    names = dataset.state_names
    is_allowed = _resolve_transitions(names, settings.forbidden_transitions)
    if settings.founder_state is not None:
        founder_index = _find_state(names, settings.founder_state, "founder_state")
        _check_reachable(dataset, is_allowed, founder_index)
        return SwitchingModel(is_allowed=is_allowed, founders=founder_index, has_growth=settings.state_growth)
    return SwitchingModel(is_allowed=is_allowed, founders="free", has_growth=settings.state_growth)


def compare_models(
    dataset: SwitchingDataset, ensemble: TreeEnsemble, requested: SwitchingModel, settings: SwitchingSettings
) -> ModelComparison:
    """Fit the requested model and the alternatives to it, and select the founders if no option does."""
    steady_likelihood = SwitchingLikelihood(
        dataset, ensemble, replace(requested, founders="steady", has_growth=False)
    )
    is_profiled = settings.uses_profiles and can_profile(steady_likelihood)

    def fit_variant(base: ModelFit, *, is_reported: bool = True, **changes: Any) -> ModelFit:
        likelihood = SwitchingLikelihood(dataset, ensemble, replace(base.likelihood.model, **changes))
        fit = fit_model(likelihood, is_profiled=is_profiled and is_reported, start=base)
        if is_reported and is_profiled:
            # A rejected base model can be far from the maximum, and on another ridge.
            return max(fit, fit_model(likelihood, is_profiled=True), key=lambda fit: fit.maximum.value)
        return fit

    steady = fit_model(steady_likelihood, is_profiled=is_profiled)
    free = fit_variant(steady, is_reported=False, founders="free")
    tests = {STEADY_MODEL: _test_nested(steady, free, FREE_MODEL), FREE_MODEL: ModelTest(free)}
    if isinstance(requested.founders, int):
        name = KNOWN_MODEL
        tests[name] = _test_nested(fit_variant(free, founders=requested.founders), free, FREE_MODEL)
    elif settings.founders != "auto" or requested.has_growth:
        name = STEADY_MODEL if settings.founders == "steady" else FREE_MODEL
    else:
        if free.founder_distribution.max() >= _MIN_UNIFORM_PROPORTION:
            uniform = fit_variant(free, is_reported=False, founders=int(free.founder_distribution.argmax()))
            tests[UNIFORM_MODEL] = _test_nested(uniform, free, FREE_MODEL)
        name = _select_founders(tests)
        if name == UNIFORM_MODEL and is_profiled:
            tests[name] = _test_nested(fit_variant(tests[name].fit), free, FREE_MODEL)
    if name == FREE_MODEL and is_profiled:
        tests[name] = ModelTest(fit_variant(free))

    # A model with an absorbing state, or with unequal growth, has no steady founders.
    base_name = FREE_MODEL if name == STEADY_MODEL else name
    base = tests[base_name].fit
    if requested.has_growth or (settings.all_methods and _can_fit_growth(ensemble)):
        growth = fit_variant(base, is_reported=requested.has_growth, has_growth=True)
        tests[GROWTH_MODEL] = _test_nested(growth, base, base_name)
    for variant_name, is_allowed in _list_transition_variants(dataset, base.likelihood.model, settings):
        variant = fit_variant(base, is_reported=False, is_allowed=is_allowed)
        tests[variant_name] = _test_nested(variant, base, base_name)
    return ModelComparison(tests, GROWTH_MODEL if requested.has_growth else name)


def check_growth_is_estimable(ensemble: TreeEnsemble) -> None:
    """Require trees on which the division rates of the states can be estimated."""
    if not _can_fit_growth(ensemble):
        raise InputError(
            "state_growth requires binary trees whose branch lengths are times; use a timed reconstruction, "
            "or omit state_growth"
        )


def _select_founders(tests: dict[str, ModelTest]) -> str:
    """Select the founders of a steady population or of a cell sort, or else estimated ones.

    The first two have the same number of parameters, so their likelihoods are compared directly. The test of
    steady against estimated founders would often miss a sort, because it costs a degree of freedom.
    """
    is_steady = tests[STEADY_MODEL].p_value >= _FOUNDER_SIGNIFICANCE_LEVEL
    uniform = tests.get(UNIFORM_MODEL)
    if uniform is None or uniform.fit.maximum.value <= tests[STEADY_MODEL].fit.maximum.value:
        return STEADY_MODEL if is_steady else FREE_MODEL
    return min((UNIFORM_MODEL, FREE_MODEL), key=lambda name: tests[name].fit.aic)


def _can_fit_growth(ensemble: TreeEnsemble) -> bool:
    if any(group.is_generation_based for group in ensemble.lineage.groups):
        return False
    parents = ensemble.readout_trees.parents
    has_divisions = ensemble.forest.ends_in_division().any()
    return bool(has_divisions and np.bincount(parents[parents >= 0]).max() <= 2)


def _list_transition_variants(
    dataset: SwitchingDataset, base: SwitchingModel, settings: SwitchingSettings
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Yield the unconstrained model if transitions are forbidden, or else the two one-way models."""
    if settings.forbidden_transitions:
        yield UNCONSTRAINED_MODEL, ~np.eye(dataset.state_count, dtype=bool)
    elif settings.all_methods and dataset.state_count == 2:
        for source, target in ((0, 1), (1, 0)):
            if base.founders != target:
                is_allowed = np.zeros((2, 2), bool)
                is_allowed[source, target] = True
                yield f"only {dataset.state_names[source]} to {dataset.state_names[target]}", is_allowed


def _test_nested(fit: ModelFit, reference: ModelFit, reference_name: str) -> ModelTest:
    """Test the smaller of two nested models. The test is conservative if that lies on a boundary."""
    smaller, larger = sorted((fit, reference), key=lambda fit: fit.likelihood.model.parameter_count)
    degrees_of_freedom = larger.likelihood.model.parameter_count - smaller.likelihood.model.parameter_count
    deviance = max(2 * (larger.maximum.value - smaller.maximum.value), 0)
    return ModelTest(fit, reference_name, float(chdtrc(degrees_of_freedom, deviance)))


def _find_state(names: Sequence[str], name: str, option_name: str) -> int:
    if name not in names:
        raise InputError(
            f"{option_name} must name one of the states {format_list(list(names), 20)}; got {name!r}"
        )
    return names.index(name)


def _resolve_transitions(names: Sequence[str], forbidden: Sequence[tuple[str, str]]) -> NDArray[np.bool_]:
    is_allowed = ~np.eye(len(names), dtype=bool)
    for transition in forbidden:
        is_allowed[*(_find_state(names, name, "forbidden_transitions") for name in transition)] = False
    if not is_allowed.any():
        raise InputError("forbidden_transitions lists every transition; allow at least one")
    return is_allowed


def _check_reachable(dataset: SwitchingDataset, is_allowed: NDArray[np.bool_], founder_index: int) -> None:
    state_count = len(is_allowed)
    is_reachable = np.linalg.matrix_power(is_allowed + np.eye(state_count), state_count)[founder_index] > 0
    if not is_reachable.all():
        raise InputError(
            f"state {dataset.state_names[is_reachable.argmin()]!r} cannot be reached from founder_state "
            f"{dataset.state_names[founder_index]!r}; forbid fewer transitions"
        )
