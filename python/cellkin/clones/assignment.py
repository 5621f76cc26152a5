"""`assign_clones` and its result."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cellkin._util.resources import resolve_thread_count
from cellkin._util.validation import validate_seed
from cellkin.clones.mixture import CloneMixture, SparseMatrix, fit_clone_mixture
from cellkin.errors import InputError
from cellkin.io.recordings import as_recording
from cellkin.io.results import Result
from cellkin.recording import MISSING, Characters, Recording
from cellkin.recording.regrouping import regroup_cells

# A cell enters the recording of its clone if it is a singlet of that clone with at least this probability.
MIN_ASSIGNMENT_PROBABILITY = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Clones(Result, kind="clones"):
    """The clones of a pooled sample.

    Attributes
    ----------
    cells
        One row per cell: `cell`, `colony` (its most probable clone, or blank if it shows no integration),
        `probability` (that it is a singlet of that clone) and `doublet_probability` (that it is a doublet of
        two clones). If the input has several colonies, `sample` names the cell's colony there.
    colonies
        One row per clone, from the largest: `colony`, and its numbers of `cells` and `integrations`.
    integrations
        One row per integration of each clone: `colony`, `integration`, `detection_probability`.
    recording
        One colony per clone, for `reconstruct`. It has the cells whose `probability` is at least 0.5, and
        only the clone's own integrations.
    """

    cells: pd.DataFrame
    colonies: pd.DataFrame
    integrations: pd.DataFrame
    recording: Recording

    def __repr__(self) -> str:
        doublet_count = int((self.cells["doublet_probability"] > 0.5).sum())
        return (
            "<Clones: "
            f"{len(self.colonies):,}, with {self.colonies['cells'].sum():,} of {len(self.cells):,} cells; "
            f"doublets: {doublet_count:,}>"
        )


def assign_clones(recording: Recording, *, seed: int = 0, threads: int | None = None) -> Clones:
    """Split a pooled sample into clones, by which integrations each cell shows.

    The model is a mixture of clones, each with its own set of integrations. It allows for dropout, ambient
    RNA, integrations that clones share, and doublets of two clones.

    Parameters
    ----------
    recording
        The pooled cells, from an allele table or an AnnData. Its colonies are samples of one pool. A
        site without a known cassette counts as an integration, together with the sites that are observed in
        exactly the same cells.
    seed, threads
        Validated as elsewhere. The fit is deterministic and runs on one thread.

    Returns
    -------
    Clones

    Raises
    ------
    InputError
        If no cell shows an integration.

    Examples
    --------
    >>> frame = pd.DataFrame({"cellBC": [*"aabbccdd"], "intBC": [*"GTGTACAC"], "r1": "None"})
    >>> ck.assign_clones(ck.Characters.from_frame(frame)).cells[["cell", "colony"]]
      cell  colony
    0    a  clone2
    1    b  clone2
    2    c  clone1
    3    d  clone1
    """
    recording = as_recording(recording)
    validate_seed(seed)
    resolve_thread_count(threads)
    presence, integration_names, site_integrations = _build_presence_matrix(recording)
    if not presence.nnz:
        raise InputError(
            "no cell of recording shows an integration; check that its entries are not all missing"
        )
    mixture = fit_clone_mixture(presence)
    is_member = mixture.probabilities >= MIN_ASSIGNMENT_PROBABILITY
    cell_counts = np.bincount(mixture.clone_indices[is_member], minlength=mixture.detection.shape[0])
    # Components are in the order of their integrations' names, which breaks ties in size.
    order = np.argsort(-cell_counts, kind="stable")
    ranks = np.append(np.argsort(order), -1)
    clone_names = np.array([*(f"clone{rank + 1}" for rank in range(len(order))), ""], object)
    clone_ranks = ranks[mixture.clone_indices]
    detection = mixture.detection[order]
    entries = detection.tocoo()
    integration_counts = np.diff(detection.indptr)
    nonempty_count = np.count_nonzero(cell_counts)
    site_masks = sparse.csr_array(detection[:nonempty_count][:, site_integrations])
    site_masks.sort_indices()
    return Clones(
        cells=_build_cell_table(recording, mixture, clone_names[clone_ranks]),
        colonies=pd.DataFrame(
            {"colony": clone_names[:-1], "cells": cell_counts[order], "integrations": integration_counts}
        ),
        integrations=pd.DataFrame(
            {
                "colony": clone_names[entries.row],
                "integration": integration_names[entries.col],
                "detection_probability": entries.data,
            }
        ),
        recording=regroup_cells(
            recording,
            clone_names[:nonempty_count].tolist(),
            np.where(is_member, clone_ranks, -1),
            np.split(site_masks.indices.astype(np.intp), site_masks.indptr[1:-1]),
        ),
    )


def _build_presence_matrix(
    recording: Recording,
) -> tuple[SparseMatrix, NDArray[np.object_], NDArray[np.intp]]:
    """Return the cells-by-integrations matrix, the sorted integration names, and each site's integration."""
    blocks = []
    for block in recording.blocks:
        is_observed = (
            block.arrays["states"] != MISSING
            if isinstance(recording, Characters)
            else block.arrays["total"] > 0
        )
        rows, columns = np.nonzero(is_observed)
        shape = (block.row_count, len(recording.sites))
        blocks.append(sparse.csr_array((np.ones(len(rows)), (rows, block.site_indices[columns])), shape))
    observed = sparse.vstack(blocks, format="csc")
    cassettes = recording.layout.cassettes or {}
    first_sites: dict[bytes, str] = {}
    site_labels = [
        cassettes.get(site) or first_sites.setdefault(cells.tobytes(), site)
        for site, cells in zip(
            recording.sites, np.split(observed.indices, observed.indptr[1:-1]), strict=True
        )
    ]
    names, site_integrations = np.unique(np.array(site_labels, object), return_inverse=True)
    site_count = len(site_labels)
    membership = sparse.csr_array((np.ones(site_count), (np.arange(site_count), site_integrations)))
    return sparse.csr_array((observed @ membership) > 0, dtype=np.float64), names, site_integrations


def _build_cell_table(
    recording: Recording, mixture: CloneMixture, colonies: NDArray[np.object_]
) -> pd.DataFrame:
    identifiers = recording.metadata
    table = pd.DataFrame(
        {
            "cell": identifiers["cell"],
            "colony": colonies,
            "probability": mixture.probabilities,
            "doublet_probability": mixture.doublet_probabilities,
        }
    )
    return table.assign(sample=identifiers["colony"]) if len(recording) > 1 else table
