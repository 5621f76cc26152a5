import dendropy
import numpy as np
import pytest

import cellkin as ck


def write_files(directory, contents):
    for stem, text in contents.items():
        (directory / stem).parent.mkdir(exist_ok=True)
        (directory / f"{stem}.nwk").write_text(text)


@pytest.mark.parametrize(
    ("contents", "expected_colonies"),
    [
        ({"a": "(x,y)first; (x,y)second;"}, ["first", "second"]),
        ({"a": "(x,y); (x,y)second; (x,y);"}, ["1", "second", "3"]),
        ({"a": "(x,y);", "b": "(x,y)clone;"}, ["a", "b"]),
        ({"a": "(x,y)first;", "b": "(x,y)second;"}, ["first", "second"]),
        ({"a": "((x,y)n1,z)n2;", "b": "((x,y)n1,z)n3;"}, ["a", "b"]),
        ({"4": "((0,1)4,(2,3)5)6;", "6": "(0,1)4;"}, ["4", "6"]),
        ({"a": "(x,y)root;"}, ["a"]),
        ({"a": "(x,y)root; (x,y)root;"}, ["1", "2"]),
        ({"a": "(x,y); (x,y);", "b": "(x,y); (x,y);"}, ["a/1", "a/2", "b/1", "b/2"]),
        ({"p/tree": "(x,y);", "q/tree": "(x,y);"}, ["p", "q"]),
        ({"a": "#NEXUS begin trees; tree TREE1 = (x,y); end;"}, ["a"]),
        ({"a": "#NEXUS begin trees; tree p = (x,y); tree 'q 1' = (x,y); end;"}, ["p", "q 1"]),
        ({"well10": "(x,y)root;", "well2": "(x,y)root;"}, ["well2", "well10"]),
    ],
)
def test_read_trees_names_colonies_by_label_file_or_position(tmp_path, contents, expected_colonies):
    write_files(tmp_path, contents)
    assert list(ck.read_trees(tmp_path)) == expected_colonies


@pytest.mark.parametrize(
    ("contents", "expected_message"),
    [
        ({"a": "(x,y)c; (x,y)c;"}, "a.nwk: two trees have the colony name 'c'"),
        ({"a": "(x,y)c; (x,y)d;", "b": "(x,y)c; (x,y)e;"}, "a.nwk and .*b.nwk: two trees"),
        ({"a": "\n"}, "a.nwk contains no tree"),
    ],
)
def test_read_trees_rejects_duplicate_names_and_empty_files(tmp_path, contents, expected_message):
    write_files(tmp_path, contents)
    with pytest.raises(ck.InputError, match=expected_message):
        ck.read_trees(tmp_path)


def test_read_trees_in_run_directory_has_source_only_for_reconstruction(tmp_path):
    simulation = ck.simulate.colonies(2)
    simulation.save(tmp_path / "simulation")
    ck.reconstruct(simulation.recording, method="nj", bootstrap=0).save(tmp_path / "run")
    copy = (tmp_path / "run/trees.nwk").copy(tmp_path / "run/copy.nwk")
    truth = ck.read_trees(tmp_path / "simulation/truth.nwk")
    estimated = ck.read_trees(tmp_path / "run/trees.nwk")
    assert (truth.unit, truth.source) == ("generations", None)
    assert (estimated.unit, estimated.source.method) == ("distance", "nj")
    assert (ck.read_trees(copy).unit, ck.read_trees(copy).source) == ("unknown", None)


def test_read_trees_of_run_directory_selects_its_result(tmp_path):
    simulation = ck.simulate.colonies(2)
    ck.reconstruct(simulation.recording, method="nj", bootstrap=0).save(tmp_path)
    (tmp_path / "truth.nwk").write_text(simulation.trees.to_newick())
    assert ck.read_trees(tmp_path).source.method == "nj"


def test_compare_pairs_file_names_with_root_labels(tmp_path):
    write_files(tmp_path, {"a": "((x,y)n1,z)first;", "b": "((x,z)n1,y)second;"})
    truth = {"first": ck.Tree.from_newick("((x,y),z);"), "second": ck.Tree.from_newick("((x,z),y);")}
    assert ck.compare(ck.read_trees(tmp_path), truth).scores["rf"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("((a,b)95.2/100:1,c);", "((a,b)100:1,c);"),
        ("((a,b)80/0.9/97,(c,d)/55);", "((a,b)97,(c,d)55);"),
        ("((a,b)x/1,c);", "((a,b)x/1,c);"),
        ('("a,b","say ""x""");', "('a,b','say \"x\"');"),
        ("((a,b)[&height={1,2},posterior=0.9]:1,c);", "((a,b)0.9:1,c);"),
        ("((a,b):1[&&NHX:S=x:B=95],(c,d)[&prob_stddev=0,prob=1]);", "((a,b)95:1,(c,d)1);"),
        ("((a,b)[nested [posterior=0.9] text],c);", "((a,b),c);"),
        ("((0,1)4,(2,3)5)6;", "((0,1)'4',(2,3)'5')6;"),
        ("((a,b)6,(c,d)7)5;", "((a,b)'6',(c,d)'7')5;"),
        ("((0,1)70,(2,3)80)100;", "((0,1)70,(2,3)80)100;"),
        ("((0,2)1,3)4;", "((0,2)1,3)4;"),
        ("((0,1)4.0,(2,3)5.0)6;", "((0,1)4.0,(2,3)5.0)6;"),
        ("(0:1,1:2,'2');", "(0:1,1:2,'2');"),
    ],
)
def test_from_newick_interprets_labels_of_other_tools(text, expected):
    assert ck.Tree.from_newick(text).to_newick() == expected


@pytest.mark.parametrize("text", ["((a:0,1,b:0,2):0,3,c:0,5);", "(a:1,b:2,5E-05);", "(a,b):0,5;"])
def test_from_newick_rejects_decimal_comma(text):
    with pytest.raises(ck.InputError, match="decimal comma"):
        ck.Tree.from_newick(text)


def test_to_newick_quotes_names_for_dendropy():
    names = ["a=b", '"c"', "{d}", "e\\f", "#g"]
    text = ck.Tree.from_parents([-1, 0, 0, 0, 0, 0], ["", *names]).to_newick()
    assert [leaf.taxon.label for leaf in dendropy.Tree.get(data=text, schema="newick").leaf_nodes()] == names


def test_stored_trees_with_unquoted_double_quotes_keep_their_names(tmp_path):
    ck.reconstruct(ck.Characters([[0, 1], [1, 1]]), method="nj").save(tmp_path)
    (tmp_path / "trees.nwk").write_text('("a","b)colony;')
    assert ck.load(tmp_path).trees["colony"].leaves == ['"a"', '"b']


@pytest.mark.parametrize("seed", range(20))
def test_read_trees_of_nexus_matches_dendropy(tmp_path, seed):
    rng = np.random.default_rng(seed)
    alphabet = list("ab_ ',;=[]()\"é*")
    names = [
        f"t{''.join(rng.choice(alphabet, rng.integers(4)))}{index}" for index in range(rng.integers(2, 12))
    ]
    expected = dendropy.TreeList(taxon_namespace=dendropy.TaxonNamespace(names))
    for index in range(rng.integers(2, 5)):
        nodes = [dendropy.Node(taxon=taxon, edge_length=rng.random()) for taxon in expected.taxon_namespace]
        while len(nodes) > 1:
            parent = dendropy.Node(edge_length=rng.random())
            parent.annotations["posterior"] = rng.random()
            for _ in range(min(len(nodes), rng.integers(2, 4))):
                parent.add_child(nodes.pop(rng.integers(len(nodes))))
            nodes.append(parent)
        namespace = expected.taxon_namespace
        expected.append(dendropy.Tree(seed_node=nodes[0], taxon_namespace=namespace, label=f"tree {index}"))
    expected.write(
        path=tmp_path / "trees.nex",
        schema="nexus",
        preserve_spaces=True,
        translate_tree_taxa=bool(seed % 2),
        suppress_taxa_blocks=seed % 3 == 0,
    )
    actual = ck.read_trees(tmp_path / "trees.nex")
    assert list(actual) == [tree.label for tree in expected]
    for tree, reference in zip(actual.values(), expected, strict=True):
        nodes = list(reference.preorder_node_iter())
        assert tree.names == [node.taxon.label if node.taxon else "" for node in nodes]
        assert tree.parent[1:].tolist() == [nodes.index(node.parent_node) for node in nodes[1:]]
        assert tree.length.tolist() == [node.edge_length for node in nodes]
        supports = [node.annotations.get_value("posterior", np.nan) for node in nodes[1:]]
        np.testing.assert_array_equal(tree.support[1:], supports)


def test_read_trees_of_nexus_skips_other_blocks_and_resolves_taxon_numbers(tmp_path):
    text = """#nexus
    begin taxa; dimensions ntax=3; taxlabels a 'b;c' d; end;
    begin notes; text 'tree x = (p,q);'; tree y = (p,q); end;
    BEGIN TREES; [tree z = (p,q);] TREE * best [&lnP=-1] = [&R] ((1,2),d);
    """
    write_files(tmp_path, {"a": text})
    assert ck.read_trees(tmp_path).to_newick() == "((a,'b;c'),d)a;\n"


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("translate 1 a, 2 b; tree t = (1,3);", "line 2, column 43: leaf 3 .* not in the translate table"),
        ("translate 1 a, 1 b;", "is repeated"),
        ("translate 1 a 2 b;", "comma or semicolon"),
        ("tree t = ((a,b),c", "still open"),
        ("end;", "contains no tree"),
    ],
)
def test_read_trees_rejects_invalid_nexus(tmp_path, commands, message):
    write_files(tmp_path, {"a": f"#NEXUS\nbegin trees; {commands}"})
    with pytest.raises(ck.InputError, match=message):
        ck.read_trees(tmp_path)
