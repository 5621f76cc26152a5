"""Spillover matrices: their sources, and the compensation that they define for a file's channels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cellkin._util.arrays import FloatArray, as_array
from cellkin._util.formatting import format_list
from cellkin._util.paths import PathLike, as_path
from cellkin._util.validation import validate_names
from cellkin.cytometry.channels import ChannelName, match_channels
from cellkin.cytometry.fcs.data_sets import is_fcs_file, read_index
from cellkin.cytometry.fcs.keywords import parse_number
from cellkin.errors import InputError
from cellkin.tables.files import read_table
from cellkin.tables.table import Table

SPILLOVER_KEYWORDS = ("$SPILLOVER", "SPILL", "SPILLOVER", "$SPILL")
_MAX_CONDITION_NUMBER = 1e10
_MAX_NEGLIGIBLE_WEIGHT = 1e-12
_PERCENT = 100
_BLOCK_SIZE = 8192


@dataclass(frozen=True)
class Spillover:
    """The fraction of each fluorochrome's signal that each detector receives.

    Attributes
    ----------
    fluorochromes
        One name per row. In a conventional matrix, a fluorochrome has the name of its primary detector.
    detectors
        One channel name per column. A spectral matrix has more detectors than fluorochromes.
    coefficients
        ``coefficients[i][j]`` is the signal in detector ``j`` per unit of fluorochrome ``i``.
    origin
        Where the matrix comes from, for messages and reports.

    Examples
    --------
    >>> ck.cytometry.Spillover.from_matrix([[1, 0.2], [0.05, 1]], ["FITC-A", "PE-A"]).to_frame()
            FITC-A  PE-A
    FITC-A    1.00   0.2
    PE-A      0.05   1.0
    """

    fluorochromes: tuple[str, ...]
    detectors: tuple[str, ...]
    coefficients: tuple[tuple[float, ...], ...]
    origin: str = field(default="the given spillover matrix", compare=False)

    @classmethod
    def from_matrix(
        cls,
        matrix: ArrayLike,
        detectors: Sequence[str],
        *,
        fluorochromes: Sequence[str] | None = None,
        origin: str = "the given spillover matrix",
    ) -> Self:
        """Validate a matrix with one row per fluorochrome, by default named like the `detectors`."""
        values = as_array(origin, matrix, float)
        columns = tuple(validate_names("detectors", detectors))
        rows = columns if fluorochromes is None else tuple(validate_names("fluorochromes", fluorochromes))
        if values.shape != (len(rows), len(columns)) or not 0 < len(rows) <= len(columns):
            raise InputError(
                f"{origin} has the shape {values.shape} for {len(rows)} fluorochromes and {len(columns)} "
                "detectors; give one row per fluorochrome, and at least as many detector columns"
            )
        if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
            raise InputError(f"{origin} repeats a name among {format_list(columns)}; name each channel once")
        if not np.isfinite(values).all() or not _is_invertible(values):
            raise InputError(f"{origin} is singular or not finite; correct its coefficients")
        return cls(rows, columns, tuple(map(tuple, values.tolist())), origin)

    def to_frame(self) -> pd.DataFrame:
        """Return the matrix with one row per fluorochrome. `read_spillover` reads its ``to_csv`` output."""
        return pd.DataFrame(list(self.coefficients), list(self.fluorochromes), list(self.detectors))


@dataclass(frozen=True)
class Compensation:
    """A spillover matrix that is resolved against the channels of one file.

    Attributes
    ----------
    weights
        For each fluorochrome that the file does not store compensated: the weight of each channel index in
        its compensated value.
    fluorochromes_by_channel
        The fluorochrome whose value replaces that of a channel index.
    absent_detectors
        The detectors of the matrix that the file lacks.
    incomplete_fluorochromes
        The fluorochromes whose value depends on an absent detector.
    """

    spillover: Spillover
    weights: Mapping[str, Mapping[int, float]]
    fluorochromes_by_channel: Mapping[int, str]
    absent_detectors: tuple[str, ...]
    incomplete_fluorochromes: frozenset[str]

    @classmethod
    def from_channels(cls, spillover: Spillover, channels: Sequence[ChannelName], location: str) -> Self:
        matrix = np.array(spillover.coefficients)
        indices = {name: _find_detector(name, channels, location) for name in spillover.detectors}
        present = {name: index for name, index in indices.items() if index is not None}
        absent = tuple(name for name in indices if name not in present)
        raw = {name: index for name, index in present.items() if not channels[index].is_compensated}
        # The primary detector of each row: the one of the same name, or else the one on the diagonal.
        is_square = len(spillover.fluorochromes) == len(indices)
        primaries = [
            name if name in indices or not is_square else diagonal
            for name, diagonal in zip(spillover.fluorochromes, spillover.detectors, strict=False)
        ]
        known_rows = [row for row, name in enumerate(primaries) if name in present and name not in raw]
        rows = [row for row, name in enumerate(primaries) if name in raw or name not in indices]
        columns = [column for column, name in enumerate(indices) if name in raw]
        if not rows or not columns:
            return cls(spillover, {}, {}, absent, frozenset())
        submatrix = matrix[np.ix_(rows, columns)]
        if len(rows) > len(columns) or not _is_invertible(submatrix):
            raise InputError(
                f"{location} lacks the detectors {format_list(absent)} that {spillover.origin} needs; export "
                "all channels, or pass compensate=False (--no-compensate)"
            )
        # raw = unknown @ submatrix + known @ matrix[known_rows], where `known` is stored compensated.
        inverse = np.linalg.pinv(submatrix)
        all_weights = np.vstack([inverse, -matrix[np.ix_(known_rows, columns)] @ inverse])
        sources = [*raw.values(), *(present[primaries[row]] for row in known_rows)]
        weights = {
            spillover.fluorochromes[row]: {
                source: weight
                for source, weight in zip(sources, column.tolist(), strict=True)
                if abs(weight) >= _MAX_NEGLIGIBLE_WEIGHT * largest
            }
            for row, column, largest in zip(rows, all_weights.T, np.abs(all_weights).max(axis=0), strict=True)
        }
        by_channel = {
            raw[primaries[row]]: spillover.fluorochromes[row] for row in rows if primaries[row] in raw
        }
        absent_rows = [row for row, name in enumerate(primaries) if name in absent]
        residuals = np.abs(matrix[np.ix_(absent_rows, columns)] @ inverse).sum(axis=0)
        incomplete = frozenset(
            name
            for name, residual in zip(weights, residuals, strict=True)
            if residual > _MAX_NEGLIGIBLE_WEIGHT
        )
        return cls(spillover, weights, by_channel, absent, incomplete)

    def compute_values(self, fluorochrome: str, get_channel: Callable[[int], FloatArray]) -> FloatArray:
        """Return the compensated values. `get_channel` maps a channel index to its stored values."""
        (first_index, first_weight), *others = self.weights[fluorochrome].items()
        with np.errstate(over="ignore", invalid="ignore"):
            total = first_weight * get_channel(first_index)
            for index, weight in others:
                total += weight * get_channel(index)
        return total

    def apply_in_place(self, values: FloatArray) -> None:
        """Compensate an array with one row per channel, in blocks that fit in the processor's cache."""
        for start in range(0, values.shape[1], _BLOCK_SIZE):
            block = values[:, start : start + _BLOCK_SIZE]
            compensated = {
                index: self.compute_values(fluorochrome, block.__getitem__)
                for index, fluorochrome in self.fluorochromes_by_channel.items()
            }
            for index, row in compensated.items():
                block[index] = row


def read_spillover(path: PathLike) -> Spillover:
    """Read a spillover matrix from a table, or from the keywords of an FCS file.

    Parameters
    ----------
    path
        A table whose header names the detectors, with one row per fluorochrome and an optional first column
        of row names, as FlowJo, FACSDiva and flowCore export it. The coefficients are fractions (a diagonal
        of 1) or percentages (a diagonal of 100).

    Returns
    -------
    Spillover
        The matrix, as fractions.

    Raises
    ------
    InputError
        If the matrix is not square, is singular, has another diagonal, or is absent from the FCS file.

    Examples
    --------
    >>> pd.DataFrame({"FITC-A": [100, 5], "PE-A": [20, 100]}).to_csv("matrix.csv", index=False)
    >>> ck.cytometry.read_spillover("matrix.csv").coefficients
    ((1.0, 0.2), (0.05, 1.0))
    """
    file = as_path(path)
    origin = f"the spillover matrix in {file}"
    if is_fcs_file(file):
        if spillover := parse_spillover_keyword(read_index(file).data_sets[0].keywords, origin):
            return spillover
        raise InputError(f"{file} has no spillover keyword; pass a file that has a matrix")
    table = read_table(file)
    columns = _find_matrix_columns(table)
    detectors = [_parse_detector_name(column) for column in columns]
    if len(table) != len(detectors):
        raise InputError(
            f"{origin} has {len(table)} rows for the {len(detectors)} detectors {format_list(detectors)}; "
            "give one row and one column per channel"
        )
    matrix = np.column_stack([table.parse_floats(column) for column in columns])
    return Spillover.from_matrix(_convert_to_fractions(matrix, origin), detectors, origin=origin)


def parse_spillover_keyword(keywords: Mapping[str, str], origin: str) -> Spillover | None:
    """Parse ``n,name,...,coefficient,...``. Return None if the keyword is absent or has no coefficients."""
    text = next((keywords[name] for name in SPILLOVER_KEYWORDS if name in keywords), "0")
    size_text, *items = (item.strip() for item in text.rstrip(", ").split(","))
    size = parse_number(size_text)
    if size is not None and (size == 0 or size == len(items)):
        return None
    size = int(size or 0)
    coefficients = [parse_number(item) for item in items[size:]]
    if size <= 0 or len(coefficients) != size**2 or None in coefficients:
        raise InputError(f"{origin} is not a count n, n channel names and n * n numbers")
    # Some instruments list channel numbers in place of names.
    detectors = {value for name, value in keywords.items() if name.startswith("$P") and name.endswith("N")}
    names = [name if name in detectors else keywords.get(f"$P{name}N", name) for name in items[:size]]
    matrix = np.array(coefficients).reshape(size, size)
    is_percent = np.allclose(matrix.diagonal(), _PERCENT)
    return Spillover.from_matrix(matrix / _PERCENT if is_percent else matrix, names, origin=origin)


def _find_matrix_columns(table: Table) -> list[str]:
    """Return the columns of coefficients, in the order of the rows if a column names these."""
    columns = {_parse_detector_name(column): column for column in table.columns if column.strip()}
    for column in table.columns:
        row_names = [_parse_detector_name(text) for text in table.get_texts(column)]
        if len(set(row_names)) == len(row_names) > 1 and set(row_names) <= columns.keys():
            return [columns[name] for name in row_names]
    # A first column can also hold row numbers, or the names of the fluorochromes.
    named = list(columns.values())
    return named[1:] if len(named) == len(table) + 1 > 2 else named


def _convert_to_fractions(matrix: FloatArray, origin: str) -> FloatArray:
    for unit in (1, _PERCENT):
        if np.allclose(matrix.diagonal(), unit):
            return matrix / unit
    raise InputError(
        f"{origin} has the diagonal {format_list(matrix.diagonal().tolist())}, but it must be all 1 or all "
        "100; export the spillover matrix, not its inverse, with the rows in the order of the columns"
    )


def _parse_detector_name(column: str) -> str:
    # `numpy.savetxt` writes the header as a comment.
    return ChannelName.from_column_name(column.lstrip("# ")).detector


def _find_detector(name: str, channels: Sequence[ChannelName], location: str) -> int | None:
    matches = match_channels(name, channels, prefer_compensated=False)
    if len(matches) > 1:
        raise InputError(
            f"{location}: {name!r} in the spillover matrix matches several channels; use detector names, or "
            "pass compensate=False (--no-compensate)"
        )
    return matches[0] if matches else None


def _is_invertible(matrix: FloatArray) -> bool:
    singular_values = np.linalg.svd(matrix, compute_uv=False)
    return bool(singular_values[-1] > singular_values[0] / _MAX_CONDITION_NUMBER)
