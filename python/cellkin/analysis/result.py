"""The base class of the results of analyses."""

from dataclasses import dataclass

import pandas as pd

from cellkin.io.results import Result

_MAX_REPR_ROW_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnalysisResult(Result):
    """The attributes that the results of all analyses share.

    Attributes
    ----------
    colonies
        One row per analyzed `colony`, with its number of `cells` and of posterior `draws`, which is 0 for a
        tree that was treated as true.
    failures
        The `colony` or `feature` that could not be analyzed, and the `reason`.
    notes
        Decisions and diagnostics that qualify the result.

    Examples
    --------
    >>> issubclass(ck.analysis.AnalysisResult, ck.io.results.Result)
    True
    """

    colonies: pd.DataFrame
    failures: pd.DataFrame
    notes: tuple[str, ...]

    def _format_summary(self, heading: str, table: pd.DataFrame) -> str:
        """Format `heading`, the first rows of `table`, the failure count and the notes, for `__repr__`."""
        lines = [heading]
        if len(table):
            lines.append(table.head(_MAX_REPR_ROW_COUNT).to_string(index=False, float_format="{:.3g}".format))
        if len(table) > _MAX_REPR_ROW_COUNT:
            lines.append(f"... {len(table):,} rows")
        if len(self.failures):
            lines.append(f"Failures: {len(self.failures):,}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def build_failure_table(reasons: dict[str, str], subject: str = "colony") -> pd.DataFrame:
    """Build `AnalysisResult.failures` from the reason of each failed `subject`."""
    return pd.DataFrame({subject: list(reasons), "reason": list(reasons.values())}, dtype="str")
