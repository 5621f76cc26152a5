import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import cellkin as ck
from cellkin.plot.colors import PALETTE
from cellkin.plot.node_values import compute_clade_means
from cellkin.plot.readout_colors import (
    EDIT_COLORS,
    MISSING_COLOR,
    UNEDITED_COLOR,
    compute_readout_colors,
    parse_rgb,
)
from cellkin.plot.style import render_svg
from cellkin.tree.collapse import collapse_clades
from cellkin.tree.layout import compute_tree_layout
from tests.reference import trees as reference

TREE = ck.Tree.from_newick("((b:1,a:1)0.9:2,(c:2,d:2):1):0.5;")
CELLS = {"cell": [*"abcd"], "r1": [1, 1, 0, 0], "r2": [-1, 0, 2, 2], "x": [0, 1, 5, 6], "y": [0, 1, 0, 1]}
RECORDING = ck.Characters.from_frame(pd.DataFrame({**CELLS, "tissue": ["gut", "gut", "skin", ""]}))


def test_tree_layout_places_nodes_by_root_distance():
    layout = compute_tree_layout(TREE)
    assert layout.x.tolist() == [0.5, 2.5, 3.5, 3.5, 1.5, 3.5, 3.5]
    assert layout.y.tolist() == [1.5, 0.5, 0, 1, 2.5, 2, 3]


def test_readout_colors_follow_leaf_order():
    colors, sites = compute_readout_colors(TREE, RECORDING)
    assert sites == ["r1", "r2"]
    assert colors[:3, 1].tolist() == [
        parse_rgb(color).tolist() for color in (UNEDITED_COLOR, MISSING_COLOR, EDIT_COLORS[1])
    ]


def test_tree_plot_saves_editable_text(tmp_path):
    figure = ck.plot.tree(TREE, RECORDING, metadata=["tissue", "x"], title="clone 1")
    figure.savefig(tmp_path / "tree.svg")
    figure.savefig(tmp_path / "tree.pdf")
    assert all(f">{text}</text>" in (tmp_path / "tree.svg").read_text() for text in ("tissue", "skin"))
    assert b"/FontFile2" in (tmp_path / "tree.pdf").read_bytes()
    assert ">d</text>" in TREE._repr_svg_()


def test_clade_map_colors_cells_by_clade():
    points = ck.plot.clade_map(TREE, RECORDING, clades=2).axes[1].collections[0]
    assert points.get_offsets()[:, 0].tolist() == [1, 0, 5, 6]
    b, a, c, d = map(tuple, points.get_facecolors())
    assert a == b != c == d
    with pytest.raises(ck.InputError, match="no column 'east'"):
        ck.plot.clade_map(TREE, RECORDING, x="east")


def get_branch_colors(figure):
    """Return the color of each node's horizontal segment in an uncollapsed tree."""
    return [to_hex(color) for color in figure.axes[0].collections[1].get_colors()[: len(TREE.parent)]]


def test_tree_plot_colors_branches_by_parsimonious_ancestral_state():
    annotations = pd.DataFrame({"cell": [*"dcba"], "tissue": ["skin", "gut", "gut", "gut"]})
    colors = get_branch_colors(ck.plot.tree(TREE, annotations=annotations, color="tissue"))
    assert colors == [*[PALETTE[0]] * 6, PALETTE[1]]


def test_tree_plot_colors_branches_by_clade():
    assert (
        get_branch_colors(ck.plot.tree(TREE, color="clade", clades=2))[1:]
        == [PALETTE[0]] * 3 + [PALETTE[1]] * 3
    )


def test_clade_means_skip_missing_leaves():
    means = compute_clade_means(TREE, pd.Series([1, 3, np.nan, 8]))
    np.testing.assert_array_equal(means, [4, 2, 1, 3, 8, np.nan, 8])


@pytest.mark.parametrize("layout", ["rectangular", "circular"])
def test_tree_plot_of_large_tree_on_given_axes_has_bounded_size(layout):
    tree = ck.simulate.grow(ck.simulate.CellCycles(cells=20_000))["colony1"]
    annotations = pd.DataFrame({"cell": tree.leaves, "score": np.linspace(0, 1, 20_000)})
    figure = Figure()
    assert (
        ck.plot.tree(
            tree,
            annotations=annotations,
            metadata="score",
            color="score",
            layout=layout,
            ax=figure.subplots(),
        )
        is figure
    )
    assert len(render_svg(figure)) < 1_500_000


@given(reference.trees(12), st.integers(2, 6))
def test_wedges_cover_every_leaf_once(tree, max_clade_size):
    wedges = collapse_clades(tree, compute_tree_layout(tree), max_clade_size).wedges
    np.testing.assert_array_equal([*wedges[:, 1, 1], 11.5], [-0.5, *wedges[:, 2, 1]])


def test_wedge_of_polytomy_holds_all_its_leaves_and_stands_for_their_parent():
    tree = ck.Tree.from_newick(f"(({','.join(f'n{index}' for index in range(30))}),(a,b,c));")
    collapsed = collapse_clades(tree, compute_tree_layout(tree), 4)
    assert collapsed.wedge_nodes.tolist() == [1, 32]
    assert (collapsed.wedges[:, 2, 1] - collapsed.wedges[:, 1, 1]).tolist() == [30, 3]
    assert "30 cells" in ck.plot.tree(tree, collapse=4).to_svg()
