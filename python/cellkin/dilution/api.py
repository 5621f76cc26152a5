"""Entry points that fit events: one group of replicates, a chase series, or a sample sheet."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from cellkin._util.formatting import format_argument
from cellkin._util.paths import PathLike
from cellkin._util.validation import validate_float, validate_names
from cellkin.cytometry.gates import GateBounds
from cellkin.cytometry.replicate_keys import ReplicateKey
from cellkin.cytometry.sample_sheet import read_sample_sheet
from cellkin.cytometry.samples import AnimalEvents, CytometryExperiment, CytometrySample, read_experiment
from cellkin.cytometry.settings import GatingSettings
from cellkin.cytometry.spillover import Spillover
from cellkin.cytometry.strategy import GatingStrategy
from cellkin.dilution.arguments import ReplicateArrays, as_named_replicates
from cellkin.dilution.experiment import fit_experiment
from cellkin.dilution.result import Divisions
from cellkin.dilution.settings import DilutionSettings
from cellkin.errors import InputError


def fit(
    samples: ReplicateArrays,
    *,
    control: ReplicateArrays | None = None,
    unlabelled: ReplicateArrays | None = None,
    brightest_undivided: bool = DilutionSettings.brightest_undivided,
    level: float = DilutionSettings.level,
    method: str = DilutionSettings.method,
    seed: int = DilutionSettings.seed,
    **options: Any,
) -> Divisions:
    """Estimate generation proportions and fold change from the intensities of a diluted label.

    Replicates that share a control are fitted jointly, with one generation numbering.

    Parameters
    ----------
    samples
        One array of linear intensities, or one per replicate as a list or as a mapping from its name.
    control
        Intensities of labeled, undivided cells, acquired with the same settings. Several arrays are pooled.
    unlabelled
        Intensities of unlabeled cells, which measure the autofluorescence. Several arrays are pooled.
    brightest_undivided
        Whether to assume that the brightest peak is undivided. `control` then informs only the peak shape.
    level
        Confidence level of the intervals, in (0, 1). They cover the fit error of a single sample, or the mean
        of several replicates.
    method
        ``"ladder"`` constrains the label to fall by a constant ratio per generation. ``"mixture"`` is the
        free Gaussian mixture of Zhang et al. (2009).
    seed
        Seed of the random draws.
    **options
        See Other Parameters.

    Returns
    -------
    Divisions
        The proportions and statistics with their intervals, and the diagnostics of each replicate. A
        replicate that cannot be fitted is listed in ``failures``.

    Other Parameters
    ----------------
    control_sd : float, default 0.15
        Prior SD of the log ratio of the sample's undivided peak to the control's, from 0.001 to 1.
    undivided : float, optional
        Fixed mean intensity of the undivided peak. It makes `control` optional.
    peak_ratio : float, optional
        Fixed label of a generation divided by that of the previous one, from 0.3 to 0.7.
    peak_width : float, optional
        Fixed SD of the log label of undivided cells, from 0.01 to 1.
    generations : int, optional
        Fixed number of peaks, starting with the undivided one. Dimmer cells are in the dim peak.
    all_labeled : bool, default False
        Whether every cell was labeled. The dim peak then counts as the first unresolved generation.
    reference : str, optional
        For a sheet or table: the condition that all others are compared with. By default, all pairs are.
    linear : bool, default False
        Whether to assume a linear scale for values that resemble a display scale.
    peaks : int, sequence of float, "bic" or "aic", default "bic"
        For the mixture: the number of components including the dim peak, their initial intensities, or the
        criterion that selects their number.
    dim_peak : bool, default True
        For the mixture: whether the dimmest component is the dim peak, rather than a generation.
    dirichlet : bool, optional
        Whether to compute the Dirichlet credible sets of Zhang et al. (2009). By default they are computed
        for two or more replicates, and for the mixture.
    prior : float, sequence of float or callable, optional
        Prior of the credible sets: Dirichlet concentrations, or a function from an array with one row of
        proportions per draw to the density of each row. The default is uniform.

    Raises
    ------
    InputError
        If an option is invalid or has no effect, nothing identifies the undivided peak, or the events of
        every replicate are too few, saturated, on a display scale or inconsistent with the controls.

    References
    ----------
    Zhang, White, Shalloway and Tumbar (2009). Stem cell dynamics in mouse hair follicles: a story from cell
    division counting and single cell lineage tracing. Supplementary methods.

    Examples
    --------
    >>> events = ck.dilution.simulate([0.2, 0.4, 0.4])
    >>> result = ck.dilution.fit(events.sample, control=events.control)
    >>> print(f"{result.summary.loc['fold_change', 'estimate']:.1f}")
    2.0
    """
    settings = DilutionSettings.from_options(
        method=method, brightest_undivided=brightest_undivided, level=level, seed=seed, **options
    )
    undivided_controls = _as_animals("control", control)
    unlabeled_controls = _as_animals("unlabelled", unlabelled)
    replicates = [
        CytometrySample(animal, undivided_controls, unlabeled_controls)
        for animal in _as_animals("samples", samples)
    ]
    return fit_experiment(CytometryExperiment(replicates), settings)


def chase(
    samples: Mapping[float, ReplicateArrays],
    *,
    control: ReplicateArrays | None = None,
    unlabelled: ReplicateArrays | None = None,
    **options: Any,
) -> Divisions:
    """Fit each time point of a pulse-chase experiment, and estimate the divisions per week.

    The histograms do not need distinct peaks.

    Parameters
    ----------
    samples
        Mapping from the days of chase to that day's replicates, in any form that `fit` accepts.
    control
        Intensities of labeled, undivided cells. Each array is also one observation at day 0.
    unlabelled
        Intensities of unlabeled cells, which measure the autofluorescence.
    **options
        The remaining options of `fit`.

    Returns
    -------
    Divisions
        Tables with a ``time`` column, and the slope of mean divisions on time in ``rates``.

    Raises
    ------
    InputError
        If `samples` is not a mapping with nonnegative numbers as keys, and in the same cases as `fit`.

    Examples
    --------
    >>> day_7 = ck.dilution.simulate([0.25, 0.5, 0.25], seed=1)
    >>> day_14 = ck.dilution.simulate([0, 0.25, 0.5, 0.25], seed=2)
    >>> result = ck.dilution.chase({7: day_7.sample, 14: day_14.sample}, control=day_7.control)
    >>> round(result.rates["estimate"].item(), 1)
    1.0
    """
    if not isinstance(samples, Mapping):
        raise InputError(
            "samples must map days of chase to replicates, as in {7: [...], 14: [...]}; "
            f"got {type(samples).__name__}"
        )
    undivided_controls = _as_animals("control", control)
    unlabeled_controls = _as_animals("unlabelled", unlabelled)
    replicates = [
        CytometrySample(animal, undivided_controls, unlabeled_controls)
        for day, arrays in samples.items()
        for animal in _as_animals(
            f"samples[{format_argument(day)}]", arrays, validate_float("each key of samples", day, 0)
        )
    ]
    return fit_experiment(CytometryExperiment(replicates), DilutionSettings.from_options(**options))


def fit_sheet(
    sheet: PathLike | pd.DataFrame,
    channel: str | None = None,
    *,
    gates: GateBounds | PathLike | GatingStrategy | None = None,
    populations: str | Sequence[str] = (),
    auto_gate: bool | None = None,
    viability_channel: str | None = None,
    compensate: bool = True,
    spillover: PathLike | Spillover | None = None,
    single_stains: Mapping[str, PathLike] | None = None,
    wide: bool = False,
    factors: Sequence[str] | None = None,
    **options: Any,
) -> Divisions:
    """Gate and fit all files of a sample sheet, and summarize and compare the conditions at each time.

    Parameters
    ----------
    sheet
        A table with the column ``file``, and optionally ``animal``, ``donor``, ``condition``, ``time``,
        ``role`` (sample, control or unlabelled), ``data_set``, ``cell_count`` and further factors. Paths are
        relative to the sheet's directory.
    channel
        Detector name or stain name of the label. It is required unless `wide` is true.
    gates
        Range gates as in `read_events`, or a Gating-ML 2.0 file, a FlowJo 10 workspace or a `GatingStrategy`.
    populations
        Names of the gates in that file to analyze. Several populations add the column ``population``.
    auto_gate
        Whether to remove debris, doublets, dead cells and unstable flow automatically. By default, this is
        done unless `gates` is a file or a strategy.
    viability_channel
        Channel of the dye that stains dead cells. By default, it is recognized by its name.
    compensate
        Whether to apply a spillover matrix.
    spillover
        A matrix, or a file with one, to apply in place of each FCS file's own.
    single_stains
        Mapping from a channel to its single-stain control file, from which the matrix is computed.
    wide
        Whether each column of each file is one animal, as in `read_columns`.
    factors
        The extra columns that define groups. By default, all that vary, except annotations such as ``well``.
    **options
        The options of `fit`, except `control` and `unlabelled`.

    Returns
    -------
    Divisions
        Tables by condition, factor and time, with ``wells``, ``comparisons`` and ``failures``. ``rates`` and
        ``kinetics`` are set if the times are numbers of days.

    Raises
    ------
    InputError
        If a row of the sheet is invalid or a sample's control is ambiguous, and in the same cases as
        `read_events` and `fit`.

    Examples
    --------
    >>> events = ck.dilution.simulate([0.2, 0.4, 0.4])
    >>> pd.DataFrame({"GFP": events.sample}).to_csv("m1.csv", index=False)
    >>> pd.DataFrame({"GFP": events.control}).to_csv("day0.csv", index=False)
    >>> sheet = pd.DataFrame({"file": ["m1.csv", "day0.csv"], "role": ["sample", "control"]})
    >>> ck.dilution.fit_sheet(sheet, "GFP").replicates[["animal", "fold_change"]].round(1)
      animal  fold_change
    0     m1          2.0
    """
    settings = DilutionSettings.from_options(**options)
    gating = GatingSettings(
        gates=gates,
        populations=tuple(validate_names("populations", populations)),
        auto_gate=auto_gate,
        viability_channel=viability_channel,
        compensate=compensate,
        spillover=spillover,
        single_stains=single_stains,
        linear=settings.linear,
    )
    experiment = read_experiment(read_sample_sheet(sheet, factors), channel, gating, wide=wide)
    return fit_experiment(experiment, settings)


def _as_animals(
    name: str, arrays: ReplicateArrays | None, time: float | str = ""
) -> tuple[AnimalEvents, ...]:
    """Convert the argument called `name` to animals with one tube each."""
    if arrays is None:
        return ()
    if isinstance(arrays, str | os.PathLike):
        raise InputError(
            f"{name} must be intensities; got the path {format_argument(arrays)}, so pass it to read_events"
        )
    replicates = as_named_replicates(name, arrays)
    return tuple(
        AnimalEvents(ReplicateKey(animal, time=time), (intensities,))
        for animal, intensities in replicates.items()
    )
