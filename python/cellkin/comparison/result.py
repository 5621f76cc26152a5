"""`compare`, which scores two sets of trees on their shared colonies and cells, and its result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pandas as pd

from cellkin._util.formatting import format_colony_count, format_list
from cellkin.comparison.metrics import score_trees
from cellkin.errors import InputError
from cellkin.io.newick import load_trees
from cellkin.io.results import Result
from cellkin.tree import Tree, Trees

_SCORE_DESCRIPTIONS = {
    "relationship_accuracy": "fraction of cell pairs with the true relationship; 1 is perfect",
    "rf_normalized": "fraction of clades in only one tree; 0 is perfect",
    "unrooted_rf_normalized": "fraction of unrooted splits in only one tree; 0 is perfect",
    "triplets_normalized": "fraction of cell triplets that differ; 0 is perfect",
    "dream_rf": "RF score of the DREAM challenge; 0 is perfect; low if both trees are poorly resolved",
    "dream_triplet": "triplet score of the DREAM challenge; 0 is perfect, 1 is random",
}
_MAX_LISTED_COLONIES = 3


class UnmatchedEntry(NamedTuple):
    """A cell that is on only one side of a comparison, or a whole colony if `cell` is empty."""

    colony: str
    cell: str
    only_in: Literal["estimated", "truth"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result, kind="comparison"):
    """The scores of estimated trees against true trees, as `compare` returns them.

    Attributes
    ----------
    scores
        One row per shared colony: the cell counts `cells`, `only_estimated` and `only_truth`, the distances
        `rf` and `triplets`, and the normalized scores that `summary` describes.
    unmatched
        The `colony`, `cell` and side (`only_in`) of what was not scored. An empty `cell` denotes a whole
        colony.

    Examples
    --------
    >>> trees = {"x": ck.Tree.from_newick("((a,b),(c,d));")}
    >>> float(ck.compare(trees, trees).summary.loc["rf_normalized", "mean"])
    0.0
    """

    scores: pd.DataFrame
    unmatched: pd.DataFrame

    @property
    def summary(self) -> pd.DataFrame:
        """One row per normalized score: its `mean` over colonies, `standard_error` and `meaning`."""
        scores = self.scores[list(_SCORE_DESCRIPTIONS)]
        columns = {
            "mean": scores.mean(),
            "standard_error": scores.sem(),
            "meaning": pd.Series(_SCORE_DESCRIPTIONS),
        }
        return pd.DataFrame(columns).rename_axis("score")

    def __repr__(self) -> str:
        return f"<Comparison of {format_colony_count(len(self.scores))}>\n{self.summary.round(3).to_string()}"


def compare(
    estimated: Mapping[Any, Tree] | Any, truth: Mapping[Any, Tree] | Any, *, threads: int | None = None
) -> Comparison:
    """Score estimated trees against true trees, on the colonies and cells that both have.

    Parameters
    ----------
    estimated, truth
        Mappings from colony to `Tree`, or TreeData. If each has a single tree, the two are compared whatever
        their keys.
    threads
        Number of threads. The default is the cores allocated to this process.

    Returns
    -------
    Comparison
        The scores of each shared colony, and the unmatched colonies and cells.

    Raises
    ------
    InputError
        If the arguments share no colony or no cell, or a tree has duplicate leaf names.

    References
    ----------
    Gong et al. (2021), doi:10.1016/j.cels.2021.05.008, for `dream_rf` and `dream_triplet`.

    Examples
    --------
    >>> estimated = {"x": ck.Tree.from_newick("((a,c),(b,d));")}
    >>> truth = {"x": ck.Tree.from_newick("((a,b),(c,(d,e)));")}
    >>> comparison = ck.compare(estimated, truth)
    >>> comparison.scores["rf"].tolist(), comparison.unmatched["cell"].tolist()
    ([4], ['e'])
    """
    estimated_trees = load_trees(estimated)
    true_trees = load_trees(truth).match_colonies(estimated_trees)
    estimated_trees = estimated_trees.match_colonies(true_trees)
    scores = score_trees(estimated_trees, true_trees, threads=threads)
    unmatched_cells = find_unmatched_cells(scores, estimated_trees, true_trees)
    return build_comparison(scores, unmatched_cells, estimated_trees, true_trees)


def find_unmatched_cells(scores: pd.DataFrame, estimated: Trees, truth: Trees) -> list[UnmatchedEntry]:
    """List the cells that are in only one of the two trees of a scored colony."""
    entries: list[UnmatchedEntry] = []
    for colony in scores["colony"][scores["only_estimated"] + scores["only_truth"] > 0]:
        estimated_cells = set(estimated[colony].leaves)
        true_cells = set(truth[colony].leaves)
        entries += [
            UnmatchedEntry(colony, cell, "estimated") for cell in sorted(estimated_cells - true_cells)
        ]
        entries += [UnmatchedEntry(colony, cell, "truth") for cell in sorted(true_cells - estimated_cells)]
    return entries


def build_comparison(
    scores: pd.DataFrame,
    unmatched_cells: Sequence[UnmatchedEntry],
    estimated_colonies: Collection[str],
    true_colonies: Collection[str],
) -> Comparison:
    """Assemble the result. Unscored colonies precede `unmatched_cells` in its `unmatched` table."""
    check_shared_colonies(estimated_colonies, true_colonies)
    if not scores["cells"].any():
        raise InputError(
            f"the estimated and true trees share no cell ({unmatched_cells[0].cell!r} is in only one); "
            "use the same cell names in both"
        )
    scored = set(scores["colony"])
    entries = [
        *(UnmatchedEntry(colony, "", "estimated") for colony in estimated_colonies if colony not in scored),
        *(UnmatchedEntry(colony, "", "truth") for colony in true_colonies if colony not in scored),
        *unmatched_cells,
    ]
    return Comparison(scores, pd.DataFrame(entries, columns=list(UnmatchedEntry._fields), dtype=object))


def check_shared_colonies(estimated_colonies: Collection[str], true_colonies: Collection[str]) -> None:
    """Raise if no colony name is on both sides."""
    if set(estimated_colonies).isdisjoint(true_colonies):
        estimated_names = format_list(list(estimated_colonies), _MAX_LISTED_COLONIES)
        true_names = format_list(list(true_colonies), _MAX_LISTED_COLONIES)
        raise InputError(
            f"the estimated and true trees share no colony ({estimated_names} against {true_names}); "
            "label each root with its colony name"
        )
