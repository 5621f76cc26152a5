"""The validated options of a dilution analysis."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument
from cellkin._util.validation import (
    validate_bool,
    validate_choice,
    validate_float,
    validate_instance,
    validate_integer,
    validate_seed,
)
from cellkin.errors import InputError

# Maps an array with one row of proportions per draw to the unnormalized prior density of each row.
type PriorDensity = Callable[[FloatArray], FloatArray]
# The `prior` option: Dirichlet concentrations, a density, or None for the uniform prior.
type PriorLike = float | Sequence[float] | PriorDensity | None

MAX_GENERATIONS = 20
_MAX_PEAKS = 16
_PEAK_RATIO_RANGE = (0.3, 0.7)
_PEAK_WIDTH_RANGE = (0.01, 1)
_UNDIVIDED_RANGE = (1e-30, 1e30)
_LADDER_OPTIONS = ("control_sd", "peak_ratio", "peak_width", "generations")
# The options that also apply to precomputed counts and proportions.
_SUMMARY_OPTIONS = ("level", "seed", "dirichlet", "prior", "all_labeled", "reference")
_CONTROL_SD_RANGE = (0.001, 1)


@dataclass(frozen=True, kw_only=True)
class DilutionSettings:
    """The keyword options of `fit`, `chase` and `fit_sheet`. The docstring of `fit` describes them."""

    method: str = "ladder"
    brightest_undivided: bool = False
    level: float = 0.9
    seed: int = 0
    control_sd: float = 0.15
    linear: bool = False
    peaks: int | str | Sequence[float] | None = None
    dim_peak: bool = True
    dirichlet: bool | None = None
    prior: PriorLike = None
    undivided: float | None = None
    peak_ratio: float | None = None
    peak_width: float | None = None
    generations: int | None = None
    all_labeled: bool = False
    reference: str | None = None

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Construct the settings from a user's keyword arguments, raising `InputError` on an unknown name."""
        known_names = [field.name for field in fields(cls)]
        for name in options:
            if name not in known_names:
                raise InputError(f"unknown option {name!r}; the options are {', '.join(known_names)}")
        return cls(**options)

    @classmethod
    def from_summary_options(cls, **options: Any) -> Self:
        """Call `from_options`, and reject the options that require events."""
        settings = cls.from_options(**options)
        event_options = [name for name in options if name not in _SUMMARY_OPTIONS]
        settings.reject_options(event_options, "counts or proportions")
        return settings

    def __post_init__(self) -> None:
        validate_choice("method", self.method, ("ladder", "mixture"))
        validate_float("level", self.level, 0, 1, strict=True)
        validate_seed(self.seed)
        for name in ("brightest_undivided", "linear", "dim_peak", "all_labeled"):
            validate_bool(name, getattr(self, name))
        if self.dirichlet is not None:
            validate_bool("dirichlet", self.dirichlet)
        validate_float("control_sd", self.control_sd, *_CONTROL_SD_RANGE)
        if self.reference is not None:
            validate_instance("reference", self.reference, str)
        if self.dirichlet is not None and not self.dirichlet:
            self.reject_options(["prior"], "dirichlet=False (--no-dirichlet)")
        self._validate_peaks()
        self._validate_constraints()

    def reject_options(self, names: Iterable[str], context: str) -> None:
        """Raise `InputError` if an option in `names`, which `context` would ignore, is not at its default."""
        for name in names:
            value = getattr(self, name)
            default = getattr(DilutionSettings, name)
            if value is not None and (default is None or value != default):
                flag = ("--no-" if default is True else "--") + name.replace("_", "-")
                raise InputError(f"{name} ({flag}) has no effect with {context}; omit it")

    @property
    def min_peak_count(self) -> int:
        """The smallest number of mixture components: one generation, plus the dim peak if there is one."""
        return 1 + self.dim_peak

    @property
    def is_peak_count_selected(self) -> bool:
        """Whether an information criterion selects the number of mixture components."""
        return self.peaks is None or isinstance(self.peaks, str)

    def _validate_constraints(self) -> None:
        if self.undivided is not None:
            validate_float("undivided", self.undivided, *_UNDIVIDED_RANGE)
            self.reject_options(["brightest_undivided", "control_sd"], "undivided (--undivided)")
        if self.peak_ratio is not None:
            validate_float("peak_ratio", self.peak_ratio, *_PEAK_RATIO_RANGE)
        if self.peak_width is not None:
            validate_float("peak_width", self.peak_width, *_PEAK_WIDTH_RANGE)
        if self.generations is not None:
            validate_integer("generations", self.generations, 1, MAX_GENERATIONS - 1)
        if self.brightest_undivided:
            self.reject_options(["control_sd"], "brightest_undivided (--brightest-undivided)")
        if self.method == "mixture":
            self.reject_options(_LADDER_OPTIONS, "method='mixture'")

    def _validate_peaks(self) -> None:
        if self.method == "ladder" and (self.peaks is not None or not self.dim_peak):
            raise InputError(
                "peaks and dim_peak require method='mixture'; got method='ladder' with "
                f"peaks={format_argument(self.peaks)}, dim_peak={self.dim_peak}, so use generations "
                "(--generations) and all_labeled (--all-labeled) to constrain the ladder"
            )
        if isinstance(self.peaks, str):
            validate_choice("peaks, if it is a string,", self.peaks, ("bic", "aic"))
        elif isinstance(self.peaks, Sequence | np.ndarray):
            intensities = {validate_float("each value in peaks", intensity) for intensity in self.peaks}
            validate_integer(
                "the number of distinct values in peaks", len(intensities), self.min_peak_count, _MAX_PEAKS
            )
        elif self.peaks is not None:
            validate_integer("peaks", self.peaks, self.min_peak_count, _MAX_PEAKS)
