import pickle
import random
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellkin as ck
from tests.reference import trees as reference

parse_newick = ck.Tree.from_newick


def test_from_parents_gives_read_only_preorder_arrays():
    tree = ck.Tree.from_parents([3, 3, 4, 4, -1], ["a", "b", "c", "", "r"], length=[1, 2, 3, 4, np.nan])
    assert tree.to_newick() == "(c:3,(a:1,b:2):4)r;"
    assert tree.parent.tolist() == [-1, 0, 0, 2, 2]
    assert tree.depth.tolist() == [0, 1, 1, 2, 2]
    assert tree.size.tolist() == [3, 1, 2, 1, 1]
    assert tree.root_distance.tolist() == [0, 3, 4, 5, 6]
    with pytest.raises(ValueError, match="read-only"):
        tree.length[1] = 0


@pytest.mark.parametrize("parent", [[], [0], [-1, -1], [-1, 2, 1], [-1, 5], [-1.0, 0.0], [[-1]]])
def test_from_parents_rejects_invalid_parent_array(parent):
    with pytest.raises(ck.InputError, match="parent"):
        ck.Tree.from_parents(parent, [""] * len(parent))


@given(reference.trees(9), st.sets(st.integers(0, 8), min_size=1))
def test_subset_preserves_relationships(tree, leaf_indices):
    names = {f"t{leaf}" for leaf in leaf_indices}
    subset = tree.subset(names)
    assert set(subset.leaves) == names
    assert reference.relationships(subset).items() <= reference.relationships(tree).items()


def test_subset_treats_string_as_single_name():
    assert ck.Tree.from_newick("(ab,a,b);").subset("ab").leaves == ["ab"]


@pytest.mark.parametrize(
    ("leaves", "message"), [([], "at least one"), (["z"], "no leaf called"), (3, "a list of names")]
)
def test_subset_rejects_invalid_leaves(leaves, message):
    with pytest.raises(ck.InputError, match=message):
        parse_newick("(a,b);").subset(leaves)


def test_pickle_round_trip_preserves_trees():
    trees = {"x": parse_newick("((a:0.1,b)0.5,c)r;", unit="time"), "y": parse_newick("a:2;", unit="time")}
    assert pickle.loads(pickle.dumps(trees)) == trees
    assert dict(pickle.loads(pickle.dumps(ck.Trees.from_mapping(trees)))) == trees


def list_ancestors(tree, node):
    ancestors = [node]
    while ancestors[-1]:
        ancestors.append(tree.parent[ancestors[-1]])
    return ancestors


@given(reference.trees(9))
def test_children_and_postorder_match_parent_array(tree):
    def visit(node):
        children = np.flatnonzero(tree.parent == node).tolist()
        assert tree.get_children(node).tolist() == children
        return [*(descendant for child in children for descendant in visit(child)), node]

    assert tree.postorder.tolist() == visit(0)


@given(reference.trees(9), st.sets(st.integers(0, 8), min_size=1))
def test_mrca_queries_match_ancestor_sets(tree, leaf_indices):
    nodes = np.arange(len(tree.parent))
    ancestors = [set(list_ancestors(tree, node)) for node in nodes]
    expected = [[max(first & second) for second in ancestors] for first in ancestors]
    assert tree.find_mrcas(nodes[:, None], nodes).tolist() == expected
    names = [f"t{index}" for index in leaf_indices]
    assert tree.find_mrca(names) == max(set.intersection(*(ancestors[tree.names.index(n)] for n in names)))


def test_constructor_rejects_newick_text():
    with pytest.raises(ck.InputError, match="from_newick"):
        ck.Tree("(a,b);")


def test_name_lists_are_independent_copies():
    tree = parse_newick("(a,b,c,d,e,f);")
    original, shuffled = tree.leaves, tree.leaves
    random.Random(0).shuffle(shuffled)
    del shuffled
    tree.leaves.clear()
    assert original == tree.leaves == [*"abcdef"]


def test_name_list_is_not_rebuilt_in_a_loop():
    tree = parse_newick("(a,b);")
    tree.names.marker = True
    assert all(tree.names.marker for _ in range(3))


def test_notebook_svg_keeps_names_as_text():
    tree = ck.Tree.from_parents([-1, 0, 0], ["", "<b>&", "bell\a"])
    labels = ElementTree.fromstring(tree._repr_svg_()).findall("{*}text")
    assert [label.text for label in labels] == ["<b>&", "bell\N{REPLACEMENT CHARACTER}"]
