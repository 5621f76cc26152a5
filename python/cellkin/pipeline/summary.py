"""The statistics of a run for its report and terminal output, accumulated one chunk at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cellkin import _core
from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_colony_count
from cellkin.comparison.result import Comparison
from cellkin.pipeline.reliability import CladeReliability
from cellkin.reconstruction.chunks import ChunkResult, ColonyFailure
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.registry import METHOD_REGISTRY
from cellkin.recording import Recording
from cellkin.tree import Tree

# The report draws the leading colonies, until either limit is reached.
MAX_PREVIEW_COLONIES = 120
MAX_PREVIEW_CELLS = 30_000


class ColonyPreview(NamedTuple):
    """The data that the report needs to draw one colony. `statistics` is its row of `colonies.csv`."""

    colony: str
    tree: Tree
    recording: Recording
    statistics: Mapping[Any, Any]


@dataclass
class RunSummary:
    """Totals over the reconstructed colonies, and the full data of the leading ones.

    Attributes
    ----------
    input_descriptions
        One sentence per distinct way in which the input files were interpreted.
    confidence_kind
        The value of that column in `colonies.csv`.
    is_synchronous
        Whether the run was given `generations`.
    preview_clades
        The rows of `clades.csv` that belong to `previews`, in chunks.
    comparison
        The scores against the true trees, if any were given.
    """

    settings: ReconstructionSettings
    input_descriptions: list[str]
    colony_count: int = 0
    cell_count: int = 0
    unconverged_count: int = 0
    ignored_leaf_count: int = 0
    confidence_kind: str = ""
    is_synchronous: bool = False
    failures: list[ColonyFailure] = field(default_factory=list)
    previews: list[ColonyPreview] = field(default_factory=list)
    preview_clades: list[pd.DataFrame] = field(default_factory=list)
    comparison: Comparison | None = None
    reliability: CladeReliability = field(default_factory=CladeReliability)
    _confidence_chunks: list[FloatArray] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """Caveats that affect the interpretation of the results."""
        notes = []
        if self.unconverged_count:
            sampler = self.settings.sampler
            max_disagreement = (
                _core.posterior.DEFAULT_MAX_DISAGREEMENT
                if sampler is None or sampler.max_disagreement is None
                else sampler.max_disagreement
            )
            notes.append(
                f"MCMC did not converge for {format_colony_count(self.unconverged_count)} "
                f"(chain_disagreement >= {max_disagreement:g} in colonies.csv), so clade support there has "
                "high Monte Carlo error; --chains 8 reduces it."
            )
        if self.ignored_leaf_count:
            notes.append(
                "Leaves of the topology that are not in the recording were removed: "
                f"{self.ignored_leaf_count:,}; see the column ignored_leaves in colonies.csv."
            )
        if self.comparison is not None and METHOD_REGISTRY[self.settings.method].has_ties:
            notes.append("Scores are averaged over each colony's tied optimal trees; trees.nwk contains one.")
        return notes

    @property
    def confidences(self) -> FloatArray:
        """The confidence of each colony for which it was computed."""
        values = np.concatenate(self._confidence_chunks)
        return values[~np.isnan(values)]

    def add_chunk(self, result: ChunkResult, recording: Recording) -> None:
        self.failures.extend(result.failures)
        if not result.trees:
            return
        table = result.colony_table
        preview_rows = self._select_preview_rows(table)
        self.previews.extend(
            ColonyPreview(row["colony"], result.trees[row["colony"]], recording[row["colony"]], row)
            for row in preview_rows.to_dict("records")
        )
        if len(preview_rows):
            clades = result.tables.clade_table.to_pandas()
            self.preview_clades.append(clades[clades["colony"].isin(preview_rows["colony"])])
        self.colony_count += len(table)
        self.cell_count += int(table["cells"].sum())
        if "converged" in table:
            self.unconverged_count += int((~table["converged"].astype("boolean")).sum())
        if "ignored_leaves" in table:
            self.ignored_leaf_count += int(table["ignored_leaves"].sum())
        self.reliability.add_clades(result.tables.clade_table)
        self.confidence_kind = table["confidence_kind"].iloc[0]
        self.is_synchronous = "generations" in table
        self._confidence_chunks.append(table["confidence"].to_numpy(copy=True))

    def _select_preview_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        preceding_cell_counts = self.cell_count + table["cells"].cumsum() - table["cells"]
        remaining_count = max(MAX_PREVIEW_COLONIES - self.colony_count, 0)
        return table[preceding_cell_counts < MAX_PREVIEW_CELLS].head(remaining_count)
