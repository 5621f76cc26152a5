"""The equally optimal trees of parsimony and least squares, and accuracy averaged over them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cellkin import _core
from cellkin._util.resources import create_job
from cellkin._util.validation import validate_choice, validate_instance
from cellkin.comparison.metrics import build_score_table
from cellkin.comparison.result import check_shared_colonies
from cellkin.reconstruction.generations import resolve_generations
from cellkin.reconstruction.least_squares import build_least_squares_method
from cellkin.reconstruction.method import ReconstructionSettings
from cellkin.reconstruction.parsimony import build_parsimony_method
from cellkin.reconstruction.registry import METHOD_REGISTRY
from cellkin.reconstruction.result import Reconstruction
from cellkin.recording import GenerationCounts, Recording, to_core_batch
from cellkin.tree import Tree, Trees, to_core_forest


def tied_trees(result: Reconstruction, *, threads: int | None = None) -> dict[str, list[Tree]]:
    """Find the distinct, equally optimal trees of each colony.

    Parameters
    ----------
    result
        A reconstruction by ``method="parsimony"`` or ``method="least-squares"``. Its search is repeated.
    threads
        Number of threads. The default is all available cores.

    Returns
    -------
    dict of str to list of Tree
        The trees of each colony: all optimal trees if its search was exhaustive, and otherwise those that the
        search retained.

    Raises
    ------
    InputError
        If `result` is not a `Reconstruction`, or its method has no ties.

    Examples
    --------
    All three balanced topologies of four unedited cells are equally parsimonious:

    >>> recording = ck.Characters([[0], [0], [0], [0]])
    >>> result = ck.reconstruct(recording, method="parsimony", generations=2, bootstrap=0)
    >>> len(ck.tied_trees(result)["colony"])
    3
    """
    recording = _select_reconstructed_colonies(result)
    generations = resolve_generations(recording, result.generations)
    forests = _build_method(recording, generations, result.settings).find_tied_trees(
        to_core_batch(recording, generations), create_job(threads), seed=result.settings.seed
    )
    unit = result.trees.unit
    return {
        colony: [Tree(forest.get(index), unit) for index in range(len(forest))]
        for colony, forest in zip(recording.colonies, forests, strict=True)
    }


def tied_scores(
    result: Reconstruction, truth: Mapping[Any, Tree], *, threads: int | None = None
) -> pd.DataFrame:
    """Compare each colony's equally optimal trees with its true tree, and average the scores.

    A synchronous tree with missing cells is weighted by the number of complete trees that can be pruned
    to it.

    Parameters
    ----------
    result
        A reconstruction by ``method="parsimony"`` or ``method="least-squares"``. Its search is repeated.
    truth
        The true tree of each colony.
    threads
        Number of threads. The default is all available cores.

    Returns
    -------
    pandas.DataFrame
        The scores of `compare`, averaged over `tied_trees`, with one row per colony that has a true tree.

    Raises
    ------
    InputError
        If `result` is not a `Reconstruction`, its method has no ties, or it shares no colony with `truth`.

    Examples
    --------
    The three topologies of four unedited cells are tied:

    >>> recording = ck.Characters([[0], [0], [0], [0]])
    >>> result = ck.reconstruct(recording, method="parsimony", generations=2, bootstrap=0)
    >>> scores = ck.tied_scores(result, {"colony": ck.Tree.from_newick("((0,1),(2,3));")})
    >>> scores["relationship_accuracy"].round(3).tolist()
    [0.556]
    """
    recording = _select_reconstructed_colonies(result)
    generations = resolve_generations(recording, result.generations)
    true_trees = Trees.from_mapping(truth).match_colonies(result.trees)
    check_shared_colonies(result.trees, true_trees)
    return score_tied_trees(recording, generations, result.settings, true_trees, create_job(threads))


def score_tied_trees(
    recording: Recording,
    generations: GenerationCounts,
    settings: ReconstructionSettings,
    truth: Mapping[Any, Tree],
    job: _core.Job,
) -> pd.DataFrame:
    """Compute the table of `tied_scores` for the colonies of `recording` that are in `truth`."""
    true_trees = Trees.from_mapping(truth)
    colony_names = recording.colonies
    if colony_names != list(true_trees):
        shared_indices = np.flatnonzero([colony in true_trees for colony in colony_names])
        recording = recording.take(shared_indices)
        generations = None if generations is None else generations[shared_indices]
        colony_names = recording.colonies
        true_trees = true_trees.select(colony_names)
    score_columns = _build_method(recording, generations, settings).score_tied_trees(
        to_core_batch(recording, generations), to_core_forest(true_trees), job, seed=settings.seed
    )
    return build_score_table(colony_names, score_columns)


def _select_reconstructed_colonies(result: Reconstruction) -> Recording:
    """Select the recording of the colonies that have a tree, which omits the failures."""
    validate_instance("result", result, Reconstruction)
    return result.recording.select(result.trees)


def _build_method(
    recording: Recording, generations: GenerationCounts, settings: ReconstructionSettings
) -> _core.parsimony.OptimalityMethod:
    method_names = [name for name, method in METHOD_REGISTRY.items() if method.has_ties]
    if validate_choice("method", settings.method, method_names) == "parsimony":
        return build_parsimony_method(recording, settings)
    return build_least_squares_method(generations, settings)
