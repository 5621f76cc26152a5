"""A forward simulator of the effects in real recorders, which shares no code or time grid with the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

import cellkin as ck

CYCLE_LOG_SPREAD = 0.25
SITE_RATE_LOG_SPREAD = 0.3
# States from here up are deletions, each of which is a new allele.
FIRST_DELETION_STATE = 10_000


@dataclass(frozen=True)
class Design:
    """An experiment of unit duration. A rate counts events per experiment."""

    cell_count: int = 800
    sampled_fraction: float = 0.5
    cassette_count: int = 10
    cassette_size: int = 3
    # Per site, or per tape if `is_ordered`.
    rate: float = 1.3
    outcome_count: int = 50
    is_ordered: bool = False
    # The fraction of cuts that delete through to another site of the cassette.
    deletion_fraction: float = 0.0
    silencing_rate: float = 0.05
    dropout: float = 0.08
    misread: float = 0.0
    doublet_fraction: float = 0.0
    # Whether a doublet shows both states where its cells differ, and not each cassette of one cell.
    has_ambiguous_doublets: bool = False
    # The fraction of entries that also list the state of a random other cell.
    ambiguous_fraction: float = 0.0
    # The probability that a daughter's lineage starts to divide `growth_factor` times as fast.
    growth_change_probability: float = 0.0
    growth_factor: float = 1.6


class SimulatedColony(NamedTuple):
    recording: ck.Characters
    truth: ck.Tree
    singlets: list[str]


def simulate_genealogy(design, rng):
    """Return the parent and the end time of each cell cycle in order of birth, and the sampled cells."""
    parents = [-1]
    speeds = [1.0]
    ends = [rng.lognormal(0, CYCLE_LOG_SPREAD)]
    living = [0]
    while len(living) < design.cell_count / design.sampled_fraction:
        mother = living.pop(int(np.argmin([ends[cell] for cell in living])))
        for _ in range(2):
            has_changed = rng.random() < design.growth_change_probability
            speeds.append(design.growth_factor if has_changed else speeds[mother])
            living.append(len(parents))
            parents.append(mother)
            ends.append(ends[mother] + rng.lognormal(0, CYCLE_LOG_SPREAD) / speeds[-1])
    duration = min(ends[cell] for cell in living)
    return (
        np.array(parents),
        np.minimum(np.array(ends) / duration, 1),
        rng.choice(living, design.cell_count, False),
    )


def simulate_states(design, parents, ends, frequencies, rng):
    """Return the states at the end of each cycle, as cycles by cassettes by sites. A silenced site is -1."""
    shape = (design.cassette_count, design.cassette_size)
    rates = design.rate * rng.lognormal(
        0, SITE_RATE_LOG_SPREAD, (shape[0], 1) if design.is_ordered else shape
    )
    states = np.zeros((len(parents), *shape), int)
    next_deletion_state = FIRST_DELETION_STATE
    for node, parent in enumerate(parents):
        state = states[node]
        length = ends[node] - (ends[parent] if node else 0)
        if node:
            state[:] = states[parent]
        cuts = np.repeat(np.arange(rates.size), rng.poisson(rates * length).ravel())
        for cassette, site in zip(*np.unravel_index(rng.permutation(cuts), rates.shape), strict=True):
            position = (state[cassette] == 0).argmax() if design.is_ordered else site
            if state[cassette, position] != 0:
                continue
            if rng.random() < design.deletion_fraction:
                other = rng.choice(np.delete(np.arange(design.cassette_size), position))
                state[cassette, min(position, other) : max(position, other) + 1] = next_deletion_state
                next_deletion_state += 1
            else:
                state[cassette, position] = 1 + rng.choice(design.outcome_count, p=frequencies)
        state[rng.random(design.cassette_count) < design.silencing_rate * length] = -1
    return states


def simulate_colony(design, seed):
    """Simulate one colony as a bare matrix. One seed gives one genealogy, whatever the recorder's effects."""
    genealogy_rng, edit_rng, rng = np.random.default_rng(seed).spawn(3)
    parents, ends, cells = simulate_genealogy(design, genealogy_rng)
    frequencies = 1 / np.arange(1, design.outcome_count + 1)
    frequencies /= frequencies.sum()
    states = simulate_states(design, parents, ends, frequencies, edit_rng)
    states[rng.random(states.shape[:2]) < design.dropout] = -1
    calls = states[cells]
    is_misread = (rng.random(calls.shape) < design.misread) & (calls >= 0)
    calls = np.where(is_misread, rng.permuted(calls, axis=0), calls)

    is_doublet = rng.random(len(cells)) < design.doublet_fraction
    second_calls = states[rng.choice(np.flatnonzero(ends == 1), len(cells))]
    second_calls[~is_doublet] = -1
    is_replaced = (calls < 0) | (
        (rng.random((*calls.shape[:2], 1)) < 0.5) & (not design.has_ambiguous_doublets)
    )
    calls = np.where(is_replaced & (second_calls >= 0), second_calls, calls)
    if not design.has_ambiguous_doublets:
        is_ambiguous = rng.random(calls.shape) < design.ambiguous_fraction
        second_calls = np.where(is_ambiguous, rng.permuted(calls, axis=0), -1)

    names = [f"c{index}" for index in range(len(cells))]
    matrix = build_matrix(
        calls.reshape(len(cells), -1), second_calls.reshape(len(cells), -1), names, design, rng
    )
    node_names = [f"n{node}" for node in range(len(parents))]
    for cell, name in zip(cells, names, strict=True):
        node_names[cell] = name
    truth = ck.Tree.from_parents(parents, names=node_names).subset(names)
    return SimulatedColony(ck.Characters(matrix), truth, np.array(names)[~is_doublet].tolist())


def build_matrix(calls, second_calls, names, design, rng):
    """Combine two calls into ambiguous entries. Except on tapes, each site numbers its own states."""
    columns = {}
    for site, pairs in enumerate(np.stack([calls.T, second_calls.T], axis=2)):
        edits = np.unique(pairs[pairs > 0])
        new_states = edits if design.is_ordered else 1 + rng.permutation(len(edits))
        numbering = {-1: -1, 0: 0} | dict(zip(edits.tolist(), new_states.tolist(), strict=True))
        columns[f"r{site + 1}"] = [
            (numbering[first], numbering[second])
            if first != second and min(first, second) >= 0
            else numbering[first]
            for first, second in pairs.tolist()
        ]
    return pd.DataFrame(columns, names)
