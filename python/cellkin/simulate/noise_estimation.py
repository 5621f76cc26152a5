"""Estimation of noise levels from measured colonies, by the method of moments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin._util.paths import PathLike
from cellkin._util.validation import validate_instance
from cellkin.errors import InputError
from cellkin.recording import Counts
from cellkin.recording.parsers.cells import CELL_COLUMNS, COLONY_COLUMNS, CellIndex
from cellkin.simulate.memoir import NoiseLevels
from cellkin.simulate.readouts import MIN_EXPRESSION_SHAPE, SmFish
from cellkin.simulate.recorders import DEFAULT_VARIATION, MAX_CV, Variation
from cellkin.tables.files import as_table
from cellkin.tables.table import Table

# Replaces the infinite shape of counts that are constant within colonies.
_MAX_EXPRESSION_SHAPE = 1e6


class _VarianceComponents(NamedTuple):
    """One row of `NoiseLevels.measured`. The field names are its columns."""

    source: str
    mean: float
    variance_within: float
    variance_between: float
    within: float
    between: float
    gamma_shape: float


def measure_noise(
    counts: Counts | None = None,
    *,
    cells: pd.DataFrame | PathLike | None = None,
    grna: str | None = None,
    cas9: str | None = None,
) -> NoiseLevels:
    """Estimate the variation within and between colonies, for the `levels` of `colonies` and `design`.

    Parameters
    ----------
    counts
        Transcript counts. A gamma distribution is fitted to each barcode by the method of moments.
    cells
        A table or file with one row per cell and a ``colony`` column. The default is ``counts.metadata``.
    grna, cas9
        The columns of that table that hold the gRNA reporter level and the Cas9 transcript count, on a linear
        scale. Missing values are ignored.

    Returns
    -------
    NoiseLevels
        The estimates, with their table in ``.measured``. A source without data keeps its default level.

    Raises
    ------
    InputError
        If there is nothing to estimate, a column is absent, negative or all zero, or the data have fewer than
        two colonies or no colony with two cells.

    Examples
    --------
    >>> cells = pd.DataFrame({"colony": list("aabb"), "cas9": [1, 3, 7, 9]})
    >>> ck.simulate.measure_noise(cells=cells, cas9="cas9").measured.iloc[:, :4]
      source  mean  variance_within  variance_between
    0   cas9   5.0              2.0              17.0
    """
    columns_by_source = {
        source: str(column) for source, column in (("grna", grna), ("cas9", cas9)) if column is not None
    }
    if counts is not None:
        validate_instance("counts", counts, Counts)
    if not columns_by_source and cells is not None:
        raise InputError("cells was given without grna or cas9; name at least one of its columns")
    if not columns_by_source and counts is None:
        raise InputError("measure_noise has no data; pass counts, or cells with a grna or cas9 column")
    level_estimates = (
        _estimate_level_components(_load_cell_table(counts, cells), columns_by_source)
        if columns_by_source
        else []
    )
    barcode_estimates = [] if counts is None else _estimate_barcode_components(counts)
    variations = {
        estimate.source: Variation(within=min(estimate.within, MAX_CV), between=min(estimate.between, MAX_CV))
        for estimate in level_estimates
    }
    return NoiseLevels(
        grna=variations.get("grna", DEFAULT_VARIATION),
        cas9=variations.get("cas9", DEFAULT_VARIATION),
        readout=SmFish() if counts is None else _build_readout(pd.DataFrame(barcode_estimates)),
        measured=pd.DataFrame(level_estimates + barcode_estimates),
    )


def _load_cell_table(counts: Counts | None, cells: pd.DataFrame | PathLike | None) -> Table:
    if cells is not None:
        return as_table(cells, COLONY_COLUMNS)
    if counts is None:
        raise InputError(
            "grna and cas9 name columns of a table; pass cells, or counts with those metadata columns"
        )
    return Table.from_frame(counts.metadata, "the readout")


def _estimate_level_components(
    table: Table, columns_by_source: Mapping[str, str]
) -> list[_VarianceComponents]:
    """Estimate the variation of the gRNA and Cas9 levels."""
    colony_column = table.require_column(*COLONY_COLUMNS)
    if (cell_column := table.find_column(*CELL_COLUMNS)) is not None:
        # A readout in long format repeats each cell once per barcode.
        table = table.take(CellIndex.from_table(table, cell_column, "").first_rows)
    colony_indices = table.encode_ids(colony_column)[0]
    estimates = []
    for source, column in columns_by_source.items():
        values = table.parse_floats(table.require_column(column), missing=True)
        if (is_negative := values < 0).any():
            row_index = int(is_negative.argmax())
            table.raise_row_error(
                row_index,
                f"{column} is negative ({values[row_index]:g}); pass nonnegative levels on a linear scale",
            )
        is_observed = ~np.isnan(values)
        estimate = _estimate_variance_components(source, values[is_observed], colony_indices[is_observed])
        if not estimate.mean:
            raise InputError(f"{table.source}: {column} is 0 in every cell; set {source} to another column")
        estimates.append(estimate)
    return estimates


def _estimate_barcode_components(counts: Counts) -> list[_VarianceComponents]:
    colony_indices = np.repeat(np.arange(len(counts)), counts.sizes)
    return [
        _estimate_variance_components(barcode, counts.total[:, barcode_index], colony_indices)
        for barcode_index, barcode in enumerate(counts.sites)
    ]


def _estimate_variance_components(
    source: str, values: NDArray[Any], colony_indices: NDArray[Any]
) -> _VarianceComponents:
    """Fit a one-way random-effects model in which all colonies have equal weight."""
    colony_moments = pd.Series(values, dtype=float).groupby(colony_indices).agg(["mean", "var", "size"])
    if len(colony_moments) < 2 or colony_moments["size"].max() < 2:
        raise InputError(
            f"the variation of {source} requires at least 2 colonies, one of them with at least 2 cells; "
            f"got {len(values):,} cells in {len(colony_moments):,}; add data"
        )
    mean = colony_moments["mean"].mean()
    variance_within = colony_moments["var"].mean()
    sampling_variance = variance_within * (1 / colony_moments["size"]).mean()
    variance_between = max(colony_moments["mean"].var() - sampling_variance, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _VarianceComponents(
            source=source,
            mean=mean,
            variance_within=variance_within,
            variance_between=variance_between,
            within=float(np.nan_to_num(np.sqrt(variance_within / (mean**2 + variance_between)))),
            between=float(np.nan_to_num(np.sqrt(variance_between / mean**2))),
            gamma_shape=mean**2 / (variance_within + variance_between),
        )


def _build_readout(barcode_table: pd.DataFrame) -> SmFish:
    return SmFish(
        mean=tuple(barcode_table["mean"]),
        shape=tuple((barcode_table["within"] ** -2.0).clip(MIN_EXPRESSION_SHAPE, _MAX_EXPRESSION_SHAPE)),
        between=tuple(barcode_table["between"].clip(upper=MAX_CV)),
    )
