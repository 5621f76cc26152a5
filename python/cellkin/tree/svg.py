"""Trees as plain SVG, for notebooks and reports. matplotlib would take seconds for a page of them."""

from dataclasses import dataclass
from html import escape

import numpy as np

from cellkin._util.arrays import FloatArray
from cellkin._util.formatting import replace_control_characters
from cellkin.tree.collapse import collapse_clades
from cellkin.tree.layout import PreorderArrays, compute_tree_layout, find_supported_nodes

MAX_LABELED_LEAVES = 64
MAX_HEIGHT = 780
_MAX_EXPANDED_LEAVES = 260
_TARGET_WEDGE_COUNT = 80
_MAX_LABEL_LENGTH = 24
_ROW_HEIGHT = 12
_CHARACTER_WIDTH = 6
_MARGIN = 4
_NOTEBOOK_TREE_WIDTH = 320


@dataclass(frozen=True)
class TreeDrawing:
    """SVG elements, and the size in pixels of the area that they cover."""

    elements: str
    width: float
    height: float
    has_supports: bool


def draw_tree(tree: PreorderArrays, tree_width: float, label_gap: float = 0) -> TreeDrawing:
    """Draw the branches and, for a small tree, support values and leaf labels `label_gap` to their right."""
    leaf_count = int(tree.size[0])
    layout = compute_tree_layout(tree)
    is_labeled = leaf_count <= MAX_LABELED_LEAVES
    height = min(_ROW_HEIGHT * leaf_count, MAX_HEIGHT)
    scale = np.array([(tree_width - 2 * _MARGIN) / max(layout.x.max(), 1e-300), height / leaf_count])
    offset = np.array([_MARGIN, scale[1] / 2])
    collapsed = collapse_clades(
        tree, layout, leaf_count // _TARGET_WEDGE_COUNT if leaf_count > _MAX_EXPANDED_LEAVES else 1
    )
    wedges = (collapsed.wedges * scale + offset).round(1).reshape(-1, 6).tolist()
    wedge_path = "".join("M{} {}L{} {} {} {}Z".format(*wedge) for wedge in wedges)
    elements = [f'<path d="{wedge_path}" fill="#dde5ec" stroke="#567" stroke-width=".4"/>'] if wedges else []
    elements += [
        f'<path d="{_format_path(collapsed.segments * scale + offset)}" fill="none" stroke="#222" '
        f'stroke-width="{1 if is_labeled else 0.5}" stroke-linecap="square"/>'
    ]
    supported_nodes = find_supported_nodes(tree) if is_labeled else np.empty(0, np.intp)
    # Bootstrap values of other tools are percentages.
    max_support = 100 if (tree.support[supported_nodes] > 1).any() else 1
    for node in supported_nodes:
        x, y = np.array([layout.x[node], layout.y[node]]) * scale + offset
        lightness = round(100 - 100 * min(max(tree.support[node] / max_support, 0), 1))
        elements.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" stroke="#222" stroke-width=".6" '
            f'fill="hsl(0 0% {lightness}%)"><title>support {tree.support[node]:.2f}</title></circle>'
        )
    labels = [_truncate_label(name) for name in tree.leaves] if is_labeled else []
    label_x = tree_width + label_gap + _MARGIN
    elements += [
        f'<text x="{label_x}" y="{_ROW_HEIGHT * (row + 0.8):.1f}" font-size="9.5" font-family="monospace">'
        f"{escape(label)}</text>"
        for row, label in enumerate(labels)
    ]
    width = label_x + _CHARACTER_WIDTH * max(map(len, labels), default=0)
    return TreeDrawing("".join(elements), width, height, len(supported_nodes) > 0)


def render_tree_svg(tree: PreorderArrays) -> str:
    """Render a standalone SVG document."""
    drawing = draw_tree(tree, _NOTEBOOK_TREE_WIDTH)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{drawing.width}" height="{drawing.height}" '
        f'viewBox="0 0 {drawing.width} {drawing.height}" style="background:#fff">{drawing.elements}</svg>'
    )


def _format_path(segments: FloatArray) -> str:
    """Round segments to pixels and drop duplicates, which bounds the size of a large tree's path."""
    pixels = segments.round().astype(np.int16).reshape(-1, 4)
    pixels = pixels[(pixels[:, :2] != pixels[:, 2:]).any(axis=1)]
    distinct = np.unique(pixels.view(np.int64)).view(np.int16).reshape(-1, 4)
    return "".join(f"M{x0} {y0}{f'H{x1}' if y0 == y1 else f'V{y1}'}" for x0, y0, x1, y1 in distinct.tolist())


def _truncate_label(name: str) -> str:
    name = replace_control_characters(name)
    if len(name) <= _MAX_LABEL_LENGTH:
        return name
    return f"{name[: _MAX_LABEL_LENGTH - 1]}\N{HORIZONTAL ELLIPSIS}"
