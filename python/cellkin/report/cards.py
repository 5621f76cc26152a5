"""Thumbnails of trees beside their readout, for the template macro `cards`."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cellkin.plot.readout_colors import compute_readout_colors, get_readout_legend
from cellkin.recording import Recording
from cellkin.tree import Tree
from cellkin.tree.svg import MAX_HEIGHT, MAX_LABELED_LEAVES, TreeDrawing, draw_tree

_SITE_WIDTH = 9
_MAX_READOUT_WIDTH = 480
_MAX_CELLS_PER_PAGE = 30_000
_MAX_CARDS_PER_PAGE = 24


@dataclass(frozen=True)
class TreeCard:
    """One thumbnail. Widths are in pixels."""

    title: str
    caption: str
    drawing: TreeDrawing
    tree_width: float
    readout_width: float
    readout_url: str
    legend: Mapping[str, str]


def build_tree_cards(trees: Mapping[str, Tree], recording: Recording) -> list[TreeCard]:
    """Build the cards of the first colonies, up to the limits that keep a page small."""
    cards = []
    total_cell_count = 0
    for colony in islice(trees, _MAX_CARDS_PER_PAGE):
        if total_cell_count >= _MAX_CELLS_PER_PAGE:
            break
        cell_count = int(trees[colony].size[0])
        total_cell_count += cell_count
        cards.append(build_tree_card(colony, trees[colony], recording[colony], f"{cell_count:,} cells"))
    return cards


def build_tree_card(title: str, tree: Tree, recording: Recording, caption: str) -> TreeCard:
    leaf_count = int(tree.size[0])
    shown_leaves = np.linspace(0, leaf_count - 1, min(leaf_count, 2 * MAX_HEIGHT)).round().astype(np.intp)
    colors, sites = compute_readout_colors(tree, recording, shown_leaves)
    tree_width = 90 if leaf_count <= 8 else 180 if leaf_count <= MAX_LABELED_LEAVES else 480
    readout_width = min(_SITE_WIDTH * len(sites), _MAX_READOUT_WIDTH)
    return TreeCard(
        title=title,
        caption=caption,
        drawing=draw_tree(tree, tree_width, label_gap=readout_width),
        tree_width=tree_width,
        readout_width=readout_width,
        readout_url=_encode_png_url(colors),
        legend=get_readout_legend(recording),
    )


def _encode_png_url(colors: NDArray[np.uint8]) -> str:
    Image.fromarray(colors).save(buffer := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
