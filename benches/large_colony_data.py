"""One large simulated colony, and its FastTree reconstruction.

python benches/large_colony_data.py CELL_COUNT SEED OUTPUT_DIRECTORY

writes the character matrix n<CELL_COUNT>_s<SEED>.csv and the true tree n<CELL_COUNT>_s<SEED>.nwk. The
simulator shares no code or time grid with the model or with `ck.simulate`.
"""

import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import cellkin as ck

# In the order of FastTree's matrix files. The first one is the unedited state.
AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
OUTGROUP_NAME = "unedited_outgroup"


@dataclass(frozen=True)
class Design:
    """The recorder and the growth of the colony. Fractions are expected values at the time of sampling."""

    cassette_count: int = 20
    cassette_size: int = 3
    outcome_count: int = 8
    # The probabilities of the outcomes at each site are drawn from a symmetric Dirichlet distribution.
    outcome_concentration: float = 1.0
    edited_fraction: float = 0.6
    # Silencing is heritable and dropout is not. Both remove whole cassettes: 15% of them in total.
    silenced_fraction: float = 0.05
    dropout: float = 0.105
    # The probability that an observed entry is replaced by a uniformly random other state.
    misread: float = 0.0
    # The shape of the gamma distribution of cell cycles.
    cycle_shape: float = 10.0
    sampled_fraction: float = 0.5


DEFAULT_DESIGN = Design()


class Genealogy(NamedTuple):
    """Every cell that lived, by generation. Time runs from 0 to 1."""

    # For each generation: the index of each cell's parent in the previous one, and the cell's lifetime.
    parents: list[np.ndarray]
    lifetimes: list[np.ndarray]
    # For each generation: whether each cell is alive at time 1.
    is_alive: list[np.ndarray]


class SimulatedColony(NamedTuple):
    # One row per sampled cell: 0 is unedited and -1 is missing.
    matrix: pd.DataFrame
    tree: ck.Tree


class FastTreeResult(NamedTuple):
    tree: ck.Tree
    cpu_seconds: float


def simulate_genealogy(final_cell_count, cycle_shape, generator):
    """Grow a colony from one cell, up to the division that would exceed `final_cell_count` cells."""
    parents, birth_times, end_times = [], [], []
    parent_indices, births = np.zeros(1, dtype=int), np.zeros(1)
    stop_time = np.inf
    while births.size:
        ends = births + generator.gamma(cycle_shape, 1 / cycle_shape, births.size)
        parents.append(parent_indices)
        birth_times.append(births)
        end_times.append(ends)
        # Later generations can only add earlier divisions, so this bound decreases to the exact time.
        all_ends = np.concatenate(end_times)
        if all_ends.size >= final_cell_count:
            stop_time = np.partition(all_ends, final_cell_count - 1)[final_cell_count - 1]
        parent_indices = np.flatnonzero(ends < stop_time).repeat(2)
        births = ends[parent_indices]
    intervals = list(zip(birth_times, end_times, strict=True))
    return Genealogy(
        parents,
        [np.maximum(np.minimum(ends, stop_time) - births, 0) / stop_time for births, ends in intervals],
        [(births < stop_time) & (ends >= stop_time) for births, ends in intervals],
    )


def sample_tree(genealogy, cell_count, generator):
    """Sample living cells. Returns the parents and branch lengths of their tree, and its nodes by depth."""
    offsets = np.cumsum([0, *map(len, genealogy.parents)])
    parents = np.concatenate(
        [[-1], *(indices + offset for indices, offset in zip(genealogy.parents[1:], offsets, strict=False))]
    )
    lengths = np.concatenate(genealogy.lifetimes)
    generations = [np.arange(start, end) for start, end in pairwise(offsets)]
    is_kept = np.zeros(parents.size, dtype=bool)
    living_cells = np.flatnonzero(np.concatenate(genealogy.is_alive))
    is_kept[generator.choice(living_cells, cell_count, replace=False)] = True
    for cells in reversed(generations[1:]):
        is_kept[parents[cells[is_kept[cells]]]] = True
    is_unary = np.bincount(parents[1:][is_kept[1:]], minlength=parents.size) == 1
    for cells in generations[1:]:
        cells = cells[is_unary[parents[cells]]]
        lengths[cells] += lengths[parents[cells]]
        parents[cells] = parents[parents[cells]]
    is_kept &= ~is_unary
    new_indices = np.append(np.cumsum(is_kept) - 1, -1)
    levels = [new_indices[cells[is_kept[cells]]] for cells in generations]
    return new_indices[parents[is_kept]], lengths[is_kept], levels


def evolve_states(parents, lengths, levels, outcome_probabilities, final_fraction, generator):
    """Simulate irreversible changes from state 0 that reach `final_fraction` of the entries at time 1.

    `outcome_probabilities` has one row per column of the result, and one column per state from 1.
    """
    thresholds = outcome_probabilities.cumsum(axis=1)[:, :-1]
    # The last row is the founder, which the root's parent index of -1 selects.
    states = np.zeros((parents.size + 1, len(thresholds)), dtype=np.int8)
    probabilities = 1 - (1 - final_fraction) ** lengths
    for nodes in levels:
        rows = states[parents[nodes]]
        is_changed = (generator.random(rows.shape, np.float32) < probabilities[nodes, None]) & (rows == 0)
        _, columns = is_changed.nonzero()
        rows[is_changed] = 1 + (generator.random((columns.size, 1)) > thresholds[columns]).sum(axis=1)
        states[nodes] = rows
    return states[:-1]


def simulate_colony(cell_count, seed, design=DEFAULT_DESIGN):
    """Simulate `cell_count` sampled cells, whose row order and names are independent of their tree."""
    generator = np.random.default_rng([seed, cell_count])
    genealogy = simulate_genealogy(round(cell_count / design.sampled_fraction), design.cycle_shape, generator)
    branches = sample_tree(genealogy, cell_count, generator)
    parents, lengths, _ = branches
    leaves = generator.permutation(np.setdiff1d(np.arange(parents.size), parents))
    site_count = design.cassette_count * design.cassette_size
    outcomes = generator.dirichlet(np.full(design.outcome_count, design.outcome_concentration), site_count)
    states = evolve_states(*branches, outcomes, design.edited_fraction, generator)[leaves]
    single_outcome = np.ones((design.cassette_count, 1))
    is_lost = evolve_states(*branches, single_outcome, design.silenced_fraction, generator)[leaves] > 0
    is_lost |= generator.random(is_lost.shape, np.float32) < design.dropout
    is_misread = generator.random(states.shape, np.float32) < design.misread
    shifts = generator.integers(1, design.outcome_count + 1, is_misread.sum())
    states[is_misread] = (states[is_misread] + shifts) % (design.outcome_count + 1)
    states[is_lost.repeat(design.cassette_size, axis=1)] = -1

    cell_names = [f"c{index}" for index in generator.permutation(cell_count)]
    node_names = np.full(parents.size, "", dtype=object)
    node_names[leaves] = cell_names
    site_names = [
        f"int{cassette + 1}_r{position + 1}"
        for cassette in range(design.cassette_count)
        for position in range(design.cassette_size)
    ]
    return SimulatedColony(
        pd.DataFrame(states, index=pd.Index(cell_names, name="cell"), columns=site_names),
        ck.Tree.from_parents(parents, node_names.tolist(), length=lengths),
    )


def write_colony(cell_count, seed, output_directory, design=DEFAULT_DESIGN):
    """Simulate a colony, and return the paths of its character matrix and of its true tree."""
    colony = simulate_colony(cell_count, seed, design)
    stem = Path(output_directory) / f"n{cell_count}_s{seed}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    matrix_path, tree_path = stem.with_suffix(".csv"), stem.with_suffix(".nwk")
    colony.matrix.to_csv(matrix_path)
    tree_path.write_text(colony.tree.to_newick() + "\n")
    return matrix_path, tree_path


def write_distance_files(prefix):
    """Write the files of `fasttree -matrix`: distances of 1 from the unedited state, and 2 between edits."""
    distances = 2 * (1 - np.eye(len(AMINO_ACIDS)))
    distances[0] /= 2
    distances[:, 0] /= 2
    eigenvalues, eigenvectors = np.linalg.eigh(distances)
    codes = list(AMINO_ACIDS)
    for suffix, values in {".distances": distances, ".inverses": eigenvectors.T}.items():
        pd.DataFrame(values, codes, codes).to_csv(prefix.with_suffix(suffix), sep="\t", index_label=False)
    np.savetxt(prefix.with_suffix(".eigenvalues"), eigenvalues)


def root_at_outgroup(tree):
    """Root `tree` where the leaf OUTGROUP_NAME attaches, and remove that leaf."""
    names = list(tree.names)
    parents = np.array(tree.parent)
    outgroup = names.index(OUTGROUP_NAME)
    node, new_parent = parents[outgroup], -1
    while node >= 0:
        old_parent = parents[node]
        parents[node] = new_parent
        node, new_parent = old_parent, node
    del names[outgroup]
    return ck.Tree.from_parents(np.delete(parents - (parents > outgroup), outgroup), names)


def run_fasttree(matrix_path):
    """Run `fasttree -noml -nome` on a matrix of up to 19 outcomes, and root its tree on an unedited row.

    The CPU time is that of FastTree alone, without the conversion of its input and output.
    """
    matrix = pd.read_csv(matrix_path, index_col=0)
    letters = np.frombuffer(f"{AMINO_ACIDS}-".encode(), dtype="S1")[matrix.to_numpy()]
    sequences = dict(zip(matrix.index, (row.tobytes().decode() for row in letters), strict=True))
    sequences[OUTGROUP_NAME] = AMINO_ACIDS[0] * matrix.shape[1]
    with tempfile.TemporaryDirectory() as directory:
        prefix = Path(directory) / "edits"
        write_distance_files(prefix)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        process = subprocess.run(
            ["fasttree", "-noml", "-nome", "-nosupport", "-quiet", "-nopr", "-matrix", prefix],
            input="".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items()),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return FastTreeResult(root_at_outgroup(ck.Tree.from_newick(process.stdout)), cpu_seconds)


if __name__ == "__main__":
    print(*write_colony(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
