"""Conversion of characters to the long layout."""

import numpy as np
import pandas as pd

from cellkin.recording.characters import Characters
from cellkin.recording.symbols import MISSING


def build_long_frame(recording: Characters) -> pd.DataFrame | None:
    """Return one row per cell and observed cassette, or None unless the sites came from a long table."""
    cassettes = recording.layout.cassettes or {}
    if len(cassettes) < len(recording.sites) or not all(
        site.startswith(f"{name}_") for site, name in cassettes.items()
    ):
        return None
    frames = []
    for colony in recording:
        part = recording[colony].drop_absent_sites()
        wide = part.to_frame(alleles=True)
        metadata = wide.drop(columns=list(part.sites))
        for cassette, table in part.cassettes.groupby("cassette", sort=False):
            sites = wide[table["site"]].set_axis(
                [site.removeprefix(f"{cassette}_") for site in table["site"]], axis=1
            )
            is_observed = ~sites.isin(["", MISSING]).to_numpy().all(axis=1)
            frame = pd.concat(
                [metadata.iloc[:, :2].assign(intBC=cassette), sites, metadata.iloc[:, 2:]], axis=1
            )
            frames.append(frame[np.asarray(is_observed)])
    return pd.concat(frames, ignore_index=True)
