"""Sparse trees, in which collapses are rarer than divisions, and their equivalent synchronous trees."""

import math
from typing import NamedTuple

from cellkin._util.validation import validate_float, validate_integer
from cellkin.errors import InputError
from cellkin.simulate.experiment import Experiment, Simulation
from cellkin.simulate.genealogies import Sparse
from cellkin.simulate.recorders import MAX_SITE_COUNT, Scratchpads

_MAX_EQUIVALENT_GENERATION_COUNT = 200


class SparseSize(NamedTuple):
    """The expected size of a sparse tree, as `sparse_equivalent` returns it.

    Attributes
    ----------
    leaves
        The number of distinct collapse patterns.
    depth
        The mean number of collapses per cell.
    """

    leaves: float
    depth: float


class FullSize(NamedTuple):
    """The parameters of a full (synchronous) tree, as `full_equivalent` returns them.

    Attributes
    ----------
    rate
        The mean number of collapses per cell cycle.
    generations
        The number of divisions.
    """

    rate: float
    generations: int


def build_sparse_experiment(
    *, leaves: int, scratchpads: int, depth: float | None, rate: float = Sparse.rate
) -> Experiment:
    """Build the experiment that `sparse_tree` simulates."""
    scratchpad_count = validate_integer("scratchpads", scratchpads, 1, MAX_SITE_COUNT)
    return Experiment(Sparse(leaves, rate, depth), Scratchpads(barcodes=scratchpad_count))


def sparse_tree(
    leaves: int,
    *,
    seed: int = 0,
    scratchpads: int = 100,
    rate: float = 0.5,
    depth: float | None = None,
    colonies: int = 1,
    threads: int | None = None,
) -> Simulation:
    """Simulate trees of collapse events, with an error-free readout.

    With N lineages, the waiting time to the next event is exponential with rate ``N * rate``. The event
    splits a random lineage, and one intact scratchpad collapses in one of the two children.

    Parameters
    ----------
    leaves
        The number of leaves per tree.
    seed
        The random seed.
    scratchpads
        The number of scratchpads.
    rate
        The collapse rate of each lineage, per generation.
    depth
        If given, trees are rejected unless their mean number of collapses per leaf is within 0.25 of it.
    colonies
        The number of trees.
    threads
        The number of threads. The default is the number of cores allocated to this process.

    Returns
    -------
    Simulation
        A recording of `Characters`, and the true trees. ``.colonies["depth"]`` has the depth of each tree.

    Raises
    ------
    InputError
        If an argument is out of range, or `depth` is very improbable for this number of leaves.

    References
    ----------
    Frieda et al. (2017). doi:10.1038/nature20777

    Examples
    --------
    >>> ck.simulate.sparse_tree(20, scratchpads=50).recording.states.shape
    (20, 50)
    """
    experiment = build_sparse_experiment(leaves=leaves, scratchpads=scratchpads, rate=rate, depth=depth)
    return experiment.simulate_colonies(range(experiment.resolve_colony_count(colonies)), seed, threads)


def sparse_equivalent(rate: float, generations: int) -> SparseSize:
    """Compute the expected size of the sparse tree that a full (synchronous) tree induces.

    Parameters
    ----------
    rate
        The mean number of collapses per cell cycle.
    generations
        The number of divisions, from 0 to 200.

    Returns
    -------
    SparseSize
        The expected number of distinct patterns among the final cells, and their expected depth.

    Raises
    ------
    InputError
        If an argument is out of range.

    Examples
    --------
    >>> leaves, depth = ck.simulate.sparse_equivalent(0.5, 6)
    >>> round(leaves), depth
    (45, 3.0)
    """
    no_collapse_probability = math.exp(-validate_float("rate", rate, 0))
    generation_count = validate_integer("generations", generations, 0, _MAX_EQUIVALENT_GENERATION_COUNT)
    # A pattern is a leaf if it persists, unchanged, in at least one final cell.
    persistence_probability = 1.0
    expected_leaf_count = 0.0
    for generation in range(generation_count, 0, -1):
        expected_leaf_count += 2**generation * (1 - no_collapse_probability) * persistence_probability
        persistence_probability = 1 - (1 - no_collapse_probability * persistence_probability) ** 2
    return SparseSize(leaves=expected_leaf_count + persistence_probability, depth=rate * generation_count)


def full_equivalent(leaves: float, depth: float) -> FullSize:
    """Find the full (synchronous) tree that best matches a sparse tree. This inverts `sparse_equivalent`.

    Parameters
    ----------
    leaves
        The number of leaves of the sparse tree.
    depth
        Its mean number of collapses per leaf.

    Returns
    -------
    FullSize
        The collapse rate and the number of generations that give exactly `depth`, and whose expected number
        of leaves is closest to `leaves` on a log scale.

    Raises
    ------
    InputError
        If an argument is out of range, or the full tree needs more than 200 generations.

    Examples
    --------
    >>> ck.simulate.full_equivalent(45, 3)
    FullSize(rate=0.5, generations=6)
    """
    leaves = validate_float("leaves", leaves, 1)
    depth = validate_float("depth", depth, 0, strict=True)
    leaves_by_generation_count = {
        count: sparse_equivalent(depth / count, count).leaves
        for count in range(1, _MAX_EQUIVALENT_GENERATION_COUNT + 1)
    }
    if leaves_by_generation_count[_MAX_EQUIVALENT_GENERATION_COUNT] < leaves:
        raise InputError(
            f"leaves={leaves:g} at depth={depth:g} requires more than {_MAX_EQUIVALENT_GENERATION_COUNT} "
            "generations; reduce leaves, or increase depth"
        )
    generation_count = min(
        leaves_by_generation_count,
        key=lambda count: abs(math.log(leaves_by_generation_count[count] / leaves)),
    )
    return FullSize(rate=depth / generation_count, generations=generation_count)
