"""Counts of a run's clades by size and by reliability, and their description in plain terms."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

# The support, or else the transfer support, at which a clade counts as reliable.
MIN_RELIABLE_SUPPORT = 0.9
_MIN_CLADE_SIZES = (2, 5, 20, 100, 1000)
_CLASS_NAMES = ("exact", "approximate", "uncertain")


@dataclass
class CladeReliability:
    """The clades of timed trees, without their roots.

    Attributes
    ----------
    counts
        The number of clades by size range and class. A clade is *exact* if its support is at least
        `MIN_RELIABLE_SUPPORT`, *approximate* if only its transfer support is, and otherwise *uncertain*.
    max_clade_count
        The number of clades that binary trees of the same cells would have.
    """

    counts: NDArray[np.int64] = field(
        default_factory=lambda: np.zeros((len(_MIN_CLADE_SIZES), len(_CLASS_NAMES)), np.int64)
    )
    max_clade_count: int = 0

    def add_clades(self, clade_table: pa.Table) -> None:
        nodes, sizes, supports, transfer_supports = (
            clade_table[name].to_numpy() for name in ("node", "cells", "support", "transfer_support")
        )
        is_root = nodes == 0
        self.max_clade_count += int((sizes[is_root] - 2).sum())
        classes = np.select(
            [supports >= MIN_RELIABLE_SUPPORT, transfer_supports >= MIN_RELIABLE_SUPPORT], [0, 1], 2
        )
        size_ranges = np.digitize(sizes, _MIN_CLADE_SIZES) - 1
        np.add.at(self.counts, (size_ranges[~is_root], classes[~is_root]), 1)

    def build_table(self) -> pd.DataFrame:
        """Build one row per size range that has clades, from the largest to the smallest."""
        labels = [
            *(f"{start:,} to {end - 1:,}" for start, end in pairwise(_MIN_CLADE_SIZES)),
            f"{_MIN_CLADE_SIZES[-1]:,} or more",
        ]
        columns = {"cells in the clade": labels, **dict(zip(_CLASS_NAMES, self.counts.T, strict=True))}
        return pd.DataFrame(columns)[self.counts.any(axis=1)][::-1]

    def describe_clades(self) -> list[str]:
        """Describe how much of the trees is resolved, and which clade sizes are reliable."""
        if not self.max_clade_count:
            return []
        exact_count, approximate_count, uncertain_count = self.counts.sum(axis=0).tolist()
        clade_count = exact_count + approximate_count + uncertain_count
        if not clade_count:
            return ["The recording does not support any grouping of the cells."]
        sentences = [
            f"Resolved clades: {clade_count:,} of a possible {self.max_clade_count:,}. "
            f"Reliable as exact cell sets: {exact_count:,}; reliable apart from a few cells: "
            f"{approximate_count:,}; uncertain: {uncertain_count:,}."
        ]
        table = self.build_table().set_index("cells in the clade")
        is_reliable = table["uncertain"] <= table["exact"] + table["approximate"]
        for is_selected, verdict in ((is_reliable, "reliable"), (~is_reliable, "uncertain")):
            if is_selected.all():
                sentences.append(f"Most clades of every size are {verdict}.")
            elif is_selected.any():
                sentences.append(f"Most clades are {verdict} at {', '.join(table.index[is_selected])} cells.")
        return sentences
