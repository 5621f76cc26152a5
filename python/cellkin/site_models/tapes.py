"""The site model of tapes whose sites are edited in order, as in DNA Typewriter (Choi et al. 2022)."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import override

import numpy as np

from cellkin import _core
from cellkin.errors import InputError
from cellkin.recording import MISSING, UNEDITED, Characters
from cellkin.site_models.characters import CharacterModelSpec
from cellkin.site_models.parameters import PARAMETERS
from cellkin.site_models.priors import Priors
from cellkin.site_models.site import Site
from cellkin.site_models.spec import InitialEstimate

_MAX_TAPE_LENGTH = int(PARAMETERS["tape_length"].upper_bound)
# A gap is an unedited site before an edited one. Tapes have at most this fraction of the gaps that
# independent sites would have, which allows for misreads.
_MAX_GAP_RATIO = 0.1
# Independent sites may have no gap by chance if fewer distinct edits could follow one. The first edit of
# each site is not counted, because nested clades with one edit each have no gaps either.
_MIN_INFORMATIVE_EDIT_COUNT = 20
# The model discards a tape of which only some sites are missing, so those must be at most this fraction.
_MAX_PARTIAL_TAPE_FRACTION = 0.2


class TapeModelSpec(CharacterModelSpec):
    """Tapes to which edits append symbols at a constant rate, with the readout errors of characters."""

    name = "tapes"
    description = "tapes whose sites are edited in order"
    parameter_scopes = ("characters", "tapes")

    @override
    def is_detected(self, sample: Characters, job: _core.Job) -> bool:
        return sample.scores is None and _detect_tape_length(sample) is not None

    @override
    def estimate_initial_values(
        self,
        sample: Characters,
        parameters: Mapping[str, float],
        fixed: Collection[str],
        priors: Priors | None,
    ) -> InitialEstimate:
        if sample.scores is not None:
            raise InputError(
                "site_model 'tapes' cannot use scores; omit scores, or use site_model 'characters'"
            )
        tape_length = (
            int(parameters["tape_length"]) if "tape_length" in fixed else _detect_tape_length(sample)
        )
        if tape_length is None and not sample.layout.cassettes:
            raise InputError(
                "site_model is 'tapes', but the recording names no cassettes, and no run of consecutive "
                "sites is edited in order; fix tape_length to the number of sites per tape"
            )
        tapes = _group_sites(sample, tape_length or _MAX_TAPE_LENGTH)
        estimate = super().estimate_initial_values(sample, parameters, fixed, priors)
        # The mean number of edits is a lower bound on a tape's rate, which is returned as the fraction of
        # single targets that this rate would edit.
        edited_fractions = np.empty(len(sample.sites))
        for sites in tapes:
            edited_fractions[sites] = -np.expm1(-estimate.edited_fractions[sites].sum())
        return replace(
            estimate,
            edited_fractions=edited_fractions,
            parameters={"tape_length": max(map(len, tapes), default=_MAX_TAPE_LENGTH)},
        )

    @override
    def find_uninformed_parameters(self, sample: Characters, parameters: Mapping[str, float]) -> set[str]:
        return super().find_uninformed_parameters(sample, parameters) | {"diversity", "tape_length"}

    @override
    def complete_sites(
        self, sample: Characters, parameters: Mapping[str, float], sites: list[Site]
    ) -> list[Site]:
        """Give every site the rate of its tape, which the sampler stores at the first site."""
        sites = super().complete_sites(sample, parameters, sites)
        for tape in _group_sites(sample, int(parameters["tape_length"])):
            for index in tape[1:]:
                sites[index] = replace(sites[index], rate=sites[tape[0]].rate)
        return sites


def _group_sites(recording: Characters, tape_length: int) -> list[list[int]]:
    """Return the site indices of each tape: a cassette, or else `tape_length` consecutive sites."""
    cassettes = recording.layout.cassettes or {}
    tapes: dict[str | int, list[int]] = defaultdict(list)
    for index, site in enumerate(recording.sites):
        tapes[cassettes.get(site, index // tape_length)].append(index)
    return list(tapes.values())


def _detect_tape_length(recording: Characters) -> int | None:
    """Return the largest tape length with which the sites are edited in order, if there is one."""
    if recording.layout.cassettes:
        lengths = [_MAX_TAPE_LENGTH]
    else:
        lengths = [length for length in range(_MAX_TAPE_LENGTH, 1, -1) if len(recording.sites) % length == 0]
    return next(
        (length for length in lengths if _is_ordered(recording, _group_sites(recording, length))), None
    )


def _is_ordered(recording: Characters, tapes: list[list[int]]) -> bool:
    if max(map(len, tapes), default=0) > _MAX_TAPE_LENGTH:
        return False
    # By position within the tape, so that one boundary between two tapes cannot hide among the others.
    gap_counts = np.zeros(_MAX_TAPE_LENGTH)
    independent_gap_counts = np.zeros(_MAX_TAPE_LENGTH)
    informative_edit_count = 0
    read_count = 0
    partial_read_count = 0
    for block in recording.blocks:
        columns = {site: column for column, site in enumerate(block.site_indices.tolist())}
        for sites in tapes:
            if not (tape_columns := [columns[site] for site in sites if site in columns]):
                continue
            states = block.arrays["states"][:, tape_columns]
            states = states[:, (states != MISSING).any(axis=0)]
            is_missing = states == MISSING
            # Sites after an unedited one need not be observed.
            is_partial = (is_missing & (np.cumsum(states == UNEDITED, axis=1) == 0)).any(axis=1)
            is_read = ~is_missing.all(axis=1)
            read_count += is_read.sum()
            partial_read_count += (is_read & is_partial).sum()
            for position, (earlier, later) in enumerate(pairwise(states.T)):
                is_unedited = earlier == UNEDITED
                is_followed = (later > UNEDITED) & (earlier != MISSING)
                if is_unedited.any():
                    gap_counts[position] += (is_unedited & is_followed).sum()
                    independent_gap_counts[position] += (
                        is_unedited.sum() * is_followed.sum() / (earlier != MISSING).sum()
                    )
                    informative_edit_count += len(np.unique(later[is_followed])[1:])
    # A position at which nearly every cell is edited has too few expected gaps to outweigh its misreads.
    allowed_gap_counts = _MAX_GAP_RATIO * independent_gap_counts.sum()
    is_boundary = (gap_counts > independent_gap_counts / 2) & (gap_counts > allowed_gap_counts / 2)
    return bool(
        informative_edit_count >= _MIN_INFORMATIVE_EDIT_COUNT
        and gap_counts.sum() <= allowed_gap_counts
        and not is_boundary.any()
        and partial_read_count <= _MAX_PARTIAL_TAPE_FRACTION * read_count
    )
