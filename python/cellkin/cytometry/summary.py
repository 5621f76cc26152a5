"""`GatingSummary`: the stored record of how the tubes of an experiment were compensated and gated."""

from dataclasses import dataclass

import pandas as pd

from cellkin._util.formatting import format_list
from cellkin.io.storage import Record

ROOT_GATE = "all"
# The number of histogram bins along each axis.
BIN_COUNT = 48


@dataclass(frozen=True, eq=False, repr=False)
class GatingSummary(Record, kind="cytometry.gating"):
    """The gates of an experiment, and their effect on each tube.

    Attributes
    ----------
    counts
        One row per ``tube`` and ``gate``: its ``parent``, its event ``count``, and that ``fraction`` of the
        parent. The gate ``all`` counts every event of the tube.
    gates
        One row per ``gate``: its ``parent``, ``origin`` (automatic, range or file) and ``definition``, and
        the axes of its plot. ``x`` and ``y`` are empty if it has none. An axis runs from ``x_min`` to
        ``x_max``, and is ``arcsinh(x / x_cofactor)``, or linear if the cofactor is 0.
    compensation
        One sentence per ``tube`` on the ``compensation`` of the label.
    notes
        Each ``note`` with its ``tube``, which is empty if the note concerns the whole experiment.
    histograms
        A subsample of each gate's parent population, counted as ``inside`` or ``outside`` per ``x_bin`` and
        ``y_bin``. ``tube_index`` and ``gate_index`` are row numbers in `tubes` and `gates`.
    outlines
        The boundary of each gate, as ``x`` and ``y`` from 0 to 1 along its axes. ``tube_index`` is -1 for the
        outline of all tubes that have none of their own.
    spillover
        The external or computed matrix, with one row per ``fluorochrome``, or None.
    """

    counts: pd.DataFrame
    gates: pd.DataFrame
    compensation: pd.DataFrame
    notes: pd.DataFrame
    histograms: pd.DataFrame
    outlines: pd.DataFrame
    spillover: pd.DataFrame | None = None

    @property
    def tubes(self) -> list[str]:
        """The label of each tube that was read."""
        return list(dict.fromkeys(self.counts["tube"]))

    def __repr__(self) -> str:
        names = format_list(list(self.gates["gate"]), 8) or "none"
        return f"GatingSummary({len(self.tubes):,} tubes, gates {names})"

    def to_wide(self) -> pd.DataFrame:
        """Return one row per ``tube``, with its number of ``events`` and one column of counts per gate."""
        counts = self.counts.pivot(index="tube", columns="gate", values="count")
        counts = counts.reindex(index=self.tubes, columns=[ROOT_GATE, *self.gates["gate"]]).astype("Int64")
        return counts.rename(columns={ROOT_GATE: "events"}).rename_axis(columns=None).reset_index()

    def describe_compensation(self) -> str:
        """Return the distinct sentences of `compensation`, with their tube counts if there are several."""
        counts = self.compensation["compensation"].value_counts(sort=False)
        if len(counts) == 1:
            return str(counts.index[0])
        return " ".join(f"{count} of {counts.sum()} tubes: {text}" for text, count in counts.items())
