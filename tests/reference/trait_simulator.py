"""An event-driven simulator of colonies, traits and barcodes, which shares no code with cellkin's models.

Cell cycles have gamma-distributed lengths with mean 1. Traits switch and scratchpads collapse in continuous
time, and each barcode is read out with Poisson transcripts and false colocalization in both directions.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

import cellkin as ck

CYCLE_SHAPE = 16
BARCODE_COUNT = 13
# The expected collapses of a scratchpad during the whole experiment, if it could collapse repeatedly.
COLLAPSE_HAZARD = 0.7
MEAN_TRANSCRIPTS = 5
COLOCALIZATION_PROBABILITIES = (0.92, 0.05)


class Experiment(NamedTuple):
    trees: ck.Trees
    readout: pd.DataFrame
    # The columns colony, cell and state, which is the index of the state.
    cells: pd.DataFrame
    transition_count: int


def simulate_experiment(rng, colony_count, duration, rates, founder_distribution, cycle_means=None):
    """`rates` is a matrix with a zero diagonal. `cycle_means` has one mean per state at birth."""
    rates = np.asarray(rates, float)
    integration_counts = 1 + np.arange(BARCODE_COUNT) % 2
    barcodes = np.repeat(np.arange(BARCODE_COUNT), integration_counts)
    trees = {}
    rows = []
    collapse_patterns = []
    transition_count = 0
    for colony in (f"colony{index}" for index in range(colony_count)):
        parents, lengths, names = [], [], []
        founder_state = rng.choice(len(rates), p=founder_distribution)
        stack = [(-1, 0.0, founder_state, np.zeros(len(barcodes), bool))]
        while stack:
            parent, birth_time, state, is_collapsed = stack.pop()
            cycle = rng.gamma(CYCLE_SHAPE, (1 if cycle_means is None else cycle_means[state]) / CYCLE_SHAPE)
            end_time = min(birth_time + cycle * (rng.random() if parent < 0 else 1), duration)
            time = birth_time
            while (exit_rate := rates[state].sum()) and (
                time := time + rng.exponential(1 / exit_rate)
            ) < end_time:
                state = rng.choice(len(rates), p=rates[state] / exit_rate)
                transition_count += 1
            collapse_times = rng.exponential(duration / COLLAPSE_HAZARD, len(barcodes))
            is_collapsed = is_collapsed | (collapse_times < end_time - birth_time)
            parents.append(parent)
            lengths.append(end_time - birth_time)
            names.append(f"cell{rng.integers(10**12)}" if end_time == duration else "")
            if end_time == duration:
                rows.append((colony, names[-1], state))
                collapse_patterns.append(is_collapsed)
            else:
                stack += [(len(parents) - 1, end_time, state, is_collapsed)] * 2
        trees[colony] = ck.Tree.from_parents(parents, names, length=lengths)
    cells = pd.DataFrame(rows, columns=["colony", "cell", "state"])
    totals = rng.poisson(MEAN_TRANSCRIPTS, (len(cells), len(barcodes)))
    colocalized = rng.binomial(totals, np.take(COLOCALIZATION_PROBABILITIES, collapse_patterns))
    membership = np.eye(BARCODE_COUNT, dtype=int)[barcodes]
    readout = cells.loc[cells.index.repeat(BARCODE_COUNT), ["colony", "cell"]].assign(
        barcode=[f"b{index}" for index in range(BARCODE_COUNT)] * len(cells),
        total=(totals @ membership).ravel(),
        colocalized=(colocalized @ membership).ravel(),
    )
    return Experiment(ck.Trees.from_mapping(trees), readout.reset_index(drop=True), cells, transition_count)
