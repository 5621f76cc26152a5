"""The keys under which cellkin stores its data in a TreeData, and the colony of each cell there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cellkin.io.anndata_source import AnnDataSource
from cellkin.io.cell_join import CellKeys, find_obs_column
from cellkin.recording.parsers.cells import COLONY_COLUMNS

# The `obst` key of a single tree, and the `obs` column in which TreeData then labels its leaves.
DEFAULT_TREE_KEY = "tree"
CHARACTERS_KEY = "characters"
COUNT_KEYS = ("total", "colocalized")
LENGTH_UNIT_KEY = "length_unit"
# The entry of `uns` that says where an export put each element, and holds what has no standard location.
EXPORT_KEY = "cellkin"


@dataclass(frozen=True)
class ObsIdentifiers:
    """The colony and cell name of each row of `obs`, and the columns that hold them."""

    keys: CellKeys
    colony_column: str | None
    cell_column: str | None

    @classmethod
    def from_anndata(cls, adata: AnnDataSource) -> ObsIdentifiers:
        obs = adata.obs
        export = read_export_description(adata)
        # Version 0.1.0 wrote no description.
        if not export and adata.read_element("uns", LENGTH_UNIT_KEY) is not None:
            export = {"colony_column": "colony", "cell_column": "cell"}
        colony_column = _get_existing_column(obs, export.get("colony_column"))
        colony_column = colony_column or find_obs_column(obs, COLONY_COLUMNS)
        cell_column = _get_existing_column(obs, export.get("cell_column"))
        keys = CellKeys.from_names(
            None if colony_column is None else obs[colony_column],
            obs.index if cell_column is None else obs[cell_column],
        )
        return cls(
            CellKeys(keys.colonies, keys.cells.where(keys.cells != "", obs.index)), colony_column, cell_column
        )


def read_export_description(adata: AnnDataSource) -> Mapping[str, Any]:
    description = adata.read_element("uns", EXPORT_KEY)
    return description if isinstance(description, Mapping) else {}


def escape_tree_key(colony: str) -> str:
    """Percent-encode slashes, because an `obst` key is a path component in a Zarr store."""
    return colony.replace("%", "%25").replace("/", "%2F")


def _get_existing_column(obs: pd.DataFrame, name: object) -> str | None:
    return name if isinstance(name, str) and name in obs else None
