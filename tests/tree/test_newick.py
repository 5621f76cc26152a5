import io

import dendropy
import ete3
import numpy as np
import pytest
import skbio
from hypothesis import given
from hypothesis import strategies as st

import cellkin as ck
from tests.reference import trees as reference

parse_newick = ck.Tree.from_newick


@pytest.mark.parametrize(
    ("text", "leaves"),
    [
        ("(a_1,b__2);", ["a_1", "b__2"]),
        ("('a_1',b);", ["a_1", "b"]),
        ("('b,c',d);", ["b,c", "d"]),
        ("('it''s','(x):[y];');", ["it's", "(x):[y];"]),
        ("[&R] (a,b);", ["a", "b"]),
        ("(a[&rate=1,x={2,3}]:[&&NHX:S=1]1,b);[end]", ["a", "b"]),
        ("(a,b)", ["a", "b"]),
        ("(a,A);", ["a", "A"]),
        ("(007,1e3,nan);", ["007", "1e3", "nan"]),
        ("( cell 1 : 1 ,\r\n\t细胞:2\n) ;\n", ["cell 1", "细胞"]),
        ("\ufeff(a,b);", ["a", "b"]),
        ("(,);", ["", ""]),
        ("'\ufeffa';", ["\ufeffa"]),
        ("a;", ["a"]),
        ("(((a)));", ["a"]),
    ],
)
def test_from_newick_keeps_names_verbatim(text, leaves):
    tree = parse_newick(text)
    assert tree.leaves == leaves
    assert parse_newick(tree.to_newick()).leaves == leaves


def test_from_newick_reads_numeric_internal_labels_as_support():
    tree = parse_newick("((a,b)0.95:1,(c,d)I1,(e,f)'7')12:0.5;")
    internal_nodes = np.flatnonzero(~tree.is_leaf)
    assert [tree.names[node] for node in internal_nodes] == ["12", "", "I1", "7"]
    np.testing.assert_array_equal(tree.support[internal_nodes], [np.nan, 0.95, np.nan, np.nan])
    assert tree.to_newick() == "((a,b)0.95:1,(c,d)I1,(e,f)'7')12:0.5;"


def test_from_newick_absent_length_is_nan():
    np.testing.assert_array_equal(parse_newick("(a:0,b,c:-1E-3):+.5;").length, [0.5, 0, np.nan, -0.001])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3))
def test_newick_round_trip_preserves_floats(values):
    tree = ck.Tree.from_parents([-1, 0, 1], ["", "", "a"], length=values, support=[np.nan, values[0], np.nan])
    restored = parse_newick(tree.to_newick())
    assert restored.length.tobytes() == np.array(values).tobytes()
    assert restored.support[1] == values[0]


@given(st.lists(st.text(st.sampled_from("a1._-'\"()[],:; \t\n\x00\xa0\ufeffé")), min_size=4, max_size=4))
def test_newick_round_trip_preserves_arbitrary_names(names):
    assert parse_newick(ck.Tree.from_parents([-1, 0, 1, 0], names).to_newick()).names == names
    assert parse_newick(ck.Tree.from_parents([-1], names[:1]).to_newick()).names == names[:1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: there is no tree"),
        ("((a,b);", "column 7: the tree ends with a ( still open"),
        ("(a,b));", "column 6: this ) has no ( to close"),
        ("a,b;", "column 2: this comma is outside"),
        ("(é,\n é:x);", "line 2, column 4: a finite number must follow"),
        ("(a:1x,b);", "a finite number must follow"),
        ("(a:,b);", "a finite number must follow"),
        ("(a:nan,b);", "a finite number must follow"),
        ("(a:1e999,b);", "a finite number must follow"),
        ("(a:1:2,b);", "column 5: a comma or ) must come before"),
        ("('a,b);", "column 2: this quote is never closed"),
        ("(a[,b);", "column 3: this comment has no closing"),
        ("(a,b)(c,d);", "column 6: a semicolon must end"),
        ("(a,b);(c,d);", "use read_trees"),
        (b"(a,b);", "must be a string"),
    ],
)
def test_from_newick_invalid_text_reports_location(text, message):
    with pytest.raises(ck.InputError) as error:
        parse_newick(text)
    assert message in str(error.value)


def test_newick_handles_million_leaf_caterpillar():
    text = reference.format_caterpillar_newick([f"t{leaf}" for leaf in range(1_000_000)])
    tree = parse_newick(text)
    assert tree.size[0] == 1_000_000
    assert tree.depth.max() == 999_999
    assert tree.to_newick() == text
    assert tree.subset(["t0", "t999999"]).depth.max() == 999_999


def parse_with_package(package, text):
    """Return the leaf lengths by name, and the clades, as `package` reads them."""
    if package == "skbio":
        root = skbio.TreeNode.read(io.StringIO(text), convert_underscores=False)
        leaves = {tip.name: tip.length for tip in root.tips()}
        return leaves, {frozenset(tip.name for tip in node.tips()) for node in root.non_tips()}
    if package == "dendropy":
        tree = dendropy.Tree.get(data=text, schema="newick", preserve_underscores=True)
        leaves = {leaf.taxon.label: leaf.edge.length for leaf in tree.leaf_nodes()}
        internal_nodes = tree.internal_nodes(exclude_seed_node=True)
        return leaves, {frozenset(leaf.taxon.label for leaf in node.leaf_nodes()) for node in internal_nodes}
    root = ete3.Tree(text, format=1)
    internal_nodes = [node for node in root.iter_descendants() if not node.is_leaf()]
    return {leaf.name: leaf.dist for leaf in root}, {
        frozenset(node.get_leaf_names()) for node in internal_nodes
    }


@pytest.mark.parametrize("package", ["skbio", "dendropy", "ete3"])
def test_to_newick_is_readable_by_other_packages(package):
    tree = parse_newick("[&R]((a_1:1e-12,AC-1.x:0.1)0.87:1,((c:3,d:0,e:1e22)I1:2)1:1):0.5")
    leaves, clades = parse_with_package(package, ck.Trees.from_mapping({"colony_1": tree}).to_newick())
    assert leaves == dict(zip(tree.leaves, tree.length[tree.is_leaf], strict=True))
    assert clades == reference.clades(tree)


@pytest.mark.parametrize("package", ["skbio", "dendropy"])
def test_to_newick_quoting_is_readable_by_other_packages(package):
    leaves, _ = parse_with_package(package, parse_newick("('b,c':1,'it''s':2,a b:3);").to_newick())
    assert leaves == {"b,c": 1, "it's": 2, "a b": 3}


def test_read_trees_preserves_colony_names(tmp_path):
    trees = ck.Trees.from_mapping(
        {"7": parse_newick("((a,b),c);"), "well A,1": parse_newick("(a,b)old;"), "lone": parse_newick("a;")}
    )
    (tmp_path / "trees.nwk").write_text(trees.to_newick())
    restored = ck.read_trees(tmp_path / "trees.nwk")
    assert [(colony, tree.leaves) for colony, tree in restored.items()] == [
        ("7", ["a", "b", "c"]),
        ("well A,1", ["a", "b"]),
        ("lone", ["a"]),
    ]
    assert list(restored.select(["lone", "7"])) == ["lone", "7"]


def test_read_trees_invalid_file_reports_line(tmp_path):
    (tmp_path / "trees.nwk").write_text("(a,b)x;\n((a,b)y;\n")
    with pytest.raises(ck.InputError, match=r"trees.nwk: broken Newick at line 2, column 8"):
        ck.read_trees(tmp_path / "trees.nwk")
