"""Maximum parsimony: scores, ancestral states and tree search."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cellkin import _core
from cellkin._util.resources import create_job
from cellkin._util.validation import validate_bool, validate_choice
from cellkin.errors import InputError
from cellkin.reconstruction.method import ChunkEstimates, ReconstructionSettings
from cellkin.recording import Characters, GenerationCounts, Recording, to_core_batch
from cellkin.recording.layout import validate_entries
from cellkin.tree import Tree, to_core_tree

type CostsLike = str | ArrayLike | pd.DataFrame | None
# None for irreversible edits, "fitch", or the rows of a square matrix.
type ValidatedCosts = str | tuple[tuple[float, ...], ...] | None

COST_MODEL_NAMES = ("irreversible", "camin-sokal", "fitch")
MAX_STATE_COUNT = 1024
MAX_FINITE_COST = 1e100


def parsimony_score(tree: Tree, characters: Recording, *, costs: CostsLike = None) -> float:
    """Compute the minimum total cost of state changes on a fixed tree.

    Parameters
    ----------
    tree
        Rooted tree whose leaf names equal the cell names of `characters`. Polytomies are treated as hard,
        and branch lengths are ignored.
    characters
        Recording of exactly one colony. A missing entry is compatible with every state. Each entry of
        `Counts` is called by the majority of its transcripts: intact (0), collapsed (1), or missing if there
        are no transcripts or they are evenly split.
    costs
        The cost of each change of state:

        - ``"irreversible"`` (default) or ``"camin-sokal"``: an edit costs 1 and is never reverted or
          overwritten, and the root descends from an unedited founder.
        - ``"fitch"``: any change costs 1, and the root state is unconstrained.
        - A square matrix (Sankoff parsimony) in which ``costs[i, j]`` is the cost of a change from parent
          state ``i`` to child state ``j``; ``inf`` forbids the change. The root state is unconstrained. A
          DataFrame whose row and column labels are the states is read by label.

    Returns
    -------
    float
        The parsimony score, or ``inf`` if `costs` forbids every assignment of ancestral states.

    Raises
    ------
    InputError
        If `characters` has more than one colony, its cell names differ from the leaf names, or `costs` is
        invalid or lacks an observed state.

    See Also
    --------
    ancestral_states : An assignment of states that attains this score.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((0,1),2);")
    >>> characters = ck.Characters([[1, 1], [1, 2], [1, 0]])
    >>> ck.parsimony_score(tree, characters)
    3.0
    >>> ck.parsimony_score(tree, characters, costs="fitch")
    2.0
    """
    _validate_single_colony(characters)
    return _core.parsimony.compute_score(
        to_core_tree(tree),
        to_core_batch(characters.densify()),
        _build_cost_model(characters, costs),
        create_job(1),
    )


def ancestral_states(
    tree: Tree, characters: Recording, *, costs: CostsLike = None, alleles: bool = False
) -> pd.DataFrame:
    """Reconstruct a most parsimonious state for every node of a fixed tree.

    Among equally parsimonious reconstructions, each change is as late as possible (delayed transformation).

    Parameters
    ----------
    tree
        Rooted tree whose leaf names equal the cell names of `characters`.
    characters
        Recording of exactly one colony.
    costs
        The cost of each change of state, as in `parsimony_score`.
    alleles
        Whether to return allele names in place of state numbers, as `Characters.to_frame` does.

    Returns
    -------
    pandas.DataFrame
        One row per node, in the node order of `tree`, and one column per site. Missing states of leaves are
        imputed.

    Raises
    ------
    InputError
        For the same input as `parsimony_score`, or if `costs` forbids every assignment of ancestral states.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((0,1),2);")
    >>> states = ck.ancestral_states(tree, ck.Characters([[1, 1], [1, -1], [0, 1]]))
    >>> states.to_numpy().tolist()
    [[0, 1], [1, 1], [1, 1], [1, 1], [0, 1]]
    """
    _validate_single_colony(characters)
    states = _core.parsimony.reconstruct_ancestral_states(
        to_core_tree(tree),
        to_core_batch(characters.densify()),
        _build_cost_model(characters, costs),
        create_job(1),
    )
    node_index = pd.RangeIndex(len(tree.parent), name="node")
    table = pd.DataFrame(states.reshape(len(node_index), -1), node_index, list(characters.sites))
    if validate_bool("alleles", alleles) and isinstance(characters, Characters):
        return characters.replace_states_by_alleles(table)
    return table


def reconstruct_parsimony(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings, job: _core.Job
) -> ChunkEstimates:
    """Search exhaustively in small colonies, and otherwise by hill climbing from a distance tree."""
    estimates = build_parsimony_method(recording, settings).estimate_trees(
        to_core_batch(recording, generations), job, seed=settings.seed, replicate_count=settings.bootstrap
    )
    return ChunkEstimates(estimates, "distance" if generations is None else "generations", "bootstrap")


def build_parsimony_method(
    recording: Recording, settings: ReconstructionSettings
) -> _core.parsimony.OptimalityMethod:
    cost_model = _build_cost_model(recording, settings.costs)
    return _core.parsimony.OptimalityMethod.new_parsimony(cost_model, is_binary=settings.binary)


def validate_costs(costs: CostsLike) -> ValidatedCosts:
    """Validate the `costs` option, and convert it to the form that `ReconstructionSettings` stores."""
    if costs is None:
        return None
    if isinstance(costs, str):
        return "fitch" if validate_choice("costs", costs, COST_MODEL_NAMES) == "fitch" else None
    if isinstance(costs, pd.DataFrame):
        costs = _sort_by_state_labels(costs)
    try:
        matrix = np.asarray(costs, np.float64)
    except TypeError, ValueError, OverflowError:
        raise InputError(
            f"costs must be one of {', '.join(COST_MODEL_NAMES)}, or a square matrix of numbers; "
            f"got a {type(costs).__name__} that is not a numeric matrix"
        ) from None
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1] <= MAX_STATE_COUNT:
        raise InputError(
            f"costs must be a square matrix of 1 to {MAX_STATE_COUNT:,} states; got shape {matrix.shape}"
        )
    is_valid = (matrix >= 0) & ((matrix <= MAX_FINITE_COST) | np.isinf(matrix))
    if not is_valid.all():
        parent_state, child_state = np.argwhere(~is_valid)[0]
        raise InputError(
            f"costs[{parent_state}, {child_state}] is {matrix[parent_state, child_state]}; "
            f"use a number from 0 to {MAX_FINITE_COST:g}, or inf to forbid the change"
        )
    return tuple(map(tuple, matrix.tolist()))


def _sort_by_state_labels(costs: pd.DataFrame) -> pd.DataFrame:
    """Sort both axes by state if their labels are the states 0, 1, ...; otherwise keep their order."""
    labeled_costs = costs.rename(index=str, columns=str)
    state_labels = [str(state) for state in range(len(costs))]
    if all(sorted(labels) == sorted(state_labels) for labels in labeled_costs.axes):
        return labeled_costs.loc[state_labels, state_labels]
    return costs


def _build_cost_model(recording: Recording, costs: CostsLike) -> _core.parsimony.CostModel:
    validated_costs = validate_costs(costs)
    if validated_costs is None:
        return _core.parsimony.CostModel.new_irreversible()
    if isinstance(validated_costs, str):
        return _core.parsimony.CostModel.new_fitch()
    state_count = len(validated_costs)
    if isinstance(recording, Characters) and any(
        block.arrays["states"].max(initial=0) >= state_count for block in recording.blocks
    ):
        message_template = (
            f"state {{}} is not in costs, which covers states 0 to {state_count - 1}; "
            "add a row and a column for each state"
        )
        validate_entries(
            recording.layout, recording.states >= state_count, recording.states, message_template
        )
    return _core.parsimony.CostModel.from_matrix(validated_costs)


def _validate_single_colony(characters: object) -> None:
    if not isinstance(characters, Recording):
        raise InputError(
            f"characters must be Characters or Counts; got {type(characters).__name__}. "
            "Convert a table with ck.Characters"
        )
    if len(characters) != 1:
        raise InputError(
            f"characters must have one colony; got {len(characters):,}. Select it with characters[colony]"
        )
