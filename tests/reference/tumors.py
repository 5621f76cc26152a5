"""A simulator of growing clones with known drivers, heritable genes, fates and positions.

It shares no code with `cellkin.simulate`. Cell cycles are gamma distributed, cells die, and time runs from 0
to 1.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import cellkin as ck
from cellkin.tree import to_core_forest


@dataclass
class Tumor:
    """The genealogy of the sampled cells. Parents precede their children, and node 0 is the MRCA."""

    parents: np.ndarray
    times: np.ndarray
    fitness: np.ndarray
    growth_rate: float
    sampling_fraction: float

    def __post_init__(self):
        self.lengths = self.times - np.where(self.parents < 0, 0, self.times[self.parents])
        self.leaves = np.flatnonzero(self.times == 1)
        self.cells = [f"c{leaf}" for leaf in self.leaves]

    def build_tree(self, *, has_lengths=True):
        names = [f"c{node}" if time == 1 else "" for node, time in enumerate(self.times)]
        if not has_lengths:
            return ck.Tree.from_parents(self.parents, names)
        return ck.Tree.from_parents(self.parents, names, length=self.lengths, unit="time")

    def count_lineages(self, times):
        return 1 + np.searchsorted(np.sort(self.times[self.times < 1]), times)

    def evolve(self, founder_state, update_state):
        """Apply `update_state(state, start_time, end_time)` along each branch; return the cells' states."""
        states = []
        for parent, time, length in zip(self.parents, self.times, self.lengths, strict=True):
            states.append(update_state(founder_state if parent < 0 else states[parent], time - length, time))
        return np.array([states[leaf] for leaf in self.leaves])

    def simulate_brownian(self, rng, column_count):
        """Simulate columns whose variance grows by 1 per unit of time."""
        return self.evolve(
            np.zeros(column_count),
            lambda state, start, end: state + rng.normal(0, np.sqrt(end - start), column_count),
        )

    def simulate_characters(self, rng, site_count=40, edit_rate=1.2, dropout=0.1):
        probabilities = rng.dirichlet(np.full(30, 0.5))

        def edit_sites(state, start, end):
            is_edited = (state == 0) & (rng.exponential(1 / edit_rate, site_count) < end - start)
            return np.where(is_edited, 1 + rng.choice(30, site_count, p=probabilities), state)

        states = self.evolve(np.zeros(site_count, int), edit_sites)
        states[rng.random(states.shape) < dropout] = -1
        return pd.DataFrame(states, columns=[f"r{site}" for site in range(site_count)]).assign(
            cell=self.cells
        )

    def simulate_fates(self, rng):
        """Commit lineages to the progenitor AB or CD at time 0.4, and to one of its two fates at 0.75."""

        def commit(state, start, end):
            if start < 0.4 <= end:
                state = rng.choice(["AB", "CD"])
            return rng.choice(list(state)) if start < 0.75 <= end else state

        return self.evolve("", commit)


def simulate_tumor(
    rng,
    cell_count,
    *,
    sampling_fraction=0.3,
    cycle_shape=1,
    death=0.1,
    driver_fitness=None,
    driver_generation=4,
):
    """Simulate a clone of about `cell_count` sampled cells. A driver holds 20% to 80% of them."""
    growth_rate = np.log(cell_count / sampling_fraction / (1 if driver_fitness is None else 2))
    # The Euler-Lotka equation gives the mean cycle for this Malthusian rate.
    mean_cycle = cycle_shape * ((2 * (1 - death)) ** (1 / cycle_shape) - 1) / growth_rate
    while True:
        parents, times, fitness = [np.array([-1])], [], [np.ones(1)]
        birth_times = np.zeros(1)
        node_count = 0
        while len(birth_times) and node_count < 20 * cell_count / sampling_fraction:
            if driver_fitness is not None and len(times) == driver_generation:
                fitness[-1][rng.integers(len(birth_times))] = driver_fitness
            cycles = rng.gamma(cycle_shape, mean_cycle / cycle_shape / fitness[-1])
            times.append(np.minimum(birth_times + cycles, 1))
            mothers = np.flatnonzero((times[-1] < 1) & (rng.random(len(cycles)) > death)).repeat(2)
            parents.append(node_count + mothers)
            fitness.append(fitness[-1][mothers])
            birth_times = times[-1][mothers]
            node_count += len(cycles)
        if len(birth_times):
            continue
        all_times, all_fitness = np.concatenate(times), np.concatenate(fitness)
        is_sampled = (all_times == 1) & (rng.random(node_count) < sampling_fraction)
        if not cell_count / 2 <= is_sampled.sum() <= 2 * cell_count:
            continue
        if driver_fitness is None or 0.2 <= (all_fitness[is_sampled] > 1).mean() <= 0.8:
            nodes, new_parents = prune_genealogy(parents[:-1], is_sampled)
            return Tumor(new_parents, all_times[nodes], all_fitness[nodes], growth_rate, sampling_fraction)


def prune_genealogy(parents_by_generation, is_sampled):
    """Return the sampled cells and their branching ancestors, and the new parent index of each."""
    parents = np.concatenate(parents_by_generation)
    generations = np.split(np.arange(len(parents)), np.cumsum([len(item) for item in parents_by_generation]))
    child_counts = np.zeros(len(parents), int)
    for nodes in generations[:0:-1]:
        np.add.at(child_counts, parents[nodes], is_sampled[nodes] | (child_counts[nodes] > 0))
    is_kept = is_sampled | (child_counts == 2)
    new_indices = np.cumsum(is_kept) - 1
    ancestors = np.full(len(parents), -1)
    for nodes in generations[1:]:
        mothers = parents[nodes]
        ancestors[nodes] = np.where(is_kept[mothers], new_indices[mothers], ancestors[mothers])
    return np.flatnonzero(is_kept), ancestors[is_kept]


class DrawnTrees(ck.TreeSource):
    """A `TreeSource` that repeats given trees as its draws. A colony's first is its point estimate."""

    method = "posterior"
    trees = None

    def __init__(self, draws):
        self.draws = draws
        self.trees = ck.Trees.from_mapping({colony: trees[0] for colony, trees in draws.items()})

    def select(self, colonies):
        return DrawnTrees({colony: self.draws[colony] for colony in colonies})

    def sample_trees(self, colonies, draw_count, *, threads=None):
        colonies = list(colonies)
        counts = np.array([len(self.draws[colony]) for colony in colonies])
        trees = ck.Trees.from_mapping(dict(enumerate(tree for name in colonies for tree in self.draws[name])))
        offsets = np.cumulative_sum(counts, include_initial=True)
        return ck.TreeSamples(
            colonies, offsets, to_core_forest(trees), (1 / counts).repeat(counts), trees.unit
        )


def convert_to_treedata(tree):
    """Build the TreeData of pycea from a tree whose nodes all have names."""
    import networkx
    import treedata

    names = tree.names
    graph = networkx.DiGraph()
    graph.add_nodes_from(
        (name, {"time": time}) for name, time in zip(names, tree.root_distance.tolist(), strict=True)
    )
    graph.add_edges_from(
        (names[parent], name) for parent, name in zip(tree.parent[1:], names[1:], strict=True)
    )
    return treedata.TreeData(obs=pd.DataFrame(index=tree.leaves), obst={"tree": graph})
