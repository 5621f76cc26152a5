"""Recorder models: the processes that edit sites along a genealogy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral

import numpy as np

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.validation import (
    validate_bool,
    validate_float,
    validate_floats,
    validate_instance,
    validate_integer,
)
from cellkin.errors import InputError
from cellkin.io.storage import Record

MAX_SITE_COUNT = 100_000
MAX_INTEGRATION_COUNT = 100
MAX_OUTCOME_COUNT = 1_000_000
MAX_PROBABILITY = 0.99
# CV stands for coefficient of variation.
MAX_CV = 3.0
# Keeps the states of all spans and outcomes within 32 bits.
_MAX_DELETION_CASSETTE_SIZE = 64
_MAX_OUTCOME_FREQUENCY = 1e100
# The rate calibration raises smaller CVs to this value, so that the gamma shapes stay finite.
_MIN_CALIBRATION_CV = 1e-4
_QUADRATURE_NODE_COUNT = 16
_MAX_LOG_COLLAPSE_RATE = 300


@dataclass(frozen=True)
class Variation(Record, kind="simulation.variation"):
    """The variation of a gamma-distributed quantity within and between colonies.

    Parameters
    ----------
    within
        The coefficient of variation of the cells around their colony's mean, from 0 to 3.
    between
        The coefficient of variation of the colony means, from 0 to 3.

    Raises
    ------
    InputError
        If a parameter is out of range.

    Examples
    --------
    >>> ck.simulate.Scratchpads(cas9=ck.simulate.Variation(0.3, 0.1)).cas9
    Variation(within=0.3, between=0.1)
    """

    within: float = 0.0
    between: float = 0.0

    def __post_init__(self) -> None:
        validate_float("within", self.within, 0, MAX_CV)
        validate_float("between", self.between, 0, MAX_CV)


# With this variation of both gRNA and Cas9, and a mean collapse probability of 0.1, the central 95% of cells
# have collapse probabilities from about 0.05 to 0.2.
DEFAULT_VARIATION = Variation(within=0.15, between=0.2)


@dataclass(frozen=True, kw_only=True)
class Scratchpads:
    """The MEMOIR recorder: barcoded scratchpads that collapse irreversibly.

    Parameters
    ----------
    barcodes
        The number of distinct barcodes.
    collapse
        The mean probability that an intact scratchpad collapses in one generation, from 0 to 0.99.
    integrations
        The number of scratchpads per barcode, from 1 to 100.
    grna, cas9
        The variation of the gRNA and Cas9 levels. A cell's collapse rate is proportional to their product.
    stochastic
        If false, each cell receives its expected number of collapses, and scratchpads are drawn without
        replacement, so that none collapses twice in a colony until all have collapsed once.

    Raises
    ------
    InputError
        If a parameter is out of range, or there are more than 100,000 scratchpads.

    References
    ----------
    Frieda et al. (2017). doi:10.1038/nature20777

    Examples
    --------
    >>> recorder = ck.simulate.Scratchpads(barcodes=2, integrations=2)
    >>> ck.simulate.compose(ck.simulate.Synchronous(), recorder).recording.sites
    ('b1_1', 'b2_1', 'b1_2', 'b2_2')
    """

    barcodes: int = 13
    collapse: float = 0.1
    integrations: int = 1
    grna: Variation = Variation()
    cas9: Variation = Variation()
    stochastic: bool = True

    def __post_init__(self) -> None:
        integration_count = validate_integer("integrations", self.integrations, 1, MAX_INTEGRATION_COUNT)
        validate_integer("barcodes", self.barcodes, 1, MAX_SITE_COUNT // integration_count)
        validate_float("collapse", self.collapse, 0, MAX_PROBABILITY)
        validate_instance("grna", self.grna, Variation)
        validate_instance("cas9", self.cas9, Variation)
        validate_bool("stochastic", self.stochastic)


@dataclass(frozen=True, kw_only=True)
class Edits:
    """A CRISPR recorder: each site is edited at most once per lineage, to one of several outcomes.

    Parameters
    ----------
    sites
        The number of sites, from 1 to 100,000.
    rate
        The edit probability per generation, from 0 to 0.99: one value for all sites, or one per site.
    outcomes
        The relative frequencies of the outcomes, or their number, in which case the frequencies are
        proportional to 1, 1/2, 1/3, ...
    cassette
        The number of adjacent sites that are silenced, or drop out, together.
    silencing
        The probability that a cassette is heritably silenced in one generation, from 0 to 0.99.
    deletion
        The probability that an edit deletes through to another site of its cassette. Every site of the span,
        edited or not, gets one state above the number of outcomes, which identifies the deletion.
    ordered
        Whether each cassette is a tape, as in DNA Typewriter, on which only the first unedited site can be
        edited.

    Raises
    ------
    InputError
        If a parameter is out of range, `rate` has the wrong length, or all outcome frequencies are 0.

    Examples
    --------
    >>> recorder = ck.simulate.Edits(sites=3, rate=[0.05, 0.1, 0.2], outcomes=10)
    >>> ck.simulate.compose(ck.simulate.Synchronous(), recorder).recording.states.shape
    (8, 3)
    """

    sites: int = 30
    rate: float | Sequence[float] = 0.1
    outcomes: int | Sequence[float] = 50
    cassette: int = 3
    silencing: float = 0.0
    deletion: float = 0.0
    ordered: bool = False

    def __post_init__(self) -> None:
        validate_integer("sites", self.sites, 1, MAX_SITE_COUNT)
        validate_integer("cassette", self.cassette, 1, MAX_SITE_COUNT)
        validate_float("silencing", self.silencing, 0, MAX_PROBABILITY)
        is_ordered = validate_bool("ordered", self.ordered)
        if validate_float("deletion", self.deletion, 0, 1):
            if is_ordered:
                raise InputError(
                    "deletion does not apply to ordered tapes, which are not cut; omit one of the two"
                )
            validate_integer("cassette, with deletions,", self.cassette, 2, _MAX_DELETION_CASSETTE_SIZE)
        rate_count = len(validate_floats("rate", self.rate, 0, MAX_PROBABILITY))
        if rate_count not in (1, self.sites):
            raise InputError(
                f"rate must have 1 value, or one per site (sites={self.sites}); got {rate_count:,} values"
            )
        if not _resolve_outcome_frequencies(self.outcomes).any():
            raise InputError("outcomes must have at least one positive frequency; got only zeros")


type Recorder = Scratchpads | Edits


@dataclass(frozen=True, kw_only=True)
class RecorderSpec:
    """The core model of a recorder, and the column names of its readouts."""

    core_model: _core.simulate.RecorderModel
    site_names: tuple[str, ...]
    barcode_names: tuple[str, ...]


def build_recorder_spec(recorder: Recorder) -> RecorderSpec:
    match recorder:
        case Scratchpads():
            return _build_scratchpad_spec(recorder)
        case Edits():
            return _build_edit_spec(recorder)
    raise InputError(f"recorder must be Scratchpads or Edits; got {type(recorder).__name__}")


def _build_scratchpad_spec(recorder: Scratchpads) -> RecorderSpec:
    variations = (recorder.grna, recorder.cas9)
    nonzero_cvs = tuple(cv for variation in variations for cv in (variation.within, variation.between) if cv)
    barcode_names = tuple(f"b{index + 1}" for index in range(recorder.barcodes))
    suffixes = (
        [f"_{index + 1}" for index in range(recorder.integrations)] if recorder.integrations > 1 else [""]
    )
    site_names = tuple(barcode + suffix for suffix in suffixes for barcode in barcode_names)
    return RecorderSpec(
        core_model={
            "edit_rates": [_calibrate_collapse_rate(recorder.collapse, nonzero_cvs)] * len(site_names),
            "barcode_count": recorder.barcodes,
            "outcome_cdf": [1.0],
            "cassette_size": 1,
            "silencing_rate": 0.0,
            "deletion_probability": 0.0,
            "is_ordered": False,
            "rate_variations": [
                {"within_colony_cv": variation.within, "between_colony_cv": variation.between}
                for variation in variations
            ],
            "is_stochastic": bool(recorder.stochastic),
        },
        site_names=site_names,
        barcode_names=barcode_names,
    )


def _build_edit_spec(recorder: Edits) -> RecorderSpec:
    cumulative_frequencies = _resolve_outcome_frequencies(recorder.outcomes).cumsum()
    edit_probabilities = np.array(validate_floats("rate", recorder.rate))
    site_names = tuple(f"r{index + 1}" for index in range(recorder.sites))
    return RecorderSpec(
        core_model={
            "edit_rates": np.broadcast_to(-np.log1p(-edit_probabilities), recorder.sites).tolist(),
            "barcode_count": recorder.sites,
            "outcome_cdf": (cumulative_frequencies / cumulative_frequencies[-1]).tolist(),
            "cassette_size": recorder.cassette,
            "silencing_rate": -math.log1p(-recorder.silencing),
            "deletion_probability": recorder.deletion,
            "is_ordered": bool(recorder.ordered),
            "rate_variations": [],
            "is_stochastic": True,
        },
        site_names=site_names,
        barcode_names=site_names,
    )


def _resolve_outcome_frequencies(outcomes: int | Sequence[float]) -> FloatArray:
    if isinstance(outcomes, Integral):
        return 1 / np.arange(1.0, validate_integer("outcomes", outcomes, 1, MAX_OUTCOME_COUNT) + 1)
    return np.array(validate_floats("outcomes", outcomes, 0, _MAX_OUTCOME_FREQUENCY))


@lru_cache(1024)
def _calibrate_collapse_rate(collapse_probability: float, cvs: tuple[float, ...]) -> float:
    """Solve for the rate that gives mean `collapse_probability` under gamma multipliers with these `cvs`."""
    constant_rate = -math.log1p(-collapse_probability)
    if not cvs or not collapse_probability:
        return constant_rate
    from scipy import optimize, special

    # The most variable factor is integrated analytically, and the others by Gauss-Hermite quadrature.
    *quadrature_shapes, min_shape = sorted((max(cv, _MIN_CALIBRATION_CV) ** -2 for cv in cvs), reverse=True)
    normal_nodes, normal_weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODE_COUNT)
    multipliers = np.ones(1)
    weights = np.ones(1)
    for shape in quadrature_shapes:
        gamma_nodes = special.gammaincinv(shape, special.ndtr(normal_nodes)) / shape
        multipliers = np.outer(multipliers, gamma_nodes).ravel()
        weights = np.outer(weights, normal_weights / normal_weights.sum()).ravel()

    def compute_residual(log_rate: float) -> float:
        log_intact_probabilities = -min_shape * np.log1p(math.exp(log_rate) * multipliers / min_shape)
        return float(-weights @ np.expm1(log_intact_probabilities) - collapse_probability)

    return math.exp(optimize.brentq(compute_residual, math.log(constant_rate) - 1, _MAX_LOG_COLLAPSE_RATE))
