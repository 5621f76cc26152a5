"""A collection of trees by colony, and the source that quantifies their uncertainty."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from cellkin import _core
from cellkin._pickle_migration import migrate_trees_state
from cellkin._util.formatting import format_colony_count
from cellkin._util.validation import validate_names
from cellkin.errors import InputError
from cellkin.tree.samples import TreeSamples
from cellkin.tree.traits import DiscreteTrait, TraitDraws, TraitSamplerSettings
from cellkin.tree.tree import LengthUnit, Tree, to_core_tree


@runtime_checkable
class TreeSource(Protocol):
    """Point-estimate trees together with a distribution over trees.

    An analysis that takes a `TreeSource` can integrate over tree uncertainty. `Reconstruction` is one.
    """

    @property
    def trees(self) -> Trees:
        """The point estimate of each colony. Its `unit` is the unit of the branch lengths."""

    @property
    def method(self) -> str:
        """The name of the method that estimated `trees`."""

    def select(self, colonies: Iterable[str]) -> TreeSource:
        """Restrict the source to `colonies`."""

    def sample_trees(
        self, colonies: Iterable[str], draw_count: int, *, threads: int | None = None
    ) -> TreeSamples:
        """Draw `draw_count` trees for each of `colonies`, and merge repeated trees into weights."""

    def sample_with_trait(
        self, colonies: Iterable[str], trait: DiscreteTrait, settings: TraitSamplerSettings, job: _core.Job
    ) -> TraitDraws:
        """Draw the trees of `colonies` together with the history and the rates of `trait`."""

    def is_enumerable(self, colonies: Iterable[str]) -> bool:
        """Return whether the trees of `colonies` are drawn exactly, at negligible cost per draw."""

    def estimate_division_count(self) -> float:
        """Return the time scale of timed trees: the duration of the experiment, in cell cycles."""


class Trees(Mapping[str, Tree]):
    """A read-only mapping from colony name to `Tree`.

    The trees are stored in Rust, so a batch crosses the language boundary once. `read_trees` and
    `reconstruct` return instances, and `Trees.from_mapping` converts a dictionary.

    Examples
    --------
    >>> trees = ck.Trees.from_mapping({"first": ck.Tree.from_newick("(a,b);")})
    >>> trees
    <Trees of 1 colony, lengths: unknown>
    >>> trees["first"].leaves
    ['a', 'b']
    """

    def __init__(
        self,
        colonies: Sequence[str],
        forest: _core.Forest,
        unit: LengthUnit = "unknown",
        *,
        source: TreeSource | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._colonies = colonies
        self._forest = forest
        self._unit = unit
        self._source = source
        # A second name by which a colony can be paired: the stem of its file, or its root label.
        self._aliases = aliases or {}

    @classmethod
    def from_mapping(cls, trees: Mapping[Any, Tree]) -> Trees:
        """Convert any mapping from colony to `Tree`.

        Parameters
        ----------
        trees
            The trees. Keys are converted to strings.

        Returns
        -------
        Trees
            The same trees. If their units differ, the unit of the collection is ``"unknown"``.

        Raises
        ------
        InputError
            If `trees` is not a mapping to `Tree` objects.

        Examples
        --------
        >>> list(ck.Trees.from_mapping({1: ck.Tree.from_newick("(a,b);")}))
        ['1']
        """
        if isinstance(trees, Trees):
            return trees
        if not isinstance(trees, Mapping) or not all(isinstance(tree, Tree) for tree in trees.values()):
            raise InputError("expected a mapping from colony to Tree, such as read_trees returns")
        forest = _core.Forest([to_core_tree(tree) for tree in trees.values()])
        unit = _get_common_unit(tree.unit for tree in trees.values())
        return cls([str(colony) for colony in trees], forest, unit)

    @classmethod
    def concat(cls, parts: Sequence[Trees]) -> Trees:
        """Concatenate collections whose colonies are distinct.

        Parameters
        ----------
        parts
            The collections, in order.

        Returns
        -------
        Trees
            All their trees, without a `source`.

        Examples
        --------
        >>> tree = ck.Tree.from_newick("(a,b);")
        >>> list(ck.Trees.concat([ck.Trees.from_mapping({name: tree}) for name in "xy"]))
        ['x', 'y']
        """
        colonies = [colony for part in parts for colony in part]
        forest = _core.Forest.concat([to_core_forest(part) for part in parts])
        return cls(colonies, forest, _get_common_unit(part.unit for part in parts if part))

    @property
    def unit(self) -> LengthUnit:
        """The unit of the branch lengths, as in `Tree.unit`."""
        return self._unit

    @cached_property
    def source(self) -> TreeSource | None:
        """The reconstruction that these trees came from, restricted to their colonies, or None."""
        return None if self._source is None else self._source.select(self._colonies)

    def with_source(self, source: TreeSource | None) -> Trees:
        """Return the same trees with `source` as their `source`."""
        return Trees(self._colonies, self._forest, self.unit, source=source, aliases=self._aliases)

    def select(self, colonies: Iterable[str]) -> Trees:
        """Select colonies by name.

        Parameters
        ----------
        colonies
            The colony names, in the order of the result.

        Returns
        -------
        Trees
            The trees of those colonies.

        Raises
        ------
        InputError
            If a colony has no tree.

        Examples
        --------
        >>> tree = ck.Tree.from_newick("(a,b);")
        >>> list(ck.Trees.from_mapping({"x": tree, "y": tree}).select(["y"]))
        ['y']
        """
        selected = list(dict.fromkeys(validate_names("colonies", colonies)))
        try:
            indices = [self._colony_indices[colony] for colony in selected]
        except KeyError as error:
            raise InputError(f"there is no tree of a colony called {error.args[0]!r}") from None
        return Trees(selected, self._forest.take(indices), self.unit, source=self._source)

    def match_colonies(self, colonies: Collection[str]) -> Trees:
        """Rename another tool's trees to `colonies`: a single tree to a single colony, or by alias."""
        if len(self) == len(colonies) == 1:
            return self._rename(list(colonies))
        targets = set(colonies) if self._aliases else set()
        new_names = {
            colony: alias
            for colony, alias in self._aliases.items()
            if alias in targets and colony not in targets and alias not in self
        }
        return self._rename([new_names.get(colony, colony) for colony in self]) if new_names else self

    def _rename(self, colonies: list[str]) -> Trees:
        # A source knows its colonies by name, so it does not describe renamed trees.
        source = self._source if colonies == list(self._colonies) else None
        return Trees(colonies, self._forest, self.unit, source=source)

    def to_newick(self) -> str:
        """Format the trees as Newick.

        Returns
        -------
        str
            One tree per line, with the colony name as the root label.

        Examples
        --------
        >>> ck.Trees.from_mapping({"x": ck.Tree.from_newick("(a,b);")}).to_newick().strip()
        '(a,b)x;'
        """
        return self._forest.to_newick(self._colonies)

    @cached_property
    def _colony_indices(self) -> dict[str, int]:
        return {colony: index for index, colony in enumerate(self._colonies)}

    def __getitem__(self, colony: str) -> Tree:
        return Tree(self._forest.get(self._colony_indices[colony]), self.unit)

    def __contains__(self, colony: object) -> bool:
        return colony in self._colony_indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._colonies)

    def __len__(self) -> int:
        return len(self._colonies)

    def __reduce__(self) -> tuple[Any, ...]:
        newick = self._forest.to_newick(self._forest.root_labels())
        return _restore_trees, (self._colonies, newick, self.unit), {"_source": self.source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_trees_state(state, self._colonies))

    def __repr__(self) -> str:
        return f"<Trees of {format_colony_count(len(self))}, lengths: {self.unit}>"


def to_core_forest(trees: Trees) -> _core.Forest:
    """Return the Rust representation of `trees`, without a copy."""
    return trees._forest  # noqa: SLF001


def _get_common_unit(units: Iterable[LengthUnit]) -> LengthUnit:
    distinct_units = set(units)
    return distinct_units.pop() if len(distinct_units) == 1 else "unknown"


def _restore_trees(colonies: Sequence[str], newick: str, unit: LengthUnit) -> Trees:
    return Trees(colonies, _core.Forest.from_newick(newick), unit)
