"""The figure class and the axes style that all plots share."""

import warnings
from io import StringIO
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure as MatplotlibFigure

from cellkin._util.formatting import replace_control_characters
from cellkin._util.validation import validate_instance
from cellkin.errors import InputError
from cellkin.plot.colors import PALETTE

_EDITABLE_TEXT_PARAMETERS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "cellkin",
    "savefig.dpi": 200,
}


class Figure(MatplotlibFigure):
    """A figure that saves editable text, displays in a notebook, and is not registered with pyplot."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save the figure, with text that stays editable in SVG and PDF."""
        with mpl.rc_context(_EDITABLE_TEXT_PARAMETERS):
            super().savefig(*args, **kwargs)

    def to_svg(self) -> str:
        """Render the figure as SVG."""
        return render_svg(self)

    def _repr_svg_(self) -> str:
        return self.to_svg()


def render_svg(figure: MatplotlibFigure) -> str:
    """Render `figure` as reproducible SVG with editable text."""
    with warnings.catch_warnings(), mpl.rc_context(_EDITABLE_TEXT_PARAMETERS):
        # The viewer draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer := StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def create_subplots(
    row_count: int = 1, column_count: int = 1, *, size: tuple[float, float] = (6, 3.6), **options: Any
) -> tuple[Figure, Any]:
    """Create a figure of `size` inches, and its axes as `Figure.subplots` returns them."""
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(row_count, column_count, **options)
    for ax in figure.axes:
        _apply_style(ax)
    return figure, axes


def resolve_axes(ax: Axes | None, *, size: tuple[float, float] = (6, 3.6)) -> tuple[MatplotlibFigure, Axes]:
    """Return the `ax=` argument of a single-panel plot with its figure, or create both."""
    if ax is None:
        return create_subplots(size=size)
    figure = validate_instance("ax", ax, Axes).get_figure(root=True)
    if figure is None:
        raise InputError("ax was removed from its figure; pass an Axes that belongs to one")
    _apply_style(ax)
    return figure, ax


def escape_mathtext(text: object) -> str:
    """Escape user text so that matplotlib does not parse it as mathtext."""
    return replace_control_characters(str(text)).replace("$", r"\$")


def _apply_style(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_prop_cycle(color=PALETTE)
