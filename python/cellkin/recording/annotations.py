"""The cassettes, allele names and ambiguous entries of a recording, in the form that Rust takes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cellkin.recording.layout import RecordingLayout


@dataclass(frozen=True, eq=False)
class CoreAnnotations:
    """Each list has one item per site, or is empty. Equal names have equal identifiers."""

    cassette_ids: list[int | None]
    # The identifier of the allele name of each state from 1.
    allele_ids: list[list[int]]
    # One row per candidate of an ambiguous entry: its row index, site index and state.
    candidate_states: NDArray[np.int64]


def encode_annotations(layout: RecordingLayout) -> CoreAnnotations:
    identifiers: dict[str, int] = {}

    def encode_name(name: str) -> int:
        return identifiers.setdefault(name, len(identifiers))

    cassette_ids: list[int | None] = []
    if cassettes := layout.cassettes:
        cassette_ids = [encode_name(cassettes[site]) if site in cassettes else None for site in layout.sites]
    allele_ids = []
    if alleles := layout.alleles:
        allele_ids = [list(map(encode_name, alleles.get(site, ()))) for site in layout.sites]
    candidate_states = np.empty((0, 3), np.int64)
    if (ambiguous := layout.ambiguous) is not None:
        site_indices = pd.Index(layout.sites).get_indexer(pd.Index(ambiguous["site"]))
        candidate_states = np.column_stack([ambiguous["row"], site_indices, ambiguous["state"]])
    return CoreAnnotations(cassette_ids, allele_ids, np.ascontiguousarray(candidate_states, np.int64))
