"""Readout models: the measurement of the sampled cells, which is the last stage of a simulation."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from cellkin import _core
from cellkin._util.validation import validate_float, validate_floats
from cellkin.errors import InputError
from cellkin.io.storage import Record
from cellkin.recording.symbols import MAX_COUNT
from cellkin.simulate.recorders import MAX_CV

MAX_MEAN_COUNT = 100_000
MIN_EXPRESSION_SHAPE = 0.01


@dataclass(frozen=True)
class Ideal:
    """An error-free readout of every site, as `Characters`. Each integration of a barcode is one site.

    Examples
    --------
    >>> genealogy = ck.simulate.Synchronous()
    >>> recording = ck.simulate.compose(genealogy, ck.simulate.Edits(), ck.simulate.Ideal()).recording
    >>> bool((recording.states >= 0).all())
    True
    """


@dataclass(frozen=True)
class Dropout:
    """A readout of `Characters` with errors that are independent between cells.

    Parameters
    ----------
    rate
        The probability that a cassette of a cell is missing.
    misread
        The probability that a site is called as a random outcome, or as unedited if that outcome is the
        true one.
    doublets
        The probability that a cell is a doublet, which shows each cassette of another cell of its colony
        with probability 1/2. The metadata column ``doublet`` marks these cells.
    ambiguous
        The probability that a call lists a random outcome as a second candidate.

    Raises
    ------
    InputError
        If a probability is not in [0, 1].

    Examples
    --------
    >>> genealogy = ck.simulate.Synchronous()
    >>> recording = ck.simulate.compose(genealogy, ck.simulate.Edits(), ck.simulate.Dropout(1)).recording
    >>> bool((recording.states == -1).all())
    True
    """

    rate: float = 0.1
    misread: float = 0.0
    _: KW_ONLY
    doublets: float = 0.0
    ambiguous: float = 0.0

    def __post_init__(self) -> None:
        validate_float("dropout rate", self.rate, 0, 1)
        validate_float("misread", self.misread, 0, 1)
        validate_float("doublets", self.doublets, 0, 1)
        validate_float("ambiguous", self.ambiguous, 0, 1)


@dataclass(frozen=True, kw_only=True)
class SmFish(Record, kind="simulation.smfish"):
    """A single-molecule FISH readout, as `Counts` of total and colocalized transcripts per barcode.

    Each of `mean`, `shape` and `between` is one value for all barcodes, or a list through which the barcodes
    cycle. The integrations of a barcode divide its mean and shape equally.

    Parameters
    ----------
    mean
        The mean transcript count of a barcode per cell.
    shape
        The gamma shape of the count within a colony, or None for a constant count.
    between
        The coefficient of variation of the mean between colonies.
    intact, collapsed
        The probability that a transcript colocalizes if its scratchpad is intact, and if it is collapsed.

    Raises
    ------
    InputError
        If a parameter is out of range, or the lists differ in length.

    References
    ----------
    Frieda et al. (2017). doi:10.1038/nature20777

    Examples
    --------
    >>> readout = ck.simulate.SmFish(mean=[4, 9], shape=None, between=0)
    >>> recorder = ck.simulate.Scratchpads(barcodes=3)
    >>> ck.simulate.compose(ck.simulate.Synchronous(), recorder, readout).recording.total[0].tolist()
    [4, 9, 4]
    """

    mean: float | Sequence[float] = 5.4
    shape: float | Sequence[float] | None = 2.0
    between: float | Sequence[float] = 0.2
    intact: float = 0.87
    collapsed: float = 0.05

    def __post_init__(self) -> None:
        validate_float("intact", self.intact, 0, 1)
        validate_float("collapsed", self.collapsed, 0, 1)
        _resolve_barcode_expression(self)


type Readout = Ideal | Dropout | SmFish


def build_readout_model(readout: Readout) -> _core.simulate.ReadoutModel:
    match readout:
        case Ideal():
            return build_readout_model(Dropout(rate=0.0))
        case Dropout():
            return {
                "kind": "calls",
                "dropout_probability": readout.rate,
                "misread_probability": readout.misread,
                "doublet_probability": readout.doublets,
                "ambiguity_probability": readout.ambiguous,
            }
        case SmFish():
            return {
                "kind": "smfish",
                "expression": _resolve_barcode_expression(readout),
                "intact_colocalization": readout.intact,
                "collapsed_colocalization": readout.collapsed,
                "max_count": MAX_COUNT,
            }
    raise InputError(f"readout must be Ideal, Dropout or SmFish; got {type(readout).__name__}")


def _resolve_barcode_expression(readout: SmFish) -> list[_core.simulate.BarcodeExpression]:
    """Validate the per-barcode parameters, and broadcast them to a common length."""
    means = validate_floats("mean", readout.mean, 0, MAX_MEAN_COUNT)
    shapes = (
        [math.inf] if readout.shape is None else validate_floats("shape", readout.shape, MIN_EXPRESSION_SHAPE)
    )
    cvs = validate_floats("between", readout.between, 0, MAX_CV)
    if len({len(means), len(shapes), len(cvs)} - {1}) > 1:
        raise InputError(
            "mean, shape and between must have equal lengths, or length 1; "
            f"got {len(means):,}, {len(shapes):,} and {len(cvs):,}"
        )
    rows = np.column_stack(np.broadcast_arrays(means, shapes, cvs)).tolist()
    return [{"mean": mean, "shape": shape, "between_colony_cv": cv} for mean, shape, cv in rows]
