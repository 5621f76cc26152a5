"""The validated options of `infer`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from cellkin._util.formatting import format_argument
from cellkin._util.progress import ProgressCallback, validate_progress
from cellkin._util.resources import resolve_thread_count
from cellkin._util.validation import (
    validate_bool,
    validate_choice,
    validate_float,
    validate_instance,
    validate_integer,
    validate_seed,
)
from cellkin.errors import InputError

type RateUnit = Literal["generations", "time"]

RATE_UNIT_DESCRIPTIONS: dict[RateUnit, str] = {
    "generations": "probability per generation",
    "time": "rate per unit of time",
}
METHOD_NAMES = ("likelihood", "pairs", "decay")
FOUNDER_OPTIONS = ("auto", "steady", "free")
MAX_STATE_COUNT = 20
# More genes get Wald intervals, which need a tenth of the evaluations of profiles.
MAX_PROFILED_GENE_COUNT = 20
MAX_DEGREE = 8
_RESAMPLE_COUNT_RANGE = (20, 20_000)
_TIME_RANGE = (1e-12, 1e12)


@dataclass(frozen=True)
class TimeScale:
    """The options that define what a branch measures. None of them is inferred from the trees."""

    unit: RateUnit | None = None
    duration: float | None = None
    generation_time: float | None = None

    def __post_init__(self) -> None:
        if self.unit is not None:
            validate_choice("unit", self.unit, RATE_UNIT_DESCRIPTIONS)
        if self.duration is not None:
            validate_float("duration", self.duration, *_TIME_RANGE)
        if self.generation_time is not None:
            validate_float("generation_time", self.generation_time, *_TIME_RANGE)


@dataclass(frozen=True, kw_only=True)
class SwitchingSettings:
    """The options that select and configure the estimators. `infer` documents them."""

    method: str
    level: float
    state_count: int | None
    has_labels: bool | None
    founders: str
    founder_state: str | None
    forbidden_transitions: Sequence[tuple[str, str]]
    state_growth: bool
    group_column: str | None
    has_gene_list: bool
    uses_profiles: bool
    all_methods: bool
    degree: int | None
    resample_count: int | None
    seed: int
    threads: int | None
    progress: ProgressCallback | None

    def __post_init__(self) -> None:
        validate_bool("all_methods", self.all_methods)
        validate_choice("method", self.method, METHOD_NAMES)
        validate_float("level", self.level, 0, 1, strict=True)
        validate_seed(self.seed)
        self._validate_model_options()
        if self.has_labels is not None:
            validate_bool("labels", self.has_labels)
        resolve_thread_count(self.threads)
        validate_progress(self.progress)
        if self.state_count is not None:
            validate_integer("states", self.state_count, 2, MAX_STATE_COUNT)
        if self.resample_count is not None:
            validate_integer("resamples", self.resample_count, *_RESAMPLE_COUNT_RANGE)
        if self.degree is not None:
            validate_integer("degree", self.degree, 1, MAX_DEGREE)
            if self.method == "likelihood":
                raise InputError(
                    f"degree={self.degree} does not apply to method='likelihood'; omit degree, or use method "
                    "'pairs' or 'decay'"
                )

    def _validate_model_options(self) -> None:
        validate_choice("founders", self.founders, FOUNDER_OPTIONS)
        validate_bool("state_growth", self.state_growth)
        if self.founder_state is not None:
            validate_instance("founder_state", self.founder_state, str)
            if self.founders != "auto":
                raise InputError(f"founder_state contradicts founders={self.founders!r}; omit one of them")
        if self.state_growth and self.founders == "steady":
            raise InputError("state_growth does not support founders='steady'; omit founders")
        has_model_options = self.founders != "auto" or self.founder_state is not None or self.state_growth
        if self.method != "likelihood" and (has_model_options or self.forbidden_transitions):
            raise InputError(
                f"method={self.method!r} has no options for founders, growth or forbidden transitions; use "
                "method='likelihood'"
            )


def parse_transitions(transitions: Iterable[Sequence[str]] | None) -> tuple[tuple[str, str], ...]:
    """Validate the argument `forbidden_transitions`."""
    pairs = []
    for transition in transitions if isinstance(transitions, list | tuple | set) else [transitions]:
        match transition:
            case None if transitions is None:
                pass
            case [str(source), str(target)] if source != target:
                pairs.append((source, target))
            case _:
                raise InputError(
                    "forbidden_transitions must list pairs of different states, as in [('high', 'low')]; got "
                    f"{format_argument(transitions)}"
                )
    return tuple(pairs)
