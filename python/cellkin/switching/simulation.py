"""Simulation of states and transcript counts on trees."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import format_argument
from cellkin._util.names import as_name_array
from cellkin._util.validation import validate_choice, validate_floats, validate_seed
from cellkin.errors import InputError
from cellkin.stats.markov_chain import ContinuousTimeChain, build_rate_matrix, compute_stationary_distribution
from cellkin.switching.dataset import get_state_names
from cellkin.switching.expression import MAX_COUNT
from cellkin.switching.lineage import build_fixed_group
from cellkin.switching.settings import MAX_STATE_COUNT, RateUnit, TimeScale
from cellkin.tree.resolution import TreesLike, as_trees

# Low enough that simulated counts stay below the limit of the expression table.
_MAX_MEAN = MAX_COUNT / 1e3
_SIZE_RANGE = (0.01, 1e9)
_MAX_RATE = 1e9
# Added to each rate, so that a rate of 0 has a finite logarithm.
_LOG_OFFSET = 1e-300
_RESERVED_COLUMNS = ("colony", "cell", "true_state")


def simulate(
    trees: TreesLike,
    *,
    unit: RateUnit,
    rates: ArrayLike = (0.10, 0.04),
    means: Sequence[float] = (12.5, 80),
    sizes: Sequence[float] = (1.5, 6),
    gene: str = "Esrrb",
    duration: float | None = None,
    founder_state: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate cell states along trees, and a transcript count for each leaf.

    Parameters
    ----------
    trees
        A `Tree`, or a mapping from colony to `Tree`.
    unit
        ``"generations"`` if the branches are generations, or ``"time"`` if branch lengths are times.
    rates
        One value per transition, in the order of `Switching.rates`: for two states, low to high and then high
        to low. Or a square matrix with the current state as the row, whose diagonal is ignored. The values
        are probabilities per generation or rates per unit of time, according to `unit`.
    means, sizes
        The negative binomial distribution of each state, whose variance is ``mean + mean**2 / size``. There
        may be 2 to 20 states, and `means` must be strictly increasing.
    gene
        The name of the column of counts.
    duration
        Duration of the experiment, for trees whose branch lengths are fractions of it.
    founder_state
        The state of every founder, such as ``"low"``. By default, founders have the stationary distribution.
    seed
        Seed of the random number generator.

    Returns
    -------
    pandas.DataFrame
        One row per leaf, with the columns `colony, cell, <gene>, true_state`.

    Raises
    ------
    InputError
        If the lengths of `rates`, `means` and `sizes` disagree, a value is out of range, or the founders need
        a stationary distribution and `rates` has no unique one.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a,b),(c,d));")
    >>> table = ck.switching.simulate(tree, unit="generations", gene="Nanog")
    >>> list(table.columns), len(table)
    (['colony', 'cell', 'Nanog', 'true_state'], 4)
    """
    state_means = np.array(validate_floats("means", means, 0, _MAX_MEAN))
    state_sizes = np.array(validate_floats("sizes", sizes, *_SIZE_RANGE))
    state_count = len(state_means)
    if not 2 <= state_count == len(state_sizes) <= MAX_STATE_COUNT:
        raise InputError(
            f"means and sizes must each have one value per state, for 2 to {MAX_STATE_COUNT} states; got "
            f"{state_count:,} means and {len(state_sizes):,} sizes"
        )
    if (np.diff(state_means) <= 0).any():
        raise InputError(f"means must be strictly increasing; got {format_argument(state_means.tolist())}")
    if not isinstance(gene, str) or gene.strip() in ("", *_RESERVED_COLUMNS):
        raise InputError(
            f"gene must be a column name other than {', '.join(_RESERVED_COLUMNS)}; got "
            f"{format_argument(gene)}"
        )
    if not (genealogies := as_trees(trees)):
        raise InputError("trees is empty; pass at least one colony")
    group = build_fixed_group(genealogies, TimeScale(unit, duration))
    nodes = group.nodes
    rng = np.random.default_rng(validate_seed(seed))
    transition_rates = _parse_rates(rates, state_count)
    lengths, length_indices = np.unique(group.compute_branch_lengths(), return_inverse=True)
    compute_matrices = (
        _compute_discrete_matrices if group.is_generation_based else _compute_continuous_matrices
    )
    matrices = compute_matrices(transition_rates, lengths)
    state_names = get_state_names(state_count)
    founder_index = 0
    if founder_state is None:
        stationary_matrix = np.tile(_compute_stationary_founders(transition_rates), (1, state_count, 1))
        length_indices[nodes.is_root] = len(matrices)
        matrices = np.concatenate([matrices, stationary_matrix])
    else:
        founder_index = state_names.index(validate_choice("founder_state", founder_state, state_names))
    uniforms = rng.random((nodes.node_count, 1))
    node_states = sample_node_states(nodes.parents, matrices, length_indices, uniforms, founder_index)
    cell_states = node_states[nodes.is_leaf, 0]
    success_probabilities = state_sizes / (state_sizes + state_means)
    return pd.DataFrame(
        {
            **nodes.build_cell_id_columns(),
            gene: rng.negative_binomial(state_sizes[cell_states], success_probabilities[cell_states]),
            "true_state": as_name_array(state_names).take(cell_states).to_pandas(),
        }
    )


def _parse_rates(rates: ArrayLike, state_count: int) -> FloatArray:
    """Convert the argument `rates` to a square matrix with a zero diagonal."""
    is_off_diagonal = ~np.eye(state_count, dtype=bool)
    values = np.asarray(rates, object)
    if values.shape == is_off_diagonal.shape:
        values = values[is_off_diagonal]
    if values.shape != (is_off_diagonal.sum(),):
        raise InputError(
            f"rates must have {is_off_diagonal.sum()} values or shape {is_off_diagonal.shape} for "
            f"{state_count} states; got shape {values.shape}"
        )
    matrix = np.zeros(is_off_diagonal.shape)
    matrix[is_off_diagonal] = validate_floats("rates", values, 0, _MAX_RATE)
    return matrix


def sample_node_states(
    parents: NDArray[np.int64],
    matrices: FloatArray,
    matrix_indices: NDArray[np.integer],
    uniforms: NDArray[np.floating],
    top_state: int = 0,
) -> NDArray[np.intp]:
    """Draw the states of nodes by replicates. The branch above a root starts in `top_state`."""
    depths = (parents >= 0).astype(np.intp)
    ancestors = parents.copy()
    while len(pending := np.flatnonzero(ancestors >= 0)):
        depths[pending] += depths[ancestors[pending]]
        ancestors[pending] = ancestors[ancestors[pending]]
    state_count = matrices.shape[1]
    rows = matrices.reshape(-1, state_count)
    # The last row stands for the parent of a root.
    states = np.full((len(parents) + 1, uniforms.shape[1]), top_state)
    for nodes in np.split(np.argsort(depths, kind="stable"), np.bincount(depths).cumsum()[:-1]):
        row_indices = matrix_indices[nodes, None].astype(np.intp) * state_count + states[parents[nodes]]
        states[nodes] = sample_categories(rows, row_indices, uniforms[nodes])
    return states[:-1]


def sample_categories(
    probabilities: FloatArray, row_indices: NDArray[np.intp], uniforms: NDArray[np.floating]
) -> NDArray[np.intp]:
    """Draw one column from each selected row of `probabilities`, by inverting its cumulative sum."""
    remainders = uniforms.astype(np.float64)
    categories = np.zeros(uniforms.shape, np.intp)
    for column in probabilities.T[:-1]:
        remainders -= column[row_indices]
        categories += remainders >= 0
    return categories


def _compute_stationary_founders(rates: FloatArray) -> FloatArray:
    rate_matrix = build_rate_matrix(rates)
    if np.linalg.matrix_rank(rate_matrix) < len(rates) - 1:
        raise InputError(
            f"rates={format_argument(rates[~np.eye(len(rates), dtype=bool)].tolist())} has no unique "
            "stationary distribution; make more of the rates positive, or pass founder_state"
        )
    return compute_stationary_distribution(rate_matrix).value


def _compute_discrete_matrices(probabilities: FloatArray, generation_counts: FloatArray) -> FloatArray:
    max_exit_probability = probabilities.sum(axis=1).max()
    if max_exit_probability > 1:
        raise InputError(
            "with unit='generations', rates are probabilities, and those out of one state must sum to at "
            f"most 1; got {max_exit_probability:g}"
        )
    step_matrix = np.eye(len(probabilities)) + build_rate_matrix(probabilities)
    return np.array([np.linalg.matrix_power(step_matrix, int(count)) for count in generation_counts])


def _compute_continuous_matrices(rates: FloatArray, branch_lengths: FloatArray) -> FloatArray:
    scale = rates.max() or 1
    is_off_diagonal = ~np.eye(len(rates), dtype=bool)
    chain = ContinuousTimeChain(
        is_allowed=is_off_diagonal, branch_lengths=branch_lengths, time_unit=1 / scale
    )
    return chain.compute_transition_matrices(np.log(rates[is_off_diagonal] / scale + _LOG_OFFSET)).value
