"""Color scales for categorical and numeric values, and their legends and color bars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.legend import Legend
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D, Affine2DBase, ScaledTranslation

from cellkin._util.arrays import FloatArray
from cellkin._util.names import get_natural_sort_key
from cellkin.plot.colors import DARK_GRAY, PALETTE
from cellkin.plot.node_values import is_continuous
from cellkin.plot.style import escape_mathtext

# The width of the column of keys to the right of the axes, in inches.
KEY_WIDTH = 1.7
_KEY_ROW_HEIGHT = 0.178
_COLOR_BAR_SIZE = (1.1, 0.1)
_FONT_SIZE = 8
_MAX_LABEL_LENGTH = 24
_COLORMAPS = ("viridis", "magma", "cividis")


@dataclass(frozen=True)
class ColorScale:
    """Colors by category, or else through the colormap of `mappable`."""

    title: str
    categories: Mapping[Any, str] | None = None
    mappable: ScalarMappable | None = None
    # Whether some categories have no color of their own.
    has_others: bool = False

    @classmethod
    def from_values(
        cls, title: str, values: pd.Series[Any], earlier: Sequence[ColorScale] = ()
    ) -> ColorScale:
        """Choose a scale unlike the `earlier` ones of a figure."""
        observed = values.dropna()
        if is_continuous(observed):
            colormap = _COLORMAPS[sum(scale.mappable is not None for scale in earlier) % len(_COLORMAPS)]
            return cls(title, mappable=ScalarMappable(Normalize(observed.min(), observed.max()), colormap))
        counts = observed.value_counts()
        names = sorted(counts.index[: len(PALETTE)], key=lambda name: get_natural_sort_key(str(name)))
        offset = sum(len(scale.categories or ()) for scale in earlier)
        colors = {name: PALETTE[(offset + index) % len(PALETTE)] for index, name in enumerate(names)}
        return cls(title, colors, has_others=len(counts) > len(names))

    def compute_colors(self, values: pd.Series[Any], missing_color: str) -> FloatArray:
        if self.mappable is not None:
            colors = np.asarray(self.mappable.to_rgba(values.to_numpy(float, na_value=np.nan)), np.float64)
        else:
            categories = self.categories or {}
            codes = pd.Index(list(categories)).astype(object).get_indexer(pd.Index(values).astype(object))
            colors = to_rgba_array([*categories.values(), DARK_GRAY])[codes]
        colors[values.isna().to_numpy()] = to_rgba_array(missing_color)
        return colors

    @property
    def key_height(self) -> float:
        """The height of the legend or color bar, in inches."""
        row_count = 2 if self.categories is None else len(self.categories) + self.has_others
        return (row_count + 1.8) * _KEY_ROW_HEIGHT


def draw_keys(ax: Axes, scales: Sequence[ColorScale], left_margin: float) -> None:
    """Stack a legend or color bar for each scale, from `left_margin` inches right of the top of `ax`."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    inches_from_corner = (
        Affine2D() + figure.dpi_scale_trans + ScaledTranslation(1, 1, cast(Affine2DBase, ax.transAxes))
    )
    top = 0.0
    for scale in scales:
        title = escape_mathtext(scale.title)
        if scale.mappable is not None:
            width, height = _COLOR_BAR_SIZE
            bar_ax = ax.inset_axes(
                (left_margin + 0.05, top - 0.3, width, height), transform=inches_from_corner
            )
            figure.colorbar(scale.mappable, cax=bar_ax, orientation="horizontal")
            bar_ax.set_title(title, loc="left", fontsize=_FONT_SIZE, pad=3)
            bar_ax.tick_params(labelsize=_FONT_SIZE - 1, length=2)
        else:
            entries = {**(scale.categories or {}), **({"others": DARK_GRAY} if scale.has_others else {})}
            legend = Legend(
                ax,
                [Patch(facecolor=color, edgecolor=DARK_GRAY, linewidth=0.3) for color in entries.values()],
                [_format_category(name) for name in entries],
                title=title,
                loc="upper left",
                bbox_to_anchor=(left_margin, top),
                bbox_transform=inches_from_corner,
                alignment="left",
                frameon=False,
                fontsize=_FONT_SIZE,
                title_fontsize=_FONT_SIZE,
                borderaxespad=0,
                handlelength=1,
            )
            ax.add_artist(legend).set_clip_on(False)
        top -= scale.key_height


def _format_category(name: object) -> str:
    text = f"{name:g}" if isinstance(name, float) else str(name)
    return escape_mathtext(
        text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}\N{HORIZONTAL ELLIPSIS}"
    )
