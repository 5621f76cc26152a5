"""The immutable rooted tree."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cellkin import _core
from cellkin._util.arrays import FloatArray, as_array, ensure_aligned, make_read_only
from cellkin._util.list_cache import ListCache
from cellkin._util.validation import validate_choice, validate_integer, validate_names
from cellkin.errors import InputError
from cellkin.tree.svg import render_tree_svg

LengthUnit = Literal["generations", "time", "fraction", "distance", "unknown"]
LENGTH_UNITS: tuple[LengthUnit, ...] = get_args(LengthUnit)


class Tree:
    """An immutable rooted tree, which may have polytomies and single-child nodes.

    Nodes are numbered in preorder: the root is 0, a parent precedes its children, and a subtree is a
    contiguous range. Per-node arrays are read-only. Create a tree with `Tree.from_newick` or
    `Tree.from_parents`.

    Examples
    --------
    >>> tree = ck.Tree.from_newick("((a:1,b:1)0.9:2,c:3);", unit="time")
    >>> tree
    <Tree of 3 leaves, lengths: time>
    >>> tree.parent.tolist()
    [-1, 0, 1, 1, 0]
    >>> tree.root_distance.tolist()
    [0.0, 2.0, 3.0, 3.0, 3.0]
    """

    def __init__(self, core: _core.Tree, unit: LengthUnit = "unknown") -> None:
        if not isinstance(core, _core.Tree):
            raise InputError(
                f"Tree cannot be constructed from {type(core).__name__}; "
                "use Tree.from_newick(text) or Tree.from_parents(parent, names)"
            )
        self._core = core
        self._unit = unit

    @classmethod
    def from_newick(cls, text: str, *, unit: LengthUnit = "unknown") -> Tree:
        """Parse one tree in Newick format.

        Parameters
        ----------
        text
            The Newick string. Names are kept verbatim, and a numeric internal label is a support value.
        unit
            The unit of the branch lengths; see `Tree.unit`.

        Returns
        -------
        Tree

        Raises
        ------
        InputError
            If `text` is not exactly one valid tree. The message gives the line and column.

        Examples
        --------
        >>> ck.Tree.from_newick("((a,b),c);").leaves
        ['a', 'b', 'c']
        """
        if not isinstance(text, str):
            raise InputError(f"text must be a string; got {type(text).__name__}. read_trees reads a file")
        return cls(_core.Tree.from_newick(text), validate_choice("unit", unit, LENGTH_UNITS))

    @classmethod
    def from_parents(
        cls,
        parent: ArrayLike,
        names: Iterable[object],
        *,
        length: ArrayLike = np.nan,
        support: ArrayLike = np.nan,
        unit: LengthUnit = "unknown",
    ) -> Tree:
        """Build a tree from a parent array, with the nodes in any order.

        Parameters
        ----------
        parent
            The index of each node's parent, and -1 for the root.
        names
            The name of each node, or ``""`` for none.
        length
            The length of the branch above each node, or NaN for none. A scalar applies to all nodes.
        support
            The support of each node's clade, or NaN for none. A scalar applies to all nodes.
        unit
            The unit of the branch lengths; see `Tree.unit`.

        Returns
        -------
        Tree
            The tree, with its nodes renumbered in preorder.

        Raises
        ------
        InputError
            If `parent` does not describe one rooted tree, or the arrays differ in length.

        Examples
        --------
        >>> ck.Tree.from_parents([2, 2, -1], ["a", "b", ""], length=[1, 2, np.nan]).to_newick()
        '(a:1,b:2);'
        """
        parents = as_array("parent", parent)
        is_index_vector = parents.ndim == 1 and parents.dtype.kind in "iu"
        if not is_index_vector or ((parents < -1) | (parents >= parents.size)).any():
            raise InputError("parent must hold one node index per node, and -1 for the root")
        core = _core.Tree(
            parents.astype(np.int32),
            _broadcast_to_nodes("length", length, parents.size),
            _broadcast_to_nodes("support", support, parents.size),
            validate_names("names", names),
        )
        return cls(core, validate_choice("unit", unit, LENGTH_UNITS))

    def to_newick(self, *, root_label: str | None = None) -> str:
        """Format the tree as Newick.

        Parameters
        ----------
        root_label
            A label that replaces the name of the root.

        Returns
        -------
        str
            Text from which `Tree.from_newick` recovers the same names and the same floats.

        Examples
        --------
        >>> ck.Tree.from_newick("(a:0.5,b);").to_newick(root_label="clone")
        '(a:0.5,b)clone;'
        """
        return self._core.to_newick(None if root_label is None else str(root_label))

    @property
    def unit(self) -> LengthUnit:
        """The unit of the branch lengths.

        One of ``"generations"``, ``"time"``, ``"fraction"`` (of the experiment's duration), ``"distance"``
        (between barcodes) and ``"unknown"``.
        """
        return self._unit

    @property
    def leaves(self) -> list[str]:
        """The names of the leaves, in preorder."""
        return self._leaf_name_cache.get_list(self._core.leaves)

    @property
    def names(self) -> list[str]:
        """The name of each node, or ``""`` for none."""
        return self._node_name_cache.get_list(self._core.names)

    @cached_property
    def parent(self) -> NDArray[np.int32]:
        """The index of each node's parent, and -1 for the root."""
        return make_read_only(self._core.parent())

    @cached_property
    def length(self) -> FloatArray:
        """The length of the branch above each node, or NaN for none. The root's branch is the stem."""
        return make_read_only(self._core.length())

    @cached_property
    def support(self) -> FloatArray:
        """The support of each node's clade, or NaN for none."""
        return make_read_only(self._core.support())

    @cached_property
    def depth(self) -> NDArray[np.uint32]:
        """The number of edges between the root and each node."""
        return make_read_only(self._core.depths())

    @cached_property
    def root_distance(self) -> FloatArray:
        """The sum of the branch lengths above each node, stem included. An absent length counts as 0."""
        return make_read_only(self._core.root_distances())

    @cached_property
    def size(self) -> NDArray[np.uint32]:
        """The number of leaves in each node's clade."""
        return make_read_only(self._core.sizes())

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        """Whether each node is a leaf."""
        return make_read_only(np.equal(np.bincount(self.parent[1:], minlength=len(self.parent)), 0))

    @cached_property
    def postorder(self) -> NDArray[np.int32]:
        """The node indices in postorder: children from left to right, then their parent."""
        return make_read_only(self._core.postorder())

    def get_children(self, node: int) -> NDArray[np.int32]:
        """Return the children of a node.

        Parameters
        ----------
        node
            A node index.

        Returns
        -------
        numpy.ndarray
            The indices of its children, in increasing order. A leaf has none.

        Raises
        ------
        InputError
            If `node` is out of range.

        Examples
        --------
        >>> ck.Tree.from_newick("((a,b),c);").get_children(0).tolist()
        [1, 4]
        """
        offsets, children = self._child_lists
        node = validate_integer("node", node, 0, len(offsets) - 2)
        return children[offsets[node] : offsets[node + 1]]

    def find_mrca(self, leaves: Iterable[str]) -> int:
        """Find the most recent common ancestor (MRCA) of named leaves.

        Parameters
        ----------
        leaves
            At least one leaf name.

        Returns
        -------
        int
            The node index of the MRCA. The MRCA of a single leaf is that leaf.

        Raises
        ------
        InputError
            If `leaves` is empty, or a name is not that of exactly one leaf.

        Examples
        --------
        >>> ck.Tree.from_newick("((a,b),c);").find_mrca(["a", "b"])
        1
        """
        nodes = []
        for name in validate_names("leaves", leaves):
            if (node := self._leaf_nodes.get(name)) is None:
                raise InputError(f"the tree has no leaf called {name!r}")
            nodes.append(node)
        if not nodes:
            raise InputError("leaves must name at least one leaf")
        # In preorder, the MRCA of a set is the MRCA of its first and last nodes.
        return int(self.find_mrcas([min(nodes)], [max(nodes)])[0])

    def find_mrcas(self, first: ArrayLike, second: ArrayLike) -> NDArray[np.int32]:
        """Find the most recent common ancestors of many pairs of nodes, in constant time per pair.

        Parameters
        ----------
        first, second
            Node indices. The two arrays are broadcast against each other.

        Returns
        -------
        numpy.ndarray
            The node index of the MRCA of each pair.

        Raises
        ------
        InputError
            If an index is out of range, or the shapes cannot be broadcast.

        Examples
        --------
        >>> ck.Tree.from_newick("((a,b),c);").find_mrcas(2, [3, 4]).tolist()
        [1, 0]
        """
        nodes = self._validate_nodes("first", first), self._validate_nodes("second", second)
        try:
            first_nodes, second_nodes = np.broadcast_arrays(*nodes)
        except ValueError:
            raise InputError(
                f"first and second have shapes {nodes[0].shape} and {nodes[1].shape}, which do not broadcast"
            ) from None
        mrcas = self._core.find_mrcas(first_nodes.flatten(), second_nodes.flatten())
        return mrcas.reshape(first_nodes.shape)

    def subset(self, leaves: Iterable[str]) -> Tree:
        """Restrict the tree to named leaves and all their ancestors.

        Single-child nodes are kept, so depths and relationships do not change.

        Parameters
        ----------
        leaves
            At least one leaf name.

        Returns
        -------
        Tree

        Raises
        ------
        InputError
            If `leaves` is empty, or a name is not that of exactly one leaf.

        Examples
        --------
        >>> ck.Tree.from_newick("((a,b),c);").subset(["a", "c"]).to_newick()
        '((a),c);'
        """
        return Tree(self._core.subset(validate_names("leaves", leaves)), self.unit)

    @cached_property
    def _leaf_name_cache(self) -> ListCache:
        return ListCache()

    @cached_property
    def _node_name_cache(self) -> ListCache:
        return ListCache()

    @cached_property
    def _child_lists(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        offsets, children = self._core.children_arrays()
        return offsets, make_read_only(children)

    @cached_property
    def _leaf_nodes(self) -> dict[str, int]:
        leaf_nodes: dict[str, int] = {}
        for name, node in zip(self._core.leaves(), np.flatnonzero(self.is_leaf).tolist(), strict=True):
            if leaf_nodes.setdefault(name, node) != node:
                raise InputError(f"two leaves are called {name!r}; give each a unique name")
        return leaf_nodes

    def _validate_nodes(self, name: str, values: ArrayLike) -> NDArray[np.int32]:
        nodes = as_array(name, values)
        if nodes.size and (
            nodes.dtype.kind not in "iu" or nodes.min() < 0 or nodes.max() >= len(self.parent)
        ):
            raise InputError(f"{name} must hold node indices from 0 to {len(self.parent) - 1:,}")
        return nodes.astype(np.int32)

    def __eq__(self, other: object) -> bool:
        """Compare the units and the Newick text. `robinson_foulds` compares clades."""
        return isinstance(other, Tree) and (self.unit, self.to_newick()) == (other.unit, other.to_newick())

    def __hash__(self) -> int:
        return hash(self.to_newick())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_tree, (self.parent, self.length, self.support, self._core.names(), self.unit)

    def _repr_svg_(self) -> str:
        return render_tree_svg(self)

    def __repr__(self) -> str:
        return f"<Tree of {self.size[0]:,} leaves, lengths: {self.unit}>"


def to_core_tree(tree: object) -> _core.Tree:
    """Return the Rust representation of `tree`, without a copy."""
    if not isinstance(tree, Tree):
        raise InputError(f"expected a Tree; got {type(tree).__name__}. Tree.from_newick parses one from text")
    return tree._core  # noqa: SLF001


def _broadcast_to_nodes(name: str, values: ArrayLike, node_count: int) -> FloatArray:
    array = as_array(name, values, np.float64)
    if array.shape not in ((), (node_count,)) or np.isinf(array).any():
        raise InputError(f"{name} must hold a finite number or NaN for each of the {node_count} nodes")
    return np.full(node_count, array)


def _restore_tree(parent: Any, length: Any, support: Any, names: list[str], unit: LengthUnit) -> Tree:
    core = _core.Tree(ensure_aligned(parent), ensure_aligned(length), ensure_aligned(support), names)
    return Tree(core, unit)
