"""Tree distances and `score_trees`."""

from math import comb

import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellkin as ck
from cellkin.comparison.metrics import score_trees
from tests.reference import trees as reference

parse_newick = ck.Tree.from_newick
tree_pairs = st.integers(2, 12).flatmap(
    lambda leaf_count: st.tuples(reference.trees(leaf_count), reference.trees(leaf_count))
)
SCALAR_METRICS = [ck.robinson_foulds, ck.triplet_distance, ck.relationship_accuracy]
METRICS = [*SCALAR_METRICS, lambda first, second: ck.robinson_foulds_matrix([first, second])]


@given(tree_pairs)
def test_metrics_match_reference(pair):
    for rooted, get_partitions in ((True, reference.clades), (False, reference.get_splits)):
        first_partitions, second_partitions = map(get_partitions, pair)
        expected = len(first_partitions ^ second_partitions)
        expected_normalized = expected / max(len(first_partitions) + len(second_partitions), 1)
        assert ck.robinson_foulds(*pair, rooted=rooted) == expected
        assert ck.robinson_foulds(*pair, rooted=rooted, normalize=True) == expected_normalized
        assert ck.robinson_foulds_matrix(pair, rooted=rooted)[1].tolist() == [expected, 0]
    assert ck.triplet_distance(*pair) == reference.compute_triplet_distance(*pair)
    assert ck.relationship_accuracy(*pair) == pytest.approx(reference.compute_relationship_accuracy(*pair))


@pytest.mark.parametrize("rooted", [True, False])
def test_robinson_foulds_matrix_matches_dendropy(rooted):
    rng = np.random.default_rng(0)
    newicks = [reference.generate_yule_newick(7, rng) for _ in range(20)]
    rooting = "force-rooted" if rooted else "force-unrooted"
    dendropy_trees = dendropy.TreeList.get(data="".join(newicks), schema="newick", rooting=rooting)
    compute_distance = dendropy.calculate.treecompare.symmetric_difference
    expected = [[compute_distance(first, second) for second in dendropy_trees] for first in dendropy_trees]
    trees = dict(enumerate(map(parse_newick, newicks)))
    assert ck.robinson_foulds_matrix(trees, rooted=rooted).tolist() == expected
    for thread_count in (1, 3):
        assert ck.robinson_foulds_matrix(newicks, rooted=rooted, threads=thread_count).tolist() == expected


def test_robinson_foulds_matrix_with_invalid_newick_names_its_index():
    with pytest.raises(ck.InputError, match=r"trees\[1\]"):
        ck.robinson_foulds_matrix(["((a,b),c);", "((a,b),c;", "(("])


def test_robinson_foulds_after_rerooting_differs_only_when_rooted():
    tree = parse_newick("((a,b),(c,(d,e)));")
    rerooted_tree = parse_newick("(a,(b,(c,(d,e))));")
    assert ck.robinson_foulds(tree, rerooted_tree) == 2
    assert ck.robinson_foulds(tree, rerooted_tree, rooted=False) == 0


def test_relationship_accuracy_is_direction_sensitive():
    assert ck.relationship_accuracy(parse_newick("((a),b);"), parse_newick("(a,(b));")) == 0


def test_metrics_handle_single_leaf_and_empty_input():
    assert [metric(parse_newick("a;"), parse_newick("(a);")) for metric in SCALAR_METRICS] == [0, 0, 1]
    assert ck.robinson_foulds_matrix([]).shape == (0, 0)
    assert score_trees({}, {}).empty


def test_metrics_handle_large_caterpillar_and_star_trees():
    leaf_count = 200_000
    names = [f"t{leaf}" for leaf in range(leaf_count)]
    caterpillar = parse_newick(reference.format_caterpillar_newick(names))
    reversed_caterpillar = parse_newick(reference.format_caterpillar_newick(names[::-1]))
    star = parse_newick(f"({','.join(names)});")
    assert ck.robinson_foulds(caterpillar, reversed_caterpillar) == 2 * (leaf_count - 2)
    assert ck.robinson_foulds(caterpillar, reversed_caterpillar, rooted=False) == 0
    for pair in [(caterpillar, reversed_caterpillar), (caterpillar, star), (star, caterpillar)]:
        assert ck.triplet_distance(*pair) == comb(leaf_count, 3)
    assert ck.relationship_accuracy(caterpillar, caterpillar) == 1
    assert ck.relationship_accuracy(caterpillar, star) == 1 / comb(leaf_count, 2)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("first_newick", "second_newick", "message"),
    [
        ("(a,b,c);", "(a,b,d);", 'has "c".* has "d".*subset'),
        ("(a,b);", "(a,b,c,d);", 'has "c" and 1 more'),
        ("(a,b,a);", "(a,b,c);", 'two leaves are (called|named) "a"'),
        ("(a,b,c);", "(a,b,b);", 'two leaves are (called|named) "b"'),
        ("(a,b,c);", "(a,b,c,c,c);", 'two leaves are (called|named) "c"'),
    ],
)
def test_metrics_reject_mismatched_or_duplicate_leaves(metric, first_newick, second_newick, message):
    with pytest.raises(ck.InputError, match=message):
        metric(parse_newick(first_newick), parse_newick(second_newick))


@pytest.mark.parametrize("metric", SCALAR_METRICS)
def test_pair_metrics_reject_newick_strings(metric):
    with pytest.raises(ck.InputError, match="from_newick"):
        metric("(a,b);", "(a,b);")


def test_score_trees_restricts_to_shared_colonies_and_cells():
    estimated = {
        "x": parse_newick("(((a,b),z),(c,d));"),
        "unmatched": parse_newick("a;"),
        "disjoint": parse_newick("(a,b);"),
    }
    truth = {"disjoint": parse_newick("(c,d);"), "x": parse_newick("((a,b),(c,(d,y,w)));")}
    scores = score_trees(estimated, truth).set_index("colony")
    assert scores.iloc[:, :4].T.to_dict("list") == {"x": [4, 1, 2, 0], "disjoint": [0, 2, 2, 0]}
    pruned_trees = [trees["x"].subset(list("abcd")) for trees in (estimated, truth)]
    assert scores.loc["x", "relationship_accuracy"] == ck.relationship_accuracy(*pruned_trees) < 1
    assert scores.loc["disjoint", ["rf_normalized", "relationship_accuracy", "dream_rf"]].isna().all()


def test_score_trees_with_duplicate_leaf_names_the_colony():
    with pytest.raises(ck.InputError, match="colony 'x': two leaves"):
        score_trees({"x": parse_newick("(a,b);")}, {"x": parse_newick("(a,a);")})


def test_score_trees_dream_scores_match_challenge_formulas():
    estimated = parse_newick("(((a,b),c),((d,e),f));")
    truth = parse_newick("(((a,c),b),((d,e),f));")
    expected_shared_clades = sum((12 / (size * (size + 1))) ** 2 / comb(6, size) for size in range(2, 6))
    scores = score_trees({"x": estimated}, {"x": truth}).iloc[0]
    assert scores["dream_rf"] == pytest.approx(1 / (4 - expected_shared_clades))
    assert scores["dream_triplet"] == pytest.approx(1 / (2 / 3 * comb(6, 3)))


def test_relationship_accuracy_of_random_balanced_eight_leaf_trees_averages_three_sevenths():
    rng = np.random.default_rng(0)
    template = "((({},{}),({},{})),(({},{}),({},{})));"

    def generate_trees():
        return {colony: parse_newick(template.format(*rng.permutation(8))) for colony in range(3000)}

    scores = score_trees(generate_trees(), generate_trees())
    assert scores["relationship_accuracy"].mean() == pytest.approx(3 / 7, abs=0.01)


def test_robinson_foulds_distinguishes_names_that_differ_only_in_length():
    names = [padding * width + "a" for padding in "\0a" for width in range(1, 12)]
    parents = [-1, *[0] * len(names)]
    tree = ck.Tree.from_parents(parents, ["", *names])
    assert ck.robinson_foulds(tree, ck.Tree.from_parents(parents, ["", *names[::-1]])) == 0
    with pytest.raises(ck.InputError, match="two leaves are"):
        ck.robinson_foulds(tree, ck.Tree.from_parents(parents, ["", names[-1], *names[1:]]))
