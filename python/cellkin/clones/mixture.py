"""A Bernoulli mixture of integration sets, with doublets, fitted by EM.

A clone carries a set of integrations, and a cell shows each with that integration's detection probability.
Any other integration appears with its ambient probability. A doublet shows the integrations of two clones.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from cellkin._util.arrays import FloatArray

type SparseMatrix = Any  # a scipy.sparse.csr_array; SciPy has no type stubs

_MAX_ITERATIONS = 30
# Iteration stops when fewer than this fraction of the cells change their clone.
_CHANGE_TOLERANCE = 1e-4
# A clone carries an integration that at least this fraction of its cells show. Doublets and ambient RNA give
# less.
_MIN_DETECTION = 0.2
_MAX_DETECTION = 0.99
# Detection probabilities are shrunk toward the sample's mean with the weight of this many cells.
_PRIOR_CELL_COUNT = 2
# An integration that this many cells show can found a clone in the first round.
_MIN_SEED_CELL_COUNT = 3
# A component is redundant if larger clones carry this fraction of its integrations.
_MIN_REDUNDANT_FRACTION = 0.75
_INITIAL_DOUBLET_RATE = 0.05


@dataclass(frozen=True)
class CloneMixture:
    """The fitted model, and the assignment of each cell.

    `detection` has shape (clones, integrations). `clone_indices` is -1 for a cell without any integration.
    For a doublet it is the clone that explains more of the cell.
    """

    detection: SparseMatrix
    clone_indices: NDArray[np.intp]
    probabilities: FloatArray
    doublet_probabilities: FloatArray


def fit_clone_mixture(presence: SparseMatrix) -> CloneMixture:
    """Fit the model to a binary matrix of cells by integrations."""
    has_integration = np.diff(presence.indptr) > 0
    detection = sparse.csr_array((0, presence.shape[1]))
    is_unexplained = has_integration
    # The second round finds the clones that are too small for the first.
    for min_cell_count in (_MIN_SEED_CELL_COUNT, 1):
        detection = sparse.vstack(
            [detection, _seed_clones(presence[is_unexplained], min_cell_count)], format="csr"
        )
        if detection.shape[0]:
            mixture = _run_em(presence, detection)
            detection = mixture.detection
            is_unexplained = has_integration & (mixture.clone_indices < 0)
        if not is_unexplained.any():
            break
    return mixture


def _seed_clones(presence: SparseMatrix, min_cell_count: int) -> SparseMatrix:
    """Propose one clone per distinct set of integrations that co-occur with an integration."""
    cell_counts = presence.sum(axis=0)
    seeds = np.flatnonzero(cell_counts >= min_cell_count)
    profiles = _drop_rare_entries(
        sparse.diags_array(1 / cell_counts[seeds]) @ (presence[:, seeds].T @ presence)
    )
    # An integration that several clones share has the union of their sets. EM assigns no cell to that union.
    first_rows = {row.tobytes(): index for index, row in reversed(list(enumerate(_split_rows(profiles))))}
    return profiles[sorted(first_rows.values())]


def _run_em(presence: SparseMatrix, detection: SparseMatrix) -> CloneMixture:
    cell_count = presence.shape[0]
    clone_sizes = np.ones(detection.shape[0])
    ambient = np.full(presence.shape[1], 1 / (cell_count + 1))
    doublet_rate = _INITIAL_DOUBLET_RATE
    previous_counts = None
    for _ in range(_MAX_ITERATIONS):
        mixture = _assign_cells(presence, detection, clone_sizes / clone_sizes.sum(), ambient, doublet_rate)
        cells = np.flatnonzero(mixture.clone_indices >= 0)
        clones = mixture.clone_indices[cells]
        cell_counts = np.bincount(clones, minlength=detection.shape[0])
        if (
            previous_counts is not None
            and np.abs(cell_counts - previous_counts).sum() <= _CHANGE_TOLERANCE * cell_count
        ):
            break
        singlet_weights = 1 - mixture.doublet_probabilities[cells]
        membership = sparse.csr_array((singlet_weights, (clones, cells)), (detection.shape[0], cell_count))
        clone_sizes = membership.sum(axis=1)
        observed_counts = membership @ presence
        frequencies = _drop_rare_entries(
            sparse.diags_array(1 / np.maximum(clone_sizes, 1e-9)) @ observed_counts
        )
        kept = _find_distinct_clones(frequencies, clone_sizes)
        carried = (frequencies[kept] > 0).astype(np.float64)
        carried_counts = observed_counts[kept].multiply(carried)
        clone_sizes = clone_sizes[kept]
        mean_detection = carried_counts.sum() / (clone_sizes @ carried).sum()
        shrunk_counts = carried_counts + _PRIOR_CELL_COUNT * mean_detection * carried
        detection = sparse.csr_array(
            sparse.diags_array(1 / (clone_sizes + _PRIOR_CELL_COUNT)) @ shrunk_counts
        )
        ambient_counts = observed_counts[kept].sum(axis=0) - carried_counts.sum(axis=0)
        ambient = (np.maximum(ambient_counts, 0) + 0.5) / (clone_sizes.sum() - clone_sizes @ carried + 1)
        doublet_rate = (mixture.doublet_probabilities[cells].sum() + 0.5) / (len(cells) + 1)
        previous_counts = cell_counts[kept] if len(kept) == len(cell_counts) else None
    return mixture


def _assign_cells(
    presence: SparseMatrix,
    detection: SparseMatrix,
    fractions: FloatArray,
    ambient: FloatArray,
    doublet_rate: float,
) -> CloneMixture:
    """Compute the posterior over the clones that share an integration with each cell, and their doublets."""
    carried_probabilities = np.minimum(detection.data, _MAX_DETECTION)
    ambient_probabilities = np.minimum(ambient[detection.indices], carried_probabilities / 2)
    log_odds = detection.copy()
    log_odds.data = special.logit(carried_probabilities) - special.logit(ambient_probabilities)
    log_absence = detection.copy()
    log_absence.data = np.log1p(-carried_probabilities) - np.log1p(-ambient_probabilities)
    log_priors = np.log(fractions) + log_absence.sum(axis=1)
    clone_indices, best_scores, singlet_scores = _score_clones(presence @ log_odds.T, log_priors)
    # The second clone of a doublet must explain integrations that the first does not carry.
    is_assigned = clone_indices >= 0
    selector = sparse.csr_array(
        (np.ones(is_assigned.sum()), (np.flatnonzero(is_assigned), clone_indices[is_assigned])),
        (len(clone_indices), detection.shape[0]),
    )
    remainder = presence - presence.multiply(selector @ (detection > 0))
    _, _, partner_scores = _score_clones(remainder @ log_odds.T, log_priors)
    with np.errstate(invalid="ignore"):
        doublet_log_odds = (
            special.logit(doublet_rate) + np.log(2) + best_scores + partner_scores - singlet_scores
        )
        doublet_probabilities = special.expit(doublet_log_odds)
        probabilities = np.exp(best_scores - singlet_scores) * (1 - doublet_probabilities)
    return CloneMixture(detection, clone_indices, probabilities, doublet_probabilities)


def _score_clones(
    log_odds: SparseMatrix, log_priors: FloatArray
) -> tuple[NDArray[np.intp], FloatArray, FloatArray]:
    """Return each row's best stored clone or -1, its log score, and the log of the row's summed scores."""
    log_odds = sparse.csr_array(log_odds)
    log_odds.eliminate_zeros()
    log_odds.sort_indices()
    candidate_counts = np.diff(log_odds.indptr)
    rows = np.repeat(np.arange(len(candidate_counts)), candidate_counts)
    scores = log_odds.data + log_priors[log_odds.indices]
    best_scores = np.full(len(candidate_counts), -np.inf)
    np.maximum.at(best_scores, rows, scores)
    clone_indices = np.full(len(candidate_counts), -1)
    best_entries = np.flatnonzero(scores == best_scores[rows])[::-1]
    clone_indices[rows[best_entries]] = log_odds.indices[best_entries]
    with np.errstate(divide="ignore"):
        log_sums = np.log(np.bincount(rows, np.exp(scores - best_scores[rows]), len(candidate_counts)))
    return clone_indices, best_scores, best_scores + log_sums


def _find_distinct_clones(frequencies: SparseMatrix, clone_sizes: FloatArray) -> NDArray[np.intp]:
    """Drop empty components, and those that are a subclone of a larger one or a doublet of two."""
    integration_sets = [set(row.tolist()) for row in _split_rows(frequencies)]
    carriers: dict[int, list[int]] = {}
    kept = []
    for clone in np.argsort(-clone_sizes, kind="stable").tolist():
        own = integration_sets[clone]
        if clone_sizes[clone] < 0.5 or not own:
            continue
        relatives = sorted({other for integration in own for other in carriers.get(integration, ())})
        overlaps = sorted((own & integration_sets[other] for other in relatives), key=len, reverse=True)
        is_variant = any(
            len(own & integration_sets[other])
            >= _MIN_REDUNDANT_FRACTION * min(len(own), len(integration_sets[other]))
            for other in relatives
        )
        is_doublet = any(
            len(overlaps[0] | other) >= _MIN_REDUNDANT_FRACTION * len(own) for other in overlaps[1:]
        )
        if not is_variant and not is_doublet:
            kept.append(clone)
            for integration in own:
                carriers.setdefault(integration, []).append(clone)
    return np.array(sorted(kept), np.intp)


def _drop_rare_entries(frequencies: SparseMatrix) -> SparseMatrix:
    frequencies = sparse.csr_array(frequencies)
    frequencies.data[frequencies.data < _MIN_DETECTION] = 0
    frequencies.eliminate_zeros()
    frequencies.sort_indices()
    return frequencies


def _split_rows(matrix: SparseMatrix) -> list[NDArray[np.int32]]:
    return np.split(matrix.indices, matrix.indptr[1:-1]) if matrix.shape[0] else []
